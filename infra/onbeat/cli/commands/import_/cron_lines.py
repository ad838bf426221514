"""A crontab's lines, read as cron reads them."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

from onbeat.cli.commands.import_.drafts import Findings, Place
from onbeat.cli.commands.import_.shell import PREAMBLES, is_runner
from onbeat.cli.commands.import_.templates import template_in

# Debian's cron stops at 1,000 characters.
MAX_LINE_LENGTH = 16_384
# As many as a command may have.
MAX_VARIABLES = 200

CRONTAB_FORMATS = ("crontab", "system-crontab", "supercronic", "seconds-crontab")

_BLANK = " \t"
_ENTRY = re.compile(r"-?(?P<schedule>@\S+|[0-9*~]\S*(?:[ \t]+\S+){4})(?:[ \t]+(?P<rest>.*))?")
# A sixth or seventh field. A weekday's name in lower case could be a program, unless it is in a list or range.
_MORE_FIELDS = re.compile(
    r"(?:(?:[0-9*?][0-9*?/,#L-]*|MON|TUE|WED|THU|FRI|SAT|SUN"
    r"|(?i:(?:mon|tue|wed|thu|fri|sat|sun)(?:[,-][a-z]{3})+))[ \t]+){1,2}"
)
_INTERPRETER = re.compile("node|python|php|perl|ruby|java")
_INTERPRETERS_ARGUMENT = re.compile(r"-.*|.*\.([cm]?js|ts|py|php|pl|rb|jar)|")
_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="'@*]+))[ \t]*=[ \t]*(.*)""")
_NOT_PROSE = re.compile(r"\bdom\b.*\bdow\b|\*\s+\*|^@|^[0-9*]\S*\s+[0-9*]|^\w+=|^[!|]|^\W*$")
_USER = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}")
_KNOWN_USERS = re.compile(
    "root|nobody|daemon|www|www-data|apache|nginx|postgres|ubuntu|debian|centos|ec2-user|pi|admin|operator|jenkins"
)
_USERS_OR_PROGRAMS = ("docker", "git", "mail", "mysql")
_KNOWN_PROGRAMS = re.compile(
    "aws|cat|certbot|chmod|chown|cp|curl|date|docker|echo|find|for|git|gzip|if|kubectl|logger|logrotate|ls|mail|make"
    "|mkdir|mv|mysql|mysqldump|npm|pg_dump|printf|psql|rclone|rm|rsync|service|ssh|su|systemctl|tar|touch|wget"
    r"|.*\.(sh|py|pl|rb|php|js)"
)


class Variable(NamedTuple):
    value: str
    place: Place


@dataclass(frozen=True)
class Entry:
    place: Place
    schedule: str
    # All that follows the schedule and the user.
    text: str
    # Those that are set above it.
    variables: dict[str, Variable]
    comment: str
    user: str | None = None
    # `supercronic` or `seconds-crontab`, for a program that is not cron and has fields of its own.
    runner: str | None = None

    def value_of(self, name: str) -> str:
        return self.variables[name].value if name in self.variables else ""


def is_entry(line: str) -> bool:
    return bool(_ENTRY.fullmatch(line[:MAX_LINE_LENGTH].strip()))


def entries_in(text: str, source: str, findings: Findings, format: str | None) -> list[Entry]:
    """Without a `format`, the file's path or its lines tell which it is."""
    entries, variables, comments = [], dict[str, Variable](), list[str]()
    for number, written in enumerate(text.split("\n"), 1):
        line, place = written.strip(_BLANK), Place(source, number)
        if line.lstrip().startswith("#"):
            comments.append(line.lstrip().strip("# \t")[:500])
        elif line.strip():
            with findings.or_left_out():
                if len(line) > MAX_LINE_LENGTH:
                    raise place.refusal(f"the line is over {MAX_LINE_LENGTH} characters long")
                if found := _ENTRY.fullmatch(line):
                    schedule = " ".join(found["schedule"].split())
                    entries.append(Entry(place, schedule, found["rest"] or "", variables, _prose(comments)))
                elif found := _VARIABLE.fullmatch(line):
                    name = found[1] or found[2] or found[3]
                    variables = variables | {name: Variable(_unquoted(found[4]), place)}
                else:
                    raise place.refusal(_why_unreadable(line))
            comments = []
        if len(variables) > MAX_VARIABLES:
            raise place.refusal(f"a crontab may set at most {MAX_VARIABLES} variables")
    longer = list(map(_with_more_fields, entries))
    if (runner := format or _runner_of(longer, findings)) in ("supercronic", "seconds-crontab"):
        return [replace(entry, runner=runner) for entry in longer]
    system = format == "system-crontab" if format else _has_user_column(source, entries, findings)
    return [_with_user(entry) for entry in entries] if system else entries


