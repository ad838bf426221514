"""An event as people get it: a Slack message, a mail, or an event of PagerDuty's Events API v2."""

from collections.abc import Mapping

from pydantic import JsonValue

from onbeat.model.event import OWN_SOURCE, Event
from onbeat.model.json import clip
from onbeat.model.time import format_instant

# Slack shows 4,000 characters, and escaping may make five of one.
MAX_TEXT_BYTES = 750
MAX_SUBJECT_BYTES, MAX_MAIL_BYTES = 200, 20_000
# PagerDuty takes 1,024 characters.
MAX_SUMMARY_BYTES = 1000
_SEVERITIES = {"scheduler_health": "critical", "data_loss": "critical", "lock_contention": "warning", "test": "info"}

_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def slack_message(event: Event, tenant: str) -> dict[str, JsonValue]:
    """Escaped, and with markup off, so that a target's error can neither mention a channel nor disguise a link."""
    text = clip(_headed(event, tenant), MAX_TEXT_BYTES)
    if runbook := _links(event).get("Runbook"):
        text += f"\nRunbook: {runbook}"
    return {"text": text.translate(_ESCAPES), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def mail_message(event: Event, tenant: str) -> dict[str, JsonValue]:
    """Plain text. The subject is one line, whatever a target's error holds."""
    text = clip(_headed(event, tenant), MAX_MAIL_BYTES)
    facts = {"Time": format_instant(event.time), "Event": f"{event.detail_type} {event.id}", **_links(event)}
    if isinstance(labels := event.detail.get("labels"), dict) and labels:
        facts["Labels"] = clip(_plain(labels), MAX_MAIL_BYTES)
    lines = "".join(f"{title}: {value}\n" for title, value in facts.items())
    return {"subject": _one_line(text.partition("\n")[0], MAX_SUBJECT_BYTES), "text": f"{text}\n\n{lines}"}


def pagerduty_event(event: Event, tenant: str, routing_key: str, *, is_open: bool) -> dict[str, JsonValue]:
    """Triggers the incident of an alert that is open, and resolves that of one that is not."""
    alert = event.detail
    head: dict[str, JsonValue] = {"routing_key": routing_key, "dedup_key": f"onbeat/{tenant}/{alert['id']}"}
    if not is_open:
        return head | {"event_action": "resolve"}
    kind = str(alert["kind"])
    payload: dict[str, JsonValue] = {
        "summary": _one_line(f"[{tenant}] {alert['message']}", MAX_SUMMARY_BYTES),
        "source": f"onbeat/{tenant}",
        "severity": _SEVERITIES.get(kind, "error"),
        "timestamp": alert["fired_at"],
        "component": alert["subject"],
        "group": tenant,
        "class": kind,
        "custom_details": {name: alert.get(name) for name in ("id", "task", "labels", "message")},
    }
    links: JsonValue = [{"href": link, "text": title} for title, link in _links(event).items()]
    return head | {
        "event_action": "trigger",
        "payload": payload,
        "links": links,
        "client": "Onbeat",
        "client_url": alert["link"],
    }


def _one_line(text: str, most_bytes: int) -> str:
    return clip(" ".join(text.split()), most_bytes)


def _headed(event: Event, tenant: str) -> str:
    own = event.source == OWN_SOURCE
    return (
        f"[{tenant}] {_words(event.detail_type, event.detail) if own else f'{event.detail_type} from {event.source}'}"
    )


def _links(event: Event) -> dict[str, str]:
    names = {"Runbook": "runbook", "Console": "link"} if event.source == OWN_SOURCE else {}
    return {title: str(event.detail[name]) for title, name in names.items() if event.detail.get(name)}


def _words(detail_type: str, detail: Mapping[str, JsonValue]) -> str:
    run = f"Task {detail.get('task')}, run {detail.get('id')},"
    if not detail.get("id"):
        run = f"Task {detail.get('task')}, for {detail.get('as_of')},"
    match detail_type:
        case "task.sla.at_risk":
            lines = [f"SLA at risk: {detail.get('summary')}.", f"Suggestion: {detail.get('suggestion')}."]
        case "alert.fired":
            lines = [f"Alert {detail.get('kind')}: {detail.get('message')}"]
        case "alert.resolved":
            lines = [f"Resolved: {detail.get('kind')} of {detail.get('subject')}"]
        case "task.sla.breached":
            lines = [f"SLA breached: {run} did not {detail.get('breach')} by {detail.get('deadline')}"]
        case "task.execution.failed":
            lines = [f"{run} has failed"]
        case "task.execution.updated":
            lines = [f"{run} is now {detail.get('state')}"]
        case _:
            lines = [detail_type, *(f"{name}: {_plain(value)}" for name, value in detail.items() if name != "tenant")]
            return "\n".join(lines)
    return "\n".join([*lines, *(str(detail[name]) for name in ("reason", "error") if detail.get(name))])


def _plain(value: JsonValue) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_plain(inner)}" for name, inner in value.items() if inner is not None)
    return ", ".join(map(_plain, value)) if isinstance(value, list) else str(value)
