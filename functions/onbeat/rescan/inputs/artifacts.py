"""Images: their SBOMs, what was seen of them at run time, and their removal."""

from onbeat.rescan.formats import Sbom
from onbeat.rescan.inputs.reachability import Signals, join
from onbeat.rescan.matching import keys_of_purl
from onbeat.rescan.models import RuntimeFacts
from onbeat.rescan.storage.cas import Cas, pointer_of
from onbeat.rescan.storage.state import ARTIFACTS, INPUTS, Record, log_change, require, stamp
from onbeat.sdk import Conflict, Context, Invalid, Transaction

MAX_SYMBOLS = 200_000


def put_sbom(ctx: Context, name: str, sbom: Sbom, replacing: str | None = None) -> Record:
    """The same SBOM again changes nothing. With `replacing`, it is stored only in place of the one at that pointer."""
    cas = Cas(ctx)
    # Its aliases are kept apart, since a serial number is new each time that the same SBOM is made.
    pointer, aliases = cas.put(sbom[:-1]), list(sbom.aliases)

    def step(txn: Transaction) -> Record:
        old: Record = txn.get(ARTIFACTS + name, {})
        if old.get("sbom") == pointer:
            if old.get("aliases", []) != aliases:
                txn.put(ARTIFACTS + name, old := old | {"aliases": aliases})
                if txn.get(INPUTS, {}).get("vex"):
                    log_change(txn, "aliases", artifact=name)
            return old
        if replacing and old.get("sbom") != replacing:
            return old
        number = log_change(txn, "sbom", artifact=name, sbom=pointer, replaces=old.get("number"))
        artifact = {
            "name": name,
            "number": number,
            # Tells it from an artifact of this name that was removed.
            "born": old.get("born", number),
            "sbom": pointer,
            "layers": pointer_of(sbom.layers),
            "format": sbom.format,
            "packages": len(sbom.packages),
            "doubts": sbom.doubts,
            "aliases": aliases,
            "digest": sbom.digest or None,
            "running_digest": old.get("running_digest"),
            "uploaded_at": old["uploaded_at"] if replacing else stamp(ctx.now()),
        }
        signals: Signals = cas.get(old["signals"]) if old.get("signals") else {}
        if not replacing and (not sbom.digest or sbom.digest not in (old.get("digest"), old.get("running_digest"))):
            signals = _calls_only(signals)
        txn.put(ARTIFACTS + name, artifact := _joined(cas, artifact, sbom, signals)[0])
        return artifact

    return ctx.store.transact(step)


def remove(ctx: Context, name: str) -> None:
    def step(txn: Transaction) -> None:
        old = require(txn, ARTIFACTS, name, "artifact")
        txn.delete(ARTIFACTS + name)
        log_change(txn, "removal", artifact=name, replaces=old["number"])

    ctx.store.transact(step)


def add_signals(ctx: Context, report: RuntimeFacts) -> Record:
    """Only whether a symbol was called is kept, so a report of more of the same evaluates nothing."""
    for position, event in enumerate(report.events):
        check_purl(event.purl, f"events[{position}].purl")
    cas = Cas(ctx)

    def step(txn: Transaction) -> Record:
        old = require(txn, ARTIFACTS, report.artifact, "artifact")
        signals: Signals = cas.get(old["signals"]) if old["signals"] else {}
        running = report.digest or old["running_digest"]
        # Reports that name no digest are of the build that was last known to run, or else of the SBOM's.
        if report.digest and report.digest != (old["running_digest"] or old["digest"] or report.digest):
            signals = _calls_only(signals)
        for event in report.events:
            symbols = signals.setdefault(event.purl, {})
            symbols[event.symbol] = symbols.get(event.symbol, False) or event.hit_count > 0
        if sum(map(len, signals.values())) > MAX_SYMBOLS:
            raise Conflict(f"An artifact may have signals for at most {MAX_SYMBOLS} symbols")
        sbom = Sbom.from_json(cas.get(old["sbom"]))
        artifact, strangers = _joined(cas, old | {"running_digest": running}, sbom, signals)
        if artifact != old:
            txn.put(ARTIFACTS + report.artifact, artifact)
        if (artifact["facts"], artifact["drifted"]) != (old["facts"], old["drifted"]):
            log_change(txn, "signals", artifact=report.artifact)
        unmatched = sorted({event.purl for event in report.events}.intersection(strangers))
        counts = {"events": len(report.events), "unmatched": unmatched[:100]}
        return {"artifact": report.artifact, "drifted": artifact["drifted"], **counts}

    return ctx.store.transact(step)


def check_purl(purl: str, field: str) -> None:
    try:
        keys_of_purl(purl)
    except Invalid as error:
        raise Invalid(field, error.faults[0].message) from None


def _calls_only(signals: Signals) -> Signals:
    """For a new build, which may call what the last one did not."""
    kept = {purl: {symbol: True for symbol, hit in symbols.items() if hit} for purl, symbols in signals.items()}
    return {purl: symbols for purl, symbols in kept.items() if symbols}


def _joined(cas: Cas, artifact: Record, sbom: Sbom, signals: Signals) -> tuple[Record, list[str]]:
    drifted = bool(sbom.digest) and artifact["running_digest"] not in (None, sbom.digest)
    facts, strangers = join(sbom, signals, drifted=drifted) if signals else ({}, [])
    pointers = {"signals": cas.put(signals) if signals else None, "facts": cas.put(facts) if facts else None}
    return artifact | pointers | {"drifted": drifted}, strangers
