"""Tasks that one actor registers or deletes at the same time share a commit, and each request gets its own answer."""

import threading
from concurrent.futures import ThreadPoolExecutor

from onbeat.engine.core import together
from onbeat.engine.core.reader import Reader
from onbeat.model.tenant import TaskCount
from tests.support.faults import writing
from tests.support.server import eventually


def post(name, **fields):
    return "POST", "/tasks", {"name": name, "target": {"url": "https://example.com/run"}, **fields}


def behind_one(world, store, first, *others):
    """Holds the first request's commit until the others wait in order. Returns their replies, and their commits."""
    reached, release = threading.Event(), threading.Event()
    store.before(writing("audit#"), lambda: reached.set() or release.wait(30))
    with ThreadPoolExecutor(1 + len(others)) as threads:
        futures = [threads.submit(world.request, *first)]
        try:
            assert reached.wait(30)
            for request in others:
                futures.append(threads.submit(world.request, *request))
                eventually(lambda: sum(map(len, together._queues.values())) == len(futures) - 1)
            store.commits.clear()
        finally:
            release.set()
    return [future.result() for future in futures[1:]], len(store.commits)


def counted(world):
    return Reader(world.engine.store).get(TaskCount, TaskCount.key_of("default")).tasks


def test_new_tasks_share_one_commit(world, store):
    replies, commits = behind_one(world, store, post("first"), *map(post, "abc"))
    assert [(reply.status, reply.json["name"]) for reply in replies] == [(201, name) for name in "abc"]
    assert (commits, counted(world)) == (1, 4)


def test_one_name_sent_twice_is_created_and_then_replaced(world, store):
    replies, _ = behind_one(world, store, post("first"), post("a"), post("a", description="new"))
    assert [(reply.status, reply.json["revision"]) for reply in replies] == [(201, 1), (200, 2)]
    history = world.request("GET", "/tasks/a/revisions").json["items"]
    assert ([each["revision"] for each in history], counted(world)) == ([2, 1], 2)


def test_only_those_beyond_the_quota_are_refused(world, store):
    world.tenant("default", max_tasks=3)
    replies, _ = behind_one(world, store, post("first"), *map(post, "abc"))
    assert ([reply.status for reply in replies], counted(world)) == ([201, 201, 409], 3)


def test_deletions_share_one_commit_and_a_missing_task_fails_alone(world, store):
    for name in ("first", "a", "b", "kept"):
        world.register(name)
    replies, commits = behind_one(world, store, *(("DELETE", f"/tasks/{name}") for name in ("first", "a", "a", "b")))
    assert ([reply.status for reply in replies], commits, counted(world)) == ([204, 404, 204], 1, 1)
