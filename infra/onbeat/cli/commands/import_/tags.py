"""YAML that may hold CloudFormation's tags, such as `!Ref`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from onbeat.cli.files.documents import Document, OnRepeat
from onbeat.cli.files.reading import parse
from onbeat.model.json import MAX_DEPTH

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_with_tags(text: str, source: str, on_repeat: OnRepeat | None = None) -> list[Document]:
    """Reads `!GetAtt a.b` as `{"Fn::GetAtt": "a.b"}`. Everything outside the tagged values keeps its line."""
    pieces, position = [], 0
    try:
        events = yaml.parse(text, _Loader) if "!" in text else iter(())
        for event in _shallow(events):
            if _function(event):
                flow, end = _in_flow_style(event, events, 0)
                start = event.start_mark.index
                breaks = "\n" * text.count("\n", start, end.index)
                # Whatever followed the value on its last line follows the closing brace.
                padded = flow[:-1] + breaks + " " * end.column + "}" if breaks and end.column else flow + breaks
                pieces += [text[position:start], padded]
                position = end.index
    except yaml.YAMLError:
        # `parse` explains the fault, once no tag before it is in its way.
        parse(re.sub(r"(?<=[\s\[,])![A-Z][A-Za-z0-9]*", "", text), source, on_repeat)
    return parse("".join(pieces) + text[position:], source, on_repeat)


def _shallow(events: Iterator[Any]) -> Iterator[Any]:
    """Stops at a depth that `parse` refuses, since the parser's time grows with the square of the depth."""
    depth = 0
    for event in events:
        yield event
        if not _function(event):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH + 1:
            return


def _function(event: Any) -> str | None:
    tag = getattr(event, "tag", None) or ""
    if not (tag.startswith("!") and tag[1:].isalnum()):
        return None
    return tag[1:] if tag in ("!Ref", "!Condition") else f"Fn::{tag[1:]}"


def _in_flow_style(event: Any, events: Iterator[Any], depth: int) -> tuple[str, Any]:
    """A value on one line, and the mark at which its last character ends."""
    if depth > MAX_DEPTH:
        raise yaml.YAMLError
    end = event.end_mark
    if isinstance(event, yaml.AliasEvent):
        return f"*{event.anchor} ", end
    if isinstance(event, yaml.ScalarEvent):
        text = json.dumps(event.value, ensure_ascii=False)
    else:
        parts = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            part, end = _in_flow_style(inner, events, depth + 1)
            parts.append(part)
        if event.flow_style:
            end = inner.end_mark
        if isinstance(event, yaml.SequenceStartEvent):
            text = f"[{', '.join(parts)}]"
        else:
            text = "{" + ", ".join(f"{key}: {value}" for key, value in zip(parts[::2], parts[1::2], strict=True)) + "}"
    if function := _function(event):
        text = f'{{"{function}": {text}}}'
    return f"&{event.anchor} {text}" if event.anchor else text, end
