"""`onbeat apply`: makes the server's tasks match those in files."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import Client, Refused, connect, encoded, segment
from onbeat.cli.commands.tasks import as_written
from onbeat.cli.files.documents import BadInput, Document, Located, yaml_lines
from onbeat.cli.files.task_files import TaskFiles
from onbeat.cli.options import TASKS, Json, Tenant
from onbeat.cli.output import Failure, counted

DRIFT = 2
# What one request may hold. The API's limit is 1 MiB, of which the rest is left for the envelope.
MAX_CHUNK_TASKS = 500
MAX_CHUNK_BYTES = 1_000_000

_DONE = {"create": "created", "update": "updated", "delete": "deleted", "none": "unchanged"}
_PLANNED = {"create": "to create", "update": "to update", "delete": "to delete", "none": "unchanged"}
_COLOURS = {"+": "green", "-": "red"}

# An item of the reply to POST /tasks/apply.
TaskDiff = dict[str, Any]


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=TASKS)(apply)


def apply(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON files, folders, or - for stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print a diff, and exit 2 if there is one.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Mark the tasks as managed by this name.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the owner's tasks that are not in the files.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail, and change nothing, if there is a warning.")] = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Create or update tasks from files. All are checked before any is changed."""
    _check_owner(owner, prune=prune)
    read = TaskFiles(files)
    if not read.faults:
        _check_not_empty(read, prune=prune)
    if not read.tasks and not read.throttles:
        raise _unchanged(read.faults)
    tasks = [_owned(task, owner, read.faults) for task in read.tasks]
    client = connect(tenant)
    throttles = _review_throttles(client, read)
    changes = _review(client, tasks, read.faults, throttles)
    strays = _strays(client, owner, {change["name"] for change in changes}) if prune else []
    _drop_warnings_of_absence(changes)
    warnings = len(read.empty) + sum(len(change["warnings"]) for change in changes)
    refused = strict and warnings > 0
    if not (dry_run or refused):
        changes = _carry_out(client, tasks, changes, strays, throttles)
        _drop_warnings_of_absence(changes)
    changes += [
        {"name": task["name"], "change": "delete", "changed": [], "before": as_written(task), "after": None}
        | {"warnings": []}
        for task in strays
    ]
    for task, change in zip(tasks, changes, strict=False):
        for warning in change["warnings"]:
            output.warn(f"{task.source}:{task.line}: {change['name']}: {warning}")
    changes += throttles
    if as_json:
        output.print_json(changes)
    else:
        _show(changes, dry_run=dry_run or refused)
    if dry_run and "[redacted]" in str(changes) and client.get("/whoami")["role"] in ("viewer", "operator"):
        output.note("Secret values were not compared, since that needs the role admin.")
    if refused:
        raise Failure(f"Found {counted(warnings, 'warning')}, which --strict refuses. Nothing was changed.")
    if dry_run and any(change["change"] != "none" for change in changes):
        raise typer.Exit(DRIFT)


def _check_owner(owner: str | None, *, prune: bool) -> None:
    if prune and owner is None:
        raise typer.BadParameter("needs --owner, to know which tasks it may delete", param_hint="--prune")
    # An empty name, as from an unset shell variable, would be no filter at all.
    if owner is not None and not re.fullmatch(r"[A-Za-z0-9][\w.:-]{0,127}", owner, re.ASCII):
        raise typer.BadParameter("must be 1 to 128 of A-Z a-z 0-9 . _ : -", param_hint="--owner")


def _check_not_empty(read: TaskFiles, *, prune: bool) -> None:
    # One empty file among others is most likely the output of a generator that failed.
    if prune and (read.empty or not read.tasks):
        raise Failure(f"There is no task in {', '.join(read.empty) or 'the files'}, and --prune refuses empty input.")
    if not read.tasks and not read.throttles:
        raise Failure(f"There is no task in {', '.join(read.empty)}.")
    for source in read.empty:
        output.warn(f"There is no task in {source}.")


def _owned(task: Document, owner: str | None, faults: list[Located]) -> Document:
    if owner is None:
        return task
    if task.value.get("managed_by") not in (None, owner):
        faults.append(task.fault("managed_by", f"differs from --owner {owner}; remove one of them"))
    return replace(task, value=task.value | {"managed_by": owner})


def _unchanged(faults: list[Located]) -> BadInput:
    # A fault in an anchor comes once for each task that uses it.
    ordered = sorted(dict.fromkeys(faults), key=lambda fault: (fault.source, fault.line or 0))
    return BadInput(ordered, f"Found {counted(len(ordered), 'fault')}. Nothing was changed.")


def _chunks(tasks: Sequence[Document]) -> Iterator[list[Document]]:
    chunk: list[Document] = []
    total = 0
    for task in tasks:
        size = len(encoded(task.value)) + 1
        if chunk and (len(chunk) == MAX_CHUNK_TASKS or total + size > MAX_CHUNK_BYTES):
            yield chunk
            chunk, total = [], 0
        chunk.append(task)
        total += size
    if chunk:
        yield chunk


def _review_throttles(client: Client, read: TaskFiles) -> list[TaskDiff]:
    """Returns what would change for each throttle, in the form of a task's change."""
    body = {"tasks": [], "throttles": {name: each.value for name, each in read.throttles.items()}, "dry_run": True}
    try:
        planned = client.post("/tasks/apply", body, changes=False)["throttles"] if read.throttles else []
    except Refused as refusal:
        section = Document(next(iter(read.throttles.values())).source, 0, None, read.throttles)
        for field, text in refusal.faults:
            named = (each for name, each in read.throttles.items() if f"{field}.".startswith(f"throttles.{name}."))
            source = next(named, section).source
            read.faults.append(Located(source, section.line_of(field.removeprefix("throttles.")), field, text))
        raise _unchanged(read.faults) if refusal.faults else refusal from None
    return [each | {"kind": "throttle", "changed": [], "warnings": []} for each in planned]


