"""Reads the examples in docs/guides, so that tests can run them as they are written."""

import re
import shlex
import textwrap
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs/guides"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (GUIDES / page).read_text(), re.S)
    return [textwrap.dedent(block) for block in found]


def command(server, line, **options):
    words = shlex.split(line.replace("\\\n", ""), comments=True)
    done = server.cli(*words[1:], cwd=server.folder.parent, **options)
    assert done.returncode == 0, done.stderr
    return done
