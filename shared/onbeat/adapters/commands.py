"""The `command` target, and an agent's work: a process on this machine, whose output is the run's log."""

import os
import selectors
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import IO, Protocol

from onbeat.adapters.watchdog import Watchdog
from onbeat.model.errors import Invalid, LeaseLost, OnbeatError, TooLarge, Unavailable
from onbeat.model.logs import Level
from onbeat.model.request import SecretRef
from onbeat.model.target import Command, payload_bytes
from onbeat.ports.clock import Clock
from onbeat.ports.host import Line
from onbeat.ports.targets import Call, Flight, Outcome

# From SIGTERM to SIGKILL.
STOP_SECONDS = 5.0
REPORT_SECONDS = 0.25
# Linux allows one variable 128 KB.
MAX_PAYLOAD_BYTES = 130_000
# One more than the engine keeps, so that it says where the log was cut.
MAX_LINES = 10_001
MAX_LINE_BYTES = 8000
BATCH = 500

# The server's own keys and tokens are not passed on.
_INHERITED = ("PATH", "HOME", "LOGNAME", "USER", "LANG", "LC_ALL", "SHELL", "TZ")


class Server(Protocol):
    """What a command needs of the engine."""

    def secret(self, name: str) -> str | None: ...

    def report(self, lines: Sequence[Line], progress: None) -> None: ...


class Commands:
    def __init__(self, clock: Clock, host_for: Callable[[Call], Server]) -> None:
        self._clock, self._host_for = clock, host_for

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        command = _Command(call, self._host_for(call), self._clock)
        threading.Thread(target=lambda: done(command.run()), name="command", daemon=True).start()
        return command


class _Command:
    def __init__(self, call: Call, host: Server, clock: Clock) -> None:
        assert isinstance(call.target, Command)
        self._call, self._target, self._host, self._clock = call, call.target, host, clock
        self._stopping = threading.Event()
        self._lines: list[Line] = []
        self._taken = 0
        self._last_complaint = ""

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> Outcome:
        try:
            process = self._spawn()
        except OnbeatError as error:
            return Outcome("failed", error=str(error), retryable=isinstance(error, Unavailable))
        except OSError as error:
            return Outcome("failed", error=f"the command could not be started: {error.strerror}: {error.filename}")
        with process:
            try:
                with closing(Watchdog(process.pid)):
                    stopped = self._follow(process)
            except Exception as error:
                _signal(process, signal.SIGKILL)
                return Outcome("failed", error=f"the command could not be followed: {error}")
        if stopped:
            return Outcome("stopped")
        if (code := process.returncode) == 0:
            return Outcome("succeeded")
        ending = f"exited with code {code}" if code > 0 else f"was ended by a signal: {signal.strsignal(-code)}"
        return Outcome("failed", error=f"the command {ending}" + (self._last_complaint and f": {self._last_complaint}"))

    def _spawn(self) -> "subprocess.Popen[bytes]":
        target, env = self._target, self._environment()
        argv = (target.shell, "-c", target.command) if isinstance(target.command, str) else target.command
        home = env.get("HOME", "")
        with tempfile.TemporaryFile() as stdin:
            stdin.write((target.stdin or "").encode())
            stdin.seek(0)
            return subprocess.Popen(
                argv,
                env=env,
                cwd=target.cwd or (home if os.path.isdir(home) else "/"),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )

    def _environment(self) -> dict[str, str]:
        call = self._call
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        for name, value in self._target.env.items():
            text = self._host.secret(value.secret) if isinstance(value, SecretRef) else value
            if text is None or "\0" in text:
                raise Invalid(f"target.env.{name}", "names a secret that does not exist, or holds a NUL character")
            env[name] = text
        if len(payload := payload_bytes(call.payload)) > MAX_PAYLOAD_BYTES:
            raise TooLarge(
                "payload", f"is over {MAX_PAYLOAD_BYTES} bytes; pick what the command needs with target.input"
            )
        return env | {
            "ONBEAT_PAYLOAD": payload.decode(),
            "ONBEAT_RUN_ID": call.run_id,
            "ONBEAT_AS_OF": call.as_of,
            "ONBEAT_ATTEMPT": str(call.attempt),
            "ONBEAT_IDEMPOTENCY_KEY": call.idempotency_key,
            "TRACEPARENT": call.traceparent,
        }

    def _follow(self, process: "subprocess.Popen[bytes]") -> bool:
        """Logs its output until it ends, and returns whether it had to be stopped."""
        assert process.stdout
        assert process.stderr
        levels: dict[IO[bytes], Level] = {process.stdout: "info", process.stderr: "warning"}
        unfinished = dict.fromkeys(levels, b"")
        report_at, kill_at = time.monotonic() + REPORT_SECONDS, None
        with selectors.DefaultSelector() as selector:
            for pipe in levels:
                selector.register(pipe, selectors.EVENT_READ, pipe)
            # A process that it left in the background may hold the pipes open, so its own end is what counts. After
            # that, what the pipes hold is read, and no more.
            reads_left = 16
            while reads_left:
                ended = process.poll() is not None
                ready = selector.select(0 if ended else 0.05 if selector.get_map() else 0.005)
                for key, _ in ready:
                    if not (data := os.read(key.fd, 65_536)):
                        selector.unregister(key.data)
                    *lines, rest = (unfinished[key.data] + data).split(b"\n")
                    unfinished[key.data] = rest[:MAX_LINE_BYTES]
                    self._take(lines, levels[key.data])
                reads_left = (reads_left - 1 if ready else 0) if ended else reads_left
                if self._stopping.is_set() and kill_at is None and not ended:
                    _signal(process, signal.SIGTERM)
                    kill_at = time.monotonic() + STOP_SECONDS
                if kill_at and (ended or time.monotonic() > kill_at):
                    _signal(process, signal.SIGKILL)
                if time.monotonic() > report_at:
                    self._report()
                    report_at = time.monotonic() + REPORT_SECONDS
        for pipe, rest in unfinished.items():
            self._take([rest] if rest else [], levels[pipe])
        self._report()
        return kill_at is not None

    def _take(self, lines: list[bytes], level: Level) -> None:
        if level == "warning" and lines and lines[-1].strip():
            self._last_complaint = lines[-1][:MAX_LINE_BYTES].decode(errors="replace").strip()
        for line in lines[: MAX_LINES - self._taken]:
            self._lines.append(Line(line[:MAX_LINE_BYTES].decode(errors="replace"), level, self._clock.now()))
            self._taken += 1

    def _report(self) -> None:
        with suppress(Unavailable, LeaseLost):
            while lines := self._lines[:BATCH]:
                self._host.report(lines, None)
                del self._lines[:BATCH]


def _signal(process: "subprocess.Popen[bytes]", number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
