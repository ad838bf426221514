"""Builds documents from a parser's events, so that every limit is checked while the text is being read."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import yaml

from onbeat.cli.files.documents import BadInput, Document, Located, OnRepeat
from onbeat.cli.files.scalars import plain_value

MAX_DEPTH = 32
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"
# With every alias written out, counting each value as its length and `_OVERHEAD` more.
MAX_EXPANDED_SIZE = 32 * 2**20
_OVERHEAD = 16

_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD}str", f"{_STANDARD}timestamp")
_TYPES = {"null": type(None), "bool": bool, "int": int, "float": int | float}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}\n]|[^\s,:\[\]{}]+')
_SPACE = re.compile(r"[ \t\n]*")
# The pure-Python parser is ten times slower, and refuses a tab between words.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Path = tuple[str | int, ...]


def documents_in(text: str, source: str, on_repeat: OnRepeat | None = None) -> list[Document]:
    if text.lstrip().startswith("```"):
        line = text.count("\n", 0, text.index("`")) + 1
        raise BadInput([Located(source, line, "", "is a Markdown code fence; remove it, and the one at the end")])
    must_be_json = source.lower().endswith((".json", ".jsonl"))
    if must_be_json or text.lstrip().startswith(("{", "[")):
        try:
            _check_json(text)
        except json.JSONDecodeError as error:
            if must_be_json:
                raise BadInput([Located(source, error.lineno, "", _json_message(error))]) from None
        except RecursionError:
            raise BadInput([Located(source, 1, "", _TOO_DEEP)]) from None
        else:
            return _Builder(_json_events(text), text, source, on_repeat).documents()
    try:
        return _Builder(yaml.parse(text, _Loader), text, source, on_repeat).documents()
    except yaml.MarkedYAMLError as error:
        # The parser takes a tab on an empty line for indentation. Only now, since in a block of text it is content.
        if (tidied := re.sub(r"(?m)^ *\t[ \t]*$", "", text)) != text:
            return documents_in(tidied, source, on_repeat)
        line, message = _yaml_message(error, text.split("\n"))
        raise BadInput([Located(source, line, "", message)]) from None
    except yaml.YAMLError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        at = text.count("\n", 0, found.start()) + 1 if found else None
        raise BadInput([Located(source, at, "", "holds a control character, which YAML does not allow")]) from None


class _Anchored(NamedTuple):
    document: Document
    size: int
    height: int


class _Builder:
    def __init__(self, events: Iterator[Any], text: str, source: str, on_repeat: OnRepeat | None) -> None:
        self._on_repeat = on_repeat
        self._events, self._lines, self._source = events, text.split("\n"), source
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0
        # The greatest depth reached within the value that is being built.
        self._deepest = 0

    def documents(self) -> list[Document]:
        found = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                found.append(self._build(event, (), event.start_mark.line + 1))  # type: ignore[union-attr]
        return [document for document in found if document.value is not None]

    def _build(self, event: Any, path: Path, line: int) -> Document:
        if isinstance(event, yaml.AliasEvent):
            if (known := self._anchors.get(str(event.anchor))) is None:
                self._refuse(line, path, f"*{event.anchor} names no anchor above it; if it is text, put it in quotes")
            self._count(known.size, len(path) + known.height, line, path)
            return replace(known.document, line=line)
        size, deepest, self._deepest = self._size, self._deepest, 0
        self._count(_OVERHEAD + len(getattr(event, "value", "")), len(path), line, path)
        parts: dict[Any, Document] = {}
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, path, line)
        elif event.tag not in (None, "!", f"{_STANDARD}map", f"{_STANDARD}seq"):
            self._refuse_tag(event.tag, line, path)
        elif isinstance(event, yaml.MappingStartEvent):
            parts = self._fields(path, flow=bool(event.flow_style))
            value = {name: part.value for name, part in parts.items()}
        else:
            for index, inner in enumerate(self._until_end()):
                parts[index] = self._build(inner, (*path, index), inner.start_mark.line + 1)
            value = [part.value for part in parts.values()]
        anchored = bool(event.anchor) or any(part.anchored for part in parts.values())
        document = Document(self._source, line, value, parts, anchored)
        if event.anchor:
            plain = replace(document, anchored=False)
            self._anchors[event.anchor] = _Anchored(plain, self._size - size, self._deepest - len(path))
        self._deepest = max(self._deepest, deepest)
        return document

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _fields(self, path: Path, *, flow: bool) -> dict[str, Document]:
        own: dict[str, Document] = {}
        merged: dict[str, Document] = {}
        for key in self._until_end():
            line = key.start_mark.line + 1
            name = self._name(key, path, line, flow=flow)
            if name == "<<" and not key.style:
                if merged:
                    self._refuse(line, path, "<< is given twice; write << once, with a list, in which the first wins")
                given = self._build(next(self._events), path, line)
                for source in given.parts.values() if isinstance(given.value, list) else [given]:
                    if not isinstance(source.value, dict):
                        self._refuse(line, path, "<< must be given an object, or a list of objects")
                    merged = source.parts | merged
            elif name in own and not self._on_repeat:
                self._refuse(line, (*path, name), f"is given twice; the first is on line {own[name].line}")
            else:
                if name in own and self._on_repeat:
                    self._on_repeat(name, own[name], line)
                own[name] = self._build(next(self._events), (*path, name), line)
        return merged | own

    def _name(self, key: Any, path: Path, line: int, *, flow: bool) -> str:
        """A name is text as it was written, even one such as `404` or `true`."""
        if not isinstance(key, yaml.ScalarEvent) or key.anchor:
            self._refuse(line, path, "a field's name must be plain text; put a value such as {{ x }} in quotes")
        name = self._text(key.value, line, path)
        self._count(len(name), 0, line, path)
        if not key.style and name[:1].isspace():
            self._refuse(line, path, f"is indented with U+{ord(name[0]):04X}, which only looks like a space")
        if flow and not key.style and not self._colon_follows(key.end_mark):
            advice = "within { }, a comma ends a value, so quote one that has a comma, and put a space after each colon"
            self._refuse(line, path, f"{name[:40]!r} has no value; {advice}")
        return name

    def _colon_follows(self, mark: Any) -> bool:
        rest = "".join(self._lines[mark.line : mark.line + 1])[mark.column : mark.column + 200]
        return not rest.lstrip().startswith((",", "}"))

    def _scalar(self, event: yaml.ScalarEvent, path: Path, line: int) -> Any:
        if event.tag in _TEXT_TAGS or (event.style and not event.tag):
            return self._text(event.value, line, path)
        try:
            value = plain_value(event.value)
        except ValueError as error:
            self._refuse(line, path, str(error))
        if event.tag:
            kind = event.tag.removeprefix(_STANDARD)
            if kind not in _TYPES:
                self._refuse_tag(event.tag, line, path)
            if not isinstance(value, _TYPES[kind]):
                self._refuse(line, path, f"does not match its tag !!{kind} says")
        return value

    def _text(self, text: str, line: int, path: Path) -> str:
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            self._refuse(line, path, "holds text that is not valid Unicode")
        return text

    def _count(self, size: int, depth: int, line: int, path: Path) -> None:
        self._size, self._deepest = self._size + size, max(self._deepest, depth)
        if depth > MAX_DEPTH:
            self._refuse(line, path, _TOO_DEEP)
        if self._size > MAX_EXPANDED_SIZE:
            self._refuse(line, path, f"takes the file, with its aliases written out, over {MAX_EXPANDED_SIZE >> 20} MB")

    def _refuse_tag(self, tag: str, line: int, path: Path) -> NoReturn:
        shown = tag.replace(_STANDARD, "!!")[:60]
        self._refuse(line, path, f"the tag {shown} has no meaning here; if it is text, put it in quotes")

    def _refuse(self, line: int, path: Path, message: str) -> NoReturn:
        field = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:128]}" for step in path)
        raise BadInput([Located(self._source, line, field.removeprefix("."), message)])


def _check_json(text: str) -> None:
    """One value, or several in a row, as `jq` prints them."""

    def refuse(word: str) -> NoReturn:
        raise json.JSONDecodeError(f"{word} is not allowed", text, text.index(word))

    decoder, position = json.JSONDecoder(parse_int=str, parse_constant=refuse), 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        position = decoder.raw_decode(text, position)[1]


def _json_events(text: str) -> Iterator[Any]:
    """For text that is known to be JSON. The YAML parser reads most JSON, but not an escaped emoji, for one."""
    line = 0
    for found in _JSON_TOKEN.finditer(text):
        token, mark = found[0], yaml.Mark("", 0, line, 0, None, 0)
        if token == "\n":
            line += 1
        elif token in "[{":
            yield (yaml.SequenceStartEvent if token == "[" else yaml.MappingStartEvent)(None, None, True, mark)
        elif token in "]}":
            yield yaml.CollectionEndEvent(mark)
        elif token.startswith('"'):
            yield yaml.ScalarEvent(None, None, (False, True), json.loads(token), mark, style='"')
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token, mark)


def _json_message(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "is not JSON, which has no comments; remove this one, or write YAML"
    if (before.endswith(",") and after.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "is not JSON, which allows no comma before a closing bracket"
    return f"is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"


def _yaml_message(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    mark = error.problem_mark or error.context_mark
    number = min(mark.line, len(lines) - 1) if mark else 0
    line, column, problem = lines[number][:2000], mark.column if mark else 0, error.problem or ""
    if re.match(r" *\t", line):
        return number + 1, "is indented with a tab; YAML allows only spaces there"
    if re.match(r" *[^\S \t]", line):
        return number + 1, "is indented with a character that only looks like a space; type the spaces again"
    # A name that lacks its space is noticed only at the next name, which comments may put some lines later.
    for near in range(max(number - 20, 0), number + 1):
        if re.match(r"[ -]*[\w.-]+:[^\S \t]", lines[near][:2000]):
            return near + 1, "has a character after its colon that only looks like a space; type the space again"
    for found in re.finditer(r"([\w-]{1,128}):\s+([*@%`][^}#]*)", line):
        name, value = found[1], re.split(r",\s+\w+:", found[2])[0].strip()
        if not re.fullmatch(r"\*[\w-]+\W*", value) and found.start(2) <= column <= found.end(2):
            return number + 1, f'{name}: a value that starts with {value[0]} needs quotes, as in {name}: "{value[:80]}"'
    if "mapping values are not allowed" in problem:
        return number + 1, 'is not YAML: check the indentation, and put quotes around a value that holds ": "'
    if "nesting depth" in problem:
        return number + 1, _TOO_DEEP
    if "escape" in problem:
        return number + 1, f"is not YAML: {problem}; within single quotes, a backslash is only a backslash"
    opened = error.context_mark.line if error.context_mark else number
    if "could not find expected ':'" in problem:
        return opened + 1, "is not YAML: a colon and a space must follow a field's name"
    context = f" ({error.context} that starts on line {opened + 1})" if opened != number else ""
    return number + 1, f"is not YAML: {problem}{context}"
