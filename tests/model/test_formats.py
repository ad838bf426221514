"""Each record is written in the lowest format whose readers understand it, and a newer one is not taken for damage."""

from datetime import timedelta
from pathlib import Path
from typing import get_args

import pytest

from onbeat.engine.core.reader import Reader
from onbeat.handlers.sharding import Sharding
from onbeat.model.access import ApiKey
from onbeat.model.alert import Alert, OpenAlert
from onbeat.model.delay import Delay
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.event import StoredEvent
from onbeat.model.maintenance import Window
from onbeat.model.pipeline import Backfill, Joining
from onbeat.model.pool import Pool, Turn
from onbeat.model.record import FORMAT_VERSION, format_of
from onbeat.model.request import SecretRef
from onbeat.model.run import Attempt, Ending, Lease, Refusals, Run, Stopping, Wait, handle_through
from onbeat.model.task import Cursor, Pause, StoredTask
from onbeat.model.tenant import Limits, Tenant
from onbeat.model.trace import Trace
from onbeat.model.webhook import Webhook, Webhooks
from tests.model.stored_fields import stored_fields
from tests.support.world import START

# What the readers of format 1 know. It never changes.
FORMAT_1 = set(Path(__file__).with_name("format-1-fields.txt").read_text().split())

RUN = Run(id="r", tenant="t", task="a", fire_at=START, attempts=(Attempt(started_at=START, fence=1, owner="w"),))
LEASE = Lease(length=timedelta(minutes=1), timeout_at=START)
STOPPING = RUN.but(lease=LEASE.but(stopping=Stopping(ending="lost")))
ALERT = Alert(id="i", tenant="t", kind="backlog", subject="t", message="m", fired_at=START)
EVENT = StoredEvent(tenant="t", id="i", received_at=START, expires_at=START)
OPEN = OpenAlert(tenant="t", kind="backlog", subject="t", alert_id="i")


def task_with(**document):
    times = dict.fromkeys(("created_at", "updated_at", "scheduled_since"), START)
    return StoredTask(tenant="t", name="a", revision=1, document=document, **times)


def within(field, record, parts):
    return {field: (record, 2)} | {f"{field}.{part}": (record, 2) for part in parts.split()}


def one_of(field, record, values):
    return {field: (record, 2)} | {f"{field}={value}": (record, 2) for value in values.split()}


JOIN = task_with(trigger={"after": ["b"], "join": {"per": "day"}})
BACKFILL = RUN.but(backfill=Backfill(task="a", start=START, end=START, parallel=1, on_failure="stop", next_from=START))
TURN, KEYS_QUEUE = Turn(tenant="t", name="turn:a"), {"backlog": 1, "ranked_to": START, "key_value": "k"}
NEW_ALERTS = ("poison_change", "scheduler_health", "data_loss", "no_agent", "webhook_disabled")
NEW_ALERTS += ("webhook_failing", "task_failing", "test")
AUTH = task_with(target={"auth": {}})
AGENT_KEY = ApiKey(id="i", tenant="t", role="agent", queues=("q",), token_hash="h", created_at=START, created_by="a")
HOOK = Webhook(id="i", url="u", events=(), format="json", created_at=START, created_by="a", disabled_at=START)
TENANT, WINDOW = Tenant(name="t", created_at=START, limits=Limits()), Window(id="i", mutex="a", start=START, end=START)


def hooks_with(**fields):
    return Webhooks(tenant="t", hooks=(HOOK.but(disabled_at=None, **fields),))


