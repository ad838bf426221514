import re
import shlex
from pathlib import Path

from onbeat.cli.main import run
from tests.support.server import Server

ROOT = Path(__file__).parents[2]


def steady(text):
    return re.sub(r"\b[0-9a-f]{19}\b|\d{4}-\d\d-\d\dT\S+", "*", text)


def test_the_manuals_commands_print_what_it_shows(tmp_path, monkeypatch, capsys):
    steps = re.findall(r"^\$ onbeat (.+)\n((?:[^$`].*\n)*)", (ROOT / "docs/guides/rescan.md").read_text(), re.MULTILINE)
    assert len(steps) > 10
    monkeypatch.chdir(ROOT)
    with Server(tmp_path / "data", env={"ONBEAT_RESCAN": "on"}) as server:
        monkeypatch.setenv("ONBEAT_DATA", str(server.folder))
        for line, shown in steps:
            command, redirected, _ = line.partition(" > ")
            assert run(shlex.split(command)) == 0
            printed = "".join(capsys.readouterr())
            assert steady("" if redirected else printed) == steady(shown)
