"""The engine on a temporary store, stepped by the test."""

import base64
import json
import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from onbeat.adapters.local.blobs import FolderBlobs
from onbeat.adapters.local.feed import SqliteFeed
from onbeat.adapters.local.secrets import FileSecrets
from onbeat.adapters.local.sqlite import SqliteStore
from onbeat.api.app import Api
from onbeat.api.http.gateway_events import http_event
from onbeat.api.routes.plugins import plugin_routes
from onbeat.engine.background.change_feed import consume
from onbeat.engine.background.cleanup import clean_up
from onbeat.engine.background.delayed_timers import arm_delayed
from onbeat.engine.background.sweep import sweep
from onbeat.engine.core.context import Engine, Settings
from onbeat.engine.core.reader import Reader
from onbeat.engine.execution.worker import Worker
from onbeat.engine.operations import jobs
from onbeat.engine.operations.plugin_host import EngineHost, host_for
from onbeat.engine.runs import queries, run_logs
from onbeat.engine.tasks.preflight import preflight
from onbeat.engine.tenants import api_keys, tenants
from onbeat.model.access import Actor, Role
from onbeat.model.document import validate
from onbeat.model.errors import Invalid, NotFound
from onbeat.model.event import Event
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.target import JobTarget
from onbeat.model.tenant import Limits
from onbeat.model.time import parse_duration, parse_instant
from onbeat.ports.store import Change
from onbeat.ports.targets import Call, Flight, Outcome
from onbeat.ports.timers import Wake
from onbeat.sdk import Blobs, Context, Jobs, RunStatus, Store, TriggerOutcome
from onbeat.sdk._plugins import Plugins
from onbeat.sdk._storage import encode
from onbeat.sdk._types import Period
from onbeat.testing._fakes import FakeClock, RecordedMetrics, SteppedJob

_TICK = timedelta(seconds=60)
_PLATFORM = Actor("test", "platform", DEFAULT_TENANT)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    data: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.data)


class _StrictFeed(SqliteFeed):
    """Fails the test on a change that cannot be acted on."""

    def dead_letter(self, change: Change, error: Exception) -> None:
        raise error


class _Ports:
    """The engine's timers, bus and targets."""

    engine: Engine
    worker: Worker

    def __init__(self, plugins: Plugins, clock: FakeClock) -> None:
        self._plugins, self._clock = plugins, clock
        self.events: list[dict[str, Any]] = []
        self.jobs: list[SteppedJob] = []

    def arm(self, wakes: Sequence[Wake]) -> None:
        self.worker.offer(wakes)

    def arm_retry(self, wake: Wake, name: str) -> None:
        self.worker.offer([wake])

    def publish(self, events: Sequence[Event]) -> None:
        self.events += [event.as_json() for event in events]

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        if not isinstance(call.target, JobTarget):
            raise Invalid("target", "a harness runs jobs, and calls nothing else")
        job = self._plugins.catalog[call.target.job]
        self.jobs.append(SteppedJob(job, call, host_for(self.engine, call), self._clock, done))
        return self.jobs[-1]

    def poll(self, handle: str) -> Outcome | None:
        return None

    def abort(self, handle: str) -> None:
        return


