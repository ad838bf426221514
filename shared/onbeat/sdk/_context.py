"""What a job, or a plugin's route, is handed."""

import itertools
import json
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from onbeat.model.access import Role
from onbeat.model.delay import When
from onbeat.model.document import Document, validate
from onbeat.model.errors import Invalid, NotFound
from onbeat.model.names import KeyValue
from onbeat.model.run import Progress, State
from onbeat.model.tenant import Limits
from onbeat.model.time import parse_duration, parse_instant
from onbeat.ports.clock import Clock
from onbeat.ports.host import Host, Refusal, Spread
from onbeat.sdk._fetching import MAX_FETCH_BYTES, Fetched, check_url, fetch
from onbeat.sdk._journal import Journal
from onbeat.sdk._storage import DEFAULT_SOURCE, Blobs, Store, announcement, encode
from onbeat.sdk._types import Cancelled, Period, RunStatus, TriggerOutcome

MAX_ITEMS = 1_000_000
MAX_SHARDS = 100_000
MAX_SHARD_BYTES = 65_536
MAX_FAN_OUT_BYTES = 100_000_000
MAX_CONCURRENCY = 500


class Context:
    """What jobs and routes have in common. Everything in it belongs to one tenant."""

    def __init__(self, host: Host, clock: Clock, tenant: str, log: logging.Logger) -> None:
        self._host, self._clock = host, clock
        self.tenant = tenant
        self.log = log
        self.store = Store(host)
        self.blobs = Blobs(host)

    def now(self) -> datetime:
        """Aware UTC. Use it in place of `datetime.now`, and tests can set the time."""
        return self._clock.now()

    def secret(self, name: str) -> str:
        """One of the tenant's secrets. In a job, its value is from then on kept out of the run's log and result."""
        if (value := self._host.secret(name)) is None:
            raise NotFound(f"The secret {name} does not exist")
        return value

    def limits(self) -> Limits:
        """The tenant's quotas and `allowed_targets`, as they now stand."""
        return self._host.limits()

    def check_url(self, url: str, field: str = "url") -> None:
        """Raises `Invalid` if the tenant may not call the URL. A host's name is judged again when it is dialled."""
        check_url(url, self.limits().allowed_targets, field)

    def fetch(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        max_bytes: int = MAX_FETCH_BYTES,
        timeout: Period = "2m",
    ) -> Fetched:
        """GETs a URL that a tenant chose, under the rules of a `url` target. Redirects are not followed.

        Raises `Invalid` if it is not allowed, `TooLarge`, or `Unavailable` if no whole reply came.
        """
        return fetch(url, self.limits().allowed_targets, headers or {}, max_bytes, parse_duration(timeout))

    def publish(
        self, detail_type: str, detail: object = None, *, source: str = DEFAULT_SOURCE, id: str | None = None
    ) -> None:
        """Sends an event to the bus, and the tenant's webhooks and event tasks: once for each source and id."""
        self._host.commit({}, [], [announcement(detail_type, detail, source, id)])

    def trigger(
        self,
        kind: str,
        params: object = None,
        *,
        key: str | int | None = None,
        delay: Period | None = None,
        at: datetime | str | None = None,
        expires_after: Period | None = None,
    ) -> TriggerOutcome:
        """Starts a run of a job. Raises `NotFound` for an unknown kind, and `Invalid` for bad params.

        With `delay` or `at`, it is a delayed run, which replaces the pending one of the same `key`.
        """
        given, checked = json.loads(encode(params or {})), None if key is None else _checked_key(key)
        if delay is None and at is None and expires_after is None:
            outcome = self._host.trigger(kind, given, checked)
        else:
            when = validate(When, {"at": at, "delay": delay, "expires_after": expires_after})
            outcome = self._host.delay(kind, given, checked, when.due_at(self.now()), when.expires_after)
        if isinstance(outcome, Refusal):
            return TriggerOutcome(outcome.why, detail=outcome.detail)
        return TriggerOutcome("accepted", RunStatus.model_validate(outcome))

    def cancel_delayed(self, kind: str, key: str | int) -> bool:
        """Cancels a job's delayed run. Returns False if the key has none that has not started."""
        return self._host.cancel_delayed(kind, _checked_key(key))

    def get_run(self, run_id: str) -> RunStatus | None:
        run = self._host.get_run(run_id)
        return RunStatus.model_validate(run) if run else None

    def list_runs(self, kind: str, *states: State, limit: int = 50) -> list[RunStatus]:
        """Newest first, at most 500."""
        return [RunStatus.model_validate(run) for run in self._host.list_runs(kind, states or None, limit)]

    def cancel_run(self, run_id: str, reason: str | None = None) -> bool:
        """Returns False if there is no such run, or it had ended."""
        return self._host.cancel_run(run_id, reason)

    def alert(self, name: str, message: str) -> None:
        """Fires an alert, unless one of this name is open."""
        self._host.alert(name, message)

    def resolve_alert(self, name: str) -> None:
        self._host.alert(name, None)

    def count(self, metric: str, value: int = 1) -> None:
        self._host.measure("count", metric, value)

    def observe(self, metric: str, seconds: float) -> None:
        self._host.measure("observe", metric, seconds)

    def gauge(self, metric: str, value: float) -> None:
        self._host.measure("gauge", metric, value)


