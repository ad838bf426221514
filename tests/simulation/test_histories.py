"""The quick set of histories, and proof that the model notices an engine that is broken."""

import ast
import itertools
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from onbeat.engine.background import change_feed, clock_jumps, passes, turning_back
from onbeat.engine.events import intake
from onbeat.engine.execution import attempts, callbacks, launching
from onbeat.engine.pipelines import backfills, rounds
from onbeat.engine.runs import admission, cancels, fan_out, gates, joins, lifecycle, pools
from onbeat.engine.tasks import missed_slots
from onbeat.model.errors import Unavailable
from onbeat.model.pool import Throttle
from onbeat.model.run import STATES, Run
from onbeat.ports.store import Put
from tests.simulation import soak
from tests.simulation.chaos import RATES
from tests.simulation.cluster import Cluster
from tests.simulation.customer_workload import DELAYED_ACTS
from tests.simulation.model import Violation
from tests.simulation.occurrences import FEATURES, features_of
from tests.simulation.process import PORT_CALLS, Process
from tests.simulation.workload import ACTS, PARENT, SHARD, TIMED

QUICK_SET = range(100)
OUTSIDERS = ("fan out", "backfill pipeline", "retry a step", "event sent again", "callback taken", "callback refused")
MODEL = ("model", "tenant_model", "slots", "triggers", "shards", "pipelines", "customers", "rows", "evidence")
MODEL += ("figures",)
# Only saves time: the seed at which the search starts, for the faults that few histories show.
FIRST_TRIED = {"with_a_run_for_each_arrival": 51, "with_slots_that_ran_turned_back": 20}
HERE = Path(__file__).parent


def test_every_promise_holds_through_every_kind_of_fault():
    fired, features, states, endings, ended = Counter(), Counter(), set(), set(), set()
    for seed in QUICK_SET:
        try:
            cluster = Cluster(seed).play()
        except Violation as violation:
            pytest.fail(f"{violation}\npython -m tests.simulation.soak --replay {seed}")
        fired += cluster.chaos.fired
        states |= {detail.get("state") for _, _, detail in cluster.evidence.events}
        endings |= {attempt["outcome"] for run in cluster.model.runs for attempt in run.attempts}
        ended |= {(run.row["tenant"], run.task, run.state) for run in cluster.model.runs}
        features += features_of(cluster)
    crashes = {f"crash {side} {call}" for side in ("before", "after") for call in PORT_CALLS}
    assert {*RATES, *crashes, *ACTS, *DELAYED_ACTS, *OUTSIDERS, "conflict"} - fired.keys() == {"crash"}
    assert states >= set(STATES) - {"scheduled"}
    assert endings == {"succeeded", "failed", "timed_out", "cancelled", "lost"}
    tasks = ("a", "listener", "debounced", "follower", PARENT, SHARD)
    assert ended >= {(tenant, task, "succeeded") for tenant in TIMED for task in tasks}
    assert [feature for feature in FEATURES if not features[feature]] == []


def without_holding_calls(patch):
    """A run that is claimed ahead is called at once."""
    patch.setattr(launching.HeldCalls, "add", lambda held, wake, attempt, launch: launch())


def without_the_claims_condition(patch):
    """A claim is written over whatever is there by then."""
    apply = Process._apply

    def regardless(process, commit):
        puts = [write for write in commit if isinstance(write, Put)]
        if any('"state":"running"' in put.body and "updated" in put.topics for put in puts):
            found = process._cluster.store.get_many([write.key for write in commit])
            there = [replace(write, expected=found[write.key].revision) for write in commit if write.key in found]
            commit = there + [replace(put, expected=None) for put in puts if put.key not in found]
        return apply(process, commit)

    patch.setattr(Process, "_apply", regardless)


def without_the_owner_check(patch):
    def any_running(txn, claimed):
        return run if (run := txn.get(Run, claimed.key)) and run.state == "running" else None

    patch.setattr(attempts, "owned", any_running)


def without_the_sweep(patch):
    patch.setattr(passes, "PASSES", [each for each in passes.PASSES if each.name != "sweep"])


def without_counting_units(patch):
    has_room = pools.has_room
    patch.setattr(pools, "has_room", lambda txn, pool, *rest: pool.kind == "pool" or has_room(txn, pool, *rest))


def without_recording_missed_slots(patch):
    patch.setattr(missed_slots, "_close_stretch", lambda *_: None)


def without_noticing_breaches(patch):
    patch.setattr(lifecycle, "new_breaches", lambda run, now: ())


