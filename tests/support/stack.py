"""A pytest plugin: `deployed_stack` is tests/system/deployed/app.py, deployed by the real CDK CLI to an emulator.

To keep one up while working on its tests, run `python -m tests.support.stack FOLDER`, and give pytest `--stack FOLDER`.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from onbeat.adapters.aws import dynamodb_layout as layout
from onbeat.adapters.aws.clients import aws_client
from tests.support.ministack import REGION, Ministack
from tests.support.quick import skip_if_quick

ROOT = Path(__file__).parents[2]
CDK = ROOT / ".tools" / "cdk" / "node_modules" / ".bin" / "cdk"
STACK = "Onbeat"
# Covers the deployment, which counts towards the first test, and the wait for the planning horizon.
TIMEOUT_SECONDS = 480

_deployed = ExitStack()


@cache
def _client(service: str, endpoint: str) -> Any:
    return aws_client(service, region=REGION, endpoint_url=endpoint, read_timeout=60)


@dataclass(frozen=True)
class DeployedStack:
    url: str
    # A platform key.
    token: str
    emulator: str
    outputs: dict[str, str]
    # Physical ids, by logical id.
    resources: dict[str, str]

    def client(self, service: str) -> Any:
        return _client(service, self.emulator)

    def resource(self, name: str) -> str:
        """The physical id of the resource at this path within the scheduler, such as `Messaging/Intake`."""
        wanted = "Scheduler" + name.replace("/", "")
        # The CDK ends a logical id with a hash of eight characters.
        (found,) = [physical for logical, physical in self.resources.items() if logical[:-8] == wanted]
        return found


def run_cdk(emulator: Ministack, *arguments: str) -> None:
    quiet = {
        "CDK_HOME": str(emulator.folder / "cdk-home"),
        "CDK_DISABLE_CLI_TELEMETRY": "true",
        "CDK_DISABLE_VERSION_CHECK": "true",
        # The CDK's own template check takes a third of a synth, and tests/cdk runs cfn-lint.
        "CDK_VALIDATION": "false",
        "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION": "20",
    }
    _run([str(CDK), *arguments, "--no-notices"], emulator, quiet)


def _run(command: list[str], emulator: Ministack, more: dict[str, str] | None = None) -> str:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    no_files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    env = inherited | no_files | emulator.aws_env | (more or {})
    done = subprocess.run(command, env=env, cwd=emulator.folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{shlex.join(command)} failed:\n{done.stderr[-4000:]}"
    return done.stdout


@contextmanager
def deploy(folder: Path) -> Iterator[DeployedStack]:
    if not (shutil.which("node") and CDK.exists()):
        raise RuntimeError("These tests need Node.js 20 or later, and the CDK CLI, which `make test` installs")
    kept = {"PERSIST_STATE": "1", "STATE_DIR": f"{folder}/state", "S3_PERSIST": "1", "S3_DATA_DIR": f"{folder}/s3"}
    # Keeps idle workers for the whole suite, to spare it cold starts.
    with Ministack(folder, kept | {"LAMBDA_WARM_TTL_SECONDS": "900"}) as emulator:
        app = shlex.join([sys.executable, str(ROOT / "tests" / "system" / "deployed" / "app.py")])
        example = str(ROOT / "examples" / "orders-plugin")
        _run(
            [sys.executable, "-m", "uv", "build", "--wheel", "--python", sys.executable, "-o", "plugins", example],
            emulator,
        )
        run_cdk(emulator, "bootstrap", f"aws://000000000000/{REGION}")
        run_cdk(emulator, "deploy", "--app", app, "--require-approval", "never", "--outputs-file", "outputs.json")
        outputs = json.loads((folder / "outputs.json").read_text())[STACK]
        pages = emulator.client("cloudformation").get_paginator("list_stack_resources").paginate(StackName=STACK)
        resources = {
            each["LogicalResourceId"]: each["PhysicalResourceId"]
            for page in pages
            for each in page["StackResourceSummaries"]
        }
        _enforce_roles(emulator, outputs["Table"])
        token = _run([sys.executable, "-m", "onbeat.cdk.platform_key"], emulator).strip()
        yield DeployedStack(outputs["SchedulerUrl"], token, emulator.url, outputs, resources)


def _enforce_roles(emulator: Ministack, table: str) -> None:
    """The emulator cannot deploy while it enforces IAM, so it is restarted to do that.

    It then skips as many stream records as it had read before, so it is given that many of no importance.
    """
    dynamodb, streams = emulator.client("dynamodb"), emulator.client("dynamodbstreams")
    stream = dynamodb.describe_table(TableName=table)["Table"]["LatestStreamArn"]
    (shard,) = streams.describe_stream(StreamArn=stream)["StreamDescription"]["Shards"]
    start = streams.get_shard_iterator(StreamArn=stream, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON")
    written = len(streams.get_records(ShardIterator=start["ShardIterator"])["Records"])
    emulator.restart({"AUTH": "true"})
    dynamodb = emulator.client("dynamodb")
    # Some more, in case a sweep wrote between the count and the restart.
    for number in range(written + 20):
        dynamodb.put_item(TableName=table, Item={layout.PARTITION: {"S": "filler"}, layout.SORT: {"S": str(number)}})


@pytest.fixture(scope="session")
def deployed_stack(request, tmp_path_factory) -> Iterator[DeployedStack]:
    skip_if_quick(request)
    if folder := request.config.getoption("--stack"):
        yield DeployedStack(**json.loads((folder / "stack.json").read_text()))
    else:
        with _deployed:
            yield _deployed.enter_context(deploy(tmp_path_factory.mktemp("stack")))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Stops the stack after its last test, since its ticks and sweeps would slow all the others."""
    if _uses_stack(item) and not (nextitem and _uses_stack(nextitem)):
        _deployed.close()


def pytest_addoption(parser) -> None:
    parser.addoption("--stack", type=Path, metavar="FOLDER", help="of a running `python -m tests.support.stack`")


def pytest_configure(config) -> None:
    config.addinivalue_line(
        "markers", "long_wait: ends a wait on the deployed stack, so it comes after its other tests"
    )


def _uses_stack(item: pytest.Item) -> bool:
    # The black-box suite asks for the fixture by name at run time, for its parameter `aws`.
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "deployed_stack" in getattr(item, "fixturenames", ()) or "aws" in map(
        parameters.get, ("platform", "runtime")
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Iterator[None]:
    """One worker takes all the stack's tests, first. The others take a file at a time, to share its fixtures."""
    for item in items:
        if _uses_stack(item):
            item.add_marker(pytest.mark.xdist_group("stack"))
            item.add_marker(pytest.mark.timeout(TIMEOUT_SECONDS))
        elif not item.get_closest_marker("xdist_group"):
            # Importing the CDK takes a worker many seconds, so its tests stay together.
            folder = item.path.parent.name
            item.add_marker(pytest.mark.xdist_group(folder if folder == "cdk" else f"{folder}.{item.path.stem}"))
    yield

    def rank(item: pytest.Item) -> int:
        if not _uses_stack(item):
            return 3
        # The tests in tests/system/deployed set the long waits going.
        return 2 if item.get_closest_marker("long_wait") else 0 if item.path.parent.name == "deployed" else 1

    items.sort(key=rank)


if __name__ == "__main__":
    place = Path(sys.argv[1]).absolute()
    place.mkdir(parents=True)
    os.environ.update(Ministack(place).aws_env)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with deploy(place) as running:
        (place / "stack.json").write_text(json.dumps(asdict(running)))
        print(f"Ready at {running.url}. Give pytest --stack {place}", flush=True)
        signal.pause()
