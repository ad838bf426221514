"""Crontab entries as tasks."""

import posixpath
import re
from contextlib import suppress
from datetime import timedelta
from typing import Any

from onbeat.cli.commands.import_.cron_lines import (
    Entry,
    has_more_fields,
    is_ignored_by_cron,
    split_input,
    starts_with_user,
)
from onbeat.cli.commands.import_.drafts import Draft, Findings, Options
from onbeat.cli.commands.import_.flock import Stays, lock_in, mentions_flock
from onbeat.cli.commands.import_.names import digest
from onbeat.cli.commands.import_.shell import commands_in, subject_of
from onbeat.cli.commands.import_.templates import template_in
from onbeat.model.document import validate
from onbeat.model.errors import Invalid
from onbeat.model.target import DEFAULT_SHELL, CommandTarget
from onbeat.model.time import format_duration, parse_duration
from onbeat.rules.schedule.cron import fields
from onbeat.rules.schedule.cron.zone import zone_named

LEAST_AGENT_WAIT = timedelta(minutes=1)
_FIELDS = (fields.MINUTES, fields.HOURS, fields.DAYS, fields.MONTHS, fields.DEBIAN_WEEKDAYS)
_RANDOM = re.compile(r"([A-Za-z0-9]{0,9})~([A-Za-z0-9]{0,9})(?:/([1-9][0-9]?))?")
# cronie has -n, and the BSDs have -q and -s too.
_FLAGS = re.compile(r"(?:-[nqs]+[ \t]+)*")
_NO_MAIL = "no mail is sent: a command's output is its run's log, and a webhook can report failures"
_NOT_PASSED = {
    **dict.fromkeys(("MAILTO", "MAILFROM"), _NO_MAIL),
    "LOGNAME": "is left out, since cron did not let a crontab set it",
    "MLS_LEVEL": "is left out: commands run in the server's own SELinux context",
}


def add_entries(entries: list[Entry], options: Options, findings: Findings) -> None:
    """The entries of all the files together, since they may share lock files."""
    staying = "\n".join(filter(mentions_flock, map(_without_lock, entries)))
    for entry in entries:
        with findings.or_left_out():
            findings.drafts.append(_draft(entry, options, staying))


def _draft(entry: Entry, options: Options, staying: str) -> Draft:
    flags, command, stdin = _parts(entry)
    _check(entry, command)
    mark = digest(entry.schedule.lower(), entry.user, entry.text)
    task: dict[str, Any] = {
        "name": f"{subject_of(_without_lock(entry)) or 'cron'}-{mark}",
        "description": entry.comment or None,
        "labels": {"imported-from": "crontab"} | ({"user": entry.user} if entry.user else {}),
        "overlap": "skip" if "s" in flags or entry.runner == "supercronic" else "allow",
        "misfire": "skip",
        "retry": {"max_attempts": 1},
    }
    draft = Draft(entry.place, "", task)
    task["trigger"] = {"cron": _schedule(entry, mark, draft), "timezone": _zone(entry, options, draft)}
    if len(task["trigger"]["cron"].split()) > 5:
        task["trigger"]["dialect"] = "seconds"
    _warn_of_traps(entry, command, stdin, draft)
    if is_ignored_by_cron(entry.place.source):
        task["paused"] = True
        draft.warn("is paused, since Debian's and Ubuntu's cron ignore a file in cron.d with a dot or ~ in its name")
    if "n" in flags:
        draft.warn(_NO_MAIL, field="-n")
    env = _environment(entry, draft)
    work = {
        "command": _lift_lock(entry, command, staying, draft),
        "shell": shell if (shell := entry.value_of("SHELL")) != DEFAULT_SHELL else None,
        "cwd": entry.value_of("HOME"),
        # Commands took their local time from the machine, whatever CRON_TZ said.
        "env": {"TZ": options.timezone} | env if options.timezone and not options.target_url else env,
        "stdin": stdin,
    }
    work = {name: value for name, value in work.items() if value}
    if options.target_url:
        draft.call_url(options.target_url, work | ({"user": entry.user} if entry.user else {}), "the command")
    elif options.agent:
        task["target"] = {"agent": options.agent, **work}
        if entry.user:
            draft.warn(f"this ran as {entry.user}, and will run as the agent's user, in that user's home")
        if "max_wait" in task and timedelta(0) < parse_duration(task["max_wait"]) < LEAST_AGENT_WAIT:
            task["max_wait"] = format_duration(LEAST_AGENT_WAIT)
            draft.warn(f"flock's wait is now {task['max_wait']}, since max_wait takes in the wait for an agent")
    else:
        task["target"] = work
        draft.warn("without --agent, commands run only under `onbeat serve --allow-commands`")
        if entry.user:
            draft.warn(f"this ran as {entry.user}, and will run as the server's user, in that user's home")
    draft.limit_time(None)
    return draft


def _parts(entry: Entry) -> tuple[str, str, str | None]:
    if entry.runner:
        return "", entry.text, None
    flags = _FLAGS.match(entry.text)[0]  # type: ignore[index]
    return flags, *split_input(entry.text.removeprefix(flags))


def _check(entry: Entry, command: str) -> None:
    if entry.schedule.lower() == "@reboot":
        raise entry.place.refusal("@reboot has no equivalent, since a task belongs to no machine; use a systemd unit")
    if said := template_in(entry.schedule, variables=True):
        raise entry.place.refusal(said)
    if has_more_fields(command):
        advice = (
            "if the first is the second, give --format seconds-crontab; if the last is the year, --format supercronic"
        )
        raise entry.place.refusal(f"the schedule has more than the five fields that cron takes; {advice}")
    if entry.user == "":
        raise entry.place.refusal("no user follows the schedule; if the file has no user column, give --format crontab")
    if not command.strip():
        raise entry.place.refusal("no command follows the schedule")


