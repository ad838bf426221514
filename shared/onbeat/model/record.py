"""Documents that are stored. Each says where it lives and which indexes hold it. See docs/internals/storage.md."""

import hashlib
import re
from abc import abstractmethod
from datetime import datetime
from itertools import product
from typing import ClassVar, NamedTuple, Self

from pydantic import ValidationError

from onbeat.model.document import Document, field_path
from onbeat.model.errors import Damaged, NewerFormat

# The newest format that this release reads. Each record is written in the oldest format that can hold it.
FORMAT_VERSION = 2

# The sort key of a record that is alone in its partition, or heads it.
ALONE = "-"

# A step asks for the same few keys and ids dozens of times, so the functions that derive them keep this many.
KEPT_KEYS = 512

_OPENING = re.compile(r'\{"v":(\d{1,9}),')
_PAIRS = ["".join(pair) for pair in product("abcdefghijklmnopqrstuvwxyz234567", repeat=2)]


class Key(NamedTuple):
    partition: str
    sort: str


class Due(NamedTuple):
    """A place in the sparse time index. Times are kept to the millisecond."""

    queue: str
    at: datetime


class Record(Document):
    # Fields at their defaults are left out, to keep hot items small, so a default is part of the stored format.
    # A record whose defaults are policy, and may change, turns this off.
    omits_defaults: ClassVar[bool] = True
    # Whether it is read far more often than it changes, so that readers should share one parsed copy of each body.
    seldom_changes: ClassVar[bool] = False

    @property
    @abstractmethod
    def key(self) -> Key: ...

    @property
    def due(self) -> Due | None:
        return None

    @property
    def listing(self) -> Key | None:
        return None

    @property
    def expiry(self) -> datetime | None:
        return None

    @property
    def format_version(self) -> int:
        """The oldest format whose readers understand this record as it stands."""
        return 1

    @classmethod
    def type_at(cls, key: Key) -> "type[Record]":
        """Returns the class of the record under this key, where a family of records has several."""
        return cls

    def encode(self) -> str:
        return f'{{"v":{self.format_version},"doc":{self.model_dump_json(exclude_defaults=self.omits_defaults)}}}'

    @classmethod
    def decode(cls, body: str) -> Self:
        """Raises `NewerFormat` for a record that a later release wrote, and `Damaged` for one that none could have."""
        if (version := format_of(body)) > FORMAT_VERSION:
            raise NewerFormat(f"This data was written in format {version} by a newer Onbeat; upgrade to read it")
        if not version:
            raise Damaged(f"A stored {cls.__name__} has no format version", cls)
        try:
            return cls.model_validate_json(body[body.find('"doc":') + len('"doc":') : -1])
        except ValidationError as error:
            refuse_unknown_fields(error, f"A stored {cls.__name__}")
            first = error.errors()[0]
            raise Damaged(f"A stored {cls.__name__} cannot be read: {first['loc']} {first['type']}", cls) from None


def format_of(body: str) -> int:
    """Returns the format version that a stored body declares, or 0 if it declares none."""
    return int(found[1]) if (found := _OPENING.match(body)) else 0


def refuse_unknown_fields(error: ValidationError, subject: str) -> None:
    """Raises `NewerFormat` if stored data has a field that this release does not know.

    Reading it without the field would ignore what the field asks for, and writing it back would lose the field.
    """
    for details in error.errors(include_input=False):
        if details["type"] == "extra_forbidden":
            field = field_path(details["loc"])
            raise NewerFormat(f"{subject} has the field {field}, from a newer Onbeat; upgrade to read it") from None


def digest(*parts: str, length: int = 16) -> str:
    """A stable name for `parts`, of five bits a character. Stored ids depend on it."""
    # This is the start of the hash in lower-case base 32, which `base64` takes five times as long to give.
    bits = int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest())
    return "".join([_PAIRS[bits >> shift & 1023] for shift in range(246, 246 - 5 * length, -10)])[:length]


def stamp(instant: datetime) -> str:
    """A UTC instant as text that sorts by time, to the millisecond: `20301231T235959000`."""
    day = instant.year * 10_000 + instant.month * 100 + instant.day
    time = instant.hour * 10_000 + instant.minute * 100 + instant.second
    # Every run needs several, and this is far quicker than strftime.
    return f"{day}T{time * 1000 + instant.microsecond // 1000:09}"
