"""What goes to Lambda. It is built here by an Onbeat that was installed from its own wheel."""

import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from onbeat.cdk import Bundle, bytecode
from onbeat.cdk.bundle import PINS
from onbeat.cdk.bytecode import BundlingFailed
from tests.cdk.templates import ROOT

# These do not load the CDK, so they need not share a worker with the tests that do.
pytestmark = pytest.mark.xdist_group("bundle")

PYTHON = "{}.{}".format(*sys.version_info)
HANDLERS = sorted(file.stem for file in (ROOT / "events").glob("*.json") if "-" not in file.stem)
MEGABYTE = 2**20


def run(*command, **options):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    return {
        file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"
    }


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("-m", "uv", "build", "--wheel", "--quiet", "--python", sys.executable, "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(installed := folder / "installed")
    (bundle := folder / "bundle").mkdir()
    script = (
        "import pathlib, onbeat, onbeat.cdk\n"
        f"assert list(onbeat.__path__) == [{str(installed / 'onbeat')!r}]\n"
        f"onbeat.cdk.Bundle(python={PYTHON!r}, native=True).build(pathlib.Path({str(bundle)!r}))"
    )
    # Without site, so that the checkout's editable install is not seen.
    path = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    run("-S", "-c", script, env=os.environ | {"PYTHONPATH": path}, cwd=folder)
    return bundle, installed


def test_every_handler_imports_with_nothing_but_the_bundle_and_no_settings(native):
    script = f"""
import importlib, importlib.metadata, sys
sys.path.insert(0, {str(native[0])!r})
for name in {HANDLERS!r}:
    assert callable(importlib.import_module("onbeat.handlers." + name).handler)
from onbeat.adapters.aws.clients import aws_client
for service in ("dynamodb", "ecs", "events", "lambda", "s3", "sqs", "ssm", "stepfunctions"):
    aws_client(service)
print(importlib.metadata.version("onbeat"))
"""
    assert len(HANDLERS) == 12
    assert run("-I", "-S", "-c", script).strip() == next(native[1].glob("*.dist-info")).stem.partition("-")[2]


def test_the_bundle_holds_all_of_onbeat_but_its_cli_its_server_and_the_cdk(native):
    bundle, installed = native
    everything = files_in(installed / "onbeat")

    assert files_in(bundle / "onbeat") == {
        name for name in everything if not name.startswith(("cdk/", "cli/", "local/"))
    }
    assert (bundle / "onbeat" / "model" / "default_policy.yaml").exists()
    assert list((bundle / "onbeat" / "engine" / "execution" / "__pycache__").glob("worker.*.pyc"))
    unwanted = {
        "aws_cdk",
        "constructs",
        "jsii",
        "uv",
        "typer",
        "click",
        "rich",
        "uvicorn",
        "httptools",
        "prometheus_client",
    }
    assert not unwanted & {each.name for each in bundle.iterdir()}


def test_the_default_bundle_is_for_arm64_and_takes_further_packages(tmp_path, monkeypatch):
    # As on a machine that has no Python 3.14.
    monkeypatch.setattr(bytecode, "_interpreter", lambda python: None)
    wheel = tmp_path / "plugin-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("plugin.py", "")
        archive.writestr(
            "plugin-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\nRequires-Dist: onbeat\n",
        )
        archive.writestr("plugin-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("plugin-1.0.dist-info/RECORD", "")
    bundle = Bundle(packages=[str(wheel)])
    (folder := tmp_path / "bundle").mkdir()

    bundle.build(folder)

    assert (folder / "plugin.py").exists()
    assert (folder / "botocore" / "data" / "athena").exists()
    # Bytes 18 and 19 of an ELF file name its processor, and 183 is AArch64.
    assert {int.from_bytes(file.read_bytes()[18:20], "little") for file in folder.rglob("*.so")} == {183}
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 250 * MEGABYTE
    # The header has Python 3.14's magic number, and flags of 1: a hash that is not checked, in place of a time.
    compiled = [file.parent / "__pycache__" / f"{file.stem}.cpython-314.pyc" for file in folder.rglob("*.py")]
    assert {file.read_bytes()[:8].hex() for file in compiled} == {"2b0e0d0a01000000"}
    before = bundle.fingerprint()
    wheel.write_bytes(wheel.read_bytes() + b"changed")
    assert bundle.fingerprint() != before


def test_bytecode_is_used_whatever_times_the_zip_gives_the_sources(native):
    for file in native[0].rglob("*.py"):
        os.utime(file, (0, 0))
    script = f"""
import sys
from importlib.machinery import SourceFileLoader as loader
compile_source = loader.source_to_code
def watched(self, data, path, **options):
    assert not path.startswith({str(native[0])!r}), path
    return compile_source(self, data, path, **options)
loader.source_to_code = watched
sys.path.insert(0, {str(native[0])!r})
import onbeat.handlers.executor
print("imported")
"""
    assert run("-I", "-S", "-B", "-c", script).strip() == "imported"


def test_a_runtime_that_this_machine_cannot_compile_for_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(BundlingFailed, match=r"Put python3\.29 on the PATH"):
        Bundle(python="3.29").build(tmp_path)

    assert list(tmp_path.iterdir()) == []


def test_a_module_of_onbeats_that_does_not_compile_fails_the_build_and_one_of_a_package_does_not(tmp_path):
    (tmp_path / "onbeat").mkdir()
    (tmp_path / "template.py").write_text("{% if %}")
    bytecode.write_bytecode(tmp_path, PYTHON)

    (tmp_path / "onbeat" / "broken.py").write_text("def")
    with pytest.raises(BundlingFailed, match=r"broken\.py"):
        bytecode.write_bytecode(tmp_path, PYTHON)


def test_the_bundle_is_pinned_to_the_versions_that_are_tested():
    assert set(PINS.read_text().splitlines()) <= set((ROOT / "requirements" / "runtime.txt").read_text().splitlines())
    assert "://" not in PINS.read_text()


def test_without_node_make_says_what_to_install(tmp_path):
    make = subprocess.run(["sh", "-c", "command -v make"], capture_output=True, text=True).stdout.strip()

    done = subprocess.run([make, "-s", "node"], cwd=ROOT, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    assert done.returncode != 0
    assert "needs Node.js 20 or later" in done.stderr
