"""A jump of the clock purges no history."""

from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from onbeat.adapters.log_writer import LogWriter
from onbeat.engine.background.clock_jumps import check_clock, trusted_time
from onbeat.engine.core.transaction import transact
from onbeat.local.config import Config
from onbeat.local.options import Options
from onbeat.local.runtime import Runtime
from onbeat.model.clock_mark import ClockMark
from onbeat.model.time import parse_duration
from onbeat.model.watch import Setback
from onbeat.rules.clock import MAX_LEAPS, moved, trusted
from onbeat.sdk._plugins import Plugins
from tests.engine import acts
from tests.engine.acts import at
from tests.engine.clock_jumps.jumps import (
    MINUTE,
    correct,
    jump,
)
from tests.support.world import START, FakeClock


@pytest.mark.parametrize("ticked", [False, True])
def test_a_jump_forward_purges_no_history(world, ticked):
    acts.start(world, "job")
    world.run_for("1m")
    for _ in range(2):
        jump(world, "365d")
        if ticked:
            world.run_for("3m")
        world.engine.store.real.purge(trusted_time(world.engine), 1000)
        assert world.states("job") == ["succeeded"]
    correct(world, "365d")
    world.run_for("2m")
    assert trusted_time(world.engine) < at("15m")
    correct(world, "365d")
    world.run_for("2m")
    assert trusted_time(world.engine) == world.now


def test_the_server_purges_by_the_trusted_time(tmp_path):
    options, clock = Options("127.0.0.1", 0, tmp_path, Config()), FakeClock(START)
    with closing(LogWriter(len)) as logs, closing(Runtime(options, "http://onbeat.test", Plugins(), logs)) as server:
        engine = server.engine = replace(server.engine, clock=clock)
        records = [Setback(tenant="default", run_id=end, at=START, slots=1, expires_at=at(end)) for end in ("1s", "1h")]
        transact(engine, lambda txn: [txn.put(record) for record in records])
        clock.time = at("1m")
        check_clock(engine)
        clock.time = at("365d")
        server._purge()
        assert list(engine.store.get_many([record.key for record in records])) == [records[1].key]


def ticking(mark, duration):
    end = mark.seen_at + parse_duration(duration)
    while mark.seen_at < end:
        mark = moved(mark, mark.seen_at + 10 * MINUTE)
    return mark


def test_a_gap_counts_once_the_clock_has_gone_on_for_a_week():
    mark = ticking(moved(ClockMark(seen_at=START, believed=START), at("60d")), "6d")
    assert trusted(mark) == at("6d")
    assert trusted(ticking(mark, "1d")) == at("67d")


def test_history_still_ages_on_a_machine_that_is_off_every_night():
    mark = ClockMark(seen_at=START, believed=START)
    for day in range(1, 61):
        mark = ticking(moved(mark, at(f"{day}d")), "8h")
    assert mark.seen_at - trusted(mark) == 20 * timedelta(hours=16)


def test_the_mark_stays_small_however_many_gaps_there_are():
    mark = ClockMark(seen_at=START, believed=START)
    for hour in range(1, 3 * MAX_LEAPS):
        mark = moved(mark, at(f"{hour}h"))
    assert (len(mark.leaps), trusted(mark)) == (MAX_LEAPS, START)
