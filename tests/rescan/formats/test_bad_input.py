import copy
import gzip
import json
import random
import re
import struct
import zipfile

import pytest

from onbeat.rescan.formats import documents, inventory, read_advisories, read_sbom, read_vex
from onbeat.rescan.matching import match_package, vex_status
from onbeat.sdk import Invalid, TooLarge, Unreadable
from tests.rescan import samples
from tests.rescan.samples import OSV, cyclonedx, encoded, entry, library, openvex, record, statement, zipped

BOM = b'<bom xmlns="http://cyclonedx.org/schema/bom/1.5">'
LINE = json.dumps(OSV).encode() + b"\n"
DOCUMENTS = {
    "cyclonedx": (read_sbom, encoded(samples.TRIVY_CYCLONEDX)),
    "spdx": (read_sbom, encoded(samples.SPDX)),
    "osv": (read_advisories, encoded(OSV)),
    "vex": (read_vex, encoded(samples.VEX)),
}
TEXTS = {**DOCUMENTS, "xml": (read_sbom, samples.SYFT_XML), "lines": (read_advisories, LINE * 2)}
FILES = {
    **TEXTS,
    "gzip": (read_sbom, gzip.compress(samples.SYFT_XML, mtime=0)),
    "zip": (read_advisories, zipped({"a.json": LINE, "b.json": LINE})),
}
REFUSALS = [
    (read_sbom, b" \n", Unreadable, "body: is empty"),
    (read_sbom, b"name,version", Unreadable, "is neither JSON nor XML at line 1"),
    (read_sbom, b'{\n "a": [1,', Unreadable, "is truncated: the JSON stops at line 2, column 9"),
    (read_sbom, b'{\n "a" 1}', Unreadable, "is not JSON: expected `:` at line 2, column 6"),
    (read_sbom, b'{\n "\xe9": 1}', Unreadable, "is not UTF-8 text at line 2, column 3"),
    (read_sbom, b"[" * 100_000, TooLarge, "is nested more than 200 deep at line 1"),
    (read_sbom, encoded(OSV), Invalid, "send CycloneDX 1.2 to 1.7"),
    (read_sbom, encoded(cyclonedx(specVersion="2.0")), Invalid, "specVersion: is '2.0'"),
    (read_sbom, encoded({"spdxVersion": "SPDX-3.0"}), Invalid, "spdxVersion: is 'SPDX-3.0'"),
    (read_sbom, encoded(cyclonedx({"components": [{"purl": 1}]})), Invalid, "components[0].components[0].purl: must"),
    (read_sbom, b"<html/>", Invalid, "root is 'html'"),
    (read_sbom, b"\n" + BOM + b"\n<components>", Unreadable, "is truncated: the XML stops at line 3, column 13"),
    (read_sbom, BOM + b"\n</a>", Unreadable, "mismatched tag at line 2, column 3"),
    (read_sbom, b'<!DOCTYPE bom [<!ENTITY a "b">]>' + BOM + b"&a;</bom>", Unreadable, "has a DTD at line 1"),
    (read_sbom, '<!DOCTYPE a SYSTEM "a.dtd"><a/>'.encode("utf-16"), Unreadable, "has a DTD at line 1"),
    (read_sbom, BOM + b"<a>" * 300, TooLarge, "is nested more than 200 deep at line 1"),
    (read_sbom, BOM + b"<a/>" * 1_000_000, TooLarge, "has more than 1000000 elements"),
    (read_sbom, FILES["gzip"][1][:50], Unreadable, "its gzip stream stops at byte 50"),
    (read_sbom, FILES["zip"][1], Unreadable, "is a zip"),
    (read_advisories, LINE * 2 + b'{"id"', Unreadable, "is truncated: the JSON stops at line 3, column 5"),
    (read_advisories, LINE + b"\n{}", Invalid, "record 2 (line 3), id: is required"),
    (read_advisories, encoded(samples.SPDX), Invalid, "id: is required in an OSV record"),
    (read_advisories, encoded(record(id="A\nB")), Invalid, "id: must be at most 200 bytes, without control"),
    (read_advisories, encoded(record(modified="today")), Invalid, "modified: must be a time"),
    (read_advisories, encoded(record(entry("npm", ""))), Invalid, "affected[0].package.name: is required"),
    (read_advisories, encoded(record(entry("npm", "a", "fix=1"))), Invalid, "affected[0].ranges[0].events[0]: must"),
    (read_advisories, zipped({"a.json": encoded([OSV, 3])}), Invalid, "zip member 'a.json', record 2: must be"),
    (read_advisories, zipped({"a.json": b"{"}), Unreadable, "zip member 'a.json': is truncated"),
    (read_advisories, zipped({"a.json": LINE}, zipfile.ZIP_BZIP2), Unreadable, "a method other than deflate"),
    (read_advisories, zipped({"a.txt": LINE}), Unreadable, "without any .json"),
    (read_advisories, FILES["zip"][1][:-30], Unreadable, "is a truncated or damaged zip"),
    (read_vex, encoded(OSV), Invalid, "is not OpenVEX"),
    (read_vex, encoded(openvex(statement("a", status="fine"))), Invalid, "statements[0].status: must be one of"),
    (read_vex, encoded(openvex(statement("a", products=[]))), Invalid, "statements[0].products: is required"),
    (read_vex, encoded(openvex(statement("pkg:x"))), Invalid, "statements[0].products[0]: has a malformed purl"),
    (read_vex, encoded(openvex(statement("a"), timestamp=None)), Invalid, "statements[0].timestamp: is required"),
]


