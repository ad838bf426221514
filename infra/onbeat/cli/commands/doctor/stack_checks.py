"""The checks that call AWS with the user's credentials."""

import json
import threading
from concurrent.futures import Future
from typing import Any

from onbeat.cli import output
from onbeat.cli.commands.doctor.canaries import SOURCE
from onbeat.cli.commands.doctor.check import Failed, Installation, Skipped, Waiting
from onbeat.cli.stack import LONGEST_CALL_SECONDS, Stack
from onbeat.engine.background.passes import passes_of
from onbeat.model.canary import BUS_OUT_TASK

# Lambda lets no function reserve any concurrency unless this much stays unreserved.
LEAST_CONCURRENCY = 100

_NO_BUS = "one machine has no bus"
_DRIFT = "Detect the stack's drift in CloudFormation, and undo the changes that were made by hand."


def bus_in(onbeat: Installation) -> Waiting[str]:
    stack, canaries = onbeat.require_stack(_NO_BUS), onbeat.canaries
    onbeat.require_flag("dispatch")
    bus, kind = stack.output("Bus"), "canary.sent"
    with canaries.task("bus-in", trigger={"event": {"source": [SOURCE], "detail-type": [kind]}}):
        detail = json.dumps({"for": canaries.tenant})
        entry = {"EventBusName": bus, "Source": SOURCE, "DetailType": kind, "Detail": detail}
        (answer,) = stack.client("events").put_events(Entries=[entry])["Entries"]
        if code := answer.get("ErrorCode"):
            detail = f"The bus {bus} refused an event: {code}: {answer.get('ErrorMessage')}"
            raise Failed(detail, "See that the bus exists, and that you may call events:PutEvents on it.")
        if not (yield from onbeat.wait("waiting for an outside event's run", lambda: canaries.started("bus-in"))):
            raise Failed(
                f"An event on the bus {bus} started no run {onbeat.in_time}.",
                "See that the rule FromBus and the event source of Intake are enabled, then read the log of Intake.",
            )
    return "An outside event on the bus started a run."


def bus_out(onbeat: Installation) -> Waiting[str]:
    stack, canaries = onbeat.require_stack(_NO_BUS), onbeat.canaries
    sqs, queue = stack.client("sqs"), stack.resource("Canary/Queue")
    with canaries.task(BUS_OUT_TASK):
        run_id = canaries.trigger(BUS_OUT_TASK)

        def heard() -> bool:
            # Another doctor's messages are soon visible to it again. They all expire within minutes.
            reply = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, VisibilityTimeout=1)
            return any(run_id in message["Body"] for message in reply.get("Messages", ()))

        if not (yield from onbeat.wait("waiting for Onbeat's event", heard)):
            raise Failed(
                f"No event of the canary's run reached a rule on the bus {onbeat.in_time}.",
                "Read the log of Feed, and see that its event source and the rule CanaryRule are enabled.",
            )
    return "An event of Onbeat's reached a rule on the bus."


def reconciliation(onbeat: Installation) -> Waiting[str]:
    """Its schedule is too slow to wait for. So this starts an execution, and takes /ready's word for earlier ones."""
    causes = (onbeat.not_ready or "").split(". ")
    steps = tuple(f"The {each.name} pass " for each in passes_of("reconcile"))
    remedy = onbeat.remedy("Read the logs of the reconciliation state machine and of Reconcile.")
    if onbeat.stack and not onbeat.stack.is_enabled("Repair/Schedule"):
        name = onbeat.stack.resource("Repair/Schedule")
        raise Failed("Its schedule is disabled.", f"Enable the schedule {name} in EventBridge Scheduler.")
    if own := [cause.rstrip(".") for cause in causes if cause.startswith(steps)]:
        raise Failed(f"{'. '.join(own)}.", remedy)
    if not onbeat.on_aws:
        if onbeat.not_ready and not any(" pass " in cause for cause in causes):
            raise Skipped("It needs /ready to report on the passes, and /ready has failed for another cause.")
        return "The server reports no step of reconciliation as failing or overdue."
    execution = _start_execution(onbeat.require_stack(""))
    if not (yield from onbeat.wait("running reconciliation", execution.done, LONGEST_CALL_SECONDS)):
        raise Failed("An execution of its state machine did not end.", remedy)
    if (ended := execution.result())["status"] != "SUCCEEDED":
        raise Failed(f"An execution of its state machine ended as {ended['status']}: {ended.get('error')}.", remedy)
    return "Its schedule is enabled, and an execution of its state machine ran every step."


