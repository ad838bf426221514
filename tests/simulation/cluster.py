"""One history: the real engine as several processes over one store, through faults and then through calm."""

import logging
import zlib
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from random import Random

from onbeat.engine.background import change_feed, passes
from onbeat.engine.core.log import logger
from onbeat.engine.core.transaction import transact
from onbeat.engine.execution.worker import Worker
from onbeat.engine.monitoring.reports import ReportRequest, sla_report
from onbeat.engine.monitoring.rollups.counting import roll_up
from onbeat.model.errors import Conflict, Invalid, NotFound, Paused, Unavailable
from onbeat.model.rollup import RollupDue
from tests.simulation.chaos import MAX_SKEW, Chaos
from tests.simulation.customer_workload import DELAYED_ACTS
from tests.simulation.evidence import Evidence
from tests.simulation.memory_store import MemoryBlobs, MemoryStore
from tests.simulation.model import Model, Violation
from tests.simulation.outsiders import Outsiders
from tests.simulation.process import Process
from tests.simulation.timeline import ORIGIN, Bell, Timeline, instant, millis
from tests.simulation.workload import END, TIMED, Workload
from tests.support.faults import Crash
from tests.support.world import reconcile

WORKERS, SHARDS = 3, 2
# Far longer than any backlog takes, and far shorter than the longest max_wait, so that a stuck run stays stuck.
PATIENCE = 900_000
JUMPS = {"8 hours": 8 * 3_600_000, "a day": 24 * 3_600_000, "a year": 365 * 24 * 3_600_000}
# After a jump, schedules go on until RECOVERED and a little more. That leaves time for the longest stall, the clock's
# correction and the scheduler's second look.
RECOVERED = END + 75_000


