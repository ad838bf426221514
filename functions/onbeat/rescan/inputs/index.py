"""The impact index: which images hold a package.

It is a snapshot in blobs, and the uploads and removals that the change log has had since. An image's number in the
bitmaps is that of its upload's log entry. No number is used twice, so a removed image cannot come back.
"""

import base64
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from pyroaring import BitMap

from onbeat.rescan.formats import Package, Sbom
from onbeat.rescan.matching import package_keys
from onbeat.rescan.storage.cas import Cas, bucket_of
from onbeat.rescan.storage.state import CHANGES, HEAD, PLANNED, SNAPSHOT, Record, changes_between, numbered
from onbeat.sdk import Context, JobContext, Unavailable

_BUCKETS = 64
_NO_SNAPSHOT: Record = {"seq": 0, "manifest": None, "trimmed": 0}
_MAX_TAILS = 32

# By epoch: the snapshot's number, and the log's entries after it that this process has read.
_tails: dict[str, tuple[int, list[Record]]] = {}


@lru_cache(65_536)
def keyed(package: Package) -> tuple[Package, tuple[str, ...]]:
    """The package as images share it, and its keys."""
    return package.without_layer(), package_keys(package)


class _Postings(defaultdict[str, defaultdict[Package, BitMap]]):
    """By key and package, the images that hold it."""

    def __init__(self) -> None:
        super().__init__(lambda: defaultdict(BitMap))

    def add(self, number: int, sbom: Sbom) -> None:
        for package, keys in map(keyed, sbom.packages):
            for key in keys:
                self[key][package].add(number)

    def read(self, cas: Cas, upload: Record) -> None:
        self.add(upload["seq"], Sbom.from_json(cas.get(upload["sbom"])))


class _Recent:
    """The uploads since the snapshot. A process reads each at most once, and none that it took in itself."""

    def __init__(self) -> None:
        self._lock, self._snapshot = threading.Lock(), 0
        self._read, self._postings = BitMap(), _Postings()

    def add(self, snapshot: int, number: int, sbom: Sbom) -> None:
        with self._lock:
            self._forget_until(snapshot)
            if number > self._snapshot and number not in self._read:
                self._postings.add(number, sbom)
                self._read.add(number)

    def _forget_until(self, snapshot: int) -> None:
        if snapshot <= self._snapshot:
            return
        self._snapshot, old, self._postings = snapshot, self._postings, _Postings()
        self._read.remove_range(0, snapshot + 1)
        for key, packages in old.items() if self._read else ():
            for package, images in packages.items():
                if images.max() > snapshot:
                    self._postings[key][package] = images & self._read

    def images(
        self, cas: Cas, snapshot: int, uploads: dict[int, Record], keys: set[str]
    ) -> defaultdict[Package, BitMap]:
        numbers = BitMap(uploads)
        found: defaultdict[Package, BitMap] = defaultdict(BitMap)
        with self._lock:
            self._forget_until(snapshot)
            for number in numbers - self._read if keys else ():
                self._postings.read(cas, uploads[number])
                self._read.add(number)
            for key in keys:
                for package, images in self._postings.get(key, {}).items():
                    found[package] |= images & numbers
        return found


@lru_cache(_MAX_TAILS)
def _recent_of(epoch: str | None) -> _Recent:
    return _Recent()


def note_upload(ctx: Context, number: int, sbom: Sbom) -> None:
    """Spares this process's next query the reading of an SBOM that it has just stored."""
    found = ctx.store.get_many([HEAD, SNAPSHOT])
    _recent_of(found[HEAD]["epoch"]).add(found.get(SNAPSHOT, _NO_SNAPSHOT)["seq"], number, sbom)


def _bitmap(text: str) -> BitMap:
    return BitMap.deserialize(base64.b64decode(text))


