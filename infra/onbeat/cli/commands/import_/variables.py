"""The `${...}` variables of serverless.yml. Only those that a schedule needs are ever looked up."""

import os
import re
from dataclasses import replace
from typing import Any

from onbeat.cli.commands.import_.drafts import Options, Place
from onbeat.cli.commands.import_.tags import parse_with_tags
from onbeat.cli.files.documents import BadInput, Document, Located
from onbeat.cli.files.reading import read_text

MAX_DEPTH = 32
# For each function. A step is a value that is read, or 100 characters of one.
MAX_STEPS = 20_000

# CloudFormation's own `${AWS::Region}` and `${Bucket}` are not variables.
_OPENING = re.compile(r"\$\{\s*(?=[A-Za-z]\w*(?:\(|:(?!:)))")
_FILE = re.compile(r"file\(\s*['\"]?([^'\"]+?)['\"]?\s*\)(?::(.*))?")
_DEFAULTS = {"stage": "dev", "region": "us-east-1"}
_LITERALS = {"true": True, "false": False, "null": None}


class Variables:
    def __init__(self, root: Document, options: Options) -> None:
        self.warnings: list[Located] = []
        self._root, self._options = root, options
        flags = {"opt:stage": options.stage, "opt:region": options.region, "aws:accountId": options.account}
        self._given = {name: value for name, value in flags.items() if value} | dict(options.variables)
        self._files: dict[str, Document | None] = {}
        self._depth = self._steps = 0

    def start_afresh(self) -> None:
        self._steps = 0

    def stage(self) -> str:
        return self._given.get("opt:stage") or self._written("stage")

    def region(self) -> str:
        return self._given.get("opt:region") or self._written("region")

    def resolve(self, document: Document) -> Document:
        """Fills in the variables of a text. What an object or a list holds is left until it is read."""
        text, place = document.value, Place(document.source, document.line)
        self._steps += 1 + (len(text) // 100 if isinstance(text, str) else 0)
        if self._depth > MAX_DEPTH or self._steps > MAX_STEPS:
            raise place.refusal("its variables refer to each other in a loop, or grow too large")
        if not isinstance(text, str):
            return document
        self._depth += 1
        try:
            done, position = "", 0
            while opening := _OPENING.search(text, position):
                choices, end = _choices(text, opening.end(), place)
                found = self._first_of(choices, document)
                if opening.start() == 0 and end == len(text):
                    return found if found.parts else replace(document, value=found.value)
                if isinstance(found.value, dict | list | None):
                    raise place.refusal(f"${{{choices[0][:80]}}} is used inside text, but its value is not text")
                word = str(found.value).lower() if isinstance(found.value, bool) else str(found.value)
                done, position = done + text[position : opening.start()] + word, end
                self._steps += len(word) // 100
            return replace(document, value=done + text[position:])
        finally:
            self._depth -= 1

    def whole(self, document: Document) -> Any:
        """A value with every variable in it filled in."""
        found = self.resolve(document)
        self._depth += 1
        try:
            if isinstance(found.value, dict):
                return {name: self.whole(part) for name, part in found.parts.items()}
            return [self.whole(part) for part in found.parts.values()] if found.parts else found.value
        finally:
            self._depth -= 1

    def _written(self, name: str) -> str:
        default = self._given.get(f"opt:{name}") or _DEFAULTS[name]
        written = self._at(self._root, "provider")
        part = written.parts.get(name) if written else None
        # With no option and no fallback, the framework's default applies.
        if part is None or part.value == f"${{opt:{name}}}":
            return default
        return str(self.resolve(part).value or default)

    def _first_of(self, choices: list[str], document: Document) -> Document:
        place, unknown = Place(document.source, document.line), list[str]()
        for choice in choices:
            inner = self.resolve(replace(document, value=choice))
            nested = _OPENING.match(choice) and _choices(choice, 2, place)[1] == len(choice)
            found = inner if nested else self._look_up(str(inner.value), document)
            if found is not None and (found.value is not None or choice == "null"):
                self.warnings += [
                    place.says(
                        f"${{{name}}} is not known here, so its fallback is used; set it with --var {name}=VALUE"
                    )
                    for name in unknown
                    if not name.startswith(("self:", "opt:", "param:"))
                ]
                return found
            unknown.append(str(inner.value)[:200])
        raise place.refusal(f"${{{unknown[0]}}} is not known here; set it with --var {unknown[0]}=VALUE")

    def _look_up(self, name: str, document: Document) -> Document | None:
        def plain(value: object) -> Document:
            return Document(document.source, document.line, value, {})

        source, _, path = (part.strip() for part in name.partition(":"))
        if name in self._given:
            return plain(self._given[name])
        if name[:1] in ("'", '"'):
            return plain(name[1:-1])
        if name in _LITERALS or re.fullmatch("[0-9]{1,12}", name):
            return plain(_LITERALS[name] if name in _LITERALS else int(name))
        if name in ("sls:stage", "aws:region"):
            return plain(self.stage() if name.endswith("stage") else self.region())
        if name in ("self:provider.stage", "self:provider.region"):
            # It is what the file says, whatever the command line does.
            return plain(self._written(name.rpartition(".")[2]))
        if source == "self":
            return self._at(self._root, path)
        if source == "param":
            forms = (f"stages.{{}}.params.{path}", f"params.{{}}.{path}")
            paths = (form.replace("{}", stage, 1) for stage in (self.stage(), "default") for form in forms)
            return next(filter(None, (self._at(self._root, each) for each in paths)), None)
        if truth := re.fullmatch(r"""strToBool\(\s*['"]?(true|false|1|0)['"]?\s*\)""", name, re.IGNORECASE):
            return plain(truth[1].lower() in ("true", "1"))
        if file := _FILE.fullmatch(name[:1000]):
            return self._at(self._file(file[1]), file[2] or "")
        return None

    def _at(self, document: Document | None, path: str) -> Document | None:
        for step in filter(None, path.split(".")):
            parts = self.resolve(document).parts if document else {}
            document = parts.get(step) or (parts.get(int(step)) if re.fullmatch("[0-9]{1,9}", step) else None)
        return document and self.resolve(document)

    def _file(self, name: str) -> Document | None:
        """Scripts are never run, so only YAML and JSON are read."""
        path = os.path.normpath(os.path.join(os.path.dirname(self._root.source), name))
        if path not in self._files:
            readable = path.endswith((".yml", ".yaml", ".json")) and os.path.isfile(path)
            self._files[path] = next(iter(parse_with_tags(read_text(path), path)), None) if readable else None
        return self._files[path]


def _choices(text: str, start: int, place: Place) -> tuple[list[str], int]:
    """A variable's source and its fallbacks, and where it ends."""
    choices, depth = [], 0
    for found in re.compile(r"""'[^']*'|"[^"]*"|[{}(),]""").finditer(text, start):
        if found[0] in ",}" and depth == 0:
            choices.append(text[start : found.start()].strip())
            start = found.end()
            if found[0] == "}":
                return choices, start
        else:
            depth += (found[0] in "{(") - (found[0] in "})")
    raise BadInput([place.says("a variable has no closing brace")])
