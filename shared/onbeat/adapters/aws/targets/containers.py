"""The `ecs` target. Its handle is the ECS task's ARN."""

import json
from collections.abc import Iterator
from typing import Any

from onbeat.adapters.aws.services import Services, code_of, is_refusal, only_reading
from onbeat.adapters.http.replies import excerpt
from onbeat.model.target import EcsTarget, EcsTask, payload_bytes
from onbeat.ports.targets import Call, Outcome

PAYLOAD_VARIABLE = "ONBEAT_PAYLOAD"
MAX_OVERRIDES_LENGTH = 8192

# A container that is told to stop often exits 0 with its work half done.
_CUT_SHORT = ("UserInitiated", "SpotInterruption", "TerminationNotice", "InfrastructureHealth")
# The other reasons for not placing a task come down to capacity, which may return.
_LASTING = ("MISSING", "INACTIVE")


def begin(services: Services, call: Call, target: EcsTarget) -> Outcome:
    spec = target.ecs
    overrides = _overrides(call, spec)
    if len(json.dumps(overrides, ensure_ascii=False, separators=(",", ":"))) > MAX_OVERRIDES_LENGTH:
        said = f"the payload is over the {MAX_OVERRIDES_LENGTH} characters that ECS allows; send less with input"
        return Outcome("failed", error=said, retryable=False)
    client = services.client("ecs", spec.cluster)
    if call.attempt > 1:
        with only_reading():
            for task in _earlier_tasks(client, call, spec):
                earlier = _standing(task)
                if earlier.kind != "failed" and task.get("stopCode") not in _CUT_SHORT:
                    return earlier
    reply = client.run_task(
        cluster=spec.cluster,
        taskDefinition=spec.task_definition,
        overrides=overrides,
        startedBy=call.idempotency_key,
        # A try after a refusal has the same token, so that one attempt can never have two tasks.
        clientToken=f"{call.idempotency_key}-{call.attempt}",
        **_placement(spec),
    )
    if reply.get("tasks"):
        return Outcome("accepted", handle=reply["tasks"][0]["taskArn"])
    reason = next((each.get("reason") for each in reply.get("failures", ())), None) or "no reason given"
    return Outcome("failed", error=excerpt(f"ECS did not place the task: {reason}"), retryable=reason not in _LASTING)


def look(services: Services, handle: str) -> Outcome | None:
    """How the task stands: `accepted` until it has stopped, and None if AWS knows of none."""
    try:
        tasks = services.client("ecs", handle).describe_tasks(cluster=_cluster_of(handle), tasks=[handle])["tasks"]
    except Exception as error:
        if code_of(error) == "ClusterNotFoundException":
            return None
        raise
    return _standing(tasks[0]) if tasks else None


def stop(services: Services, handle: str) -> None:
    try:
        services.client("ecs", handle).stop_task(cluster=_cluster_of(handle), task=handle, reason="Stopped by Onbeat")
    except Exception as error:
        if is_refusal(error):
            raise
        # ECS has no error of its own for a task that is gone.
        standing = look(services, handle)
        if standing is not None and standing.kind == "accepted":
            raise


def _overrides(call: Call, spec: EcsTask) -> dict[str, Any]:
    variables = {
        PAYLOAD_VARIABLE: payload_bytes(call.payload).decode(),
        "ONBEAT_IDEMPOTENCY_KEY": call.idempotency_key,
        "TRACEPARENT": call.traceparent,
    }
    environment = [{"name": name, "value": value} for name, value in variables.items()]
    return {"containerOverrides": [{"name": spec.container, "environment": environment}]}


def _placement(spec: EcsTask) -> dict[str, Any]:
    placement: dict[str, Any] = {"launchType": spec.launch_type} if spec.launch_type else {}
    if spec.subnets:
        network = {
            "subnets": list(spec.subnets),
            "securityGroups": list(spec.security_groups),
            "assignPublicIp": "ENABLED" if spec.assign_public_ip else "DISABLED",
        }
        placement["networkConfiguration"] = {"awsvpcConfiguration": network}
    return placement


def _earlier_tasks(client: Any, call: Call, spec: EcsTask) -> Iterator[dict[str, Any]]:
    """The tasks of this run's earlier attempts. Running ones first, so that one which stops meanwhile is still seen."""
    family = spec.task_definition.partition("/")[2].partition(":")[0]
    # `startedBy` lists only running tasks, and may not be joined with another filter.
    for wanted in ({"startedBy": call.idempotency_key}, {"family": family, "desiredStatus": "STOPPED"}):
        for page in client.get_paginator("list_tasks").paginate(cluster=spec.cluster, **wanted):
            if page["taskArns"]:
                tasks = client.describe_tasks(cluster=spec.cluster, tasks=page["taskArns"])["tasks"]
                yield from (task for task in tasks if task.get("startedBy") == call.idempotency_key)


def _standing(task: dict[str, Any]) -> Outcome:
    handle = task["taskArn"]
    if task.get("lastStatus") not in ("STOPPED", "DELETED"):
        return Outcome("accepted", handle=handle)
    container = _main_container(task)
    code = container.get("exitCode")
    if code is None or task.get("stopCode") in _CUT_SHORT:
        said = ("the ECS task stopped", task.get("stoppedReason"), container.get("reason"))
        return Outcome("failed", error=excerpt(": ".join(filter(None, said))), handle=handle)
    if code == 0:
        return Outcome("succeeded", result={"exit_code": 0}, handle=handle)
    exited = (f"the container {container['name']} exited with {code}", container.get("reason"))
    return Outcome("failed", error=excerpt(": ".join(filter(None, exited))), handle=handle)


def _main_container(task: dict[str, Any]) -> dict[str, Any]:
    """The one that was given the payload. Sidecars exit as they like."""
    names = [
        override["name"]
        for override in task.get("overrides", {}).get("containerOverrides", ())
        if any(variable["name"] == PAYLOAD_VARIABLE for variable in override.get("environment", ()))
    ]
    return next((container for container in task.get("containers", ()) if container["name"] in names), {})


def _cluster_of(handle: str) -> str:
    """From `arn:aws:ecs:REGION:ACCOUNT:task/CLUSTER/ID`."""
    return handle.split("/")[1]
