"""The commands change what the operator saw and meant."""

import io

import pytest

from onbeat.cli import output
from onbeat.cli.commands import tenants
from tests.cli.test_apply import names, write
from tests.support.receiver import Reply
from tests.support.server import Server, eventually


def test_a_pause_outlasts_a_shorter_one_and_a_prune(onbeat):
    owner = ("--owner", "repo", "--prune")
    onbeat("apply", write("t.yaml", "a", "b"), *owner)
    onbeat("pause", "a", "--reason", "incident")
    shorter = onbeat("pause", "a", "--for", "1h")
    assert (shorter.out, "already paused until it is resumed" in shorter.err) == ("paused a\n", True)
    onbeat("apply", write("t.yaml", "b"), *owner)
    assert "was paused when it was removed" in onbeat("apply", write("t.yaml", "a", "b"), *owner).err
    assert onbeat("tasks", "show", "a", "--json").json["pause"]["reason"] == "incident"
    assert "paused a until" in onbeat("pause", "a", "--for", "1h", "--replace").out


def test_a_job_s_pause_outlasts_a_start_without_its_plugin(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from onbeat.sdk import Jobs\njobs = Jobs()\njobs.add_job(lambda ctx: 1, 'shop:export', every='1h')"
    )
    data, plugin = tmp_path / "data", ("--jobs", "shop:jobs")
    with Server(data, *plugin, cwd=tmp_path) as server:
        server.call("PUT", "/tasks/shop:export/pause", {"reason": "incident"})
    with Server(data) as server:
        assert server.request("GET", "/tasks/shop:export").status == 404
    with Server(data, *plugin, cwd=tmp_path) as server:
        assert server.call("GET", "/tasks/shop:export")["pause"]["reason"] == "incident"


def test_strict_makes_a_warning_fail_and_changes_nothing(onbeat):
    write("t.yaml", "a", trigger={"after": "nobody"})
    for flags in ([], ["--dry-run"]):
        refused = onbeat("apply", "t.yaml", "--strict", *flags, code=1).err
        assert "t.yaml:1: a: There is no task nobody" in refused
        assert "Found 1 warning, which --strict refuses. Nothing was changed." in refused
    assert names(onbeat) == []
    onbeat("apply", write("t.yaml", "a"), "--strict")
    assert names(onbeat) == ["a"]


def test_a_viewer_s_key_can_review_files_but_not_apply_them(onbeat, api, tenant, shared_server, monkeypatch):
    onbeat("apply", write("t.yaml", "a", params={"token": "first-secret"}))
    monkeypatch.setenv("ONBEAT_URL", shared_server.url)
    monkeypatch.setenv("ONBEAT_TOKEN", api("POST", f"/tenants/{tenant}/keys", {"role": "viewer"})["key"])
    review = onbeat("apply", "--dry-run", write("t.yaml", "a", timeout="9m", params={"token": "other-secret"}), code=2)
    assert review.out == "update a (timeout)\n- timeout: 5m\n+ timeout: 9m\n1 to update.\n"
    assert "Secret values were not compared" in review.err
    assert "needs the role admin" in onbeat("apply", "t.yaml", code=1).err


def test_repeating_work_that_succeeded_is_asked_of_a_person_and_told_to_a_script(
    onbeat, add_task, receiver, monkeypatch
):
    add_task("a")
    run = onbeat("trigger", "a", "--wait", "--json").json["id"]
    assert "will do its work a second time" in onbeat("retry", run, "--wait").err
    assert "second time" not in onbeat("retry", run, "--wait", "--yes").err
    monkeypatch.setattr("onbeat.cli.commands.retry._is_interactive", lambda: True)
    assert "Nothing was retried" in onbeat("retry", run, stdin="n\n", code=1).err
    assert len(receiver.requests("/a")) == 3
    onbeat("retry", run, "--wait", stdin="y\n")
    assert len(receiver.requests("/a")) == 4


def test_a_bulk_action_says_why_it_passed_a_run_over(onbeat, add_task, api, receiver):
    add_task("Sync-orders", retry={"max_attempts": 1})
    add_task("quiet")
    receiver.answer("/Sync-orders", Reply(500))
    run = onbeat("trigger", "Sync-orders", "--wait", "--json", code=3).json["id"]
    eventually(lambda: api("GET", "/runs/failing")["tasks"])
    for flags in (["--failing"], ["--search", "C-ORD"]):
        assert [task["name"] for task in onbeat("tasks", "--json", *flags).json] == ["Sync-orders"]
    onbeat("tasks", "delete", "Sync-orders")
    done = onbeat("retry", "--state", "failed")
    assert done.out == "Retried 0 runs, of 1 that matched.\n"
    assert done.err == "Passed over: The task Sync-orders has been deleted.\n"
    onbeat("dismiss", run)
    assert [len(onbeat("runs", "--state", "failed", "--json", *more).json) for more in ([], ["--with-dismissed"])] == [
        0,
        1,
    ]


def test_adding_a_pool_does_not_undo_a_change_made_meanwhile(onbeat, tenant, shared_server, monkeypatch):
    read = tenants._present

    def overtaken(client, path):
        present = read(client, path)
        shared_server.call("PUT", path, {"pools": {"theirs": 1}})
        return present

    monkeypatch.setattr(tenants, "_present", overtaken)
    assert "changed since it was read" in onbeat("tenants", "set", tenant, "--pool", "ours=2", code=1).err
    assert shared_server.call("GET", f"/tenants/{tenant}")["pools"] == {"theirs": 1}


@pytest.mark.parametrize(
    ("terminal", "printed"),
    [(False, "red hidden \\x1b[2J\n"), (True, "\x1b[1;31mred\x1b[0m hidden \\x1b[2J\x1b[0m\n")],
)
def test_a_log_s_colours_are_shown_in_a_terminal_and_no_other_code_is(monkeypatch, terminal, printed):
    monkeypatch.setattr("sys.stdout", stream := io.StringIO())
    monkeypatch.setattr(output, "_in_colour", lambda _: terminal)
    output.say_coloured("\ufffd[1;31mred\ufffd[0m \ufffd[8mhidden \x1b[2J")
    assert stream.getvalue() == printed