class Cluster:
    def __init__(self, seed):
        self.random = Random(seed)
        self.time, self.store, self.blobs = Timeline(), MemoryStore(), MemoryBlobs()
        self.chaos, self.evidence = Chaos(self.random), Evidence(MAX_SKEW)
        self.model, self.outsiders = Model(self.evidence), Outsiders(self)
        # How far every clock is ahead of the true time.
        self.ahead = 0
        self._jumps = self.chaos.strikes("clock jump")
        self._workloads = [Workload(self.random, name, RECOVERED + 15_000 if self._jumps else END) for name in TIMED]
        self._workers = {}
        self._lives = 0
        # How many jobs of each role are under way, or yet to start.
        self._jobs = Counter()
        self._shards = [_Shard(self.time) for _ in range(SHARDS)]
        self._stale, self._stale_until = None, 0
        self._no_messages = range(0)

    def play(self):
        """Raises `Violation` if a promise is broken."""
        with _watching_the_log() as errors:
            try:
                self._play()
            finally:
                self.time.close()
        if errors:
            raise Violation("no error", errors[0])
        self.model.judge_the_end(RECOVERED)
        return self

    def _play(self):
        with self.chaos.held_off():
            self._for_each_tenant(Workload.set_up)
            self.time.run_until(ORIGIN + 1000)
        for _ in range(WORKERS):
            self._keep_alive("worker", self._work)
        for shard in self._shards:
            self._keep_alive("feed", partial(self._consume, shard))
        # Each pass is a process of its own, as a Lambda invocation is, and they come in pairs that race.
        self._repeat(5000, "planner", passes.passes_of("tick"), self._outage("planner outage"))
        self._repeat(3000, "sweeper", passes.passes_of("sweep"), range(0))
        self._no_messages = self._outage("message outage")
        for workload in self._workloads:
            for at, act in workload.acts():
                self.job(at - self.time.now, "operator", partial(self._operate, workload, act))
            for at, event in workload.events():
                self.outsiders.send(at - self.time.now, workload.tenant, event)
        if self._jumps:
            self.time.spawn(self.random.randint(1000, 15_000), self._jump)
        # Only while there are faults: what is stuck afterwards must come free without its help.
        self.job(self.random.randrange(END - self.time.now), "reconciler", lambda p: reconcile(p.engine))
        for _ in range(3):
            self.job(self.random.randint(9000, END - ORIGIN + 8000), "counter", self._count)
        self.time.run_until(END)

        self.chaos.stop()
        self._run_while(lambda: self._jobs["operator"] or self.ahead or self.time.now < END + 4000)
        self._for_each_tenant(Workload.resume_all)
        self._run_while(lambda: not self._at_rest)
        self.job(0, "counter", self._report)
        self._run_while(lambda: self._jobs["counter"])

    def _count(self, process):
        """Counts every tenant's runs now, as if the feed had hurried it."""
        for workload in self._workloads:
            due = RollupDue(tenant=workload.tenant, at=process.now())
            transact(process.engine, lambda txn, due=due: txn.overwrite(due))
        roll_up(process.engine)

    def _report(self, process):
        # Past the last of the runs that were made while the clock was ahead.
        period = ReportRequest(instant(ORIGIN - 60_000), instant(ORIGIN + 2 * max(JUMPS.values())))
        for workload in self._workloads:
            self.evidence.reports[workload.tenant] = sla_report(process.engine, workload.tenant, period).model_dump()

    @property
    def _at_rest(self):
        waited = not self._jumps or self.time.now > RECOVERED
        return waited and not self._jobs.total() and self.model.at_rest and not any(s.behind for s in self._shards)

    def _for_each_tenant(self, action):
        for workload in self._workloads:
            self.job(0, "operator", lambda process, workload=workload: action(workload, process.engine))

    def _jump(self):
        jump = self.evidence.jump
        jump.by, jump.began_at = self.random.choice(list(JUMPS.values())), self.time.now
        self._set_clocks(jump.by)
        # Nothing is promised of a jump that no tick has seen.
        while not self.model.jump_was_seen:
            self.time.sleep(500)
        self.time.sleep(self.random.randint(0, 6000))
        jump.corrected_at = self.time.now
        self.model.clock_corrected()
        self._set_clocks(0)

    def _set_clocks(self, ahead):
        self.ahead = ahead
        for process in self._workers:
            process.bell.ring()

    def _run_while(self, condition):
        while condition() and self.time.now < END + PATIENCE:
            self.time.run_until(self.time.now + 700)

    # What processes share

    def committed(self, commit):
        self.evidence.commits.append(commit)
        # Not here, where the engine might catch what the model raises.
        self.time.after(0, self.model.judge, commit)
        while self.store.feed:
            change = self.store.feed.pop(0)
            shard = self._shards[zlib.crc32("".join(change.key).encode()) % SHARDS]
            shard.changes.append(change)
            shard.bell.ring()

    def indexes(self):
        if self.time.now < self._stale_until:
            return self._stale
        if self.chaos.strikes("stale index"):
            self._stale, self._stale_until = self.store.frozen_indexes(), self.time.now + self.random.randint(1, 15_000)
        return self.store

    def post(self, wake):
        if self.chaos.strikes("message dropped"):
            return
        for _ in range(1 + self.chaos.strikes("message doubled")):
            # A worker on one machine has its timers in good time, and so can claim ahead.
            notice = 2500 if wake.cause == "timer" else 0
            delay = max(millis(wake.at) - notice - self.time.now - self.ahead, 0) + self.random.randint(0, 10)
            if self.chaos.strikes("message overtaken"):
                self.time.after(delay + self.random.randint(100, 9000), self._deliver, wake)
            elif self.chaos.strikes("message early"):
                self.time.after(delay // 2, self._deliver, wake._replace(at=wake.at.replace(year=2000)))
            else:
                self.time.after(delay, self._deliver, wake)

    def _deliver(self, wake):
        if self.time.now in self._no_messages:
            self.time.after(self._no_messages.stop - self.time.now + self.random.randint(0, 50), self._deliver, wake)
        elif self._workers:
            process, worker = self.random.choice(list(self._workers.items()))
            worker.offer([wake])
            process.bell.ring()

    def _interrupt(self, run_id):
        for process, worker in self._workers.items():
            worker.interrupt(run_id)
            process.bell.ring()

    # Processes

    def _process(self, role):
        self._lives += 1
        return Process(self, f"{role}-{self._lives}")

    def job(self, delay, role, body):
        def live():
            with suppress(Crash, Unavailable):
                body(self._process(role))
            self._jobs[role] -= 1

        self._jobs[role] += 1
        self.time.spawn(delay, live)

    def _repeat(self, period, role, group, outage):
        if self.time.now not in outage:
            for _ in range(2 if self.time.now < END and self.random.random() < 0.4 else 1):
                self.job(self.random.randint(0, 40), role, lambda process: passes.run_passes(process.engine, group))
        self.time.after(period, self._repeat, period, role, group, outage)

    def _outage(self, fault):
        """A stretch of time that is long enough for slots to pile up, or none."""
        start = self.random.randrange(ORIGIN, END - 15_000)
        return range(start, self.random.randrange(start + 12_000, END)) if self.chaos.strikes(fault) else range(0)

    def _keep_alive(self, role, body):
        def live():
            while True:
                with suppress(Crash):
                    body(self._process(role))
                self.time.sleep(self.random.randint(100, 4000))

        self.time.spawn(0, live)

    def _work(self, process):
        options = {"capacity": self.random.choice((2, 9)), "claims_next": self.random.random() < 0.5}
        if options["claims_next"]:
            # As on one machine, but one run is a crowd.
            options["lead_per_run"] = timedelta(milliseconds=300)
        worker = self._workers[process] = Worker(process.engine, process.name, **options)
        try:
            while True:
                at = worker.next_at()
                if at and at <= process.now():
                    worker.step()
                    # Or a worker that always had something to do would stop the clock.
                    self.time.sleep(1)
                else:
                    process.bell.wait(at and millis(at) - millis(process.now()))
        finally:
            del self._workers[process]

    def _consume(self, shard, process):
        # On AWS nothing interrupts a worker, and it learns of a cancel by looking.
        interrupt = self.random.choice((None, self._interrupt))
        while True:
            if not shard.behind:
                shard.bell.wait()
            self.time.sleep(self.random.choice((5, 300, 1000)))
            if shard.position and self.chaos.strikes("feed replayed"):
                shard.position = max(shard.position - self.random.randint(1, 6), 0)
            with suppress(Unavailable):
                change_feed.consume(process.engine, shard, interrupt)

    def _operate(self, workload, act, process):
        runs, began = self.model.tenants[workload.tenant].runs, self.time.now

        def cancelled(key):
            self.evidence.cancels.append((workload.tenant, key, began, self.time.now))

        with suppress(Conflict, Invalid, NotFound, Paused):
            if act in DELAYED_ACTS:
                workload.customers.perform(act, process.engine, cancelled)
            else:
                workload.perform(act, process.engine, {run.id: run.state for run in runs.values()})
            self.chaos.fired[act] += 1


class _Shard:
    """One part of the change feed, as its consumer's ChangeFeed."""

    def __init__(self, time):
        self.changes, self.position, self.bell = [], 0, Bell(time)
        self._read_to = 0

    def read(self):
        self._read_to = len(self.changes)
        return self.changes[self.position :]

    def dead_letter(self, change, error):
        """The engine has logged the error, which fails the history."""

    def acknowledge(self):
        self.position = self._read_to

    @property
    def behind(self):
        return self.position < len(self.changes)


@contextmanager
def _watching_the_log():
    """Gathers the errors that the engine logs and survives. Only a port that did not answer is a fair one."""
    errors = []

    def note(record):
        error = record.exc_info and record.exc_info[1]
        if not isinstance(error, Unavailable):
            errors.append(f"{record.msg}: {error!r} {record.fields}")
        return False

    level = logger.level
    logger.setLevel(logging.ERROR)
    logger.addFilter(note)
    try:
        yield errors
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)
