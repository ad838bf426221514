import json

import pytest

from onbeat.model.errors import Invalid
from onbeat.rules.safety.redaction import REDACTED, looks_secret, redact, redact_task, scrub, secrets_in
from onbeat.rules.safety.restoring import restore


@pytest.mark.parametrize(
    "name",
    [
        *("password", "DB_PASS", "clientSecret", "X-Api-Key", "apikey", "Authorization", "Cookie", "accessToken"),
        *("APIToken", "ssh_key", "connectionString", "SENTRY_DSN", "Ocp-Apim-Subscription-Key"),
    ],
)
def test_these_names_look_secret(name):
    assert looks_secret(name)


@pytest.mark.parametrize("name", ["max_tokens", "key", "object_key", "author", "passenger", "design", "Content-Type"])
def test_these_names_do_not(name):
    assert not looks_secret(name)


def test_values_are_hidden_at_any_depth_and_the_original_is_left_alone():
    value = {"list": [{"token": 1234}], "credentials": {"user": "me", "pin": ["x"]}, "auth": True, "secret": None}
    before = json.dumps(value)
    assert redact(value) == {"list": [{"token": REDACTED}], "credentials": REDACTED, "auth": True, "secret": None}
    assert secrets_in(value) == ["1234", "me", "x"]
    assert json.dumps(value) == before


def test_a_name_and_value_pair_is_judged_by_its_name():
    environment = [{"name": "DB_PASSWORD", "value": "hunter2"}, {"name": "REGION", "value": "emea"}]
    assert [pair["value"] for pair in redact(environment)] == [REDACTED, "emea"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgres://app:hunter2@db/app", "postgres://app:*@db/app"),
        ("postgres://app:hun@ter2@db/app", "postgres://app:*@db/app"),
        ("JDBC:mysql://app:hunter2@db", "JDBC:mysql://app:*@db"),
        ("redis://:hunter2@cache", "redis://:*@cache"),
        ("https://a.example/?page=2&sig=abc&key=def#top", "https://a.example/?page=2&sig=*&key=*#top"),
        ("https://a.example:8443/users/@me", "https://a.example:8443/users/@me"),
    ],
)
def test_a_url_loses_its_password_and_secret_query_values(url, shown):
    assert redact(url) == shown.replace("*", REDACTED)


@pytest.mark.parametrize(
    ("written", "secret"),
    [
        ("host=db password=* user=app", "hunter2"),
        ("password = * host = db", "'hunter 2'"),
        ("Data Source=db;User Id=app;Password=*;Encrypt=true", "hunter 2"),
        ("Driver={ODBC Driver 18}; PWD=*", "{hunter;2}"),
        ("jdbc:sqlserver://db:1433;user=app;password=*", "hunter2"),
        ("AccountName=shop;AccountKey=*;EndpointSuffix=example", "aHVudGVyMg=="),
        ("PGPASSWORD=* pg_dump shop", "hunter2"),
    ],
)
def test_a_connection_string_loses_its_password(written, secret):
    params = {"database": written.replace("*", secret)}
    assert redact(params) == {"database": written.replace("*", REDACTED)}
    assert secrets_in(params) == [secret.strip("'{}")]


@pytest.mark.parametrize(
    "text", ["host=db max_tokens=5", "TOKEN=$(cat token) deploy", 'PGPASSWORD="$DB_PASS" pg_dump', "where pass=1"]
)
def test_other_text_with_settings_in_it_is_shown(text):
    assert redact(text) == text


def test_a_task_shows_the_names_of_its_secrets_and_not_their_values():
    headers = {"Authorization": {"secret": "token"}, "X-Api-Key": "hunter2"}
    shown = redact_task({"labels": {"secret": "no"}, "target": {"headers": headers, "input": {"jwt": "a.b.c"}}})
    assert shown["target"] == {"headers": headers | {"X-Api-Key": REDACTED}, "input": {"jwt": REDACTED}}
    assert shown["labels"] == {"secret": "no"}


def test_a_damaged_task_can_still_be_shown():
    assert redact_task({"target": {"headers": None}}) == {"target": {"headers": None}}


def test_a_hidden_value_is_restored_only_where_it_was_shown():
    stored = {"token": "hunter2", "urls": ["https://a.example/?sig=abc"]}
    shown = redact(stored)
    assert restore(shown | {"more": 1}, shown, stored) == stored | {"more": 1}
    with pytest.raises(Invalid, match=r"^urls\[0\]: "):
        restore({"urls": [f"https://b.example/?sig={REDACTED}"]}, shown, stored)


@pytest.mark.parametrize(
    "echo", ['pa"ss é/', 'pa\\"ss \\u00e9/', 'pa\\"ss é/', "pa%22ss%20%C3%A9%2F", "pa%22ss+%C3%A9%2F"]
)
def test_an_echo_is_found_however_it_is_escaped(echo):
    assert scrub({echo: [f"got {echo}."]}, ['Bearer pa"ss é/']) == {REDACTED: [f"got {REDACTED}."]}


def test_an_echoed_number_is_found():
    assert scrub([123456, 1234567, True], ["123456", "True"]) == [REDACTED, 1234567, True]


def test_short_values_and_the_marker_itself_are_left_alone():
    assert scrub("on: hunter2-and-more", ["on", "hunter2", "hunter2-and-more", "acted"]) == f"on: {REDACTED}"


def test_each_line_of_a_secret_of_many_is_found_alone():
    secret = "-----BEGIN KEY-----\r\n  MIIEvQIBADANBg\n}\n"
    assert scrub(["key: MIIEvQIBADANBg", "}"], [secret]) == [f"key: {REDACTED}", "}"]


def test_a_commands_password_is_found_after_a_semicolon_and_a_switch_is_no_secret():
    command = "PGHOST=db; PGUSER=app PGPASSWORD=hunter22 USE_AUTH=true pg_dump shop"
    assert (redact(command), secrets_in(command)) == (command.replace("hunter22", REDACTED), ["hunter22"])
