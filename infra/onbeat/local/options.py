"""What `onbeat serve` was started with, and what both of its processes make of that."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from onbeat.adapters.log_writer import LogWriter
from onbeat.adapters.logs import configure_logging
from onbeat.engine.core.context import Settings
from onbeat.local.config import Config
from onbeat.model.policy import PACKAGED_SLA_CLASSES

# Long enough to plan a burst of ten thousand runs before it is due.
HORIZON = timedelta(seconds=10)
GRACE = timedelta(seconds=5)
# At four ticks a second, this is about as many as the worker can start. More would only make every tenant late.
CATCH_UP_ROWS = 200


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    data: Path
    config: Config
    demo: bool = False
    # Plugins beyond the installed ones, as `module:attribute`.
    jobs: tuple[str, ...] = ()
    allow_commands: bool = False


def settings_of(options: Options, url: str) -> Settings:
    config = options.config
    return Settings(
        public_url=(config.public_url or url).rstrip("/"),
        horizon=HORIZON,
        grace=GRACE,
        catch_up_rows=CATCH_UP_ROWS,
        retention=config.retention,
        audit_retention=config.audit_retention,
        sla_classes=PACKAGED_SLA_CLASSES | config.sla_classes,
        allow_commands=options.allow_commands,
        mail=config.smtp is not None,
        longest_request=timedelta(seconds=45),
    )


def start_logging(options: Options, write: Callable[[bytes], None]) -> LogWriter:
    """Libraries' warnings go the same way as Onbeat's lines, since a write to standard error could block too."""
    writer = LogWriter(write)
    configure_logging(options.config.log_format or "json", options.config.log_level, handler=writer)
    logging.root.handlers = [writer]
    logging.captureWarnings(True)
    # No line shows these, and every run writes two.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    return writer
