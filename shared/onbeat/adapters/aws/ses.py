"""Sends mail through Amazon SES."""

from email.message import EmailMessage
from typing import Any

from onbeat.ports.targets import Outcome


def send_with_ses(client: Any, message: EmailMessage, timeout: float) -> Outcome:
    """A `Transport`, once it is given its client. The client's own timeout applies."""
    sender, to = message["From"].addresses[0].addr_spec, [each.addr_spec for each in message["To"].addresses]
    reply = client.send_raw_email(Source=sender, Destinations=to, RawMessage={"Data": message.as_bytes()})
    return Outcome("succeeded", result={"message_id": reply["MessageId"]})
