"""The promises of docs/reference/guarantees.md for one tenant, checked on its stored JSON, calls and events."""

from collections import Counter, defaultdict

from tests.simulation.customers import REMIND, Customers
from tests.simulation.figures import TRUE_FIGURES, judge_report
from tests.simulation.pipelines import BACKFILL, Pipelines
from tests.simulation.rows import FOR_EVER, RunRow, Version, in_force, length_of, require, time_of
from tests.simulation.shards import Shards
from tests.simulation.slots import RECOVERY, Slots
from tests.simulation.triggers import Triggers

APART, TOKEN = "tenants are apart", "a token is for one attempt"

# Among a quota's holders, what it has lent to its stripes.
LENT = "stripes"
MAX_LEAD = 500


class TenantModel:
    def __init__(self, name, evidence):
        self._name, self._evidence, self._jump = name, evidence, evidence.jump
        self.runs = {}
        # When each attempt was to start, and how many were claimed before then.
        self._starts, self.claims_ahead = {}, 0
        self._versions = defaultdict(lambda: [Version(None, 0, 0)])
        self._slots, self.triggers, self._shards = Slots(self._versions), Triggers(self._versions), Shards()
        self.pipelines, self.customers = Pipelines(self._versions), Customers(self._versions, evidence)
        self._limits, self._windows = {}, []
        self._pools, self._waiters, self._cursors = {}, {}, {}
        # By run: when it was made, and the units that it holds while it runs.
        self._made_at, self._held = {}, {}
        self._fences = Counter()
        self._starts_by_minute = Counter()
        # By idempotency key and number, each attempt's claimant and fence.
        self._claims = {}
        self._claimed_ahead = set()
        self._changes = []
        # By run: its latest row of the first generation, and when the sweep could last have seen that.
        self._first_lives = {}
        # The same for rows that were removed, or whose deadlines a later event has moved.
        self._withdrawn = []
        # The runs that were removed after they had published events. Only a clock jump leads to that.
        self._forgotten = set()
        self._succeeded = set()
        self.refusals = 0
        self.turned_back, self.under_way_at_correction = 0, []

    @property
    def at_rest(self):
        return all(run.final for run in self.runs.values()) and not any(self._cursors.values())

    def judge(self, commit, by_kind):
        """`by_kind` has this tenant's rows of the commit, each with its partition and sort key."""
        for _, sort, row in by_kind["event"]:
            if sort == "-":
                self.triggers.event_written(row)
        started, written = [], []
        for _, run_id, row in by_kind["run"]:
            old, new = self.runs.get(run_id), row and RunRow(row)
            started += self._run_written(commit, old, new)
            written += [(old, new)] if new else []
        self._shards.judge(written)
        for _, sort, row in by_kind["event"]:
            if sort != "-" and row["task"] != REMIND:
                self.triggers.absorbed(row, next((run for _, run in written if run.id == row["run_id"]), None))
        for run in started:
            self._attempt_started(commit, run)
            self.customers.attempt_started(commit, run)
        self.customers.committed(commit, by_kind, self.runs, self.triggers.events)
        for _, name, row in by_kind["task"]:
            self._versions[name].append(Version(row, commit.began, commit.at + self._evidence.max_skew))
        for _, _, row in by_kind["tenant"]:
            self._limits = row["limits"]
            known = {window["id"] for window in self._windows}
            new = (window for window in row.get("maintenance", ()) if window["id"] not in known)
            self._windows += (window | {"known_at": commit.at + self._evidence.max_skew} for window in new)
        for partition, _, row in by_kind["cursor"]:
            self._cursors[partition] = row and row.get("slot")
        for partition, sort, row in by_kind["pool"]:
            if sort != "+stats":
                (self._pools if sort == "-" else self._waiters)[partition, sort] = row
                for run_id in (row.get("holders", ()) if sort == "-" else [row["run_id"]]) if row else ():
                    require(
                        run_id in self.runs or run_id == LENT,
                        APART,
                        f"{partition} has {run_id}, which is no run of {self._name}",
                    )
        for _, run in written:
            for name in run.row.get("lease", {}).get("pools", ()):
                # A quota may have taken back the holders of its stripes.
                rows = (
                    self._pools.get((f"pool#{self._name}#{each}", "-")) or {} for each in (name, name.partition("/")[0])
                )
                holders = {holder for row in rows for holder in row.get("holders", ())}
                require(run.id in holders, APART, f"{run} does not hold its own tenant's {name}")

    def judge_the_end(self, recovered_by):
        for run in self.runs.values():
            require(run.final, "every run ends", f"{run}: {run.row.get('reason')}")
        for key, pool in self._pools.items():
            holders = (pool or {}).get("holders", {}).keys() - {LENT}
            if pool and pool["name"].startswith("turn:") and "expires_at" not in pool and len(holders) == 1:
                # A success may leave its name on the turn. It may have been retried by hand since.
                holders = {each for each in holders if each not in self._succeeded}
            require(not (holders or (pool and pool.get("waiting"))), "nothing leaks", f"{key}: {pool}")
        require(not any(self._waiters.values()), "nothing leaks", "a waiter is left in a queue")
        if self._jump.by:
            self._slots.judge_recovery(self.runs, recovered_by)
        else:
            self._slots.judge(self.runs)
        calls = [call for call in self._evidence.calls if call.tenant == self._name]
        self._judge_calls(calls)
        accepted = {identity for tenant, identity in self._evidence.accepted if tenant == self._name}
        self.triggers.judge(self.runs, accepted, calls, self._jump)
        self.pipelines.judge(self.runs)
        self.customers.judge(self.runs, [cancel[1:] for cancel in self._evidence.cancels if cancel[0] == self._name])
        self._judge_events()
        require(self._name in self._evidence.reports, TRUE_FIGURES, "no report could be made")
        judge_report(self._evidence.reports[self._name], self.runs)

    def _run_written(self, commit, old, new):
        """Returns the run if an attempt starts in this commit."""
        if new is None:
            require(old.state == "scheduled" or self._turns_back(commit, old), "final is final", f"{old} was deleted")
            require(old.cause != "event", "one run for each event", f"{old} was deleted")
            if self._jump.by and old.row.get("revision"):
                self._forgotten.add(old.id)
            self.customers.run_removed(old)
            self._slots.removed(self.runs.pop(old.id))
            lives = (self._first_lives.pop(life, None) for life in (old.id, (old.id, old.generation)))
            self._withdrawn += filter(None, lives)
            return []
        self.runs[new.id] = new
        if new.state == "succeeded":
            self._succeeded.add(new.id)
        self.pipelines.run_written(commit, old, new, self.runs)
        if new.task == BACKFILL:
            # It is Onbeat's own run: it calls nothing, holds nothing and publishes nothing.
            return []
        self.triggers.run_written(old, new)
        self.customers.run_written(commit, old, new)
        if old and old.cause == "event" and old.state == new.state == "scheduled":
            self._withdrawn.append((old, commit.at))
        if new.generation == 1:
            self._first_lives[new.id] = new, commit.at
        elif "delay" in new.row:
            # A delayed run that is cancelled and put again is a new request, with an SLA of its own.
            self._first_lives[new.id, new.generation] = new, commit.at
        if new.state != "running":
            self._held.pop(new.id, None)
        elif new.open_fan_out:
            # A parent keeps its turn and its mutexes.
            self._held[new.id] = {pool: 1 for pool in self._held[new.id] if pool == new.task or "mutex " in pool}
        if new.state != "scheduled" and (not old or (old.state, old.generation) != (new.state, new.generation)):
            self._changes.append((new.id, new.generation, new.state, new.row.get("attempt", 0)))
        if old is None:
            self._made_at[new.id] = commit.at
            self._slots.made(new)
        else:
            self._judge_step(commit, old, new)
        return [new] if len(new.attempts) > len(old.attempts if old else ()) else []

    def _turns_back(self, commit, run):
        """Whether this commit may undo the run, as one that a clock which was ahead has brought about."""
        slot = run.time("last_slot") or run.time("slot") or ("delay" in run.row and run.time("fire_at"))
        if not (self._jump.corrected_at and commit.by.startswith("planner") and slot):
            return False
        require(not run.attempts, RECOVERY, f"{commit.by} undid {run}, which had run")
        self.turned_back += 1
        return slot > self._jump.corrected_at - self._evidence.max_skew

    def _judge_step(self, commit, old, new):
        if new.generation != old.generation:
            # An arrival that finds a join's time up records it as missed, and reopens it in the same commit.
            # Of two arrivals in one commit, the first may have it skipped, and the second reopen it.
            # So each arrival may begin a generation, and no commit begins more.
            arrivals = sum(key[0].startswith(f"event#{self._name}#") for key in commit.rows)
            ends = ("missed", "skipped") if arrivals > 1 else ("missed",)
            closed = "until" in old.row.get("join", ()) and new.row["earlier"][-1]["state"] in ends
            fair = (
                (old.final or closed)
                and old.generation < new.generation <= old.generation + max(arrivals, 1)
                and (commit.by.startswith("operator") or bool({"join", "step_of"} & new.row.keys()))
            )
        else:
            fair = new.state == old.state or not (old.final or new.state == "scheduled")
            fair = fair or (new.state == "scheduled" and self._turns_back(commit, old))
        if bearer := self._evidence.bearers.get(commit.by):
            own = old.state == "running" and bearer == (f"{old.id}-g{old.generation}", old.row["attempt"])
            require(own, TOKEN, f"{commit.by}, with the token of {bearer}, wrote to {old}")
        elif new.state == "succeeded" != old.state:
            require("token_hash" not in new.attempts[-1], TOKEN, f"{new} succeeded with no callback")
        require(fair, "final is final", f"{commit.by} made {old} into {new}")
        ended = [attempt for attempt in old.attempts if "outcome" in attempt]
        require(new.attempts[: len(ended)] == ended, "one owner", f"{commit.by} rewrote an ended attempt of {old}")
        if old.state != "running":
            return
        if len(new.attempts) < len(old.attempts):
            # Its call was refused. With the claim forgotten, any call that was made all the same has no claim.
            owner, _ = self._claims.pop((f"{old.id}-g{old.generation}", old.row["attempt"]))
            require(commit.by == owner, "one owner", f"{commit.by} took back the attempt of {old}")
            self.refusals += 1
            return
        before, after = old.attempts[-1], (new.attempts[-1:] or [{}])[0]
        turned_back = self._jump.corrected_at and commit.by.startswith("planner") and "outcome" not in after
        # The owner of an attempt that was claimed ahead notes when it really made the call.
        noted = commit.by == before["owner"] and old.time("fire_at") == time_of(before["started_at"])
        fields = before.keys() - {"started_at"} if turned_back or noted else before
        same = len(new.attempts) == len(old.attempts) and all(after.get(field) == before[field] for field in fields)
        require(same, "one owner", f"{commit.by} claimed {old}, which {before['owner']} holds")
        if commit.by != before["owner"] and (after != before or new.row.get("lease") != old.row["lease"]):
            # Once the worker has let go, any process may cancel the attempt, or move a fan-out on.
            let_go = old.open_fan_out or (old.detached and after.get("outcome") == "cancelled")
            fair = bearer or turned_back or let_go or self._has_lapsed(commit, old.row["lease"], after)
            require(fair, "one owner", f"{commit.by} wrote to the attempt of {old} that {before['owner']} holds")

    def _has_lapsed(self, commit, lease, attempt):
        ends_at = min(time_of(lease.get("expires_at")) or FOR_EVER, time_of(lease["timeout_at"]))
        was_ahead = self._jump.began_at <= commit.at and commit.began - self._evidence.max_skew <= (
            self._jump.corrected_at or FOR_EVER
        )
        lapsed = ends_at <= commit.at + self._evidence.max_skew + self._jump.by * was_ahead
        return commit.by.startswith("sweeper") and lapsed and attempt.get("outcome") in ("lost", "timed_out")

    def _attempt_started(self, commit, run):
        attempt, versions = run.attempts[-1], self._versions[run.task]
        identity = f"{run.id}-g{run.generation}", attempt.get("number", 1)
        require(identity not in self._claims, "one owner", f"attempt {identity} was claimed twice")
        self._claims[identity] = commit.by, attempt["fence"]
        task, started = versions[-1].document, time_of(attempt["started_at"])
        require(task, "changes hold", f"{run} started after its task was deleted")
        require(
            run.row.get("forced") or versions[-1].paused_until <= started, "changes hold", f"{run} began in a pause"
        )
        for window in self._windows:
            # A claim is not conditional on the tenant's record, so one that was under way may miss a new window.
            held = window["mutex"] in task["mutex"] and "shard" not in run.row and window["known_at"] < commit.began
            inside = time_of(window["start"]) <= started < time_of(window["end"])
            require(not (held and inside), "maintenance holds", f"{run} began within {window}")
        # A run that came due by a clock that was ahead, and whose call was refused, stays due after the correction.
        came_due = "refusals" in run.row and (
            identity in self._claimed_ahead or self._jump.is_ahead(run.time("fire_at"))
        )
        require(run.time("fire_at") <= started or came_due, "never early", f"{run} started before it was due")
        self._starts[identity] = started
        if started > commit.clock and not self._jump.by:
            self.claims_ahead += 1
            require(started <= commit.clock + MAX_LEAD, "never early", f"{run} was claimed too far ahead")
        if self._jump.is_ahead(started):
            self._claimed_ahead.add(identity)
        most = max(version.document["retry"]["max_attempts"] for version in versions if version.document)
        require(identity[1] <= most, "at most max_attempts", f"{run} began attempt {identity[1]} of {most}")

        key = run.row.get("key_value") if "turn_key" in run.row else None
        mutexes = [f"mutex {name}".replace("{key}", key or "") for name in task["mutex"]]
        for fenced in (run.task, *mutexes):
            # Attempts of one task that are claimed together are met here in no particular order.
            rising = attempt["fence"] > self._fences[fenced] or self._fences[fenced, "by"] is commit
            require(rising, "fences rise", f"{run} has fence {attempt['fence']} on {fenced}")
            self._fences[fenced], self._fences[fenced, "by"] = max(attempt["fence"], self._fences[fenced]), commit

        # A shard takes no turn, since its parent bounds how many run at once.
        lane = run.task if key is None else f"{run.task} for {key}"
        turn = [] if "shard" in run.row else [lane]
        self._held[run.id] = dict.fromkeys((*mutexes, "quota", *turn), 1) | task["resources"]
        # A run that overlap let in before an edit stays in.
        since = min(self._made_at[each] for each, held in self._held.items() if lane in held or each == run.id)
        turns = max(version.turns for version in in_force(versions, since, FOR_EVER))
        sizes = self._limits["pools"] | {"quota": self._limits["max_concurrent_runs"] or FOR_EVER, lane: turns}
        for pool in self._held[run.id]:
            used = sum(held.get(pool, 0) for held in self._held.values())
            promise = "no key is over its limit" if " for " in pool or "customer:" in pool else "no pool is exceeded"
            require(used <= sizes.get(pool, 1), promise, f"{run} makes {used} in {pool}")
        # A start by a slow clock counts in the minute that others have already reached.
        minute = max(started // 60_000, *self._starts_by_minute, 0)
        self._starts_by_minute[minute] += 1
        within = self._starts_by_minute[minute] <= (self._limits["runs_per_minute"] or FOR_EVER)
        require(within or self._jump.by, "no pool is exceeded", f"{run} is over runs_per_minute")

    def _judge_calls(self, calls):
        seen = set()
        for call in calls:
            identity = call.idempotency_key, call.attempt
            require(identity not in seen, "one owner", f"attempt {identity} called its target twice")
            require(self._claims.get(identity) == (call.by, call.fence), "one owner", f"{call} had no claim")
            on_time = self._starts[identity] <= call.clock or self._jump.is_ahead(self._starts[identity])
            require(on_time, "never early", f"{call} was made before its attempt's time")
            seen.add(identity)
        for run in self.runs.values():
            if run.state == "succeeded" and run.task != BACKFILL:
                call = self._evidence.calls[run.row["result"]]
                own = (call.idempotency_key, call.attempt) == (f"{run.id}-g{run.generation}", run.row["attempt"])
                require(own and call.succeeds, "one owner", f"{run} has the result of {call}")

    def _judge_events(self):
        by_id, updates, failures, breaches = {}, Counter(), set(), set()
        for identity, kind, detail in self._evidence.events:
            if detail.get("tenant") != self._name or detail.get("id") in self._forgotten:
                continue
            if identity in by_id:
                require(
                    by_id[identity] == detail or "task" not in detail or (self._jump.by and "breach" in detail),
                    "every change is published",
                    f"{identity} names two events",
                )
            elif kind == "task.execution.updated":
                updates[detail["id"], detail["generation"], detail["state"], detail["attempt"]] += 1
            elif kind == "task.execution.failed":
                failures.add((detail["id"], detail["generation"]))
            elif kind == "task.sla.breached":
                breaches.add((detail["id"], detail["breach"]))
            by_id[identity] = detail
        changes = Counter(change for change in self._changes if change[0] not in self._forgotten)
        require(not changes - updates, "every change is published", f"no event tells of {changes - updates}")
        require(not updates.keys() - changes, "every change is published", f"{updates - changes} never happened")
        failed = {(run_id, generation) for run_id, generation, state, _ in changes if state == "failed"}
        require(
            failed == failures, "every change is published", f"failures and their events differ: {failed ^ failures}"
        )
        # Deadlines mean nothing across a jump of the clock.
        if not self._jump.by:
            self._judge_breaches(breaches)

    def _judge_breaches(self, alerted):
        owed, allowed, skew = set(), set(), self._evidence.max_skew
        for run, seen_at in (*self._first_lives.values(), *self._withdrawn):
            # A join has no deadline until its last parent has succeeded.
            waited = "join" in run.row and "upstream" not in run.row
            if run.cause == "backfill" or waited or {"shard", "step_of"} & run.row.keys():
                continue
            versions, fire_at, finished = self._versions[run.task], run.time("fire_at"), run.time("finished_at")
            # What a pause holds or a delete withdraws loses its SLA.
            lived_through = in_force(versions, fire_at - 2 * skew, seen_at + 2 * skew)
            excused = any(not each.document or each.paused_until > fire_at - 2 * skew for each in lived_through)
            # A delayed run gets its deadlines from its task as that stands when a worker comes to it.
            excused = excused or ("delay" in run.row and "start_by" not in run.row)
            for kind, met_at in (("start", run.time("started_at") or finished), ("finish", finished)):
                deadline = fire_at + (length_of(versions[1].document["sla"][f"{kind}_within"]) or FOR_EVER)
                behind_hung = run.state == "skipped" and "and had been for" in run.row["reason"]
                missed = (run.state == "missed" and not run.attempts) or (behind_hung and kind == "start")
                broken = run.final and (kind == "start" if missed else met_at > deadline)
                if broken and not excused:
                    owed.add((run.id, kind))
                if broken or seen_at + skew > deadline:
                    allowed.add((run.id, kind))
        require(owed <= alerted, "every breach is alerted", f"no event tells of {sorted(owed - alerted)}")
        require(alerted <= allowed, "every breach is alerted", f"{sorted(alerted - allowed)} broke no deadline")
