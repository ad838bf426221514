"""Gathers the waits of a prediction into conflicts, so that one which recurs is told once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from onbeat.model.pool import split_pool_name
from onbeat.model.run import Breach
from onbeat.rules.forecast.queues import Jam, Predicted
from onbeat.rules.forecast.simulation import Prediction

Kind = Literal["mutex", "pool", "quota", "overlap", "deadline", "throttle"]
_KINDS: dict[str, Kind] = {
    "mutex": "mutex",
    "pool": "pool",
    "quota": "quota",
    "turn": "overlap",
    "throttle": "throttle",
}


def kind_of(pool: str) -> Kind:
    return _KINDS[split_pool_name(pool)[0]]


def name_of(pool: str) -> str:
    """The name that users know a pool by. A task's own throttle has the task's."""
    return split_pool_name(pool).subject.partition("/")[0]


def shown(pool: str) -> str:
    name = split_pool_name(pool)
    return f"the throttle of `{name_of(pool)}`" if name.is_keyed else name.shown


class Breached(NamedTuple):
    task: str
    breach: Breach
    runs: int
    # The first deadline that is broken.
    at: int


@dataclass(eq=False)
class Conflict:
    """The jams of one pool that have a waiting task in common."""

    pool: str
    # By time.
    jams: list[Jam]
    # The runs that are stopped, by task, with the task that is stopped first at the front.
    stopped: dict[str, list[Predicted]]

    @property
    def kind(self) -> Kind:
        return kind_of(self.pool)

    @property
    def at(self) -> int:
        return self.jams[0].at

    @cached_property
    def holders(self) -> list[str]:
        return list(dict.fromkeys(name for jam in self.jams for name in jam.holders))

    @cached_property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys((*self.holders, *self.stopped)))

    @cached_property
    def runs(self) -> list[Predicted]:
        return [run for runs in self.stopped.values() for run in runs]

    @cached_property
    def longest_wait(self) -> int:
        return max(run.wait for run in self.runs)

    @cached_property
    def dropped(self) -> int:
        """How many runs are lost. Under `replace`, each newcomer costs the run before it."""
        return sum(
            run.outcome != "runs" or (self.kind == "overlap" and run.profile.overlap == "replace") for run in self.runs
        )

    def breaches(self) -> Iterator[Breached]:
        for name, runs in self.stopped.items():
            late: dict[Breach, list[Predicted]] = defaultdict(list)
            for run in runs:
                for breach in run.breaches:
                    late[breach].append(run)
            for breach, (first, *more) in late.items():
                yield Breached(name, breach, 1 + len(more), first.must(breach))


def find_conflicts(prediction: Prediction, until: int) -> list[Conflict]:
    """Of the runs that are due by `until`, earliest first."""
    stopped: dict[tuple[str, str], list[Predicted]] = defaultdict(list)
    leaders: dict[Jam, Jam] = {}
    first_jams: dict[tuple[str, str], Jam] = {}

    def leader(jam: Jam) -> Jam:
        while (above := leaders.setdefault(jam, jam)) is not jam:
            leaders[jam] = leaders[above]
            jam = above
        return jam

    for name, runs in prediction.items():
        for run in runs:
            for jam in run.jams if run.due <= until else ():
                waiting = stopped[key := (jam.pool, name)]
                if not waiting or waiting[-1] is not run:
                    waiting.append(run)
                first = first_jams.setdefault(key, jam)
                if jam not in leaders or leaders[jam] is not leaders[first]:
                    leaders[leader(jam)] = leader(first)

    conflicts: dict[Jam, Conflict] = {}
    for jam in sorted(leaders, key=lambda jam: (jam.at, jam.pool)):
        conflicts.setdefault(leader(jam), Conflict(jam.pool, [], {})).jams.append(jam)
    for key in sorted(stopped, key=lambda key: (stopped[key][0].due, stopped[key][0].end or 0, key)):
        conflicts[leader(first_jams[key])].stopped[key[1]] = stopped[key]
    return list(conflicts.values())
