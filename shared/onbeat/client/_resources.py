"""The API's resources. Each method is one route, and takes the names that the route does."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from time import monotonic
from typing import Any, Literal, TypeVar

from onbeat.client._errors import ApiError
from onbeat.client._exchange import Exchange, Plan, Response, Sleep, seconds, segment
from onbeat.client._methods import Call, Listing, Resource, Transport
from onbeat.client._replies import Alert, Applied, Backfilled, LogLine, Page, Published, Run, RunState, Task, parse
from onbeat.client._transports import Pages

FIRST_PAGE, LATER_PAGES = 100, 500
LONGEST_POLL_SECONDS = 2.0

T = TypeVar("T")
Json = Mapping[str, Any]
# Text is as the API takes it: RFC 3339 for an instant, and such as `90s` for a duration.
Instant = datetime | str
Duration = timedelta | str


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _parsed(kind: type[T], plan: Plan[Response]) -> Plan[T]:
    return parse(kind, (yield from plan).json())


def _pages(exchange: Exchange, kind: type[T], path: str, /, **query: object) -> Pages[T]:
    # The API takes an empty filter for none, so an unset variable would select every customer's runs.
    if empty := [name for name, value in query.items() if value in ("", [], ()) and name not in ("prefix", "search")]:
        raise ValueError(f"{empty[0]} is empty; leave it out to list all")

    def at(cursor: str | None) -> Plan[tuple[list[T], str | None]]:
        paging = {"limit": LATER_PAGES if cursor else FIRST_PAGE, "cursor": cursor}
        page = yield from _parsed(Page, exchange.request("GET", path, query=query | paging))
        return [parse(kind, item) for item in page.items], page.next_cursor

    return at


def _if_match(revision: int | None) -> dict[str, str | None]:
    return {"If-Match": None if revision is None else f'"{revision}"'}


class Tasks(Resource[Transport]):
    @Call
    def apply(
        self, tasks: Json | Iterable[Json], *, throttles: Mapping[str, Json] | None = None, dry_run: bool = False
    ) -> Plan[builtins.list[Applied]]:
        """Creates or replaces a task, or up to 500. All are checked before any is changed."""
        body = _given(tasks=[tasks] if isinstance(tasks, Mapping) else [*tasks], throttles=throttles, dry_run=dry_run)
        send = self._exchange.request if dry_run else self._exchange.change
        page = yield from _parsed(Page, send("POST", "/tasks/apply", body))
        return [parse(Applied, item) for item in page.items]

    @Call
    def get(self, name: str) -> Plan[Task]:
        return _parsed(Task, self._exchange.request("GET", f"/tasks/{segment(name)}"))

    @Listing
    def list(
        self,
        *,
        labels: Mapping[str, str | None] | None = None,
        state: Literal["active", "paused"] | None = None,
        prefix: str | None = None,
        search: str | None = None,
        managed_by: str | None = None,
    ) -> Pages[Task]:
        """Yields the tasks by name. A label's value of None matches any value."""
        label = [name if value is None else f"{name}={value}" for name, value in (labels or {}).items()]
        wanted = {"label": label or None, "state": state, "prefix": prefix, "search": search, "managed_by": managed_by}
        return _pages(self._exchange, Task, "/tasks", **wanted)

    @Call
    def patch(self, name: str, changes: Json, *, if_revision: int | None = None) -> Plan[Task]:
        """Changes only the fields that `changes` names, as a JSON merge patch. None returns a field to its default."""
        path = f"/tasks/{segment(name)}"
        return _parsed(Task, self._exchange.change("PATCH", path, changes, headers=_if_match(if_revision)))

    @Call
    def delete(self, name: str, *, if_revision: int | None = None) -> Plan[None]:
        yield from self._exchange.request("DELETE", f"/tasks/{segment(name)}", headers=_if_match(if_revision))

    @Call
    def pause(self, name: str, *, reason: str | None = None, until: Instant | None = None) -> Plan[Task]:
        body = _given(reason=reason, until=until)
        return _parsed(Task, self._exchange.request("PUT", f"/tasks/{segment(name)}/pause", body))

    @Call
    def resume(self, name: str, *, reason: str | None = None) -> Plan[Task]:
        return _parsed(Task, self._exchange.request("PUT", f"/tasks/{segment(name)}/resume", _given(reason=reason)))

    @Call
    def trigger(
        self,
        name: str,
        *,
        params: Json | None = None,
        key: str | None = None,
        as_of: Instant | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
    ) -> Plan[Run]:
        """Runs the task now. `force` runs it even if it is paused."""
        body, path = _given(params=params, key=key, as_of=as_of, force=force), f"/tasks/{segment(name)}/trigger"
        return _parsed(
            Run, self._exchange.change("POST", path, body, None, {"traceparent": traceparent}, idempotency_key)
        )

    @Call
    def backfill(self, name: str, start: Instant, end: Instant, *, dry_run: bool = False) -> Plan[Backfilled]:
        """Queues a run for each slot from `start` to `end`, both included, that has not run."""
        body = {"from": start, "to": end, "dry_run": dry_run}
        return _parsed(Backfilled, self._exchange.change("POST", f"/tasks/{segment(name)}/backfill", body))


