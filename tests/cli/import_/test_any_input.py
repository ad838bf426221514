import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onbeat.cli.commands.import_.tags import parse_with_tags
from onbeat.cli.files.documents import BadInput
from onbeat.rules.defaults import resolve_task
from onbeat.rules.schedule.schedule import schedule_of
from tests.cli.import_.imports import NOW, SAMPLES, URL, imported, sample

NAMES = sorted(path.name for path in SAMPLES.iterdir())
MANIFESTS = [name for name in NAMES if not name.endswith(".crontab")]

PIECES = (
    *("flock", "-n", "-w", "-s", "-c", "/tmp/a", "cd", "&&", "||", ";", "|", "(", ")", "'", '"', "\\", "%", "$(", "`"),
    *("#", ">", "root", "/bin/job", "A=1", "é", "\u2028", "\x1b", "\ufffe", "\u00a0", ": ", "~", "$HOME", "9", "/"),
)
commands = st.lists(st.sampled_from(PIECES) | st.just(" "), max_size=14).map("".join) | st.lists(
    st.sampled_from(PIECES), max_size=8
).map(" ".join)
cron_fields = st.sampled_from(["*", "*", "*", "1", "*/5", "2-4", "~", "9~3", "~/7", "99", "mon", "L", "1,", "²"])
schedules = st.sampled_from(["@daily", "-@weekly", "@reboot"]) | st.lists(cron_fields, min_size=4, max_size=6).map(
    " ".join
)
entries = st.builds("{} {}".format, schedules, commands)
variables = st.builds("{}={}".format, st.sampled_from(["A", "SHELL", "HOME", "CRON_TZ", "RANDOM_DELAY", "é"]), commands)
odd_values = st.sampled_from(
    [None, True, 0, -1, 1.5, 10**30, "", " ", "x", "é\n", "${self:}", "${self:functions}", "${a:", "<>", "x" * 600]
) | st.sampled_from([[], [None], [[1]], ["a"], {}, {"a": None}, {"$": 1}, {"Ref": "A"}, {"name": {}}])
targets = st.sampled_from([None, URL])


def assert_usable(result):
    names = [task["name"] for task in result.tasks]
    assert len(set(names)) == len(names) == len(result.findings.drafts)
    for task, draft in zip(result.tasks, result.findings.drafts, strict=True):
        assert task == draft.task
        assert schedule_of(resolve_task(task, {}, {}).trigger).next_after(NOW)
    assert all(re.match(r"[^:]+:\d+: \S", warning) for warning in result.warnings)
    assert not re.search("[\x00-\x09\x0b-\x1f\u2028]", result.text)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.just(True), entries) | st.tuples(st.just(False), variables), max_size=6), targets)
def test_every_entry_of_a_crontab_becomes_a_task_or_is_named(lines, url):
    result = imported("\n".join(line for _, line in lines), target_url=url)
    assert_usable(result)
    seen = [draft.place.line for draft in result.findings.drafts] + [fault.line for fault in result.findings.left_out]
    assert sorted(seen) == [number for number, (is_entry, _) in enumerate(lines, 1) if is_entry]


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from(["@daily", "0 1 * * *"]), commands), max_size=5), st.randoms())
def test_reordering_and_adding_lines_renames_nothing(pairs, random):
    def names(lines):
        result = imported("\n".join(lines), format="crontab")
        return {lines[draft.place.line - 1]: draft.task["name"] for draft in result.findings.drafts}

    lines = list(dict.fromkeys(f"{schedule} /job {command}".strip(" ") for schedule, command in pairs))
    more = ["# A note", "A=1", "5 5 * * * /job", *lines]
    random.shuffle(more)
    assert names(lines).items() <= names(more).items()


@settings(max_examples=200)
@given(st.sampled_from(NAMES), st.data())
def test_damaged_text_gives_valid_tasks_or_a_message(name, data):
    text = (SAMPLES / name).read_text()
    start = data.draw(st.integers(0, len(text)))
    noise = data.draw(st.text(max_size=5) | st.sampled_from(["!Ref ", "${", "}", "\n", "- ", "&a ", "[" * 99, *PIECES]))
    with suppress(BadInput):
        assert_usable(imported(text[:start] + noise + text[start + data.draw(st.integers(0, 30)) :]))


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@settings(max_examples=200)
@given(st.sampled_from(MANIFESTS), st.integers(0, 999), odd_values, targets)
def test_a_field_of_any_type_gives_valid_tasks_or_a_message(name, index, value, url):
    documents = [document.value for document in parse_with_tags((SAMPLES / name).read_text(), name)]
    documents = documents[0] if name.endswith(".json") else documents
    places = list(places_in(documents))
    holder, key = places[index % len(places)]
    holder[key] = value
    result = imported("\n".join(map(json.dumps, documents)), target_url=url)
    assert_usable(result)
    # These changes may take a schedule away, or make it something else.
    if name not in ("serverless.yml", "template.yaml") and holder is not documents and key != "kind":
        assert len(result.tasks) == 2 or result.findings.left_out


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "no last line break": lambda text: text.rstrip().encode(),
    "tabs": lambda text: re.sub(
        r'(?m)(?<=^\S\S) (?=[0-9*])|(?<=\*) (?=[a-z])|(?<=[\w"]:) (?!.*\\)', "\t", text
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("name", NAMES)
def test_a_file_gives_the_same_tasks_however_it_was_saved(name, form):
    clean, saved = sample(name), imported(SAVED_AS[form]((SAMPLES / name).read_text()), name)
    assert saved.tasks == clean.tasks != []
    assert len(saved.warnings) == len(clean.warnings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("@daily /a\n@daily /café".encode("latin-1"), "file:2: is not UTF-8"),
        ("".join(f"V{n}=1\n" for n in range(300)), "file:201: a crontab may set at most 200 variables"),
        ("kind: CronJob\nspec:\n\tschedule: x", "file:3: is indented with a tab"),
        ("kind: CronJob\nspec:\n  schedule: */5 * * * *", "file:3: schedule: a value that starts with * needs quotes"),
    ],
    ids=["latin-1", "variables", "tab", "star"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, cause):
    with pytest.raises(BadInput) as refused:
        imported(content)
    assert str(refused.value.located[0]).startswith(cause)