def _start_execution(stack: Stack) -> Future[Any]:
    """An Express execution tells its outcome only to a caller that waits. A daemon thread does not delay Ctrl-C."""
    states, machine, result = stack.client("stepfunctions"), stack.resource("Reconciliation"), Future[Any]()

    def call() -> None:
        try:
            result.set_result(states.start_sync_execution(stateMachineArn=machine, input="{}"))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return result


def dead_letters(onbeat: Installation) -> Waiting[str]:
    """It reads the wiring, and sends nothing, since a dead letter would set off the stack's alarm."""
    stack = onbeat.require_stack("one machine has no dead-letter queue")
    yield "reading the queues"
    counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    queue = _attributes(stack, stack.output("DeadLetterQueue"), "QueueArn", *counts)
    destinations = _failure_destinations(stack)
    details, remedies = [], []
    if unwired := [name for name, arn in destinations.items() if arn != queue["QueueArn"]]:
        details.append(f"These do not send their failures to the dead-letter queue: {', '.join(unwired)}.")
        remedies.append(_DRIFT)
    if depth := sum(int(queue[name]) for name in counts):
        details.append(f"The dead-letter queue holds about {output.counted(depth, 'message')}.")
        remedies.append("Read them, then redrive or delete them: see docs/reference/aws.md#the-dead-letter-queue.")
    if details:
        raise Failed(" ".join(details), " ".join(remedies))
    return "It is empty, and the queues, the table's stream and the bus rule send their failures to it."


def _attributes(stack: Stack, queue: str, *names: str) -> dict[str, str]:
    return dict(stack.client("sqs").get_queue_attributes(QueueUrl=queue, AttributeNames=names).get("Attributes", {}))


def _failure_destinations(stack: Stack) -> dict[str, str | None]:
    """Returns the ARN to which each source of messages sends those that fail."""
    found: dict[str, str | None] = {}
    for name in ("Dispatch", "Sweeps", "Intake"):
        policy = _attributes(stack, stack.resource(f"Messaging/{name}"), "RedrivePolicy").get("RedrivePolicy")
        found[f"the queue {name}"] = json.loads(policy or "{}").get("deadLetterTargetArn")
    listed = stack.client("lambda").list_event_source_mappings(FunctionName=stack.resource("Feed/Function"))
    mapping: dict[str, Any] = next(iter(listed["EventSourceMappings"]), {})
    found["the table's stream"] = mapping.get("DestinationConfig", {}).get("OnFailure", {}).get("Destination")
    # CloudFormation names a rule on a custom bus `bus|rule`.
    rule = stack.resource("Messaging/FromBus").rpartition("|")[2]
    targets = stack.client("events").list_targets_by_rule(Rule=rule, EventBusName=stack.output("Bus"))["Targets"]
    found["the rule FromBus"] = targets[0].get("DeadLetterConfig", {}).get("Arn") if targets else None
    return found


def lambda_quota(onbeat: Installation) -> Waiting[str]:
    stack = onbeat.require_stack("one machine does not run on Lambda")
    yield "reading the quota"
    limits = stack.client("lambda").get_account_settings()["AccountLimit"]
    total, free = limits["ConcurrentExecutions"], limits["UnreservedConcurrentExecutions"]
    detail = f"The account may run {total} functions at once in this region, of which {free} are not reserved."
    if free < LEAST_CONCURRENCY:
        raise Failed(
            f"{detail} With fewer than {LEAST_CONCURRENCY}, a few slow calls delay every other run.",
            "In Service Quotas, ask for 1,000 of Lambda's Concurrent executions.",
        )
    return detail
