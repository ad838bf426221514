"""Routes by which agents ask for work, and by which operators see them."""

import threading
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field, JsonValue, StrictBool, StrictInt

from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.api.routes.runs import RunId
from onbeat.engine.core.paging import page_of
from onbeat.engine.execution import agents
from onbeat.engine.tenants import tenants
from onbeat.model.agent import MAX_CONCURRENCY, Agent, Queues, is_live
from onbeat.model.document import Document
from onbeat.model.errors import Forbidden
from onbeat.model.names import Name
from onbeat.model.pool import AgentQueue, split_pool_name
from onbeat.model.target import AgentTarget

# Where no request may wait, an agent asks this often. It asks just after the minute begins, when most slots are due.
POLL_SECONDS = 15
POLL_OFFSET_SECONDS = 2
# Each waiting request holds a thread. Beyond this many, agents are told to ask again in a second.
_waiters = threading.BoundedSemaphore(48)

routes = Routes()


class Asking(Document):
    queues: Queues
    version: Annotated[str, Field(max_length=64)] = ""
    concurrency: Annotated[StrictInt, Field(ge=1, le=MAX_CONCURRENCY)] = 1
    running: tuple[RunId, ...] = Field((), max_length=MAX_CONCURRENCY, description="The runs that it has now")
    draining: StrictBool = Field(False, description="If true, it is given no more")
    wait: Annotated[StrictInt, Field(ge=0, le=POLL_SECONDS)] = Field(
        0, description="How many seconds the reply may be held"
    )


class Assigned(BaseModel):
    """An attempt. The agent must not start it before its first heartbeat has been answered."""

    tenant: str
    task: str
    run_id: str
    attempt: int
    token: str = Field(description="For the /callbacks routes")
    target: dict[str, JsonValue] = Field(description="command, shell, env, cwd and stdin, with secrets filled in")
    payload: JsonValue
    idempotency_key: str
    traceparent: str
    as_of: str
    timeout: float = Field(description="In seconds, as lease is")
    lease: float
    log_offset: int


class Claimed(BaseModel):
    attempts: list[Assigned]
    ask_again_in: float = Field(description="In seconds")


@routes.add("POST", "/agents/{name}/claim", "agent")
def claim_for_agent(request: Request, name: Name, body: Asking) -> Claimed:
    """Claim the commands that are due, and show that the agent is alive.

    With nothing due, one machine holds the reply until something is, and the agent then asks again. Lambda never does.
    """
    engine, actor = request.engine, request.actor
    if actor.role == "agent" and (others := [queue for queue in body.queues if queue not in actor.queues]):
        raise Forbidden(f"This key is not for the queue {others[0]}; its queues are {', '.join(actor.queues)}")
    agent = Agent(
        tenant=request.tenant,
        name=name,
        queues=tuple(dict.fromkeys(body.queues)),
        version=body.version,
        concurrency=body.concurrency,
        runs=body.running,
        draining=body.draining,
        last_seen=engine.clock.now(),
    )
    capacity = 0 if body.draining else max(body.concurrency - len(body.running), 0)
    answer = agents.serve(engine, agent, capacity)
    if answer.more:
        return Claimed(attempts=list(map(_view, answer.assignments)), ask_again_in=0 if answer.assignments else 0.1)
    if request.closing.is_set() or not capacity:
        late_by = (engine.clock.now().timestamp() - POLL_OFFSET_SECONDS) % POLL_SECONDS
        return Claimed(attempts=[], ask_again_in=round(POLL_SECONDS - late_by, 3))
    if not (body.wait and _waiters.acquire(blocking=False)):
        return Claimed(attempts=[], ask_again_in=1)
    try:
        agents.wait_for_work(engine, agent, timedelta(seconds=body.wait), request.closing.is_set)
    finally:
        _waiters.release()
    return Claimed(attempts=[], ask_again_in=0)


def _view(assignment: agents.Assignment) -> Assigned:
    (run, task, _, token, _), call, env = assignment
    assert isinstance(task.target, AgentTarget)
    return Assigned(
        **{name: getattr(call, name) for name in ("tenant", "task", "run_id", "attempt", "payload", "as_of")},
        token=token or "",
        target=task.target.model_dump(mode="json", include={"command", "shell", "cwd", "stdin"}) | {"env": env},
        idempotency_key=call.idempotency_key,
        traceparent=call.traceparent,
        timeout=task.timeout.total_seconds(),
        lease=task.lease.total_seconds(),
        log_offset=run.log_lines,
    )


@routes.add("DELETE", "/agents/{name}", "agent", 204)
def remove_agent(request: Request, name: Name) -> None:
    """Take an agent off the list, as it does itself when it stops. If it still runs, it comes back."""
    actor = request.actor
    if not agents.leave(request.engine, request.tenant, name, actor.queues if actor.role == "agent" else None):
        raise Forbidden(f"This key is not for the queues of the agent {name}")


class AgentRun(BaseModel, from_attributes=True):
    id: str
    task: str


class AgentView(BaseModel):
    name: str
    queues: tuple[str, ...]
    version: str
    running: int
    concurrency: int
    runs: list[AgentRun]
    draining: bool
    last_seen: datetime = Field(description="Up to 35 s behind its last request")
    live: bool = Field(description="Whether it was seen in the last minute")


class QueueView(BaseModel):
    name: str
    waiting: int
    last_seen: datetime | None = Field(description="When an agent last served it")
    live: bool


class AgentPage(Items[AgentView]):
    queues: list[QueueView] = Field(description="Every queue that has runs waiting, or had an agent in the last hour")


@routes.add("GET", "/agents", "viewer")
def list_agents(request: Request, query: Paging) -> AgentPage:
    """List the agents that were seen in the last hour, by name."""
    engine, now = request.engine, request.engine.clock.now()
    page = page_of(((each.name, each) for each in agents.listed(engine, request.tenant, query.cursor)), query.limit)
    views = [
        AgentView(
            **agent.model_dump(exclude={"tenant", "runs"}),
            running=len(runs),
            runs=[AgentRun.model_validate(run) for run in runs],
            live=is_live(agent.last_seen, now),
        )
        for agent, runs in zip(page.items, agents.runs_of(engine, page.items), strict=True)
    ]
    queues = [
        QueueView(
            name=split_pool_name(pool.name).subject,
            waiting=pool.waiting,
            last_seen=pool.seen_at,
            live=is_live(pool.seen_at, now),
        )
        for pool in tenants.listed_pools(engine, request.tenant)
        if isinstance(pool, AgentQueue) and (pool.expiry is None or pool.expiry > now)
    ]
    return AgentPage(**dict(items_of(page, views)), queues=queues)
