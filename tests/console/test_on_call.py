"""The first screen, and the pages that an operator goes on to."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.console.driver import MARKUP
from tests.support.receiver import Reply
from tests.support.server import eventually


def api_calls(page):
    """Returns a list that fills with the paths that the page asks the API for."""
    paths = []
    page.on(
        "request", lambda sent: "/console/" in sent.url or paths.append(sent.url.split("/", 3)[3].partition("?")[0])
    )
    return paths


def test_the_overview_shows_the_oldest_overdue_run_behind_forty_newer_ones(console, page, receiver):
    console.task("fine", overlap="allow", target={"url": receiver.hang("/fine")})
    console.open("/")
    console.sees("All clear")
    console.task("stuck", sla={"finish_within": "1s"}, target={"url": receiver.hang("/stuck")})
    for name in ["stuck"] + ["fine"] * 40:
        console.call("POST", f"/tasks/{name}/trigger")
    console.sees("Still running, past its finish deadline")
    expect(page.get_by_text("All clear")).to_have_count(0)
    console.sees("Overran")
    for path in ("/fine", "/stuck"):
        receiver.release(path)


def test_the_latest_dead_letter_comes_first_and_the_alert_counts_them_all(console, page, receiver):
    receiver.answer("/long", Reply(500, "disk full", hang=True))
    console.task("long", retry={"max_attempts": 1})
    console.call("POST", "/tasks/long/trigger")
    for _ in range(6):
        console.failure("quick")
    receiver.release("/long")
    console.open("/")
    expect(page.locator("section", has_text="Latest dead letters").locator(".entry").first).to_contain_text("disk full")
    expect(page.get_by_text("All clear")).to_have_count(0)
    eventually(lambda: console.call("GET", "/alerts?kind=dead_letters")["items"])
    console.sees("7 runs are on the dead-letter list")
    console.call("POST", "/runs/dismiss", {"task": "quick"})
    console.sees("1 run is on the dead-letter list")


def test_slots_that_are_skipped_behind_a_hung_run_show_as_late_with_an_alert(console, page, receiver):
    console.task("hung", trigger={"every": "1s"}, sla={"start_within": "2s"}, target={"url": receiver.hang("/hung")})
    eventually(lambda: console.call("GET", "/alerts?kind=sla_breaches")["items"])
    console.open("/")
    console.sees("SLA breaches: hung")
    console.sees("Not met", ".stat >> nth=0")
    expect(page.get_by_text("All clear")).to_have_count(0)
    console.press("Runbook")
    console.sees("onbeat runs --task hung", "dialog")
    page.get_by_role("link", name="Its revisions").click()
    console.sees("Revisions of hung")
    console.leave()
    console.call("DELETE", "/tasks/hung")
    receiver.release("/hung")


def test_one_request_serves_the_overview_and_an_idle_tab_keeps_to_a_quarter_of_the_quota(console, page):
    console.failure("a")
    console.server.call("PUT", f"/tenants/{console.tenant}", {"requests_per_minute": 120})
    page.clock.install()
    console.open("/")
    console.sees("Latest dead letters")
    calls = api_calls(page)

    def idle_for(seconds):
        calls.clear()
        for _ in range(seconds * 2):
            page.clock.run_for(500)
            page.wait_for_timeout(20)

    idle_for(30)
    assert set(calls) == {"overview"}
    assert len(calls) <= 12
    console.visit("/tasks/a")
    idle_for(60)
    assert 5 <= len(calls) <= 36


def test_a_used_up_quota_is_not_shown_as_a_sign_in_form(console, page, refusals):
    refusals.add(429)
    console.open("/")
    console.server.call("PUT", f"/tenants/{console.tenant}", {"requests_per_minute": 1})
    refusal = page.get_by_text("Too many requests").first

    def refused():
        page.reload()
        refusal.or_(page.get_by_role("navigation")).first.wait_for()
        return refusal.count()

    eventually(refused, 90)
    expect(page.get_by_label("API key")).to_have_count(0)
    console.server.call("PUT", f"/tenants/{console.tenant}", {"requests_per_minute": None})
    console.press("Try now")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def test_a_paused_slot_is_explained_and_a_change_is_rolled_back(console, page):
    console.task("pulse", trigger={"every": "1s"}, description="first")
    console.task("pulse", trigger={"every": "1s"}, description=MARKUP)
    console.call("PUT", "/tasks/pulse/pause", {"reason": MARKUP})
    eventually(lambda: console.call("GET", "/tasks/pulse/explain")["outcome"] == "paused")
    console.open("/tasks/pulse")
    console.press("Explain")
    console.sees(MARKUP, "form [role=status]")
    page.get_by_role("link", name="Revisions").click()
    console.sees('"first"', "tbody >> nth=0")
    console.press("Roll back to this")
    console.press("Roll back", "dialog")
    console.sees("Rolled back to revision 1")
    assert console.call("GET", "/tasks/pulse")["description"] == "first"


def test_maintenance_is_previewed_planned_drawn_and_ended(console, page):
    soon = (datetime.now(UTC) + timedelta(minutes=20)).isoformat()
    console.task("export", trigger={"at": soon}, mutex=["warehouse"])
    console.open("/maintenance", "operator")
    console.press("Plan maintenance")
    console.fill(Name="warehouse", Reason=MARKUP)
    console.sees("It displaces 1 run: 0 will not run, and 1 will break a deadline.", "dialog")
    assert console.call("GET", "/maintenance")["items"] == []
    console.press("Create the window", "dialog")
    console.sees(MARKUP, "tbody")
    console.visit("/timeline")
    expect(page.locator(".lane rect.maintenance")).to_have_attribute("data-tip", re.compile("Mutex warehouse"))
    console.visit("/maintenance")
    console.press("End now")
    console.press("End now", "dialog")
    console.sees("No maintenance is planned")


def test_a_webhook_is_added_and_tested_and_shows_its_deliveries(console, page, receiver):
    console.open("/webhooks")
    console.press("Add a webhook")
    console.fill(URL=receiver.answer("/hook", Reply(500, MARKUP), Reply(body={"seen": True})))
    console.press("Add", "dialog")
    console.sees("whsec_", "dialog")
    console.press("Close", "dialog")
    for words in (f"not delivered: HTTP 500: {MARKUP}", "delivered, with status 200"):
        console.press("Test")
        console.sees(words, "dialog")
        console.press("Close", "dialog")
    expect(page.locator("section", has_text="Recent deliveries").locator("tbody tr")).to_have_count(2)


def test_a_missing_secret_is_set_and_deleting_it_warns_of_its_users(console, page, receiver):
    console.task("partner", target={"url": receiver.url(), "headers": {"X-Key": {"secret": "api-key"}}})
    console.open("/secrets")
    console.sees("Missing")
    console.press("Set")
    console.fill(Value="hush")
    console.press("Save", "dialog")
    console.press("Delete")
    console.sees("will fail until it is set again:partner", "dialog")
