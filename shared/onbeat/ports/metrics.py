"""Where measurements go. Names are dotted, such as `task.execution.success_total`."""

from typing import Protocol


class Metrics(Protocol):
    """No method blocks or raises."""

    def count(self, name: str, tenant: str, value: int = 1, task: str | None = None) -> None:
        """`task` is for an adapter that can also count by task."""

    def observe(self, name: str, tenant: str, seconds: float) -> None:
        """A timing. One whose name ends in `Ms` is shown in milliseconds."""

    def gauge(self, name: str, tenant: str, value: float) -> None: ...
