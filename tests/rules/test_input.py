import pytest

from onbeat.model.errors import Invalid, TooLarge
from onbeat.rules.input import MAX_INPUT_BYTES, check_input, fill_input
from onbeat.rules.templates import Values

ENVELOPE = {
    "run_id": "r1",
    "attempt": 2,
    "params": {"region": "emea", "a.b": 1, "0": "zero", "trap": {"$": "run_id"}},
    "event": {"detail-type": "due", "detail": {"items": [{"key": "k0"}, {"key": "k1"}]}},
    "callback": None,
}


def fill(template, envelope):
    return fill_input(template, Values(envelope))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("attempt", 2),
        ("params", ENVELOPE["params"]),
        ("event.detail-type", "due"),
        ("event.detail.items[1].key", "k1"),
        ("event.detail.items.0.key", "k0"),
        ('params["a.b"]', 1),
        ("params.0", "zero"),
        ("params.absent.deeper", None),
        ("event.detail.items[2]", None),
        ("event.detail.items.key", None),
        ("params.region[0]", None),
        ("callback.url", None),
    ],
)
def test_a_reference_takes_its_value_from_the_envelope(path, value):
    template = {"fixed": "$", "list": [{"$": path}]}
    check_input(template)
    assert fill(template, ENVELOPE) == {"fixed": "$", "list": [value]}


def test_a_value_that_looks_like_a_reference_is_not_filled_again():
    assert fill({"$": "params.trap"}, ENVELOPE) == {"$": "run_id"}


def test_only_an_absent_template_gives_the_envelope():
    assert fill(None, ENVELOPE) == ENVELOPE
    assert fill({}, ENVELOPE) == {}


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"$": "parms.region"}, "did you mean params?"),
        ({"$": "secrets.token"}, "starts with one of run_id"),
        ({"$": "$.params"}, "starts with one of run_id"),
        ({"$": ""}, "must be a path"),
        ({"$": 3}, "must be a path"),
        ({"$": "params..a"}, "must be a path"),
        ({"$": "params[-1]"}, "must be a path"),
        ({"$": "params." + "a" * 600}, "must be a path"),
        ({"$": "params", "default": 1}, "no key but"),
    ],
)
def test_each_bad_reference_is_named_by_its_place(reference, message):
    with pytest.raises(Invalid) as caught:
        check_input({"a": [1, reference], "b": reference})
    assert [fault.field for fault in caught.value.faults] == ["target.input.a[1]", "target.input.b"]
    assert message in caught.value.faults[0].message


def test_the_filled_size_is_bounded_in_bytes():
    text = "é" * (MAX_INPUT_BYTES // 2 - 2)
    assert fill([{"$": "params"}], {"params": text}) == [text]
    with pytest.raises(TooLarge, match=r"target\.input"):
        fill([{"$": "params"}, 1], {"params": text})


def test_filling_ends_as_soon_as_it_is_too_large():
    # The last value has no JSON form, so measuring it would raise another error.
    with pytest.raises(TooLarge):
        fill([{"$": "event"}, {"$": "event"}, {"$": "params"}], {"event": "x" * 200_000, "params": object()})
