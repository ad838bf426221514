"""The command that starts an agent which allows the imported tasks, and nothing else."""

import shlex
from collections.abc import Sequence

from onbeat.cli.commands.import_.drafts import Draft
from onbeat.model.agent import MAX_CONCURRENCY
from onbeat.model.document import validate
from onbeat.model.target import AgentTarget
from onbeat.rules.safety.allowlist import settings_of
from onbeat.rules.safety.redaction import secrets_in

DEFAULT_CONCURRENCY = 4


def agent_command(queue: str, drafts: Sequence[Draft]) -> list[str]:
    """Returns its lines, or none if no task is for an agent."""
    targets = [validate(AgentTarget, draft.task["target"]) for draft in drafts if "agent" in draft.task["target"]]
    options = [("--allow-exact" if "*" in target.text else "--allow", target.text) for target in targets]
    for _, name, value in (setting for target in targets for setting in settings_of(target)):
        # A secret must not be on a command line, where every user of the host can read it.
        options.append(("--allow-env", name if secrets_in({name: value}) else f"{name}={value}"))
    lines = [
        f"onbeat agent --queue {queue}",
        *(f"  {option} {shlex.quote(value)}" for option, value in dict.fromkeys(options)),
    ]
    if len(targets) > DEFAULT_CONCURRENCY:
        # Cron never held one entry back for another.
        lines[0] += f" --concurrency {min(len(targets), MAX_CONCURRENCY)}"
    return [f"{line} \\" for line in lines[:-1]] + lines[-1:] if targets else []
