"""The editor changes what was edited and nothing else, and loses nothing that was typed."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

URL = "https://api.example/run"
_scalars = st.sampled_from(
    [None, True, 0, -0.0, 1.0, 2.5, 1e21, 1e-7, 12345678901234567890, "", " padded ", "007", "é\u2028😀", "a\r\nb"]
)
_keys = st.sampled_from(["b", "a", "10", "2", "__proto__", "password", "x y"])
_json = st.recursive(
    _scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=3), max_leaves=5
)


def some(required=None, **optional):
    def drawn(fields):
        return {name: v if isinstance(v, st.SearchStrategy) else st.sampled_from(v) for name, v in fields.items()}

    return st.fixed_dictionaries(drawn(required or {}), optional=drawn(optional))


_triggers = st.one_of(
    st.none(),
    some({"cron": ["0 3 1 1 *", "cron(0 9 1 JAN ? *)"]}, timezone=["Asia/Tokyo"], exclude=[{"dates": ["2040-01-01"]}]),
    some({"every": ["36h"], "start_at": ["2090-01-01T00:00:00.25+05:30"]}),
    some({"at": ["2090-01-01T09:00:00"], "timezone": ["Europe/Berlin"]}),
    some({"event": [{"detail": {"n": [1.0, None, {"numeric": [">", 2.0]}]}}]}, debounce=[{"window": "30s"}]),
    some({"after": [["a"], ["a", "b"]]}, join=[{"per": "day", "on_timeout": "run"}]),
)
_values = st.sampled_from(["plain", " padded", {"secret": "kept"}])
_targets = st.one_of(
    some(
        {"url": [URL, f"{URL}?token=in-the-url"]},
        method=["PUT"],
        headers=st.dictionaries(
            st.sampled_from(["X-Api-Key", "X-Team"]), st.sampled_from(["plain", {"secret": "kept"}])
        ),
        query=[{"n": 1.0, "on": True, "key": "hidden"}],
        auth=[{"basic": {"username": "ops", "password": "written"}}],
        input=_json,
    ),
    some(
        {"agent": ["db"], "command": [["ls", "-l"], "a\n b "]}, env=st.dictionaries(st.just("A"), _values), stdin=[""]
    ),
)
_tasks = some(
    {"trigger": _triggers, "target": _targets, "params": st.dictionaries(_keys, _json, min_size=1, max_size=4)},
    sla=["batch", {"finish_within": None}, {"class": "critical", "finish_within": None}],
    labels=[{"b": "x=y, z", "10": "", "2": " "}],
    description=["", "two\nlines"],
    throttle=[{"limit": 3, "per": "90s"}],
    on_failure=[{"alert_after": 2}],
)
# A control, what is typed into it, and the field that then holds the value.
_edits = st.sampled_from(
    [
        ("Timeout", "7m", ["timeout"], "7m"),
        ("Attempts", "9", ["retry", "max_attempts"], 9),
        ("Description", "changed", ["description"], "changed"),
        ("Start within", "11m", ["sla", "start_within"], "11m"),
        ("Mutexes", "m", ["mutex"], ["m"]),
        ("Params", '{"x": 1.0, "y": null}', ["params"], {"x": 1.0, "y": None}),
    ]
)


def stored(console, name):
    """The task's row in the database, which has its secrets and its numbers as they are sent."""
    with closing(sqlite3.connect(f"file:{console.server.folder}/onbeat.db?mode=ro", uri=True)) as database:
        (body,) = database.execute(
            "SELECT body FROM items WHERE pk = ? AND sk = ?", (f"task#{console.tenant}", name)
        ).fetchone()
    return json.loads(body)["doc"]["document"]


def save(console):
    with console.page.expect_response(lambda reply: reply.request.method == "PATCH") as saved:
        console.press("Save changes")
    assert saved.value.ok, saved.value.text()
    console.sees("Settings")