class Harness:
    """Runs jobs in this process, with the engine's real schedules, retries, overlap, fan-out and storage.

    Time stands still but for `advance`, `run`, and a job's `ctx.sleep`. Use it in a `with`, or call `close`.
    """

    def __init__(self, *plugins: Jobs, now: datetime | str = "2030-01-07T00:00:00Z") -> None:
        loaded = Plugins()
        for number, plugin in enumerate(plugins, 1):
            loaded.add(plugin, f"plugin {number}", "")
        routes = plugin_routes(loaded)
        self._folder = tempfile.TemporaryDirectory(prefix="onbeat-")
        folder = Path(self._folder.name)
        self._clock, self._metrics = FakeClock(parse_instant(now)), RecordedMetrics()
        self._store, self._ports = SqliteStore(folder / "onbeat.db", durable=False), _Ports(loaded, self._clock)
        self._feed = _StrictFeed(self._store)
        self._engine = self._ports.engine = Engine(
            settings=Settings("http://onbeat.test", horizon=4 * _TICK, grace=_TICK / 2),
            clock=self._clock,
            store=self._store,
            blobs=FolderBlobs(folder / "blobs"),
            timers=self._ports,
            targets=self._ports,
            secrets=FileSecrets(folder / "secrets"),
            bus=self._ports,
            metrics=self._metrics,
            catalog=loaded.catalog,
        )
        self._worker = self._ports.worker = Worker(self._engine, "harness", capacity=1000)
        self._api = Api(self._engine, more=routes)
        self._tokens: dict[tuple[str, Role], str] = {}
        self._tick_at = self.now
        tenants.ensure_default_tenant(self._engine)
        jobs.sync_all(self._engine)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._worker.abandon()
        self._worker.step()
        self._settle()
        self._store.close()
        self._folder.cleanup()

    @property
    def now(self) -> datetime:
        return self._clock.now()

    @property
    def events(self) -> list[dict[str, Any]]:
        """Every event that has reached the bus, Onbeat's own included, oldest first."""
        return self._ports.events

    @property
    def store(self) -> Store:
        return self.context().store

    @property
    def blobs(self) -> Blobs:
        return self.context().blobs

    def context(self, tenant: str = DEFAULT_TENANT) -> Context:
        """For the test itself to read and write as a job of this tenant would."""
        host = EngineHost(self._engine, Actor("test", "platform", tenant))
        return Context(host, self._clock, tenant, logging.getLogger("onbeat.plugin"))

    def add_tenant(self, name: str, **limits: Any) -> None:
        """Creates or changes a tenant. The limits are those of `PUT /tenants/{name}`."""
        tenants.put_tenant(self._engine, _PLATFORM, name, validate(Limits, limits))
        jobs.sync(self._engine, name)

    def set_secret(self, name: str, value: str, *, tenant: str = DEFAULT_TENANT) -> None:
        self._engine.secrets.put(tenant, name, value)

    def run(
        self, kind: str, params: object = None, *, tenant: str = DEFAULT_TENANT, within: Period = "1d"
    ) -> RunStatus:
        """Triggers the job, and advances time until the run is final: through its retries and its shards."""
        run, deadline = self.trigger(kind, params, tenant=tenant).require(), self.now + parse_duration(within)
        self._advance(deadline, lambda: self.get_run(run.id, tenant=tenant).final)
        if not (run := self.get_run(run.id, tenant=tenant)).final:
            raise TimeoutError(f"The run is still {run.state} after {within}: {run.reason}")
        return run

    def trigger(
        self,
        kind: str,
        params: object = None,
        *,
        tenant: str = DEFAULT_TENANT,
        key: str | int | None = None,
        delay: Period | None = None,
    ) -> TriggerOutcome:
        """Asks for a run, which starts at the next `advance`, or once `delay` has been advanced through."""
        return self.context(tenant).trigger(kind, params, key=key, delay=delay)

    def advance(self, period: Period = 0) -> None:
        """Does all that is due now, and all that comes due within the period."""
        self._advance(self.now + parse_duration(period), lambda: False)

    def get_run(self, run_id: str, *, tenant: str = DEFAULT_TENANT) -> RunStatus:
        if (run := self.context(tenant).get_run(run_id)) is None:
            raise NotFound(f"There is no run {run_id}")
        return run

    def runs(self, kind: str | None = None, *, tenant: str = DEFAULT_TENANT) -> list[RunStatus]:
        """Oldest first."""
        found = queries.every_run(self._engine, tenant, queries.RunFilter(kind))
        return [RunStatus.model_validate(run) for run in found][::-1]

    def logs(self, run_id: str, *, tenant: str = DEFAULT_TENANT) -> list[str]:
        """The lines that the job wrote, tracebacks included."""
        run = queries.require_run(Reader(self._store), tenant, run_id)
        lines, after = [], None
        while True:
            page = run_logs.read(self._engine, run, 1000, after)
            lines += [line.message for line in page.items if line.source == "target"]
            if (after := page.after) is None:
                return lines

    def metric(self, name: str, *, tenant: str = DEFAULT_TENANT) -> list[float]:
        """Every value that it has been given, in order."""
        return list(self._metrics.values[name, tenant])

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        role: Role = "admin",
        tenant: str = DEFAULT_TENANT,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """Calls any route of the API. The path may have a query. A body that is not bytes is sent as JSON."""
        if (tenant, role) not in self._tokens:
            self._tokens[tenant, role] = api_keys.issue_key(self._engine, Actor("test", "platform", tenant), role)[1]
        sent = {"authorization": f"Bearer {self._tokens[tenant, role]}"} | {
            k.lower(): v for k, v in (headers or {}).items()
        }
        data = body if isinstance(body, bytes) else b"" if body is None else encode(body).encode()
        path, _, query = path.partition("?")
        reply = self._api.resolve(http_event(method, path, query, sent, data))
        answer = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"].encode()
        return Reply(reply["statusCode"], reply["headers"], answer)

    def _advance(self, end: datetime, reached: Callable[[], bool]) -> None:
        while True:
            self._settle()
            if self._tick_at <= self.now:
                self._tick_at = self.now + _TICK
                preflight(self._engine)
                arm_delayed(self._engine)
                sweep(self._engine)
                clean_up(self._engine)
                self._settle()
            if self.now >= end or reached():
                return
            times = [end, self._tick_at, self._worker.next_at(), *(job.wake_at for job in self._ports.jobs)]
            self._clock.time = max(min(filter(None, times)), self.now)

    def _settle(self) -> None:
        while True:
            self._ports.jobs = [job for job in self._ports.jobs if job.wake_at]
            if (at := self._worker.next_at()) and at <= self.now:
                self._worker.step()
            elif consume(self._engine, self._feed, self._worker.interrupt):
                continue
            elif due := [job for job in self._ports.jobs if job.wake_at and job.wake_at <= self.now]:
                due[0].resume()
            else:
                return
