"""The code that Lambda runs: Onbeat and its pinned dependencies, as wheels for Lambda's platform, without Docker."""

import hashlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

import onbeat
from onbeat.cdk.bytecode import BundlingFailed, can_compile, require_compiler, uv, write_bytecode

PINS = Path(__file__).with_name("lambda-requirements.txt")
# The same, and what the rescan plugin needs.
RESCAN_PINS = PINS.with_name("rescan-requirements.txt")
# The same, and OpenTelemetry's SDK.
OTEL_PINS = PINS.with_name("otel-requirements.txt")
RESCAN_ENTRY_POINT = "onbeat.rescan:plugin"
LEFT_OUT = ("cdk", "cli", "local")
# botocore describes some 400 services, which is a third of the bundle. These are the ones that Onbeat calls.
SERVICES = ("dynamodb", "ecs", "events", "lambda", "s3", "ses", "sqs", "ssm", "stepfunctions", "sts")

_CPUS = {"arm64": "aarch64", "x86_64": "x86_64"}


@dataclass(frozen=True, kw_only=True)
class Bundle:
    python: str = "3.14"
    architecture: Literal["arm64", "x86_64"] = "arm64"
    # Further requirements: names with versions, or the paths of wheels or of pure Python projects.
    packages: Sequence[str] = ()
    # For an emulator, which runs functions on this machine: its wheels in place of Lambda's.
    native: bool = False
    # Set by the construct, for the functions that load plugins.
    _rescan: bool = False
    # Set by the construct, for the function that exports spans.
    _otel: bool = False

    def __post_init__(self) -> None:
        if self.python not in [f"3.{minor}" for minor in range(11, 30)]:
            raise ValueError(f"python: must be a version from 3.11 on, such as '3.14', not {self.python!r}")
        if self.architecture not in _CPUS:
            raise ValueError(f"architecture: must be {' or '.join(_CPUS)}, not {self.architecture!r}")
        if isinstance(self.packages, str) or any(package.startswith("-") for package in self.packages):
            raise ValueError("packages: must be a list of requirements or paths")

    def fingerprint(self) -> str:
        """Changes whenever what `build` writes would."""
        digest = hashlib.sha256(f"{self} {metadata.version('onbeat')}".encode())
        builders = [(name, PINS.with_name(name)) for name in ("bundle.py", "bytecode.py")]
        files = [("pins", PINS), ("rescan", RESCAN_PINS), ("otel", OTEL_PINS), *builders, *_own_files()]
        for package in map(Path, self.packages):
            files += [(package.name, package)] if package.is_file() else _files_in(package)
        for name, file in files:
            digest.update(f"{name}\0{hashlib.sha256(file.read_bytes()).hexdigest()}".encode())
        return digest.hexdigest()

    def build(self, folder: Path) -> None:
        """Writes the bundle, with its bytecode, into an empty folder."""
        require_compiler(self.python)
        self._install(folder)
        for name, file in _own_files():
            (folder / "onbeat" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / "onbeat" / name)
        # The API reports the version from here.
        version = metadata.version("onbeat")
        (about := folder / f"onbeat-{version}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: onbeat\nVersion: {version}\n")
        if self._rescan:
            (about / "entry_points.txt").write_text(f"[onbeat.jobs]\nrescan = {RESCAN_ENTRY_POINT}\n")
        self._prune(folder)
        write_bytecode(folder, self.python)

    @property
    def compiled(self) -> bool:
        """Whether this machine can write the bundle's bytecode. If not, `build` fails."""
        return can_compile(self.python)

    def _install(self, folder: Path) -> None:
        # A plugin depends on onbeat, which is copied from this installation instead.
        (excludes := folder / "excludes.txt").write_text("onbeat\n")
        options = ["--python", sys.executable, "--python-version", self.python, "--excludes", str(excludes)]
        if not self.native:
            # Lambda's Python 3.11 runs on Amazon Linux 2, whose glibc is 2.26.
            libc = "2_17" if self.python == "3.11" else "2_28"
            options += ["--python-platform", f"{_CPUS[self.architecture]}-manylinux_{libc}"]
        # The pins are a closed set, so only further packages need resolving.
        pins = OTEL_PINS if self._otel else RESCAN_PINS if self._rescan else PINS
        wanted = ["-r", str(pins), *(self.packages or ["--no-deps"])]
        options += ["--only-binary", ":all:", "--link-mode", "copy", "--target", str(folder)]
        installed = uv("pip", "install", "--quiet", *options, *wanted)
        excludes.unlink()
        if installed.returncode:
            raise BundlingFailed(f"The Lambda bundle's packages could not be installed:\n{installed.stderr}")

    def _prune(self, folder: Path) -> None:
        unused = [folder / "bin"]
        # Other people's code may call any service.
        if not self.packages:
            unused += [each for each in (folder / "botocore" / "data").iterdir() if each.name not in SERVICES]
        for each in unused:
            if each.is_dir():
                shutil.rmtree(each)
        (folder / ".lock").unlink(missing_ok=True)


def _own_files() -> list[tuple[str, Path]]:
    """`onbeat` is a namespace package: one folder when installed from a wheel, and three in a checkout."""
    found = {name: file for root in onbeat.__path__ for name, file in _files_in(Path(root))}
    return sorted((name, file) for name, file in found.items() if name.partition("/")[0] not in LEFT_OUT)


def _files_in(root: Path) -> Iterator[tuple[str, Path]]:
    for file in sorted(root.rglob("*")):
        place = file.relative_to(root)
        if file.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in place.parts):
            yield place.as_posix(), file
