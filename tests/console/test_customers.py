"""Delayed runs, keys and throttles in the console."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.console.driver import MARKUP
from tests.support.server import eventually

YEAR = datetime.now(UTC).year + 2


def pending(console):
    return {run["key"]: run for run in console.call("GET", "/tasks/remind/delayed")["items"]}


def test_pending_runs_are_searched_moved_cancelled_and_added(console, page):
    console.task("remind")
    runs = [{"key": key, "delay": "3d", "params": {"n": 1}} for key in ("team/one", "team/two", MARKUP)]
    console.call("POST", "/tasks/remind/delayed", {"put": runs})
    console.open("/tasks/remind")
    console.sees(MARKUP)
    console.visit("/tasks/remind/delayed")
    page.get_by_label("Key contains").fill("M/ONE")
    expect(page.locator("tbody tr")).to_have_count(1)

    console.press("Move")
    console.fill(Due=f"{YEAR}-03-01T09:30")
    console.press("Move", "dialog")
    # The browser is in Kolkata.
    eventually(lambda: pending(console)["team/one"]["fire_at"] == f"{YEAR}-03-01T04:00:00Z")
    console.sees(str(YEAR), "tbody")
    assert pending(console)["team/one"]["params"] == {"n": 1}
    console.press("Cancel")
    console.press("Cancel the run", "dialog")
    console.sees("No pending run has such a key")

    page.get_by_label("Key contains").fill("")
    console.press("Add…")
    console.fill(Key="someone", Due=f"{YEAR}-03-02T09:30")
    console.press("Add", "dialog")
    console.sees("someone", "tbody")
    assert sorted(pending(console)) == [MARKUP, "someone", "team/two"]


def test_the_pools_page_shows_throttles_and_leads_from_the_busiest_key_to_its_runs(console, page):
    console.call("PUT", "/throttles/partner", {"limit": 1, "per": "1h"})
    console.task("push", throttle="partner", key="params.customer", overlap="queue")
    for customer in ("quiet", "busy", "busy", "busy"):
        console.call("POST", "/tasks/push/trigger", {"params": {"customer": customer}})
        eventually(lambda: console.receiver.requests("/push"))
    console.open("/pools")
    console.sees("1 start in 1h")
    console.sees("3 waiting")

    page.get_by_role("link", name="busy", exact=True).click()
    expect(page.get_by_label("A whole key")).to_have_value("busy")
    expect(page.locator("tbody tr")).to_have_count(3)
    console.visit("/pools")
    console.press("Edit")
    console.fill(Limit="10")
    console.press("Save", "dialog")
    assert console.receiver.wait_for_requests("/push", 4)


def test_the_editor_keeps_a_task_s_key_delay_and_throttle(console):
    trigger = {"event": {"source": ["app"]}, "delay": "3d", "cancel_on": {"source": ["crm"]}}
    fields = {"key": "event.detail.user", "max_queued": 5, "throttle": {"limit": 1, "per": "1h"}}
    before = console.task("remind", trigger=trigger, **fields)
    console.open("/tasks/remind/edit")
    console.fill(Delay="2d")
    console.press("Save changes")
    after = eventually(lambda: (task := console.call("GET", "/tasks/remind"))["revision"] == 2 and task)

    assert after["trigger"] == before["trigger"] | {"delay": "2d"}
    assert {name: after[name] for name in fields} == fields
