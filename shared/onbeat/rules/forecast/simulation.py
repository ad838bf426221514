"""Plays a scene forward under the engine's own rules of overlap and queueing, with every attempt succeeding."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush
from itertools import count

from onbeat.model.event import MAX_CHAIN
from onbeat.model.maintenance import Window
from onbeat.model.names import KEY_MARK
from onbeat.model.pool import RATE_QUOTA
from onbeat.rules.forecast.joins import Joins, OpenJoin
from onbeat.rules.forecast.maintenance import holding
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.forecast.queues import Outcome, Predicted, Queue, Rank
from onbeat.rules.forecast.scene import Ongoing, Scene
from onbeat.rules.runs.overlap import settle_overlap
from onbeat.rules.runs.queueing import NeverFits, blocked, quota_demands, shared_capacity
from onbeat.rules.schedule.cron.zone import MINUTE, to_millis

# Each task's runs, in the order in which they come due.
Prediction = dict[str, list[Predicted]]
Needs = tuple[tuple[Queue, int], ...]


def predict(scene: Scene, luck: Callable[[], float] | None = None) -> Prediction:
    """`luck` draws how many standard deviations longer than usual each run takes."""
    return _Simulation(scene, luck).play()


class _Lane:
    """The part of one task, or of one of its keys, in a simulation."""

    __slots__ = ("holds", "length", "needs", "runs", "throttle", "turn", "waiting")

    def __init__(self, profile: Profile, demands: Needs, quotas: Needs, held_quotas: Needs, caution: float) -> None:
        self.needs = demands + quotas
        self.holds = demands + held_quotas
        self.turn = Queue(profile.turn, profile.turns or math.inf)
        self.length = profile.duration.at(caution) if caution else profile.duration.usual
        self.runs: list[Predicted] = []
        self.throttle: Queue | None = None
        self.waiting = 0


class _Simulation:
    def __init__(self, scene: Scene, luck: Callable[[], float] | None) -> None:
        self.scene, self.luck, self.now = scene, luck, scene.now
        self.followers, self.joins = scene.dependants, Joins(scene)
        # By time, the joins that then stop waiting and run.
        self.timeouts: dict[int, list[OpenJoin]] = {}
        self.slots_to_join: set[Predicted] = set()
        self.queues: dict[str, Queue] = {}
        self.quota_demands = quota_demands(scene.limits)
        self.quotas = self._needs(self.quota_demands)
        self.rate = self._queue(RATE_QUOTA)
        self.rate.used, self.next_minute = scene.starts, scene.now - scene.now % MINUTE + MINUTE
        self.freed: dict[Queue, None] = {}
        self.serial = count()
        # By time. `times` is a heap of their keys, and may hold one twice.
        self.arrivals: dict[int, list[Predicted]] = {}
        self.claims: dict[int, list[Predicted]] = {}
        self.endings: dict[int, list[Predicted]] = {}
        self.patience: dict[int, list[Predicted]] = {}
        self.times: list[int] = []
        self.held_quotas = tuple(need for need in self.quotas if need[0] is not self.rate)
        self.keyed_queues: dict[tuple[str, str | None], Queue] = {}
        # By time, the throttles that then have units come free.
        self.refills: dict[int, list[Queue]] = {}
        self.lanes = {profile: self._new_lane(profile, None) for profile in scene.profiles.values()}
        self.keyed_lanes: dict[tuple[Profile, str], _Lane] = {}

    def play(self) -> Prediction:
        for ongoing in sorted(self.scene.ongoing, key=lambda run: run.fire_at):
            self._resume(ongoing)
        arrivals = self.arrivals
        # In this order, the runs of one instant arrive by rank.
        for profile in sorted(self.lanes, key=lambda profile: (-profile.head_start, profile.tiebreak)):
            runs = [Predicted(profile, slot, fire_at) for slot, fire_at in self.scene.firings[profile.name]]
            if profile.join:
                self.slots_to_join.update(runs)
            for run in runs if profile.finish_by is not None else ():
                self._give_deadline(run)
            self.lanes[profile].runs += runs
            for run in runs:
                arrivals.setdefault(run.due, []).append(run)
        for join in self.joins.waiting():
            self._time_out(join)
        self.times += arrivals
        heapify(self.times)
        while self.times:
            self._step(heappop(self.times))
        return {profile.name: lane.runs for profile, lane in self.lanes.items()}

    def _step(self, now: int) -> None:
        self.now = now
        if now >= self.next_minute:
            self.rate.used, self.next_minute = 0, now - now % MINUTE + MINUTE
            self.rate.holders.clear()
            self.freed[self.rate] = None
            self._await_next_minute()
        for run in self.endings.pop(now, ()):
            if run.end is None:
                self._close(run, "runs")
                if run.profile.name in self.followers:
                    self._start_followers(run)
        for queue in self.refills.pop(now, ()) if self.refills else ():
            self._refill(queue)
        for join in self.timeouts.pop(now, ()) if self.timeouts else ():
            self._release(join)
        if now in self.patience:
            for run in self.patience.pop(now):
                if run.places and now >= run.held_until + run.profile.max_wait * bool(run.held_until):
                    self._close(run, "missed")
        if self.freed:
            self._hand_over()
        if now in self.claims:
            for run in sorted(self.claims.pop(now), key=self._rank):
                self._claim(run)
        if now in self.arrivals:
            arriving = self.arrivals.pop(now)
            for run in sorted(arriving, key=self._rank) if self.followers and len(arriving) > 1 else arriving:
                self._admit(run)
        if self.freed:
            self._hand_over()

    def _hand_over(self) -> None:
        while self.freed:
            woken = [run for queue in self.freed if queue.waiters for run in queue.next_in_line()]
            self.freed.clear()
            for run in sorted(dict.fromkeys(woken), key=self._rank) if len(woken) > 1 else woken:
                self._claim(run)

    def _admit(self, run: Predicted) -> None:
        profile = run.profile
        if profile.join and run in self.slots_to_join:
            return self._join_slot(run)
        turn = self._lane(run).turn
        if turn.waiters or turn.used >= turn.size:
            action = settle_overlap(profile.overlap, busy=True)
            if action != "queue":
                if self.scene.windows and (held := [each for each in turn.holders if each.held_until > self.now]):
                    run.held_by = held[0].held_by
                else:
                    run.jams += (turn.jammed(self.now),)
                if action == "skip":
                    return self._close(run, "skipped")
                for rival in [*turn.holders, *(waiter[2] for waiter in turn.waiters)]:
                    self._close(rival, "replaced")
        return self._claim(run)

    def _claim(self, run: Predicted) -> None:
        if run.end is not None:
            return None
        lane = self._lane(run)
        if self.scene.windows and (window := holding(self.scene.windows, run, self.now)):
            return self._hold(run, lane.turn, window)
        if not run.has_turn:
            turn = lane.turn
            if (turn.waiters or turn.used >= turn.size) and not turn.has_room(1, self._rank(run)):
                return self._wait(run, [turn], [turn])
            self._take_turn(run, turn)
        for queue, units in lane.needs:
            if queue.waiters or queue.used + units > queue.size:
                if self._is_stopped(run, lane):
                    return None
                break
        if run.places:
            self._requeue(run, ())
        for queue, units in lane.needs:
            queue.used += units
            queue.holders[run] = None
        if lane.throttle and run.profile.throttle:
            self._count_start(lane.throttle, self.now + run.profile.throttle.length, 1)
        run.start, run.holds = self.now, lane.holds
        length = run.profile.duration.at(self.luck()) if self.luck else lane.length
        return self._note(self.endings, self.now + length, run)

    def _hold(self, run: Predicted, turn: Queue, window: Window) -> None:
        if not run.has_turn and turn.has_room(1, self._rank(run)):
            self._take_turn(run, turn)
        self._requeue(run, ())
        run.jams, run.held_by, run.held_until = (), window.gate, to_millis(window.end)
        self._note(self.claims, run.held_until, run)

    def _is_stopped(self, run: Predicted, lane: _Lane) -> bool:
        rank, queues = self._rank(run), {queue.name: queue for queue, _ in lane.needs}
        found = blocked(
            run.profile.demands,
            self.quota_demands,
            [queue.name for queue in run.places],
            size_of=lambda name: queues[name].size,
            fits=lambda name, units: queues[name].has_room(units, rank),
            is_held_by_fan_out=lambda name: any(holder.fanned_out for holder in queues[name].holders),
            throttle=lane.throttle.name if lane.throttle else None,
            keyed=[name for name in run.profile.demands if KEY_MARK in name],
        )
        if isinstance(found, NeverFits):
            # The engine fails such a run at once.
            run.jams += (queues[found.pool].jammed(self.now),)
            self._close(run, "skipped")
        elif found:
            self._wait(run, [queues[name] for name in found.queues], [queues[name] for name in found.by])
        return found is not None

    def _wait(self, run: Predicted, places: list[Queue], blockers: list[Queue]) -> None:
        lane, most = self._lane(run), run.profile.max_queued
        fresh = not (run.places or run.ongoing or run.delayed or (run.has_turn and run.profile.turns))
        if not run.jams and not run.ongoing and not run.delayed:
            self._note(self.patience, self.now + run.profile.max_wait, run)
        jams = tuple([queue.jammed(self.now) for queue in blockers])
        run.jams = (*(jam for jam in run.jams if jam not in jams), *jams) if run.jams else jams
        if run.delayed or (run.profile.max_wait and not (fresh and most is not None and lane.waiting >= most)):
            self._requeue(run, tuple(places))
        else:
            self._close(run, "skipped")

    def _requeue(self, run: Predicted, places: tuple[Queue, ...]) -> None:
        rank = self._rank(run)
        for queue in run.places:
            if queue not in places:
                del queue.waiters[bisect_left(queue.waiters, (rank,))]
                self.freed[queue] = None
        for queue in places:
            if queue not in run.places:
                insort(queue.waiters, (rank, run.profile.demands.get(queue.name, 1), run))
                if queue is self.rate and len(queue.waiters) == 1:
                    self._await_next_minute()
        self._lane(run).waiting += bool(places) - bool(run.places)
        run.places = places

    def _close(self, run: Predicted, outcome: Outcome) -> None:
        run.end, run.outcome = self.now, outcome
        if run.places:
            self._requeue(run, ())
        for queue, units in run.holds:
            queue.used -= units
            del queue.holders[run]
            if queue.waiters:
                self.freed[queue] = None
        if run.has_turn:
            turn = self._lane(run).turn
            turn.used -= 1
            del turn.holders[run]
            if turn.waiters:
                self.freed[turn] = None

    def _start_followers(self, run: Predicted) -> None:
        chain = (*run.chain, run.profile.name)
        for profile in self.followers[run.profile.name] if len(chain) < MAX_CHAIN else ():
            if not profile.join:
                self._follow(profile, run.origin, self.now + profile.debounce, run)
                continue
            join = self.joins.of(profile, run.origin)
            if run.profile.name not in join.parents:
                join.parents.add(run.profile.name)
                join.origin, join.cause = min(join.origin, run.origin), run
                if join.is_complete:
                    self._release(join)
                elif not join.until and not profile.schedule:
                    join.wait_from(self.now)
                    self._time_out(join)

    def _follow(self, profile: Profile, origin: int, due: int, cause: Predicted | None) -> None:
        chain = (*cause.chain, cause.profile.name) if cause else profile.parents[:1]
        # However late a step is, it is followed if a deadline depends on it.
        in_sight = due <= self.scene.edge or profile.name in self.scene.bound_by_deadlines
        if in_sight and self.now not in profile.pause and profile.name not in chain:
            follower = Predicted(profile, origin, due, chain, cause=cause, excused=bool(cause and cause.excused))
            follower.key = cause.key if cause and not profile.join else None
            self._give_deadline(follower)
            self.lanes[profile].runs.append(follower)
            self._note(self.arrivals, due, follower)

    def _join_slot(self, run: Predicted) -> None:
        self.slots_to_join.remove(run)
        join = self.joins.of(run.profile, run.origin)
        if join.slot and not join.released:
            return self._close(run, "skipped")
        join.slot, join.released = run, False
        if join.is_complete:
            join.released = True
            return self._admit(run)
        join.wait_from(self.now)
        return self._time_out(join)

    def _time_out(self, join: OpenJoin) -> None:
        if join.until and join.profile.join and (join.slot or join.profile.join.on_timeout == "run"):
            self.timeouts.setdefault(at := max(join.until, self.now + 1), []).append(join)
            heappush(self.times, at)

    def _release(self, join: OpenJoin) -> None:
        if join.released:
            return
        join.released = True
        cause = join.cause if join.is_complete else None
        if join.slot is None:
            self._follow(join.profile, join.origin, self.now, cause)
        elif join.is_complete or (join.profile.join and join.profile.join.on_timeout == "run"):
            join.slot.due, join.slot.cause = self.now, cause
            self._note(self.arrivals, self.now, join.slot)
        else:
            # No pool stopped it, so it is nobody's conflict.
            join.slot.due = self.now
            self._close(join.slot, "skipped")

    def _give_deadline(self, run: Predicted) -> None:
        deadline = None if run.excused else run.profile.deadline_for(run.origin)
        run.deadline = deadline if deadline and deadline > self.scene.now else None

    def _resume(self, ongoing: Ongoing) -> None:
        profile = self.scene.profiles[ongoing.task]
        ready_at = max(ongoing.since, self.now)
        run = Predicted(profile, ongoing.origin, ongoing.fire_at, ongoing.chain, begun=ongoing.begun)
        run.ongoing, run.id, run.excused = ongoing.fire_at <= self.now, ongoing.id, ongoing.excused
        run.key, run.delayed = ongoing.key, ongoing.delayed
        if ongoing.ranked_at is not None:
            run.rank = (ongoing.ranked_at, *self._rank(run)[1:])
        self._give_deadline(run)
        self.lanes[profile].runs.append(run)
        if ongoing.state == "joining":
            self.slots_to_join.add(run)
            self._note(self.arrivals, self.now, run)
            return
        if ongoing.has_turn:
            self._take_turn(run, self._lane(run).turn)
        if ongoing.state != "running":
            self._note(self.arrivals if ongoing.state == "coming" else self.claims, ready_at, run)
            if ongoing.until or not ongoing.delayed:
                self._note(self.patience, max(ongoing.until or ready_at + profile.max_wait, ready_at + 1), run)
            return
        run.start, run.fanned_out = ongoing.since, ongoing.fanned_out
        run.holds = self._needs({name: profile.demands.get(name, 1) for name in ongoing.holds}, run.key)
        for queue, units in run.holds:
            queue.used += units
            queue.holders[run] = None
        deviations = self.luck() if self.luck else self.scene.caution
        end = run.start + profile.duration.having_lasted(self.now - run.start, deviations)
        self._note(self.endings, max(min(end, ongoing.until or end), self.now + 1), run)

    def _take_turn(self, run: Predicted, turn: Queue) -> None:
        turn.used += 1
        turn.holders[run] = None
        run.has_turn = True

    def _await_next_minute(self) -> None:
        if self.rate.waiters and self.rate.size:
            heappush(self.times, self.next_minute)

    def _note(self, agenda: dict[int, list[Predicted]], at: int, run: Predicted) -> None:
        if at in agenda:
            agenda[at].append(run)
        else:
            agenda[at] = [run]
            heappush(self.times, at)

    def _rank(self, run: Predicted) -> Rank:
        if run.rank is None:
            named_by = run.due if run.chain else run.origin
            run.rank = (run.due - run.profile.head_start, named_by, run.profile.tiebreak, next(self.serial))
        return run.rank

    def _lane(self, run: Predicted) -> _Lane:
        if run.key is None:
            return self.lanes[run.profile]
        if (place := (run.profile, run.key)) not in self.keyed_lanes:
            self.keyed_lanes[place] = self._new_lane(*place)
        return self.keyed_lanes[place]

    def _new_lane(self, profile: Profile, key: str | None) -> _Lane:
        lane = _Lane(profile, self._needs(profile.demands, key), self.quotas, self.held_quotas, self.scene.caution)
        if pace := profile.throttle:
            if (place := (pace.pool, key if pace.by_key else None)) not in self.keyed_queues:
                size = math.inf if pace.pool in self.scene.unbounded else pace.limit
                queue = self.keyed_queues[place] = Queue(pace.pool, size, counting=deque())
                for until, starts in self.scene.recent.get(place, ()):
                    queue.used += starts
                    self._count_start(queue, max(until, self.now + 1), starts)
            lane.throttle = self.keyed_queues[place]
            lane.needs += ((lane.throttle, 1),)
        return lane

    def _count_start(self, throttle: Queue, until: int, starts: int) -> None:
        assert throttle.counting is not None
        throttle.counting.append((until, starts))
        self.refills.setdefault(until, []).append(throttle)
        heappush(self.times, until)

    def _refill(self, throttle: Queue) -> None:
        while throttle.counting and throttle.counting[0][0] <= self.now:
            throttle.used -= throttle.counting.popleft()[1]
        while len(throttle.holders) > throttle.used:
            del throttle.holders[next(iter(throttle.holders))]
        if throttle.waiters:
            self.freed[throttle] = None

    def _needs(self, demands: Mapping[str, int], key: str | None = None) -> Needs:
        return tuple([(self._queue_for(name, key), units) for name, units in demands.items()]) if demands else ()

    def _queue_for(self, name: str, key: str | None) -> Queue:
        if key is None or KEY_MARK not in name:
            return self._queue(name)
        return self.keyed_queues.setdefault((name, key), Queue(name, 1))

    def _queue(self, name: str) -> Queue:
        if name not in self.queues:
            size = math.inf if name in self.scene.unbounded else shared_capacity(name, self.scene.limits)
            self.queues[name] = Queue(name, size)
        return self.queues[name]
