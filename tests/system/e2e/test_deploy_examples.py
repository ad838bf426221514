"""The files of examples/deploy. The units are analysed and their commands are run, but not under systemd itself."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.agent import running_agent
from tests.support.server import Server

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples/deploy"
UNITS = ("onbeat.service", "onbeat-agent.service", "onbeat-backup.service")
BIN = Path(sys.executable).parent


@pytest.fixture
def analyse(tmp_path):
    if not shutil.which("systemd-analyze"):
        (pytest.fail if os.environ.get("REQUIRE_SYSTEMD") else pytest.skip)("it needs systemd-analyze on PATH")

    def run(unit, *arguments, change=str):
        text = change((EXAMPLES / unit).read_text().replace("/opt/onbeat/bin", str(BIN)))
        (copy := tmp_path / unit).write_text(text)
        done = subprocess.run(["systemd-analyze", *arguments, copy], capture_output=True, text=True)
        return done.returncode, [line for line in done.stderr.splitlines() if unit in line]

    return run


@pytest.mark.parametrize("unit", UNITS)
def test_systemd_finds_the_unit_valid_and_its_exposure_under_2_of_10(analyse, unit):
    security = ("security", "--offline=true", "--threshold=20")
    assert analyse(unit, "verify") == analyse(unit, *security) == (0, [])
    assert analyse(unit, "verify", change=lambda text: text.replace("UMask", "UMsk"))[1]
    assert analyse(unit, *security, change=lambda text: text.replace("CapabilityBoundingSet=", ""))[0]


def test_the_units_commands_run_a_task_on_the_agent(tmp_path):
    places = {
        "/var/lib/onbeat": tmp_path / "data",
        "/etc/onbeat": EXAMPLES,
        "/usr/local/bin/backup-db": shutil.which("echo"),
    }

    def flags(unit):
        line = re.search(r"^ExecStart=(.+)", (EXAMPLES / unit).read_text(), re.MULTILINE)[1]
        return shlex.split(re.sub("|".join(places), lambda found: str(places[found[0]]), line))[2:]

    with Server(tmp_path / "data", *flags(UNITS[0])) as server:
        key = server.cli("keys", "create", "--role", "agent", "--queue", "db-hosts").stdout.strip()
        target = {"agent": "db-hosts", "command": f"{shutil.which('echo')} orders"}
        server.call("POST", "/tasks", {"name": "backup", "target": target})
        with running_agent(server.url, key, *flags(UNITS[1]), home=tmp_path):
            assert server.cli("trigger", "backup", "--wait").returncode == 0
        assert server.stop() == 0


def test_the_nightly_backup_saves_a_running_server_and_deletes_old_files(analyse, server, tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "onbeat-backup.service", tmp_path)
    assert analyse("onbeat-backup.timer", "verify")[1] == []
    monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", "correct horse")
    (saved := tmp_path / "saved").mkdir()
    (old := saved / "old.gz").touch()
    os.utime(old, (0, 0))
    places = {
        "/var/lib/onbeat": server.folder,
        "/var/backups/onbeat": saved,
        "/opt/onbeat/bin": BIN,
        "$$": "$",
        "%%": "%",
    }
    for line in re.findall(r"^ExecStart\w*=(.+)", (EXAMPLES / UNITS[2]).read_text(), re.MULTILINE):
        words = shlex.split(re.sub("|".join(map(re.escape, places)), lambda found: str(places[found[0]]), line))
        subprocess.run(words, check=True)
    (backup,) = saved.iterdir()
    assert "Would restore 1 tenant" in server.cli("restore", backup, "--data", tmp_path / "new", "--dry-run").stdout


def test_the_workflow_shows_a_change_refuses_a_bad_one_and_applies(server, tmp_path):
    jobs = yaml.safe_load((EXAMPLES / "tasks-workflow.yml").read_text())["jobs"]
    (tasks := tmp_path / "tasks").mkdir()

    def run(job):
        step, summary = jobs[job]["steps"][-1], tmp_path / "summary.md"
        role = re.search(r"secrets\.ONBEAT_(\w+)_KEY", step["env"]["ONBEAT_TOKEN"])[1].lower()
        key = server.call("POST", "/tenants/default/keys", {"role": role})["key"]
        env = {"ONBEAT_URL": server.url, "ONBEAT_TOKEN": key, "OWNER": "repo-1", "GITHUB_STEP_SUMMARY": str(summary)}
        env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        summary.write_text("")
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=tmp_path, env=os.environ | env)
        return done.returncode, summary.read_text(), [task["name"] for task in server.items("/tasks")]

    (tasks / "a.yaml").write_text("name: first\ntarget: {url: 'https://a.example/'}\n")
    assert run("apply") == (0, "", ["first"])
    (tasks / "a.yaml").write_text("name: second\ntarget: {url: 'https://a.example/'}\n")
    code, summary, names = run("review")
    assert (code, "second" in summary, "first" in summary, names) == (0, True, True, ["first"])
    assert run("apply") == (0, "", ["second"])
    (tasks / "a.yaml").write_text("name: second\ntimout: 1s\n")
    code, summary, _ = run("review")
    assert (code, "tasks/a.yaml:2: timout" in summary) == (1, True)


def test_the_dockerfile_copies_all_that_the_wheel_is_built_from(tmp_path):
    """It is not built. This does what its first stage does, up to the wheel."""
    for line in re.findall(r"^COPY ([^-].*)", (EXAMPLES / "Dockerfile").read_text(), re.MULTILINE):
        *sources, into = line.split()
        for source in (ROOT / name for name in sources):
            if source.is_dir():
                shutil.copytree(source, tmp_path / into, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, tmp_path / into)
    subprocess.run([BIN / "uv", "build", "--quiet", "--wheel", "--python", sys.executable], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("dist/onbeat-*.whl"))) == 1
    assert (tmp_path / "runtime.txt").exists()
