"""The jobs that this process has loaded."""

from collections.abc import Mapping
from typing import Any, Protocol

from pydantic import JsonValue


class Job(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def per_tenant(self) -> bool: ...

    @property
    def activated_by(self) -> str | None:
        """The collection that a tenant must have written to before the job becomes a task there."""

    @property
    def package(self) -> str:
        """Where it came from, for messages."""

    @property
    def document(self) -> dict[str, Any]:
        """The task that it becomes."""

    def params_schema(self) -> dict[str, Any] | None: ...

    def check_params(self, params: Mapping[str, JsonValue]) -> object:
        """Raises `Invalid`, with fields under `params`."""


# By kind.
Catalog = Mapping[str, Job]
