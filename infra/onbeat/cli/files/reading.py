"""Reading users' files: bytes to text, and YAML or JSON to plain values that know their lines.

    for document in read_documents("tasks.yaml"):
        document.value                                # dicts, lists, text, numbers, booleans and None
        document.fault("trigger.cron", "never fires") # prints as tasks.yaml:4: trigger.cron: never fires

Whatever cannot be read raises `BadInput`.
"""

import json
import re
import sys

from onbeat.cli.files.documents import BadInput, Document, Located, OnRepeat
from onbeat.cli.output import Failure

STDIN = "-"
MAX_FILE_BYTES = 16 * 2**20


def read_documents(file: str) -> list[Document]:
    """A file's documents, less the empty ones. `-` is standard input."""
    return parse(read_text(file), source_name(file))


def read_document(file: str) -> Document | None:
    """For a file that should hold one document. None if it is empty."""
    documents = read_documents(file)
    if len(documents) > 1:
        raise BadInput([documents[1].fault("", "a second document starts here, and only one is expected")])
    return documents[0] if documents else None


def read_object(file: str) -> Document:
    """The one object that the file holds."""
    if (document := read_document(file)) is None:
        raise Failure(f"{source_name(file)} is empty.")
    if not isinstance(document.value, dict):
        raise BadInput([document.fault("", "must be an object")])
    return document


def parse(text: str, source: str, on_repeat: OnRepeat | None = None) -> list[Document]:
    """YAML, or JSON. A `source` that ends in `.json` must be JSON. Without `on_repeat`, a repeated field is refused."""
    # PyYAML is slow to import, and most commands read no file.
    from onbeat.cli.files.parser import documents_in

    return documents_in(text, source, on_repeat)


def source_name(file: str) -> str:
    return "<stdin>" if file == STDIN else file


def read_text(file: str, limit: int = MAX_FILE_BYTES) -> str:
    source = source_name(file)
    try:
        if file == STDIN:
            data = sys.stdin.buffer.read(limit + 1) if sys.stdin else b""
        else:
            with open(file, "rb") as opened:
                data = opened.read(limit + 1)
    except OSError as error:
        raise BadInput([Located(source, None, "", f"cannot be read: {error.strerror}")]) from None
    if len(data) > limit:
        raise BadInput([Located(source, None, "", f"is over the limit of {limit} bytes for one file")])
    return decode(data, source)


def decode(data: bytes, source: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Every kind of line ending becomes `\\n`."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = _with_newlines(error.object[: error.start].decode(error.encoding, "replace")).count("\n") + 1
        message = f"is not {error.encoding.upper()} (byte 0x{error.object[error.start]:02X}); save the file as UTF-8"
        raise BadInput([Located(source, line, "", message)]) from None
    # Files that were joined with `cat` have a mark at the start of each.
    text = re.sub("(?m)^\ufeff+", "", _with_newlines(text)).removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput([Located(source, line, "", "holds a zero byte, so it is not text; save the file as UTF-8")])
    return text


def _with_newlines(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
