"""Says what became of a task's slot and why, by the task as it then stood. A slot may have no run to say it."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from onbeat.engine.core import actors, task_history
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, Reader
from onbeat.engine.core.task_history import Version
from onbeat.engine.runs import queries
from onbeat.model.errors import NotFound
from onbeat.model.maintenance import LONGEST_WINDOW, Maintenance, maintenance_partition, with_key_filled
from onbeat.model.pool import split_pool_name
from onbeat.model.record import stamp
from onbeat.model.run import Run, State, instant_in, is_slot, run_id, run_list, run_partition
from onbeat.model.task import Cursor, Pause, StoredTask
from onbeat.model.task_history import OUTAGE_PARTITION, Outage
from onbeat.model.time import EPOCH, format_duration, format_instant
from onbeat.ports.store import Span
from onbeat.rules.schedule.timetable import MOMENT, Timetable

Outcome = State | Literal["paused", "excluded", "not_registered", "no_slot", "unknown"]
# How many of the task's runs before a slot are searched for its stretch, and then of the tenant's misses.
NEAR_RUNS, MAX_MISSES = 20, 5000
MAX_WINDOWS_READ = 100


class Explanation(NamedTuple):
    at: datetime
    outcome: Outcome
    reason: str
    run: Run | None = None


def explain(engine: Engine, tenant: str, task: str, at: datetime) -> Explanation:
    """Explains the last slot at or before `at`. For a task with no schedule, it explains the last run."""
    return _Inquiry(engine, tenant, task).explain(at)


class _Inquiry:
    def __init__(self, engine: Engine, tenant: str, task: str) -> None:
        self._engine, self._tenant, self._task = engine, tenant, task
        self._reader, self._now = Reader(engine.store), engine.clock.now()

    def explain(self, asked: datetime) -> Explanation:
        at, later = asked, None
        for version in task_history.versions(self._engine, self._tenant, self._task):
            if version.change.at <= at:
                if version.after is None:
                    if at == asked:
                        return self._unregistered(asked, version, "deleted")
                    break
                if found := self._by_version(version.after, version.change.at, at):
                    return found
                # Its last slot was before this version, so the one before it decides.
                at = version.change.at - MOMENT
            elif version.after and version.change.action == "create" and at < asked:
                break
            later = version if version.after else later
        if later is None or later.after is None:
            raise NotFound(f"There is no task {self._task}")
        stored = later.after
        if stored.created_at <= at:
            # The changes in between are not on record. The schedule is known back to its last change.
            found = self._by_version(stored, stored.scheduled_since, at) if stored.scheduled_since <= at else None
            return found or self._last_run(at, "unknown", "the task's revisions of that time are no longer kept")
        schedule = Timetable(stored).schedule
        slot = schedule.last_by(asked) if schedule else None
        if slot and (run := self._run_of(slot)):
            return self._of_run(run, slot, stored)
        if slot is None and asked >= stored.created_at:
            return Explanation(asked, "no_slot", "the task had no slot at or before that time")
        return self._unregistered(slot or asked, later, "created")

    def _by_version(self, stored: StoredTask, since: datetime, at: datetime) -> Explanation | None:
        timetable = Timetable(stored)
        if timetable.schedule is None:
            return self._last_run(at, "no_slot", "the task had no schedule, and nothing had started a run of it")
        slot = timetable.schedule.without_exclusions.last_by(at)
        if slot is None or slot <= since:
            return None
        if run := self._run_of(slot):
            return self._of_run(run, slot, stored)
        if not timetable.schedule.includes(slot):
            excluded = ", and ".join(timetable.schedule.exclusions)
            return Explanation(slot, "excluded", f"revision {stored.revision} of the task does not fire {excluded}")
        fire_at = timetable.firing(slot).fire_at
        if pause := task_history.pause_at(self._engine, self._tenant, self._task, fire_at):
            return Explanation(slot, "paused", self._paused(pause))
        if stretch := self._stretch_over(slot):
            return self._of_run(stretch, slot, stored)
        if fire_at > self._now:
            return Explanation(slot, "scheduled", f"it is due at {format_instant(fire_at)}")
        if slot < self._now - (retention := self._engine.settings.retention):
            return Explanation(slot, "unknown", f"runs are kept for {format_duration(retention)}, and its run is gone")
        cursor = self._reader.get(Cursor, Cursor.key_of(self._tenant, self._task))
        if cursor and cursor.slot and cursor.slot <= slot:
            return Explanation(slot, "scheduled", "the scheduler is down or behind, and has not come to it yet")
        return Explanation(slot, "unknown", "it has no run, and no pause of that time is on record; see the audit log")

    def _run_of(self, slot: datetime) -> Run | None:
        return self._reader.get(Run, Run.key_of(self._tenant, run_id(self._tenant, self._task, slot)))

    def _last_run(self, at: datetime, outcome: Outcome, otherwise: str) -> Explanation:
        span = Span(high=stamp(at) + LAST, descending=True)
        for run in self._reader.query(Run, run_partition(self._tenant, self._task), span, limit=1):
            return self._of_run(run, run.slot or instant_in(run.id), None)
        return Explanation(at, outcome, otherwise)

    def _stretch_over(self, slot: datetime) -> Run | None:
        partition, span = run_partition(self._tenant, self._task), Span(high=stamp(slot) + LAST, descending=True)
        runs = self._reader.query(Run, partition, span, limit=NEAR_RUNS)
        if not any(run.last_slot for run in runs):
            # A backfill of its first slots lies between the stretch and this slot.
            missed = self._engine.store.listed(run_list(self._tenant, "missed"), span, limit=MAX_MISSES)
            own = [each.key for each in missed if each.key.partition == partition and not is_slot(each.key.sort)]
            runs = self._reader.many(Run, own[:NEAR_RUNS])
        return next((run for run in runs if run.last_slot and slot <= run.last_slot), None)

    def _unregistered(self, at: datetime, version: Version, what: str) -> Explanation:
        change, stored = version.change, version.after
        by = f" by {actors.shown(self._engine, change.actor)}" if change.actor and change.action != "update" else ""
        when = format_instant(stored.created_at if stored else change.at)
        return Explanation(at, "not_registered", f"the task did not exist then: it was {what}{by} at {when}")

    def _paused(self, pause: Pause) -> str:
        until = f" until {format_instant(pause.until)}" if pause.until else ""
        text = f"paused by {actors.shown(self._engine, pause.by)} from {format_instant(pause.since)}{until}"
        return f"{text}: {pause.reason}" if pause.reason else text

    def _of_run(self, run: Run, slot: datetime, stored: StoredTask | None) -> Explanation:
        (run,) = queries.explained(self._engine, [run])
        first = run.earlier[0] if run.earlier else run
        parts = [self._said_by(run)]
        if run.earlier:
            parts.append(
                f"it was run again, having first been {first.state}" + (f": {first.reason}" if first.reason else "")
            )
        elif run.triggered_by == "backfill":
            parts.append("a backfill started it")
        if first.state == "missed" and "(misfire: " in (first.reason or ""):
            parts.insert(0, self._outage(slot, first.finished_at or self._now))
        elif (
            run.wait
            and run.wait.blocker.kind == "pause"
            and (pause := task_history.pause_at(self._engine, self._tenant, self._task, self._now))
        ):
            parts.append(self._paused(pause))
        parts += map(self._maintained, self._windows_of(run, stored))
        return Explanation(slot, run.state, "; ".join(parts), run)

    def _said_by(self, run: Run) -> str:
        if run.state == "scheduled":
            return f"it is due at {format_instant(run.fire_at)}" + (
                ", and no worker has taken it yet" * (run.fire_at < self._now)
            )
        if run.state in ("running", "succeeded") and run.started_at:
            late = format_duration(max(run.started_at - run.fire_at, timedelta(0)) // MOMENT * MOMENT)
            waited = next((each.waited_for for each in run.attempts if each.waited_for), None)
            having = f", having waited for {split_pool_name(waited).shown}" if waited else ""
            ended = f", and succeeded at {format_instant(run.finished_at)}" if run.finished_at else ""
            return f"it started {late} after it was due{having}{ended}"
        return ": ".join(dict.fromkeys(filter(None, (run.reason or run.state, run.error))))

    def _outage(self, slot: datetime, recorded_at: datetime) -> str:
        for outage in self._reader.query(Outage, OUTAGE_PARTITION, Span(low=stamp(slot)), limit=1):
            if outage.since <= slot:
                since, until = format_instant(outage.since), format_instant(outage.until)
                return f"the scheduler was down from about {since} to {until}"
        return f"the scheduler was down or behind, and came to it only at {format_instant(recorded_at)}"

    def _windows_of(self, run: Run, stored: StoredTask | None) -> list[Maintenance]:
        """Returns the windows that hold the run, or did. After one, it may have waited for something else."""
        if stored is None or run.started_at == run.fire_at or run.state == "scheduled":
            return []
        task, let_go = stored.spec, run.started_at or run.finished_at or self._now
        waits = [*(run.wait.pools if run.wait else ()), *(each.waited_for for each in run.attempts)]
        span = Span(stamp(max(run.fire_at - LONGEST_WINDOW, EPOCH))[:13], descending=True)
        mutexes = with_key_filled(task.mutex, run.key_value)
        found = [
            each
            for each in self._reader.query(
                Maintenance, maintenance_partition(self._tenant), span, limit=MAX_WINDOWS_READ
            )
            if each.window.gate in waits
            or (each.window.concerns(mutexes, task.resources, task.labels) and run.fire_at < each.window.end)
        ]
        if "maintenance" in (run.reason or "") and run.final:
            # It was skipped for a run that the first of them held, perhaps ahead of its start.
            return [each for each in found if each.created_at <= let_go][-1:]
        return [each for each in found if each.window.gate in waits or each.window.start <= let_go]

    def _maintained(self, kept: Maintenance) -> str:
        window = kept.window
        text = (
            f"{actors.shown(self._engine, kept.created_by)} set maintenance of {window.shown} "
            f"from {format_instant(window.start)} to {format_instant(window.end)}"
        )
        return f"{text}: {kept.reason}" if kept.reason else text