def test_changing_one_field_of_any_task_leaves_every_other_byte(console):
    console.open("/tasks")
    numbers = count()

    @settings(
        max_examples=25,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(_tasks, _edits)
    def check(task, edit):
        label, typed, (*outer, field), value = edit
        name, tenant = f"generated-{next(numbers)}", f"/tenants/{console.tenant}"
        console.call("PUT", tenant, {"defaults": {}})
        console.task(name, **task)
        # They must not seep into a task that was made before them.
        console.call("PUT", tenant, {"defaults": {"sla": {"finish_within": "1h"}, "on_failure": {"pause_after": 5}}})
        expected = stored(console, name)
        (expected[outer[0]] if outer else expected)[field] = value
        console.visit(f"/tasks/{name}/edit")
        console.fill(**{label: typed})
        save(console)
        assert json.dumps(stored(console, name)) == json.dumps(expected)

    check()


def test_removing_a_list_s_first_entry_sends_the_next_with_its_own_password(console, page, receiver):
    logins = [{"user": "ann", "password": "first-secret"}, {"user": "bob", "password": "second-secret"}]
    console.task("logins", params={"logins": logins})
    console.open("/tasks/logins/edit")
    console.fill(Params='{"logins": [{"user": "bob", "password": "[redacted]"}]}')
    save(console)
    console.press("Run now")
    assert receiver.wait_for_requests("/logins")[0].json["params"] == {"logins": logins[1:]}


def test_an_sla_class_brings_its_deadlines_and_an_event_trigger_stops_skipping(console, page, refusals):
    refusals.add(422)
    console.task("switched", trigger={"cron": "0 3 1 1 *", "on_gap": "skip"}, sla="critical")
    console.open("/tasks/switched/edit")
    page.get_by_label("SLA class").select_option("batch")
    page.get_by_label("Trigger").select_option("On an event")
    console.fill(Event_pattern='{"source": ["shop"]}')
    expect(page.get_by_label("Overlap")).to_have_value("allow")
    save(console)
    after = console.call("GET", "/tasks/switched")
    assert (after["sla"], after["overlap"]) == (console.task("fresh", sla="batch")["sla"], "allow")


@pytest.mark.parametrize(("written", "label"), [('{"timeout": "9m"}', "Timeout"), ('{"sla": "batch"}', "SLA class")])
def test_a_value_under_more_settings_does_not_lose_to_a_control(console, page, written, label):
    console.task("doubled")
    console.open("/tasks/doubled/edit")
    page.get_by_text("More settings").click()
    console.fill(Other_fields=written)
    console.press("Save changes")
    console.sees(f"has its own control, “{label}”", "form [role=alert]")
    assert console.call("GET", "/tasks/doubled")["revision"] == 1


def add_row(page, noun, name, value, kind=None):
    page.get_by_role("button", name=f"Add a {noun.lower()}").click()
    page.get_by_label(f"{noun} name").last.fill(name)
    page.get_by_label(f"{noun} value", exact=True).last.fill(value)
    if kind:
        page.get_by_label(f"{noun} value: kind").last.select_option(kind)


def test_a_request_with_secrets_and_pools_is_made_from_the_controls_alone(console, page, receiver, refusals):
    refusals.add(422)
    console.call("PUT", f"/tenants/{console.tenant}", {"pools": {"gpu": 4}})
    console.call("PUT", "/secrets/partner", {"value": "s3cret-value"})
    console.open("/new-task")
    page.get_by_label("Trigger").select_option("Once")
    console.fill(Name="built", URL=receiver.url("/built"), At="2090-07-01T09:00", Time_zone="Europe/Berlin")
    console.fill(Throttle="10/1s")
    page.get_by_label("Method").select_option("PUT")
    add_row(page, "Header", "X-Key", "partner", "Secret")
    add_row(page, "Parameter", "id", "007")
    add_row(page, "Pool", "gpu", "2")
    page.get_by_label("Authentication").select_option("basic")
    console.fill(User_name="ops", Password="partner")
    page.get_by_label("Password: kind").select_option("Secret")
    console.press("Create task")
    console.press("Run now")
    (call,) = receiver.wait_for_requests("/built")
    assert (call.method, call.query, call.headers["X-Key"]) == ("PUT", "id=007", "s3cret-value")
    assert call.headers["Authorization"] == f"Basic {b64encode(b'ops:s3cret-value').decode()}"
    task = console.call("GET", "/tasks/built")
    assert (task["next_run_at"], task["resources"]) == ("2090-07-01T07:00:00Z", {"gpu": 2})
    assert task["throttle"] == {"limit": 10, "per": "1s"}

    console.visit("/tasks/built/edit")
    page.get_by_label("Target type").select_option("agent")
    console.fill(Command="true", **{"Agents' queue": "db"})
    save(console)
    assert "headers" not in console.call("GET", "/tasks/built")["target"]


def test_a_draft_outlasts_navigation_the_utc_switch_and_a_reload_until_it_is_discarded(console, page):
    console.task("drafted")
    console.open("/tasks/drafted/edit")
    console.fill(Timeout="7m")
    add_row(page, "Header", "X-Team", "data")
    for leave in (
        lambda: page.get_by_label("Show times in").select_option("UTC"),
        lambda: (console.visit("/runs"), page.go_back()),
        page.reload,
    ):
        form = page.locator("form").element_handle()
        leave()
        if leave != page.reload:
            form.wait_for_element_state("hidden")
        console.sees("Your unsaved changes are back")
        expect(page.get_by_label("Timeout")).to_have_value("7m")
        expect(page.get_by_label("Header value", exact=True)).to_have_value("data")
    console.press("Discard my changes")
    expect(page.get_by_label("Timeout")).to_have_value("5m")
    expect(page.get_by_label("Header name")).to_have_count(0)


def test_a_stale_save_is_refused_and_the_draft_is_laid_over_the_colleague_s_version(console, colleague, page, refusals):
    refusals.add(412)
    console.task("shared")
    for user in (console, colleague):
        user.open("/tasks/shared/edit")
    console.fill(Timeout="7m", Priority="3")
    colleague.fill(Timeout="8m", Description="theirs")
    save(colleague)
    console.press("Save changes")
    console.sees("Saving replaces the newer Timeout.")
    assert console.call("GET", "/tasks/shared")["timeout"] == "8m"
    save(console)
    after = console.call("GET", "/tasks/shared")
    assert (after["timeout"], after["priority"], after["description"]) == ("7m", 3, "theirs")


def test_an_open_editor_does_not_overwrite_a_task_that_was_made_again(console, refusals):
    refusals.update((404, 412))
    console.task("reborn")
    console.open("/tasks/reborn/edit")
    console.fill(Timeout="7m")
    console.call("DELETE", "/tasks/reborn")
    console.press("Save changes")
    console.sees("This task has been deleted. Nothing was saved.")
    made = console.task("reborn", description="another")
    console.press("Save changes")
    console.sees("deleted and made again")
    assert console.call("GET", "/tasks/reborn")["revision"] == made["revision"]


def test_of_two_people_who_create_one_name_the_second_is_refused(console, colleague, refusals):
    refusals.update((412, 422))
    for user, url in ((console, f"{URL}/1"), (colleague, f"{URL}/2")):
        user.open("/new-task")
        user.page.get_by_label("Trigger").select_option("manual")
        user.fill(Name="wanted", URL=url)
    console.press("Create task")
    console.sees("Settings")
    colleague.press("Create task")
    colleague.sees("exists already")
    assert console.call("GET", "/tasks/wanted")["target"]["url"] == f"{URL}/1"
