"""`onbeat backup` and `onbeat restore`: one archive of every tenant's data, for either runtime."""

import os
import signal
from collections import deque
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from onbeat.cli import output
from onbeat.cli.client import DEFAULT_DATA
from onbeat.cli.options import SERVER, Json
from onbeat.cli.output import Failure
from onbeat.model.listing import first_few

if TYPE_CHECKING:
    from onbeat.cli.commands.backup.entries import Destination, Source
    from onbeat.cli.commands.backup.stack import StackDestination, StackSource

_End = TypeVar("_End", "StackSource", "StackDestination")
Data = Annotated[
    str | None, typer.Option("--data", metavar="DIR", help="The data folder. By default ONBEAT_DATA, or .onbeat.")
]
StackName = Annotated[
    str | None, typer.Option("--stack", metavar="NAME", help="A CloudFormation stack, with your AWS credentials.")
]
SchedulerId = Annotated[
    str | None, typer.Option("--scheduler", metavar="ID", help="The construct's id, in a stack that has several.")
]
NoSecrets = Annotated[bool, typer.Option("--no-secrets", help="Leave out the secrets and the signing keys.")]


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=SERVER)(backup)
    app.command(rich_help_panel=SERVER)(restore)


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The backup to write. It must not exist.")],
    data: Data = None,
    stack: StackName = None,
    scheduler: SchedulerId = None,
    no_secrets: NoSecrets = False,
    as_json: Json = False,
) -> None:
    """Save every tenant's data to one file, while the scheduler runs. ONBEAT_BACKUP_PASSPHRASE encrypts the secrets."""
    folder = _folder(data, stack, scheduler)
    from onbeat.cli.commands.backup.archive import PASSPHRASE
    from onbeat.cli.commands.backup.progress import progress_bars
    from onbeat.cli.commands.backup.saving import save

    if str(file) == "-" or file.is_dir():
        raise Failure("Give the name of a new file. A backup cannot be written to a folder or to standard output.")
    if os.path.lexists(file):
        raise Failure(f"{file} exists, and a backup replaces nothing. Choose another name.")
    if not (passphrase := None if no_secrets else os.environ.get(PASSPHRASE)) and not no_secrets:
        raise Failure(f"Set {PASSPHRASE} to encrypt the secrets, or leave them out with --no-secrets.")
    with ExitStack() as opened:
        # systemd and `timeout` stop a command with SIGTERM. As an interrupt, it lets the unfinished file be removed.
        opened.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        source: Source
        if stack:
            from onbeat.cli.commands.backup.stack import StackSource

            source = _in_stack(StackSource, stack, scheduler)
        else:
            from onbeat.cli.commands.backup.folder import FolderSource

            source = opened.enter_context(closing(FolderSource(folder)))
        contents = save(source, file, passphrase, opened.enter_context(progress_bars()))
    if as_json:
        output.print_json({"file": str(file), "bytes": file.stat().st_size, **contents.counts})
    else:
        output.say(f"Saved {contents} from {source.name} to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `onbeat backup` wrote.")],
    data: Data = None,
    stack: StackName = None,
    scheduler: SchedulerId = None,
    resume: Annotated[bool, typer.Option("--resume", help="Turn the flag dispatch on, so that runs start.")] = False,
    no_secrets: NoSecrets = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the backup and the destination, and write nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Load a backup into a new data folder or an empty stack. No run starts until the flag dispatch is turned on."""
    folder = _folder(data, stack, scheduler)
    from onbeat.cli.commands.backup.archive import PASSPHRASE, Archive
    from onbeat.cli.commands.backup.contents import Contents
    from onbeat.cli.commands.backup.loading import load
    from onbeat.cli.commands.backup.progress import progress_bars

    if not file.is_file():
        raise Failure(f"{file} is not a file." if file.exists() else f"There is no file {file}.")
    with ExitStack() as opened:
        try:
            reading, size = opened.enter_context(file.open("rb")), file.stat().st_size
        except OSError as error:
            raise Failure(f"{file} cannot be read: {error.strerror}.") from None
        archive, contents = Archive(reading, str(file)), Contents()
        if not no_secrets:
            archive.unlock(os.environ.get(PASSPHRASE))
        destination = _destination(folder, stack, scheduler)
        destination.check_empty()
        bars = opened.enter_context(progress_bars())
        deque(bars.track("Checking", contents.counting(archive.entries()), size, reading.tell), maxlen=0)
        if not dry_run:
            load(bars.track("Restoring", archive.entries(), size, reading.tell), destination, resume=resume)

    if no_secrets or archive.header.salt is None:
        output.warn(
            "No secrets are restored, and each tenant gets a new signing key. Set secrets and webhooks up again."
        )
    if (commands := contents.commands) and not destination.runs_commands:
        output.warn(f"A stack runs commands only on agents. Give these an agent: {first_few(commands)}.")
    made = archive.header.created_at.strftime("%Y-%m-%dT%H:%M:%SZ")
    if as_json:
        output.print_json({"created_at": made, "dry_run": dry_run, "dispatch": resume, **contents.counts})
        return
    output.say(f"{'Would restore' if dry_run else 'Restored'} {contents}, as of {made}, to {destination.name}.")
    if not dry_run and not stack:
        output.say("Start the server on that folder, with the same options and settings file as the first one.")
    if not dry_run and not resume:
        output.say("No run starts yet. Once the source has stopped for good, run: onbeat flags set dispatch on")


def _folder(data: str | None, stack: str | None, scheduler: str | None) -> Path:
    if data is not None and not data.strip():
        raise typer.BadParameter("is empty", param_hint="--data")
    if stack is not None and (data or not stack.strip()):
        raise typer.BadParameter("needs a name, and cannot be given with --data", param_hint="--stack")
    if scheduler is not None and stack is None:
        raise typer.BadParameter("needs --stack", param_hint="--scheduler")
    if not (data or stack) and os.environ.get("ONBEAT_URL"):
        raise Failure("Give --data or --stack. This command works on the data itself, and does not use ONBEAT_URL.")
    return Path(data or os.environ.get("ONBEAT_DATA") or DEFAULT_DATA).expanduser()


def _destination(folder: Path, stack: str | None, scheduler: str | None) -> "Destination":
    if stack:
        from onbeat.cli.commands.backup.stack import StackDestination

        return _in_stack(StackDestination, stack, scheduler)
    from onbeat.cli.commands.backup.folder import FolderDestination

    return FolderDestination(folder)


def _in_stack(end: type[_End], name: str, scheduler: str | None) -> _End:
    from onbeat.adapters.clock import SystemClock
    from onbeat.cli.stack import Stack

    stack = Stack(name, scheduler)
    return end(name, stack.variables(), stack.client, SystemClock())