# Each addition to a record that format 1 has: a record that uses it, and the format that it must be written in.
ADDED = {
    "Run.dropped_for": (RUN.but(dropped_for="mutex:db"), 2),
    **{f"Run.refusals{part}": (RUN.but(refusals=Refusals(count=1)), 2) for part in ("", ".count", ".waited")},
    "Run.lease.end_announced": (RUN.but(lease=LEASE.but(end_announced=True)), 2),
    **{f"Run.lease.stopping{part}": (STOPPING, 2) for part in ("", ".ending", ".error", ".tries")},
    **{f"Run.lease.stopping.ending={ending}": (STOPPING, 2) for ending in get_args(Ending)},
    **{f"Run.{name}": (RUN.but(**{name: "a"}), 2) for name in ("kept_result", "key_value", "step_of", "turn_key")},
    "Run.upstream": (RUN.but(upstream={"a": "r"}), 2),
    **within("Run.trace", RUN.but(trace=Trace(id="t")), "id parent sampled"),
    **within("StoredEvent.trace", EVENT.but(trace=Trace(id="t")), "id parent sampled"),
    "Run.works_for": (RUN.but(works_for=START), 2),
    **within("Run.join", RUN.but(join=Joining(group="g")), "group outdated timed_out until"),
    **within("Run.backfill", BACKFILL, "task start end parallel begun next_from"),
    **within("Run.backfill.active", BACKFILL, "first last number"),
    **within("Run.backfill.unfinished", BACKFILL, "first last number"),
    **one_of("Run.backfill.on_failure", BACKFILL, "stop continue"),
    **within("Run.delay", RUN.but(delay=Delay(made_at=START)), "made_at armed until"),
    **one_of("Run.unstarted", RUN.but(unstarted=True), "True"),
    "Run.triggered_by=delayed": (RUN.but(triggered_by="delayed"), 2),
    "Run.wait.counted": (RUN.but(wait=Wait(since=START, until=None, rank="r", pools=("p",), counted=True)), 2),
    "Sharding.restoring": (Sharding(shards=1, restoring=True), 2),
    "Pool.keyed": (Pool(tenant="t", name="mutex:a", keyed=True), 2),
    **{f"Pool.{name}": (TURN.but(**{name: value}), 2) for name, value in KEYS_QUEUE.items()},
    **within(
        "Cursor.task_copy",
        Cursor(tenant="t", task="a", task_copy=task_with()),
        " ".join([*StoredTask.model_fields, *(f"pause.{name}" for name in Pause.model_fields)]),
    ),
    "Tenant.limits.max_delayed_runs": (Tenant(name="t", created_at=START, limits=Limits(max_delayed_runs=5)), 2),
    **within("Task.throttle", task_with(throttle={"limit": 1, "per": "1s"}), "limit per"),
    **{f"Task.{name}": (task_with(**{name: 1}), 2) for name in ("max_queued", "delete_when_finished")},
    **{f"Task.trigger.{name}": (task_with(trigger={name: 1}), 2) for name in ("delay", "cancel_on", "local_time")},
    "Task.key": (task_with(key="params.a"), 2),
    "Task.sla.finish_by": (task_with(sla={"finish_by": "06:00"}), 2),
    **within("Task.trigger.join", JOIN, "within"),
    **one_of("Task.trigger.join.per", JOIN, "hour day week month slot key"),
    **one_of("Task.trigger.join.on_timeout", JOIN, "miss run"),
    **{f"Task.target.{name}": (task_with(target={name: "a"}), 2) for name in ("path", "role_arn", "agent")},
    **within("Task.target.query", task_with(target={"query": {}}), "secret"),
    **one_of("Task.target.encoding", task_with(target={"encoding": "json"}), "json form text"),
    **within("Task.target.auth", AUTH, "basic oauth2 sigv4 sigv4.region sigv4.role_arn sigv4.service"),
    **within("Task.target.auth.basic", AUTH, "username username.secret password password.secret"),
    **within("Task.target.auth.oauth2", AUTH, "audience scopes token_url client_id client_id.secret"),
    **within("Task.target.auth.oauth2.client_secret", AUTH, "secret"),
    **one_of("Task.target.auth.oauth2.client_auth", AUTH, "basic body"),
    "Run.lease.agent": (RUN.but(lease=LEASE.but(agent=True)), 2),
    **dict.fromkeys(("ApiKey.queues", "ApiKey.role=agent"), (AGENT_KEY, 2)),
    "Webhooks.hooks.disabled_at": (Webhooks(tenant="t", hooks=(HOOK,)), 2),
    **{f"Webhooks.hooks.format={kind}": (hooks_with(format=kind), 2) for kind in ("pagerduty", "mail")},
    "Webhooks.hooks.match": (hooks_with(match={"a": [1]}), 2),
    **within("Webhooks.hooks.routing_key", hooks_with(format="pagerduty", routing_key=SecretRef(secret="a")), "secret"),
    "Alert.labels": (ALERT.but(labels={"a": "b"}), 2),
    **within("Task.on_failure", task_with(on_failure={"alert_after": 1}), "alert_after pause_after"),
    **within("Tenant.maintenance", TENANT.but(maintenance=(WINDOW,)), " ".join(Window.model_fields)),
    **{f"Alert.kind={kind}": (ALERT.but(kind=kind), 2) for kind in NEW_ALERTS},
    **{f"OpenAlert.kind={kind}": (OPEN.but(kind=kind), 2) for kind in NEW_ALERTS},
}
# Readers of format 1 never come across these.
NEW_RECORDS = {
    "KeptChange",
    "TaskStats",
    "ClockMark",
    "PassStatus",
    "SecretsFolder",
    "SigningCopy",
    "SigningChecked",
    "Stripe",
    "JoinState",
    "RunAtInstant",
    "Deadline",
    "ListSharding",
    *("Throttle", "NamedThrottle", "FenceFloor", "Unstarted", "DelayedCount", "Cleanup", "Finished", "FinishedCount"),
    "UnlistedCursor",
    *("Agent", "AgentQueue"),
    *("_Kept", "Ledger", "Stretch", "Recount", "Summary", "SummaryPage", "RollupCursor", "RollupDue", "RunTime"),
    *("Revision", "LastRevision", "PastPause", "Outage", "Maintenance", "ActorName"),
}


