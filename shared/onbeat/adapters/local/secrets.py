"""Secrets as files that only their owner can read: `<folder>/<tenant>/<name>`."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from onbeat.model.errors import Unavailable
from onbeat.ports.secret_limits import check_names, check_value

# No secret's name starts with a dot.
_DRAFT = ".draft-"


class FileSecrets:
    """One process owns the folder, so each tenant's files are read once and then served from memory."""

    def __init__(self, folder: Path | str) -> None:
        self._folder = Path(folder)
        self._lock = threading.RLock()
        # Each tenant's mapping is replaced whole, so that a read takes no lock and never waits for an fsync.
        self._tenants: dict[str, Mapping[str, str]] = {}

    def get(self, tenant: str, name: str) -> str | None:
        check_names(name=name)
        return self._values(tenant).get(name)

    def read_ahead(self, wanted: Iterable[tuple[str, str]]) -> None:
        """Does nothing, since the values are in memory."""

    def put(self, tenant: str, name: str, value: str, *, replace: bool = True) -> None:
        check_names(name=name)
        check_value(value)
        with self._disk(tenant) as folder:
            values = self._values(tenant)
            if name in values and not replace:
                return
            _make_private(self._folder)
            _make_private(folder)
            descriptor, draft = tempfile.mkstemp(prefix=_DRAFT, dir=folder)
            with open(descriptor, "wb") as file:
                file.write(value.encode())
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, folder / _file_name(name))
            _sync(folder)
            self._tenants[tenant] = {**values, name: value}

    def delete(self, tenant: str, name: str) -> bool:
        check_names(name=name)
        with self._disk(tenant) as folder:
            values = dict(self._values(tenant))
            if values.pop(name, None) is None:
                return False
            (folder / _file_name(name)).unlink(missing_ok=True)
            _sync(folder)
            self._tenants[tenant] = values
            return True

    def names(self, tenant: str) -> list[str]:
        return sorted(self._values(tenant))

    def repair(self, tenants: Iterable[str]) -> int:
        """Does nothing, since there are no copies."""
        return 0

    def _values(self, tenant: str) -> Mapping[str, str]:
        values = self._tenants.get(tenant)
        if values is None:
            with self._disk(tenant) as folder:
                values = self._tenants[tenant] = _load(folder)
        return values

    @contextmanager
    def _disk(self, tenant: str) -> Iterator[Path]:
        check_names(tenant=tenant)
        with self._lock:
            try:
                yield self._folder / _file_name(tenant)
            except (OSError, ValueError) as error:
                # Only the disk knows how far a write got.
                self._tenants.pop(tenant, None)
                raise Unavailable(f"The secrets of tenant {tenant} cannot be read or written") from error


def every_secret(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Yields each tenant, name and value. It changes nothing, so it is safe beside the process that owns the folder."""
    for path in sorted(folder.glob("[!.]*/[!.]*")):
        with suppress(FileNotFoundError):
            yield _secret_name(path.parent.name), _secret_name(path.name), path.read_bytes().decode()


def _load(folder: Path) -> dict[str, str]:
    values = {}
    for path in folder.iterdir() if folder.exists() else ():
        if path.name.startswith(_DRAFT):
            # Left by a write that failed. It would keep a value on disk after the secret was deleted.
            path.unlink()
        elif not path.name.startswith("."):
            values[_secret_name(path.name)] = path.read_bytes().decode()
    return values


def _file_name(name: str) -> str:
    """Some disks ignore case, so capitals become a bit mask: `token` stays, and `Token` is `token+1`."""
    mask = sum(1 << place for place, letter in enumerate(name) if letter.isupper())
    return f"{name.lower()}+{mask:x}" if mask else name


def _secret_name(file_name: str) -> str:
    name, _, digits = file_name.partition("+")
    mask = int(digits or "0", 16)
    return "".join(letter.upper() if mask >> place & 1 else letter for place, letter in enumerate(name))


def _make_private(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True)
        _sync(folder.parent)
    folder.chmod(0o700)


def _sync(folder: Path) -> None:
    """A new or removed name survives a power cut only once its folder is flushed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
