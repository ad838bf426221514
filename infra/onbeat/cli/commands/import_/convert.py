"""From files to checked tasks: tells each file's format, runs its reader, and keeps what the server would accept."""

import re
from collections.abc import Iterable
from datetime import datetime

from onbeat.cli.commands.import_ import crontab, eventbridge, kubernetes
from onbeat.cli.commands.import_.cloudformation import Template
from onbeat.cli.commands.import_.cron_lines import CRONTAB_FORMATS, Entry, entries_in, is_entry
from onbeat.cli.commands.import_.drafts import Draft, Findings, Options, Place
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.names import as_name, make_unique
from onbeat.cli.commands.import_.other_schedulers import other_scheduler_in
from onbeat.cli.commands.import_.search import is_schedule, name_schedules, walk
from onbeat.cli.commands.import_.secrets import warn_of_secrets
from onbeat.cli.commands.import_.serverless import Service
from onbeat.cli.commands.import_.tags import parse_with_tags
from onbeat.cli.commands.import_.templates import template_in, template_line, ytt_line
from onbeat.cli.files.documents import BadInput, Document, Located
from onbeat.model.errors import Invalid
from onbeat.model.json import check_json
from onbeat.model.task import MAX_TASK_BYTES
from onbeat.rules.defaults import resolve_task
from onbeat.rules.safety.restoring import restore
from onbeat.rules.schedule.schedule import schedule_of
from onbeat.rules.target_checks import check_target

_TELLING_KEYS = {
    "cloudformation": {"Resources", "AWSTemplateFormatVersion"},
    "kubernetes": {"apiVersion", "kind"},
    "eventbridge": {"ScheduleExpression", "Schedules", "Target", "Rules", "EventBusName"},
    "serverless": {"service", "functions"},
}
_SURE_KEYS = ({"apiVersion", "kind", "metadata"}, {"kind", "spec"}, {"ScheduleExpression", "Name"}, {"Resources"})
_FIELD = re.compile(r"""(?m)^[ \t-]*+["']?(\w+)["']?[ \t]*:(?:\s|$)""")
_UNKNOWN = "this is not a Kubernetes object, an EventBridge schedule, a CloudFormation template or a serverless.yml"
_DOCUMENT_START = re.compile(r"(?m)^(?=---(?:\s|$))")
# A file's documents times its lines. Above this, one that cannot be parsed takes the others with it.
_MAX_SPLIT = 20_000_000


def convert(
    files: Iterable[tuple[str, str]], options: Options, now: datetime, unread: Iterable[Located] = ()
) -> Findings:
    """`files` are names with their text, and `unread` the others' faults. Raises `BadInput` if none can be used."""
    findings, entries, faults = Findings(), list[Entry](), list(unread)
    for source, text in files:
        try:
            entries += _add_file(text, source, options, findings)
        except BadInput as error:
            faults += error.located
    if faults and not (entries or findings.drafts or findings.left_out):
        refusal = BadInput(faults, f"{str(faults[-1]).rstrip('.')}. Nothing was imported.")
        refusal.lines.pop()
        raise refusal
    findings.left_out += faults
    crontab.add_entries(entries, options, findings)
    drafts, findings.drafts = findings.drafts, []
    for draft in drafts:
        draft.task = {name: value for name, value in draft.task.items() if value is not None}
        with findings.or_left_out(draft.origin):
            if said := template_in(draft.task["name"]):
                raise draft.place.refusal(said)
            draft.task["name"] = as_name(options.prefix + draft.task["name"])
            _check(draft, now)
            warn_of_secrets(draft)
            findings.drafts.append(draft)
    make_unique(findings.drafts)
    return findings


def _add_file(text: str, source: str, options: Options, findings: Findings) -> list[Entry]:
    """Returns a crontab's entries. Raises `BadInput` for a file that cannot be used at all."""

    def refuse(found: tuple[int, str] | None) -> None:
        if found:
            raise Place(source, found[0]).refusal(found[1])

    if options.format is None:
        refuse(other_scheduler_in(text))
    if options.format in CRONTAB_FORMATS or (options.format is None and _is_crontab(text)):
        # With --format, a command may look like a template and not be one.
        refuse(None if options.format else template_line(text))
        return entries_in(text, source, findings, options.format)
    refuse(ytt_line(text))
    for document in _documents(text, source, findings):
        for part in document.parts.values() if isinstance(document.value, list) else [document]:
            _add_document(part, options, findings)
    return []


