import csv
from datetime import timedelta

import pytest

from onbeat.cli.commands.report import write_csv
from onbeat.engine.monitoring.rollups.counting import roll_up
from onbeat.model.time import format_instant
from tests.engine.monitoring.watched import ONCE
from tests.support.world import FAIL, START, SUCCEED


def at(minutes):
    return format_instant(START + timedelta(minutes=minutes))


def report(world, **query):
    reply = world.request("GET", "/reports/sla", **query)
    assert reply.status == 200, reply.text
    return reply.json


def counts(figures):
    return {name: value for name, value in figures.items() if type(value) is int and value}


def test_rates_and_percentiles_are_given_in_all_and_by_task_worst_first(world, watched):
    world.register("fine", trigger={"every": "1m"})
    world.register("queued", overlap="queue", retry=ONCE)
    world.targets.behave("queued", FAIL, SUCCEED, takes="25s")
    watched.trigger("queued", 4)
    world.run_for("6m")
    found = report(world)
    queued, fine = found["tasks"]
    assert counts(queued) == {"runs": 4, "on_time": 3, "late": 1, "succeeded": 3, "failed": 1, "breaches": 1}
    assert queued["lateness"] == {"p50": 25, "p95": 75, "p99": 75, "max": 75}
    assert (set(queued["met"].values()), set(fine["met"].values())) == ({False}, {True})
    assert (found["totals"]["on_time_rate"], found["totals"]["success_rate"]) == (0.9, 0.9)
    assert found["targets"] == {"on_time_rate": 0.98, "success_rate": 0.97, "lateness_p95": 60}
    assert (found["partial"], found["notes"]) == (False, [])
    assert report(world, task="queued")["tasks"] == [queued]
    shortened = report(world, limit=1)
    assert (shortened["tasks"], shortened["totals"]) == ([queued], found["totals"])
    assert "worst 1 of 2" in shortened["notes"][0]


def test_no_runs_give_no_rate(world):
    totals = report(world)["totals"]
    assert (totals["on_time_rate"], totals["success_rate"], set(totals["met"].values())) == (None, None, {None})


@pytest.mark.parametrize("only", [{}, {"task": "often"}])
def test_a_missed_stretch_counts_the_slots_that_it_has_in_the_period(world, only):
    world.register("often", trigger={"every": "1m"})
    world.freeze("60m")
    world.run_for("50s")
    assert counts(report(world, **only)["totals"])["runs"] == 60
    inside = report(world, since=at(20), until=at(44), bucket="10m", **only)
    assert counts(inside["totals"]) == {"runs": 25, "missed": 25, "breaches": 25}
    assert [(each["start"], each["missed"]) for each in inside["series"]] == [(at(20), 10), (at(30), 10), (at(40), 5)]
    assert inside["totals"]["on_time_rate"] == 0


def test_a_retry_a_dismissal_and_a_backfill_rewrite_nothing(world, watched):
    world.register("often", trigger={"every": "1m"}, retry=ONCE)
    world.targets.behave("often", FAIL, FAIL, SUCCEED)
    world.run_for("2m")
    world.freeze("10m")
    world.run_for("45s")
    before = report(world)
    assert (before["totals"]["failed"], before["totals"]["missed"]) == (2, 9)
    first, second = world.runs("often", "failed")
    assert world.request("POST", f"/runs/{first.id}/retry").status == 202
    assert world.request("POST", f"/runs/{second.id}/dismiss").status == 202
    assert world.request("POST", "/tasks/often/backfill", {"from": at(-5), "to": at(12)}).status < 300
    world.settle()
    assert world.states("often").count("succeeded") == 17
    assert report(world) == before


def test_skipped_paused_and_withdrawn_runs_lower_no_rate(world, watched):
    world.register("overlapping", trigger={"every": "1m"})
    world.register("held", overlap="queue")
    world.register("withdrawn", trigger={"every": "1m"})
    world.targets.behave("overlapping", takes="90s")
    world.targets.behave("held", takes="10s")
    watched.trigger("held", 2)
    world.request("PUT", "/tasks/held/pause", {"until": at(3)})
    world.request("DELETE", "/tasks/withdrawn")
    world.run_for("4m45s")
    found = report(world, until=at(60))
    assert {row["task"]: counts(row) for row in found["tasks"]} == {
        "held": {"runs": 2, "on_time": 1, "succeeded": 2},
        "overlapping": {"runs": 4, "on_time": 2, "succeeded": 2, "skipped": 2},
    }
    assert (found["totals"]["on_time_rate"], found["totals"]["lateness"]["max"]) == (1, 0)


def test_a_run_that_never_starts_is_late(world):
    world.worker = world.new_worker(capacity=0)
    world.register("planned", trigger={"at": at(1)})
    world.run_for("3m")
    assert counts(report(world)["totals"]) == {"runs": 1, "late": 1, "in_progress": 1, "breaches": 1}


@pytest.mark.parametrize("only", [{}, {"task": "often"}])
def test_a_report_that_reaches_its_limit_says_how_far_it_got(world, monkeypatch, only):
    monkeypatch.setattr("onbeat.engine.monitoring.reports.MAX_RUNS", 4)
    world.register("often", trigger={"every": "1m"})
    world.run_for("4m")
    assert report(world, **only)["partial"] is False
    world.run_for("6m")
    found = report(world, **only)
    assert (found["partial"], found["covered_since"], found["totals"]["runs"]) == (True, at(6), 4)
    assert found["notes"][0].startswith("This report is partial")


def test_a_task_that_always_overruns_is_among_the_worst(world):
    world.register("a-fine", trigger={"every": "1m"})
    world.register("slow", trigger={"every": "1m"}, sla={"finish_within": "5s"})
    world.targets.behave("slow", takes="20s")
    world.run_for("3m30s")
    (worst,) = report(world, limit=1)["tasks"]
    assert (worst["task"], worst["overran"], worst["finish_rate"], worst["met"]["finish_rate"]) == ("slow", 3, 0, False)


def test_a_report_holds_no_other_tenants_runs(world, watched):
    world.tenant("other")
    world.register("ours")
    watched.trigger("ours")
    assert report(world, token=world.key("viewer", "other"), task="ours")["totals"]["runs"] == 0


def test_the_widest_period_is_answered_with_a_word_on_retention(world):
    found = report(world, since="1970-01-01T00:00:00Z", until="2200-01-01T00:00:00Z")
    assert found["notes"] == ["Runs are kept for 30d, so older ones may be gone."]
    roll_up(world.engine)
    found = report(world, since="1970-01-01T00:00:00Z", until="2200-01-01T00:00:00Z")
    assert found["notes"] == ["Figures are kept for 400d, so older ones are gone."]


@pytest.mark.parametrize(
    ("query", "field"),
    [({"since": at(2), "until": at(1)}, "since"), ({"until": "soon"}, "until"), ({"bucket": "1s"}, "bucket")],
)
def test_a_bad_period_is_refused_by_field(world, query, field):
    reply = world.request("GET", "/reports/sla", **query)
    assert (reply.status, reply.json["errors"][0]["field"]) == (422, field)


def test_csv_holds_no_formula(world, capsys):
    totals = report(world)["totals"]
    write_csv([totals | {"task": name} for name in ("=1+1", " @SUM(A1)", "-2", "\t+3", 'a,"b"')])
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [row["task"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2", "\\t+3", 'a,"b"']
