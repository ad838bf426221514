"""With `key`, overlap, mutexes and the queue's limit apply to each value by itself."""

import pytest

from onbeat.engine.core.reader import Reader
from onbeat.model.pool import Pool
from tests.engine import acts
from tests.engine.customers.shop import SALES, ask, fields_at_fault, rows, send, started
from tests.support.world import HANG


@pytest.mark.parametrize(("overlap", "second"), [("queue", "waiting"), ("skip", "skipped")])
def test_one_customer_s_run_holds_up_only_that_customer(world, overlap, second):
    world.register("sync", overlap=overlap, **SALES)
    world.targets.behave("sync", HANG)
    send(world, "ada", "ada", 7, None)
    assert [(run.key_value, run.state) for run in world.runs("sync")] == [
        ("ada", "running"),
        ("ada", second),
        ("7", "running"),
        (None, "running"),
    ]
    assert [flight.call.payload["key"] for flight in world.targets.flights] == ["ada", "7", None]


def test_a_key_s_runs_start_in_order_with_rising_fences_and_leave_nothing_behind(any_world):
    world = any_world
    world.register("sync", overlap="queue", **SALES)
    world.targets.behave("sync", takes="5s")
    send(world, "ada", "ada", "ada")
    world.run_for("15s")
    send(world, "ada")
    world.run_for("6s")
    runs, flights = world.runs("sync"), world.targets.flights
    assert [flight.call.run_id for flight in flights] == [run.id for run in runs]
    assert [flight.at for flight in flights[:3]] == [acts.at("0s"), acts.at("5s"), acts.at("10s")]
    assert [flight.call.payload["fence"] for flight in flights] == [1, 2, 3, 4]
    assert Reader(world.engine.store).get(Pool, Pool.key_of("default", runs[0].turn)) is None


@pytest.mark.parametrize("value", [["a"], {"a": 1}, "x" * 257])
def test_a_value_that_cannot_be_a_key_skips_an_event_and_refuses_a_trigger(world, value):
    world.register("sync", **SALES)
    world.register("manual", key="params.customer")
    send(world, value)
    assert world.runs("sync")[0].reason.startswith("it has no usable key: event.detail.customer")
    refused = world.request("POST", "/tasks/manual/trigger", {"params": {"customer": value}})
    assert (refused.status, refused.json["errors"][0]["field"], world.runs("manual")) == (422, "params.customer", [])


BY_PARAM = {"key": "params.customer", "overlap": "queue"}


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"key": "tenant"}, "key"),
        ({"key": "upstream.a.result"}, "key"),
        ({"key": "customer"}, "key"),
        ({"throttle": "unknown"}, "throttle"),
        ({"throttle": {"limit": 0, "per": "1s"}}, "throttle.limit"),
        ({"throttle": {"limit": 1, "per": "1ms"}}, "throttle.per"),
        ({"max_queued": -1}, "max_queued"),
        ({"trigger": SALES["trigger"] | {"cancel_on": {"source": ["shop"]}}}, "trigger.cancel_on"),
        ({"trigger": SALES["trigger"] | {"delay": "4000d"}}, "trigger.delay"),
        ({"trigger": {"every": "1h", "delay": "1m"}}, "trigger.delay"),
        ({"trigger": {"every": "90m", "local_time": True, "start_at": "2030-01-01T09:00:00Z"}}, "trigger.every"),
        ({"delete_when_finished": True}, "delete_when_finished"),
    ],
)
def test_a_bad_task_is_refused_with_its_field(world, fields, field):
    reply = world.request("POST", "/tasks", {"name": "sync", "target": {"url": "https://target.example"}, **fields})

    assert fields_at_fault(reply) == [field]
    assert acts.stored_task(world, "sync") is None


def test_a_keyed_mutex_is_shared_between_tasks_value_by_value(world):
    for name in ("sync", "invoice"):
        world.register(name, mutex=["customer:{key}"], **BY_PARAM)
    world.register("audit", mutex=["customer:a"])
    world.targets.behave("sync", takes="10s")
    ask(world, "sync", "a")
    blocked, free, plain = ask(world, "invoice", "a"), ask(world, "invoice", "b"), acts.trigger(world, "audit")

    assert (blocked.state, free.state, plain.state) == ("waiting", "succeeded", "waiting")
    assert "mutex customer:a, held by sync run" in blocked.reason
    world.run_for("11s")
    assert acts.called(world) == ["sync", "invoice", "invoice", "audit"]


