"""CloudFormation's custom resources: the first tenant, plugins' jobs, and declared tasks and throttles."""

import json
import logging
from collections.abc import Callable
from typing import Any

import urllib3
from aws_lambda_powertools.utilities.data_classes import CloudFormationCustomResourceEvent
from aws_lambda_powertools.utilities.typing import LambdaContext
from botocore.exceptions import ClientError

from onbeat.adapters.http.plain import client_for
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.operations import jobs
from onbeat.engine.tenants.tenants import ensure_default_tenant
from onbeat.handlers import adoption, declarations, wiring
from onbeat.handlers.health import expect_passes
from onbeat.handlers.sharding import record_list_shards, record_shards
from onbeat.model.errors import OnbeatError, Unavailable
from onbeat.model.json import clip

SETUP = "Custom::OnbeatSetup"
TASK = "Custom::OnbeatTask"
THROTTLE = "Custom::OnbeatThrottle"

# CloudFormation takes a response of 4,096 bytes.
MAX_REASON_BYTES = 900
RESPONSE_TRIES = 3
RESPONSE_TIMEOUT_SECONDS = 10


@wiring.with_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    """Answers whatever happens, even if the wiring fails, or CloudFormation would wait until its timeout."""
    request = CloudFormationCustomResourceEvent(event)
    try:
        _apply(request)
        outcome = {"Status": "SUCCESS"}
    except Exception as error:
        log("provision.failed", logging.ERROR, exception=error, resource=request.logical_resource_id)
        reason = str(error) if isinstance(error, OnbeatError) else f"{type(error).__name__}: see the function's log"
        outcome = {"Status": "FAILED", "Reason": clip(reason, MAX_REASON_BYTES)}
    _respond(request, outcome)


def _apply(request: CloudFormationCustomResourceEvent) -> None:
    given, deleting = request.resource_properties, request.request_type == "Delete"
    if request.resource_type == SETUP:
        if not deleting:
            _set_up(wiring.wiring(), given)
        return
    stack = request.stack_id.split("/")[1]
    declarer = declarations.Declarer(stack, request.logical_resource_id, given["Tenant"], given["Name"])
    is_throttle = request.resource_type == THROTTLE
    if deleting:
        _withdraw(declarations.withdraw_throttle if is_throttle else declarations.withdraw, declarer)
    else:
        declare = declarations.declare_throttle if is_throttle else declarations.declare
        declare(wiring.wiring().engine, declarer, json.loads(given["Document"]))


def _set_up(aws: wiring.Wiring, given: dict[str, Any]) -> None:
    if stream := given.get("ExistingStream"):
        adoption.check_table(aws.client("dynamodb"), aws.environment.table, stream)
        # Whoever names a prefix accepts new signing keys if it turns out to be empty.
        if not given.get("ExistingSecrets"):
            adoption.check_secrets(aws.engine, aws.environment.secrets_prefix)
    record_shards(aws.engine, int(given["Shards"]))
    record_list_shards(aws.engine, json.loads(given.get("ListShards", "{}")))
    ensure_default_tenant(aws.engine)
    jobs.sync_all(aws.engine)
    expect_passes(aws.engine)


def _withdraw(withdraw: Callable[[Engine, declarations.Declarer], None], declarer: declarations.Declarer) -> None:
    """A missing table or an unusable key does not stop a removal. An outage does, or the task would stay."""
    try:
        withdraw(wiring.wiring().engine, declarer)
    except Unavailable as error:
        refusal = error.__cause__.response["Error"] if isinstance(error.__cause__, ClientError) else {}
        # DynamoDB has no error code of its own for a key that is disabled, deleted or denied to it.
        if refusal.get("Code") != "ResourceNotFoundException" and not refusal.get("Message", "").startswith("KMS "):
            raise
        log("provision.table_unusable", logging.WARNING, tenant=declarer.tenant, task=declarer.task, exception=error)


def _respond(request: CloudFormationCustomResourceEvent, outcome: dict[str, str]) -> None:
    given = request.resource_properties
    # A new id makes CloudFormation delete the old resource, which is what a new name or tenant calls for.
    identity = f"{given.get('Tenant')}/{given.get('Name')}" if request.resource_type != SETUP else "setup"
    body = outcome | {
        "PhysicalResourceId": request["PhysicalResourceId"] if request.request_type == "Delete" else identity,
        "StackId": request.stack_id,
        "RequestId": request.request_id,
        "LogicalResourceId": request.logical_resource_id,
    }
    # The URL is signed for an empty content type.
    url, data, headers = request.response_url, json.dumps(body).encode(), {"Content-Type": ""}
    with client_for(url, RESPONSE_TIMEOUT_SECONDS) as client:
        for _ in range(RESPONSE_TRIES):
            try:
                status = client.request("PUT", url, body=data, headers=headers, redirect=False).status
            except urllib3.exceptions.HTTPError as error:
                failure = str(error)
            else:
                if status < 300:
                    return
                failure = f"HTTP {status}"
    raise Unavailable(f"CloudFormation did not accept the response: {failure}")