class Index:
    def __init__(self, ctx: Context) -> None:
        self._cas = Cas(ctx)
        found = ctx.store.get_many([HEAD, SNAPSHOT])
        self.snapshot: Record = found.get(SNAPSHOT, _NO_SNAPSHOT)
        pointer = self.snapshot["manifest"]
        self._manifest: Record = self._cas.shared(pointer) if pointer else {"names": {}, "buckets": {}}
        tail = _tail(ctx, found[HEAD], self.snapshot["seq"]) if HEAD in found else []
        self._recent = _recent_of(found.get(HEAD, {}).get("epoch"))
        self.seq: int = self.snapshot["seq"] + len(tail)
        self._gone = BitMap(change["replaces"] for change in tail if change.get("replaces"))
        self._added = {each["seq"]: each for each in tail if each.get("sbom") and each["seq"] not in self._gone}

    def __len__(self) -> int:
        names = self._manifest["names"]
        return len(names) - sum(str(number) in names for number in self._gone) + len(self._added)

    def holders(self, keys: Iterable[str], wanted: Callable[[Package], object] = bool) -> dict[str, list[Package]]:
        """By artifact, the wanted packages that it holds under any of these keys."""
        keys = set(keys)
        images = self._recent.images(self._cas, self.snapshot["seq"], self._added, keys)
        for key in keys:
            for fields, bitmap in self._bucket(str(bucket_of(key, _BUCKETS))).get(key, ()):
                images[Package(*fields)] |= _bitmap(bitmap)
        found = defaultdict(list)
        for package in filter(wanted, sorted(images)):
            for number in images[package] - self._gone:
                found[self._name(number)].append(package)
        return dict(found)

    def write_snapshot(self, progress: Callable[[int, int], None]) -> str:
        fresh = _Postings()
        for done, upload in enumerate(self._added.values(), 1):
            fresh.read(self._cas, upload)
            progress(done, len(self._added))
        keys_in = defaultdict(list)
        for key in fresh:
            keys_in[str(bucket_of(key, _BUCKETS))].append(key)
        buckets = dict(self._manifest["buckets"])
        for bucket in {*keys_in, *(buckets if self._gone else ())}:
            old = self._cas.get(buckets[bucket]) if bucket in buckets else {}
            rows = {key: self._rows(old.get(key, ()), fresh.pop(key, {})) for key in sorted({*old, *keys_in[bucket]})}
            if (kept := {key: each for key, each in rows.items() if each}) != old:
                buckets[bucket] = self._cas.put(kept)
        names = {number: name for number, name in self._manifest["names"].items() if int(number) not in self._gone}
        names |= {str(number): change["artifact"] for number, change in self._added.items()}
        return self._cas.put({"names": names, "buckets": buckets})

    def _rows(self, old: Iterable[Any], images: dict[Package, BitMap]) -> list[Any]:
        for fields, bitmap in old:
            package = Package(*fields)
            images[package] = images.get(package, BitMap()) | (_bitmap(bitmap) - self._gone)
        return [[list(each), base64.b64encode(images[each].serialize()).decode()] for each in images if images[each]]

    def _bucket(self, number: str) -> Record:
        pointer = self._manifest["buckets"].get(number)
        return self._cas.shared(pointer) if pointer else {}

    def _name(self, number: int) -> str:
        return str(self._added[number]["artifact"] if number in self._added else self._manifest["names"][str(number)])


def _tail(ctx: Context, head: Record, after: int) -> list[Record]:
    start, known = _tails.get(head["epoch"], (after, []))
    known = known[after - start :] if start <= after else []
    tail = known + changes_between(ctx.store, after + len(known), head["seq"])
    if after + len(tail) < head["seq"]:
        raise Unavailable("The impact index was compacted twice while it was being read; try again")
    if len(_tails) >= _MAX_TAILS:
        _tails.clear()
    _tails[head["epoch"]] = after, tail
    return tail


def compact(ctx: JobContext) -> Record:
    """One job at a time does this, and its commit is fenced, so the snapshot only moves forward."""
    index = Index(ctx)
    old = index.snapshot
    manifest = index.write_snapshot(ctx.progress) if index.seq > old["seq"] else old["manifest"]
    # Readers of the old snapshot still need what came after it, and the planner what it has not yet seen.
    trimmed = max(min(old["seq"], ctx.store.get(PLANNED, 0)), old["trimmed"])
    ctx.store.delete_many(numbered(CHANGES, seq) for seq in range(old["trimmed"] + 1, trimmed + 1))
    if manifest:
        ctx.store.put(SNAPSHOT, {"seq": index.seq, "manifest": manifest, "trimmed": trimmed})
    return {"artifacts": len(index), "folded": index.seq - old["seq"], "snapshot": manifest}
