"""From files to checked tasks: tells each file's format, runs its reader, and keeps what the server would accept."""

import re
from collections.abc import Iterable
from datetime import datetime

from onbeat.cli.commands.import_ import crontab, eventbridge, kubernetes
from onbeat.cli.commands.import_.cloudformation import parse_with_tags
from onbeat.cli.commands.import_.cron_lines import Entry, entries_in, is_entry
from onbeat.cli.commands.import_.drafts import Draft, Findings, Options
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.names import as_name, make_unique
from onbeat.cli.commands.import_.secrets import warn_of_secrets
from onbeat.cli.commands.import_.serverless import Service
from onbeat.cli.files.documents import BadInput, Document, Located
from onbeat.model.errors import Invalid
from onbeat.model.json import check_json
from onbeat.model.task import MAX_TASK_BYTES
from onbeat.rules.defaults import resolve_task
from onbeat.rules.safety.restoring import restore
from onbeat.rules.schedule.schedule import schedule_of
from onbeat.rules.target_checks import check_target

_TELLING_KEYS = {
    "kubernetes": {"apiVersion", "kind"},
    "eventbridge": {"ScheduleExpression", "Schedules", "Target"},
    "serverless": {"service", "functions"},
}
_FIELD = re.compile(r"""(?m)^[ \t-]*+["']?(\w+)["']?[ \t]*:(?:\s|$)""")
_UNKNOWN = "this is not a Kubernetes object, an EventBridge schedule or a serverless.yml"


def convert(files: Iterable[tuple[str, str]], options: Options, now: datetime) -> Findings:
    """`files` are names with their text. Raises `BadInput` for one that cannot be parsed at all."""
    findings, entries = Findings(), list[Entry]()
    for source, text in files:
        if options.format in ("crontab", "system-crontab"):
            entries += entries_in(text, source, findings, system=options.format == "system-crontab")
        elif options.format is None and _is_crontab(text):
            entries += entries_in(text, source, findings, system=None)
        else:
            for document in _documents(text, source):
                _add_document(document, options, findings)
    crontab.add_entries(entries, options, findings)
    drafts, findings.drafts = findings.drafts, []
    for draft in drafts:
        draft.task = {name: value for name, value in draft.task.items() if value is not None}
        draft.task["name"] = as_name(options.prefix + draft.task["name"])
        with findings.or_left_out(draft.origin):
            _check(draft, now)
            warn_of_secrets(draft)
            findings.drafts.append(draft)
    make_unique(findings.drafts)
    return findings


def _is_crontab(text: str) -> bool:
    fields = set(_FIELD.findall(text))
    if text.lstrip().startswith(("{", "[")) or any(fields & keys for keys in _TELLING_KEYS.values()):
        return False
    return not fields or any(map(is_entry, text.split("\n")))


def _documents(text: str, source: str) -> list[Document]:
    try:
        # The YAML parser takes a tab on an empty line for indentation.
        documents = parse_with_tags(re.sub(r"(?m)^[ \t]+$", "", text), source)
    except BadInput as error:
        if re.search(r"\{\{-? *(\.[A-Z]|if |include |range )", text):
            raise BadInput(
                error.located, "This looks like a Helm template. Import what `helm template` prints."
            ) from None
        raise
    return [part for each in documents for part in (each.parts.values() if isinstance(each.value, list) else [each])]


def _add_document(document: Document, options: Options, findings: Findings) -> None:
    names = document.parts.keys()
    match options.format or next((name for name, keys in _TELLING_KEYS.items() if keys & names), None):
        case "kubernetes":
            kubernetes.add_object(Node(document), options, findings)
        case "eventbridge":
            eventbridge.add_schedule(Node(document), options, findings)
        case "serverless":
            Service(document, options, findings).add_schedules()
        case _:
            message = "this is a task file already; give it to `onbeat apply`" if {"tasks", "target"} & names else None
            findings.left_out.append(Located(document.source, document.line, "", message or _UNKNOWN))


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
