"""Timers on AWS: an executor invoked at once, a delayed SQS message, or for a retry, a state machine that waits."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from pydantic import AwareDatetime, Field

from onbeat.adapters.aws.clients import answered_by
from onbeat.model.document import Document
from onbeat.model.errors import Unavailable
from onbeat.model.names import TenantName
from onbeat.model.run import RUN_ID, Cause
from onbeat.model.time import format_instant
from onbeat.ports.clock import Clock
from onbeat.ports.timers import Timers, Wake

if TYPE_CHECKING:
    from mypy_boto3_lambda import LambdaClient
    from mypy_boto3_sqs import SQSClient
    from mypy_boto3_stepfunctions import SFNClient

# One message is one executor's work. Each call in the air takes a socket, and Lambda allows 1,024 descriptors.
WAKES_PER_MESSAGE = 100
# A hint arrives early, and its executor sleeps to the instant. This much absorbs the cold starts on its way.
LEAD = timedelta(seconds=3)
# But sleep is paid for, and would be half the cost of a lone run. A few runs that closely follow others are likely to
# find the functions warm, and need only the time of the two hops.
WARM_LEAD = timedelta(milliseconds=300)
WARM_FOR_SECONDS = 60
FEW_WAKES = 10
# From this many lone hints, it pays to wait for the right part of the second before sending them.
WORTH_ALIGNING = 10
MAX_DELAY_SECONDS = 900
DISTANT = timedelta(seconds=90)
# A retry that is due within this takes the Express machine. Longer waits are rare, and get a Standard one's history.
QUICK_RETRY = timedelta(seconds=80)
MESSAGES_PER_REQUEST = 10

_requests = ThreadPoolExecutor(16, thread_name_prefix="timers")


class Hint(Document):
    tenant: TenantName
    run_id: Annotated[str, Field(pattern=f"^{RUN_ID.pattern}$")]
    at: AwareDatetime
    cause: Cause


class Hints(Document):
    """The body of a dispatch message, and an executor's event."""

    wakes: tuple[Hint, ...] = Field(min_length=1, max_length=WAKES_PER_MESSAGE)

    def as_wakes(self) -> list[Wake]:
        return [Wake(hint.tenant, hint.run_id, hint.at, hint.cause) for hint in self.wakes]


def _encoded(wakes: Sequence[Wake]) -> str:
    hints = [{"tenant": w.tenant, "run_id": w.run_id, "at": w.at.isoformat(), "cause": w.cause} for w in wakes]
    return json.dumps({"wakes": hints})


class DelayQueue:
    def __init__(self, client: "SQSClient", url: str) -> None:
        self._client, self._url = client, url

    def send(self, messages: Sequence[tuple[str, timedelta]]) -> None:
        """Each body appears after its delay, or up to a second sooner. One that fails does not stop the others."""
        requests = [messages[at : at + MESSAGES_PER_REQUEST] for at in range(0, len(messages), MESSAGES_PER_REQUEST)]
        for sending in [_requests.submit(self._send, request) for request in requests]:
            sending.result()

    def _send(self, messages: Sequence[tuple[str, timedelta]]) -> None:
        left = {str(number): message for number, message in enumerate(messages)}
        # SQS answers 200 and fails entries one by one, which the SDK does not retry.
        for _ in range(3):
            with answered_by("SQS"):
                reply = self._client.send_message_batch(
                    QueueUrl=self._url,
                    Entries=[
                        {"Id": number, "MessageBody": body, "DelaySeconds": _whole_seconds(delay)}
                        for number, (body, delay) in left.items()
                    ],
                )
            if not (left := {failed["Id"]: left[failed["Id"]] for failed in reply.get("Failed", ())}):
                return
        raise Unavailable(f"SQS did not accept {len(left)} messages")


def _whole_seconds(delay: timedelta) -> int:
    return min(max(math.floor(delay.total_seconds()), 0), MAX_DELAY_SECONDS)


class Executors:
    def __init__(self, client: "LambdaClient", function: str) -> None:
        self._client, self._function = client, function

    def hand_over(self, bundles: Sequence[Sequence[Wake]]) -> list[bool]:
        """Invokes one executor for each bundle, and waits for none. Returns whether Lambda took each."""
        return list(_requests.map(self._invoke, bundles))

    def _invoke(self, wakes: Sequence[Wake]) -> bool:
        try:
            with answered_by("Lambda"):
                self._client.invoke(FunctionName=self._function, InvocationType="Event", Payload=_encoded(wakes))
        except Unavailable:
            return False
        return True


