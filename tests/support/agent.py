"""A real `onbeat agent` process."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import ONBEAT, eventually


@contextmanager
def running_agent(url, key, *flags, home=None, command=ONBEAT):
    """Yields the process once it has found the server. Its `said()` is what it has printed."""
    env = os.environ | {"ONBEAT_URL": url, "ONBEAT_TOKEN": key} | ({"HOME": str(home)} if home else {})
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            [*command, "agent", *flags], env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        process.said = Path(log.name).read_text
        try:
            eventually(lambda: "is serving" in process.said() or process.poll() is not None, 90)
            yield process
        finally:
            process.kill()
            print(process.said()[-3000:])
