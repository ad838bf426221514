"""An action reaches the runs that its sender saw, as they saw them, and no others."""

import pytest

from tests.api.scene import fields
from tests.support.world import FAIL, HANG, SUCCEED


def fail(world, task="bad", times=1):
    world.register(task, retry={"max_attempts": 1}, overlap="allow")
    world.targets.behave(task, FAIL)
    ids = []
    for _ in range(times):
        ids.append(world.request("POST", f"/tasks/{task}/trigger").json["id"])
        world.run_for("1s")
    return ids


def bulk(world, action, **body):
    reply = world.request("POST", f"/runs/{action}", body)
    assert reply.status == 202, reply.text
    return reply.json


def listed(world, **query):
    return [run["id"] for run in world.request("GET", "/runs", **query).json["items"]]


@pytest.mark.parametrize(
    ("action", "outcome"), [("retry", SUCCEED), ("retry", FAIL), ("dismiss", FAIL), ("cancel", HANG)]
)
def test_an_action_on_a_run_that_has_been_retried_since_is_refused(any_world, action, outcome):
    world = any_world
    (run,) = fail(world)
    world.targets.behave("bad", outcome)
    assert world.request("POST", f"/runs/{run}/retry", {"generation": 1}).status == 202
    world.settle()
    before = world.request("GET", f"/runs/{run}").json
    late = world.request("POST", f"/runs/{run}/{action}", {"generation": 1})
    assert (late.status, "has been retried since" in late.json["detail"]) == (409, True)
    world.settle()
    assert world.request("GET", f"/runs/{run}").json == before
    assert len(world.targets.of("bad")) == 2
    assert world.request("POST", f"/runs/{run}/{action}", {"generation": 2}).status == 202


def test_what_fails_after_the_question_is_not_dismissed(any_world):
    world = any_world
    fail(world, times=5)
    asked = bulk(world, "dismiss", state="failed", dry_run=True)
    later = fail(world, times=3)
    done = bulk(world, "dismiss", ids=asked["runs"], generations=asked["generations"])
    assert (len(done["runs"]), done["passed_over"]) == (5, [])
    assert sorted(listed(world, state="failed")) == later


def test_each_run_that_is_passed_over_has_its_reason(world):
    again, dismissed, mended, good = fail(world, times=4)
    (orphan,) = fail(world, "gone")
    asked = bulk(world, "retry", state="failed", dry_run=True)
    world.request("DELETE", "/tasks/gone")
    world.request("POST", f"/runs/{again}/retry")
    world.request("POST", f"/runs/{dismissed}/dismiss")
    world.settle()
    world.targets.behave("bad", SUCCEED)
    world.request("POST", f"/runs/{mended}/retry")
    world.settle()
    done = bulk(world, "retry", ids=asked["runs"], generations=asked["generations"])
    assert done["runs"] == [good]
    assert {each["id"]: each["reason"].replace(each["id"], "R") for each in done["passed_over"]} == {
        again: "The run R has been retried since; it is at generation 2, and is failed",
        dismissed: "The run R has been dismissed",
        mended: "The run R has been retried since; it is at generation 2, and is succeeded",
        orphan: "The task gone has been deleted",
    }
    assert bulk(world, "retry", ids=[mended])["passed_over"] == [
        {"id": mended, "reason": f"The run {mended} is succeeded"}
    ]
    assert bulk(world, "retry", ids=[mended], state="succeeded")["runs"] == [mended]


def test_a_dry_run_does_not_count_what_could_not_be_retried(world):
    fail(world, "gone", 4)
    world.request("DELETE", "/tasks/gone")
    asked = bulk(world, "retry", state="failed", dry_run=True)
    assert (asked["matched"], asked["runs"], len(asked["passed_over"])) == (4, [], 4)


def test_a_list_of_ids_is_paged_and_an_empty_one_acts_on_nothing(world):
    ids = fail(world, times=5)
    assert bulk(world, "dismiss", ids=[])["matched"] == 0
    first = bulk(world, "dismiss", ids=ids, limit=3)
    second = bulk(world, "dismiss", ids=ids, limit=3, cursor=first["next_cursor"])
    assert (sorted(first["runs"] + second["runs"]), second["next_cursor"]) == (ids, None)


def test_ids_do_not_mix_with_filters_or_reach_another_tenant(world):
    (run,) = fail(world)
    assert fields(world.request("POST", "/runs/retry", {"ids": [run], "task": "bad"})) == ["task"]
    assert fields(world.request("POST", "/runs/retry", {"state": "failed", "generations": {run: 1}})) == ["generations"]
    world.tenant("other")
    theirs = world.request("POST", "/runs/dismiss", {"ids": [run]}, token=world.key("admin", "other")).json
    assert (theirs["runs"], listed(world, state="failed")) == ([], [run])


def test_failed_runs_are_listed_with_or_without_the_dismissed(any_world):
    world = any_world
    first, second = fail(world, times=2)
    world.request("POST", f"/runs/{first}/dismiss")
    world.settle()
    for query in ({}, {"task": "bad"}, {"by": "finished"}):
        found = [listed(world, state="failed", dismissed=which, **query) for which in ("false", "true", "any")]
        assert found == [[second], [first], [second, first]]


def test_failing_tasks_are_counted_and_a_search_ignores_case_and_matches_anywhere(world):
    orders, _ = fail(world, "sync-Orders", 2), fail(world, "mail")
    world.register("quiet", description="Copies the ORDERS table")

    def tasks(**query):
        return [task["name"] for task in world.request("GET", "/tasks", **query).json["items"]]

    assert world.request("GET", "/runs/failing").json == {"tasks": {"sync-Orders": 2, "mail": 1}, "complete": True}
    assert (tasks(failing="true"), tasks(search="oRdEr")) == (["mail", "sync-Orders"], ["quiet", "sync-Orders"])
    assert listed(world, search="ORDER") == orders[::-1]
    assert bulk(world, "retry", search="ORDER", dry_run=True)["runs"] == orders