def _is_crontab(text: str) -> bool:
    fields = set(_FIELD.findall(text))
    if text.lstrip().startswith(("{", "[")) or any(fields & keys for keys in _TELLING_KEYS.values()):
        return False
    return not fields or any(map(is_entry, text.split("\n")))


def _documents(text: str, source: str, findings: Findings) -> list[Document]:
    """If one of several cannot be parsed, it is left out."""
    # The YAML parser takes a tab on an empty line for indentation.
    text = re.sub(r"(?m)^[ \t]+$", "", text)
    try:
        return _parsed(text, source, findings)
    except BadInput as error:
        # One that does parse may be inside another's condition or loop.
        if found := template_line(text):
            raise Place(source, found[0]).refusal(found[1]) from None
        pieces = _DOCUMENT_START.split(text)
        if sum(map(bool, pieces)) < 2 or len(pieces) * text.count("\n") > _MAX_SPLIT:
            raise error from None
    documents, lines = [], 0
    for piece in pieces:
        with findings.or_left_out():
            documents += _parsed("\n" * lines + piece, source, findings)
        lines += piece.count("\n")
    return documents


def _parsed(text: str, source: str, findings: Findings) -> list[Document]:
    repeats: list[tuple[str, Document, int]] = []
    documents = parse_with_tags(text, source, lambda *repeat: repeats.append(repeat))
    for name, dropped, line in repeats:
        message = f"is given again on line {line}, and only the last counts"
        lost = any(map(is_schedule, walk(dropped)))
        (findings.left_out if lost else findings.warnings).append(Place(source, dropped.line).says(message, name[:64]))
    return documents


def _format_of(document: Document) -> str | None:
    return next((name for name, keys in _TELLING_KEYS.items() if keys & document.parts.keys()), None)


def _add_document(document: Document, options: Options, findings: Findings) -> None:
    match options.format or _format_of(document):
        case "kubernetes":
            kubernetes.add_object(Node(document), options, findings)
        case "eventbridge":
            eventbridge.add_schedule(Node(document), options, findings)
        case "cloudformation":
            Template(document, options, findings).add_schedules()
        case "serverless":
            Service(document, options, findings).add_schedules()
        case _:
            _add_wrapper(document, options, findings)


def _is_whole(document: Document) -> bool:
    """Whether it is surely one of the formats, and not some field that has a name of theirs."""
    return any(keys <= document.parts.keys() for keys in _SURE_KEYS) and isinstance(document.value, dict)


def _add_wrapper(document: Document, options: Options, findings: Findings) -> None:
    """A document of no known format may hold some that are, as a chart's values or a command's reply does."""
    inner = [each for each in walk(document, _is_whole) if _is_whole(each) or is_schedule(each)]
    if not any(map(_is_whole, inner)):
        is_ours = {"tasks", "target"} & document.parts.keys()
        message = "this is a task file already; give it to `onbeat apply`" if is_ours else _UNKNOWN
        findings.left_out.append(Located(document.source, document.line, "", message))
        return
    for each in inner:
        if _is_whole(each):
            _add_document(each, options, findings)
        else:
            name_schedules(each, findings, "this file")


def _check(draft: Draft, now: datetime) -> None:
    """As the server checks a task, less what depends on the tenant."""
    try:
        check_json({"tasks": [draft.task]})
        restore({part: draft.task.get(part) for part in ("target", "params")}, {}, {})
        task = resolve_task(draft.task, {}, {})
        check_target(task.target)
        if (size := len(task.model_dump_json().encode())) > MAX_TASK_BYTES:
            raise Invalid("", f"the task would be {size} bytes as JSON; the limit is {MAX_TASK_BYTES}")
        if task.trigger and schedule_of(task.trigger).next_after(now) is None:
            raise Invalid("trigger", "the schedule has ended, so it would never run")
    except Invalid as error:
        field, message = error.faults[0]
        if field in ("trigger", "trigger.cron"):
            raise (draft.schedule_place or draft.place).refusal(message) from None
        raise draft.place.refusal(message, field and f"the task's {field}") from None
