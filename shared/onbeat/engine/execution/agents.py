"""An agent is a worker that asks. It claims runs as any worker does, and then reports as a callback target does."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, walk
from onbeat.engine.core.transaction import Transaction, transact, transact_each
from onbeat.engine.execution import attempts, calls
from onbeat.engine.execution.claim import Claim, Claimant, claim_each
from onbeat.engine.runs import agent_queues, pools
from onbeat.engine.runs.lifecycle import End
from onbeat.engine.runs.quarantine import quarantine_run
from onbeat.model.agent import RECORDED_EVERY, Agent, agent_partition
from onbeat.model.errors import TRANSIENT, Damaged, OnbeatError
from onbeat.model.pool import Pool, Waiter, pool_name
from onbeat.model.record import Key
from onbeat.model.run import Run
from onbeat.model.target import AgentTarget
from onbeat.ports.store import Span
from onbeat.ports.targets import Call, Outcome
from onbeat.ports.timers import Wake
from onbeat.rules.requests import text_in
from onbeat.rules.templates import Values

# A command with its payload may be 400 KB, and Lambda answers with 6 MB.
MAX_AT_ONCE = 5
# A waiter may turn out to be blocked, or to have gone to another agent. Those behind it are then tried.
MAX_TRIED = 50
CHECK_SECONDS = 0.04


class Assignment(NamedTuple):
    claim: Claim
    call: Call
    # The target's variables, with secrets filled in.
    env: dict[str, str]


class Answer(NamedTuple):
    assignments: list[Assignment]
    # Whether more may be waiting, so that the agent should ask again at once.
    more: bool


def serve(engine: Engine, agent: Agent, capacity: int) -> Answer:
    """Claims up to `capacity` runs for the agent, in the order of their ranks, and records that it was seen."""
    reader, tried = Reader(engine.store), set[str]()
    reader.fetch([agent.key, *_queue_keys(agent)])
    unchanged, assignments, more = _is_recorded(reader, agent), list[Assignment](), False
    while capacity and (waiters := _first_waiters(reader, agent, tried, min(capacity, MAX_AT_ONCE))):
        tried.update(waiter.run_id for waiter in waiters)
        wakes = [Wake(agent.tenant, waiter.run_id, engine.clock.now(), "release") for waiter in waiters]
        results = claim_each(engine, wakes, Claimant(agent.owner, queues=agent.queues))
        assignments = [each for pair in zip(wakes, results, strict=True) if (each := _assigned(engine, *pair))]
        more |= bool(assignments) or any(isinstance(result, TRANSIENT) for result in results) or len(tried) >= MAX_TRIED
        if assignments or len(tried) >= MAX_TRIED:
            break
        reader = Reader(engine.store)
    if assignments or not unchanged:
        _record(engine, agent.but(runs=(*agent.runs, *(each.claim.run.id for each in assignments))))
    return Answer(assignments, more)


def wait_for_work(engine: Engine, agent: Agent, longest: timedelta, stop: Callable[[], bool]) -> None:
    """Returns when a run waits in one of the agent's queues. It claims nothing, since the agent may be gone by then."""
    until = engine.clock.now() + longest
    while not stop() and timedelta(0) < until - engine.clock.now() <= longest:
        engine.clock.sleep(CHECK_SECONDS)
        if any(queue.waiting for queue in Reader(engine.store).many(Pool, _queue_keys(agent))):
            return


def leave(engine: Engine, tenant: str, name: str, queues: Sequence[str] | None) -> bool:
    """Takes an agent off the list. Returns False, and leaves it there, if it serves others than these queues."""

    def step(txn: Transaction) -> bool:
        agent = txn.get(Agent, key := Agent.key_of(tenant, name))
        if allowed := agent is None or queues is None or {*agent.queues} <= {*queues}:
            txn.delete(key)
        return allowed

    return transact(engine, step)


def listed(engine: Engine, tenant: str, after: str | None) -> Iterator[Agent]:
    """Yields the agents that were seen lately, by name."""
    found, now = walk(engine.store, Agent, agent_partition(tenant), Span(low=after)), engine.clock.now()
    return (agent for agent in found if agent.name != after and agent.expiry > now)


def runs_of(engine: Engine, agents: Sequence[Agent]) -> list[list[Run]]:
    """Returns the runs that each agent is running now."""
    reader = Reader(engine.store)
    keys = [[Run.key_of(agent.tenant, run_id) for run_id in agent.runs] for agent in agents]
    reader.fetch(key for own in keys for key in own)
    return [
        [run for run in reader.many(Run, own) if run.lease and run.attempts[-1].owner == agent.owner]
        for agent, own in zip(agents, keys, strict=True)
    ]


def _queue_keys(agent: Agent) -> list[Key]:
    return [Pool.key_of(agent.tenant, pool_name("agent", queue)) for queue in agent.queues]


def _first_waiters(reader: Reader, agent: Agent, tried: set[str], most: int) -> list[Waiter]:
    queues = (queue for queue in reader.many(Pool, _queue_keys(agent)) if queue.waiting)
    heads = (reader.query(Waiter, queue.key.partition, pools.QUEUE, limit=len(tried) + most) for queue in queues)
    return sorted((each for head in heads for each in head if each.run_id not in tried), key=lambda each: each.rank)[
        :most
    ]


def _assigned(engine: Engine, wake: Wake, claim: object) -> Assignment | None:
    if isinstance(claim, Exception) and not isinstance(claim, TRANSIENT):
        quarantine_run(engine, wake.tenant, wake.run_id, claim)
    if not isinstance(claim, Claim):
        return None
    target = claim.task.target
    assert isinstance(target, AgentTarget)
    try:
        call, _ = calls.prepare(engine, claim)
        values = Values({}, secret=lambda field, name: calls.read_secret(engine, wake.tenant, field, name, strip=False))
        return Assignment(
            claim, call, {name: text_in(values, f"target.env.{name}", each) for name, each in target.env.items()}
        )
    except OnbeatError as error:
        passing = isinstance(error, TRANSIENT)
        end = End("failed", Outcome("failed", error=str(error), retryable=passing, refused=passing), engine.clock.now())
        # If this is lost, the sweep takes the attempt back.
        transact_each(engine, [(claim.run, end)], attempts.finish)
        return None


def _is_recorded(reader: Reader, agent: Agent) -> bool:
    try:
        before = reader.get(Agent, agent.key)
    except Damaged:
        return False
    if before is None or abs(agent.last_seen - before.last_seen) >= RECORDED_EVERY:
        return False
    return agent.but(runs=before.runs, last_seen=before.last_seen) == before


def _record(engine: Engine, agent: Agent) -> None:
    """Notes that the agent was seen. A failure is not raised, since its claims are made and must reach it."""

    def step(txn: Transaction, name: str | None) -> None:
        if name is None:
            txn.overwrite(agent)
            return
        queue = agent_queues.load(txn, agent.tenant, name)
        if queue.seen_at is None or abs(txn.now - queue.seen_at) >= RECORDED_EVERY / 2:
            pools.save(txn, queue.but(seen_at=txn.now))

    # A step for each item, because a transaction of two costs twice as much.
    steps = [None, *(() if agent.draining else agent.queues)]
    transact_each(engine, steps, step, prefetch=lambda reader, _: reader.fetch([agent.key, *_queue_keys(agent)]))