class AwsTimers:
    """Without `executors`, hints that are due go through the queue as well."""

    def __init__(
        self,
        clock: Clock,
        queue: DelayQueue,
        executors: Executors | None,
        states: "SFNClient",
        retry_machine: str,
        quick_retry_machine: str | None = None,
    ) -> None:
        self._clock, self._queue, self._executors = clock, queue, executors
        self._states, self._retry_machine, self._quick_retry_machine = states, retry_machine, quick_retry_machine

    @contextmanager
    def gathering(self) -> Iterator[Timers]:
        """Yields timers for a pass that sets many. Distant wakes are sent at its end, so more share an executor."""
        gathered = _Gathered(self, self._clock)
        try:
            yield gathered
        finally:
            gathered.send()

    def arm(self, wakes: Sequence[Wake], *, may_pause: bool = False) -> None:
        soon = self._clock.now() + LEAD
        due = list(_bundles([wake for wake in wakes if wake.at <= soon]))
        if self._executors:
            due = [bundle for bundle, taken in zip(due, self._executors.hand_over(due), strict=True) if not taken]
        messages = [*((bundle, LEAD) for bundle in due), *_by_second([wake for wake in wakes if wake.at > soon])]
        if may_pause and sum(lead == WARM_LEAD for _, lead in messages) >= WORTH_ALIGNING:
            # A delay is in whole seconds, so each executor would otherwise sleep off the same half second or so.
            self._clock.sleep((-self._clock.now().timestamp() - WARM_LEAD.total_seconds() - 0.05) % 1)
        now = self._clock.now()
        self._queue.send([(_encoded(some), min(wake.at for wake in some) - lead - now) for some, lead in messages])

    def arm_retry(self, wake: Wake, name: str) -> None:
        # With no lead: a backoff is a least wait, so a cold start does it no harm.
        given = {"wait_until": format_instant(wake.at.replace(microsecond=0)), "message": _encoded([wake])}
        wait = wake.at - self._clock.now()
        quick = self._quick_retry_machine if wait <= QUICK_RETRY else None
        delay = {"delay": _whole_seconds(wait)} if quick else {}
        # The change feed may replay. The name makes a second Standard execution a no-op, and a second Express one only
        # repeats a hint.
        with answered_by("Step Functions"), suppress(self._states.exceptions.ExecutionAlreadyExists):
            self._states.start_execution(
                stateMachineArn=quick or self._retry_machine, name=name, input=json.dumps(given | delay)
            )


class _Gathered:
    def __init__(self, timers: AwsTimers, clock: Clock) -> None:
        self._timers, self._clock, self._began = timers, clock, clock.now()
        self._wakes: list[Wake] = []

    def arm(self, wakes: Sequence[Wake]) -> None:
        now = self._clock.now()
        self._wakes += [wake for wake in wakes if wake.at > now + DISTANT]
        if near := [wake for wake in wakes if wake.at <= now + DISTANT]:
            self._timers.arm(near)
        if now - self._began >= DISTANT / 2:
            self.send()

    def arm_retry(self, wake: Wake, name: str) -> None:
        self._timers.arm_retry(wake, name)

    def send(self) -> None:
        wakes, self._wakes, self._began = self._wakes, [], self._clock.now()
        if wakes:
            self._timers.arm(wakes, may_pause=True)


def _by_second(wakes: list[Wake]) -> Iterator[tuple[list[Wake], timedelta]]:
    """Bundles of runs that are due in the same second, each with its lead."""
    seconds: dict[int, list[Wake]] = defaultdict(list)
    for wake in wakes:
        seconds[math.floor(wake.at.timestamp())].append(wake)
    before = -math.inf
    for second, together in sorted(seconds.items()):
        warm = second - before <= WARM_FOR_SECONDS and len(together) < FEW_WAKES
        yield from ((bundle, WARM_LEAD if warm else LEAD) for bundle in _bundles(together))
        before = second


def _bundles(wakes: list[Wake]) -> Iterator[list[Wake]]:
    return (wakes[start : start + WAKES_PER_MESSAGE] for start in range(0, len(wakes), WAKES_PER_MESSAGE))
