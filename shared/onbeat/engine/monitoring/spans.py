"""Turns the changes of runs into spans. The run's row has every time that they need, so no worker does any tracing."""

from collections.abc import Iterator, Sequence

from onbeat.engine.core.reader import Reader
from onbeat.engine.runs.lifecycle import UPDATED
from onbeat.model.run import Attempt, Run
from onbeat.model.time import format_instant
from onbeat.model.trace import Trace, span_id_of
from onbeat.ports.store import Store
from onbeat.ports.traces import Span


def spans_of(store: Store, changes: Sequence[tuple[Run, tuple[str, ...]]]) -> list[Span]:
    """Returns the spans that these changes end: an attempt with the wait before it, and a run that is final."""
    reader, spans = Reader(store), list[Span]()
    for run in (run for run, topics in changes if UPDATED in topics):
        if _ended_an_attempt(run):
            spans += _attempt_spans(run, run.attempts[-1])
        if run.final:
            spans.append(_run_span(run, _other_parents(reader, run)))
    return spans


def _ended_an_attempt(run: Run) -> bool:
    if not run.attempt or run.refusals:
        return False
    return run.state == "retrying" or (run.final and run.attempts[-1].finished_at == run.finished_at)


def _attempt_spans(run: Run, attempt: Attempt) -> Iterator[Span]:
    earlier = run.attempts[-2].finished_at if attempt.number > 1 and len(run.attempts) > 1 else None
    began, ended = attempt.started_at, attempt.finished_at or attempt.started_at
    own = _identity(run) | {"onbeat.attempt": attempt.number}
    wait = own | _given({"onbeat.waited_for": attempt.waited_for})
    wait_id = span_id_of(run.idempotency_key, f"wait {attempt.number}")
    yield Span("wait", "internal", run.span(), wait_id, min(earlier or run.fire_at, began), began, wait)
    own |= _given(
        {"onbeat.outcome": attempt.outcome, "onbeat.owner": attempt.owner, "http.response.status_code": attempt.status}
    )
    error = None if attempt.outcome in ("succeeded", "cancelled") else attempt.error or attempt.outcome
    yield Span(
        "attempt", "client", run.span(), span_id_of(run.idempotency_key, attempt.number), began, ended, own, error
    )


def _run_span(run: Run, links: list[Trace]) -> Span:
    ended = run.finished_at or run.fire_at
    attributes = _identity(run) | _given(
        {
            "onbeat.state": run.state,
            "onbeat.reason": run.reason,
            "onbeat.triggered_by": run.triggered_by,
            "onbeat.as_of": format_instant(run.as_of),
            "onbeat.key": run.key_value,
        }
    )
    error = (run.error or run.reason or run.state) if run.state in ("failed", "missed") else None
    trace, own_id = run.trace or Trace(id=run.trace_id), span_id_of(run.idempotency_key, "run")
    return Span(f"run {run.task}", "consumer", trace, own_id, min(run.fire_at, ended), ended, attributes, error, links)


def _other_parents(reader: Reader, run: Run) -> list[Trace]:
    """A span has one parent, which for a join is the last to succeed."""
    if not run.upstream or len(run.upstream) < 2:
        return []
    parents = reader.many(Run, (Run.key_of(run.tenant, run_id) for run_id in run.upstream.values()))
    return [parent.span() for parent in parents if parent.span() != run.trace]


def _identity(run: Run) -> dict[str, str | int]:
    return {
        "onbeat.tenant": run.tenant,
        "onbeat.task": run.task,
        "onbeat.run_id": run.id,
        "onbeat.generation": run.generation,
    }


def _given(attributes: dict[str, str | int | None]) -> dict[str, str | int]:
    return {name: value for name, value in attributes.items() if value is not None}