def without_sending_again(patch):
    publish = Process.publish

    def once(process, events):
        with suppress(Unavailable):
            publish(process, events)

    patch.setattr(Process, "publish", once)


def with_one_mutex_for_all_tenants(patch):
    load = pools.load
    patch.setattr(pools, "load", lambda source, tenant, name: load(source, "acme" if "mutex" in name else tenant, name))


def with_a_run_for_each_arrival(patch):
    """A run's id no longer derives from its event."""
    run_id, arrivals = intake.run_id, itertools.count()
    patch.setattr(intake, "run_id", lambda *parts: run_id(*parts[:3], str(next(arrivals))))


def without_followers(patch):
    patch.setattr(change_feed, "receive", lambda engine, arrivals: [])


def with_debounce_keeping_the_first_event(patch):
    save = lifecycle.save

    def keeping(txn, run, *topics, new=False):
        before = txn.get(Run, run.key) if run.event and not new else None
        return save(txn, run.but(event=before.event) if before else run, *topics, new=new)

    patch.setattr(lifecycle, "save", keeping)


def with_debounce_dropping_later_events(patch):
    debounce = intake._debounce

    def dropping(txn, match, *rest):
        if match.event.id != "order-1":
            return debounce(txn, match, *rest)
        return "dropped"

    patch.setattr(intake, "_debounce", dropping)


def with_a_token_that_outlives_its_attempt(patch):
    authenticate = callbacks.authenticate

    def lenient(source, bearer):
        run = source.get(Run, Run.key_of(bearer.tenant, bearer.run_id))
        return run if run.state == "running" else authenticate(source, bearer)

    patch.setattr(callbacks, "authenticate", lenient)


def with_shards_counted_twice(patch):
    count = lifecycle.count_shard
    patch.setattr(lifecycle, "count_shard", lambda txn, run: (count(txn, run), count(txn, run))[1])


def without_ending_parents(patch):
    patch.setattr(fan_out, "_end", lambda *_: None)


def without_turning_back(patch):
    patch.setattr(clock_jumps, "turn_back", lambda engine, mark: 0)


def without_bringing_slots_back(patch):
    patch.setattr(turning_back, "_ended_unrun", lambda engine, partition: [])


def with_slots_that_ran_turned_back(patch):
    is_unrun = turning_back._is_unrun
    patch.setattr(turning_back, "_is_unrun", lambda run, now: is_unrun(run.but(attempts=()) if run.final else run, now))


def with_a_join_that_needs_only_one_parent(patch):
    missing = joins._missing
    patch.setattr(joins, "_missing", lambda task, state: missing(task, state)[1:])


def with_a_join_that_forgets_its_run(patch):
    patch.setattr(joins, "_run_of", lambda txn, state: None)


def with_a_join_that_takes_a_replay_for_news(patch):
    patch.setattr(joins, "_is_news", lambda state, end, join: True)


def with_a_join_that_overlooks_a_parent(patch):
    is_news = joins._is_news
    patch.setattr(joins, "_is_news", lambda state, end, join: not state.parents and is_news(state, end, join))
    patch.setattr(joins, "_hopeless", lambda *_: "it has been overlooked")


def with_a_backfill_that_takes_all_at_once(patch):
    patch.setattr(backfills, "itertools", SimpleNamespace(count=itertools.count, islice=lambda rounds, _: rounds))


def with_a_backfill_that_overlooks_failures(patch):
    patch.setattr(rounds, "Standing", lambda busy, failure, kind=rounds.Standing: kind(busy, None))


def without_limits_by_key(patch):
    has_room = pools.has_room
    patch.setattr(pools, "has_room", lambda txn, pool, *rest: pool.keyed or has_room(txn, pool, *rest))


def with_a_key_s_newest_run_first(patch):
    patch.setattr(admission, "ranked_at", lambda fire_at, backlog, ranked_to: fire_at - backlog * timedelta(hours=1))


def with_a_throttle_that_forgets_starts(patch):
    patch.setattr(Throttle, "started", lambda throttle, now: throttle)


def with_a_cancel_that_finds_nothing(patch):
    patch.setattr(cancels, "cancel_key", lambda *_, **__: cancels.Cancelled([], complete=True))


def with_late_delayed_runs_dropped(patch):
    patch.setattr(admission, "expire", lambda txn, run: run.pending_delay and lifecycle.close(txn, run, "missed", ""))


def without_marking_late_changes(patch):
    patch.setattr(change_feed, "mark_changes", lambda engine, changes: None)


