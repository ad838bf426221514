import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.driver import MARKUP
from tests.support.receiver import Reply
from tests.support.server import eventually

HERE = Path(__file__).parent
ACTIONS = "Run now|Run…|Pause|Resume|Retry|Dismiss|Cancel|Acknowledge|Apply|Backfill|Edit|Delete|New t|Issue|Export now"


def test_a_task_is_made_in_the_editor_runs_and_is_paused_and_resumed(console, page, receiver, refusals):
    # The preview is refused while the form is half filled in.
    refusals.add(422)
    console.open("/new-task")
    page.get_by_label("Trigger").select_option("Interval")
    console.fill(Name="pulse", Every="1s", URL=receiver.url("/pulse"))
    console.sees("Every second", ".preview")
    console.press("Create task")
    console.sees("Succeeded", "tbody")
    assert receiver.requests("/pulse")

    console.press("Pause")
    console.fill(Reason="new disks")
    console.press("Pause", "dialog")
    console.sees("new disks")
    assert console.call("GET", "/tasks/pulse")["pause"]["reason"] == "new disks"
    console.press("Resume")
    expect(page.get_by_text("new disks")).to_have_count(0)
    assert console.call("GET", "/tasks/pulse")["state"] == "active"

    # A poll may be on its way as the task goes.
    refusals.add(404)
    console.press("Delete")
    console.press("Delete", "dialog")
    console.sees("No tasks yet")


def test_the_editor_explains_as_you_type_and_replaces_no_task(console, page, receiver, refusals):
    refusals.update((412, 422))
    cron = console.clash()
    console.open("/new-task")
    console.fill(Name="export", URL=receiver.url(), Cron_expression="61 * * * *")
    expect(page.get_by_label("Cron expression")).to_have_attribute("aria-invalid", "true")
    console.fill(Cron_expression="30 2 * * *", Time_zone="America/New_York")
    console.sees("02:30", ".preview .notice.warn >> nth=0")
    console.fill(Name="third", Cron_expression=cron, Time_zone="UTC", Mutexes="warehouse", Expected_duration="4m")
    console.sees("Mutex warehouse", ".preview")
    console.fill(Name="export")
    console.press("Create task")
    console.sees("exists already")
    assert console.call("GET", "/tasks/export")["revision"] == 1


def test_an_edit_changes_only_what_was_edited_and_undoes_no_one_elses(console, receiver, refusals):
    refusals.add(412)
    trigger = {"cron": "0 3 1 1 *", "exclude": {"dates": ["2040-01-01"]}}
    target = {"url": receiver.url("/kept"), "method": "PUT", "headers": {"X-Api-Key": "hush-hush"}}
    before = console.task("kept", trigger=trigger, target=target, jitter="9s", sla="batch", labels={"a": "b=c, d"})
    console.open("/tasks/kept/edit")
    console.fill(Timeout="7m")
    console.press("Save changes")
    console.sees("revision 2")
    after = console.call("GET", "/tasks/kept")
    assert {name for name in after if after[name] != before[name]} == {"timeout", "revision", "updated_at"}
    console.press("Run now")
    assert receiver.wait_for_requests("/kept")[0].headers["X-Api-Key"] == "hush-hush"

    console.visit("/tasks/kept/edit")
    console.fill(Timeout="8m")
    console.task("kept", target=target)
    console.press("Save changes")
    console.sees("This task has been changed since you began")


def test_an_edit_keeps_large_ids_an_empty_input_and_the_zone_of_a_new_trigger(console, page, receiver):
    trigger = {"cron": "0 3 1 1 *", "timezone": "America/New_York", "start_at": "2090-01-01T00:00:00Z"}
    params = {"channel": 1234567890123456789, "rate": 0.5}
    console.task("exact", trigger=trigger, target={"url": receiver.url(), "input": {}}, params=params)
    console.open("/tasks/exact/edit")
    page.get_by_label("Trigger").select_option("Interval")
    console.fill(Every="1d")
    console.press("Save changes")
    console.sees("revision 2")
    after = console.call("GET", "/tasks/exact")
    assert (after["params"], after["target"]["input"], after["trigger"]["timezone"]) == (params, {}, "America/New_York")


