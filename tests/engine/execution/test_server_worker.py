"""The worker that `onbeat serve` makes has the settings on which its punctuality rests."""

from contextlib import closing
from datetime import timedelta

from onbeat.adapters.log_writer import LogWriter
from onbeat.engine.background.passes import passes_of, run_passes
from onbeat.engine.execution.pacing import LEAST_BATCH
from onbeat.engine.tasks.register import register
from onbeat.local import runtime
from onbeat.local.config import Config
from onbeat.local.options import Options
from onbeat.sdk._plugins import Plugins
from tests.support.world import PLATFORM, START, FakeClock


def test_it_claims_a_crowd_ahead_and_begins_with_a_small_batch(tmp_path, monkeypatch):
    options, clock, due = Options("127.0.0.1", 0, tmp_path, Config()), FakeClock(START), START + timedelta(seconds=1)
    monkeypatch.setattr(runtime, "SystemClock", lambda: clock)
    task = {"trigger": {"at": due.isoformat()}, "target": {"url": "http://127.0.0.1:9/"}}
    with (
        closing(LogWriter(len)) as logs,
        closing(runtime.Runtime(options, "http://onbeat.test", Plugins(), logs)) as server,
    ):
        server.prepare()
        for number in range(50):
            register(server.engine, PLATFORM, task | {"name": f"t{number}"})
        run_passes(server.engine, passes_of("tick"))

        clock.time = due - timedelta(milliseconds=10)
        server._worker.step()

        assert server._in_flight == LEAST_BATCH


def test_both_workers_can_end_the_feeds_wait(tmp_path):
    options = Options("127.0.0.1", 0, tmp_path, Config())
    with (
        closing(LogWriter(len)) as logs,
        closing(runtime.Runtime(options, "http://onbeat.test", Plugins(), logs)) as server,
    ):
        for name in ("worker", "job-worker"):
            server._urgent.clear()
            server._workers[name]._hurry_feed()
            assert server._urgent.is_set()
