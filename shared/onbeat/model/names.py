"""The kinds of name and short text that users choose."""

import json
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

DEFAULT_TENANT = "default"

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}"
TENANT_PATTERN = r"[a-z0-9][a-z0-9-]{0,62}"
SECRET_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
KIND_PATTERN = r"[a-z0-9][a-z0-9._-]{0,39}(:[a-z0-9][a-z0-9._-]{0,39}){1,2}"
LABEL_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._/-]{0,127}"


def _like(pattern: str, length: int, characters: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(value: str) -> str:
        if not compiled.fullmatch(value):
            raise ValueError(f"must be 1 to {length} of {characters}, and start with a letter or digit")
        return value

    return AfterValidator(check)


def _schema(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "pattern": f"^{pattern}$"})


def check_kind(kind: str) -> str:
    if not re.fullmatch(KIND_PATTERN, kind):
        raise ValueError("must be family:source:verb or source:verb, each part 1 to 40 of a-z 0-9 . _ -")
    return kind


Kind = Annotated[str, AfterValidator(check_kind), _schema(KIND_PATTERN)]
Name = Annotated[str, _like(NAME_PATTERN, 128, "A-Z a-z 0-9 . _ : -"), _schema(NAME_PATTERN)]
TenantName = Annotated[str, _like(TENANT_PATTERN, 63, "a-z 0-9 -"), _schema(TENANT_PATTERN)]
SecretName = Annotated[str, _like(SECRET_PATTERN, 128, "A-Z a-z 0-9 . _ -"), _schema(SECRET_PATTERN)]
LabelName = Annotated[str, _like(LABEL_PATTERN, 128, "A-Z a-z 0-9 . _ / -"), _schema(LABEL_PATTERN)]
# In a mutex's name, this stands for the run's key.
KEY_MARK = "{key}"
MAX_KEY_LENGTH = 256


def _check_mutex(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name.replace(KEY_MARK, "k", 1)):
        mark = f"; {KEY_MARK} may stand once for the run's key" if "{" in name else ""
        raise ValueError(f"must be 1 to 128 of A-Z a-z 0-9 . _ : -, and start with a letter or digit{mark}")
    return name


def _number_as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


_KEYED_MUTEX = r"([A-Za-z0-9][A-Za-z0-9._:-]*)?\{key\}[A-Za-z0-9._:-]*"
MutexName = Annotated[str, AfterValidator(_check_mutex), _schema(f"({NAME_PATTERN}|{_KEYED_MUTEX})")]
KeyValue = Annotated[
    str,
    Field(min_length=1, max_length=MAX_KEY_LENGTH),
    BeforeValidator(_number_as_text, json_schema_input_type=str | float),
]
Note = Annotated[str, Field(max_length=500)]


def upper_case(value: object) -> object:
    """For a field that may be written in either case."""
    return value.upper() if isinstance(value, str) else value


# Text to look for.
Search = Annotated[str, Field(min_length=1, max_length=256)]
