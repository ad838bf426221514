"""The targets that take one request: `lambda`, `queue` and `event`."""

import base64
from contextlib import closing

from pydantic import JsonValue

from onbeat.adapters.aws.services import Services, error_reply
from onbeat.adapters.http.replies import excerpt, result_of, text_of
from onbeat.model.target import TARGET_MARKER, EventTarget, LambdaTarget, QueueTarget, payload_bytes
from onbeat.ports.targets import MAX_REPLY_BYTES, Call, Outcome

# A timeout belongs to a client, and clients are dear, so calls share a few. The last outlasts any function.
_INVOKE_TIMEOUT_SECONDS = (60, 300, 910)


def invoke(services: Services, call: Call, target: LambdaTarget) -> Outcome:
    timeout = call.timeout.total_seconds()
    wait = next((each for each in _INVOKE_TIMEOUT_SECONDS if each >= timeout), _INVOKE_TIMEOUT_SECONDS[-1])
    context: JsonValue = {"custom": {"idempotency_key": call.idempotency_key, "traceparent": call.traceparent}}
    reply = services.client("lambda", target.function, wait).invoke(
        FunctionName=target.function,
        InvocationType="RequestResponse",
        Payload=payload_bytes(call.payload),
        ClientContext=base64.b64encode(payload_bytes(context)).decode(),
    )
    with closing(reply["Payload"]) as stream:
        body = stream.read(MAX_REPLY_BYTES)
    complete = len(body) < MAX_REPLY_BYTES
    text = text_of(body, complete=complete)
    result = result_of(text, complete=complete)
    if not reply.get("FunctionError"):
        return Outcome("succeeded", result=result)
    if isinstance(result, dict):
        text = ": ".join(str(result[key]) for key in ("errorType", "errorMessage") if result.get(key)) or text
    return Outcome("failed", error=excerpt(text) or "the function failed")


def send(services: Services, call: Call, target: QueueTarget) -> Outcome:
    client = services.client("sqs", target.arn)
    account, name = target.arn.split(":")[4:]
    ordering = {"MessageGroupId": target.group_id} if target.group_id else {}
    if name.endswith(".fifo"):
        ordering = {"MessageGroupId": target.group_id or call.task, "MessageDeduplicationId": call.idempotency_key}
    reply = client.send_message(
        QueueUrl=f"{client.meta.endpoint_url.rstrip('/')}/{account}/{name}",
        MessageBody=payload_bytes(call.payload).decode(),
        MessageAttributes={
            "idempotency_key": {"DataType": "String", "StringValue": call.idempotency_key},
            "traceparent": {"DataType": "String", "StringValue": call.traceparent},
        },
        **ordering,
    )
    return Outcome("succeeded", result={"message_id": reply["MessageId"]})


def put_event(services: Services, call: Call, target: EventTarget, bus: str) -> Outcome:
    entry = {
        "EventBusName": bus,
        "Source": target.event.source,
        "DetailType": target.event.detail_type,
        "Detail": payload_bytes(target.detail(call.payload, call.tenant)).decode(),
        "Resources": [TARGET_MARKER],
    }
    # PutEvents answers 200 even when it takes none of the entries.
    (answer,) = services.client("events", bus).put_events(Entries=[entry])["Entries"]
    if answer.get("ErrorCode"):
        return error_reply(answer["ErrorCode"], answer.get("ErrorMessage", ""))
    return Outcome("succeeded", result={"event_id": answer["EventId"]})
