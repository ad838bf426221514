"""Whatever has been counted, and whenever, a report equals a count made from the runs."""

import json
import math
from bisect import bisect_right
from collections import Counter
from datetime import timedelta
from random import Random

import pytest

from onbeat.engine.background.change_feed import publish
from onbeat.engine.core.reader import Reader, walk
from onbeat.engine.core.transaction import transact
from onbeat.engine.monitoring import reports
from onbeat.engine.monitoring.rollups import counting, ledgers, totals
from onbeat.model.rollup import Recount, RollupDue, Summary, rollup_partition, rollup_partitions
from onbeat.model.run import instant_in
from onbeat.model.time import format_instant, parse_instant
from onbeat.rules.runs.sla import BIN_MIDDLES, bin_of
from tests.engine import acts
from tests.engine.monitoring.test_reports import report
from tests.simulation.figures import count_of, counts_in
from tests.support.faults import Crash, writing
from tests.support.history import plant_history
from tests.support.world import FAIL, START, SUCCEED, reconcile

DAY = timedelta(days=1)


def count_now(world):
    transact(world.engine, lambda txn: txn.overwrite(RollupDue(tenant="default", at=txn.now)))
    counting.roll_up(world.engine)


def counted(runs):
    return count_of(json.loads(run.encode())["doc"] for run in runs)


def stored(world, kind, name):
    return list(walk(world.engine.store, kind, rollup_partition("default", name)))


@pytest.fixture
def small(monkeypatch):
    """So that a few thousand runs split ledgers and fill several pages."""
    for module in (ledgers, counting):
        monkeypatch.setattr(module, "LEDGER_RUNS", 20)
    monkeypatch.setattr(counting, "FEWEST_SUMMARISED", 30)
    monkeypatch.setattr(counting, "PAGE_NUMBERS", 40)
    monkeypatch.setattr(reports, "MAX_RUNS", 100)


def test_stored_history_is_counted_and_any_period_bucket_and_task_is_exact(world, small):
    runs = plant_history(world.engine.store, START - 3 * DAY, START - timedelta(minutes=5), runs=3000, tasks=7)
    early = report(world, since=format_instant(START - 3 * DAY))
    assert (early["partial"], early["totals"]["runs"] < 3000) == (True, True)
    count_now(world)
    assert {summary.pages > 1 for summary in stored(world, Summary, "day")} == {True}
    random = Random(1)
    for _ in range(40):
        ends = [
            instant_in(random.choice(runs).id) + random.choice((0, 0, 1, -1)) * timedelta(milliseconds=1) for _ in "ab"
        ]
        since, until = random.choice((sorted(ends), (START - 3 * DAY, START)))
        only = random.choice(({}, {}, {"task": "task-3"}))
        bucket = random.choice(("7m", "1h", "6h", "1d", "7d", "271s"))
        found = report(world, since=format_instant(since), until=format_instant(until), bucket=bucket, **only)
        within = [
            run for run in runs if since <= instant_in(run.id) <= until and only.get("task", run.task) == run.task
        ]
        assert (found["partial"], counts_in(found)) == (False, counted(within))
        starts = [parse_instant(each["start"]) for each in found["series"]]
        per_bucket = Counter(bisect_right(starts, instant_in(run.id)) - 1 for run in within)
        assert [each["runs"] for each in found["series"]] == [per_bucket.pop(index, 0) for index in range(len(starts))]
        assert not per_bucket
        late = sorted((run.started_at - run.fire_at).total_seconds() for run in within if run.started_at)
        for name, share in (("p50", 0.5), ("p95", 0.95), ("p99", 0.99)) if late else ():
            assert found["totals"]["lateness"][name] == pytest.approx(late[math.ceil(len(late) * share) - 1], rel=0.025)
        assert found["totals"]["lateness"]["max"] == max(late, default=None)


def test_rounding_is_within_its_stated_error_and_keeps_the_side_of_the_target():
    def rounded(value):
        return BIN_MIDDLES[bin_of(value)]

    for value in (*range(3000), *range(59_000, 62_000), *(Random(1).sample(range(10**10), 3000))):
        assert abs(rounded(value) - value) <= 0.025 * value
        assert (rounded(value) < 60_000, rounded(rounded(value))) == (value < 60_000, rounded(value))


def test_figures_outlive_their_runs_for_400_days(world):
    runs = plant_history(world.engine.store, START - 2 * DAY, START - DAY, runs=600, tasks=3)
    count_now(world)
    period = {"since": format_instant(START - 2 * DAY + timedelta(seconds=4321)), "until": format_instant(START)}
    before = report(world, **period)
    world.freeze("397d")
    while world.engine.store.real.purge(world.now, 1000):
        pass
    assert (world.runs(), report(world, **period)) == ([], before)
    assert 500 < before["totals"]["runs"] < len(runs)
    world.freeze("4d")
    world.engine.store.real.purge(world.now, 1000)
    assert report(world, **period)["totals"]["runs"] == 0


