"""The data folder, which one server at a time may use."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onbeat.model.errors import OnbeatError, Unavailable

DATABASE = "onbeat.db"
# The database while a restore builds it.
RESTORING = "onbeat.db.restoring"
LOCK_FILE = "lock"
# Files by which the CLI finds the server.
TOKEN_FILE = "token"
URL_FILE = "url"


class CannotStart(OnbeatError):
    """The server's folder or port cannot be had."""


class DataFolder:
    def __init__(self, path: Path, *, restoring: bool = False) -> None:
        """Takes the folder's lock, which the system frees however the process ends."""
        self.path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise CannotStart(f"The data folder {path} cannot be used: {error.strerror}.") from None
        try:
            self._take_lock()
        except OSError:
            holder = os.read(self._lock, 20).decode(errors="replace").strip() or "unknown"
            os.close(self._lock)
            raise CannotStart(
                f"Another Onbeat server (process {holder}) is using {path}; stop it, or choose another --data."
            ) from None
        if not restoring and (path / RESTORING).exists():
            os.close(self._lock)
            raise CannotStart(f"A restore into {path} did not finish; run `onbeat restore` again.")
        # The id is only for that message, so a full disk need not stop the start here.
        with suppress(OSError):
            os.ftruncate(self._lock, 0)
            os.write(self._lock, f"{os.getpid()}\n".encode())
        # The last server's port may be anyone's by now.
        (path / URL_FILE).unlink(missing_ok=True)

    def _take_lock(self) -> None:
        # `running_server` holds the lock for an instant, which must not pass for another server.
        for _ in range(10):
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.03)
        return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def read(self, name: str) -> str:
        file = self.path / name
        return file.read_text(errors="replace").strip() if file.exists() else ""

    def write(self, name: str, text: str) -> None:
        """Atomically, for the owner's eyes only."""
        draft = self.path / f"{name}.new"
        try:
            draft.unlink(missing_ok=True)
            with open(draft, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        except OSError as error:
            raise Unavailable(f"The data folder {self.path} cannot be used: {error.strerror}.") from None

    def close(self) -> None:
        os.close(self._lock)


class RunningServer(NamedTuple):
    url: str
    token: str


def running_server(path: Path) -> RunningServer | None:
    """The server that has the folder now. A URL left by one that has ended is not to be trusted with the token."""
    try:
        with open(path / LOCK_FILE, "rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                url, token = ((path / name).read_text(errors="replace").strip() for name in (URL_FILE, TOKEN_FILE))
                return RunningServer(url, token)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise OnbeatError(f"The data folder {path} cannot be read: {error.strerror}.") from None
    return None