def without_maintenance(patch):
    patch.setattr(gates, "maintenance_gate", lambda txn, run, task: None)


@pytest.mark.parametrize(
    ("break_it", "promise"),
    [
        (without_the_claims_condition, "one owner"),
        (without_the_owner_check, "one owner"),
        (without_the_sweep, "every run ends"),
        (without_counting_units, "no pool is exceeded"),
        (without_recording_missed_slots, "one record for each slot"),
        (without_noticing_breaches, "every breach is alerted"),
        (without_sending_again, "every change is published"),
        (with_one_mutex_for_all_tenants, "tenants are apart"),
        (with_a_run_for_each_arrival, "one run for each event"),
        (without_followers, "one run for each event"),
        (with_debounce_keeping_the_first_event, "debounce loses no event"),
        (with_debounce_dropping_later_events, "debounce loses no event"),
        (with_a_token_that_outlives_its_attempt, "a token is for one attempt"),
        (with_shards_counted_twice, "shards count once"),
        (without_ending_parents, "every run ends"),
        (with_a_join_that_needs_only_one_parent, "a join waits for its parents"),
        (with_a_join_that_forgets_its_run, "a join starts once"),
        (with_a_join_that_takes_a_replay_for_news, "a join starts once"),
        (with_a_join_that_overlooks_a_parent, "a join starts once"),
        (with_a_backfill_that_takes_all_at_once, "a backfill goes in order"),
        (with_a_backfill_that_overlooks_failures, "a backfill goes in order"),
        (without_limits_by_key, "no key is over its limit"),
        (with_a_key_s_newest_run_first, "a key's runs start in order"),
        (with_a_throttle_that_forgets_starts, "no window is over its throttle"),
        (with_a_cancel_that_finds_nothing, "started or cancelled"),
        (with_late_delayed_runs_dropped, "started or cancelled"),
        (without_marking_late_changes, "the report equals a count of the runs"),
        (without_holding_calls, "never early"),
        (without_maintenance, "maintenance holds"),
        (without_turning_back, "tasks outlive a clock jump"),
        (without_bringing_slots_back, "tasks outlive a clock jump"),
        (with_slots_that_ran_turned_back, "tasks outlive a clock jump"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_broken_engine_is_caught_within_the_quick_set(monkeypatch, break_it, promise):
    """A history stops at the first promise that breaks, which may be another. Some history must stop at this one."""
    break_it(monkeypatch)
    first = FIRST_TRIED.get(break_it.__name__, 0)
    assert promise in map(broken_promise, (*QUICK_SET[first:], *QUICK_SET[:first]))


def broken_promise(seed):
    try:
        Cluster(seed).play()
    except Violation as violation:
        return violation.promise


def test_a_seed_repeats_exactly_in_another_interpreter(capsys):
    def told(text):
        # An audit entry's id is drawn at random, and so is a callback token. Neither decides anything.
        return [re.sub(r"'token_hash': '[^']+'", "", line) for line in text.splitlines() if " audit#" not in line]

    seeds = (1, 2, 3, 4)
    script = f"from tests.simulation.soak import replay\nfor seed in {seeds}: replay(seed)"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    other = subprocess.check_output([sys.executable, "-c", script], cwd=HERE.parents[1], env=environment, text=True)
    for seed in seeds:
        soak.replay(seed)
    assert told(capsys.readouterr().out) == told(other) != []


def test_the_soak_names_each_failing_seed_and_how_to_replay_it(monkeypatch, capsys):
    monkeypatch.setattr(soak, "ProcessPoolExecutor", lambda jobs, initializer: ThreadPoolExecutor(jobs))
    assert soak.main(["--seeds", "1", "--from", "7"]) == 0
    calls = sum(call.tenant == "acme" for call in Cluster(7).play().evidence.calls)
    assert re.search(rf"^tenants: calls for acme +{calls} +1$", capsys.readouterr().out, re.MULTILINE)
    monkeypatch.setattr(Process, "publish", lambda process, events: None)
    assert soak.main(["--seeds", "1", "--from", "7"]) == 1
    printed = capsys.readouterr().out
    assert "python -m tests.simulation.soak --replay 7\n" in printed
    assert "\n0 of 1 seeds passed" in printed


@pytest.mark.parametrize("module", MODEL)
def test_the_model_shares_no_code_with_the_engine(module):
    nodes = list(ast.walk(ast.parse((HERE / f"{module}.py").read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported - sys.stdlib_module_names <= {f"tests.simulation.{name}" for name in MODEL}
