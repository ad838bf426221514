"""What the pages say is so, and what they offer can be done."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from onbeat.adapters.local.sqlite import SqliteStore
from tests.console.driver import Console
from tests.support.server import Server, eventually
from tests.support.world import World


def test_a_run_that_waits_is_not_said_to_have_started_nor_to_wait_for_itself(console, page, receiver):
    receiver.hang("/queued")
    console.task("queued", trigger={"every": "1s"}, overlap="queue", max_queued=100)
    waiting = eventually(lambda: console.call("GET", "/runs?state=waiting")["items"])[-1]
    console.open("/tasks/queued", "operator")
    console.press("Run now")
    console.toasts("queued has not started yet")
    console.visit(f"/runs/{waiting['id']}")
    (holder,) = console.call("GET", "/runs?state=running")["items"]
    local = datetime.fromisoformat(holder["slot"]) + timedelta(hours=5, minutes=30)
    console.sees(f"run of {local.day} {local:%b %H:%M:%S}", ".notice a >> nth=0")
    console.leave()
    console.call("DELETE", "/tasks/queued")
    receiver.release("/queued")


def test_dead_letters_are_found_by_search_and_by_failing_task_and_no_match_says_so(console, page):
    for name in ("Sync-Orders", "Sync-Orders", "mail"):
        console.failure(name)
    console.task("healthy")
    console.open("/dead-letters")
    chooser, rows = page.get_by_label("Failing task"), page.locator("tbody tr")
    expect(chooser.locator("option")).to_have_text(["Any task", "Sync-Orders (2)", "mail (1)"])
    chooser.select_option("mail")
    expect(rows).to_have_count(1)
    page.get_by_label("Task name contains").fill("c-ord")
    console.sees("No run matches")
    chooser.select_option("")
    expect(rows).to_have_count(2)
    console.visit("/tasks")
    page.get_by_label("Failing").select_option("With dead letters")
    expect(rows).to_have_count(2)
    page.get_by_label("Search").fill("ORDER")
    expect(rows).to_have_count(1)


def test_the_timeline_shows_the_runs_that_follow_a_timed_pause(console, page):
    console.task("hourly", trigger={"every": "1h"})
    console.call("PUT", "/tasks/hourly/pause", {"until": (datetime.now(UTC) + timedelta(hours=4)).isoformat()})
    console.open("/timeline")
    expect(page.locator(".lane .planned")).to_have_count(20)


def test_a_paced_retry_is_queued_and_not_a_fresh_failure(console, page):
    for _ in range(2):
        console.failure("paced")
    console.call("POST", "/runs/retry", {"task": "paced", "per_second": 0.01})
    console.open("/runs?state=retrying")
    console.sees("Queued", "tbody")
    expect(page.locator("tbody")).not_to_contain_text("out of paper")


def test_pools_counts_every_waiter(console, receiver):
    receiver.hang("/crowd")
    console.task("crowd", mutex=["narrow"], overlap="allow")
    for _ in range(131):
        console.call("POST", "/tasks/crowd/trigger")
    console.open("/pools")
    console.sees("130 waiting")
    console.sees("125 more")
    console.leave()
    console.call("DELETE", "/tasks/crowd")
    receiver.release("/crowd")


def test_progress_stops_at_100_percent_and_a_log_shows_its_colours(console, page, receiver):
    console.task("eager", target={"url": receiver.url("/eager"), "completion": "callback"})
    run = console.call("POST", "/tasks/eager/trigger")["id"]
    callback = receiver.wait_for_requests("/eager")[0].json["callback"]
    path = callback["url"].removeprefix(console.server.url)
    line = "\x1b[1;31mfailed\x1b[0m then \x1b[38;5;2mfine\x1b[39m\x1b[K."
    console.server.call("POST", f"{path}/logs", {"lines": [line]}, token=callback["token"])
    console.server.call("POST", f"{path}/heartbeat", {"progress": {"done": 6, "total": 4}}, token=callback["token"])
    console.open(f"/runs/{run}")
    console.sees("100%6 (expected 4)", ".stats")
    console.sees("failed then fine.", "[role=log]")
    expect(page.locator(".log :is(.red.bold, .green)")).to_have_text(["failed", "fine"])


def test_a_job_offers_neither_edit_nor_delete(console, page):
    console.tenant = "default"
    console.open("/tasks/shop:export")
    console.sees("Run now")
    expect(page.locator("main .button").filter(has_text=re.compile("Edit|Delete"))).to_have_count(0)
    console.visit("/tasks/shop:export/edit")
    console.sees("A job cannot be edited")


def test_a_missed_stretch_offers_a_backfill_and_no_retry(page, receiver, tmp_path):
    store = SqliteStore(tmp_path / "onbeat.db", durable=False)
    yesterday = World(store, list, tmp_path, now=datetime.now(UTC) - timedelta(days=1))
    yesterday.register("gappy", trigger={"every": "1m"}, target={"url": receiver.url()}, misfire="skip")
    store.close()
    with Server(tmp_path) as server:
        console = Console(page, server, receiver)
        console.tenant = "default"
        stretch = eventually(lambda: [r for r in console.call("GET", "/runs?state=missed")["items"] if r["slots"] > 1])
        console.open(f"/runs/{stretch[0]['id']}")
        console.sees("backfill them")
        expect(page.get_by_role("button", name="Retry")).to_have_count(0)
        page.close()


def test_long_names_push_no_button_out_of_view(console, page, receiver):
    name, other = "n" * 128, "w" * 128
    console.call("PUT", f"/throttles/{name}", {"limit": 1, "per": "1s"})
    console.call("PUT", f"/secrets/{name[:64]}", {"value": "anything"})
    console.call(
        "POST",
        f"/tenants/{console.tenant}/keys",
        {"role": "agent", "queues": [name[:64], other[:64]], "description": name},
    )
    console.failure(name)
    console.task(other, trigger={"after": [name]}, mutex=[name], target={"url": receiver.hang("/long")})
    for key in (name, other):
        console.call("POST", f"/tasks/{other}/trigger", {"key": key})
    console.call("PUT", f"/tasks/{other}/delayed/{name}", {"at": "2030-01-01T00:00:00Z"})
    console.call("POST", f"/pipelines/{name}/trigger")
    console.open("/")
    paths = ["/", "/tasks", "/runs", "/dead-letters", "/pools", "/keys", "/secrets", f"/pipelines/{other}"]
    hidden = {}
    for path in [*paths, f"/tasks/{other}", f"/tasks/{other}/delayed", f"/runs?task={name}", "/pipelines"]:
        console.visit(path)
        console.sees(re.compile("n{64}|w{64}"))
        hidden[path] = page.evaluate("""() => [...document.querySelectorAll("main .button")].filter((button) => {
            const edge = (button.closest(".scroller") ?? document.documentElement).getBoundingClientRect().right;
            return button.getBoundingClientRect().right > edge;
        }).length""")
    receiver.release("/long")
    assert [path[:20] for path, count in hidden.items() if count] == []


def test_a_page_that_was_opened_during_an_outage_recovers_by_itself(console, page, refusals):
    refusals.add("ERR_FAILED")
    run = console.failure("outage")
    console.open("/")
    for path, text in (
        (f"/runs/{run}", "out of paper"),
        ("/tasks/outage/edit", "Edit outage"),
        ("/plugins/exports", "The latest ten"),
    ):
        page.route("**/*", lambda route: route.fallback() if "/console/" in route.request.url else route.abort())
        console.visit(path)
        console.sees("The console keeps trying")
        page.unroute_all()
        console.sees(text)
