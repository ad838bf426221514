"""One life of one process, and the ports that it sees. Every call on them takes time, and may go wrong."""

from dataclasses import replace
from datetime import timedelta

from onbeat.engine.core.context import Engine, Settings
from onbeat.model.errors import Unavailable
from onbeat.ports.store import EVERYTHING, Check, CommitResult, Put, check_limits
from onbeat.ports.targets import Outcome
from tests.simulation.chaos import MAX_SKEW
from tests.simulation.evidence import Called, Committed
from tests.simulation.timeline import Bell, instant, millis
from tests.simulation.workload import CATALOG, answer
from tests.support.faults import Crash
from tests.support.world import FAIL, FakeMetrics

SETTINGS = Settings(public_url="http://onbeat.test", horizon=timedelta(seconds=7), grace=timedelta(seconds=3))
# Timers reach beyond the horizon, quotas are striped and cursors hold copies of their tasks, as on AWS.
SETTINGS = replace(SETTINGS, longest_timer=timedelta(seconds=12), stripes=2, striped_from=1, copied_from=1)
# Each port call, and how much likelier than usual a crash or a long stall is there. Reads far outnumber the rest.
PORT_CALLS = {
    "store.get_many": 0.3,
    "store.query": 1,
    "store.listed": 3,
    "store.due": 1,
    "store.commit_many": 2,
    "timers.arm": 2,
    "timers.arm_retry": 6,
    "targets.start": 6,
    "secrets.get": 2,
    "bus.publish": 2,
}


class Process:
    """It is its own engine's Clock, Store, Timers, Targets, Secrets and Bus."""

    def __init__(self, cluster, name):
        self.name, self._cluster = name, cluster
        self._time, self._random, self._chaos = cluster.time, cluster.random, cluster.chaos
        self.skew = self._random.randint(-MAX_SKEW, MAX_SKEW) if self._chaos.strikes("clock skew") else 0
        self.born = self._time.now + self.skew
        self.bell = Bell(self._time)
        ports = dict.fromkeys(("clock", "store", "timers", "targets", "secrets", "bus"), self)
        self.engine = Engine(settings=SETTINGS, blobs=cluster.blobs, catalog=CATALOG, metrics=FakeMetrics(), **ports)

    def now(self):
        return instant(self._time.now + self.skew + self._cluster.ahead)

    def sleep(self, seconds):
        # The engine draws its pause from the global generator, which the seed does not govern.
        self._time.sleep(self._random.randint(1, 50))

    def get_many(self, keys):
        def read():
            if len(keys) < 2 or not self._chaos.strikes("torn read"):
                return self._cluster.store.get_many(keys)
            # Each item is consistent, but they are no snapshot.
            first, *rest = self._random.sample(sorted(keys), len(keys))
            found = self._cluster.store.get_many([first])
            self._time.sleep(self._random.randint(1, 200))
            return self._cluster.store.get_many(rest) | found

        return self._call("store.get_many", read)

    def query(self, partition, span=EVERYTHING, *, limit):
        return self._call("store.query", lambda: self._cluster.store.query(partition, span, limit=limit))

    def listed(self, name, span=EVERYTHING, *, limit):
        # Roll-ups allow for an index that lags by `grace`, which here is far less than a stale one does.
        indexes = (lambda: self._cluster.store) if self.name.startswith("counter") else self._cluster.indexes
        return self._call("store.listed", lambda: indexes().listed(name, span, limit=limit))

    def due(self, queue, until):
        return self._call("store.due", lambda: self._cluster.indexes().due(queue, until))

    def commit_many(self, commits):
        for commit in commits:
            check_limits(commit)
        verdicts = [CommitResult.UNKNOWN] * len(commits)
        for index in self._random.sample(range(len(commits)), len(commits)):
            self._edge("before", "store.commit_many")
            verdicts[index] = self._commit(commits[index])
            self._edge("after", "store.commit_many")
        return verdicts

    def arm(self, wakes):
        self._call("timers.arm", lambda: self._send(wakes, self._cluster.post))

    def arm_retry(self, wake, name):
        self._call("timers.arm_retry", lambda: self._send([wake], self._cluster.post))

    def publish(self, events):
        def accept(event):
            self._cluster.evidence.events.append((event.id, event.detail_type, event.detail))

        self._call("bus.publish", lambda: self._send(events, accept))

    def get(self, tenant, name):
        return self._call("secrets.get", lambda: None)

    def put(self, tenant, name, value, *, replace=True):
        """No call is signed here, so the new tenant's key is not kept."""

    def read_ahead(self, names):
        """No secret is kept here."""

    def repair(self, tenants):
        return 0

    def start(self, call, done):
        def begin():
            if self._chaos.strikes("throttle"):
                (flight := _Flight(self._time, self.bell, done)).end(Outcome("failed", error="429", refused=True))
                return flight
            takes, outcome = answer(self._random, len(calls := self._cluster.evidence.calls))
            attempt, event = (call.run_id, call.idempotency_key, call.attempt), call.payload["event"]
            facts = call.payload["fence"], outcome is not FAIL, call.tenant, event and event["id"]
            calls.append(Called(self._time.now, self.name, *attempt, *facts, millis(self.now())))
            flight = _Flight(self._time, self.bell, done)
            self._cluster.outsiders.take_call(call, takes, outcome, flight.end)
            if self._chaos.strikes("stall until replaced"):
                # The worst moment for an owner to come back is just after its run has found another.
                made, until = len(calls), self._time.now + 12_000
                while self._time.now < until and all(later.run_id != call.run_id for later in calls[made:]):
                    self._time.sleep(200)
            return flight

        return self._call("targets.start", begin, may_refuse=False)

    def _call(self, name, action, *, may_refuse=True):
        self._edge("before", name)
        if may_refuse and self._chaos.strikes("throttle"):
            raise Unavailable(f"{name} was throttled")
        result = action()
        self._edge("after", name)
        return result

    def _edge(self, side, name):
        if self._chaos.strikes("crash", f"{side} {name}", PORT_CALLS[name]):
            raise Crash
        if self._chaos.strikes("long stall", weight=PORT_CALLS[name]):
            self._time.sleep(self._random.randint(3000, 14_000))
        elif self._chaos.strikes("stall"):
            self._time.sleep(self._random.randint(20, 600))
        elif side == "before":
            self._time.sleep(1 + int(self._random.random() * 8))

    def _send(self, messages, deliver):
        for message in messages:
            deliver(message)
            if self._chaos.strikes("send failed halfway"):
                raise Unavailable("Some messages may not have been sent")

    def _commit(self, commit):
        if self._chaos.strikes("reply lost, committed"):
            self._apply(commit)
        elif self._chaos.strikes("reply lost, committed later"):
            self._time.after(self._random.randint(1, 3000), self._apply, commit)
        elif not self._chaos.strikes("reply lost, not committed"):
            return self._apply(commit)
        return CommitResult.UNKNOWN

    def _apply(self, commit):
        verdict = self._cluster.store.apply(commit)
        if verdict is CommitResult.COMMITTED:
            rows = {tuple(w.key): w.body if isinstance(w, Put) else None for w in commit if not isinstance(w, Check)}
            self._cluster.committed(Committed(self._time.now, self.name, self.born, rows, millis(self.now())))
        else:
            self._chaos.fired["conflict"] += 1
        return verdict


class _Flight:
    def __init__(self, time, bell, done):
        self._time, self._bell, self._done = time, bell, done

    def end(self, outcome):
        if done := self._done:
            self._done = None
            done(outcome)
            self._bell.ring()

    def stop(self):
        self._time.after(5, self.end, Outcome("stopped"))
