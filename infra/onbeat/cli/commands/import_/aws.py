"""What EventBridge's schedules have in common, however they are written: the expression and the payload."""

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from onbeat.cli.commands.import_.drafts import Draft
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.templates import template_in
from onbeat.model.errors import Invalid, OnbeatError, Unreadable
from onbeat.model.json import check_json, read_json
from onbeat.model.time import format_duration
from onbeat.rules.schedule.cron.dialects import parse_cron

# EventBridge invokes a function asynchronously, and Lambda then tries twice more, after one minute and after two.
LAMBDA_RETRIES = 2
# A function's timeout leaves out its start, for which Lambda allows this many seconds.
COLD_START = 10
NO_ACCOUNT = "000000000000"

SLOT, RUN_ID, ATTEMPT = ({"$": name} for name in ("slot", "run_id", "attempt"))
SCHEDULER_CONTEXT = {
    "aws.scheduler.scheduled-time": SLOT,
    "aws.scheduler.execution-id": RUN_ID,
    "aws.scheduler.attempt-number": ATTEMPT,
}
_STRING_OR_PLACEHOLDER = re.compile(r'"(?:[^"\\]|\\.)*+"?|<[\w.-]{1,256}>', re.DOTALL)


def trigger_of(expression: Node, zone: str) -> dict[str, str]:
    text = " ".join(expression.text().split())
    if not re.match(r"(cron|rate|at) ?\(", text, re.IGNORECASE):
        raise expression.refusal(template_in(text, variables=True) or "must be cron(...), rate(...) or at(...)")
    try:
        parsed = parse_cron(text, None)
    except Invalid as error:
        raise expression.refusal(template_in(text, variables=True) or error.faults[0].message) from None
    if isinstance(parsed, timedelta):
        return {"every": format_duration(parsed)}
    if text.lower().startswith("at"):
        return {"at": text.partition("(")[2].strip(" )"), "timezone": zone}
    return {"cron": text, "timezone": zone} | ({} if zone == "UTC" else {"on_gap": "skip"})


def lambda_retry(retries: int) -> dict[str, Any]:
    return {"max_attempts": retries + 1} | ({"backoff": "1m", "max_backoff": "150s"} if retries else {})


def scheduled_event(source: str, account: str, region: str, resources: list[str]) -> dict[str, Any]:
    """What a target with no input of its own was sent, so that a handler which reads `time` or `source` still can."""
    return {
        "version": "0",
        "id": RUN_ID,
        "detail-type": "Scheduled Event",
        "source": source,
        "account": account,
        "time": SLOT,
        "region": region,
        "resources": resources,
        # Scheduler sends this as text, and a rule as an object.
        "detail": "{}" if source == "aws.scheduler" else {},
    }


def read_input(node: Node, placeholders: Mapping[str, Any], draft: Draft) -> Any:
    """JSON text in which `<name>` stands for one of `placeholders`, with or without quotes round it."""
    text = node.text()

    def quoted(found: re.Match[str]) -> str:
        return json.dumps(found[0]) if found[0][0] == "<" and found[0][1:-1] in placeholders else found[0]

    try:
        value = read_json(_STRING_OR_PLACEHOLDER.sub(quoted, text).encode())
    except Unreadable:
        node.warn(draft, "is not JSON, so the target will get it as a JSON string, in quotes")
        value = text
    except OnbeatError as error:
        raise node.refusal(error.faults[0].message) from None
    return as_input(value, node, placeholders, draft)


def as_input(value: Any, node: Node, placeholders: Mapping[str, Any], draft: Draft) -> Any:
    def within_text(found: re.Match[str]) -> str:
        if isinstance(known := placeholders.get(found[1], found[0]), str):
            return known
        node.warn(draft, f"{found[0]} is not filled in, since only a whole value can come from the run")
        return found[0]

    def filled(part: Any) -> Any:
        if isinstance(part, list):
            return [filled(item) for item in part]
        if isinstance(part, dict):
            if "$" in part:
                raise node.refusal('has a field named "$", which a target\'s input keeps for references')
            return {name: filled(item) for name, item in part.items()}
        if not isinstance(part, str):
            return part
        if part[:1] + part[-1:] == "<>" and part[1:-1] in placeholders:
            return placeholders[part[1:-1]]
        return re.sub(r"<([\w.-]{1,256})>", within_text, part)

    try:
        check_json(value)
    except Invalid as error:
        raise node.refusal(error.faults[0].message) from None
    if value is None:
        node.warn(draft, "is null, so the target will get Onbeat's envelope")
    return filled(value)


def part_of(event: dict[str, Any], path: Node, draft: Draft) -> Any:
    text = path.text()
    if text == "$":
        return event
    if text.removeprefix("$.") not in event:
        path.warn(draft, f"{text[:64]} is not a field of a scheduled event, so it gives an empty object")
    return event.get(text.removeprefix("$."), {})


def partition_of(region: str) -> str:
    return "aws-cn" if region.startswith("cn-") else "aws-us-gov" if "-gov-" in region else "aws"


def hand_over(draft: Draft, url: str | None, params: dict[str, Any], payload: Any, work: str) -> None:
    """Params are plain values, so a payload that takes values from the run is passed as the template that it is."""
    draft.call_url(url, params | ({} if payload is None else {"input": payload}), work)
    if url and '{"$": ' in json.dumps(payload):
        draft.warn('params.input holds {"$": ...} references, which the endpoint must fill in from the envelope')
