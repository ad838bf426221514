"""The ways in which slots fall in real time, before bounds and exclusions. The DST rule is in `Cron`."""

from dataclasses import dataclass
from datetime import datetime

from onbeat.rules.schedule.cron.expression import Expression
from onbeat.rules.schedule.cron.zone import END_OF_TIME, LARGEST_CHANGE, NEVER, Zone


@dataclass(frozen=True, slots=True)
class Cron:
    expression: Expression
    zone: Zone
    fire_after_gap: bool

    def first_from(self, instant: int) -> int:
        """The first slot at or after `instant`, or `NEVER`."""
        expression = self.expression
        while instant <= END_OF_TIME:
            start, end, offset, offset_before = self.zone.span_at(instant)
            wall = instant + offset
            if not expression.real_time:
                # A fixed time is looked for from where the clocks left off. When they went back, that passes over
                # the repeated hour. When they went forward, it takes in the gap, whose matches all land on `start`.
                left_off = start + offset_before
                if left_off > wall or (instant == start and self.fire_after_gap):
                    wall = left_off
            slot = expression.first_from(wall) - offset
            if slot < end:
                return max(slot, instant)
            # The offset may differ by then, so look again from nearer. A change that is close may bring back
            # wall times from before `instant`, so that one is never jumped over.
            instant = end if end - instant < LARGEST_CHANGE else max(end, slot - LARGEST_CHANGE)
        return NEVER

    def count(self, start: int, stop: int) -> int:
        """How many slots are at or after `start`, and before `stop`."""
        total = 0
        while start < stop and (slot := self.first_from(start)) < stop:
            # The DST rule decides only the first slot of a span. Every later match of the wall time is a slot.
            span = self.zone.span_at(slot)
            start = min(span.end, stop)
            total += 1 + self.expression.count(slot + 1 + span.offset, start + span.offset)
        return total


@dataclass(frozen=True, slots=True)
class Every:
    interval: int
    origin: int

    def first_from(self, instant: int) -> int:
        return instant + (self.origin - instant) % self.interval

    def count(self, start: int, stop: int) -> int:
        """How many slots are at or after `start`, and before `stop`."""
        return len(range(self.first_from(start), stop, self.interval))


@dataclass(frozen=True, slots=True)
class EveryDays:
    """Whole days apart on the zone's clocks, under the rule of a cron expression with a fixed time."""

    interval: int
    # A wall time.
    origin: int
    zone: Zone
    fire_after_gap: bool

    def first_from(self, instant: int) -> int:
        wall = instant - LARGEST_CHANGE
        wall += (self.origin - wall) % self.interval
        while wall <= END_OF_TIME:
            slot = self.zone.instant_at(wall)
            if slot >= instant and (self.fire_after_gap or self.zone.wall_at(slot) == wall):
                return slot
            wall += self.interval
        return NEVER

    def count(self, start: int, stop: int) -> int:
        """How many slots are at or after `start`, and before `stop`."""
        total = 0
        while (slot := self.first_from(start)) < stop:
            start, total = slot + 1, total + 1
        return total


@dataclass(frozen=True, slots=True)
class Once:
    slot: int
    written: datetime

    def first_from(self, instant: int) -> int:
        return self.slot if instant <= self.slot else NEVER

    def count(self, start: int, stop: int) -> int:
        """How many slots are at or after `start`, and before `stop`."""
        return int(start <= self.slot < stop)


Rhythm = Cron | Every | EveryDays | Once
