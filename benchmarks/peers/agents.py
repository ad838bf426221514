"""Commands on an agent."""

import json
import math
import os
import shlex
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from benchmarks.peers.booking import sleep_until
from benchmarks.peers.contenders import NOTICE_SECONDS, ONBEAT_SETTINGS, instant, serving
from benchmarks.peers.processes import started
from benchmarks.peers.receiver import Receiver
from benchmarks.peers.report import Report, lateness_figures

GAP = 0.53
PATIENCE_SECONDS = 30


def agent(options: Namespace, receiver: Receiver, report: Report) -> None:
    """From a slot to its command's first instruction, on an agent"""
    report.note(f"{options.slots} slots, {GAP} s apart, and one agent on the same machine; {ONBEAT_SETTINGS}")
    with tempfile.TemporaryDirectory() as scratch, serving() as server:
        times = Path(scratch, "times")
        times.touch()
        key = server.call("POST", "/tenants/default/keys", {"role": "agent", "queues": ["bench"]})["key"]
        env = os.environ | {"ONBEAT_URL": f"http://127.0.0.1:{server.port}", "ONBEAT_TOKEN": key}
        command = [sys.executable, "-m", "onbeat.cli", "agent", "--queue", "bench", "--allow", "*"]
        with started(command, env, Path(scratch, "log"), r"is serving (bench)"):
            dues = [math.ceil(time.time()) + NOTICE_SECONDS + number * GAP for number in range(options.slots)]
            noting = (f"date '+[{number}, %s.%N]' >> {shlex.quote(str(times))}" for number in range(options.slots))
            server.apply(
                [
                    {
                        "name": f"at-{due}",
                        "trigger": {"at": instant(due)},
                        "target": {"agent": "bench", "command": text},
                    }
                    for due, text in zip(dues, noting, strict=True)
                ]
            )
            sleep_until(dues[-1])
            while (
                len(lines := times.read_text().splitlines()) < len(dues) and time.time() < dues[-1] + PATIENCE_SECONDS
            ):
                time.sleep(0.1)
    starts = dict(map(json.loads, lines))
    figures = lateness_figures([at - dues[number] for number, at in starts.items()])
    report.row("onbeat", **figures, lost=len(dues) - len(starts), doubled=len(lines) - len(starts))
    report.target("the latest start, in ms", figures["worst_ms"], "under", 200)
    report.target("lost or doubled", len(dues) + len(lines) - 2 * len(starts), "at most", 0)
