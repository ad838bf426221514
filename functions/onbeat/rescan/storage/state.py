"""Where the plugin keeps things, and the change log that ties its parts together.

Whatever changes an input appends to the log in the same commit, and that commit's event wakes the planner.
"""

import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar

from onbeat.rescan.models import Settings
from onbeat.sdk import Context, NotFound, Store, Transaction

Record = dict[str, Any]
T = TypeVar("T")

SOURCE = "onbeat.rescan"
INPUT_CHANGED = "rescan.input.changed"
INDEX_GREW = "rescan.index.grew"
LEDGER_GREW = "rescan.ledger.grew"
DAY_BEGAN = "rescan.day.began"

# The change log's end: `seq`, and an `epoch` that tells this log from that of a deleted tenant of the same name.
# `rules` are those under which it began.
HEAD = "rescan/head"
# Pointers to the `advisories`, `vex`, `exceptions` and `policy` that every image is evaluated with.
INPUTS = "rescan/inputs"
# Up to where in the log every change has been evaluated.
PLANNED = "rescan/planned"
SNAPSHOT = "rescan/snapshot"
LEDGER_HEAD = "rescan/ledger"
CHECKPOINT = "rescan/checkpoint"
BREACH = "rescan/breach"
SETTINGS = "rescan/settings"
ACTIVATION = "rescan/activation"
# How far the stored images have been brought up to `RULES`.
UPGRADE = "rescan/upgrade"
OSV_CURSOR = "rescan/osv-cursor"

ARTIFACTS = "rescan-artifacts/"
CHANGES = "rescan-changes/"
EVALUATIONS = "rescan-evaluations/"
EXCEPTIONS = "rescan-exceptions/"
FINDINGS = "rescan-findings/"
GRAPHS = "rescan-graphs/"
LEDGER = "rescan-ledger/"
POLICIES = "rescan-policies/"
POLICY_VERSIONS = "rescan-policy-versions/"
POLICY_RUNS = "rescan-policy-runs/"
# What shards leave for the job that follows them.
PARTS = "rescan-parts/"
PARTS_KEPT = "7d"

COMPACT_EVERY = 100
# It is raised when the same SBOM and advisories would give other findings, so that every image is evaluated again.
RULES = 2


def stamp(moment: datetime) -> str:
    """RFC 3339 of one width, so that instants compare as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_since(ctx: Context, moment: str) -> float:
    return max((ctx.now() - datetime.fromisoformat(moment)).total_seconds(), 0.0)


def numbered(prefix: str, number: int) -> str:
    return f"{prefix}{number:012}"


def chunks(items: list[T], size: int) -> Iterator[list[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))


def named(source: Store | Transaction, prefix: str, names: Iterable[str]) -> dict[str, Record]:
    """The records that exist, by name."""
    found = source.get_many([prefix + name for name in names])
    return {key.removeprefix(prefix): record for key, record in found.items()}


def require(source: Store | Transaction, prefix: str, name: str, noun: str) -> Record:
    record: Record | None = source.get(prefix + name) if name.isprintable() and len(name.encode()) < 512 else None
    if record is None:
        raise NotFound(f"There is no {noun} {name[:256]}")
    return record


def settings_of(ctx: Context) -> Settings:
    return Settings.model_validate(ctx.store.get(SETTINGS, {}))


def log_change(txn: Transaction, cause: str, **change: Any) -> int:
    """Says what to evaluate again: an `artifact`, the holders of packed package `keys`, or of advisories' `ids`.

    Returns the entry's number.
    """
    head = txn.get(HEAD) or {"epoch": secrets.token_hex(8), "seq": 0, "rules": RULES}
    seq: int = head["seq"] + 1
    txn.put(HEAD, head | {"seq": seq})
    txn.put(numbered(CHANGES, seq), {"seq": seq, "cause": cause, **change})
    txn.publish(INPUT_CHANGED, {"cause": cause, "seq": seq}, source=SOURCE)
    if seq % COMPACT_EVERY == 0:
        txn.publish(INDEX_GREW, {"seq": seq}, source=SOURCE)
    return seq


def changes_between(store: Store, after: int, last: int) -> list[Record]:
    found: list[Record] = []
    for numbers in chunks(list(range(after + 1, last + 1)), 500):
        found += store.get_many(numbered(CHANGES, seq) for seq in numbers).values()
    return sorted(found, key=lambda change: change["seq"])
