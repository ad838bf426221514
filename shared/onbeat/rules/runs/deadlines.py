"""A run's deadlines: which it has broken, and when the sweep must next look at it."""

from datetime import datetime, timedelta

from onbeat.model.run import Breach, Run


def open_deadlines(run: Run) -> dict[Breach, datetime]:
    """The SLA deadlines that have neither been met nor been recorded as breached."""
    deadlines: dict[Breach, datetime] = {}
    if run.start_by and "start" not in run.breaches and (run.started_at is None or run.started_at > run.start_by):
        deadlines["start"] = run.start_by
    if run.finish_by and "finish" not in run.breaches:
        deadlines["finish"] = run.finish_by
    return deadlines


def new_breaches(run: Run, now: datetime) -> tuple[Breach, ...]:
    """A run that is missed breaches its start deadline at once. One that is skipped or cancelled in time does not."""
    deadlines = open_deadlines(run)
    if run.state == "missed" and "start" in deadlines:
        return ("start",)
    return tuple(kind for kind, deadline in deadlines.items() if deadline < (run.finished_at or now))


def ready_at(run: Run) -> datetime | None:
    """When a worker should take the run up, or None if it stands in a queue, runs or has ended."""
    if run.wait or run.final or run.state == "running" or run.awaits_parents:
        return None
    return run.next_attempt_at or run.fire_at


def wake_at(run: Run, now: datetime, *, horizon: timedelta, grace: timedelta) -> datetime | None:
    """The earliest time at which something about the run would be overdue."""
    if run.final or run.is_later:
        return None
    times: list[datetime | None] = [max(at, now) + timedelta(milliseconds=1) for at in open_deadlines(run).values()]
    if (lease := run.lease) and lease.stopping:
        times.append(lease.poll_at)
    elif lease:
        # While a worker holds the call, the timeout is its business; the sweep steps in only if it overruns.
        times += [lease.expires_at, lease.poll_at, lease.timeout_at + (timedelta(0) if lease.detached else grace)]
    elif run.join and run.join.until:
        times.append(run.join.until if run.join.until > now else now + grace)
    elif run.wait:
        times.append(run.wait.until and (run.wait.until if run.wait.until > now else now + grace))
    elif ready := ready_at(run):
        # A first timer reaches only as far as the horizon. For a run beyond it, the sweep arms one in good time.
        too_far = run.state == "scheduled" and ready - now > horizon
        times.append(ready - horizon / 2 if too_far else max(ready, now) + grace)
    soonest = min(filter(None, times), default=None)
    # An early wake is harmless, and leaving the index entry where it is saves two writes on every claim.
    if soonest and run.wake_at and now < run.wake_at < soonest and run.state == "running":
        return run.wake_at
    return soonest
