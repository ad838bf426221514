"""The engine's ports in the API's process. It reads the data file itself, and asks the scheduler for the rest."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from onbeat.adapters.local.sqlite_reads import SqliteReads
from onbeat.adapters.local.sqlite_writes import Preparer
from onbeat.local.link import Caller
from onbeat.model.errors import Unavailable
from onbeat.model.tenant import TENANT_PARTITION
from onbeat.ports.health import Trouble
from onbeat.ports.store import Commit, CommitResult, Item, Key
from onbeat.ports.targets import Call, Flight, Outcome
from onbeat.ports.timers import Wake

# A probe of /ready or a scrape of /metrics waits this long for a scheduler that is stuck.
PROBE_SECONDS = 3.0
# Every request reads a key and a tenant. Only requests change those, unless the data file is repaired.
KEPT_PARTITIONS = ("key#", TENANT_PARTITION)
KEPT_SECONDS = 1.0


class RemoteStore(SqliteReads):
    """The scheduler makes every write. A busy API that held SQLite's write lock itself would make runs late."""

    def __init__(self, path: Path, link: Caller) -> None:
        super().__init__(path)
        self._link, self._prepare = link, Preparer()
        self._kept: dict[Key, Item] = {}
        self._kept_until = 0.0

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        if len(keys) != 1 or not keys[0].partition.startswith(KEPT_PARTITIONS):
            return super().get_many(keys)
        if (now := time.monotonic()) > self._kept_until:
            self._kept, self._kept_until = {}, now + KEPT_SECONDS
        # If a commit replaces the dictionary meanwhile, what is read here goes into the old one.
        if item := (kept := self._kept).get(keys[0]):
            return {keys[0]: item}
        kept.update(found := super().get_many(keys))
        return found

    def commit_many(self, commits: Sequence[Commit]) -> list[CommitResult]:
        prepared = self._prepare(commits)
        try:
            return list(self._link.call("commit", prepared, (os.getpid(), threading.get_ident())))
        except Unavailable:
            return [CommitResult.UNKNOWN] * len(commits)
        finally:
            if any(write.key.partition.startswith(KEPT_PARTITIONS) for commit in commits for write in commit):
                self._kept = {}

    def repair(self) -> bool:
        return bool(self._link.call("repair"))


class RemoteSecrets:
    """The scheduler holds the secrets in memory, so every change goes through it."""

    def __init__(self, link: Caller) -> None:
        self._link = link

    def get(self, tenant: str, name: str) -> str | None:
        value: str | None = self._link.call("get_secret", tenant, name)
        return value

    def read_ahead(self, wanted: Iterable[tuple[str, str]]) -> None:
        """Does nothing, since the values are in the scheduler's memory."""

    def put(self, tenant: str, name: str, value: str, *, replace: bool = True) -> None:
        self._link.call("put_secret", tenant, name, value, replace)

    def delete(self, tenant: str, name: str) -> bool:
        return bool(self._link.call("delete_secret", tenant, name))

    def names(self, tenant: str) -> list[str]:
        return list(self._link.call("secret_names", tenant))

    def repair(self, tenants: Iterable[str]) -> int:
        """Does nothing, since there are no copies."""
        return 0


class RemoteScheduler:
    """The Timers, Metrics and Health ports. Requests use neither the bus nor the targets: the change feed does."""

    def __init__(self, link: Caller) -> None:
        self._link = link

    def arm(self, wakes: Sequence[Wake]) -> None:
        self._link.tell("arm", wakes)

    def arm_retry(self, wake: Wake, name: str) -> None:
        self.arm([wake])

    def count(self, name: str, tenant: str, value: int = 1, task: str | None = None) -> None:
        self._measure("count", name, tenant, value)

    def observe(self, name: str, tenant: str, seconds: float) -> None:
        self._measure("observe", name, tenant, seconds)

    def gauge(self, name: str, tenant: str, value: float) -> None:
        self._measure("gauge", name, tenant, value)

    def scrape(self, tenant: str, everyone: bool) -> str:
        return str(self._link.call("scrape", tenant, everyone, seconds=PROBE_SECONDS))

    def task_counts(self, tenant: str) -> dict[tuple[str, str], int]:
        return dict(self._link.call("task_counts", tenant, seconds=PROBE_SECONDS))

    def note(self, part: str, error: Exception | None) -> None:
        """No pass runs in this process."""

    def troubles(self) -> list[Trouble]:
        return list(self._link.call("troubles", seconds=PROBE_SECONDS))

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        raise _not_here()

    def poll(self, handle: str) -> Outcome | None:
        raise _not_here()

    def abort(self, handle: str) -> None:
        raise _not_here()

    def _measure(self, how: str, name: str, tenant: str, value: float) -> None:
        with suppress(Unavailable):
            self._link.tell(how, name, tenant, value)


def _not_here() -> Unavailable:
    return Unavailable("Only the scheduler's process calls targets")
