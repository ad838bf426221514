"""Writes the runs of a past period straight into a store, as a release without roll-ups would have left them."""

from datetime import timedelta
from random import Random

from onbeat.engine.core.reader import batches
from onbeat.model.run import Attempt, Run, run_id
from onbeat.ports.store import Put

MILLISECOND, RETENTION = timedelta(milliseconds=1), timedelta(days=31)
STATES = {"succeeded": 90, "failed": 7, "skipped": 2, "missed": 1}


def made_up_runs(since, until, *, runs, tasks, tenant="default", seed=0):
    """Yields final runs, evenly spread and oldest first. Lateness is lognormal around 30 ms, with a long tail."""
    random, step = Random(seed), (until - since) / runs
    for number in range(runs):
        task, slot = f"task-{number % tasks}", since + step * number // MILLISECOND * MILLISECOND
        (state,) = random.choices(list(STATES), list(STATES.values()))
        late = round(random.lognormvariate(3.4, 3 if random.random() < 0.1 else 0.7)) % 600_000 * MILLISECOND
        started = slot + late if state in ("succeeded", "failed") else None
        finished = (started or slot) + 300 * MILLISECOND
        breached = state == "missed" or (started and late > timedelta(minutes=1))
        attempt = started and Attempt(started_at=started, finished_at=finished, outcome=state, fence=1, owner="w")
        yield Run(
            id=run_id(tenant, task, slot, None if number % 5 else "event"),
            tenant=tenant,
            task=task,
            state=state,
            slot=slot if number % 5 else None,
            fire_at=slot,
            started_at=started,
            finished_at=finished,
            changed_at=finished,
            attempt=int(bool(attempt)),
            attempts=[attempt] if attempt else [],
            start_by=slot + timedelta(minutes=1),
            breaches=["start"] if breached else [],
            expires_at=finished + RETENTION,
        )


def put_runs(store, runs):
    for some in batches(runs, 2000):
        puts = [Put(run.key, run.encode(), None, run.due, run.listing, run.expiry) for run in some]
        store.commit_many(list(batches(puts, 100)))


def plant_history(store, since, until, **options):
    put_runs(store, runs := list(made_up_runs(since, until, **options)))
    return runs
