"""The tests that may need the package index: for whatever is not yet in uv's cache."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sdk.watching import ended
from tests.support.agent import running_agent
from tests.support.guides import blocks
from tests.support.receiver import Reply
from tests.support.server import Server, eventually

CHECKOUT = Path(__file__).parents[3]

pytestmark = pytest.mark.xdist_group("wheel")


def uv(*arguments, cwd):
    done = subprocess.run([Path(sys.executable).with_name("uv"), *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """`onbeat`, with no extras, and the example plugin: each from its own wheel, in a fresh environment."""
    folder = tmp_path_factory.mktemp("installed")
    for project in (CHECKOUT, CHECKOUT / "examples/orders-plugin"):
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", "dist", project, cwd=folder)
    uv("venv", "--python", sys.executable, "env", cwd=folder)
    wheels = sorted(folder.glob("dist/*.whl"))
    uv("pip", "install", "--python", "env", "-c", CHECKOUT / "requirements/runtime.txt", *wheels, cwd=folder)
    return [folder / "env/bin/onbeat"]


@pytest.fixture
def server(command, tmp_path):
    with Server(
        tmp_path / ".onbeat", command=command, cwd=tmp_path, env={"PYTHONPATH": "", "ONBEAT_RESCAN": ""}
    ) as server:
        yield server


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """`onbeat`, installed from the URL of a repository that has the checkout's source as it now stands."""
    folder = tmp_path_factory.mktemp("from-git")
    git = ["git", "--git-dir", folder / "onbeat.git", "--work-tree", CHECKOUT]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    source = ["pyproject.toml", "README.md", "shared", "functions", "infra"]
    for arguments in (["init", "-q"], ["add", *source], ["commit", "-qm", "Source"]):
        subprocess.run([*git, *arguments], cwd=CHECKOUT, check=True)
    uv("venv", "--python", sys.executable, "env", cwd=folder)
    url = f"git+{(folder / 'onbeat.git').as_uri()}"
    uv("pip", "install", "--python", "env", "-c", CHECKOUT / "requirements/runtime.txt", url, cwd=folder)
    return [folder / "env/bin/onbeat"]