def test_runs_that_end_late_or_appear_late_are_counted_once_however_the_feed_repeats(world, small):
    changes, drain = [], world.drain
    world.drain = lambda: changes.extend(new := drain()) or new
    world.register("long", overlap="allow", timeout="10m", retry=acts.ONCE)
    world.register("each", trigger={"every": "1m"}, misfire="all")
    world.register("latest", trigger={"every": "1m"})
    world.targets.behave("long", FAIL, SUCCEED, takes="9m")
    for _ in acts.a_second_apart(world, range(3)):
        acts.trigger(world, "long")
    random = Random(2)
    for step in ("4m", "outage", "count", "30s", "4m", "count", "count", "2m", "2m", "count"):
        if step == "outage":
            world.freeze("2h")
        elif step == "count":
            count_now(world)
        else:
            world.run_for(step)
        publish(world.engine, random.sample(changes, len(changes) // 2)[:40])
        with_marks = report(world)
        assert with_marks["partial"] or counts_in(with_marks) == counted(world.runs())
    count_now(world)
    assert (counts_in(report(world)), stored(world, Recount, "recount")) == (counted(world.runs()), [])
    assert counts_in(report(world))["latest"]["missed"] > 100


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("kind", ["ledger", "hour", "day-tasks", "day"])
def test_a_pass_that_is_killed_goes_on_where_it_was(world, store, small, kind, committed):
    runs = plant_history(store, START - DAY - DAY / 4, START - DAY + DAY / 8, runs=500, tasks=7)
    store.crash(writing(rollup_partition("default", kind)), committed=committed)
    with pytest.raises(Crash):
        count_now(world)
    counting.roll_up(world.engine)
    assert counts_in(report(world, since=format_instant(START - 2 * DAY), bucket="1d")) == counted(runs)


def test_two_passes_at_once_count_each_run_once(world, store, small):
    runs = plant_history(store, START - DAY / 4, START - DAY / 8, runs=300, tasks=7)
    store.before(writing(rollup_partition("default", "hour")), lambda: counting.roll_up(world.engine))
    count_now(world)
    assert counts_in(report(world)) == counted(runs)


def test_a_late_slot_that_is_withdrawn_leaves_the_figures(world):
    world.worker = world.new_worker(capacity=0)
    world.register("planned", trigger={"at": format_instant(acts.at("1m"))})
    world.run_for("4m")
    count_now(world)
    assert report(world)["totals"]["late"] == 1
    acts.delete(world, "planned")
    acts.restart(world)
    world.run_for("2m")
    assert (world.runs(), report(world)["totals"]["runs"]) == ([], 0)
    count_now(world)
    assert (report(world)["totals"]["runs"], stored(world, Recount, "recount")) == (0, [])


def test_a_busy_tenant_is_counted_soon_and_a_quiet_one_seldom(world):
    counting.roll_up(world.engine)
    world.register("quiet", trigger={"every": "5m"})
    world.run_for("20m")
    assert counting.roll_up(world.engine) == 0
    for number in range(10):
        world.register(f"busy-{number}", trigger={"every": "1s", "end_at": format_instant(world.now + DAY / 1440)})
    for _ in range(20):
        world.run_for("15s")
        counting.roll_up(world.engine)
    last = max(instant_in(run.id) for run in world.runs("busy-0"))
    assert counting.cursor_of(Reader(world.engine.store), "default").until > last


def test_with_too_many_uncounted_runs_a_report_says_where_it_ends(world, small):
    world.register("busy", trigger={"every": "1s"})
    world.run_for("2m")
    count_now(world)
    world.run_for("2m")
    found = report(world)
    assert (found["partial"], found["covered_since"], found["totals"]["runs"]) == (True, found["since"], 29)
    assert found["notes"] == [
        f"This report ends at {format_instant(acts.at('29s999ms'))}. Later runs are still being counted."
    ]


def test_buckets_that_are_too_fine_for_the_summaries_are_refused_by_name(world, small, monkeypatch):
    monkeypatch.setattr(totals, "MAX_SINGLY", 100)
    plant_history(world.engine.store, START - DAY / 4, START - DAY / 8, runs=300, tasks=2)
    count_now(world)
    refused = world.request("GET", "/reports/sla", task="task-1", bucket="15m")
    assert (refused.status, refused.json["errors"][0]["field"]) == (422, "bucket")
    assert report(world, task="task-1")["bucket"] == "1h"


def test_roll_ups_work_on_both_stores_and_go_with_their_tenant(any_world):
    world = any_world
    world.tenant("other")
    runs = plant_history(world.engine.store, START - DAY - DAY / 24, START - DAY, runs=210, tasks=3, tenant="other")
    counting.roll_up(world.engine)
    found = report(world, since=format_instant(START - 2 * DAY), token=world.key("viewer", "other"))
    assert counts_in(found) == counted(runs)
    assert world.request("DELETE", "/tenants/other", force="true").status == 204
    reconcile(world.engine)
    assert [name for name in rollup_partitions("other") if world.engine.store.query(name, limit=1)] == []
