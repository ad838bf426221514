"""A stand-in for PagerDuty's Events API v2, which refuses what that would refuse and keeps incidents by their keys."""

from datetime import datetime

from tests.support.receiver import Reply

ROUTING_KEY = "0123456789abcdef0123456789abcdef"


class PagerDuty:
    def __init__(self, receiver):
        # By dedup_key: whether it is open, and the event that triggered it.
        self.incidents = {}
        self.url = receiver.answer("/v2/enqueue", self._take)

    def states(self):
        return [(event["payload"]["component"], state) for state, event in self.incidents.values()]

    def _take(self, request):
        event = request.json
        if errors := list(faults_of(event)):
            return Reply(400, {"status": "invalid event", "message": "Event object is invalid", "errors": errors})
        key = event["dedup_key"]
        if event["event_action"] == "trigger":
            self.incidents[key] = "triggered", event
        elif key in self.incidents:
            self.incidents[key] = "resolved", self.incidents[key][1]
        return Reply(202, {"status": "success", "message": "Event processed", "dedup_key": key})


def faults_of(event):
    if event.get("routing_key") != ROUTING_KEY:
        yield f"Invalid routing key {event.get('routing_key')}"
    if event.get("event_action") not in ("trigger", "acknowledge", "resolve"):
        yield "event_action"
    if not 0 < len(event.get("dedup_key", "")) <= 255:
        yield "dedup_key"
    if event.get("event_action") == "trigger":
        payload = event["payload"]
        if not (
            0 < len(payload["summary"]) <= 1024 and payload["source"] and datetime.fromisoformat(payload["timestamp"])
        ):
            yield "payload"
        if payload["severity"] not in ("critical", "error", "warning", "info"):
            yield "severity"
        if not all(link["href"].startswith("http") for link in event.get("links", ())):
            yield "links"