@pytest.mark.parametrize("installed", ["command", "from_git"])
def test_once_it_is_installed_the_readmes_example_an_agent_and_the_client_work(
    request, installed, tmp_path, monkeypatch
):
    (onbeat,) = command = request.getfixturevalue(installed)
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setenv("PATH", f"{onbeat.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))

    def shell(script):
        script = script.replace(". .venv/bin/activate", "").replace("http://127.0.0.1:8080", server.url)
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with Server(tmp_path / ".onbeat", "--demo", "--allow-commands", command=command, cwd=tmp_path) as server:
        assert str(onbeat.parents[1]) in shell("python -c 'import onbeat.client as c; print(c.__file__)'")
        example = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
        assert re.search(r"nightly-report +succeeded", shell(example))
        assert b"<html" in server.request("GET", "/").data

        server.call("POST", "/tasks", {"name": "there", "target": {"agent": "db", "command": "echo from afar"}})
        with running_agent(server.url, server.token, "--queue", "db", "--allow", "echo *", command=command):
            assert "from afar" in shell("onbeat trigger there --wait && onbeat logs there")

        for program, printed in zip(blocks("client.md", "python"), blocks("client.md", "text"), strict=True):
            (tmp_path / "app.py").write_text(program)
            assert shell(blocks("client.md", "sh")[0] + "python app.py") == printed


def test_the_guides_job_is_tested_packaged_and_run(command, tmp_path):
    job, test, _ = blocks("python-jobs.md", "python")
    for name, text in (
        ("tally.py", job),
        ("test_tally.py", test),
        ("pyproject.toml", blocks("python-jobs.md", "toml")[0]),
    ):
        (tmp_path / name).write_text(text)
    subprocess.run(
        [sys.executable, "-c", "import test_tally as t; t.test_it_adds_one_every_five_minutes()"],
        cwd=tmp_path,
        check=True,
    )
    uv("pip", "install", "--python", sys.executable, "--target", tmp_path / "site", ".", cwd=tmp_path)
    with Server(tmp_path / "data", command=command, env={"PYTHONPATH": str(tmp_path / "site")}) as server:
        done = [
            server.cli(*shlex.split(line, comments=True)[1:]) for line in blocks("python-jobs.md", "sh")[1].splitlines()
        ]
    assert ("demo:tally:add" in done[0].stdout, "The total is now" in done[2].stdout) == (True, True)
    assert (done[3].returncode, "params.by" in done[3].stderr) == (1, True)


def test_the_example_plugin_is_found_and_runs(server, receiver):
    kinds = [definition["kind"] for definition in server.items("/jobs/definitions")]
    assert kinds == ["report:sales:export", "source:orders:fetch"]
    order = {"id": "o1", "placed_at": "2030-01-06T12:00:00Z", "region": "emea", "amount": "9.50"}
    feed = receiver.answer("/orders", Reply(200, {"orders": [order], "cursor": "1", "more": False}))
    server.call("PUT", "/tasks/source:orders:fetch/pause")
    server.call("PUT", "/orders/source", {"url": feed})
    server.call("POST", "/runs/cancel", {"task": "source:orders:fetch"})
    eventually(lambda: not server.items("/jobs/active"))
    for kind, params in (("source:orders:fetch", {}), ("report:sales:export", {"day": "2030-01-06"})):
        run = server.call("POST", f"/jobs/{kind}", {"params": params, "force": True})
        assert ended(server, run["id"])["result"]["orders"] == 1
    assert server.request("GET", "/orders/sales/2030-01-06").data == b"region,orders,amount\r\nemea,1,9.50\r\n"


@pytest.fixture(scope="module")
def mypy(command, tmp_path_factory):
    """Runs `mypy --strict` on a job's source, away from the checkout, against the installed wheel."""
    folder = tmp_path_factory.mktemp("typed")
    python = command[0].with_name("python")

    def check(source):
        (folder / "tally.py").write_text(source)
        arguments = ["--strict", "--config-file=", "--python-executable", python, "tally.py"]
        env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH")}
        done = subprocess.run(
            [sys.executable, "-m", "mypy", *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    return check


@pytest.fixture
def tutorial_job():
    return re.search(
        r"`tally.py`:\s+```python\n(.*?)```", (CHECKOUT / "docs/guides/python-jobs.md").read_text(), re.DOTALL
    )[1]


def test_the_tutorials_job_passes_strict_mypy(mypy, tutorial_job):
    assert mypy(tutorial_job) == "Success: no issues found in 1 source file\n"


def test_mypy_catches_a_job_that_misuses_the_sdk(mypy, tutorial_job):
    report = mypy(tutorial_job.replace("    return ", '    ctx.progress(done="half")\n    return '))
    assert 'Argument "done" to "progress" of "JobContext" has incompatible type "str"; expected "int"' in report


def test_mypy_knows_what_each_client_returns(mypy):
    for program in blocks("client.md", "python"):
        assert mypy(program) == "Success: no issues found in 1 source file\n"
    report = mypy(program.replace("await onbeat", "onbeat").replace('state="succeeded"', 'state="done"'))
    assert re.findall(r"\[([a-z-]+)]$", report, re.MULTILINE) == ["unused-coroutine", "arg-type"]


def test_every_installed_package_is_marked_as_typed(command):
    """`onbeat` is a namespace package, so each package within it needs a marker of its own (PEP 561)."""
    (installed,) = command[0].parents[1].glob("lib/*/site-packages/onbeat")
    marked = {marker.parent.name for marker in installed.glob("*/py.typed")}
    assert marked == {package.name for package in installed.iterdir()}
