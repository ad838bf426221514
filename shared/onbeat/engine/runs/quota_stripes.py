"""Spreads a busy tenant's quota over several rows, so that its claims do not all write one item.

The quota's row lends units to its stripes, and counts them as used. When it runs out, it takes back all that it lent
before any run has to wait. So the limit is exact, and runs still wait in one queue.
"""

import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import cast

from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import pools
from onbeat.model.pool import CONCURRENCY_QUOTA, LENT, RATE_QUOTA, Pool, Stripe, stripe_name
from onbeat.model.record import Key
from onbeat.model.time import counts_now

# Taking back the stripes of both quotas has to fit in the commit of one claim.
MAX_STRIPES = 16
# How many stripes a claim tries before it turns to the quota's own row.
TRIED = 4


def row_to_take(txn: Transaction, tenant: str, name: str, size: int, worker: str) -> str:
    """Returns the name of a stripe that has room for one more run, or else the name of the quota itself."""
    quota = pools.load(txn, tenant, name)
    if LENT in quota.holders:
        if not quota.waiting and quota.used(txn.now) <= size and (stripe := _with_room(txn, quota, worker)):
            return stripe
        if quota.waiting or quota.used(txn.now) >= size:
            quota = _take_back(txn, quota)
    used, settings = quota.used(txn.now), txn.engine.settings
    if not settings.stripes or used < settings.striped_from or quota.waiting:
        return name
    # An eighth stays behind, for the claims whose stripes are full. Less than that is not worth lending.
    if (spare := size - used - size // 8) < max(size // 8, settings.stripes):
        return name
    return _with_room(txn, _lend(txn, quota, spare // settings.stripes), worker) or name


def counts_beside(txn: Transaction, tenant: str, size: int) -> bool:
    """Whether the next start is counted on the concurrency quota's row, which its claim writes anyway.

    That row takes a minute's first few starts. This then moves them to the rate quota's own row, which takes the rest.
    """
    beside, rate = pools.load(txn, tenant, CONCURRENCY_QUOTA), pools.load(txn, tenant, RATE_QUOTA)
    counted = _counted(beside, txn.now)
    quiet = not (counted == 0 or rate.used(txn.now) or rate.waiting or LENT in beside.holders)
    if quiet and (counted or 0) < min(size // 2, txn.engine.settings.striped_from):
        return True
    move_count(txn, tenant)
    return False


def move_count(txn: Transaction, tenant: str) -> None:
    """Moves the starts that the concurrency quota's row has counted to the rate quota's own row."""
    beside = pools.load(txn, tenant, CONCURRENCY_QUOTA)
    if counted := _counted(beside, txn.now):
        pools.save(txn, beside.but(starts=0))
        pools.take(txn, pools.load(txn, tenant, RATE_QUOTA), "", counted)


def count_beside(txn: Transaction, tenant: str) -> None:
    """Counts a start, where `counts_beside` has said to."""
    beside = pools.load(txn, tenant, CONCURRENCY_QUOTA)
    counted = _counted(beside, txn.now) or 0
    minute = beside.minute if counted else txn.now.replace(second=0, microsecond=0)
    pools.save(txn, beside.but(minute=minute, starts=counted + 1))


def rate_quota(source: pools.Source, tenant: str, now: datetime) -> Pool:
    """Returns the rate quota with all of this minute's starts, wherever they were counted."""
    source.fetch(Pool.key_of(tenant, name) for name in (RATE_QUOTA, CONCURRENCY_QUOTA))
    rate = whole(source, pools.load(source, tenant, RATE_QUOTA))
    beside = _counted(pools.load(source, tenant, CONCURRENCY_QUOTA), now) or 0
    return rate.but(minute=now.replace(second=0, microsecond=0), starts=rate.used(now) + beside)


def _counted(beside: Pool, now: datetime) -> int | None:
    """Returns None if the row has counted nothing in this minute, and 0 if its count has been moved."""
    return beside.starts if beside.minute and counts_now(beside.minute, now) else None


def _minute(quota: Pool) -> datetime | None:
    return quota.minute if quota.name == RATE_QUOTA else None


def whole(source: pools.Source, quota: Pool) -> Pool:
    """Returns a pool as it would be with nothing lent."""
    if LENT not in quota.holders or quota.kind != "quota":
        return quota
    stripes = _stripes(source, quota)
    holders = {run_id: units for pool in (quota, *stripes) for run_id, units in pool.holders.items() if run_id != LENT}
    unused = sum(stripe.size for stripe in stripes if stripe.minute and stripe.minute == quota.minute)
    return quota.but(holders=holders, starts=max(quota.starts - unused, 0))


def _with_room(txn: Transaction, quota: Pool, worker: str) -> str | None:
    if quota.name == RATE_QUOTA and not quota.used(txn.now):
        # What it lent was for an earlier minute.
        return None
    # One round of a worker's claims shares a stripe. After a conflict, the next round tries another.
    first, count = zlib.crc32(f"{worker} {txn.now}".encode()), txn.engine.settings.stripes
    numbers = [(first + step) % count for step in range(min(TRIED, count))]
    txn.fetch(_keys(quota, numbers))
    # One at a time, since reading a stripe that another step has staged would join the two in one commit.
    for number in numbers:
        (stripe,) = _stripes(txn, quota, [number])
        if stripe.minute == _minute(quota) and len(stripe.holders) < stripe.size:
            return stripe.name
    return None


def _lend(txn: Transaction, quota: Pool, share: int) -> Pool:
    count = txn.engine.settings.stripes
    for stripe in _stripes(txn, quota, range(count)):
        had = stripe.size if LENT in quota.holders and stripe.minute == _minute(quota) else len(stripe.holders)
        pools.save(txn, stripe.but(size=had + share, minute=_minute(quota)))
    if quota.name == RATE_QUOTA:
        quota = quota.but(starts=quota.starts + share * count, holders={LENT: 0})
    else:
        lent = sum(stripe.size for stripe in _stripes(txn, quota))
        quota = quota.but(holders={**quota.holders, LENT: lent})
    pools.save(txn, quota)
    return quota


def _take_back(txn: Transaction, quota: Pool) -> Pool:
    taken_back = whole(txn, quota)
    for stripe in _stripes(txn, quota):
        if stripe.size or stripe.holders:
            pools.save(txn, stripe.but(size=0, holders={}))
    pools.save(txn, taken_back, freed=True)
    return pools.load(txn, quota.tenant, quota.name)


def _keys(quota: Pool, numbers: Iterable[int]) -> list[Key]:
    return [Pool.key_of(quota.tenant, stripe_name(quota.name, number)) for number in numbers]


def _stripes(source: pools.Source, quota: Pool, numbers: Sequence[int] = range(MAX_STRIPES)) -> list[Stripe]:
    source.fetch(_keys(quota, numbers))
    return [cast(Stripe, pools.load(source, quota.tenant, stripe_name(quota.name, number))) for number in numbers]
