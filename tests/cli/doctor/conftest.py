import pytest

from onbeat.cli import stack
from onbeat.cli.commands.doctor import examination
from onbeat.client import _transports
from tests.cli.doctor.installation import URL, Aws, Installation


@pytest.fixture
def installation(world, monkeypatch):
    made = Installation(world)
    monkeypatch.setattr(_transports, "client_for", lambda *_: made)
    monkeypatch.setattr(_transports, "sleep", lambda seconds: None)
    monkeypatch.setattr(examination, "SystemClock", lambda: made)
    # Fewer looks make the tests quicker.
    monkeypatch.setattr(examination, "PAUSE_ON_AWS", 10)
    monkeypatch.setattr(examination, "PAUSE_ON_ONE_MACHINE", 5)
    monkeypatch.setenv("ONBEAT_URL", URL)
    monkeypatch.setenv("ONBEAT_TOKEN", world.token)
    return made


@pytest.fixture
def aws(world, monkeypatch):
    made = Aws(world)
    monkeypatch.setattr(stack, "aws_client", lambda service, **options: made)
    return made


@pytest.fixture
def doctor(offline, installation, aws, monkeypatch):
    """Runs the doctor, or only some of its checks, and returns them by name."""

    def run(*flags, only=None, code=0):
        with monkeypatch.context() as patch:
            if only:
                patch.setattr(examination, "CHECKS", {name: examination.CHECKS[name] for name in only})
            report = offline("doctor", "--json", *flags, code=code).json
        assert report["ok"] is (code == 0)
        assert all(bool(check["remedy"]) == (check["status"] == "failed") for check in report["checks"])
        return {check["name"]: check for check in report["checks"]}

    return run
