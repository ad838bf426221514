"""The backup's file: JSON lines under gzip, read and written one entry at a time."""

import base64
import gzip
import io
import itertools
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, BinaryIO
from unicodedata import normalize

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import from_json, to_json

from onbeat.cli.commands.backup.entries import BLOB_PREFIXES, Blob, Entry, Row, Secret
from onbeat.cli.output import Failure
from onbeat.model.errors import Invalid, TooLarge
from onbeat.model.record import FORMAT_VERSION, format_of
from onbeat.ports.secret_limits import check_names, check_value
from onbeat.ports.store import MAX_BODY_BYTES, MAX_KEY_BYTES, Change

PASSPHRASE = "ONBEAT_BACKUP_PASSPHRASE"
# Of the file's own layout. The rows have their own, `FORMAT_VERSION`.
VERSION = 1
MAX_LINE_BYTES = 4_000_000
# A blob is cut into lines of this many bytes, before base64.
PART_BYTES = 1_500_000

_OPENING = re.compile(rb'\{"onbeat_backup":(\d{1,9}),')
_BLOB_PATH = re.compile(r"(?:(?!\.\.?/)[A-Za-z0-9._-]{1,250}/)+")
_ROW, _CHANGE, _SECRET = TypeAdapter(Row), TypeAdapter(Change), TypeAdapter(Secret)


class Header(BaseModel):
    onbeat_backup: int = VERSION
    created_at: datetime
    source: str
    # Both are None in a backup without secrets. `check` is a token by which a wrong passphrase is known at once.
    salt: Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None = None
    check: str | None = None


def _cipher(passphrase: str, salt: str) -> Fernet:
    # About 32 MB and a third of a second for each guess.
    key = Scrypt(bytes.fromhex(salt), length=32, n=2**15, r=8, p=3).derive(os.fsencode(normalize("NFC", passphrase)))
    return Fernet(base64.urlsafe_b64encode(key))


def write(file: BinaryIO, source: str, entries: Iterable[Entry], passphrase: str | None) -> None:
    """Without a passphrase, `entries` must have no secrets."""
    header, cipher, counts = Header(created_at=datetime.now(UTC), source=source), None, Counter[str]()
    if passphrase:
        header.salt = os.urandom(16).hex()
        header.check = (cipher := _cipher(passphrase, header.salt)).encrypt(b"").decode()
    with io.BufferedWriter(gzip.GzipFile("", "wb", 3, file), 1 << 18) as lines:
        lines.write(to_json(header) + b"\n")
        for entry in entries:
            for line in _lines(entry, cipher):
                counts[line[0]] += 1
                lines.write(to_json(line) + b"\n")
        lines.write(to_json(["end", counts]) + b"\n")


def _lines(entry: Entry, cipher: Fernet | None) -> Iterator[tuple[str, object]]:
    if isinstance(entry, Blob):
        for start in range(0, len(entry.data), PART_BYTES):
            yield "part", base64.b64encode(entry.data[start : start + PART_BYTES]).decode()
        yield "blob", entry.path
    elif isinstance(entry, Secret):
        assert cipher is not None
        yield "secret", cipher.encrypt(to_json(entry)).decode()
    else:
        yield "item" if isinstance(entry, Row) else "change", entry


class Archive:
    """An open backup. Whatever is wrong with it raises `Failure`, at the latest when `entries` comes to its end."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._number = file, name, 0
        self._cipher: Fernet | None = None
        if file.read(2) != b"\x1f\x8b" or not (opening := _OPENING.match(first := next(self._lines(), b""))):
            raise Failure(f"{name} is not a backup that `onbeat backup` wrote.")
        if int(opening[1]) > VERSION:
            raise self._newer(f"layout {int(opening[1])}", VERSION)
        try:
            self.header = Header.model_validate_json(first)
        except ValueError:
            raise self._damaged("its header cannot be read") from None

    def unlock(self, passphrase: str | None) -> None:
        """Has `entries` yield the secrets, which it otherwise passes over."""
        if self.header.salt is None:
            return
        if not passphrase:
            raise Failure(f"{self._name} holds secrets. Set {PASSPHRASE}, or leave them out with --no-secrets.")
        self._cipher = _cipher(passphrase, self.header.salt)
        try:
            self._cipher.decrypt((self.header.check or "").encode())
        except InvalidToken:
            raise Failure(f"{PASSPHRASE} is not the passphrase that {self._name} was made with.") from None

    def entries(self) -> Iterator[Entry]:
        """Reads the file from its start. It may be called again."""
        counts, parts, ended = Counter[str](), bytearray(), False
        for line in itertools.islice(self._lines(), 1, None):
            try:
                kind, value = from_json(line)
                if ended or (kind == "end" and value != counts):
                    raise self._damaged("it does not hold what its last line lists")
                counts[kind], ended = counts[kind] + 1, kind == "end"
                entry = None if ended else self._entry(kind, value, parts)
            except (ValueError, TypeError, InvalidToken, Invalid, TooLarge):
                raise self._damaged(f"line {self._number} cannot be read") from None
            if entry:
                yield entry
        if not ended:
            raise self._cut()

    def _entry(self, kind: str, value: Any, parts: bytearray) -> Entry | None:
        """`parts` gathers the bytes of the next blob."""
        match kind:
            case "item":
                return self._checked(_ROW.validate_python(value))
            case "change":
                return _CHANGE.validate_python(value)
            case "part":
                parts += base64.b64decode(value, validate=True)
                return None
            case "blob" if _BLOB_PATH.fullmatch(value + "/") and value.startswith(BLOB_PREFIXES):
                blob = Blob(value, bytes(parts))
                parts.clear()
                return blob
            case "secret" if self._cipher:
                secret = _SECRET.validate_json(self._cipher.decrypt(value))
                check_names(tenant=secret.tenant, name=secret.name)
                check_value(secret.value)
                return secret
            case "secret":
                return None
        raise ValueError(kind)

    def _checked(self, row: Row) -> Row:
        if (version := format_of(row.body)) > FORMAT_VERSION:
            raise self._newer(f"format {version}", FORMAT_VERSION)
        longest = max(len(part.encode()) for part in (row.partition, row.sort, row.list or "", row.position or ""))
        paired = (row.queue is None, row.list is None) == (row.due_at is None, row.position is None)
        if longest > MAX_KEY_BYTES or len(row.body.encode()) > MAX_BODY_BYTES or not paired:
            raise ValueError("no store could have held it")
        return row

    def _lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        self._number = 0
        try:
            with io.BufferedReader(gzip.GzipFile(fileobj=self._file, mode="rb"), 1 << 16) as lines:
                while line := lines.readline(MAX_LINE_BYTES):
                    self._number += 1
                    if len(line) == MAX_LINE_BYTES:
                        raise self._damaged(f"line {self._number} is over the limit of {MAX_LINE_BYTES} bytes")
                    yield line
        except EOFError:
            raise self._cut() from None
        except (gzip.BadGzipFile, zlib.error):
            raise self._damaged("its checksum or its compression is wrong") from None

    def _cut(self) -> Failure:
        return Failure(f"{self._name} is cut short. Copy it again, or use another backup.")

    def _damaged(self, how: str) -> Failure:
        return Failure(f"{self._name} is damaged: {how}. Copy it again, or use another backup.")

    def _newer(self, found: str, known: int) -> Failure:
        return Failure(f"{self._name} is from a newer Onbeat: it has {found}, and this release reads up to {known}.")
