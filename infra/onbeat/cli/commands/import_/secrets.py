"""Points out values that look secret. They are imported as they are, and no warning repeats one."""

import re
from collections.abc import Iterator
from typing import Any

from onbeat.cli.commands.import_.drafts import Draft
from onbeat.rules.safety.redaction import looks_secret, secrets_in

# NAME=value, --name value and "Name: value", where the value is not a variable or a path.
_NAMED = re.compile(r"""(?<![\w-])(?:([\w-]{1,64})["']?(?:=|: ?)|--([\w-]{1,64}) )(?=["']?[^\s"'$`/<-])(?!\w+ \$)""")
_UNNAMED = re.compile(
    r"""://[^\s/:@]{0,128}:[^\s/@$][^\s/@]{0,256}@"""
    r"""|\b(?:mysql\w*|mariadb\S{0,9}|sshpass)\b[^|;&]{0,512} -p['"]?[^\s'"$]"""
    r"""|\bcurl\b[^|;&]{0,512} (?:-u|--user) ?['"]?[^\s:]{1,128}:[^\s$]"""
    r"|\bAKIA[A-Z0-9]{16}\b|\bgh[pousr]_\w{20}|\bxox[abp]-|hooks\.slack\.com/services/"
)


def warn_of_secrets(draft: Draft) -> None:
    target = draft.task["target"]
    if "command" in target:
        advice = "store it with `onbeat secrets`, and pass it in target.env as {secret: NAME}"
    elif "url" in target:
        advice = "keep it at the endpoint, or store it with `onbeat secrets` and send a header with {secret: NAME}"
    else:
        advice = "store it with `onbeat secrets`, and put {$secret: NAME} in target.input"
    for name in _suspects({"target": target, "params": draft.task.get("params")}, ""):
        message = f"seems to hold a secret, which is now in the task as plain text; {advice}"
        draft.warn(message, draft.variable_places.get(name), name[:64])


def _suspects(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _suspects(inner, key)
    elif isinstance(value, list):
        yield from _suspects(" ".join(item for item in value if isinstance(item, str)), name)
        for item in value:
            if not isinstance(item, str):
                yield from _suspects(item, name)
    elif value not in (None, "") and (secrets_in({name: value}) or _holds_secret(str(value))):
        yield name


def _holds_secret(text: str) -> bool:
    return bool(_UNNAMED.search(text)) or any(looks_secret(found[1] or found[2]) for found in _NAMED.finditer(text))
