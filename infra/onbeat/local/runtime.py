"""The engine on SQLite, in the scheduler's process."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from onbeat.adapters.clock import SystemClock
from onbeat.adapters.commands import Commands
from onbeat.adapters.jobs.processes import JobProcesses
from onbeat.adapters.local.blobs import FolderBlobs
from onbeat.adapters.local.feed import BATCH, SqliteFeed
from onbeat.adapters.local.salvage import Salvaged
from onbeat.adapters.local.secrets import FileSecrets
from onbeat.adapters.local.server_store import ServerStore
from onbeat.adapters.local.sqlite_writes import Submission
from onbeat.adapters.log_writer import LogWriter
from onbeat.adapters.mail import Mailer
from onbeat.adapters.open_files import raise_open_files
from onbeat.adapters.otel import traces_from_environment
from onbeat.adapters.targets import RoutedTargets
from onbeat.engine.background import data_loss, sweep
from onbeat.engine.background.change_feed import consume
from onbeat.engine.background.clock_jumps import CLOCK_JUMPS, trusted_time
from onbeat.engine.background.passes import Group, passes_of
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.execution.pacing import Gathering, Pacing
from onbeat.engine.execution.worker import Worker
from onbeat.engine.monitoring import scheduler_health
from onbeat.engine.monitoring.rollups.counting import roll_up
from onbeat.engine.operations import jobs
from onbeat.engine.operations.plugin_host import host_for
from onbeat.engine.runs.lifecycle import AHEAD, UNLABELLED, UPDATED
from onbeat.engine.runs.pools import FREED
from onbeat.engine.tenants.tenants import ensure_default_tenant
from onbeat.local.capacity import capacity_for
from onbeat.local.disk import Disk
from onbeat.local.folder import DATABASE
from onbeat.local.health import LocalHealth
from onbeat.local.link import Grouped
from onbeat.local.metrics import PrometheusMetrics
from onbeat.local.options import Options, settings_of
from onbeat.local.threads import Threads
from onbeat.model.errors import Damaged, Unavailable
from onbeat.model.names import DEFAULT_TENANT
from onbeat.ports.blobs import input_lifetime
from onbeat.ports.bus import NoBus
from onbeat.ports.health import Trouble
from onbeat.ports.timers import Wake
from onbeat.rules.clock import LEAP
from onbeat.sdk._plugins import Plugins

# Frequent ticks plan a few runs each, so none holds the interpreter for long.
SECONDS_BETWEEN: dict[Group, float] = {"tick": 0.25, "sweep": 1, "monitor": 15, "reconcile": 300}
HEALTH_SECONDS = 2.0
PROCESSES_SECONDS = 5.0
PURGE_SECONDS = 60.0
# How long work gives way to a burst. Planning and the feed start other runs, so they cannot wait as long as the rest.
PROMPT_SECONDS = 1.0
PATIENT_SECONDS = 10.0
CATCH_UP_SECONDS = 0.2
# While the server is busy, the ends of calls and the changes that nothing waits for are gathered for this long.
GATHER = timedelta(milliseconds=100)
# How long a round of the worker should take in a burst.
ROUND = timedelta(milliseconds=60)
# About how long a claim takes on a slow core.
LEAD_PER_RUN = timedelta(milliseconds=1)
PURGE_BATCH = 500
# The alert about dropped log lines stays open this long after the last one.
DROPPING_SECONDS = 60.0
LOG_DROPPED = "task.scheduler.log_dropped_total"


class Runtime:
    def __init__(self, options: Options, url: str, plugins: Plugins, logs: LogWriter) -> None:
        folder, self._logs, self._lines_dropped, self._dropping_until = options.data, logs, 0, 0.0
        self._changed, self._urgent = threading.Event(), threading.Event()
        self._gathering = Gathering(GATHER)
        self._set_up: list[Callable[[], object]] = []
        self._disk = Disk(folder)
        self._disk.tend()
        self._store = ServerStore(folder / DATABASE, self._note_topics)
        self._store.convert()
        self._feed = SqliteFeed(self._store)
        self._blobs = FolderBlobs(folder / "blobs")
        self._targets = RoutedTargets()
        self._metrics = PrometheusMetrics()
        # Prometheus sees no increase in a counter that first appears at 1.
        self._metrics.count(CLOCK_JUMPS, DEFAULT_TENANT, 0)
        self._health = LocalHealth(self._disk.troubles, self._own_troubles)
        self._traces = traces_from_environment()
        self.engine = Engine(
            settings=settings_of(options, url),
            clock=SystemClock(),
            store=self._store,
            blobs=self._blobs,
            timers=self,
            targets=self._targets,
            secrets=FileSecrets(folder / "secrets"),
            bus=NoBus(),
            metrics=self._metrics,
            health=self._health,
            catalog=plugins.catalog,
            traces=self._traces,
        )
        self._processes = JobProcesses(plugins.catalog, partial(host_for, self.engine))
        self._targets.add("job", self._processes)
        if smtp := options.config.smtp:
            self._targets.add("mail", Mailer(smtp.sender, smtp.send))
        if options.allow_commands:
            self._targets.add("command", Commands(self.engine.clock, partial(host_for, self.engine)))
        name, (capacity, extra) = f"{socket.gethostname()}:{os.getpid()}", capacity_for(options, raise_open_files())
        job_worker = Worker(
            self.engine, name, capacity=options.config.job_processes, wakes_waiters=True, hurry_feed=self._urgent.set
        )
        self._worker = Worker(
            self.engine,
            name,
            capacity=capacity,
            extra=extra,
            hand_over_jobs=job_worker.offer,
            pacing=Pacing(GATHER, ROUND),
            wakes_waiters=True,
            claims_next=True,
            lead_per_run=LEAD_PER_RUN,
            hurry_feed=self._urgent.set,
        )
        self._workers = {"worker": self._worker, "job-worker": job_worker}
        self._threads = Threads(self._health, lambda: self._worker.in_burst)

    def prepare(self, *more: Callable[[], object]) -> None:
        """Makes the first tenant and the plugins' tasks, and does `more`. Damage that they meet is dealt with."""
        self._set_up = [partial(ensure_default_tenant, self.engine), partial(jobs.sync_all, self.engine), *more]
        try:
            for step in self._set_up:
                step()
        except (Damaged, Unavailable):
            if not self._after_repairs():
                raise
        self._after_repairs()

    def watch(self, check: Callable[[], Iterable[Trouble]]) -> None:
        """Adds a check to those that /ready and the scheduler's own alerts report."""
        self._health.watch(check)

    def handlers(self) -> tuple[dict[str, Callable[..., Any]], dict[str, Grouped]]:
        """Returns what the API's process may ask of this one. `remote_ports` is the other end."""
        secrets, metrics = self.engine.secrets, self._metrics
        plain: dict[str, Callable[..., Any]] = {
            "arm": self.arm,
            "repair": self._store.repair,
            "get_secret": secrets.get,
            "put_secret": lambda tenant, name, value, replace: secrets.put(tenant, name, value, replace=replace),
            "delete_secret": secrets.delete,
            "secret_names": secrets.names,
            "count": metrics.count,
            "observe": metrics.observe,
            "gauge": metrics.gauge,
            "scrape": metrics.scrape,
            "task_counts": metrics.by_task.read,
            "troubles": self._health.troubles,
            "log": self._logs.add,
        }
        return plain, {"commit": lambda calls: self._store.submit([Submission(*call) for call in calls])}

    # The Timers port: both kinds wait in the worker's own heap.

    def arm(self, wakes: Sequence[Wake]) -> None:
        self._worker.offer(wakes)

    def arm_retry(self, wake: Wake, name: str) -> None:
        self._worker.offer([wake])

    def start(self) -> None:
        # The folder's lock shows that no other process holds a lease, so there is none to wait out.
        sweep.recover(self.engine)
        threads = self._threads
        for name, worker in self._workers.items():
            threads.repeat(name, partial(self._work, worker))
        threads.repeat("feed", self._follow_feed)
        for group, seconds in SECONDS_BETWEEN.items():
            # After an outage everything looks overdue, and the other passes would redo what the first tick is doing.
            patience, first_in = (PROMPT_SECONDS, 0.0) if group == "tick" else (PATIENT_SECONDS, PROMPT_SECONDS)
            threads.repeat_passes(self.engine, passes_of(group), seconds, patience, first_in)
        threads.repeat("upkeep", self._tend, 1, PROMPT_SECONDS)
        threads.repeat("health", self._report_health, HEALTH_SECONDS)
        threads.repeat("purge", self._purge, PURGE_SECONDS, PATIENT_SECONDS)
        if self.engine.catalog:
            threads.repeat("processes", self._processes.tend, PROCESSES_SECONDS, PATIENT_SECONDS)

    def drain(self, timeout: timedelta, hurry: threading.Event) -> None:
        """Starts nothing more, and gives the running attempts until the timeout. The rest are recorded as lost."""
        for worker in self._workers.values():
            worker.stop_claiming()
        log("server.draining", in_flight=self._in_flight)
        self._await_idle(timeout.total_seconds(), hurry)
        for worker in self._workers.values():
            worker.abandon()
        self._await_idle(15, threading.Event())

    def close(self) -> None:
        self._threads.stopping.set()
        self._note_topics({"stop"})
        for worker in self._workers.values():
            worker.stop_claiming()
        ended = self._threads.join()
        self._processes.close()
        self._targets.close()
        if self._traces:
            self._traces.close()
        # A stalled thread may hold the store's lock. The file is as safe as after a crash.
        if ended:
            self._store.close()

    def _await_idle(self, seconds: float, hurry: threading.Event) -> None:
        deadline = time.monotonic() + seconds
        # The first wait lets a claim that is under way come to an end.
        while not hurry.wait(0.1) and self._in_flight and time.monotonic() < deadline:
            pass

    @property
    def _in_flight(self) -> int:
        return sum(worker.in_flight for worker in self._workers.values())

    def _work(self, worker: Worker) -> None:
        worker.step()
        if worker.in_burst:
            self._targets.catch_up(CATCH_UP_SECONDS)
        if not self._threads.stopping.is_set():
            worker.wait()

    def _interrupt(self, run_id: str) -> None:
        for worker in self._workers.values():
            worker.interrupt(run_id)

    def _note_topics(self, topics: Set[str]) -> None:
        if not self._changed.is_set():
            self._changed.set()
        # The workers wake the waiters for the pools that they free.
        if not topics <= {UPDATED, UNLABELLED, FREED, AHEAD}:
            self._urgent.set()

    def _follow_feed(self) -> None:
        self._threads.give_way(PROMPT_SECONDS)
        self._changed.clear()
        self._urgent.clear()
        if consume(self.engine, self._feed, self._interrupt) < BATCH and not self._threads.stopping.is_set():
            self._gathering.done(now := self.engine.clock.now())
            self._urgent.wait(max((self._gathering.next_at(now) - now).total_seconds(), 0))
            self._changed.wait(1)

    def _tend(self) -> None:
        self._after_repairs()
        self._store.tend()

    def _after_repairs(self) -> bool:
        """Deals with what a repair of the data file has lost. Returns whether there was one."""
        return self._store.repairs.settle(self._recover)

    def _recover(self, salvaged: Salvaged) -> None:
        data_loss.recover_from(self.engine, salvaged.lost_keys, _described(salvaged))
        # The data folder's token and the plugins' tasks may be among what was lost.
        for step in self._set_up:
            step()

    def _own_troubles(self) -> Iterator[Trouble]:
        if failure := self._store.failure:
            yield Trouble("store", f"The store cannot be used: {failure}", self._store.repairs.refusal or "")
        if time.monotonic() < self._dropping_until:
            yield Trouble("log", "Log lines are being dropped, because standard output is not being read", stops=False)

    def _report_health(self) -> None:
        newly, self._lines_dropped = self._logs.dropped - self._lines_dropped, self._logs.dropped
        self._metrics.count(LOG_DROPPED, DEFAULT_TENANT, newly)
        if newly:
            self._dropping_until = time.monotonic() + DROPPING_SECONDS
            log("log.dropped", logging.WARNING, lines=self._lines_dropped)
        # Just before the alert, so that runs do not use up the reserve first.
        self._disk.tend()
        # A store that cannot take the alert is reported already.
        with suppress(Unavailable):
            scheduler_health.report(self.engine)

    def _purge(self) -> None:
        if self.engine.settings.retention < LEAP * 2:
            # After a short stop, runs may have expired that the last pass was too early for.
            roll_up(self.engine)
        now, stopping = trusted_time(self.engine), self._threads.stopping
        # In small batches with rests between, since each one holds the write lock.
        while (self._store.purge(now, PURGE_BATCH) == PURGE_BATCH or self._store.shrink()) and not stopping.wait(0.05):
            self._health.note("purge", None)
        self._blobs.purge(now - input_lifetime(self.engine.settings.retention))


def _described(salvaged: Salvaged) -> str:
    feed = f" {salvaged.lost_changes} changes were lost before they were acted on." if salvaged.lost_changes else ""
    more = " More may be lost that could not be identified." if salvaged.more_lost else ""
    return f"The data file was damaged, and has been repaired. The damaged copy is {salvaged.copy.name}.{feed}{more}"
