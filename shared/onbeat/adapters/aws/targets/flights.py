"""Runs each call to AWS on a thread of its own, since in a pool a few slow functions would hold up the rest."""

import logging
import random
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from time import sleep
from typing import Any

from onbeat.adapters.aws.roles import Roles
from onbeat.adapters.aws.services import Services, failure
from onbeat.adapters.aws.targets import containers, deliveries, executions
from onbeat.model.errors import Unavailable
from onbeat.model.run import arn_in, handle_through
from onbeat.model.target import EcsTarget, EventTarget, LambdaTarget, QueueTarget, StateMachineTarget
from onbeat.ports.targets import Call, Flight, Outcome

# ECS and Step Functions are eventually consistent: for a while they may deny knowing what they have just begun.
SETTLING_SECONDS = 60
# A refused call is sent again after up to each of these pauses, which is far cheaper than putting its run back.
QUICK_PAUSES_SECONDS = (0.1, 0.3)
# They come out of the attempt's timeout, so a call with less than this gets none. Nor does one that was slow to fail.
QUICK_RETRIES_FROM = timedelta(seconds=10)
QUICK_SECONDS = 1
MAX_ROLES_WITH_CLIENTS = 128

_SERVICES: dict[type, str] = {
    LambdaTarget: "Lambda",
    QueueTarget: "SQS",
    EventTarget: "EventBridge",
    StateMachineTarget: "Step Functions",
    EcsTarget: "ECS",
}

_log = logging.getLogger(__name__)


class _Flight:
    def __init__(self, call: Call, done: Callable[[Outcome], None]) -> None:
        self.call = call
        self.stopped = False
        self._done = done
        self._unanswered = threading.Lock()
        self._lock = threading.Lock()
        # Set between two tries, while nothing is in the air.
        self._refusal: Outcome | None = None

    def stop(self) -> None:
        with self._lock:
            self.stopped, refusal = True, self._refusal
        # A call that begins lasting work is left to finish, so that the work can be stopped too.
        if self.call.target.awaited:
            self.land(refusal or Outcome("stopped"))

    def pause(self, refusal: Outcome, seconds: float) -> bool:
        """Waits after a refusal, and returns whether to try again."""
        self._refusal = refusal
        sleep(seconds)
        with self._lock:
            if not self.stopped:
                self._refusal = None
            return not self.stopped

    def land(self, outcome: Outcome) -> None:
        if self._unanswered.acquire(blocking=False):
            self._done(outcome)