def _rates(throttles: Sequence[TaskDiff]) -> dict[str, Any]:
    changed = {each["name"]: each["after"] for each in throttles if each["change"] != "none"}
    return {"throttles": changed} if changed else {}


def _send(
    client: Client, chunk: list[Document], *, dry_run: bool, throttles: Sequence[TaskDiff] = ()
) -> list[TaskDiff]:
    body = {"tasks": [task.value for task in chunk], "dry_run": dry_run, **_rates(throttles)}
    if (size := len(encoded(chunk[0].value))) > MAX_CHUNK_BYTES:
        raise BadInput([chunk[0].fault("", f"is {size} bytes as JSON; a request may hold at most {MAX_CHUNK_BYTES}")])
    try:
        changes: list[TaskDiff] = client.post("/tasks/apply", body, changes=not dry_run)["items"]
    except Refused as refusal:
        placed = [(re.fullmatch(r"tasks\[(\d+)\]\.?(.*)", field, re.DOTALL), text) for field, text in refusal.faults]
        if faults := [chunk[int(found[1])].fault(found[2], text) for found, text in placed if found]:
            raise BadInput(faults, str(refusal)) from None
        raise
    return changes


def _review(client: Client, tasks: list[Document], faults: list[Located], throttles: list[TaskDiff]) -> list[TaskDiff]:
    changes: list[TaskDiff] = []
    chunks = list(_chunks(tasks))
    for chunk in chunks:
        try:
            changes += _send(client, chunk, dry_run=True, throttles=throttles)
        except BadInput as error:
            faults += error.located
        except Failure as error:
            raise Failure(str(error), faults) from None
    if faults:
        raise _unchanged(faults)
    if len(chunks) > 1:
        _check_quota(client, sum(change["change"] == "create" for change in changes))
    return changes


def _check_quota(client: Client, new: int) -> None:
    """Each chunk may fit the quota while all of them together do not."""
    tenant = client.get(f"/tenants/{client.get('/whoami')['tenant']}")
    quota, total = tenant["max_tasks"], tenant["health"]["tasks"] + new
    if new and quota is not None and total > quota:
        total -= sum(1 for _ in client.items("/tasks", {"finished": True}))
    if new and quota is not None and total > quota:
        raise Failure(
            f"The tenant may have {quota} tasks (max_tasks), and this would make {total}. Nothing was changed."
        )


def _strays(client: Client, owner: str | None, names: set[str]) -> list[dict[str, Any]]:
    listed = client.items("/tasks", {"managed_by": owner})
    return [task for task in listed if task["managed_by"] == owner and task["name"] not in names]


def _carry_out(
    client: Client,
    tasks: list[Document],
    planned: list[TaskDiff],
    strays: list[dict[str, Any]],
    throttles: list[TaskDiff],
) -> list[TaskDiff]:
    done: dict[str, TaskDiff] = {}
    try:
        if rates := _rates(throttles):
            client.post("/tasks/apply", {"tasks": [], **rates})
        for chunk in _chunks([task for task, plan in zip(tasks, planned, strict=True) if plan["change"] != "none"]):
            done |= {change["name"]: change for change in _send(client, chunk, dry_run=False)}
        for task in strays:
            # At the revision that was listed, so that a task which another owner has just taken is left alone.
            listed = {"If-Match": f'"{task["revision"]}"'}
            client.delete(f"/tasks/{segment(task['name'])}", {"keep_pause": True}, listed)
    except Failure as error:
        message = f"{str(error).rstrip('.')}. Some tasks may have been changed; apply again to finish."
        raise Failure(message, error.lines) from None
    return [done.get(plan["name"], plan) for plan in planned]


def _drop_warnings_of_absence(changes: list[TaskDiff]) -> None:
    """The server sees one chunk at a time, so it may miss a task that another chunk brings."""
    names = {change["name"] for change in changes}
    for change in changes:
        after = (change["after"].get("trigger") or {}).get("after")
        present = names & set(after if isinstance(after, list) else [after])
        absent = tuple(f"There is no task {name} " for name in present)
        change["warnings"] = [warning for warning in change["warnings"] if not warning.startswith(absent)]


def _show(changes: list[TaskDiff], *, dry_run: bool) -> None:
    for change in changes:
        if change["change"] == "none":
            continue
        fields = f" ({', '.join(change['changed'])})" if change["changed"] else ""
        name = f"throttle {change['name']}" if "kind" in change else change["name"]
        output.say(f"{change['change'] if dry_run else _DONE[change['change']]} {name}{fields}")
        for line in _diff(change) if dry_run else ():
            output.say(line, _COLOURS.get(line[0]))
    counts = Counter(change["change"] for change in changes)
    words = _PLANNED if dry_run else _DONE
    output.say(", ".join(f"{counts[kind]} {word}" for kind, word in words.items() if counts[kind]) + ".")


def _diff(change: TaskDiff) -> Iterator[str]:
    before, after = (as_written(change[side] or {}) for side in ("before", "after"))
    for field in after | before:
        old, new = (yaml_lines({field: side[field]}) if field in side else [] for side in (before, after))
        if before.get(field) != after.get(field):
            lines = list(difflib.unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:]
            yield from (f"{line[0]} {line[1:]}" for line in lines)
        elif field in change["changed"]:
            yield f"~ {field}: a secret value differs"
