"""What a request expects to find, so that it changes only what its sender saw."""

from typing import NamedTuple

from onbeat.model.errors import Stale

ANY_VERSION = "*"


class Precondition(NamedTuple):
    # The version that must stand, or `ANY_VERSION`.
    version: str | None = None
    absent: bool = False

    def check(self, subject: str, version: str | None) -> None:
        """Raises `Stale` unless it holds. `version` is None if the subject does not exist."""
        if self.absent and version is not None:
            raise Stale(f"{subject} exists already")
        if self.version is not None and version is None:
            raise Stale(f"{subject} does not exist")
        if self.version not in (None, ANY_VERSION, version):
            raise Stale(f"{subject} has been changed since it was read")


UNCONDITIONAL = Precondition()
