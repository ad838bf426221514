from onbeat.engine.core import alerts
from onbeat.engine.core.transaction import transact
from onbeat.model.task_history import Revision
from tests.engine import acts


def revisions(world, task="a", **query):
    reply = world.request("GET", f"/tasks/{task}/revisions", **{"limit": 500} | query)
    assert reply.status == 200, reply.text
    return reply.json["items"]


def roll_back(world, revision, **options):
    return world.request("POST", "/tasks/a/rollback", {"revision": revision}, **options)


def test_a_revision_says_who_changed_what_without_its_secrets(any_world):
    world = any_world
    issued = world.request("POST", "/tenants/default/keys", {"role": "admin", "description": "Deploy pipeline"}).json
    world.register("a", trigger={"cron": "0 1 * * *"}, params={"password": "first-secret"})
    task = {"name": "a", "target": {"url": "https://target.example/run"}, "trigger": {"cron": "0 2 * * *"}}
    world.request("POST", "/tasks", task | {"params": {"password": "second-secret"}}, token=issued["key"])
    world.request("DELETE", f"/tenants/default/keys/{issued['id']}")
    second, first = revisions(world)
    assert (second["revision"], second["actor"], second["actor_name"]) == (2, f"key:{issued['id']}", "Deploy pipeline")
    assert {change["field"]: (change["before"], change["after"]) for change in second["changes"]} == {
        "trigger.cron": ("0 1 * * *", "0 2 * * *"),
        "params.password": ("[redacted]", "[redacted]"),
    }
    assert (first["action"], "-secret" in str(first)) == ("create", False)


def test_a_rollback_is_a_new_revision_and_restores_secrets_too(world):
    original = world.register("a", trigger=acts.MINUTELY, params={"password": "first-secret", "rate": 1.0})
    world.register("a", trigger=acts.HOURLY, params={"password": "second-secret"})
    assert roll_back(world, 1, headers={"If-Match": '"1"'}).status == 412
    assert roll_back(world, 1).json["revision"] == 3
    assert acts.stored_task(world, "a").document == original.document
    assert (revisions(world)[0]["action"], revisions(world)[0]["restored"]) == ("rollback", 1)
    world.run_for("1m")
    assert world.targets.of("a")[0].call.payload["params"]["password"] == "first-secret"


def test_revisions_outlive_a_delete_and_never_repeat(world):
    world.register("a", timeout="1m")
    acts.delete(world, "a")
    assert [(each["revision"], each["action"]) for each in revisions(world)] == [(2, "delete"), (1, "create")]
    assert [roll_back(world, number).json["errors"][0]["field"] for number in (2, 7)] == ["revision"] * 2
    back = roll_back(world, 1)
    assert (back.status, back.json["revision"], back.json["timeout"]) == (201, 3, "60s")
    assert world.request("GET", "/tasks/never/revisions").status == 404


def test_a_rollback_is_checked_as_any_change_is(world):
    world.register("a", target={"url": "http://127.0.0.1:9/"})
    world.register("a")
    world.tenant("default", allowed_targets=())
    assert (roll_back(world, 1).status, acts.stored_task(world, "a").revision) == (422, 2)


def test_the_last_hundred_are_kept_and_can_be_paged(world):
    for number in range(1, 106):
        world.register("a", priority=number)
    world.register("a-b")
    assert [each["revision"] for each in revisions(world)] == list(range(105, 5, -1))
    page = world.request("GET", "/tasks/a/revisions", limit=60).json
    assert [each["revision"] for each in revisions(world, cursor=page["next_cursor"])] == list(range(45, 5, -1))
    assert (roll_back(world, 5).status, roll_back(world, 6).json["priority"]) == (422, 6)


def test_a_task_from_before_revisions_were_kept_can_be_rolled_back_to(world):
    world.register("a", priority=1)
    world.freeze("1s")
    world.register("a", priority=2)
    for number in (1, 2):
        transact(world.engine, lambda txn, number=number: txn.delete(Revision.key_of("default", "a", number)))
    world.register("a", priority=3)
    assert [(each["revision"], each["actor"], len(each["changes"])) for each in revisions(world)] == [
        (3, "test", 1),
        (2, None, 0),
    ]
    assert roll_back(world, 2).json["priority"] == 2


def test_people_are_named_wherever_an_actor_appears_even_after_their_key_is_revoked(world):
    issued = world.request("POST", "/tenants/default/keys", {"role": "admin", "description": "On call"}).json
    run = acts.hang(world, "a")
    transact(world.engine, lambda txn: alerts.fire(txn, "default", "plugin", "x", "m"))
    (alert,) = world.request("GET", "/alerts").json["items"]
    for method, path, body in (
        ("POST", f"/runs/{run.id}/cancel", None),
        ("PUT", "/tasks/a/pause", None),
        ("POST", f"/alerts/{alert['id']}/ack", None),
        ("POST", "/webhooks", {"url": "https://hooks.example/"}),
        ("POST", "/maintenance", {"mutex": "db", "to": "2030-01-08T00:00:00Z"}),
        ("POST", "/tenants/default/keys", {"role": "viewer", "description": "Theirs"}),
    ):
        assert world.request(method, path, body, token=issued["key"]).status < 300
    world.request("DELETE", f"/tenants/default/keys/{issued['id']}")
    world.settle()
    fields = {"/alerts": "acknowledged_by", "/webhooks": "created_by", "/maintenance": "created_by", "/audit": "actor"}
    for path, field in (fields | {"/tenants/default/keys": "created_by"}).items():
        own = [item for item in world.request("GET", path).json["items"] if item[field] == f"key:{issued['id']}"]
        assert {item[f"{field}_name"] for item in own} == {"On call"}, path
    assert world.request("GET", "/tasks/a").json["pause"]["by_name"] == "On call"
    assert acts.fresh(world, run).reason == f"cancelled by On call (key:{issued['id']})"
