"""On AWS, a part that keeps failing or has stalled shows in /ready and in an alert."""

import json
from contextlib import suppress
from datetime import timedelta

import pytest

from onbeat.adapters.clock import SystemClock
from onbeat.api.app import Api
from onbeat.api.http.gateway_events import http_event
from onbeat.engine.background import passes
from onbeat.engine.core import alerts
from onbeat.engine.execution.worker import Worker
from onbeat.handlers import executor, feed, preflight, reconcile, sweep
from onbeat.handlers.health import PARTITION, expect_passes
from onbeat.model.errors import Unavailable
from onbeat.ports.store import Key, Put
from tests.handlers.lambdas import Context, sample, sqs_event

CALLS = {
    "preflight": lambda: preflight.handler({}, Context()),
    "sweep": lambda: sweep.handler(sqs_event({}), Context()),
    "leases": lambda: reconcile.handler({"step": "leases"}, Context()),
    "feed": lambda: feed.handler({"Records": []}, Context()),
    "executor": lambda: executor.handler(sample("executor"), Context()),
}


def ready(aws):
    reply = Api(aws.engine).resolve(http_event("GET", "/ready", "", {}, b""))
    return reply["statusCode"], json.loads(reply["body"]).get("detail", "")


def alerted(aws):
    return {each.subject for each in alerts.open_alerts(aws.engine, "default", "scheduler_health")}


def broken(*_, **__):
    raise Unavailable("the table private-table holds shop's orders")


def fail(part, times):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "PASSES", [p._replace(run=broken) if p.name == part else p for p in passes.PASSES])
        patch.setitem(reconcile.STEPS, "leases", reconcile.STEPS["leases"]._replace(run=broken))
        patch.setattr(feed, "consume", broken)
        if part == "executor":
            patch.setattr(Worker, "step", broken)
        for _ in range(times):
            with suppress(Unavailable):
                CALLS[part]()


def let_pass(monkeypatch, minutes):
    now = SystemClock.now
    monkeypatch.setattr(SystemClock, "now", lambda clock: now(clock) + timedelta(minutes=minutes))


@pytest.mark.parametrize("part", CALLS)
def test_three_failures_in_a_row_are_reported_until_the_part_works(aws, part):
    fail(part, 2)
    assert ready(aws) == (200, "")
    fail(part, 1)
    assert ready(aws) == (503, f"The {part} pass has failed 3 times in a row (Unavailable)")
    reconcile.handler({"step": "cursors"}, Context())
    assert (alerted(aws), ready(aws)[0]) == ({part}, 503)
    CALLS[part]()
    CALLS["preflight"]()
    assert (alerted(aws), ready(aws)) == (set(), (200, ""))


def test_the_failures_of_a_part_that_has_had_no_work_since_are_forgotten(aws, monkeypatch):
    fail("feed", 3)
    let_pass(monkeypatch, 6)
    assert ready(aws) == (200, "")
    fail("feed", 1)
    assert ready(aws) == (200, "")


def test_reconciliation_reports_a_tick_that_never_came(aws, monkeypatch):
    expect_passes(aws.engine)
    let_pass(monkeypatch, 6)
    reconcile.handler({"step": "cursors"}, Context())
    assert alerted(aws) == {"clock", "preflight", "sweep", "monitor", "deadlines", "cleanup", "delayed", "rollups"}
    assert "The preflight pass has not finished for 6m" in ready(aws)[1]
    CALLS["sweep"]()
    CALLS["preflight"]()
    assert (alerted(aws), ready(aws)) == (set(), (200, ""))


def test_a_damaged_status_does_not_hide_failures(aws):
    aws.engine.store.commit_many([[Put(Key(PARTITION, "leases"), "garbage", None)]])
    fail("leases", 3)
    assert ready(aws)[0] == 503


def test_ready_does_not_quote_the_error_of_a_store_that_cannot_be_read(aws, monkeypatch):
    monkeypatch.setattr(aws.engine.store, "get_many", broken)
    status, cause = ready(aws)
    assert (status, "private" in cause) == (503, False)