def _with_more_fields(entry: Entry) -> Entry:
    if entry.schedule.startswith("@") or not (found := _MORE_FIELDS.match(entry.text)):
        return entry
    return replace(entry, schedule=" ".join([entry.schedule, *found[0].split()]), text=entry.text[found.end() :])


def _runner_of(entries: list[Entry], findings: Findings) -> str | None:
    """A sixth field is the year to supercronic, and the weekday where the first is the second. `*` could be either."""
    for entry in entries:
        words = entry.schedule.split()
        if len(words) == 7 or (len(words) == 6 and re.match(r"[0-9]{4}", words[5])):
            findings.warnings.append(entry.place.says("has a field for the year, so the file is read as supercronic's"))
            return "supercronic"
    sixes = [entry for entry in entries if len(entry.schedule.split()) == 6]
    # In a file that is otherwise cron's, one such line is more likely a slip.
    if len(sixes) == sum(not entry.schedule.startswith("@") for entry in entries):
        for entry in sixes:
            if not entry.schedule.endswith("*"):
                findings.warnings.append(
                    entry.place.says("ends in a weekday, so the first of six fields is read as the second")
                )
                return "seconds-crontab"
    return None


def split_input(text: str) -> tuple[str, str | None]:
    """The command ends at the first bare `%`. The rest is its standard input, with a line break for each `%`."""
    pieces = [""]
    for part in re.findall(r"\\.?|%|[^\\%]+", text):
        if part == "%":
            pieces.append("")
        else:
            pieces[-1] += "%" if part == r"\%" else part
    given = "\n".join(pieces[1:])
    return pieces[0], given.removesuffix("\n") + "\n" if given else None


def has_more_fields(command: str) -> bool:
    return bool(_MORE_FIELDS.match(f"{command} "))


def starts_with_user(text: str) -> bool:
    first, second = _first_words(text)
    return bool(_KNOWN_USERS.fullmatch(first) or (first in _USERS_OR_PROGRAMS and second.startswith("/")))


def is_ignored_by_cron(source: str) -> bool:
    """As `backup.disabled` and `backup.dpkg-old` are."""
    path = _path_of(source)
    return path.parent.name == "cron.d" and not re.fullmatch(r"[A-Za-z0-9_-]+", path.name)


def _path_of(source: str) -> PurePath:
    """A file in the current folder shows that folder's name too. Standard input is in none."""
    return PurePath(os.path.abspath(source) if os.path.lexists(source) else source)


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def _prose(comments: list[str]) -> str:
    """A short comment above an entry describes it. A long one is the file's header."""
    lines = [line for line in comments if not _NOT_PROSE.search(line)]
    return " ".join(" ".join(lines).split())[:500] if len(comments) <= 3 else ""


def _why_unreadable(line: str) -> str:
    if odd := re.search(r"[^\S \t]|[\u200b-\u200d\u2060]", line):
        return f"the line holds U+{ord(odd[0]):04X}, which cron does not treat as a space; type it again"
    if line.startswith("export "):
        return "cron does not support export; write NAME=value"
    if said := template_in(" ".join(line.split()[:5]), variables=True):
        return said
    return "the line is neither a schedule of five fields with a command, nor NAME=value"


def _first_words(text: str) -> tuple[str, str]:
    first, second, *_ = *text.split(maxsplit=2), "", ""
    return first, second


def _is_program(word: str) -> bool:
    return word in PREAMBLES or is_runner(word) or bool(_KNOWN_PROGRAMS.fullmatch(word))


def _has_user_column(source: str, entries: list[Entry], findings: Findings) -> bool:
    """This machine's users and programs are not consulted, since the file may come from another."""
    path = _path_of(source)
    if path.parent.name == "cron.d" or path.parts[-2:] == ("etc", "crontab"):
        return True
    if path.parent.name == "crontabs" or path.parts[-3:-1] == ("spool", "cron") or not entries:
        return False
    starts = [_first_words(entry.text) for entry in entries]
    users = sum(bool(_KNOWN_USERS.fullmatch(first)) for first, _ in starts)
    programs = sum(not (second and _USER.fullmatch(first)) or _is_program(first) for first, second in starts)
    if users or programs:
        return users >= programs
    system = all(_is_program(second) or "bin/" in second for _, second in starts)
    taken, other = ("user", "crontab") if system else ("program", "system-crontab")
    advice = f"{starts[0][0]} is read as a {taken}; if it is not one, give --format {other}"
    findings.warnings.append(entries[0].place.says(advice))
    return system


def _with_user(entry: Entry) -> Entry:
    """An entry that lacks its user gets an empty one."""
    user, program = _first_words(entry.text)
    # Images and packages often name a user after the language.
    is_account = _INTERPRETER.fullmatch(user) and not _INTERPRETERS_ARGUMENT.fullmatch(program)
    if not _USER.fullmatch(user) or user in PREAMBLES or (is_runner(user) and not is_account):
        return replace(entry, user="")
    return replace(entry, user=user, text=entry.text.removeprefix(user).lstrip(_BLANK))
