"""The API's process. Whatever a request costs in time or memory, it costs here and not in the scheduler."""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

import uvicorn

from onbeat.adapters.clock import SystemClock
from onbeat.adapters.local.blobs import FolderBlobs
from onbeat.adapters.open_files import raise_open_files
from onbeat.api.app import Api
from onbeat.api.http.oidc import OidcVerifier
from onbeat.api.routes import uploads
from onbeat.api.routes.plugins import plugin_routes
from onbeat.engine.core.context import Engine
from onbeat.local import demo
from onbeat.local.connections import ACCEPTED_AT_ONCE, SPARE_FILES, GuardedProtocol, Listener
from onbeat.local.folder import DATABASE
from onbeat.local.gateway import Gateway
from onbeat.local.link import Caller
from onbeat.local.metrics import metrics_route
from onbeat.local.options import Options, settings_of, start_logging
from onbeat.local.remote_ports import RemoteScheduler, RemoteSecrets, RemoteStore
from onbeat.model.errors import OnbeatError, Unavailable
from onbeat.ports.bus import NoBus
from onbeat.sdk._plugins import load_plugins

# When the cores are short, starting runs on time comes before answering requests.
NICENESS = 5


def main(listener: int, control: Connection, *lines: Connection) -> None:
    """Serves until the scheduler says stop. `control` gives the options, and is told when requests are being served."""
    # A supervisor may signal every process. The API stays up while the scheduler drains, for the targets' callbacks.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    options: Options
    options, url = control.recv()
    link = Caller(lines)
    logs = start_logging(options, partial(_send_log, link))
    settings, scheduler = settings_of(options, url), RemoteScheduler(link)
    try:
        plugins = load_plugins(options.jobs, settings.sla_classes)
        their_routes = plugin_routes(plugins)
    except OnbeatError as error:
        control.recv()
        control.send(error)
        return
    engine = Engine(
        settings=settings,
        clock=SystemClock(),
        store=RemoteStore(options.data / DATABASE, link),
        blobs=FolderBlobs(options.data / "blobs"),
        secrets=RemoteSecrets(link),
        timers=scheduler,
        targets=scheduler,
        bus=NoBus(),
        metrics=scheduler,
        health=scheduler,
        catalog=plugins.catalog,
    )
    routes = [*their_routes, metrics_route(scheduler.scrape, scheduler.task_counts), *uploads.routes]
    oidc = options.config.oidc
    api = Api(engine, OidcVerifier(oidc) if oidc else None, [*routes, *(demo.routes if options.demo else ())])
    GuardedProtocol.limit = max(raise_open_files() - SPARE_FILES, 16)
    server = _server(Gateway(api, partial(uploads.size_for, engine)))
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    # The scheduler answers once it has opened the store.
    control.recv()
    os.nice(NICENESS)
    thread = threading.Thread(target=server.run, args=([Listener(fileno=listener)],), name="http", daemon=True)
    thread.start()
    control.send("serving")
    while not control.poll(1):
        if not thread.is_alive():
            return
    control.recv()
    api.closing.set()
    server.should_exit = True
    thread.join()
    logs.close()


def _server(gateway: Gateway) -> uvicorn.Server:
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        http=GuardedProtocol,
        backlog=ACCEPTED_AT_ONCE,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)


def _send_log(link: Caller, lines: bytes) -> None:
    try:
        link.tell("log", lines)
    except Unavailable as error:
        raise OSError(str(error)) from None


if __name__ == "__main__":
    # The end of the control line means that the scheduler has gone.
    with suppress(EOFError, ConnectionError):
        main(int(sys.argv[1]), *(Connection(int(number)) for number in sys.argv[2:]))
    # Without waiting for a request that is still at work.
    os._exit(0)