class AwsTargets:
    """`own_bus` is the name or ARN of the bus for `event` targets that name none. One machine has no such bus."""

    def __init__(
        self, own_bus: str | None = None, *, new_client: Callable[..., Any] | None = None, roles: Roles | None = None
    ) -> None:
        self._own_bus = own_bus
        self._services = Services(new_client)
        self._roles = roles or Roles(self._services)
        self._using = lru_cache(MAX_ROLES_WITH_CLIENTS)(self._services.using)
        self._lock = threading.Lock()
        self._flights: dict[_Flight, threading.Thread] = {}
        self._begun_at: OrderedDict[str, float] = OrderedDict()

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        flight = _Flight(call, done)
        thread = threading.Thread(target=self._fly, args=(flight,), name="onbeat-aws", daemon=True)
        try:
            with self._lock:
                thread.start()
                self._flights[flight] = thread
        except RuntimeError:
            flight.land(Outcome("failed", error="Onbeat could not start another thread", refused=True))
        return flight

    def poll(self, handle: str) -> Outcome | None:
        look = containers.look if _is_ecs(handle) else executions.look
        with _or_unavailable(f"Could not get the status of {arn_in(handle)}"):
            standing = look(self._as(*handle.split()[1:]), arn_in(handle))
        if standing is not None:
            return None if standing.kind == "accepted" else standing
        if self._is_settling(handle):
            return None
        what = "ECS task" if _is_ecs(handle) else "execution"
        return Outcome("failed", error=f"AWS has no record of the {what}", handle=handle)

    def abort(self, handle: str) -> None:
        stop = containers.stop if _is_ecs(handle) else executions.stop
        with _or_unavailable(f"Could not stop {arn_in(handle)}"):
            stop(self._as(*handle.split()[1:]), arn_in(handle))

    def close(self) -> None:
        """Abandons the calls that are waited for. Those that begin lasting work finish, and hand over its handle."""
        with self._lock:
            flights = dict(self._flights)
        for flight, thread in flights.items():
            if flight.call.target.awaited:
                flight.stop()
            else:
                thread.join()

    def _fly(self, flight: _Flight) -> None:
        try:
            outcome = Outcome("stopped") if flight.stopped else self._insist(flight)
            if outcome.kind == "accepted" and outcome.handle:
                self._note_begun(outcome.handle)
                if flight.stopped:
                    outcome = self._called_off(outcome.handle) or outcome
            flight.land(outcome)
        finally:
            with self._lock:
                del self._flights[flight]

    def _insist(self, flight: _Flight) -> Outcome:
        call = flight.call
        pauses = list(QUICK_PAUSES_SECONDS) if call.timeout >= QUICK_RETRIES_FROM else []
        while True:
            began = time.monotonic()
            if not (outcome := self._attempt(call)).refused:
                return outcome
            outcome = replace(outcome, error=f"{_SERVICES[type(call.target)]} did not take the call: {outcome.error}")
            quick = pauses and time.monotonic() - began < QUICK_SECONDS
            if not (quick and flight.pause(outcome, pauses.pop(0) * random.uniform(0.5, 1))):
                return outcome

    def _attempt(self, call: Call) -> Outcome:
        try:
            outcome = self._send(self._as(role := call.target.role, call.tenant), call)
            if role and outcome.handle:
                return replace(outcome, handle=handle_through(role, call.tenant, outcome.handle))
            return outcome
        except Exception as error:
            if (known := failure(error)) is not None:
                return known
            said = f"the call could not be made ({type(error).__name__})"
            _log.exception(said, extra={"action": "call_crashed", "run_id": call.run_id})
            return Outcome("failed", error=said)

    def _as(self, role: str | None = None, tenant: str = "") -> Services:
        return self._using(self._roles.assume(role, tenant)) if role else self._services

    def _send(self, services: Services, call: Call) -> Outcome:
        match target := call.target:
            case LambdaTarget():
                return deliveries.invoke(services, call, target)
            case QueueTarget():
                return deliveries.send(services, call, target)
            case EventTarget():
                # With no bus there is nothing left to do: the engine hands the event to the tenant's own tasks.
                bus = target.event.bus or self._own_bus
                return deliveries.put_event(services, call, target, bus) if bus else Outcome("succeeded")
            case StateMachineTarget():
                return executions.begin(services, call, target)
            case EcsTarget():
                return containers.begin(services, call, target)
            case _:
                raise TypeError(f"a {target.kind} target is not an AWS service")

    def _called_off(self, handle: str) -> Outcome | None:
        try:
            self.abort(handle)
        except Unavailable:
            return None
        return Outcome("stopped", handle=handle)

    def _note_begun(self, handle: str) -> None:
        now = time.monotonic()
        with self._lock:
            self._begun_at.setdefault(handle, now)
            while self._begun_at and now - next(iter(self._begun_at.values())) >= SETTLING_SECONDS:
                self._begun_at.popitem(last=False)

    def _is_settling(self, handle: str) -> bool:
        begun_at = self._begun_at.get(handle)
        return begun_at is not None and time.monotonic() - begun_at < SETTLING_SECONDS


def _is_ecs(handle: str) -> bool:
    return handle.split(":")[2] == "ecs"


@contextmanager
def _or_unavailable(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (known := failure(error)) is None:
            raise
        raise Unavailable(f"{what}: {known.error}") from error
