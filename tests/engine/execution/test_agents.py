"""Agents as the server sees them: who gets which run, and what holds while a command waits or runs."""

from datetime import timedelta

import pytest

from onbeat.engine.background import sweep
from tests.engine.acts import (
    a_second_apart,
    cancel,
    delete,
    finish,
    fresh,
    hang,
    outcomes,
    pause,
    pool,
    resume,
    trigger,
)
from tests.support.world import reconcile

ON_DB = {"agent": "db", "command": "backup"}


class Agent:
    def __init__(self, world, name="one", queues=("db",), tenant="default"):
        self.world, self.name, self.queues = world, name, list(queues)
        self.key = world.request("POST", f"/tenants/{tenant}/keys", {"role": "agent", "queues": self.queues}).json[
            "key"
        ]

    def ask(self, **body):
        return self.world.request("POST", f"/agents/{self.name}/claim", {"queues": self.queues} | body, token=self.key)

    def take(self, concurrency=5):
        """Claims, and confirms what it got."""
        given = self.ask(concurrency=concurrency).json["attempts"]
        assert [self.tell(each, "heartbeat").status for each in given] == [200] * len(given)
        return given

    def tell(self, given, what, **body):
        reply = self.world.request(
            "POST", f"/callbacks/{given['tenant']}/{given['run_id']}/{what}", body, token=given["token"]
        )
        self.world.settle()
        return reply


@pytest.fixture
def agent(world):
    return Agent(world)


def due(world, name="a", **fields):
    world.register(name, **{"target": ON_DB} | fields)
    return trigger(world, name)


def alerts(world):
    return [each["subject"] for each in world.request("GET", "/alerts", state="open", kind="no_agent").json["items"]]


def test_a_run_waits_without_an_attempt_until_an_agent_claims_it(any_world):
    world = any_world
    world.engine.secrets.put("default", "db", "the-password")
    run = due(world, target=ON_DB | {"env": {"PGPASSWORD": {"secret": "db"}}}, timeout="2h")
    world.run_for("3m")
    run = fresh(world, run)
    assert (run.state, run.reason, run.attempt) == ("waiting", "waiting for an agent of the queue db", 0)
    agent = Agent(world)
    (given,) = agent.take()
    assert (given["target"]["env"], given["timeout"], given["payload"]["callback"]) == (
        {"PGPASSWORD": "the-password"},
        7200,
        None,
    )
    assert Agent(world, "two").take() == []
    for lines in (["a the-password"], ["a the-password", "b"]):
        agent.tell(given, "logs", lines=lines, offset=0)
    assert agent.tell(given, "complete", state="succeeded").json["state"] == "succeeded"
    log = [line["message"] for line in world.request("GET", f"/runs/{run.id}/logs").json["items"]]
    assert log[:3] == ["Attempt 1 started on agent:one with fence 1", "a [redacted]", "b"]
    assert world.targets.flights == []


def test_runs_go_by_rank_across_an_agent_s_queues_and_only_to_its_free_places(world):
    for name, queue, priority in a_second_apart(
        world, [("a", "db", 0), ("b", "web", 0), ("c", "db", 5), ("d", "other", 9)]
    ):
        due(world, name, target=ON_DB | {"agent": queue}, priority=priority)
    agent = Agent(world, queues=["db", "web"])
    first = agent.take(2)
    assert agent.ask(concurrency=2, running=[each["run_id"] for each in first]).json["attempts"] == []
    assert agent.ask(draining=True).json["attempts"] == []
    assert [each["task"] for each in first + agent.take()] == ["c", "a", "b"]


def test_a_key_reaches_only_its_own_queues_in_its_own_tenant(world, agent):
    world.tenant("acme")
    due(world)
    assert agent.ask(queues=["db", "web"]).status == 403
    stranger = Agent(world, tenant="acme")
    assert stranger.take() == []
    agent.ask(draining=True)
    assert world.request("DELETE", "/agents/one", token=Agent(world, queues=["web"]).key).status == 403
    for body in ({"role": "agent"}, {"role": "agent", "queues": []}, {"role": "admin", "queues": ["db"]}):
        assert world.request("POST", "/tenants/default/keys", body).json["errors"][0]["field"] == "queues"
    assert world.states("a") == ["waiting"]


def test_a_claim_whose_reply_is_lost_uses_no_attempt_and_its_token_starts_nothing(world, agent):
    run = due(world, retry={"max_attempts": 1}, mutex=["m"])
    (lost,) = agent.ask().json["attempts"]
    world.run_for("20s")
    assert (fresh(world, run).state, fresh(world, run).attempt, pool(world, "mutex:m").holders) == ("waiting", 0, {})
    (given,) = Agent(world, "two").take()
    assert (given["attempt"], agent.tell(lost, "heartbeat").status) == (1, 401)


def test_a_silent_agent_loses_the_attempt_and_the_next_has_the_same_key(world, agent):
    run = due(world)
    (first,) = agent.take()
    world.run_for("2m")
    (second,) = Agent(world, "two").take()
    assert (second["attempt"], second["idempotency_key"]) == (2, first["idempotency_key"])
    assert agent.tell(first, "complete", state="succeeded").status == 409
    assert fresh(world, run).attempts[0].error == "no heartbeat from agent:one for 60s"


def test_a_restart_keeps_the_attempt_and_a_cancel_keeps_the_mutex_until_the_command_has_stopped(world, agent):
    run = due(world, mutex=["m"], timeout="1h")
    (given,) = agent.take()
    world.freeze("5m")
    sweep.recover(world.engine)
    world.run_for("30s")
    assert cancel(world, run).state == "running"
    assert agent.tell(given, "heartbeat").json["cancelled"]
    assert list(pool(world, "mutex:m").holders) == [run.id]
    agent.tell(given, "complete", stopped="cancelled")
    assert (fresh(world, run).state, outcomes(fresh(world, run)), pool(world, "mutex:m").holders) == (
        "cancelled",
        ["cancelled"],
        {},
    )


