"""What each format's reader is given, and what it hands back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from onbeat.cli.files.documents import BadInput, Located
from onbeat.model.task import MAX_AWAITED_TIMEOUT
from onbeat.model.time import format_duration

# The most that `timeout`, `max_wait` and `sla.start_within` take. It stands for "no limit".
LONGEST = timedelta(days=30)
# A task must have a target. No name under .invalid ever resolves, so its runs fail and are not taken for done.
NOWHERE = "https://replace-me.invalid/"


@dataclass(frozen=True)
class Options:
    format: str | None = None
    target_url: str | None = None
    timezone: str | None = None
    prefix: str = ""
    stage: str | None = None
    region: str | None = None
    account: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    agent: str | None = None


class Place(NamedTuple):
    source: str
    line: int

    def __str__(self) -> str:
        return f"{self.source}:{self.line}"

    def says(self, message: str, field: str = "") -> Located:
        return Located(self.source, self.line, field, message)

    def refusal(self, message: str, field: str = "") -> BadInput:
        return BadInput([self.says(message, field)])


@dataclass
class Draft:
    """A task that is not yet checked. Its warnings are shown only if it passes."""

    place: Place
    # What it was, such as "CronJob billing/invoices". A crontab's entry has only its place.
    origin: str
    task: dict[str, Any]
    warnings: list[Located] = field(default_factory=list)
    # Where the schedule is written, if that is not `place`.
    schedule_place: Place | None = None
    # Where each environment variable is set.
    variable_places: dict[str, Place] = field(default_factory=dict)

    def warn(self, message: str, at: Place | None = None, field: str = "") -> None:
        self.warnings.append((at or self.place).says(message, field))

    def call_url(self, url: str | None, params: dict[str, Any], work: str) -> None:
        """Hands the work to an HTTP endpoint, as params."""
        self.task |= {"target": {"url": url or NOWHERE}, "params": params}
        if url is None:
            self.warn(
                f"nothing runs {work}, so every run will fail: the target is a placeholder. "
                "Replace it, or give --target-url"
            )

    def limit_time(self, old: timedelta | None) -> None:
        """Sets `timeout` as near to the old limit, or the lack of one, as the target allows."""
        target = self.task["target"]
        awaited = "url" in target or "lambda" in target
        most = MAX_AWAITED_TIMEOUT if awaited else LONGEST
        self.task["timeout"] = format_duration(min(old or most, most))
        # A placeholder has had its warning, and what replaces it may have no such limit.
        if (old > most if old else awaited) and target.get("url") != NOWHERE:
            before = f"could run for {format_duration(old)}" if old else "had no time limit"
            advice = "; for longer work, give the target completion: callback" if awaited else ""
            self.warn(f"this {before}, and its timeout is now {format_duration(most)}{advice}")


@dataclass
class Findings:
    drafts: list[Draft] = field(default_factory=list)
    # About a file, and not about one task.
    warnings: list[Located] = field(default_factory=list)
    # Schedules, or what may be schedules, that have no task.
    left_out: list[Located] = field(default_factory=list)

    @contextmanager
    def or_left_out(self, what: str = "") -> Iterator[None]:
        """One schedule that cannot be used does not stop the others."""
        try:
            yield
        except BadInput as error:
            for fault in error.located:
                self.left_out.append(fault._replace(field=": ".join(filter(None, (what[:200], fault.field)))))
