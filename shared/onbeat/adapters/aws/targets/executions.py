"""The `state_machine` target. Its handle is the execution's ARN."""

from contextlib import suppress
from typing import Any

from onbeat.adapters.aws.services import Services, code_of, is_refusal, only_reading
from onbeat.adapters.http.replies import excerpt, result_of, text_of
from onbeat.model.target import StateMachineTarget, payload_bytes
from onbeat.ports.targets import MAX_REPLY_BYTES, Call, Outcome

ENDED = ("SUCCEEDED", "FAILED", "TIMED_OUT", "ABORTED")


def begin(services: Services, call: Call, target: StateMachineTarget) -> Outcome:
    # An earlier attempt may have been lost after it began its execution. One that adopted has none of its own.
    for attempt in range(call.attempt - 1, 0, -1):
        with only_reading():
            earlier = look(services, _execution_arn(call, target, attempt))
        if earlier:
            if earlier.kind != "failed":
                return earlier
            break
    try:
        handle = services.client("stepfunctions", target.state_machine).start_execution(
            stateMachineArn=target.state_machine,
            name=_name(call, call.attempt),
            input=payload_bytes(call.payload).decode(),
        )["executionArn"]
    except Exception as error:
        if code_of(error) != "ExecutionAlreadyExists":
            raise
        handle = _execution_arn(call, target, call.attempt)
        # The execution exists, so a look-up that fails must not pass for a refusal. A poll will ask again.
        with suppress(Exception):
            if standing := look(services, handle):
                return standing
        return Outcome("accepted", handle=handle)
    if handle.split(":")[5] == "express":
        said = "the execution began, but Onbeat cannot follow an Express state machine; use a Standard one"
        return Outcome("failed", error=said, retryable=False)
    return Outcome("accepted", handle=handle)


def look(services: Services, handle: str) -> Outcome | None:
    """How the execution stands: `accepted` while it runs, and None if AWS knows of none."""
    try:
        execution = services.client("stepfunctions", handle).describe_execution(executionArn=handle)
    except Exception as error:
        if code_of(error) == "ExecutionDoesNotExist":
            return None
        raise
    return _standing(handle, execution)


def stop(services: Services, handle: str) -> None:
    try:
        # No cause is given, since that would need the key of an encrypted state machine.
        services.client("stepfunctions", handle).stop_execution(executionArn=handle)
    except Exception as error:
        if is_refusal(error):
            raise
        standing = look(services, handle)
        if standing is not None and standing.kind == "accepted":
            raise


def _standing(handle: str, execution: dict[str, Any]) -> Outcome:
    status = execution["status"]
    if status not in ENDED:
        return Outcome("accepted", handle=handle)
    if status == "SUCCEEDED":
        output = (execution.get("output") or "").encode(errors="replace")
        complete = len(output) <= MAX_REPLY_BYTES
        result = result_of(text_of(output[:MAX_REPLY_BYTES], complete=complete), complete=complete)
        return Outcome("succeeded", result=result, handle=handle)
    said = (f"execution {status.lower().replace('_', ' ')}", execution.get("error"), execution.get("cause"))
    return Outcome("failed", error=excerpt(": ".join(filter(None, said))), handle=handle)


def _name(call: Call, attempt: int) -> str:
    return f"{call.idempotency_key}-{attempt}"


def _execution_arn(call: Call, target: StateMachineTarget, attempt: int) -> str:
    # A version or alias, which would be an eighth part, is not in an execution's ARN.
    *place, _, machine = target.state_machine.split(":")[:7]
    return ":".join((*place, "execution", machine, _name(call, attempt)))
