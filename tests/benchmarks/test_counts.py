"""Each count is money. After a change that is meant, mend it here and run `python -m benchmarks.cost --write`."""

from dataclasses import replace
from functools import cache

import pytest

from benchmarks.cost import prices, report, workloads
from benchmarks.cost.__main__ import PAGE
from benchmarks.cost.agent import idle_agent_month
from benchmarks.cost.limits import Limits
from benchmarks.cost.meter import total
from benchmarks.cost.targets import Targets
from benchmarks.cost.workloads import COST_CASES, LOAD_CASES

CASES = {name: COST_CASES[name] for name in ("groups", "spread")}
CASES["tenants"] = replace(COST_CASES["tenants"], tasks=20, tenants=20)
# For one cycle of each case: 300 runs of which nine fail once, or 60 of which three do.
EXACT = {
    "request:dynamodb:transact_write_items": (410, 412, 146),
    "events": (618, 618, 126),
    "express": (9, 9, 3),
    "transitions": (0, 0, 0),
}
# These move a little with the timing of requests.
NEAR = {
    "write": (4185, 4205, 1213),
    "read": (4521, 5676, 2088),
    "request": (1936, 4725, 1690),
}


@cache
def measured(name):
    return workloads.cost(CASES[name])


def small_load(**changes):
    return workloads.load(replace(LOAD_CASES["load"], tasks=30, spread=3, options={}, **changes))


@pytest.mark.parametrize("name", CASES)
def test_a_small_case_makes_the_known_requests_and_every_run_is_on_time(name):
    result, column = measured(name), list(CASES).index(name)
    assert {count: total(result.used, count) for count in EXACT} == {count: n[column] for count, n in EXACT.items()}
    near = {count: n[column] for count, n in NEAR.items()}
    assert {count: total(result.used, count) for count in NEAR} == pytest.approx(near, rel=0.02)
    assert (result.lost, result.doubled) == (0, 0)
    assert 0 < result.late(0.5) <= result.late(0.99) < report.P99_TARGET


def test_the_steps_add_up_to_the_whole():
    result = measured("groups")
    steps = {step: sum(prices.million_runs(result, step).values()) for step in list(result.used)}
    assert sum(steps.values()) == pytest.approx(sum(prices.million_runs(result).values()))
    assert min(steps[step] for step in ("preflight", "executor: claim", "executor: finish", "retry")) > 0


def test_the_details_of_a_case_add_up_to_its_totals():
    result = measured("groups")
    details = report.details(result)
    assert details["Write units a run"].endswith(f" {total(result.used, 'write') / 300:.2f} |")
    assert details["Dollars for a million runs"].endswith(f" {sum(prices.million_runs(result).values()):.2f} |")


def test_an_idle_stack_writes_only_its_heartbeats_and_costs_under_its_target():
    expected = {"write": 35, "invocations": 32, "sqs": 45, "request:dynamodb": 1807, "read": 1123}
    assert {name: total(workloads.idle({}), name) for name in expected} == expected
    assert sum(prices.dollars(report.idle_month({})).values()) < report.IDLE_TARGET


def test_a_seed_repeats():
    first, second = small_load(), small_load()
    assert (first.lateness, first.used) == (second.lateness, second.used)
    assert report.shortfalls(first) == []


def test_a_throttled_table_makes_runs_late_and_misses_the_target():
    result = small_load(limits=Limits(table_writes=10))
    assert result.troubles["Write units of the table"] > 0
    assert "runs were late" in report.shortfalls(result)


def test_runs_that_are_never_called_are_lost():
    result = small_load(limits=Limits(concurrency=0))
    assert (result.lost, len(report.shortfalls(result))) == (30, 3)


def test_runs_that_are_called_twice_are_doubled(monkeypatch):
    start = Targets.start

    def twice(targets, call, done):
        start(targets, call, lambda outcome: None)
        return start(targets, call, done)

    monkeypatch.setattr(Targets, "start", twice)
    # The other is the one that should fail once, and so may be called twice.
    assert small_load().doubled == 29


def test_an_idle_agent_asks_four_times_a_minute_and_stays_within_its_price():
    month = idle_agent_month({})
    assert month["API Gateway requests"] == month["Lambda invocations"] == pytest.approx(730 * 60 * 4)
    assert 1 < sum(prices.dollars(month).values()) <= report.AGENT_TARGET


def test_the_page_has_a_place_for_every_table():
    tables = report.tables({name: measured(name) for name in CASES}, {"load": small_load()})
    page = report.filled(
        PAGE.read_text(),
        tables
        | {"idle": "", "agent": "", "overview": "", "groups": (steps := report.steps_by_meter(measured("groups")))},
    )
    assert [table for table in (*tables.values(), steps) if page.count(table) != 1] == []