class Runs(Resource[Transport]):
    @Call
    def get(self, run_id: str) -> Plan[Run]:
        return _parsed(Run, self._exchange.request("GET", f"/runs/{segment(run_id)}"))

    @Listing
    def list(
        self,
        *,
        task: str | None = None,
        state: RunState | None = None,
        key: str | None = None,
        since: Instant | None = None,
        until: Instant | None = None,
        by: Literal["slot", "started", "finished"] = "slot",
    ) -> Pages[Run]:
        """Yields the runs, newest first. `by` is the time that orders them, and that `since` and `until` mean."""
        return _pages(self._exchange, Run, "/runs", task=task, state=state, key=key, since=since, until=until, by=by)

    @Listing
    def logs(self, run_id: str, *, after: str | None = None) -> Pages[LogLine]:
        """Yields the log so far, oldest line first. `after` is the `position` of a line that you have read."""
        return _pages(self._exchange, LogLine, f"/runs/{segment(run_id)}/logs", after=after)

    @Call
    def wait(self, run_id: str, *, timeout: float | timedelta | None = None) -> Plan[Run]:
        """Returns the run once it is final, in whichever state. Raises `TimeoutError` after `timeout` seconds."""
        began, pause, timeout = monotonic(), 0.05, None if timeout is None else seconds(timeout)
        while not (run := (yield from _parsed(Run, self._exchange.request("GET", f"/runs/{segment(run_id)}")))).final:
            left = LONGEST_POLL_SECONDS if timeout is None else timeout - (monotonic() - began)
            if left <= 0:
                raise TimeoutError(f"The run {run_id} is still {run.state} after {timeout:g} s")
            yield Sleep(min(pause := min(pause * 2, LONGEST_POLL_SECONDS), left))
        return run

    @Call
    def retry(self, run_id: str, *, generation: int | None = None) -> Plan[Run]:
        """Runs a final run again. With `generation`, it is refused if someone else has done so since you looked."""
        return self._act("retry", run_id, generation=generation)

    @Call
    def cancel(self, run_id: str, *, reason: str | None = None, generation: int | None = None) -> Plan[Run]:
        return self._act("cancel", run_id, reason=reason, generation=generation)

    @Call
    def dismiss(self, run_id: str, *, generation: int | None = None) -> Plan[Run]:
        """Takes a failed run off the dead-letter list."""
        return self._act("dismiss", run_id, generation=generation)

    def _act(self, action: str, run_id: str, **body: object) -> Plan[Run]:
        return _parsed(Run, self._exchange.change("POST", f"/runs/{segment(run_id)}/{action}", _given(**body)))


class Delayed(Resource[Transport]):
    @Call
    def put(
        self,
        task: str,
        key: str,
        *,
        at: Instant | None = None,
        delay: Duration | None = None,
        params: Json | None = None,
        expires_after: Duration | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[Run]:
        """Runs the task for this key at `at`, or after `delay`, in place of the key's pending run."""
        body = _given(at=at, delay=delay, params=params, expires_after=expires_after)
        return _parsed(Run, self._exchange.change("PUT", self._path(task, key), body, key=idempotency_key))

    @Call
    def put_many(self, task: str, runs: Iterable[Json], *, idempotency_key: str | None = None) -> Plan[Sequence[str]]:
        """Puts up to 1,000, each with its `key` and the fields of `put`. Returns their runs' ids, in order."""
        path, body = f"/tasks/{segment(task)}/delayed", {"put": [*runs]}
        return tuple((yield from self._exchange.change("POST", path, body, key=idempotency_key)).json()["runs"])

    @Call
    def get(self, task: str, key: str) -> Plan[Run]:
        """Returns the key's pending run. The status of the error is 404 if it has none, and 409 if it has started."""
        return _parsed(Run, self._exchange.request("GET", self._path(task, key)))

    @Listing
    def list(self, task: str, *, search: str | None = None) -> Pages[Run]:
        """Yields the task's pending runs, soonest first."""
        return _pages(self._exchange, Run, f"/tasks/{segment(task)}/delayed", search=search)

    @Call
    def move(self, task: str, key: str, *, at: Instant | None = None, delay: Duration | None = None) -> Plan[Run]:
        return _parsed(Run, self._exchange.request("PATCH", self._path(task, key), _given(at=at, delay=delay)))

    @Call
    def cancel(self, task: str, key: str) -> Plan[bool]:
        """Cancels the key's pending runs. Returns False if it has none, or if its run has started."""
        try:
            yield from self._exchange.request("DELETE", self._path(task, key))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # A misspelt task, or a wrong URL, must not pass for a key with nothing to cancel.
            yield from self._exchange.request("GET", f"/tasks/{segment(task)}/delayed", query={"limit": 1})
            return False
        return True

    def _path(self, task: str, key: str) -> str:
        return f"/tasks/{segment(task)}/delayed/{segment(key)}"


class Events(Resource[Transport]):
    @Call
    def publish(
        self,
        source: str,
        detail_type: str,
        detail: Json | None = None,
        *,
        id: str | None = None,
        time: Instant | None = None,
        resources: Sequence[str] | None = None,
        traceparent: str | None = None,
    ) -> Plan[Published]:
        """Publishes an event to the tenant's tasks. A repeat of its `source` and `id` starts no further run."""
        body = _given(source=source, detail=detail, id=id, time=time, resources=resources) | {
            "detail-type": detail_type
        }
        return _parsed(Published, self._exchange.change("POST", "/events", body, headers={"traceparent": traceparent}))


class Alerts(Resource[Transport]):
    @Listing
    def list(self, *, state: Literal["open", "resolved"] | None = None, kind: str | None = None) -> Pages[Alert]:
        """Yields the alerts, newest first."""
        return _pages(self._exchange, Alert, "/alerts", state=state, kind=kind)

    @Call
    def acknowledge(self, alert_id: str) -> Plan[Alert]:
        return _parsed(Alert, self._exchange.change("POST", f"/alerts/{segment(alert_id)}/ack"))
