"""One attempt on the agent's host: confirms it, runs its command, and reports its lines, heartbeats and end."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from onbeat.adapters.clock import SystemClock
from onbeat.adapters.commands import STOP_SECONDS, Commands
from onbeat.cli.client import Client, Refused, Unreachable, encoded, segment
from onbeat.cli.commands.agent.contact import backoff, is_passing, note
from onbeat.cli.output import Failure
from onbeat.model.document import validate
from onbeat.model.errors import Invalid
from onbeat.model.json import MAX_BODY_BYTES
from onbeat.model.target import CommandTarget
from onbeat.model.time import format_duration, format_instant
from onbeat.ports.host import Line
from onbeat.ports.targets import Call, Flight, Outcome
from onbeat.rules.safety.allowlist import HostRules

# A heartbeat's reply is how a cancel arrives.
HEARTBEAT_SECONDS = 3.0
REQUEST_SECONDS = 10.0
# While connections are refused the server is down, so it gives the run to nobody else, and it renews the lease when it
# starts. A firewall may refuse them too, so this is believed only for so long.
LONGEST_OUTAGE_SECONDS = 600.0
# How long the end of a command is offered to a server that does not answer.
DELIVERY_SECONDS = 3600.0
MAX_LINES_PER_REQUEST = 500
# Half of what a request may hold, which leaves room for the line that goes over it.
MAX_BYTES_PER_REQUEST = MAX_BODY_BYTES // 2


class _Over(Exception):
    """The server says that the attempt has ended, or the agent has given up on reaching it."""


class Attempt:
    """`run` does all the talking, on its own thread, so a slow server never blocks the command's output."""

    def __init__(self, client: Client, given: dict[str, Any], rules: HostRules, agent: str) -> None:
        self.run_id: str = given["run_id"]
        self._given, self._rules, self._agent = given, rules, agent
        self._label = f"{given['task']}, run {self.run_id}, attempt {given['attempt']}"
        self._client = client.single_try(REQUEST_SECONDS, given["token"])
        self._path = f"/callbacks/{segment(given['tenant'])}/{segment(self.run_id)}"
        self._lease, self._offset = float(given["lease"]), int(given["log_offset"])
        self._lines: deque[Line] = deque()
        self._news = threading.Event()
        self._lock = threading.Lock()
        self._flight: Flight | None = None
        self._outcome: Outcome | None = None
        # Why the command was stopped, and the error to report.
        self._stopped: tuple[str, str | None] | None = None
        self._abandoned = False
        # When the last heartbeat that was answered was sent, and since when the lease is certain to have been kept.
        self._beat_at = self._safe_from = time.monotonic()

    # The command's runner calls these two.

    def secret(self, name: str) -> None:
        """The server has filled them in."""

    def report(self, lines: Sequence[Line], progress: None) -> None:
        self._lines.extend(lines)
        self._news.set()

    def abandon(self) -> None:
        """Stops the command, and gives up on a server that does not answer."""
        self._abandoned = True
        self._stop("lost", f"the agent {self._agent} was stopped")
        self._news.set()

    def run(self) -> None:
        ended = threading.Event()
        try:
            self._insist(self._heartbeat, self._lease)
            self._start(ended)
            failures = 0
            while self._outcome is None:
                self._news.clear()
                failures = 0 if self._try(self._keep_in_touch) else failures + 1
                due_in = self._beat_at + min(self._lease / 3, HEARTBEAT_SECONDS) - time.monotonic()
                if failures:
                    ended.wait(min(backoff(failures), self._lease / 4))
                elif self._outcome is None and not self._lines:
                    self._news.wait(max(due_in, 0))
            self._insist(self._deliver, DELIVERY_SECONDS)
        except _Over as over:
            note(f"{self._label}: {over}")
        finally:
            self._stop("lost", None)
            if self._flight:
                ended.wait()

    def _start(self, ended: threading.Event) -> None:
        def done(outcome: Outcome) -> None:
            self._outcome = outcome
            ended.set()
            self._news.set()

        given = self._given
        try:
            target = validate(CommandTarget, given["target"])
            refusal = (why := self._rules.refusal(target)) and f"does not allow this command: {why}"
        except Invalid as error:
            refusal = f"cannot read the command: {error}"
        if refusal:
            note(f"{self._label}: this agent {refusal}")
            done(Outcome("failed", error=f"the agent {self._agent} {refusal}", retryable=False))
            return
        copied = ("tenant", "task", "run_id", "attempt", "payload", "idempotency_key", "traceparent", "as_of")
        call = Call(
            **{name: given[name] for name in copied}, target=target, timeout=timedelta(seconds=given["timeout"])
        )
        with self._lock:
            if self._stopped:
                done(Outcome("stopped"))
                return
            self._flight = Commands(SystemClock(), lambda _: self).start(call, done)
        note(f"{self._label}: started")
        threading.Thread(target=self._watch_the_clock, args=(call.timeout, ended), name="clock", daemon=True).start()

    def _watch_the_clock(self, timeout: timedelta, ended: threading.Event) -> None:
        """Stops the command at its timeout, or in time for it to be gone when its lease may expire."""
        timeout_at = time.monotonic() + timeout.total_seconds()
        patience = self._lease - min(STOP_SECONDS, self._lease / 10)
        while (left := min(timeout_at, self._safe_from + patience) - time.monotonic()) > 0:
            if ended.wait(left):
                return
        if time.monotonic() >= timeout_at:
            self._stop("timed_out", f"timed out after {format_duration(timeout)}")
        else:
            self._stop("lost", f"the agent {self._agent} could not renew the lease, and stopped the command")

    def _stop(self, why: str, error: str | None) -> None:
        with self._lock:
            self._stopped = self._stopped or (why, error)
            if self._flight:
                self._flight.stop()

    def _try(self, request: Callable[[], None]) -> bool:
        """Returns False after a failure that may pass."""
        try:
            request()
        except Failure as error:
            if isinstance(error, Refused) and not is_passing(error):
                raise _Over(f"the server says: {error}") from None
            now = time.monotonic()
            if isinstance(error, Unreachable) and error.refused and now < self._beat_at + LONGEST_OUTAGE_SECONDS:
                self._safe_from = now
            return False
        return True

    def _insist(self, request: Callable[[], None], seconds: float) -> None:
        until, failures = time.monotonic() + seconds, 0
        while not self._try(request):
            if self._abandoned or time.monotonic() > until:
                raise _Over("gave up on reaching the server")
            time.sleep(min(backoff(failures := failures + 1), self._lease / 4))

    def _heartbeat(self) -> None:
        sent_at = time.monotonic()
        receipt = self._client.post(f"{self._path}/heartbeat", {}, changes=False)
        self._beat_at = self._safe_from = sent_at
        if receipt["cancelled"]:
            self._stop("cancelled", None)

    def _keep_in_touch(self) -> None:
        if time.monotonic() >= self._beat_at + min(self._lease / 3, HEARTBEAT_SECONDS):
            self._heartbeat()
        lines, size = list[dict[str, str]](), 0
        while len(lines) < min(len(self._lines), MAX_LINES_PER_REQUEST) and size < MAX_BYTES_PER_REQUEST:
            line = self._lines[len(lines)]
            lines.append({"message": line.message, "level": line.level, "at": format_instant(line.at)})
            size += len(encoded(lines[-1]))
        if lines:
            self._client.post(f"{self._path}/logs", {"lines": lines, "offset": self._offset}, changes=False)
            self._offset += len(lines)
            for _ in lines:
                self._lines.popleft()

    def _deliver(self) -> None:
        while self._lines:
            self._keep_in_touch()
        assert self._outcome is not None
        body: dict[str, object] = {"state": "failed", "error": self._outcome.error, "retry": self._outcome.retryable}
        if self._outcome.kind == "succeeded":
            body = {"state": "succeeded"}
        elif self._outcome.kind == "stopped" and self._stopped:
            body = {"state": "failed", "stopped": self._stopped[0], "error": self._stopped[1]}
        self._client.post(f"{self._path}/complete", body, changes=False)
        note(f"{self._label}: {body.get('stopped', body['state'])}")
