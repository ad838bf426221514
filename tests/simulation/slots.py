"""Every slot has exactly one record. The model works the slots out for itself, from the tasks' changes."""

from collections import defaultdict

from tests.simulation.rows import FOR_EVER, in_force, require

PROMISE, RECOVERY = "one record for each slot", "tasks outlive a clock jump"


class Slots:
    def __init__(self, versions):
        self._versions = versions
        # By task and slot: the ids of the rows that the schedule made for it, and of those that a backfill made.
        self._records = defaultdict(set)
        self._backfilled = set()
        self._stretches = []

    def made(self, run):
        if (slot := run.time("slot")) is None:
            return
        if run.cause == "backfill":
            self._backfilled.add((run.task, slot))
        elif last := run.time("last_slot"):
            # A stretch passes over the slots that have rows of their own.
            within = self._versions[run.task][-1].slots(slot, last)
            counted = [each for each in within if not self._has_own_row(run.task, each)]
            self._stretches.append((run, counted))
        else:
            self._records[run.task, slot].add(run.id)

    def removed(self, run):
        self._records[run.task, run.time("slot")].discard(run.id)

    def judge_recovery(self, runs, since):
        """After a clock jump, each slot from `since` on ran at its time or had run, or was dropped only when due."""
        by_slot = {(run.task, run.time("slot")): run for run in runs.values() if not run.time("last_slot")}
        for task, versions in self._versions.items():
            for slot in versions[-1].slots(since, FOR_EVER):
                run = by_slot.get((task, slot))
                require(run, RECOVERY, f"slot {slot} of {task} has no run")
                cancelled = run.state == "cancelled" and run.time("finished_at") < slot
                on_time = slot <= run.time("finished_at") < slot + 1_000_000
                require(run.attempts or cancelled or on_time, RECOVERY, f"{run} was dropped by a wrong clock")
        for run in runs.values():
            require((run.time("last_slot") or 0) < since, RECOVERY, f"{run} stands for slots that came later")

    def judge(self, runs):
        for run, counted in self._stretches:
            owed = [self._owed(run.task, slot) for slot in counted]
            sure = [slot for slot, each in zip(counted, owed, strict=True) if each == {True}]
            sure = [slot for slot in sure if (run.task, slot) not in self._backfilled]
            least, most = len(sure), sum(True in each for each in owed)
            require(least <= run.row["slots"] <= most, PROMISE, f"{run} counts {run.row['slots']}, not {least}-{most}")
            for slot, each in zip(counted, owed, strict=True):
                if slot in sure or slot in (run.time("slot"), run.time("last_slot")):
                    self._records[run.task, slot].add(run.id)
                elif True in each:
                    self._backfilled.add((run.task, slot))
        for (task, slot), ids in self._records.items():
            require(len(ids) <= 1, PROMISE, f"slot {slot} of {task} is recorded by each of {sorted(ids)}")
            # An operator may cancel a planned run before the change that would have withdrawn it.
            if any(runs[each].state != "cancelled" and runs[each].generation == 1 for each in ids):
                require(True in self._owed(task, slot), PROMISE, f"{ids} of {task} is for a paused slot, or for none")
        for task, versions in self._versions.items():
            # A delete takes with it the slots that the scheduler had not yet come to.
            since = max(version.latest for version in versions if version.document is None)
            for slot in sorted(
                {slot for version in versions for slot in version.slots(since or versions[1].latest, FOR_EVER)}
            ):
                recorded = self._records[task, slot] or (task, slot) in self._backfilled
                require(recorded or False in self._owed(task, slot), PROMISE, f"slot {slot} of {task} has no record")

    def _has_own_row(self, task, slot):
        return bool(self._records[task, slot])

    def _owed(self, task, slot):
        """Whether the slot should have a record. Both answers are fair if a change raced with it."""
        versions = self._versions[task]
        latest = slot + max(version.jitter for version in versions)
        answers = set()
        for version in in_force(versions, slot, latest):
            if not version.slots(slot, slot):
                answers.add(False)
            else:
                answers |= {version.paused_until <= slot, version.paused_until <= latest}
                # A pause that a fast clock has dated leaves out the slots before that date.
                answers |= {True} if slot < version.paused_since else set()
        return answers