@pytest.mark.parametrize(("read", "data", "error", "message"), REFUSALS, ids=[case[3] for case in REFUSALS])
def test_a_bad_file_is_refused_with_its_cause_and_position(read, data, error, message):
    with pytest.raises(error, match=re.escape(message)):
        read(data)


@pytest.mark.parametrize("name", TEXTS)
def test_encodings_and_gzip_do_not_change_what_is_read(name):
    read, data = TEXTS[name]
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        saved = ("\n" + data.decode()).replace("\n", "\r\n").encode(encoding)
        assert read(saved) == read(gzip.compress(saved)) == read(data)


def test_a_gzip_that_expands_past_the_limit_is_refused():
    with pytest.raises(TooLarge, match="expands past the limit of 67108864 bytes"):
        read_sbom(gzip.compress(b" " * 2**20) * 1000)


def declaring(size):
    data = bytearray(zipped({"a.json": LINE}))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, size)
    return bytes(data)


def test_a_zip_is_refused_by_its_declared_size_and_never_read_past_it():
    with pytest.raises(TooLarge, match="body: expands to 1073741824 bytes"):
        read_advisories(declaring(2**30))
    with pytest.raises(TooLarge, match=r"'a\.json': expands to 134217728 bytes"):
        read_advisories(declaring(2**27))
    with pytest.raises(Unreadable, match=r"'a\.json': is damaged"):
        read_advisories(declaring(10))


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [(documents, "MAX_MEMBERS", "zip"), (inventory, "MAX_PACKAGES", "spdx"), (inventory, "MAX_EDGES", "cyclonedx")],
)
def test_counts_are_limited(monkeypatch, module, limit, name):
    monkeypatch.setattr(module, limit, 1)
    read, data = FILES[name]
    with pytest.raises(TooLarge, match="more than 1 "):
        read(data)


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"lines"}))
def test_a_file_cut_anywhere_is_refused(name):
    read, data = FILES[name]
    for length in range(0, len(data), 7):
        with pytest.raises(Unreadable):
            read(data[:length])


def is_accepted(read, data):
    """Whatever is accepted must also be fit to store and to match."""
    try:
        value = read(data)
    except (Unreadable, Invalid, TooLarge) as error:
        assert str(error).isprintable()  # noqa: PT017
        return False
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    inputs = {**SOUND, read: value}
    for held in inputs[read_sbom].packages:
        match_package(held, inputs[read_advisories])
        vex_status(inputs[read_vex], inputs[read_sbom].identity("web"), held, ["CVE-2026-1"])
    return True


SOUND = {read: read(data) for read, data in (DOCUMENTS[name] for name in ("cyclonedx", "osv", "vex"))}
ODD = [None, True, -1, 1e300, 10**30, "", "\0", "\ud800", "²", "9" * 5000, [], [[]], [None], {}, {"a": []}]
ODD += ["pkg:", "pkg:npm/@", "pkg:a/b?c", "pkg:rpm/%ff@:", "pkg://[/x", "0001-01-01T00:00:00+09:00", "CVSS:4.0/", "a/b"]


@pytest.mark.parametrize("name", FILES)
def test_mangled_bytes_raise_only_the_three_errors(name):
    read, data = FILES[name]
    chance, outcomes = random.Random(name), set()
    for _ in range(400):
        mangled, at = bytearray(data), chance.randrange(len(data))
        mangled[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.choice([chance.randbytes(1), b"0", b"%", b""])
        outcomes.add(is_accepted(read, bytes(mangled)))
    assert outcomes == {True, False}


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.parametrize("name", DOCUMENTS)
def test_odd_values_in_any_field_raise_only_the_three_errors(name):
    read, data = DOCUMENTS[name]
    document, outcomes = json.loads(data), set()
    for holder, key in list(slots(document)):
        sound = holder[key]
        for odd in ODD:
            holder[key] = copy.deepcopy(odd)
            outcomes.add(is_accepted(read, json.dumps(document).encode()))
        holder[key] = sound
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "path", ["npm", "pypi", "maven", "golang", "gem", "nuget", "composer", "deb/debian", "apk/alpine", "rpm/rocky"]
)
def test_any_version_text_is_judged_or_reported(path):
    chance = random.Random(path)
    pieces = ["0", "1", "10", "01", ".", ".", "-", "_", "~", "^", "+", ":", "a", "rc", "p", "-r1", "v", "²"]
    versions = ["1" + "".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(60)]
    sbom = read_sbom(encoded(cyclonedx(*(library(f"pkg:{path}/a", version=version) for version in versions))))
    ecosystem = sbom.packages[0].ecosystem
    entries = [entry(ecosystem, "a", f"introduced=0 fixed={version}") for version in versions[:25]]
    advisories = read_advisories(encoded([record(each, id=f"A-{index}") for index, each in enumerate(entries)]))
    results = [match_package(held, advisories) for held in sbom.packages]
    assert any(matches for matches, _ in results)
    assert all(match.fixed_in in versions for matches, _ in results for match in matches)
