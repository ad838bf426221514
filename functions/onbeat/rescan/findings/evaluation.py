"""One image's findings under a set of inputs, and the choice of how much of that to work out again."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from onbeat.rescan.findings.queries import place, unwaived
from onbeat.rescan.formats import SEVERITIES, Identity, Package, Sbom
from onbeat.rescan.inputs.advisories import Library
from onbeat.rescan.inputs.index import keyed
from onbeat.rescan.inputs.policies import rules_at
from onbeat.rescan.inputs.reachability import reachability_of
from onbeat.rescan.inputs.statements import statements_by_id
from onbeat.rescan.inputs.waivers import covers_artifact, open_waivers, state_at
from onbeat.rescan.matching import Match, Unjudged, match_package, purl_selects, vex_status
from onbeat.rescan.storage.cas import Cas, pointer_of
from onbeat.rescan.storage.state import RULES, Record

_HIGHEST_SCORES = {"low": 3.9, "medium": 6.9, "high": 8.9, "critical": 10.0}
_MAX_MEMO = 50_000
_EFFECTS = ("suppress", "downgrade", "defer")
_FULL = {"layers": "its layers changed", "sbom": "its SBOM changed", "facts": "its runtime facts changed"}
_DELTA = ("advisories", "vex", "policy", "exceptions", "aliases")

# By package and the version of what is said of it. Images share most of their packages.
_memo: dict[tuple[Package, str], tuple[tuple[Match, ...], tuple[Unjudged, ...]]] = {}


class Plan(NamedTuple):
    decision: str  # skip, delta or full
    reason: str
    pointers: Record
    sbom: Sbom
    # By purl, for the packages that any advisory names: the version of what is said of it.
    basis: dict[str, str]


def decide(before: Record | None, pointers: Record) -> tuple[str, str]:
    if before is None:
        return "full", "it has not been evaluated"
    for name, reason in _FULL.items():
        if before[name] != pointers[name]:
            return "full", reason
    if changed := [name for name in _DELTA if before.get(name) != pointers.get(name)]:
        return "delta", f"its {' and '.join(changed)} changed"
    return "skip", "nothing that it was evaluated with has changed"


class Evaluator:
    def __init__(self, cas: Cas, inputs: Record, now: datetime) -> None:
        self._cas, self._inputs = cas, inputs
        self._policy: str | None = (inputs.get("policy") or {}).get("pointer")
        self._library = Library(cas, inputs.get("advisories"))
        self._statements = statements_by_id(cas, inputs.get("vex"))
        self.rules = rules_at(cas, self._policy)
        # By their dates, whatever state has been stored for them.
        self._waivers = [each for each in open_waivers(cas, inputs) if state_at(each, now) in ("active", "expiring")]
        self._waivers_of = defaultdict(list)
        for waiver in self._waivers:
            self._waivers_of[waiver["advisory"].upper()].append(waiver)

    def plan(self, artifact: Record, last: Record | None = None) -> Plan:
        sbom, basis = Sbom.from_json(self._cas.get(artifact["sbom"])), {}
        for package in sbom.packages:
            if version := "".join(map(self._library.version_of, keyed(package)[1])):
                basis[package.purl] = f"{RULES}{version}"
        waivers = [each for each in self._waivers if covers_artifact(each["scope"]["artifact"], artifact["name"])]
        pointers = {
            "sbom": artifact["sbom"],
            "layers": artifact["layers"],
            "facts": pointer_of([artifact["facts"], artifact["drifted"]]),
            "advisories": pointer_of(basis),
            "vex": self._inputs.get("vex"),
            "policy": self._policy,
            "exceptions": pointer_of(waivers) if waivers else None,
        }
        if pointers["vex"] and artifact.get("aliases"):
            pointers["aliases"] = pointer_of(artifact["aliases"])
        before = last["pointers"] if last and last["born"] == artifact["born"] else None
        return Plan(*decide(before, pointers), pointers, sbom, basis)

    def evaluate(self, artifact: Record, plan: Plan, last: Record | None = None) -> Record:
        """`findings`, `unjudged` and their `basis`. A delta matches again only the packages whose basis has changed."""
        same: set[str] = set()
        findings, unjudged = [], []
        if last and plan.decision == "delta":
            same = {purl for purl, version in plan.basis.items() if last["basis"].get(purl) == version}
            findings = [unwaived(each) for each in last["findings"] if each["purl"] in same]
            unjudged = [each for each in last["unjudged"] if each["purl"] in same]
        packages = {package.purl: package for package in plan.sbom.packages if package.purl in plan.basis}
        facts = self._cas.get(artifact["facts"]) if artifact["facts"] else {}
        for purl in packages.keys() - same:
            matches, doubts = self._match(packages[purl], plan.basis[purl])
            findings += [_finding(artifact, packages[purl], match, facts.get(purl)) for match in matches]
            unjudged += [{"purl": purl, "advisory": doubt.advisory, "reason": doubt.reason} for doubt in doubts]
        identity = plan.sbom.identity(artifact["name"], artifact.get("aliases", ()))
        judged = [self.judge(finding, identity, packages[finding["purl"]]) for finding in findings]
        return {"findings": sorted(judged, key=place), "unjudged": sorted(unjudged, key=place), "basis": plan.basis}

    def judge(self, finding: Record, identity: Identity, package: Package) -> Record:
        """Lays VEX, the policy and any waiver over what was matched."""
        ids = [name.upper() for name in (finding["advisory"], *finding["aliases"])]
        statements = {statement for name in ids for statement in self._statements.get(name, ())}
        status = vex_status(statements, identity, package, ids) if statements else ""
        finding = finding | {"vex": status or None}
        finding["verdict"], finding["rule"] = self.rules.verdict(finding)
        waivers = [
            waiver
            for name in ids
            for waiver in self._waivers_of.get(name, ())
            if covers_artifact(waiver["scope"]["artifact"], identity.name)
            and (not waiver["scope"]["purl"] or purl_selects(waiver["scope"]["purl"], package))
        ]
        if not waivers:
            return finding
        return self._waived(finding, max(waivers, key=_strength))

    def _waived(self, finding: Record, waiver: Record) -> Record:
        without = {name: finding[name] for name in ("severity", "score", "verdict", "rule")}
        finding["exception"] = {name: waiver[name] for name in ("id", "effect", "expires_at")} | {"without": without}
        if waiver["effect"] == "suppress":
            finding["verdict"] = "pass"
        elif waiver["effect"] == "defer":
            finding["verdict"] = "warn" if finding["verdict"] == "block" else finding["verdict"]
        elif finding["severity"] == "unknown" or _rank(finding["severity"]) > _rank(waiver["severity"]):
            # A policy that goes by score must still see one.
            score = finding["score"] and min(finding["score"], _HIGHEST_SCORES.get(waiver["severity"], 0.0))
            finding |= {"severity": waiver["severity"], "score": score}
            finding["verdict"], finding["rule"] = self.rules.verdict(finding)
        return finding

    def _match(self, package: Package, version: str) -> tuple[tuple[Match, ...], tuple[Unjudged, ...]]:
        package, keys = keyed(package)
        if (known := _memo.get((package, version))) is None:
            if len(_memo) >= _MAX_MEMO:
                _memo.clear()
            known = _memo[package, version] = match_package(package, self._library.about(keys))
        return known


def _rank(severity: str) -> int:
    return SEVERITIES.index(severity)


def _strength(waiver: Record) -> tuple[int, str, str]:
    return -_EFFECTS.index(waiver["effect"]), waiver["expires_at"], waiver["id"]


def _finding(artifact: Record, package: Package, match: Match, fact: Record | None) -> Record:
    return {
        "artifact": artifact["name"],
        "purl": package.purl,
        "ecosystem": package.ecosystem,
        "package": package.name,
        "version": package.version,
        "advisory": match.advisory,
        "aliases": list(match.aliases),
        "summary": match.summary,
        "severity": match.severity,
        "score": match.score,
        "fixed_in": match.fixed_in or None,
        "reachability": reachability_of(fact, match.symbols),
        "drifted": artifact["drifted"],
        "exception": None,
    }
