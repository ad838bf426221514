"""`onbeat serve`: takes the folder and the port, runs until it is told to stop, then drains."""

import errno
import gc
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from onbeat.adapters.log_writer import write_all
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.runs.quarantine import SYSTEM
from onbeat.engine.tenants import api_keys, tenants
from onbeat.local.api_supervisor import ApiSupervisor
from onbeat.local.disk import Disk
from onbeat.local.folder import TOKEN_FILE, URL_FILE, CannotStart, DataFolder
from onbeat.local.options import Options, settings_of, start_logging
from onbeat.model.access import Actor
from onbeat.model.errors import OnbeatError, Unauthenticated, Unavailable
from onbeat.model.names import DEFAULT_TENANT
from onbeat.sdk._plugins import load_plugins

_SERVER = Actor(SYSTEM, "platform", DEFAULT_TENANT)


def serve(options: Options, announce: Callable[[str, bool], None]) -> None:
    """Returns after SIGTERM or SIGINT and a drain, which a second signal cuts short.

    `announce` is given the URL, and whether the flag `dispatch` is on.
    """
    log_format = options.config.log_format or ("text" if sys.stdout.isatty() else "json")
    options = replace(options, config=options.config.model_copy(update={"log_format": log_format}))
    if options.jobs:
        # Last, so that a file of the user's hides no library.
        sys.path.append(os.getcwd())
    stop, hurry = threading.Event(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: (hurry if stop.is_set() else stop).set())

    with ExitStack() as stack:
        logs = stack.enter_context(closing(start_logging(options, partial(write_all, 1))))
        plugins = load_plugins(options.jobs, settings_of(options, "").sla_classes)
        folder = stack.enter_context(closing(DataFolder(options.data)))
        stack.enter_context(_blaming_a_full_disk(options.data))
        listener = stack.enter_context(_listen(options.host, options.port))
        url = _url_of(listener)
        api = stack.enter_context(closing(ApiSupervisor(listener, options, url)))
        # Only now, so that the two processes load their libraries side by side.
        from onbeat.local import demo
        from onbeat.local.runtime import Runtime

        runtime = stack.enter_context(closing(Runtime(options, url, plugins, logs)))
        # Before the runtime closes, since the API's last requests need it.
        stack.callback(api.close)
        engine = runtime.engine
        change_demo = (
            partial(demo.install, engine, _SERVER, url) if options.demo else partial(demo.remove, engine, _SERVER)
        )
        runtime.prepare(partial(_ensure_token, engine, folder), change_demo)
        folder.write(URL_FILE, url)
        _tune_interpreter()
        api.start(*runtime.handlers())
        runtime.watch(api.troubles)
        runtime.start()
        _announce_aside(lambda: announce(url, _is_dispatching(engine)))
        while not stop.wait(1):
            pass
        # The API stays up meanwhile, for the callbacks of attempts that are ending.
        runtime.drain(options.config.drain_timeout, hurry)


@contextmanager
def _blaming_a_full_disk(folder: Path) -> Iterator[None]:
    """SQLite calls some writes to a full disk an I/O error, and the engine knows only that a commit failed."""
    try:
        yield
    except Unavailable:
        if Disk(folder).full:
            raise CannotStart(f"The disk of {folder} is full; free some space.") from None
        raise


def _is_dispatching(engine: Engine) -> bool:
    """Flags that cannot be read are for `/ready` to report, and must not cost the banner."""
    with suppress(OnbeatError):
        return "dispatch" not in tenants.read_flags(engine).off
    return True


def _announce_aside(announce: Callable[[], None]) -> None:
    """Standard error may be a pipe that is full or closed, and the main thread must go on to await its signals."""

    def attempt() -> None:
        with suppress(OSError):
            announce()

    # With no buffer beneath, since a blocked thread would still hold the buffer's lock when the process exits.
    raw = io.FileIO(2, "w", closefd=False)
    sys.stderr = io.TextIOWrapper(raw, sys.stderr.encoding, sys.stderr.errors, line_buffering=True)
    threading.Thread(target=attempt, name="banner", daemon=True).start()


def _tune_interpreter() -> None:
    # A full collection of everything imported takes tens of milliseconds, during which no run can start.
    gc.collect()
    gc.freeze()
    # Small collections, each of a few milliseconds, and very seldom a full one.
    gc.set_threshold(3000, 8, 200)
    # A run's start passes between threads a dozen times, and each time waits this long behind a busy pass.
    sys.setswitchinterval(0.001)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CannotStart(f"Port {port} on {host} is in use; stop what has it, or choose another --port.") from None
        raise CannotStart(f"Cannot listen on {host} port {port}: {str(error.strerror).partition(' (')[0]}.") from None
    # Accepted connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _ensure_token(engine: Engine, folder: DataFolder) -> None:
    """Whoever can read the folder has the store anyway, so a token that is lost or revoked is replaced."""
    try:
        api_keys.authenticate_key(Reader(engine.store), folder.read(TOKEN_FILE))
    except Unauthenticated:
        folder.write(TOKEN_FILE, api_keys.issue_key(engine, _SERVER, "platform", "The data folder's token")[1])