class RouteContext(Context):
    """One request to a plugin's route. The caller has been authenticated, and has the route's role."""

    def __init__(
        self,
        host: Host,
        clock: Clock,
        tenant: str,
        *,
        actor: str,
        role: Role,
        data: bytes,
        header: Callable[[str], str | None],
    ) -> None:
        super().__init__(host, clock, tenant, logging.getLogger("onbeat.plugin"))
        self.actor, self.role = actor, role
        # The request's body, as it came.
        self.data = data
        self.header = header
        self._audited = False

    def audit(self, action: str, subject: str, /, **detail: object) -> None:
        """Names what the request changed. Without this, the audit log gets the method and path."""
        self._host.audit(action, subject, json.loads(encode(detail)))
        self._audited = True


class JobContext(Context):
    """One attempt at a run. Onbeat renews its lease for as long as the function runs."""

    def __init__(
        self, host: Host, clock: Clock, envelope: Mapping[str, Any], journal: Journal, stop: threading.Event
    ) -> None:
        super().__init__(host, clock, envelope["tenant"], journal.logger)
        self._journal, self._stop = journal, stop
        self.task: str = envelope["task"]
        self.run_id: str = envelope["run_id"]
        self.attempt: int = envelope["attempt"]
        # Higher than that of every earlier attempt at this task, or under one of its mutexes.
        self.fence: int = envelope["fence"]
        # The same for every attempt of this generation of the run.
        self.idempotency_key: str = envelope["idempotency_key"]
        self.slot = parse_instant(envelope["slot"]) if envelope["slot"] else None
        # The instant that the run works for. Every step of a pipeline has the same one.
        self.as_of = parse_instant(envelope["as_of"])
        self.key: str | None = envelope["key"]
        # By task, the `run_id` and `result` of each run that this one followed.
        self.upstream: dict[str, dict[str, Any]] = envelope["upstream"]
        # The event that started the run, in EventBridge's envelope.
        self.event: dict[str, Any] | None = envelope["event"]
        # For a shard, the run that fanned out.
        self.parent_id: str | None = envelope["parent"]

    @property
    def cancelled(self) -> bool:
        """Whether the attempt was cancelled, timed out or lost its lease. The process is ended a few seconds later."""
        return self._stop.is_set()

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled

    def sleep(self, period: Period) -> None:
        """Waits, but raises `Cancelled` as soon as the attempt is. In an async job, use `asyncio.sleep`."""
        self._clock.sleep(parse_duration(period).total_seconds())
        self.raise_if_cancelled()

    def secret(self, name: str) -> str:
        self._journal.conceal(value := super().secret(name))
        return value

    def progress(self, done: int, total: int | None = None, *, failed: int = 0) -> None:
        """Cheap enough to call for every item: only the latest is stored, a few times a second."""
        self._journal.progress = Progress(done=done, failed=failed, total=total)

    def fan_out(
        self,
        kind: str,
        items: Iterable[object],
        shard_size: int = 100,
        max_concurrency: int = 10,
        per_second: float | None = None,
        *,
        params: object = None,
        then: str | None = None,
    ) -> None:
        """Freezes the items. When this function returns, each shard becomes a run of `kind` with params `{items}`.

        This run then holds no process, and ends when they all have. `per_second` counts items. `params` go to every
        shard too. `then` is a job to run, with `params`, once every shard has succeeded; its result becomes this run's.
        """
        if shard_size < 1:
            raise Invalid("shard_size", "must be at least 1")
        if not 1 <= max_concurrency <= MAX_CONCURRENCY:
            raise Invalid("max_concurrency", f"must be between 1 and {MAX_CONCURRENCY}")
        if per_second is not None and not per_second >= shard_size / 86_400:
            raise Invalid("per_second", "must allow at least one shard a day")
        shared = json.loads(encode(params or {}))
        self._host.fan_out(Spread(kind, _shards(items, shard_size), shared, max_concurrency, per_second, then))


class _Keyed(Document):
    key: KeyValue


def _checked_key(key: object) -> str:
    return validate(_Keyed, {"key": key}).key


def _shards(items: Iterable[object], size: int) -> list[tuple[str, int]]:
    if isinstance(items, str | bytes | Mapping):
        raise Invalid("items", "must be a list of items, not text or a mapping")
    frozen = list(itertools.islice(items, MAX_ITEMS + 1))
    if len(frozen) > min(MAX_ITEMS, MAX_SHARDS * size):
        raise Invalid("items", f"may be at most {MAX_ITEMS}, in at most {MAX_SHARDS} shards")
    shards = [(encode(part), len(part)) for part in (frozen[at : at + size] for at in range(0, len(frozen), size))]
    sizes = [len(text.encode()) for text, _ in shards]
    if max(sizes, default=0) > MAX_SHARD_BYTES:
        raise Invalid("shard_size", f"makes a shard of {max(sizes)} bytes as JSON; the limit is {MAX_SHARD_BYTES}")
    if sum(sizes) > MAX_FAN_OUT_BYTES:
        raise Invalid("items", f"are {sum(sizes)} bytes as JSON; the limit is {MAX_FAN_OUT_BYTES}")
    return shards