def test_a_run_that_waits_for_its_key_reserves_nothing_that_other_keys_need(world):
    world.tenant("default", pools={"db": 1}, max_concurrent_runs=2, allowed_targets=["*"])
    world.register("holder", mutex=["customer:{key}"], **BY_PARAM)
    world.register("sync", mutex=["customer:{key}"], resources={"db": 1}, **BY_PARAM)
    world.targets.behave("holder", HANG)
    ask(world, "holder", "a")
    ask(world, "sync", "a", times=3)

    assert ask(world, "sync", "b").state == "succeeded"


@pytest.mark.parametrize("shared", [{"resources": {"db": 1}}, {"mutex": ["db"]}, {"throttle": "partner"}])
@pytest.mark.parametrize("overlap", ["queue", "allow"])
def test_one_customer_s_backlog_delays_no_other(world, shared, overlap):
    world.tenant("default", pools={"db": 1}, allowed_targets=["*"], runs_per_minute=None)
    world.request("PUT", "/throttles/partner", {"limit": 1, "per": "1s"})
    world.register("sync", **BY_PARAM | {"overlap": overlap} | shared)
    world.targets.behave("sync", takes="1s")
    ask(world, "sync", "big", times=150)
    world.run_for("5s")
    before = len(world.targets.flights)
    ask(world, "sync", "small")
    world.run_for("4s")

    keys = [key for key, _ in started(world)]
    assert keys.index("small") <= before + 1
    own = [flight.call.run_id for flight in world.targets.flights if flight.call.payload["key"] == "big"]
    assert own == [run.id for run in world.runs("sync")][: len(own)]


def test_a_key_s_backlog_is_bounded_and_each_run_beyond_it_is_recorded(world):
    world.register("sync", overlap="queue", max_queued=2, **SALES)
    world.targets.behave("sync", takes="1m")
    send(world, *"aaaaa", "b", "b")

    assert world.states("sync") == ["running", "waiting", "waiting", "skipped", "skipped", "running", "waiting"]
    assert world.runs("sync")[3].reason == "2 runs of its key were waiting already (max_queued)"
    world.run_for("1m")
    send(world, "a", "a")
    assert world.states("sync")[-2:] == ["waiting", "skipped"]


def test_runs_are_listed_by_key_and_the_busiest_keys_come_first(world):
    world.register("sync", **BY_PARAM)
    world.targets.behave("sync", HANG)
    for customer, times in (("a", 3), ("a/b c", 6), ("idle", 1)):
        ask(world, "sync", customer, times)

    assert [run["key"] for run in world.request("GET", "/runs", key="a").json["items"]] == ["a"] * 3
    busiest = world.request("GET", "/pools/keys").json
    assert [(each["key"], each["waiting"]) for each in busiest["items"]] == [("a/b c", 5), ("a", 2)]
    assert (busiest["more"], world.request("GET", "/pools/keys", limit=1).json["more"]) == (False, True)


def test_keys_that_have_run_leave_no_row_but_their_runs(world, tmp_path):
    """`make bench ARGS=keys` does the same with 100,000."""
    own = {"mutex": ["customer:{key}"], "throttle": {"limit": 1, "per": "1s"}, "max_queued": 5}
    world.register("sync", **BY_PARAM, **own)

    def others_after(customers):
        for customer in customers:
            ask(world, "sync", customer, times=2)
            world.request("PUT", f"/tasks/sync/delayed/{customer}", {"delay": "1s"})
        world.run_for("1m")
        # Fences and the count of delayed runs are each spread over a fixed number of rows.
        # Roll-ups go by the tenant and the hour.
        fixed = ("run#", "audit#", "fence#", "rollup")
        return {row for row in rows(tmp_path) if not row[0].startswith(fixed) and not row[1].startswith("delayed#")}

    assert others_after(["first"]) == others_after(f"c{number}" for number in range(40))
    assert world.states("sync") == ["succeeded"] * 123
