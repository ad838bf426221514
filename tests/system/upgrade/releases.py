"""Synthesises the emulator's stack from the first release and from this code, and runs this code's command on it."""

import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support.server import ONBEAT
from tests.support.stack import ROOT, run_cdk

RELEASED = "898e0a6"
SOURCES = ("shared", "functions", "infra")


def released_python(folder):
    """Unpacks the first release there, and returns a command for a Python that imports it."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True, check=False)
    assert archive.returncode == 0, f"The repository's history must hold {RELEASED}: {archive.stderr.decode()}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    # `onbeat` is a namespace package, so without -S the editable install would mix this code into the release.
    libraries = [entry for entry in sys.path if Path(entry).name == "site-packages"]
    path = os.pathsep.join([*(str(folder / name) for name in SOURCES), *libraries])
    python = ["env", f"PYTHONPATH={path}", sys.executable, "-S"]
    found = subprocess.check_output([*python, "-c", "import onbeat; print(*onbeat.__path__, sep='\\n')"], text=True)
    assert found.splitlines() == [str(folder / name / "onbeat") for name in SOURCES]
    return python


def synthesise_released(emulator):
    """Returns the folder of the release's cloud assembly."""
    python = released_python(folder := emulator.folder / "released")
    return _synthesise(emulator, [*python, str(folder / "tests" / "deployed" / "app.py")], "released.out")


def synthesise_present(emulator):
    return _synthesise(
        emulator, [sys.executable, str(ROOT / "tests" / "system" / "deployed" / "app.py")], "present.out"
    )


def _synthesise(emulator, app, name):
    run_cdk(emulator, "synth", "--quiet", "--app", shlex.join(app), "--output", name)
    return str(emulator.folder / name)


def start_doctor(emulator, *flags, **env):
    """Its progress goes to this process's standard error."""
    # The emulator has no host of its own for Step Functions' synchronous calls.
    env = os.environ | emulator.aws_env | {"AWS_DISABLE_HOST_PREFIX_INJECTION": "true"} | env
    return subprocess.Popen([*ONBEAT, "doctor", "--json", *flags], env=env, stdout=subprocess.PIPE, text=True)


def verdict_of(doctor):
    """Returns the doctor's exit code, and its checks by name."""
    try:
        printed = doctor.communicate(timeout=900)[0]
    finally:
        doctor.kill()
    print(printed)
    return doctor.returncode, {check["name"]: check for check in json.loads(printed)["checks"]}
