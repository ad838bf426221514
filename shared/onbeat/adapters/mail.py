"""Sends the mail of webhooks, on threads of its own, so that a dead mail server holds up nothing else."""

import hashlib
import smtplib
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from onbeat.adapters.http.plain import is_loopback
from onbeat.model.document import Document
from onbeat.model.errors import described
from onbeat.model.mail import Address
from onbeat.model.target import MailTarget
from onbeat.ports.targets import Call, Flight, Outcome

# Given the message and a timeout in seconds. It may block.
Transport = Callable[[EmailMessage, float], Outcome]


class SmtpSettings(Document):
    host: Annotated[str, Field(min_length=1, max_length=253)]
    port: int = Field(587, ge=1, le=65535)
    sender: Address = Field(alias="from")
    tls: Literal["starttls", "implicit", "none"] | None = Field(
        None, description="By default, implicit on port 465, none on loopback, and starttls otherwise"
    )
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _signs_in_whole(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("needs both username and password, or neither")
        return self

    def send(self, message: EmailMessage, timeout: float) -> Outcome:
        """The `Transport` to this server."""
        tls = self.tls or (
            "implicit" if self.port == smtplib.SMTP_SSL_PORT else "none" if is_loopback(self.host) else "starttls"
        )
        # With no name of its own, smtplib would look one up.
        given = {
            "host": self.host,
            "port": self.port,
            "local_hostname": self.sender.partition("@")[2],
            "timeout": timeout,
        }
        connect: Callable[..., smtplib.SMTP] = (
            partial(smtplib.SMTP_SSL, context=ssl.create_default_context()) if tls == "implicit" else smtplib.SMTP
        )
        try:
            with closing(connect(**given)) as server:
                if tls == "starttls":
                    server.starttls(context=ssl.create_default_context())
                if self.username and self.password:
                    server.login(self.username, self.password.get_secret_value())
                refused = server.send_message(message)
                with suppress(OSError):
                    server.quit()
        except smtplib.SMTPRecipientsRefused as error:
            return _refusal(*next(iter(error.recipients.values())))
        except smtplib.SMTPResponseException as error:
            return _refusal(error.smtp_code, error.smtp_error)
        # Another try would send it again to those who have it.
        return Outcome("succeeded", status=250, result={"refused": list(refused)} if refused else None)


def _refusal(code: int, text: bytes | str) -> Outcome:
    said = text.decode(errors="replace") if isinstance(text, bytes) else text
    return Outcome("failed", status=code, error=f"the mail server answered {code} {said}")


class _Sending:
    """A mail on its way. A thread cannot be stopped, so stopping only gives up on it."""

    def __init__(self, done: Callable[[Outcome], None]) -> None:
        self._done, self._unreported = done, threading.Lock()

    def end(self, outcome: Outcome) -> None:
        if self._unreported.acquire(blocking=False):
            self._done(outcome)

    def stop(self) -> None:
        self.end(Outcome("stopped"))


class Mailer:
    def __init__(self, sender: str, transport: Transport) -> None:
        self._sender, self._transport = sender, transport

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        sending, message = _Sending(done), self._message(call)

        def send() -> None:
            try:
                sending.end(self._transport(message, call.timeout.total_seconds()))
            except Exception as error:
                sending.end(Outcome("failed", error=f"the mail could not be sent: {described(error)}"))

        threading.Thread(target=send, name="mail", daemon=True).start()
        return sending

    def _message(self, call: Call) -> EmailMessage:
        assert isinstance(call.target, MailTarget)
        assert isinstance(call.payload, dict)
        message = EmailMessage(SMTP.clone(cte_type="7bit"))
        message["From"], message["To"] = f"Onbeat <{self._sender}>", ", ".join(call.target.to)
        # The header's parser would decode an encoded word in a target's error, and that could hold a line break.
        message["Subject"] = str(call.payload["subject"]).replace("=?", "= ?")
        message["Date"] = formatdate(usegmt=True)
        # Every attempt has the same id, by which a mailbox can drop a repeat.
        identity = hashlib.sha256(f"{call.tenant} {call.idempotency_key}".encode()).hexdigest()[:32]
        message["Message-ID"] = f"<{identity}@{self._sender.partition('@')[2]}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(str(call.payload["text"]))
        return message
