"""An action reaches what the operator was shown, once."""

import pytest
from playwright.sync_api import expect

from tests.support.receiver import Reply
from tests.support.server import eventually


def generations(console, *runs):
    return [console.call("GET", f"/runs/{run}")["generation"] for run in runs]


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_again(page, count=2):
    """A click where the pointer is. With a count of 2, the system takes it for the second of a double click."""
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


def test_two_people_retry_one_dead_letter_and_it_runs_once(console, colleague, receiver, refusals):
    refusals.add(409)
    run = console.failure("invoice")
    receiver.answer("/invoice", Reply())
    for user in (console, colleague):
        user.open("/dead-letters", "operator")
    thaw = colleague.freeze()
    console.press("Retry")
    eventually(lambda: console.state_of(run) == "succeeded")
    colleague.press("Retry")
    colleague.toasts("has been retried since")
    thaw()
    assert (generations(console, run), len(receiver.requests("/invoice"))) == ([2], 2)

    console.visit(f"/runs/{run}")
    console.press("Run again…")
    console.sees("a second time", "dialog")
    assert generations(console, run) == [2]
    console.press("Run it again", "dialog")
    receiver.wait_for_requests("/invoice", 3)


@pytest.mark.parametrize("count", [2, 1], ids=["double click", "slow double click"])
def test_a_second_click_does_not_reach_the_row_that_slides_under_it(console, page, receiver, count):
    lower, upper = console.failure(f"lower{count}"), console.failure(f"upper{count}")
    receiver.answer(f"/upper{count}", Reply())
    page.clock.install()
    console.open("/dead-letters", "operator")
    retry = page.get_by_role("button", name="Retry", exact=True)
    place = centre(retry.first)
    if count == 1:
        page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    page.mouse.click(*place)
    expect(retry).to_have_count(1)
    assert centre(retry)[1] == pytest.approx(place[1], abs=5)
    if count == 2:
        expect(page.locator(".shield")).to_have_count(0)
    click_again(page, count)
    page.clock.resume()
    console.toasts(f"upper{count}")
    assert generations(console, upper, lower) == [2, 1]
    retry.click()
    eventually(lambda: generations(console, lower) == [2])


def test_a_double_click_on_dismiss_does_not_retry(console, page):
    run = console.failure("telegram")
    console.open(f"/runs/{run}", "operator")
    place = centre(page.get_by_role("button", name="Dismiss"))
    page.mouse.click(*place)
    console.sees("Dismissed", ".page-header")
    expect(page.locator(".shield")).to_have_count(0)
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).closest('button').textContent", place) == "Retry"
    click_again(page)
    console.visit("/runs?state=failed")
    console.sees("Dismissed", "tbody")
    assert generations(console, run) == [1]


def test_two_clicks_on_run_now_start_one_run_and_a_third_is_asked_about(console, page):
    console.task("twice", overlap="allow")
    page.clock.install()
    console.open("/tasks/twice", "operator")
    page.get_by_role("button", name="Run now").wait_for()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    page.get_by_role("button", name="Run now").dblclick(delay=150)
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(page.get_by_role("dialog")).to_have_count(0)
    console.press("Run now")
    console.sees("You ran it a moment ago", "dialog")
    assert len(console.call("GET", "/audit?action=task.trigger")["items"]) == 1


def test_a_bulk_action_takes_the_runs_that_were_counted_whatever_the_browser_s_clock(console, page):
    counted = [console.failure("batch") for _ in range(2)]
    page.clock.install(time=page.evaluate("Date.now() / 1000") - 8)
    console.open("/dead-letters", "operator")
    console.press("Dismiss all…")
    console.sees("Dismiss 2 runs?", "dialog")
    later = console.failure("batch")
    console.press("Dismiss all", "dialog")
    console.toasts("Dismissed 2 runs.")
    assert [console.call("GET", f"/runs/{run}")["dismissed"] for run in (*counted, later)] == [True, True, False]


def test_a_bulk_retry_says_what_it_cannot_do_and_what_it_passed_over(console, colleague, page):
    console.failure("removed"), console.failure("kept-task")
    console.call("DELETE", "/tasks/removed")
    console.open("/dead-letters", "operator")
    console.press("Retry all…")
    console.sees("Retry 1 run?", "dialog")
    console.sees("The task removed has been deleted", "dialog")
    colleague.open("/dead-letters?task=kept-task", "operator")
    colleague.press("Dismiss all…")
    colleague.press("Dismiss all", "dialog")
    colleague.toasts("Dismissed 1 run.")
    console.press("Retry all", "dialog")
    expect(page.locator(".toasts .bad")).to_contain_text("Retried 0 runs. Passed over 1:")
    console.toasts("has been dismissed")


def test_a_job_s_form_shows_what_will_run_and_takes_values_as_people_type_them(console, page):
    console.tenant = "default"
    console.open("/jobs")
    page.get_by_role("row", name="shop:refund").get_by_role("button").click()
    expect(page.get_by_label("Dry Run").locator("option:checked")).to_have_text("Default (false)")
    console.fill(Share="half")
    console.press("Run", "dialog")
    console.sees("Share: half is not a number", "dialog")
    amount = "0.12345678901234567890123"
    console.fill(Share=".5", Count="007", Code="007", Amount=amount, Orders="01, 2", Notes="a, b\nc")
    console.fill(Day="2030-01-31", At="2030-01-31T05:30")
    console.press("Run", "dialog")
    (run,) = eventually(lambda: console.call("GET", "/runs?task=shop:refund&state=succeeded")["items"])
    assert run["result"] == {
        "dry_run": False,
        "share": 0.5,
        "count": 7,
        "code": "007",
        "amount": amount,
        "orders": [1, 2],
        "notes": ["a, b", "c"],
        "day": "2030-01-31",
        "at": "2030-01-31T00:00:00Z",
    }


