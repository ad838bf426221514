"""The whole engine on a fake clock over a real store, stepped by hand. Nothing in it sleeps or starts a thread."""

import base64
import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from onbeat.adapters.local.blobs import FolderBlobs
from onbeat.adapters.local.secrets import FileSecrets
from onbeat.api.app import Api
from onbeat.api.http.gateway_events import http_event
from onbeat.engine.background import passes, sweep
from onbeat.engine.background.change_feed import publish
from onbeat.engine.background.cleanup import clean_up
from onbeat.engine.background.delayed_timers import arm_delayed
from onbeat.engine.core.context import Engine, Settings
from onbeat.engine.execution.worker import Worker
from onbeat.engine.runs import queries
from onbeat.engine.tasks import register
from onbeat.engine.tasks.preflight import preflight
from onbeat.engine.tenants import api_keys, tenants
from onbeat.model.access import Actor
from onbeat.model.run import STATES
from onbeat.model.tenant import Limits
from onbeat.model.time import parse_duration, parse_instant
from onbeat.ports.targets import Call, Outcome

START = datetime(2030, 1, 7, tzinfo=UTC)  # A Monday.
PLATFORM = Actor("test", "platform", "default")

SUCCEED = Outcome("succeeded", status=200)
FAIL = Outcome("failed", status=503, error="HTTP 503")
HANG = None


class FakeClock:
    def __init__(self, now=START):
        self.time = now

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += timedelta(milliseconds=round(seconds * 1000))


@dataclass(eq=False)
class FakeFlight:
    call: Call
    at: datetime
    done: object
    ends_at: datetime | None
    outcome: Outcome | None
    ended: Outcome | None = None

    def end(self, outcome=SUCCEED):
        if self.ended is None:
            self.ended = outcome
            self.done(outcome)

    def stop(self):
        self.end(Outcome("stopped"))


class FakeTargets:
    """Every call succeeds at once, unless `behave` says otherwise for its task."""

    def __init__(self, clock):
        self.clock = clock
        self.flights = []
        self.in_air = []
        self.scripts = {}
        # What `poll` says of each handle, and the handles that were aborted.
        self.elsewhere = {}
        self.aborted = []

    def behave(self, task, *outcomes, takes=0):
        """Successive calls get these outcomes, and the last repeats. `takes` may be a function of the call."""
        self.scripts[task] = (list(outcomes or [SUCCEED]), takes)

    def start(self, call, done):
        outcomes, takes = self.scripts.get(call.task, ([SUCCEED], 0))
        outcome = outcomes.pop(0) if len(outcomes) > 1 else outcomes[0]
        ends_at = outcome and self.clock.now() + parse_duration(takes(call) if callable(takes) else takes)
        flight = FakeFlight(call, self.clock.now(), done, ends_at, outcome)
        self.flights.append(flight)
        self.in_air.append(flight)
        return flight

    def poll(self, handle):
        return self.elsewhere.get(handle)

    def abort(self, handle):
        self.aborted.append(handle)

    def land(self):
        for flight in self.in_air:
            if flight.ends_at and flight.ends_at <= self.clock.now():
                flight.end(flight.outcome)
        self.in_air = [flight for flight in self.in_air if not flight.ended]

    def next_at(self):
        return min((flight.ends_at for flight in self.in_air if flight.ends_at and not flight.ended), default=None)

    def of(self, task):
        return [flight for flight in self.flights if flight.call.task == task]


class FakeMetrics:
    def __init__(self):
        self.counts, self.observed, self.gauges = defaultdict(int), defaultdict(list), {}

    def count(self, name, tenant, value=1, task=None):
        self.counts[name, tenant] += value

    def observe(self, name, tenant, seconds):
        self.observed[name, tenant].append(seconds)

    def gauge(self, name, tenant, value):
        self.gauges[name, tenant] = value


