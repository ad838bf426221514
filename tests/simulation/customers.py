"""Order within a key, throttles and delayed runs. Limits by key are judged with the other pools."""

from collections import Counter, defaultdict

from tests.simulation.rows import length_of, require, time_of

ORDER, THROTTLE, DELAYED = "a key's runs start in order", "no window is over its throttle", "started or cancelled"
REMIND, PARTNER = "remind", {"limit": 2, "per": "4s"}


class Customers:
    def __init__(self, versions, evidence):
        self._versions, self._skew, self._jump = versions, evidence.max_skew, evidence.jump
        # By task and key, the runs that wait for their first start, each with when it began to.
        self._queues = defaultdict(dict)
        # By throttle, when each start was.
        self._starts = defaultdict(list)
        # By run and generation: its key, when it was stored, and when it started.
        self._delayed = {}
        self._begun = set()
        self._leftovers, self._counts = {}, {}
        # Of the shared throttle: its starts so far with its row's record of them, and when one was last counted again.
        self._counted, self._recounted_at = (0, None), 0
        self.seen = Counter()

    def run_written(self, commit, old, new):
        identity, key = (new.id, new.generation), new.row.get("key_value")
        if "turn_key" not in new.row:
            return
        queue = self._queues[new.task, key]
        if new.state == "waiting" and new.generation == 1 and identity not in self._begun:
            queue.setdefault(new.id, commit.at)
            self.seen["keys: runs that waited for a throttle"] += "throttle" in new.row.get("reason", "")
        elif new.final:
            queue.pop(new.id, None)
            self.seen["keys: runs beyond max_queued"] += "max_queued" in new.row.get("reason", "")
        if {"unstarted", "delay"} <= new.row.keys():
            self._delayed.setdefault(identity, [key, commit.at, None])

    def run_removed(self, run):
        self._delayed.pop((run.id, run.generation), None)

    def attempt_started(self, commit, run):
        task, key, identity = self._versions[run.task][-1].document, run.row.get("key_value"), (run.id, run.generation)
        if "turn_key" in run.row and identity not in self._begun:
            queue = self._queues[run.task, key]
            since = queue.pop(run.id, commit.at)
            if task["overlap"] == "queue" and run.generation == 1:
                ahead = [other for other, at in queue.items() if at < since]
                require(not ahead, ORDER, f"{run} started before {ahead}")
                self.seen["keys: runs that started with others queued"] += bool(queue)
            if identity in self._delayed:
                self._delayed[identity][2] = commit.at
        self._begun.add(identity)
        if (throttle := task.get("throttle")) and not self._jump.by:
            name, rate = (throttle, PARTNER) if isinstance(throttle, str) else ((run.task, key), throttle)
            starts = self._starts[name]
            # A start counts by its worker's clock, or by a faster one that came before it. A key's throttle is deleted
            # when it is idle, so there the clocks may differ.
            starts.append(max(time_of(run.attempts[-1]["started_at"]), *starts[-1:], 0))
            now = max(starts[-1], self._recounted_at) if name == throttle else commit.at + 3 * self._skew
            within = [at for at in starts if at > now - length_of(rate["per"])]
            require(len(within) <= rate["limit"], THROTTLE, f"{run} makes {len(within)} starts in {name}")

    def committed(self, commit, by_kind, runs, events):
        """`events` has each stored event, by id."""
        for partition, sort, row in (*by_kind["unstarted"], *by_kind["pool"]):
            if partition.endswith("#throttle:partner") and sort == "-" and row:
                counted = len(self._starts["partner"]), row.get("recent")
                if counted[0] == self._counted[0] and counted[1] != self._counted[1]:
                    # A worker has counted a late call again, and let go of the starts that were old by its own clock.
                    self._recounted_at = max(self._recounted_at, commit.clock)
                self._counted = counted
            if (
                partition.startswith("unstarted")
                or "customer:" in partition
                or ("#turn:" in partition and "/" in partition)
            ):
                self._leftovers[partition, sort] = row
        self._counts |= {sort: row.get("runs", 0) for _, sort, row in by_kind["count"] if sort.startswith("delayed")}
        if not by_kind["unstarted"] and not by_kind["event"]:
            return
        pending = [run for run in runs.values() if self._is_pending(run)]
        put = Counter(run.row["key_value"] for run in pending if run.cause == "delayed")
        require(max(put.values(), default=0) <= 1, DELAYED, f"a key has two pending runs: {put}")
        for _, sort, row in by_kind["event"]:
            if sort != "-" and row["task"] == REMIND and not row["run_id"]:
                key = events[row["event"]][0]["detail"]["key"]
                # A run that is stored while the event is being taken in may come after it.
                since = commit.began - self._skew
                left = [run.id for run in pending if run.row["key_value"] == key and self._stored_at(run) < since]
                require(not left, DELAYED, f"cancel_on left {left}")

    def _stored_at(self, run):
        return self._delayed.get((run.id, run.generation), (None, 0))[1]

    def judge(self, runs, cancels):
        """`cancels` has the key of each request to cancel that was answered, and when it began and ended."""
        for key, began, ended in cancels:
            for (run_id, _), (own, stored_at, started_at) in self._delayed.items():
                outlived = own == key and stored_at < began and (started_at or 0) > ended
                require(not outlived, DELAYED, f"{run_id} started after its key was cancelled")
        for (run_id, generation), (_, _, started_at) in self._delayed.items():
            run = runs[run_id]
            if run.generation != generation:
                continue
            overlaps = self._versions[REMIND][-1].document["overlap"] == "skip"
            excused = {"cancelled": True, "missed": "until" in run.row["delay"], "skipped": overlaps}
            require(started_at or excused.get(run.state), DELAYED, f"{run} was dropped: {run.row.get('reason')}")
            self.seen[f"delayed runs: {'started' if started_at else run.state}"] += 1
        left = [key for key, row in self._leftovers.items() if row]
        require(not left, "nothing leaks", f"rows are left for keys: {left}")
        require(not sum(self._counts.values()), "nothing leaks", f"delayed runs are still counted: {self._counts}")

    def _is_pending(self, run):
        return not run.final and (run.id, run.generation) in self._delayed.keys() - self._begun
