"""The entry point: start-up, plugins and the server's config file."""

import re
import subprocess
import sys
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from onbeat.cli.files.config import read_config
from onbeat.cli.main import build_app


def test_the_version_is_printed(offline):
    assert offline("--version").out == f"onbeat {version('onbeat')}\n"


def test_help_lists_the_panels_in_order(offline):
    text = offline("--help").out
    places = [text.index(f"─ {panel} ─") for panel in ("Server", "Tasks", "Runs", "Monitoring", "Administration")]
    assert places == sorted(places)


@pytest.mark.parametrize("command", [(), ("trigger",), ("tasks", "list")])
def test_help_shows_no_value_for_a_flag(offline, command):
    assert "bool" not in offline(*command, "--help").out


def test_rescan_says_how_to_turn_it_on(onbeat):
    assert "Install `onbeat[rescan]`" in onbeat("rescan", "findings", code=1).err


def test_the_cli_page_names_every_command():
    page = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
    commands = typer.main.get_group(build_app()).commands
    assert [name for name in commands if not re.search(rf"`(onbeat )?{name}[ `]", page)] == []


def test_gathering_the_commands_imports_nothing_heavy():
    script = "import sys; from onbeat.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"pydantic", "boto3", "aiohttp", "uvicorn", "onbeat.engine"} & {*loaded} == set()


def test_a_plugin_adds_commands_and_a_broken_one_is_only_a_warning(offline, tmp_path, monkeypatch):
    info = tmp_path / "extras-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[onbeat.commands]\ngood = extra_commands\nabsent = no_such_module\nclash = extra_commands:clash\n"
    )
    (tmp_path / "extra_commands.py").write_text(
        "def add_commands(app): app.command('greet')(lambda: print('hello'))\n"
        "def clash(app): app.command('apply')(lambda: None)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = offline("greet")
    assert result.out == "hello\n"
    assert "The plugin absent of the package extras was left out: ModuleNotFoundError" in result.err
    assert (
        "The plugin clash of the package extras was left out: ValueError: there is already a command apply"
        in result.err
    )


def test_the_config_file_is_laid_over_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("ONBEAT_RETENTION", "3d")
    monkeypatch.setenv("ONBEAT_DRAIN_TIMEOUT", "40")
    (tmp_path / "c.yaml").write_text("retention: 7d\nlog_level:\nsla_classes:\n  gold: {start_within: 5s}\n")
    config = read_config(str(tmp_path / "c.yaml"))
    assert (config.retention, config.drain_timeout, config.log_level) == (timedelta(7), timedelta(seconds=40), "info")
    assert config.sla_classes["gold"].start_within == timedelta(seconds=5)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("log_level: info\nretension: 7d", "c.yaml:2: retension: unknown field; did you mean retention?"),
        ("sla_classes:\n  gold:\n    start_within: soon", "c.yaml:3: sla_classes.gold.start_within: 'soon' is not a"),
        ("port: 9000", "c.yaml:1: port: is not a setting; give it as --port"),
        ("_env_file: x", "c.yaml:1: _env_file: unknown field"),
        ("- retention", "c.yaml:1: must be settings by name"),
    ],
)
def test_a_fault_in_the_config_file_is_named_with_its_line(offline, text, fault):
    Path("c.yaml").write_text(text)
    assert offline("serve", "--port", 0, "--config", "c.yaml", code=1).err.startswith(fault)
    assert not Path(".onbeat").exists()


def test_a_fault_in_a_variable_is_named(offline, monkeypatch):
    monkeypatch.setenv("ONBEAT_MAX_IN_FLIGHT", "many")
    assert offline("serve", "--port", 0, code=1).err.startswith("ONBEAT_MAX_IN_FLIGHT: must be a whole number")
