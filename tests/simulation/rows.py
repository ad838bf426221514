"""The model's own reading of stored rows. Like the rest of the model, it imports nothing of Onbeat's."""

import re
from datetime import datetime
from functools import cache

FINAL = ("succeeded", "failed", "cancelled", "skipped", "missed")
FOR_EVER = float("inf")


class Violation(Exception):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(holds, promise, detail):
    if not holds:
        raise Violation(promise, detail)


def time_of(text):
    return text and round(datetime.fromisoformat(text).timestamp() * 1000)


@cache
def length_of(text):
    units = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
    return text and sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)(ms|s|m|h)", text))


class RunRow:
    def __init__(self, row):
        self.row, self.id, self.task = row, row["id"], row["task"]
        self.state, self.generation = row.get("state", "scheduled"), row.get("generation", 1)
        self.cause, self.attempts = row.get("triggered_by", "schedule"), row.get("attempts", [])
        self.final = self.state in FINAL
        self.detached = row.get("lease", {}).get("detached", False)
        self.open_fan_out = self.detached and "fan_out" in row

    @property
    def as_of(self):
        made = f"{self.id[:15]}.{self.id[15:18]}Z"
        return time_of(self.row.get("works_for") or self.row.get("slot") or made)

    def time(self, field):
        return time_of(self.row.get(field))

    def __str__(self):
        return f"run {self.id} of {self.task} ({self.state}, generation {self.generation})"


class Version:
    """A task from one change to the next. With no row, it is deleted.

    A change takes effect at some moment between its request and its commit, by a clock that may be wrong: so between
    `earliest` and `latest`.
    """

    def __init__(self, row, earliest, latest):
        self.earliest, self.latest = earliest, latest
        self.document = row and row["document"]
        pause = row and row.get("pause")
        self.paused_until = (time_of(pause.get("until")) or FOR_EVER) if pause else 0
        self.paused_since = time_of(pause["since"]) if pause else 0
        self.jitter = length_of(self.document["jitter"]) if row else 0

    @property
    def turns(self):
        if self.document is None:
            return 0
        return (self.document["max_concurrency"] or FOR_EVER) if self.document["overlap"] == "allow" else 1

    def slots(self, first, last):
        """Both ends included. An `every` schedule counts from 1970."""
        if self.document is None or not (self.document.get("trigger") or {}).get("every"):
            return range(0)
        period, end = length_of(self.document["trigger"]["every"]), time_of(self.document["trigger"]["end_at"])
        return range(first + -first % period, min(last, end) + 1, period)


def in_force(versions, start, end):
    """The versions that may have held at some time from `start` to `end`."""
    ends = [*(version.latest for version in versions[1:]), FOR_EVER]
    return [
        version for version, until in zip(versions, ends, strict=True) if version.earliest <= end and start <= until
    ]
