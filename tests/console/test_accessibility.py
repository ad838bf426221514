"""The pages pass axe's checks, and can be worked without a pointer."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.receiver import Reply
from tests.support.server import eventually

AXE = Path(__file__).parents[2] / ".tools/cdk/node_modules/axe-core/axe.min.js"


def violations(page):
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    return page.evaluate("""async () => (await axe.run({preload: false, resultTypes: ["violations"]})).violations
        .map(({id, nodes}) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`)""")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_main_pages_pass_an_automated_check(console, page, receiver, theme):
    page.emulate_media(color_scheme=theme)
    console.clash()
    run = console.failure(f"broken-in-{theme}")
    console.task("follower", trigger={"after": ["export"]}, target={"url": receiver.url(), "headers": {"A": "b"}})
    console.call("POST", "/pipelines/export/trigger")
    page.goto(console.server.url)
    page.get_by_label("API key").wait_for()
    found = {"sign-in": violations(page)}
    console.open("/", "platform")
    pages = {
        "/": "out of paper",
        "/timeline": "Mutex warehouse",
        "/tasks": "vacuum",
        "/tasks/export": "Settings",
        "/tasks/follower/edit": "Preview",
        "/tasks/export/revisions": "Revision 1",
        "/runs": "Failed",
        f"/runs/{run}": "Trace id",
        "/pipelines/export": "Steps for",
        "/alerts": "Alerts",
        "/jobs": "Jobs",
        "/pools": "Pools",
        "/agents": "Agents",
        "/maintenance": "Maintenance",
        "/audit": "task.create",
        "/keys": "Yours",
        "/secrets": "Secrets",
        "/webhooks": "Webhooks",
        "/tenants": "dispatch",
        "/dead-letters": "out of paper",
    }
    for path, text in pages.items():
        console.visit(path)
        console.sees(text)
        found[path] = violations(page)
    console.press("Retry all…")
    console.sees("Retry 1 run?", "dialog")
    found["a dialog"] = violations(page)
    assert "\n".join(f"{path}: {fault}" for path, faults in found.items() for fault in faults) == ""

    page.evaluate("document.querySelector('dialog label').remove()")
    assert "label" in [fault.partition(":")[0] for fault in violations(page)]


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(150):
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def test_a_task_is_made_run_retried_and_paused_by_keyboard_alone(console, page, receiver, refusals):
    refusals.add(422)

    def press(role, name, within="body"):
        tab_to(page, page.locator(within).get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    def write(label, text):
        tab_to(page, page.get_by_label(label, exact=True))
        page.keyboard.type(text)

    url = receiver.answer("/typed", Reply(400, "out of paper"), Reply())
    page.goto(console.server.url)
    write("API key", console.server.call("POST", f"/tenants/{console.tenant}/keys", {"role": "admin"})["key"] + "\n")
    press("link", "Tasks", "nav")
    press("link", "New task")
    write("Name", "typed")
    write("Trigger", "Only")
    write("URL", url)
    press("button", "Add a header")
    page.keyboard.type("X-Team")
    write("Header value", "data\n")
    press("button", "Run now")
    assert receiver.wait_for_requests("/typed")[0].headers["X-Team"] == "data"

    page.keyboard.type("gd")
    tab_to(page, page.get_by_label("Choose all on this page"))
    page.keyboard.press("Space")
    press("button", "Retry 1")
    console.sees("No dead letters")
    page.keyboard.type("gt")
    press("button", "Pause")
    write("Reason", "by keyboard\n")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    press("link", "Succeeded")
    console.sees("Trace id")
    eventually(lambda: console.call("GET", "/tasks/typed")["pause"]["reason"] == "by keyboard")