@dataclass
class Reply:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class World:
    """It is also the engine's Timers and Bus. The horizon, grace and periods are those of the AWS stack."""

    tick_every, sweep_every = timedelta(seconds=60), timedelta(seconds=15)

    def __init__(self, store, drain, folder, *, now=START, token=None, **settings):
        self.clock, self.drain = FakeClock(now), drain
        self.targets, self.metrics = FakeTargets(self.clock), FakeMetrics()
        self.events, self.poison, self.retry_timers = [], [], []
        self.losing_hints = False
        usual = {"public_url": "http://onbeat.test", "horizon": timedelta(seconds=240), "grace": timedelta(seconds=30)}
        self.engine = Engine(
            settings=Settings(**usual | settings),
            clock=self.clock,
            store=store,
            blobs=FolderBlobs(folder / "blobs"),
            timers=self,
            targets=self.targets,
            secrets=FileSecrets(folder / "secrets"),
            bus=self,
            metrics=self.metrics,
        )
        self.workers_made = 0
        self.worker = self.new_worker()
        self.next_tick = self.next_sweep = self.now
        tenants.ensure_default_tenant(self.engine)
        self.api = Api(self.engine)
        self.token = token or self.key("platform")

    @property
    def now(self):
        return self.clock.now()

    def new_worker(self, capacity=10_000, **options):
        """Assigning one to `worker` is a crash: the old one's timers and calls are never heard of again."""
        self.workers_made += 1
        return Worker(self.engine, f"worker-{self.workers_made}", capacity=capacity, **options)

    def arm(self, wakes):
        if not self.losing_hints:
            self.worker.offer(wakes)

    def arm_retry(self, wake, name):
        self.retry_timers.append(name)
        self.arm([wake])

    def publish(self, events):
        self.events += events

    # Time

    def settle(self):
        """Does all that the worker and the change feed have to do at this instant."""
        while True:
            self.targets.land()
            while (at := self.worker.next_at()) and at <= self.now:
                self.worker.step()
                self.targets.land()
            if not (changes := self.drain()):
                return
            self.poison += publish(self.engine, changes, self.worker.interrupt)

    def run_for(self, duration):
        self.run_until(self.now + parse_duration(duration))

    def run_until(self, end):
        end = parse_instant(end)
        while True:
            self.settle()
            if self.next_tick <= self.now:
                self.next_tick = self.now + self.tick_every
                self.tick()
            if self.next_sweep <= self.now:
                self.next_sweep = self.now + self.sweep_every
                sweep.sweep(self.engine)
                clean_up(self.engine)
            self.settle()
            if self.now >= end:
                return
            times = (end, self.next_tick, self.next_sweep, self.worker.next_at(), self.targets.next_at())
            self.clock.time = max(min(filter(None, times)), self.now)

    def tick(self):
        preflight(self.engine)
        arm_delayed(self.engine)

    def freeze(self, duration):
        """Time passes and nothing runs."""
        self.clock.time += parse_duration(duration)

    # Shorthand

    def register(self, name, tenant="default", **fields):
        document = {"name": name, "target": {"url": "https://target.example/run"}, **fields}
        return register.register(self.engine, Actor("test", "admin", tenant), document).task

    def tenant(self, name, **limits):
        tenants.put_tenant(self.engine, PLATFORM, name, Limits(**limits))

    def key(self, role, tenant="default"):
        return api_keys.issue_key(self.engine, Actor("test", "platform", tenant), role)[1]

    def runs(self, task=None, *states, tenant="default"):
        """Oldest first. Planned runs only if asked for."""
        assert set(states) <= set(STATES)
        return list(queries.every_run(self.engine, tenant, queries.RunFilter(task, states or None)))[::-1]

    def states(self, task=None, tenant="default"):
        return [run.state for run in self.runs(task, tenant=tenant)]

    def request(self, method, path, body=None, *, token=None, headers=None, **query):
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        sent = {"authorization": f"Bearer {self.token if token is None else token}"}
        sent |= {name.lower(): value for name, value in (headers or {}).items()}
        reply = self.api.resolve(http_event(method, path, urlencode(query, doseq=True), sent, data))
        text = base64.b64decode(reply["body"]).decode("latin-1") if reply["isBase64Encoded"] else reply["body"]
        return Reply(reply["statusCode"], reply["headers"], text)


@pytest.fixture
def world(sqlite_store, tmp_path):
    made = World(sqlite_store.store, sqlite_store.drain, tmp_path)
    yield made
    assert not made.poison


@pytest.fixture
def any_world(any_store, tmp_path):
    """Once on SQLite and once on DynamoDB, which is far slower."""
    return World(any_store.store, any_store.drain, tmp_path)


def reconcile(engine):
    """Runs the passes that repair, and returns how many things each one repaired."""
    return passes.run_passes(engine, [each for each in passes.passes_of("reconcile") if each.name != "forecast"])
