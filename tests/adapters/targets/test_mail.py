import queue
import ssl
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from onbeat.adapters.aws.ses import send_with_ses
from onbeat.adapters.mail import Mailer, SmtpSettings
from onbeat.model.document import validate
from onbeat.model.errors import Invalid
from onbeat.model.target import MailTarget
from onbeat.ports.targets import Call
from tests.support.certificates import self_signed
from tests.support.smtp import MailServer

SENDER, TO = "onbeat@example.com", ("a@example.com", "b@example.com")
CALL = Call(
    "t", "_webhook:1", "r", 1, MailTarget(to=TO), {"subject": "Zürich", "text": ".\nü"}, "k", "", timedelta(seconds=20)
)


def send(server, call=CALL, **settings):
    smtp = validate(SmtpSettings, {"host": "127.0.0.1", "port": server.port, "from": SENDER, **settings})
    outcomes = queue.Queue()
    return Mailer(SENDER, smtp.send).start(call, outcomes.put), outcomes


def test_a_mail_arrives_whole_and_a_repeat_has_the_same_id():
    with MailServer() as server:
        assert [send(server, replace(CALL, attempt=n))[1].get().kind for n in (1, 2)] == ["succeeded"] * 2
    (recipients, first), (_, second) = server.mails
    assert (recipients, first["Subject"], first.get_content().splitlines()) == (list(TO), "Zürich", [".", "ü"])
    assert first["Message-ID"] == second["Message-ID"]


def test_an_encoded_word_in_the_subject_adds_no_header():
    with MailServer() as server:
        send(server, replace(CALL, payload={"subject": "=?utf-8?q?a=0D=0ABcc:_x@example.org?=", "text": ""}))[1].get()
    assert (server.mails[0][1]["Bcc"], "=0D=0ABcc" in server.mails[0][1]["Subject"]) == (None, True)


def test_starttls_checks_the_certificate_before_it_sends_the_password(tmp_path, monkeypatch):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(authority := self_signed(tmp_path / "certificate.pem"))
    with MailServer(tls=context, login=("user", "pass")) as server:
        signing_in = partial(send, server, tls="starttls", username="user")
        assert "certificate" in signing_in(password="pass")[1].get().error
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert signing_in(password="wrong")[1].get().error == "the mail server answered 535 wrong password"
        assert signing_in(password="pass")[1].get().kind == "succeeded"


def test_refused_recipients_are_named():
    with MailServer() as server:
        server.unknown.add(TO[0])
        assert send(server)[1].get().result == {"refused": [TO[0]]}
        server.unknown.add(TO[1])
        assert send(server)[1].get().status == 550


def test_a_silent_server_can_be_given_up_on_at_once():
    with MailServer() as server:
        server.answering.clear()
        flight, outcomes = send(server)
        flight.stop()
        assert outcomes.get_nowait().kind == "stopped"


@pytest.mark.parametrize(
    ("given", "field"), [({"from": "nobody"}, "from"), ({"port": 0}, "port"), ({"username": "a"}, "")]
)
def test_bad_settings_are_refused(given, field):
    with pytest.raises(Invalid) as refusal:
        validate(SmtpSettings, {"host": "mail.example.com", "from": SENDER} | given)
    assert refusal.value.faults[0].field == field


def test_ses_takes_the_same_mail(ministack):
    client, outcomes = ministack.client("ses"), queue.Queue()
    client.verify_email_identity(EmailAddress=SENDER)
    Mailer(SENDER, partial(send_with_ses, client)).start(CALL, outcomes.put)
    assert outcomes.get().result["message_id"]
    client.close()