def _schedule(entry: Entry, mark: str, draft: Draft) -> str:
    if entry.schedule.startswith("@"):
        return entry.schedule.lower()
    written = entry.schedule.split()
    if len(written) > 5:
        with_seconds = ["0", *written] if len(written) == 6 and entry.runner == "supercronic" else written
        return " ".join(with_seconds[:6] if with_seconds[6:] == ["*"] else with_seconds)
    settled = " ".join(
        ",".join(_settle(item, field, mark) for item in text.split(","))
        for field, text in zip(_FIELDS, written, strict=True)
    )
    if settled != entry.schedule:
        draft.warn(f"cron picked a value for ~ whenever it read the file; the schedule is now fixed at {settled}")
    backwards = any(int(low) > int(high) for low, high in re.findall(r"\b([0-9]{1,2})-([0-9]{1,2})\b", settled))
    if backwards or re.search(r"[?#]|\bL|[0-9][LW]|(^|[ ,])[0-9]+/", settled, re.IGNORECASE):
        draft.warn(f"most crons refuse or misread {settled}, so this may now run at times when it did not")
    return settled


def _settle(item: str, field: fields.Field, mark: str) -> str:
    """One value for a random range such as `6~15`, the same at every import."""
    if found := _RANDOM.fullmatch(item):
        with suppress(Invalid):
            # The 29th and later would leave out some months.
            last = found[2] or (28 if field is fields.DAYS else field.high)
            values = fields.read_values(field, f"{found[1] or field.low}-{last}")
            choices = values[: int(found[3])] if found[3] else values
            chosen = choices[int(digest(mark, field.name, item), 16) % len(choices)]
            return f"{chosen}-{values[-1]}/{found[3]}" if found[3] else str(chosen)
    return item


def _zone(entry: Entry, options: Options, draft: Draft) -> str:
    if zone := entry.value_of("CRON_TZ").removeprefix(":"):
        place = entry.variables["CRON_TZ"].place
        try:
            zone_named(zone)
        except ValueError as error:
            raise entry.place.refusal(str(error), f"CRON_TZ on line {place.line}") from None
        if zone != options.timezone:
            advice = "is followed, as cronie does. Debian's and Ubuntu's cron ignore it; if this ran there, remove it"
            draft.warn(advice, place, "CRON_TZ")
        return zone
    if entry.value_of("TZ") not in ("", options.timezone or "UTC"):
        draft.warn(
            "is passed to commands, but as in cron it does not affect schedules", entry.variables["TZ"].place, "TZ"
        )
    if options.timezone is None:
        draft.warn("cron ran this in its machine's time zone. UTC is assumed; give --timezone if it was another")
    return options.timezone or "UTC"


def _warn_of_traps(entry: Entry, command: str, stdin: str | None, draft: Draft) -> None:
    if stdin and (commands_in(command) is None or command.endswith("+")):
        draft.warn(r"as in cron, the command ends at its first %, which looks unintended; write \% for a percent sign")
    elif commands_in(command) is None:
        draft.warn("the command seems to leave a quote or bracket open, or to go on to the next line")
    if "\\\\" in command:
        draft.warn(r"\\ is kept, as cronie keeps it; Debian's cron passed it to the shell as one backslash")
    if entry.user is None and starts_with_user(command):
        draft.warn("the command starts with a user's name; if the file has a user column, give --format system-crontab")


def _environment(entry: Entry, draft: Draft) -> dict[str, str]:
    env = {}
    for name, (value, place) in entry.variables.items():
        if name in _NOT_PASSED:
            if value:
                draft.warn(_NOT_PASSED[name], place, name)
        elif name == "RANDOM_DELAY":
            if re.fullmatch("[0-9]{1,4}", value) and int(value) <= 24 * 60:
                draft.task["jitter"] = f"{int(value)}m"
            else:
                draft.warn("is left out, since it is not a number of minutes from 0 to 1440", place, name)
        elif name != "CRON_TZ" and (name, value) != ("SHELL", DEFAULT_SHELL):
            try:
                validate(CommandTarget, {"command": "true", "env": {name: value}})
            except Invalid as error:
                draft.warn(f"is left out: it {error.faults[0].message}", place, name[:64])
                continue
            env[name] = value
            draft.variable_places[name] = place
            if re.search(r"\$\{?[A-Z_]{2}|(^|:)~/|[ \t]#", value):
                draft.warn(
                    "is kept as written, since cron does not expand $ or ~, or allow a comment here", place, name
                )
    return env


def _variables(entry: Entry) -> dict[str, str]:
    return {name: variable.value for name, variable in entry.variables.items()}


def _without_lock(entry: Entry) -> str:
    command = _parts(entry)[1]
    try:
        return lock_in(command, _variables(entry), entry.user).rest if mentions_flock(command) else command
    except Stays:
        return command


def _lift_lock(entry: Entry, command: str, staying: str, draft: Draft) -> str:
    """`staying` is the text of every command that keeps a flock."""
    if not mentions_flock(command):
        return command
    try:
        lock = lock_in(command, _variables(entry), entry.user)
    except Stays as reason:
        draft.warn(f"flock stays in the command and does not become a mutex, because {reason}")
        return command
    draft.task |= {"mutex": [lock.mutex], "max_wait": format_duration(lock.wait)}
    if lock.widened:
        draft.warn(f"the mutex {lock.mutex} is held for the whole line, though flock released it before the &&")
    if posixpath.basename(lock.path) in staying:
        draft.warn(f"flock stays in the command beside the mutex, because another command still locks {lock.path}")
        return command
    draft.warn(f"flock is now the mutex {lock.mutex}, which blocks other tasks, but not programs outside Onbeat")
    return lock.rest