def test_a_command_is_not_starved_of_a_busy_mutex_but_a_dead_agent_does_not_keep_it(world, agent):
    hang(world, "holder", mutex=["m"])
    world.register("other", mutex=["m"])
    world.freeze("1s")
    agent.ask()
    due(world, mutex=["m"], overlap="queue")
    world.freeze("1s")
    trigger(world, "other")
    finish(world, "holder")
    assert world.states("other") == ["waiting"]
    agent.tell(*agent.take(), "complete")
    assert world.states("other") == ["succeeded"]

    for task in a_second_apart(world, ["holder", "a", "other"]):
        trigger(world, task)
    finish(world, "holder")
    world.run_for("2m")
    assert (world.states("other"), world.states("a")) == (["succeeded"] * 2, ["succeeded", "waiting"])
    assert not any(reconcile(world.engine).values())


def test_a_blocked_run_does_not_hold_up_those_behind_it(world, agent):
    for name, mutex in a_second_apart(world, [("a", ["m"]), ("b", ["m"]), ("c", [])]):
        due(world, name, mutex=mutex)
    first, second = agent.take(1) + agent.take(1)
    assert (first["task"], second["task"], agent.take()) == ("a", "c", [])
    agent.tell(first, "complete")
    assert [each["task"] for each in agent.take()] == ["b"]


def test_keys_and_throttles_apply(world, agent):
    world.register("a", target=ON_DB, key="params.k", overlap="queue")
    world.register("b", target=ON_DB, overlap="allow", throttle={"limit": 2, "per": "1m"})
    for task, key in a_second_apart(world, zip("aaabbb", "xxyzzz", strict=True)):
        trigger(world, task, {"k": key})
    assert [(each["task"], each["payload"]["key"]) for each in agent.take()] == [
        ("a", "x"),
        ("a", "y"),
        ("b", None),
        ("b", None),
    ]
    world.run_for("50s")
    assert agent.take() == []


def test_max_wait_and_the_sla_apply_but_limits_of_zero_are_not_about_agents(world, agent):
    late = due(world, "late", max_wait="2m")
    eager = due(world, "eager", max_wait="0s", max_queued=0)
    world.run_for("3m")
    late = fresh(world, late)
    assert (late.state, late.breaches) == ("missed", ("start",))
    assert late.reason == "gave up after 2m of waiting for an agent of the queue db (max_wait)"
    assert [each["run_id"] for each in agent.take()] == [eager.id]


def test_a_waiting_run_follows_its_task_s_pause_edit_and_deletion(world, agent):
    runs = {name: due(world, name) for name in ("paused", "moved", "rewritten", "deleted")}
    world.losing_hints = True
    pause(world, "paused")
    world.register("moved", target=ON_DB | {"agent": "web"})
    world.register("rewritten")
    delete(world, "deleted")
    world.losing_hints = False
    assert agent.take() == []
    world.settle()
    assert [fresh(world, run).state for run in runs.values()] == ["waiting", "waiting", "succeeded", "cancelled"]
    resume(world, "paused")
    world.settle()
    assert sorted(each["task"] for each in Agent(world, queues=["db", "web"]).take()) == ["moved", "paused"]


def test_a_missing_secret_fails_the_run_by_name(world, agent):
    run = due(world, target=ON_DB | {"env": {"A": {"secret": "gone"}}})
    assert agent.take() == []
    assert (fresh(world, run).state, fresh(world, run).error) == (
        "failed",
        "target.env.A: the secret gone does not exist",
    )


def test_no_agent_fires_for_due_work_and_a_busy_agent_counts_as_alive(world, agent):
    world.register("a", target=ON_DB, overlap="allow", lease="1h", timeout="1h")
    world.run_for("2m")
    assert alerts(world) == []
    _, second = (trigger(world, "a") for _ in a_second_apart(world, "ab"))
    world.run_for("30s")
    assert alerts(world) == ["db"]
    (given,) = agent.take(1)
    for _ in range(12):
        assert alerts(world) == []
        world.run_for(agent.ask(running=[given["run_id"]]).json["ask_again_in"])
    page = world.request("GET", "/agents").json
    assert [(each["name"], each["running"], each["live"]) for each in page["items"]] == [("one", 1, True)]
    assert [(each["name"], each["waiting"], each["live"]) for each in page["queues"]] == [("db", 1, True)]
    world.run_for("2m")
    assert alerts(world) == ["db"]
    cancel(world, second)
    assert alerts(world) == []
    world.freeze("1h")
    assert world.request("GET", "/agents").json == {"items": [], "next_cursor": None, "queues": []}


def test_one_machine_holds_an_idle_agent_s_request_and_lambda_does_not(world, agent):
    began = world.now
    assert agent.ask(wait=10).json == {"attempts": [], "ask_again_in": 0}
    assert world.now - began == timedelta(seconds=10)
    world.api.closing.set()
    # Which is 2 s after a quarter of the minute.
    assert agent.ask(wait=10).json == {"attempts": [], "ask_again_in": 7}
    assert world.now - began == timedelta(seconds=10)


def test_a_tenant_s_agents_and_queues_are_erased_with_it(world):
    world.tenant("acme")
    Agent(world, tenant="acme").ask()
    assert world.request("DELETE", "/tenants/acme").status == 204
    reconcile(world.engine)
    world.tenant("acme")
    page = world.request("GET", "/agents", headers={"Onbeat-Tenant": "acme"}).json
    assert (page["items"], page["queues"]) == ([], [])
