"""Delayed runs that are put, moved and cancelled through the API."""

import pytest

from tests.engine import acts
from tests.engine.customers.shop import counted, delayed, fields_at_fault, pending, put, rows, started, when
from tests.support.faults import run_becoming, writing
from tests.support.world import HANG

# Within a timer's reach, and beyond it.
DISTANCES = pytest.mark.parametrize("due", ["10s", "20m"])


@pytest.fixture(autouse=True)
def remind(request):
    request.getfixturevalue("any_world" if "any_world" in request.fixturenames else "world").register("remind")


def bulk(world, **changes):
    return world.request("POST", "/tasks/remind/delayed", changes)


def test_runs_start_on_time_with_their_key_and_params_and_those_that_fall_together_all_run(any_world):
    world = any_world
    world.targets.behave("remind", takes="5s")
    replies = [put(world, key, due, params={"n": 1}) for key, due in (("c", "6m"), ("a/1", "10s"), ("é b", "10s"))]

    assert [(reply.status, reply.json["key"]) for reply in replies] == [(201, "c"), (201, "a/1"), (201, "é b")]
    assert (pending(world)[-1], pending(world, search="É"), counted(world)) == ("c", ["é b"], 3)
    world.run_for("7m")
    assert sorted(started(world)) == [("a/1", acts.at("10s")), ("c", acts.at("6m")), ("é b", acts.at("10s"))]
    assert world.targets.flights[0].call.payload["params"] == {"n": 1}
    assert (pending(world), counted(world)) == ([], 0)


@DISTANCES
def test_a_cancelled_run_never_starts(world, due):
    run = put(world, "a", due).json
    world.run_for("5s")

    assert [delayed(world, "DELETE", "a").status for _ in range(2)] == [204, 404]
    world.run_for("25m")
    assert (started(world), counted(world)) == ([], 0)
    assert world.request("GET", f"/runs/{run['id']}").json["state"] == "cancelled"


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@pytest.mark.parametrize(("old", "new"), [("10s", "20m"), ("20m", "10s"), ("10s", "20s")])
def test_a_moved_run_starts_only_at_its_new_time(world, method, old, new):
    put(world, "a", old, params={"n": 1})
    world.run_for("5s")

    assert delayed(world, method, "a", {"at": when(new)}).status == 200
    assert counted(world) == 1
    world.run_for("25m")
    assert started(world) == [("a", acts.at(new))]
    assert world.targets.flights[0].call.payload["params"] == ({"n": 1} if method == "PATCH" else {})


@DISTANCES
def test_a_run_that_is_moved_away_and_back_starts_once(world, due):
    for at in (due, "22m", due):
        put(world, "a", at)
        world.run_for("1s")
    world.run_for("25m")

    assert started(world) == [("a", acts.at(due))]


@DISTANCES
def test_runs_that_come_due_during_an_outage_all_start_unless_they_have_expired(world, due):
    put(world, "a", due)
    put(world, "b", due)
    stale = put(world, "stale", due, expires_after="1h").json
    world.settle()
    world.freeze("3d")
    acts.restart(world)
    world.run_for("1m")

    assert sorted(key for key, _ in started(world)) == ["a", "b"]
    missed = world.request("GET", f"/runs/{stale['id']}").json
    assert (missed["state"], missed["reason"]) == ("missed", "it had not started 1h after it was due (expires_after)")


def test_a_repeated_request_makes_no_second_run_before_or_after_it_has_run(world):
    replies = [put(world, "a", "10s"), put(world, "a", "10s")]
    world.run_for("1m")
    replies.append(put(world, "a", "10s"))
    world.run_for("1m")

    assert [reply.status for reply in replies] == [201, 200, 200]
    assert (len({reply.json["id"] for reply in replies}), len(started(world))) == (1, 1)


def test_a_repeated_delay_counts_from_the_first_request_with_that_idempotency_key(world):
    for _ in range(2):
        delayed(world, "PUT", "a", {"delay": "10s"}, headers={"Idempotency-Key": "once"})
        world.run_for("1m")

    assert started(world) == [("a", acts.at("10s"))]


@pytest.mark.parametrize("committed", [True, False])
def test_a_put_whose_reply_from_the_store_is_lost_is_counted_once(world, store, committed):
    store.lose_reply(writing("unstarted#"), committed=committed)

    assert [put(world, "a", "10s").status for _ in range(2)] == [503, 200 if committed else 201]
    assert counted(world) == 1