def test_failures_are_retried_one_at_a_time_or_all_at_once(console, page, receiver):
    first, hopeless, *others = [console.failure(name) for name in ("print", "telex", "scan", "fax")]
    console.open(f"/runs/{first}", "operator")
    console.sees("out of paper")
    for name in ("print", "scan", "fax"):
        receiver.answer(f"/{name}", Reply())
    console.press("Retry")
    console.sees("Succeeded", ".page-header")
    console.visit("/dead-letters")
    page.get_by_label(f"Choose {hopeless}").check()
    console.press("Dismiss 1")
    console.press("Retry all…")
    console.sees("Retry 2 runs?", "dialog")
    console.press("Retry all", "dialog")
    console.sees("No dead letters")
    eventually(lambda: all(console.call("GET", f"/runs/{run}")["state"] == "succeeded" for run in others))
    assert console.call("GET", f"/runs/{hopeless}")["dismissed"]


def test_a_backfill_says_how_many_runs_it_will_queue(console, receiver):
    console.task("yearly", trigger={"cron": "0 0 1 1 *"})
    console.open("/tasks/yearly", "operator")
    console.press("Backfill")
    # The browser is five and a half hours ahead, so these are the slots of 2021 and 2022 exactly.
    console.fill(From="2021-01-01T05:30", To="2022-01-01T05:30")
    console.sees("2 runs would be queued", "dialog")
    console.press("Backfill", "dialog")
    assert [call.json["slot"][:4] for call in receiver.wait_for_requests("/yearly", 2)] == ["2021", "2022"]


def test_an_outage_leaves_the_page_in_view_and_says_so_until_it_ends(console, page, refusals):
    refusals.add(503)
    console.task("steady")
    console.open("/tasks")
    page.route("**/tasks?*", lambda route: route.fulfill(status=503))
    console.sees("may be out of date")
    console.sees("steady")
    page.unroute_all()
    expect(page.get_by_text("may be out of date")).to_have_count(0)


def test_a_run_is_shown_and_kept_up_to_date_when_changes_come_faster_than_replies(console, page):
    run = console.failure("busy")
    console.open("/runs")
    page.evaluate("""async () => {
        const { refresh } = await import(`./${document.body.dataset.root}core/refresh.js`);
        const fetchNow = window.fetch;
        window.fetch = (...request) => fetchNow(...request).finally(refresh);
    }""")
    console.visit(f"/runs/{run}")
    console.sees("Run of busy", "h1")
    console.call("POST", f"/runs/{run}/dismiss")
    expect(page.get_by_role("button", name="Dismiss")).to_have_count(0)


def test_a_forecast_conflict_is_marked_and_its_suggestion_removes_it(console, page):
    console.clash()
    console.open("/timeline")
    console.sees("Mutex warehouse")
    expect(page.locator(".lane .clash")).to_have_count(2)
    console.press("Apply…")
    console.press("Apply", "dialog")
    console.sees("No conflicts")
    assert console.call("GET", "/forecast")["conflicts"] == []


def test_markup_in_a_label_and_a_live_log_line_stays_text(console, page, receiver):
    console.task("noisy", labels={"note": MARKUP}, target={"url": receiver.url("/noisy"), "completion": "callback"})
    console.open("/tasks")
    console.sees(f"note={MARKUP}")
    expect(page.locator("main img, main b")).to_have_count(0)
    console.press("Run now")
    page.get_by_role("link", name="Watch the run").click()
    console.sees("Running", ".page-header:has-text('Run of')")
    callback = receiver.wait_for_requests("/noisy")[0].json["callback"]
    path = callback["url"].removeprefix(console.server.url)
    console.server.call("POST", f"{path}/logs", {"lines": [MARKUP]}, token=callback["token"])
    console.server.call("POST", f"{path}/heartbeat", {"progress": {"done": 3, "total": 4}}, token=callback["token"])
    console.sees(MARKUP, "[role=log]")
    console.sees("3 of 4")
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("main img, main b")).to_have_count(0)
    console.press("Cancel")
    console.press("Cancel the run", "dialog")
    console.sees("Cancelled", ".page-header")


