"""Templates, and the URLs and bodies that are built with them."""

import random
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from yarl import URL

from onbeat.adapters.http.exchange import exact_url
from onbeat.model.errors import Invalid, TooLarge
from onbeat.model.target import UrlTarget
from onbeat.rules import requests
from onbeat.rules.templates import Values, parse

# In Paris the clocks went forward on the 31st, so this is 00:30 after a day of 23 hours.
ENVELOPE = {
    "as_of": "2030-03-31T22:30:00Z",
    "slot": None,
    "attempt": 2,
    "params": {
        "region": "eu west",
        "day": "2030-01-31",
        "on": True,
        "a-1d": "plain",
        "a:b": 1.5,
        "list": [1],
        "no": None,
    },
    "event": {"detail-type": "sold", "time": "2030-01-01T00:00:00Z"},
}
FORM = {"Content-Type": "Application/X-WWW-Form-Urlencoded; charset=utf-8"}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{as_of}", "2030-03-31T22:30:00Z"),
        ("{as_of:%Y-%m-%d %H:%M %z}", "2030-04-01 00:30 +0200"),
        ("{as_of-1d:%F %T}", "2030-03-31 00:30:00"),
        ("{as_of-24h:%F %T}", "2030-03-30 23:30:00"),
        ("{as_of-1d12h:%F %H}", "2030-03-30 12"),
        ("{as_of+1w}", "2030-04-07T22:30:00Z"),
        ("{as_of-1y:%-d %B %Y, 100%%}", "1 April 2029, 100%"),
        ("{params.day+1mo:%F}", "2030-02-28"),
        ("{params.day-1mo:%F}", "2029-12-31"),
        ("{event.time:%s}", "1893456000"),
        ("{{{attempt}}} {params.on} {event.detail-type}", "{2} true sold"),
        ("{params[\"a-1d\"]} {params['a:b']} {params.list[0]}", "plain 1.5 1"),
    ],
)
def test_a_template_is_filled_in_the_trigger_s_zone(template, text):
    assert Values(ENVELOPE, "Europe/Paris").fill(template, "f") == text


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{asof}", "did you mean as_of"),
        ("{event.detial.a}", "did you mean detail"),
        ("{as_of.year}", "nothing beneath"),
        ("{as_of.__class__}", "nothing beneath"),
        ("{params}", "is an object"),
        ("{as_of:%Q}", "%Q is not a time format"),
        ("{as_of:%Y%}", "% is not a time format"),
        ("{as_of:YYYY-MM-DD}", "is not a time format"),
        ("{as_of-1q}", "offset that is not known"),
        ("{attempt:%Y}", "not a time"),
        ("{as_of", "lone {"),
        ("a}", "lone }"),
        ("{}", "must be a path"),
        ("{ as_of }", "must be a path"),
        ("{task}" * 101, "at most 100"),
    ],
)
def test_a_template_that_can_never_work_is_refused(template, said):
    with pytest.raises(ValueError, match=said):
        parse(template)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{params.gone}", "params.gone has no value"),
        ("{params.no}", "params.no has no value"),
        ("{slot:%F}", "slot has no value"),
        ("{params.list}", "params.list is a list"),
        ("{params.region:%F}", "params.region is not a date"),
        ("{as_of+99999y}", "as_of is not a date"),
    ],
)
def test_a_value_that_cannot_be_used_is_named(template, said):
    with pytest.raises(Invalid, match=f"target.path: {said}"):
        requests.url_of(UrlTarget(url="https://a.example", path=template), Values(ENVELOPE))


@pytest.mark.parametrize(
    ("url", "fields", "built"),
    [
        ("https://a.example/v1/", {"path": "/{as_of:%Y/%m}/{params.region}"}, "https://a.example/v1/2030/03/eu%20west"),
        ("https://a.example", {"path": "é {attempt}/"}, "https://a.example/%C3%A9%202/"),
        (
            "https://a.example/v1?a=1#top",
            {"query": {"b c": 2, "d": "{params.region}"}},
            "https://a.example/v1?a=1&b%20c=2&d=eu%20west",
        ),
    ],
)
def test_the_path_and_query_are_added_to_the_url_s_own(url, fields, built):
    assert requests.url_of(UrlTarget(url=url, **fields), Values(ENVELOPE)) == built


