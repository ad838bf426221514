"""Events start their runs once: one for each event and task, or one for the latest of the events that are debounced."""

from collections import defaultdict

from tests.simulation.rows import require, time_of

ONCE, DEBOUNCE = "one run for each event", "debounce loses no event"


class Triggers:
    def __init__(self, versions):
        self._versions = versions
        # By stored id: the event, and when it was received.
        self.events = {}
        # By task and what an event tells of: the ids of the runs that it started, or was folded into.
        self._runs = defaultdict(set)
        # By debounced run, the stored ids of its events.
        self.folded = defaultdict(list)
        self._successes = set()

    def event_written(self, row):
        require(row["id"] not in self.events, ONCE, f"event {row['event']['id']} was stored twice")
        self.events[row["id"]] = row["event"], time_of(row["received_at"])

    def run_written(self, old, new):
        if new.state == "succeeded":
            self._successes.add((new.task, new.id, new.generation))
        if "join" in new.row:
            return
        if new.cause == "event" and old is None:
            self._runs[new.task, self._subject(new.row["event"])].add(new.id)
        elif new.cause == "event" and old.state != "scheduled":
            require(new.row["event"] == old.row["event"], DEBOUNCE, f"{new} got another event after it came due")

    def absorbed(self, row, run):
        """`run` is as the same commit left it."""
        require(run and run.state == "scheduled", DEBOUNCE, f"an event was folded into {run}, which is not pending")
        self._runs[row["task"], self._subject(row["event"])].add(run.id)
        self.folded[run.id].append(row["event"])

    def judge(self, runs, accepted, calls, jump):
        """`accepted` has the ids of the events whose senders were told that they had arrived."""
        for task, versions in self._versions.items():
            trigger = versions[1].document.get("trigger") or {}
            if isinstance(trigger.get("after"), list):
                continue
            # An event's id starts with its type.
            kind = (trigger.get("event") or {}).get("detail-type", ["order"])[0]
            owed = (
                {each for each in accepted if each.startswith(kind)}
                if trigger.get("event")
                else {s[1:] for s in self._successes if s[0] == trigger.get("after")}
            )
            started = {subject: ids for (name, subject), ids in self._runs.items() if name == task}
            promise = DEBOUNCE if trigger.get("debounce") else ONCE
            require(owed <= started.keys(), promise, f"{task} has no run for {sorted(owed - started.keys())}")
            require(trigger.get("event") or started.keys() <= owed, ONCE, f"{task} follows what did not succeed")
            for subject, ids in started.items():
                require(len(ids) == 1, promise, f"{subject} is in each of {sorted(ids)}")
        for run_id, stored_ids in self.folded.items():
            events, kept = [self.events[each] for each in stored_ids], self.events[runs[run_id].row["event"]]
            require(len({event["detail"]["key"] for event, _ in events}) == 1, DEBOUNCE, f"{run_id} mixes keys")
            # Events that were received by different clocks have no order.
            if len({jump.is_ahead(at) for _, at in events}) == 1:
                require(kept in events and kept[1] == max(at for _, at in events), DEBOUNCE, f"{run_id} is not latest")
        for call in calls:
            stored_id = runs[call.run_id].row.get("event")
            given = stored_id and self.events[stored_id][0]["id"]
            # A join that runs again has a later event.
            require(
                call.event == given or "join" in runs[call.run_id].row,
                ONCE,
                f"{call} should have had the event {given}",
            )

    def _subject(self, stored_id):
        event = self.events[stored_id][0]
        return (event["detail"]["id"], event["detail"]["generation"]) if event["source"] == "onbeat" else event["id"]
