"""What Standard Webhooks asks of a sender whose receiver fails."""

from datetime import timedelta

import pytest

from onbeat.engine.tasks.webhooks import MAX_IN_PROGRESS
from onbeat.ports.targets import Outcome
from tests.engine.acts import calls, plant, stored_task, trigger
from tests.support.world import FAIL, SUCCEED


@pytest.fixture
def hook(world):
    world.register("emit", target={"event": {"source": "shop", "detail-type": "sold"}})
    return world.request("POST", "/webhooks", {"url": "https://hooks.example/", "events": ["sold"]}).json


def status(code):
    return Outcome("failed", status=code, error=f"HTTP {code}", retryable=False)


def test_any_status_is_tried_again_for_days_even_by_a_webhook_of_the_first_release(world, hook):
    stored = stored_task(world, hook["task"])
    plant(
        world,
        stored.but(document=stored.document | {"retry": {"max_attempts": 30, "backoff": "5s", "max_backoff": "2m"}}),
    )
    world.tick_every = world.sweep_every = timedelta(hours=6)
    world.targets.behave(hook["task"], status(404), status(301), FAIL)
    trigger(world, "emit")
    world.run_for("5d")
    times = calls(world, hook["task"])
    assert (len(times), world.states(hook["task"])) == (20, ["failed"])
    assert timedelta(days=3) < times[-1] - times[0] < timedelta(days=3.5)


def test_deliveries_that_wait_to_be_tried_again_hold_up_no_new_event(world, hook):
    world.targets.behave(hook["task"], *[FAIL] * 2 * MAX_IN_PROGRESS, SUCCEED)
    for _ in range(2 * MAX_IN_PROGRESS + 1):
        trigger(world, "emit")
    assert sorted(world.states(hook["task"])) == ["retrying"] * 2 * MAX_IN_PROGRESS + ["succeeded"]
    world.run_for("10s")
    assert set(world.states(hook["task"])) == {"succeeded"}


def test_a_410_disables_the_webhook_and_says_so(world, hook):
    world.targets.behave(hook["task"], FAIL, status(410), SUCCEED)
    for _ in range(3):
        trigger(world, "emit")
    world.run_for("1m")
    assert (len(calls(world, hook["task"])), sorted(world.states(hook["task"]))) == (2, ["cancelled", "failed"])
    assert world.request("GET", "/webhooks").json["items"][0]["disabled_at"] == "2030-01-07T00:00:00Z"
    (alert,) = world.request("GET", "/alerts", state="open").json["items"]
    assert (alert["kind"], alert["subject"]) == ("webhook_disabled", hook["id"])
    assert world.request("DELETE", f"/webhooks/{hook['id']}").status == 204
    assert world.request("GET", "/alerts", state="open").json["items"] == []
