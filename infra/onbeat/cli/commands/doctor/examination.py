"""Finds the installation, runs every check side by side, and removes the canaries however that ends."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal, NamedTuple

from onbeat.adapters.clock import SystemClock
from onbeat.cli import output
from onbeat.cli.client import Client, Refused, connect
from onbeat.cli.commands.doctor import run_checks, stack_checks
from onbeat.cli.commands.doctor.canaries import Canaries, key_description, new_tenant_name
from onbeat.cli.commands.doctor.check import Failed, Installation, Skipped, Waiting
from onbeat.cli.output import Failure
from onbeat.cli.stack import AwsFailure, MissingResource, Stack, calling_aws

Check = Callable[[Installation], Waiting[str]]

CHECKS: dict[str, Check] = {
    "ready": run_checks.ready,
    "tick": run_checks.tick,
    "timer": run_checks.timer,
    "events": run_checks.events,
    "sweep": run_checks.sweep,
    "retry": run_checks.retry,
    "long-retry": run_checks.long_retry,
    "bus-in": stack_checks.bus_in,
    "bus-out": stack_checks.bus_out,
    "reconciliation": stack_checks.reconciliation,
    "dead-letters": stack_checks.dead_letters,
    "lambda-quota": stack_checks.lambda_quota,
}
# On AWS two ticks can be two minutes apart, and a new stack's sweeps begin a minute after its first tick.
PATIENCE_ON_AWS, PATIENCE_ON_ONE_MACHINE = 180, 30
PAUSE_ON_AWS, PAUSE_ON_ONE_MACHINE = 2.0, 0.5
PROGRESS_EVERY_SECONDS = 15


class Result(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    remedy: str | None = None


class Report(NamedTuple):
    url: str
    results: list[Result]


def examine(stack_name: str | None, scheduler: str | None, max_lateness: float, patience: float | None) -> Report:
    """Returns each check's result, and last that of the cleanup. Raises `Failure` if the API cannot be used at all."""
    clock, tenant, key_id = SystemClock(), new_tenant_name(), None
    stack = None if stack_name is None else Stack(stack_name, scheduler)
    with _stopping_like_ctrl_c():
        if stack:
            key_id, key = stack.issue_key(key_description(tenant))
            client = Client(stack.output("Url"), key)
        else:
            client = connect().acting_in(None)
            if (role := client.get("/whoami")["role"]) != "platform":
                raise Failure(f"The doctor creates a tenant, so it needs a key with the role platform, not {role}.")
        canaries = Canaries(client, tenant, clock)
        try:
            on_aws = stack is not None or not _serves_metrics(client)
            patience = patience or (PATIENCE_ON_AWS if on_aws else PATIENCE_ON_ONE_MACHINE)
            length = "about 3 minutes" if on_aws else "about 15 s"
            output.note(f"Checking {client.url} with canaries in the tenant {tenant}. It takes {length}.")
            canaries.open()
            results = _run_checks(Installation(client, canaries, clock, on_aws, stack, max_lateness, patience))
        finally:
            cleanup = _clean_up(canaries, key_id)
            output.note(f"{cleanup.detail} {cleanup.remedy or ''}".rstrip())
    return Report(client.url, [*results, cleanup])


@contextmanager
def _stopping_like_ctrl_c() -> Iterator[None]:
    """A pipeline's timeout sends SIGTERM, and the canaries must go then too."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _serves_metrics(client: Client) -> bool:
    """Only `onbeat serve` has this route."""
    try:
        client.request("GET", "/metrics")
    except Refused as refusal:
        return refusal.status != 404
    return True


def _run_checks(onbeat: Installation) -> list[Result]:
    clock, results = onbeat.clock, dict[str, Result]()
    going = {name: _judged(name, check, onbeat) for name, check in CHECKS.items()}
    began = shown_at = clock.now()

    def show(text: str) -> datetime:
        output.note(f"{(clock.now() - began).total_seconds():4.0f} s  {text}")
        return clock.now()

    while going:
        awaited = []
        for name, check in list(going.items()):
            try:
                awaited.append(f"{name}: {next(check)}")
            except StopIteration as end:
                results[name] = end.value
                del going[name]
                shown_at = show(f"{name} {results[name].status} ({len(results)} of {len(CHECKS)})")
            onbeat.canaries.keep_alive()
        if going:
            if (clock.now() - shown_at).total_seconds() >= PROGRESS_EVERY_SECONDS:
                shown_at = show("; ".join(awaited))
            clock.sleep(PAUSE_ON_AWS if onbeat.on_aws else PAUSE_ON_ONE_MACHINE)
    return [results[name] for name in CHECKS]


def _judged(name: str, check: Check, onbeat: Installation) -> Waiting[Result]:
    """Runs a check, and turns however it ends into its result."""
    try:
        with calling_aws():
            return Result(name, "passed", (yield from check(onbeat)))
    except Skipped as skipped:
        return Result(name, "skipped", str(skipped))
    except Failed as failed:
        return Result(name, "failed", str(failed), failed.remedy)
    except MissingResource as missing:
        return Result(name, "failed", str(missing), "Deploy the release that this command belongs to.")
    except AwsFailure as failure:
        remedy = "Check that the resource exists, and the permissions in docs/reference/aws.md#proving-a-deployment."
        return Result(name, "failed", str(failure), remedy)
    except Failure as failure:
        remedy = onbeat.remedy("Read the log of Api, and see that Lambda does not throttle it.")
        return Result(name, "failed", f"A request to the API failed: {failure}", remedy)


def _clean_up(canaries: Canaries, key_id: str | None) -> Result:
    """Tries each removal even if an earlier one has failed. The key goes last, since the others need it."""
    faults, leftovers = [], []
    try:
        try:
            canaries.remove()
        except Failure as failure:
            faults.append(f"The tenant {canaries.tenant} was not removed: {failure}")
        try:
            leftovers = canaries.remove_leftovers()
        except Failure as failure:
            faults.append(f"What earlier doctors left was not removed: {failure}")
    finally:
        try:
            if key_id:
                canaries.revoke(key_id)
        except Failure as failure:
            faults.append(f"The key {key_id} was not revoked: {failure}")
    if faults:
        return Result("cleanup", "failed", " ".join(faults), "Run the doctor again once the API answers.")
    earlier = f" So is what earlier doctors left: {', '.join(leftovers)}." if leftovers else ""
    return Result("cleanup", "passed", f"The canaries are removed.{earlier}")
