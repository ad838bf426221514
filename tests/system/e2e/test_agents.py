"""Real agents against a real server, both of which get killed."""

import os
import signal
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.agent import running_agent
from tests.support.server import Server, eventually

# Writes the id of a child in its process group, and waits for it.
SLEEPER = "sleep 300 & echo $! > pid; echo begun; wait"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "data") as started:
        started.key = started.call("POST", "/tenants/default/keys", {"role": "agent", "queues": ["db"]})["key"]
        yield started


@pytest.fixture
def agent(server, tmp_path):
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(
            running_agent(server.url, server.key, "--queue", "db", *(flags or ("--allow", "*")), home=tmp_path)
        )


def begin(server, command, name="a", **fields):
    target = {"agent": "db", "command": command}
    server.call("POST", "/tasks", {"name": name, "target": target, "retry": {"max_attempts": 1}} | fields)
    return server.call("POST", f"/tasks/{name}/trigger")["id"]


def ended(server, run):
    return eventually(lambda: (found := server.call("GET", f"/runs/{run}"))["finished_at"] and found)


def logged(server, run):
    return [line["message"] for line in server.items(f"/runs/{run}/logs") if line["source"] != "onbeat"]


def sleeper(server, tmp_path, **fields):
    """Returns the run, and a function that says whether the command's child has gone."""
    run = begin(server, SLEEPER, **fields)
    eventually(lambda: logged(server, run) == ["begun"])
    status = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/stat")

    def gone():
        try:
            return " Z " in status.read_text()
        except OSError:
            return True

    return run, gone


def come_back(server):
    server.start("--port", server.url.rpartition(":")[2])


def test_a_command_runs_only_if_the_host_allows_it_and_never_sees_the_key(server, agent, tmp_path):
    agent("--allow", "printenv", "--allow", "ls *")
    runs = [
        begin(server, command, f"t{n}") for n, command in enumerate(["printenv", "ls /no-such", "ls a; touch made"])
    ]
    good, bad, refused = (ended(server, run) for run in runs)
    assert (good["state"], f"ONBEAT_IDEMPOTENCY_KEY={good['idempotency_key']}" in logged(server, runs[0])) == (
        "succeeded",
        True,
    )
    assert not [line for line in logged(server, runs[0]) if line.startswith("ONBEAT_TOKEN")]
    assert bad["error"].startswith("the command exited with code 2: ls:")
    assert refused["error"].endswith("does not allow this command: it matches no --allow")
    assert not (tmp_path / "made").exists()


def test_any_bytes_and_any_amount_of_output_leave_the_run_sound(server, agent):
    agent()
    run = begin(server, "head -c 3000000 /dev/zero | fold -b -w 7000; head -c 200000 /dev/urandom >&2; seq 20000")
    assert (ended(server, run)["state"], len(logged(server, run))) == ("succeeded", 10_001)


def test_a_cancel_a_timeout_and_the_agent_s_death_each_end_the_process_group(server, agent, tmp_path):
    process = agent()
    run, gone = sleeper(server, tmp_path, lease="6s")
    server.call("POST", f"/runs/{run}/cancel")
    assert (ended(server, run)["state"], eventually(gone)) == ("cancelled", True)
    run, gone = sleeper(server, tmp_path, timeout="2s")
    assert (ended(server, run)["attempts"][0]["outcome"], eventually(gone)) == ("timed_out", True)
    run, gone = sleeper(server, tmp_path, lease="3s")
    process.kill()
    assert (eventually(gone), ended(server, run)["attempts"][0]["outcome"]) == (True, "lost")


def test_a_command_outlasts_a_server_that_is_down_for_longer_than_its_lease(server, agent, tmp_path):
    process = agent()
    run = begin(server, "echo before; until [ -e go ]; do sleep 0.1; done; sleep 4; seq 3000; touch done", lease="3s")
    eventually(lambda: logged(server, run))
    server.kill()
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)
    come_back(server)
    assert (ended(server, run)["state"], logged(server, run)) == ("succeeded", ["before", *map(str, range(1, 3001))])
    eventually(lambda: process.said().count("is serving") == 2)


def test_a_command_is_stopped_when_a_server_that_may_be_up_cannot_be_heard(server, agent, tmp_path):
    agent()
    _, gone = sleeper(server, tmp_path, lease="3s")
    os.kill(server.process.pid, signal.SIGSTOP)
    assert eventually(gone)


def test_sigterm_drains_and_a_second_signal_stops_the_commands(server, agent, tmp_path):
    process = agent()
    first = begin(server, "echo begun; until [ -e go ]; do sleep 0.1; done", "first")
    second, gone = sleeper(server, tmp_path)
    process.terminate()
    eventually(lambda: "Waiting for 2 commands" in process.said())
    later = begin(server, "true", "later")
    (tmp_path / "go").touch()
    assert ended(server, first)["state"] == "succeeded"
    eventually(lambda: "draining" in server.cli("agents").stdout)
    process.terminate()
    assert (process.wait(30), eventually(gone), ended(server, second)["attempts"][0]["outcome"]) == (0, True, "lost")
    assert (server.call("GET", f"/runs/{later}")["attempt"], server.items("/agents")) == (0, [])


def test_an_agent_that_is_refused_says_why_and_exits(agent):
    process = agent("--queue", "web", "--allow", "true")
    assert (process.wait(30), "not for the queue web" in process.said()) == (1, True)


def test_three_agents_run_300_commands_while_one_of_them_and_then_the_server_are_killed(server, agent, tmp_path):
    agents = [agent("--allow", "*", "--name", name) for name in "abc"]
    # The shell's parent is the agent. The first commands wait, so that each agent holds some when one is killed.
    command = "echo $ONBEAT_RUN_ID $ONBEAT_ATTEMPT $ONBEAT_IDEMPOTENCY_KEY $PPID >> ran; "
    command += "until [ -e go ]; do sleep 0.2; done; sleep 0.1"
    task = {"name": "a", "target": {"agent": "db", "command": command}, "lease": "8s", "retry": {"backoff": "0s"}}
    server.call("POST", "/tasks", task)
    server.call("POST", "/tasks/a/delayed", {"put": [{"key": str(n), "delay": "0s"} for n in range(300)]})
    (record := tmp_path / "ran").touch()

    def ran():
        return [line.split() for line in record.read_text().splitlines()]

    eventually(lambda: len(ran()) == 12)
    agents[0].kill()
    agents[0].wait()
    (tmp_path / "go").touch()
    eventually(lambda: len(ran()) >= 100, 90)
    server.kill()
    assert len(ran()) < 300
    come_back(server)
    runs = eventually(lambda: len(found := server.items("/runs?state=succeeded")) == 300 and found, 120)

    starts = defaultdict(list)
    for run, attempt, key, pid in ran():
        starts[run].append((int(attempt), key, f"agent:{'abc'[[each.pid for each in agents].index(int(pid))]}"))
    # Each recorded attempt began exactly once, on the agent that the server names, with the run's one key.
    for run in runs:
        assert starts[run["id"]] == [
            (each["number"], run["idempotency_key"], each["owner"]) for each in run["attempts"]
        ]
    repeated = [run["attempts"][0] for run in runs if run["attempt"] > 1]
    assert [(each["owner"], each["outcome"]) for each in repeated] == [("agent:a", "lost")] * 4