def test_a_cancel_that_commits_just_before_the_start_wins(world, store):
    put(world, "a", "10s")
    replies = []
    store.before(run_becoming("running"), lambda: replies.append(delayed(world, "DELETE", "a").status))
    world.run_for("1m")

    assert (replies, started(world), world.states("remind")) == ([204], [], ["cancelled"])


def test_a_start_that_commits_just_before_the_cancel_wins(world, store):
    world.targets.behave("remind", HANG)
    put(world, "a", "10s")
    store.before(run_becoming("cancelled"), lambda: world.run_for("10s"))

    assert [delayed(world, method, "a").status for method in ("DELETE", "GET")] == [409, 409]
    assert (len(started(world)), world.states("remind")) == (1, ["running"])


def test_an_edit_keeps_it_a_pause_holds_it_and_it_runs_the_task_as_it_then_stands(world):
    put(world, "a", "1m")
    world.settle()
    world.register("remind", trigger={"cron": "0 0 1 6 *"}, params={"tone": "firm"}, max_wait="1m")
    acts.pause(world, "remind")
    world.run_for("30m")

    assert (started(world), pending(world)) == ([], ["a"])
    acts.resume(world, "remind")
    world.run_for("1s")
    assert [flight.call.payload["params"] for flight in world.targets.flights] == [{"tone": "firm"}]


def test_it_outlasts_max_wait_and_can_be_cancelled_while_it_waits(world):
    world.register("remind", mutex=["mail"], max_wait="0s")
    acts.start(world, "holder", mutex=["mail"], takes="2m")
    for key in "ab":
        put(world, key, "1s")
    world.run_for("1m")

    assert delayed(world, "DELETE", "a").status == 204
    world.run_for("2m")
    assert started(world, "remind") == [("b", acts.at("2m"))]


@DISTANCES
def test_deleting_the_task_cancels_its_runs_even_if_it_is_made_again(world, due):
    bulk(world, put=[{"key": f"k{number}", "at": when(due)} for number in range(120)])
    world.run_for("1s")
    acts.delete(world, "remind")
    world.freeze("1s")
    world.register("remind")

    assert pending(world) == []
    world.run_for("25m")
    assert (started(world), counted(world)) == ([], 0)


def test_they_count_towards_max_delayed_runs_and_not_max_tasks(world):
    world.tenant("default", max_tasks=1, max_delayed_runs=2, allowed_targets=["*"])

    assert [put(world, key, due).status for key, due in zip("abca", ("1m", "1h", "1h", "2m"), strict=True)] == [
        201,
        201,
        409,
        200,
    ]
    assert bulk(world, put=[{"key": "c", "delay": "1h"}], delete=["b"]).json["created"] == 1
    world.run_for("3m")
    assert put(world, "d", "1h").status == 201


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"at": "2040-06-01T00:00:00Z"}, "at"),
        ({"at": "9999-12-31T23:59:59Z"}, "at"),
        ({"delay": "3700d"}, "delay"),
        ({"at": "2020-01-01T00:00:00Z"}, "at"),
        ({"at": "tomorrow"}, "at"),
        ({"delay": "1h", "expires_after": "0s"}, "expires_after"),
        ({"delay": "1h", "params": []}, "params"),
    ],
)
def test_a_bad_item_is_refused_with_its_field_and_changes_nothing(world, tmp_path, body, field):
    put(world, "old", "1h")
    before = rows(tmp_path)

    assert fields_at_fault(delayed(world, "PUT", "a", body)) == [field]
    mixed = bulk(world, put=[{"key": "good", "delay": "1h"}, {"key": "bad", **body}], delete=["old"])
    assert fields_at_fault(mixed) == [f"put[1].{field}"]
    assert rows(tmp_path) == before


@pytest.mark.parametrize("key", ["x" * 257, ["a"], {"a": 1}, ""])
def test_a_bad_key_is_refused(world, key):
    assert fields_at_fault(bulk(world, put=[{"key": key, "delay": "1h"}])) == ["put[0].key"]


def test_a_bulk_request_takes_a_thousand_and_says_what_it_did(world):
    first = [{"key": number, "at": when("1h")} for number in range(1000)]
    assert bulk(world, put=first).json["created"] == 1000
    moved = [each | {"at": when("2h")} for each in first[:100]]
    done = bulk(world, put=moved + first[100:110], delete=["999", "nobody"]).json

    assert (done["replaced"], done["unchanged"], done["cancelled"], done["not_pending"]) == (100, 10, 1, ["nobody"])
    assert counted(world) == 999
    assert fields_at_fault(bulk(world, put=first, delete=["more"])) == ["delete"]
    assert fields_at_fault(bulk(world, put=first[:1], delete=["0"])) == ["delete[0]"]