def present():
    # Format 1 has one class for a task's turn and the other pools, and another name for an open alert.
    return {line.replace("Turn.", "Pool.") for line in stored_fields() if line.split(".")[0] not in NEW_RECORDS}


def test_every_addition_is_accounted_for_and_nothing_has_gone():
    known = {line.replace("Firing.", "OpenAlert.") for line in FORMAT_1}
    assert present() - known == ADDED.keys(), "see 'Changing it' in docs/internals/storage.md"
    assert known - present() == set()


@pytest.mark.parametrize(("record", "version"), ADDED.values(), ids=ADDED)
def test_a_record_that_uses_an_addition_says_so(record, version):
    assert format_of(record.encode()) == version
    assert type(record).decode(record.encode()) == record


@pytest.mark.parametrize(
    "record",
    [
        task_with(target={"input": {"a": [{"$format": "{task}"}]}}),
        task_with(target={"input": {"$secret": "a"}}),
        RUN.but(lease=LEASE.but(handle=handle_through("role", "t", "arn"))),
        RUN.but(wait=Wait(since=START, rank="r", pools=("agent:db",))),
    ],
)
def test_so_does_one_whose_old_fields_have_a_new_meaning(record):
    assert format_of(record.encode()) == 2


@pytest.mark.parametrize("record", [RUN, ALERT, OPEN, EVENT], ids=lambda record: type(record).__name__)
def test_a_record_that_uses_none_stays_in_format_1(record):
    assert format_of(record.encode()) == 1


def test_a_task_that_uses_no_addition_is_stored_with_the_fields_of_format_1(world):
    stored = world.register("job", trigger={"cron": "0 * * * *"})
    assert format_of(stored.encode()) == 1
    assert {f"Task.{name}" for name in stored.document} <= FORMAT_1
    assert {f"Task.trigger.{name}" for name in stored.document["trigger"]} <= FORMAT_1


@pytest.mark.parametrize(
    ("kind", "body", "error", "said"),
    [
        (Cursor, '{"v":1,"doc":{"tenant":"t","task":"a","shard":3}}', NewerFormat, "the field shard"),
        (Cursor, '{"v":1,"doc":{"tenant":"t","renamed":"a"}}', NewerFormat, "the field renamed"),
        (Run, RUN.encode().replace('"fence"', '"agent":"x","fence"'), NewerFormat, r"attempts\[0\].agent"),
        (Cursor, f'{{"v":{FORMAT_VERSION + 1},"doc":{{}}}}', NewerFormat, f"format {FORMAT_VERSION + 1}"),
        (Cursor, '{"v":1,"doc":{"tenant":"t","task":7}}', Damaged, "task"),
        (Cursor, '{"v":1,"doc":{"tenant":"t"', Damaged, "json_invalid"),
        (Cursor, "garbage", Damaged, "no format version"),
    ],
)
def test_an_unknown_field_is_a_newer_format_and_a_bad_value_is_damage(kind, body, error, said):
    with pytest.raises(error, match=said):
        kind.decode(body)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"cooldown": "partner"}, NewerFormat),
        ({"trigger": {"every": "1h", "local_clock": True}}, NewerFormat),
        ({"retry": {"max_attempts": 2, "on": ["timeout"]}}, NewerFormat),
        ({"target": {"url": "https://a.example/", "proxy": "p"}}, NewerFormat),
        ({"target": {"carrier_pigeon": "loft"}}, NewerFormat),
        ({"target": {}}, Damaged),
        ({"timeout": "soon"}, Damaged),
    ],
)
def test_the_same_holds_for_a_tasks_document(world, change, error):
    stored = world.register("job")
    changed = type(stored).decode(stored.but(document=stored.document | change).encode())
    with pytest.raises(error):
        _ = changed.spec


def test_a_webhook_s_task_is_stored_with_the_fields_of_format_1(world):
    hook = world.request("POST", "/webhooks", {"url": "https://hooks.example/"}).json
    stored = Reader(world.engine.store).get(StoredTask, StoredTask.key_of("default", hook["task"]))
    assert format_of(stored.encode()) == 1
    assert {f"Task.trigger.{name}" for name in stored.document["trigger"]} <= FORMAT_1
