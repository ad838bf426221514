"""The results of the runs that a run followed. They are read from those runs at the call, so no item holds them all."""

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.model.run import Run
from onbeat.model.target import payload_bytes

# How large a payload each kind of target takes, with some room for what is sent beside it. The others take any.
MAX_PAYLOAD_BYTES = {
    "ecs": 5000,
    "command": 130_000,
    "agent": 130_000,
    "event": 240_000,
    "queue": 250_000,
    "state_machine": 250_000,
}


def upstream_of(engine: Engine, run: Run) -> dict[str, JsonValue]:
    """Returns, by task, the id and result of each run that this one followed."""
    if not run.upstream:
        return {}
    keys = (Run.key_of(run.tenant, run_id) for run_id in run.upstream.values())
    parents = Reader(engine.store).many(Run, keys, strict=True)
    results = {each.id: each.result if each.state == "succeeded" else each.kept_result for each in parents}
    return {task: {"run_id": run_id, "result": results.get(run_id)} for task, run_id in run.upstream.items()}


def within_limit(envelope: dict[str, JsonValue], kind: str, public_url: str) -> dict[str, JsonValue]:
    """Returns an envelope that fits this kind of target. The largest results give way to the URLs of their runs."""
    upstream, limit = envelope["upstream"], MAX_PAYLOAD_BYTES.get(kind)
    if not upstream or limit is None or (excess := len(payload_bytes(envelope)) - limit) <= 0:
        return envelope
    assert isinstance(upstream, dict)
    kept = dict(upstream)
    for task, entry in sorted(upstream.items(), key=lambda item: -len(payload_bytes(item[1]))):
        assert isinstance(entry, dict)
        link: JsonValue = {**entry, "result": None, "result_url": f"{public_url}/runs/{entry['run_id']}"}
        if excess > 0 and (saved := len(payload_bytes(entry)) - len(payload_bytes(link))) > 0:
            kept[task], excess = link, excess - saved
    return envelope | {"upstream": kept}
