"""Looks through a document of any shape for the objects that can be imported, and for anything else like a schedule."""

import re
from collections.abc import Callable, Iterator

from onbeat.cli.commands.import_.drafts import Findings, Place
from onbeat.cli.files.documents import Document

_FIELD = r"(?:[0-9*?][0-9*?/,#LW-]{0,200}|[A-Za-z]{3}(?:[,-][A-Za-z]{3}){0,12}|[HL])"
_SCHEDULE = re.compile(
    rf"^[ \t]*+(?:(?:CRON_)?TZ=\S+ )?(?:(?=[^\n]{{0,200}}[*?])[0-9*H][0-9*/,-]{{0,200}}(?:[ \t]+{_FIELD}){{4}}(?:\s|$)"
    r"|@(?:hourly|daily|midnight|weekly|monthly|yearly|annually|every)\b|(?:cron|rate|at)\(\d|cron\(\*)"
    r"""|\bkind"?: *["']?CronJob\b|\bScheduleExpression"?:""",
    re.MULTILINE,
)
# kubectl's copy of the object itself.
_COPIES = ("kubectl.kubernetes.io/last-applied-configuration", "managedFields")


def walk(document: Document, stop: Callable[[Document], object] = lambda _: False) -> Iterator[Document]:
    """The document and all that it holds, less what is inside those that `stop` is true of. An alias counts once."""
    waiting, seen = [document], set[int]()
    while waiting:
        yield (each := waiting.pop())
        if each.parts and id(each.parts) not in seen and not stop(each):
            seen.add(id(each.parts))
            waiting += reversed([part for name, part in each.parts.items() if name not in _COPIES])


def is_schedule(document: Document) -> bool:
    """Whether it is a cron or rate expression, or text that has a crontab or a manifest in it."""
    return isinstance(document.value, str) and bool(_SCHEDULE.search(document.value))


def name_schedules(document: Document, findings: Findings, what: str) -> bool:
    """Reports each as left out. Returns whether there was any."""
    found = [Place(each.source, each.line) for each in walk(document) if is_schedule(each)]
    findings.left_out += [place.says(f"{what} has a schedule here, in a form that is not read") for place in found]
    return bool(found)


def rebuilt(value: object, like: Document) -> Document:
    """A value that was worked out from a document, with that document's lines as far as their shapes agree."""
    steps = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    nowhere = Document(like.source, like.line, None, {})
    return Document(
        like.source, like.line, value, {at: rebuilt(inner, like.parts.get(at, nowhere)) for at, inner in steps}
    )
