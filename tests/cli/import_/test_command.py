import json

import pytest
import yaml

from onbeat.cli.main import run
from tests.cli.import_.imports import SAMPLES
from tests.support.server import Server, eventually, run_cli


@pytest.mark.parametrize(
    ("text", "flags", "code", "said"),
    [
        ("@daily /a\n@reboot /b", [], 0, "Imported 1 task; 1 left out."),
        ("@daily /a\n@reboot /b", ["--strict"], 1, "with --strict no task is printed"),
        ("@reboot /b", [], 1, "can be imported"),
        ("# Nothing yet\n", [], 1, "There is no schedule in"),
        ("tasks: []", [], 1, "is a task file already"),
        ("replicas: 3", [], 1, "is not a Kubernetes object"),
        ("@daily /a", ["--timezone", "Paris"], 64, "did you mean Europe/Paris?"),
        ("@daily /a", ["--target-url", "runner/run"], 64, "--target-url"),
        ("@daily /a", ["--prefix", "a b"], 64, "--prefix"),
        ("@daily /a", ["--account", "12"], 64, "must be 12 digits"),
    ],
)
def test_tasks_are_printed_only_on_success(tmp_path, capsys, text, flags, code, said):
    (tmp_path / "file").write_text(text)
    assert run(["import", str(tmp_path / "file"), *flags]) == code
    printed = capsys.readouterr()
    assert said in printed.err
    assert bool(printed.out) == (code == 0)


def test_a_task_file_is_utf8_whatever_the_terminal_takes():
    result = run_cli("import", SAMPLES / "user.crontab", env={"PYTHONIOENCODING": "ascii"})
    assert yaml.safe_load(result.stdout)["tasks"][0]["target"]["env"]["REPORT_TITLE"] == "Ventes de l'été"


@pytest.fixture
def task_file(tmp_path, capsys):
    (tmp_path / "crontab").write_text(
        f"HOME={tmp_path}\n"
        'GREETING = " déjà vu "\n'
        "@yearly printf '[\\%s]' \"$GREETING\" > env.txt\n"
        "@yearly cat > stdin.txt%one%100\\% two\n"
        "@yearly flock a.lock -c 'touch held; until [ -e go ]; do sleep 0.05; done'\n"
        "@yearly flock -n a.lock touch skipped\n"
        "@yearly flock -w 60 a.lock cp go waited\n"
        "@yearly exit 3\n"
    )
    assert run(["import", str(tmp_path / "crontab"), "--timezone", "UTC"]) == 0
    return capsys.readouterr().out


def test_an_imported_crontab_runs_its_commands(tmp_path, task_file):
    names = [task["name"] for task in yaml.safe_load(task_file)["tasks"]]
    with Server(tmp_path / "data", "--allow-commands") as server:

        def start(name):
            return server.call("POST", f"/tasks/{name}/trigger", {"params": {"x": "$(touch injected)"}})["id"]

        def reaches(run_id, state):
            return eventually(lambda: (found := server.call("GET", f"/runs/{run_id}"))["state"] == state and found)

        applied = server.cli("apply", "-", input=task_file)
        assert applied.returncode == 0, applied.stderr
        env, stdin, holder = map(start, names[:3])
        eventually((tmp_path / "held").exists)
        skipper, waiter, failure = map(start, names[3:])
        reaches(skipper, "skipped")
        eventually(lambda: "a.lock" in (server.call("GET", f"/runs/{waiter}")["reason"] or ""))
        (tmp_path / "go").touch()
        for run_id in (env, stdin, holder, waiter):
            reaches(run_id, "succeeded")
        assert reaches(failure, "failed")["attempt"] == 1
    assert (tmp_path / "env.txt").read_text() == "[ déjà vu ]"
    assert (tmp_path / "stdin.txt").read_text() == "one\n100% two\n"
    assert [(tmp_path / name).exists() for name in ("waited", "skipped", "injected")] == [True, False, False]


def test_commands_are_refused_without_the_flag_and_other_imports_are_not(tmp_path, task_file, capsys):
    assert run(["import", *(str(path) for path in SAMPLES.iterdir() if path.suffix != ".crontab")]) == 0
    with Server(tmp_path / "data") as server:
        refused = server.cli("apply", "-", input=task_file)
        assert refused.returncode == 1
        assert "--allow-commands" in refused.stderr
        # A dry run, so that no slot can call the samples' targets.
        planned = server.cli("apply", "-", "--dry-run", "--json", input=capsys.readouterr().out)
        assert [change["change"] for change in json.loads(planned.stdout)] == ["create"] * 10
        assert server.items("/tasks") == []
