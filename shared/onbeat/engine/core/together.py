"""Lets requests that come at the same time share their reads and their commit, as the bus's batches do on AWS."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

T = TypeVar("T")
V = TypeVar("V")


@dataclass(slots=True)
class _Waiting:
    item: Any
    # It is released when the result is there, or when this caller is to do the next group's work.
    signal: threading.Lock = field(default_factory=threading.Lock)
    done: bool = False
    result: Any = None


_lock = threading.Lock()
# By place, while a group's work is being done: the items that have come since.
_queues: dict[Hashable, list[_Waiting]] = {}


def together(place: Hashable, item: T, work: Callable[[list[T]], Sequence[V | Exception]]) -> V:
    """Returns or raises what `work` gives for the item. It is done with the others of the same place.

    Any caller's `work` may be used for all, so `place` must name what it depends on. A lone caller waits for nobody.
    """
    own = _Waiting(item)
    own.signal.acquire()
    with _lock:
        leads = place not in _queues
        _queues.setdefault(place, []).append(own)
    if not leads:
        own.signal.acquire()
    if not own.done:
        _lead(place, work)
    if isinstance(own.result, BaseException):
        raise own.result
    return cast(V, own.result)


def _lead(place: Hashable, work: Callable[[list[Any]], Sequence[Any]]) -> None:
    with _lock:
        group, _queues[place] = _queues[place], []
    try:
        results = list(zip(group, work([member.item for member in group]), strict=True))
    except BaseException as error:
        results = [(member, error) for member in group]
    for member, result in results:
        member.result, member.done = result, True
    # The leader is the first of its group. The others go first, so that their next items join the next group.
    for member in group[1:]:
        member.signal.release()
    with _lock:
        if following := _queues[place]:
            following[0].signal.release()
        else:
            del _queues[place]