def test_a_refresh_keeps_focus_and_selection_and_a_hidden_tab_asks_for_nothing(console, page):
    console.task("middle")
    page.clock.install()
    console.open("/tasks")
    pause = page.get_by_role("row", name="middle").get_by_role("button", name="Pause")
    pause.focus()
    page.get_by_role("link", name="middle").evaluate("link => getSelection().selectAllChildren(link)")
    pause.focus()
    console.task("above")
    console.sees("above")
    expect(pause).to_be_focused()
    assert page.evaluate("String(getSelection())") == "middle"

    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
        const real = fetch;
        window.asked = 0;
        window.fetch = (...given) => ((window.asked += 1), real(...given));
    }""")
    console.task("unseen")
    page.clock.run_for(30_000)
    assert page.evaluate("asked") == 0
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    console.sees("unseen")


def test_lists_are_paged_and_filtered_by_the_server_in_links_that_can_be_shared(console, page, receiver):
    tasks = [{"name": f"n{i:02}", "target": {"url": receiver.url()}, "trigger": {"every": "20h"}} for i in range(27)]
    console.call("POST", "/tasks/apply", {"tasks": tasks})
    console.open("/timeline")
    console.press("Next")
    expect(page.locator(".lane:has(.planned) > a")).to_have_text(["n25", "n26"])
    page.keyboard.type("gt")
    page.get_by_role("heading", name="Tasks").wait_for()
    page.keyboard.type("/n1")
    expect(page.locator("tbody tr")).to_have_count(10)
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("n1")
    expect(page.locator("tbody tr")).to_have_count(10)


def test_times_are_local_or_utc(console, page):
    console.task("once", trigger={"at": "2090-01-02T03:04:05Z"})
    console.open("/tasks/once")
    console.sees("2 Jan 2090 08:34:05")
    page.get_by_label("Show times in").select_option("UTC")
    console.sees("2 Jan 2090 03:04:05")


def test_a_job_is_run_from_its_form_and_shows_its_children_and_its_plugins_page(console, page):
    console.tenant = "default"
    console.open("/jobs")
    page.get_by_role("row", name="shop:export").get_by_role("button").click()
    console.fill(Rows="1")
    page.get_by_label("Kind").select_option("json")
    page.get_by_label("Zipped").select_option("true")
    console.press("Run", "dialog")
    page.get_by_role("link", name="Watch the run").click()
    console.sees("shop:shard", ".card:has(h2:text('Children'))")
    (run,) = console.call("GET", "/runs?task=shop:export")["items"]
    assert run["params"] == {"rows": 1, "kind": "json", "zipped": True}
    page.get_by_role("link", name="Exports").click()
    console.sees(run["id"], "table:has(th:text-is('Run'))")


def test_the_platform_makes_a_tenant_switches_to_it_and_issues_it_a_key(console, page, server, refusals):
    refusals.add(404)
    console.open("/tenants", "platform")
    console.press("New tenant")
    console.fill(Name="research", Tasks="7")
    console.press("Save", "dialog")
    page.get_by_role("row", name="research").get_by_role("link", name="Keys").click()
    console.sees("No keys yet")
    console.press("Issue a key")
    console.press("Issue", "dialog")
    key = page.locator("dialog code").inner_text()
    assert server.call("GET", "/tenants/research", token=key)["max_tasks"] == 7
    assert server.call("GET", "/whoami", token=key)["tenant"] == "research"


@pytest.mark.parametrize(("role", "width"), [("viewer", 1280), ("platform", 390)])
def test_every_page_loads_and_fits_and_only_a_viewer_sees_no_actions(console, page, role, width):
    console.clash()
    run = console.failure(f"broken-for-{role}")
    console.open("/", role)
    page.set_viewport_size({"width": width, "height": 900})
    pages = {
        "/": "out of paper",
        "/timeline": "Mutex warehouse",
        "/tasks": "vacuum",
        "/tasks/export": "mutex warehouse",
        f"/runs/{run}": "Trace id",
        "/dead-letters": "out of paper",
        "/plugins/exports": "The latest ten",
    }
    if role == "platform":
        pages |= {"/keys": "Yours", "/tenants": "dispatch"}
    actions = page.locator("main :is(button, a.button)").filter(has_text=re.compile(ACTIONS))
    others = {"/runs": "Failed", "/alerts": "Alerts", "/jobs": "Jobs", "/pools": "Pools", "/audit": "task.create"}
    others |= {"/new-task": "Not allowed" if role == "viewer" else "Preview", "/nowhere": "no such page"}
    for path, text in (pages | others).items():
        console.visit(path)
        expect(page.locator("main")).to_contain_text(text, ignore_case=True)
        assert page.evaluate("document.documentElement.scrollWidth") == width, path
        if role == "viewer" or path in pages:
            assert (actions.count() == 0) == (role == "viewer"), path


def test_a_pipeline_shows_its_failed_step_is_retried_from_there_and_is_backfilled(console, page, receiver):
    receiver.answer("/pipe-ads", Reply(400, MARKUP), Reply())
    for name in ("pipe-orders", "pipe-ads"):
        console.task(name, trigger={"cron": "0 2 1 1 *"})
    console.task("pipe-transform", trigger={"after": ["pipe-orders", "pipe-ads"]})
    console.task("pipe-load", trigger={"after": "pipe-transform"}, sla={"finish_by": "06:00"})
    console.open("/pipelines")
    page.get_by_role("link", name="pipe-ads, pipe-orders → pipe-load").click()
    console.sees("No runs yet")
    console.press("Run now")
    console.press("Run", "dialog")
    graph = page.get_by_role("group", name="Graph")
    expect(graph.get_by_role("link", name="pipe-transform Waiting")).to_be_visible()
    console.sees(MARKUP)
    console.sees("At risk")

    page.get_by_role("row").filter(has_text=MARKUP).get_by_role("button", name="Retry from here").click()
    console.sees("these follow: pipe-transform, pipe-load", "dialog")
    console.press("Retry", "dialog")
    console.sees("Critical path: pipe-ads → pipe-transform → pipe-load")

    console.press("Backfill")
    console.fill(From="2020-01-01T00:00", To="2021-06-01T00:00")
    console.sees("2 instants", "dialog")
    console.press("Backfill", "dialog")
    page.get_by_role("button", name="1 Jan 2021 07:30:00").click()
    console.sees("Steps for 1 Jan 2021 07:30:00")
    graph.get_by_role("link", name="pipe-transform Succeeded").click()
    console.sees("1 Jan 2021 07:30:00", ".facts")
    page.locator(".facts").get_by_role("link", name="pipe-load").click()
    console.sees("Run of pipe-load")
    page.locator(".facts").get_by_role("link", name="pipe-transform").click()
    console.sees("Run of pipe-transform")

    console.visit("/tasks/pipe-ads")
    console.press("Pause")
    console.sees("will stop: pipe-transform, pipe-load", "dialog")


@pytest.mark.parametrize("trigger", [{"after": ["a"], "join": {"per": "day"}}, {"cron": "30 8 * * *", "after": "a"}])
def test_the_editor_keeps_a_join_as_it_was(console, trigger):
    console.task("a")
    before = console.task("joined", trigger=trigger | {"timezone": "Europe/Berlin"}, sla={"finish_by": "09:00"})
    console.open("/tasks/joined/edit")
    console.fill(Description="changed")
    console.press("Save changes")
    after = eventually(lambda: (task := console.call("GET", "/tasks/joined"))["description"] and task)
    assert (after["trigger"], after["sla"]) == (before["trigger"], before["sla"])