PIECES = [
    *"/\\.?#&=@:;%+ \t\r\n\0[]{}*aé\u2215\uff0f\uff0e",
    "..",
    "../",
    "//",
    "%2e",
    "%2F",
    "%00",
    "evil.example",
    "http://",
    "&admin=1",
]


@pytest.mark.parametrize("seed", range(5))
def test_no_value_changes_the_host_climbs_the_path_or_adds_a_parameter(seed):
    chance, sent = random.Random(seed), 0
    for _ in range(400):
        a, b = ("".join(chance.choices(PIECES, k=chance.choice([0, 1, 1, 2, 6]))) for _ in "ab")
        base = chance.choice(["", "/", "/v1", "/v1/"])
        path, segments = chance.choice(
            [
                ("{params.a}", [a]),
                ("/{params.a}/{params.b}/end", [a, b, "end"]),
                ("/x/{params.a}{params.b}", ["x", a + b]),
                ("/.{params.a}/%2e{params.b}", [f".{a}", f".{b}"]),
            ]
        )
        target = UrlTarget(
            url=f"https://api.example:8443{base}?v=1", path=path, query={"a": "{params.a}", "b": "x{params.b}"}
        )
        try:
            built = requests.url_of(target, Values({"params": {"a": a, "b": b}}))
        except Invalid:
            assert {"", ".", ".."} & {*segments}
            continue
        # As it goes on the wire, and as a parser that resolves dots reads that.
        wire = urlsplit(str(exact_url(built)))
        assert (wire.scheme, wire.netloc, wire.fragment) == ("https", "api.example:8443", "")
        assert [unquote(each) for each in wire.path.split("/")[1:]] == ["v1"] * ("v1" in base) + segments
        assert len(URL(wire.geturl()).parts) == len(wire.path.split("/"))
        assert ";" not in wire.path + wire.query
        assert parse_qsl(wire.query, keep_blank_values=True) == [("v", "1"), ("a", a), ("b", f"x{b}")]
        sent += 1
    assert 200 < sent < 400


def test_a_url_that_grows_too_long_is_refused():
    with pytest.raises(TooLarge, match="8000"):
        requests.url_of(UrlTarget(url="https://a.example", path="/{params.a}"), Values({"params": {"a": "é" * 1400}}))


@pytest.mark.parametrize(
    ("encoding", "headers", "payload", "body", "media_type"),
    [
        (None, {}, "é", '"é"', "application/json"),
        (None, {"content-type": "application/ld+json"}, "a", '"a"', "application/ld+json"),
        (None, {"Content-Type": "text/plain"}, 'a "b"', 'a "b"', "text/plain"),
        (None, {"Content-Type": "application/xml"}, "<a/>", "<a/>", "application/xml"),
        (None, FORM, {"a": "b&c=é", "n": 1}, "a=b%26c%3D%C3%A9&n=1", FORM["Content-Type"]),
        (None, FORM, "a=1&b=2", "a=1&b=2", FORM["Content-Type"]),
        ("form", {}, {"a": [1, "x"], "b": None, "c": {"d": True}}, "a=1&a=x&c=%7B%22d%22%3Atrue%7D", requests.FORM),
        ("text", {}, "é\n", "é\n", "text/plain; charset=utf-8"),
        ("text", {}, {"a": 1}, '{"a":1}', "text/plain; charset=utf-8"),
        ("json", {"Content-Type": "text/plain"}, "a", '"a"', "text/plain"),
    ],
)
def test_the_body_is_encoded_as_the_target_or_its_header_says(encoding, headers, payload, body, media_type):
    target = UrlTarget(url="https://a.example", encoding=encoding)
    assert requests.body_of(target, headers, payload) == body.encode()
    sent = requests.with_usual_headers(target, headers, has_body=True)
    assert [value for name, value in sent.items() if name.lower() == "content-type"] == [media_type]