def test_params_written_as_json_are_sent_as_written_or_refused(console, receiver):
    console.task("pay")
    console.open("/tasks/pay", "operator")
    console.press("With params…")
    console.fill(Params='{"amount": 0.12345678901234567890123}')
    console.press("Run", "dialog")
    console.sees("would be rounded", "dialog")
    console.fill(Params='{"rate": 1.0}')
    console.press("Run", "dialog")
    assert repr(receiver.wait_for_requests("/pay")[0].json["params"]) == "{'rate': 1.0}"


def test_a_suggestion_does_not_overwrite_an_edit_made_since_the_forecast(console, colleague):
    console.clash()
    console.open("/timeline")
    console.press("Apply…")
    for name in ("export", "vacuum"):
        colleague.open(f"/tasks/{name}/edit")
        colleague.fill(Cron_expression=f"{len(name)} 4 1 1 *")
        colleague.press("Save changes")
        colleague.sees("revision 2")
    console.press("Apply", "dialog")
    console.sees("has changed since this forecast", "dialog")
    assert {task["trigger"]["cron"] for task in console.call("GET", "/tasks")["items"]} == {"6 4 1 1 *"}


def test_a_timed_pause_leaves_a_colleague_s_indefinite_one(console, colleague):
    console.task("ledger")
    for user in (console, colleague):
        user.open("/tasks/ledger", "operator")
        user.press("Pause")
    colleague.press("Pause", "dialog")
    colleague.sees("Resume")
    console.fill(Until="2090-01-01T00:00")
    console.press("Pause", "dialog")
    console.toasts("already paused until it is resumed")
    assert console.call("GET", "/tasks/ledger")["pause"]["until"] is None


def test_a_lost_reply_is_called_that_and_trying_again_repeats_nothing(console, refusals):
    refusals.add("ERR_FAILED")
    console.task("wire", overlap="allow")
    console.open("/tasks/wire")
    console.lose_next_reply("**/trigger", "POST")
    console.press("Run now")
    console.toasts("may or may not have been done")
    console.press("Run now")
    console.toasts("Your earlier try had gone through")
    assert len(console.call("GET", "/audit?action=task.trigger")["items"]) == 1

    console.visit("/tasks/wire/edit")
    console.lose_next_reply("**/tasks/wire", "PATCH")
    console.fill(Timeout="7m")
    console.press("Save changes")
    console.sees("may or may not have been done")
    console.press("Save changes")
    console.sees("revision 2")


def edit_tenant(user, name):
    user.open("/tenants", "platform")
    row = user.page.get_by_role("row").filter(has=user.page.get_by_role("link", name=name, exact=True))
    row.get_by_role("button", name="Edit").click()


def test_editing_a_tenant_keeps_others_changes_and_takes_a_removed_line(console, colleague, server, refusals):
    refusals.update((404, 412))
    server.call("PUT", "/tenants/acme", {"pools": {"gpu": 1}, "allowed_targets": ["https://a.example/*"]})
    edit_tenant(console, "acme"), edit_tenant(colleague, "acme")
    colleague.fill(Tasks="7")
    colleague.press("Save", "dialog")
    expect(colleague.page.get_by_role("dialog")).to_have_count(0)
    console.fill(Tasks="9", Pools_and_permissions='{"pools": {"gpu": 1}}')
    console.press("Save", "dialog")
    console.sees("max_tasks has been changed to 7", "dialog")
    console.fill(Tasks="7")
    console.press("Save", "dialog")
    expect(console.page.get_by_role("dialog")).to_have_count(0)
    saved = server.call("GET", "/tenants/acme")
    assert (saved["max_tasks"], saved["allowed_targets"], saved["pools"]) == (7, [], {"gpu": 1})

    console.press("New tenant")
    console.fill(Name="acme")
    console.press("Save", "dialog")
    console.sees("exists already", "dialog")
    edit_tenant(colleague, "acme")
    colleague.fill(Tasks="8")
    server.call("DELETE", "/tenants/acme")
    colleague.press("Save", "dialog")
    colleague.sees("has been deleted", "dialog")
    assert server.request("GET", "/tenants/acme").status == 404


def test_a_throttle_s_edit_does_not_undo_a_colleague_s(console, refusals):
    refusals.add(412)
    console.call("PUT", "/throttles/partner", {"limit": 10, "per": "1s"})
    console.open("/pools")
    console.press("Edit")
    console.fill(Per="2s")
    console.call("PUT", "/throttles/partner", {"limit": 3, "per": "1s"})
    console.press("Save", "dialog")
    console.sees("has been changed since", "dialog")


@pytest.mark.parametrize("way", ["button", "escape", "browser"])
def test_going_back_while_a_key_is_issued_still_shows_it(console, page, server, way):
    console.open("/keys")
    console.press("Issue a key")
    held = []
    page.route("**/keys", lambda route: held.append(route) if route.request.method == "POST" else route.fallback())
    with page.expect_request(lambda request: request.method == "POST"):
        console.press("Issue", "dialog")
    if way == "button":
        page.get_by_role("button", name="Back").click(force=True)
    for _ in range(3 * (way == "escape")):
        page.keyboard.press("Escape")
    if way == "browser":
        page.go_back()
        console.sees("Overview", "h1")
    eventually(lambda: page.evaluate("true") and held)[0].fallback()
    assert server.call("GET", "/whoami", token=page.locator("dialog code").inner_text())["role"] == "viewer"
