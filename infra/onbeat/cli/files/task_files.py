"""Finding the tasks and throttles in files and folders."""

import os
from collections.abc import Iterable, Iterator, Sequence

from onbeat.cli.files.documents import BadInput, Document, Located
from onbeat.cli.files.reading import STDIN, read_documents, source_name

SUFFIXES = (".yaml", ".yml", ".json")


class TaskFiles:
    """Reads all that it can, so that every fault can be shown at once."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.tasks: list[Document] = []
        self.throttles: dict[str, Document] = {}
        self.faults: list[Located] = []
        # The files and folders that hold no task.
        self.empty: list[str] = []
        self._by_name: dict[str, Document] = {}
        # A file may be reached twice, by its own name and by its folder's.
        files = {os.path.realpath(file): file for argument in arguments for file in self._files_at(argument)}
        for file in files.values():
            self._read(file)

    def _files_at(self, argument: str) -> list[str]:
        if argument == STDIN or not os.path.isdir(argument):
            return [argument]

        def unreadable(error: OSError) -> None:
            self.faults.append(Located(error.filename, None, "", f"cannot be read: {error.strerror}"))

        files, seen = [], {os.path.realpath(argument)}
        for folder, inner, names in os.walk(argument, onerror=unreadable, followlinks=True):
            real = {os.path.realpath(os.path.join(folder, name)): name for name in inner if not name.startswith(".")}
            inner[:] = [name for path, name in real.items() if path not in seen]
            seen.update(real)
            files += [os.path.join(folder, n) for n in names if n.lower().endswith(SUFFIXES) and not n.startswith(".")]
        if not files:
            self.empty.append(argument)
        return sorted(files)

    def _read(self, file: str) -> None:
        try:
            documents = list(read_documents(file))
            tasks = [task for document in documents for task in _tasks_in(document)]
            throttles = [each for document in documents for each in _throttles_in(document)]
        except BadInput as error:
            self.faults += error.located
            return
        for named, throttle in throttles:
            # Each of several files may declare the throttle that its tasks use.
            if (first := self.throttles.setdefault(named, throttle)).value != throttle.value:
                message = f"is given differently at {first.source}:{first.line}"
                self.faults.append(Located(throttle.source, throttle.line, f"throttles.{named[:128]}", message))
        if not tasks and not throttles:
            self.empty.append(source_name(file))
        for task in tasks:
            if not isinstance(task.value, dict):
                self.faults.append(task.fault("", "a task must be an object, with a name and a target"))
            elif isinstance(name := task.value.get("name"), str) and name in self._by_name:
                first = self._by_name[name]
                where = f"{first.source}:{first.line_of('name')}"
                self.faults.append(task.fault("name", f"{name[:128]} is given twice; the first is at {where}"))
            else:
                self.tasks.append(task)
                if isinstance(name, str):
                    self._by_name[name] = task


def _has_sections(document: Document) -> bool:
    return isinstance(fields := document.value, dict) and (
        "tasks" in fields or ("throttles" in fields and "name" not in fields)
    )


def _throttles_in(document: Document) -> Iterable[tuple[str, Document]]:
    if not (_has_sections(document) and (section := document.parts.get("throttles"))):
        return ()
    if not isinstance(section.value, dict | None):
        raise BadInput([document.fault("throttles", "must give each name a rate, as in partner: {limit: 10, per: 1s}")])
    return section.parts.items()


def _tasks_in(document: Document) -> Iterator[Document]:
    """A document is one task, a list, or `tasks:` with a list and perhaps `throttles:`."""
    if _has_sections(document):
        for name, part in document.parts.items():
            # Passing over `defaults:` in silence would leave its author believing that it was applied.
            if name not in ("tasks", "throttles") and not part.anchored and not name.startswith(("x-", "$schema")):
                message = (
                    "unknown field; beside tasks there may be only throttles, anchors, and names that start with x-"
                )
                raise BadInput([document.fault(name, message)])
        if "tasks" not in document.parts:
            return
        document = document.parts["tasks"]
        if not isinstance(document.value, list | None):
            raise BadInput([Located(document.source, document.line, "tasks", "must be a list; start each with - ")])
        yield from document.parts.values()
    else:
        yield from document.parts.values() if isinstance(document.value, list) else [document]
