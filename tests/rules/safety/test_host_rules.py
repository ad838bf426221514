import pytest

from onbeat.model.target import CommandTarget
from onbeat.rules.safety.allowlist import HostRules

RULES = HostRules(
    ["/opt/backup *", "command:df | mail ops"], ["rm /tmp/*.log"], ["TZ", "PATH=/usr/*", "SHELL=/bin/bash"]
)


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"command": "/opt/backup orders --full"}, None),
        ({"command": ["/opt/backup", "orders"]}, None),
        ({"command": "df | mail ops"}, None),
        ({"command": "rm /tmp/*.log", "env": {"TZ": "UTC", "PATH": "/usr/bin"}, "shell": "/bin/bash"}, None),
        ({"command": "rm /tmp/a /etc/b.log"}, "no --allow"),
        *(
            ({"command": f"/opt/backup {more}"}, "no --allow")
            for more in ("a; id", "$(id)", "a\nid", "../x", "*", "a > b")
        ),
        ({"command": "/opt/backup a", "env": {"LD_PRELOAD": "/tmp/x"}}, "no --allow-env LD_PRELOAD"),
        ({"command": "/opt/backup a", "env": {"PATH": "/tmp"}}, "no --allow-env PATH"),
        ({"command": "/opt/backup a", "env": {"TZX": "a"}}, "no --allow-env TZX"),
        ({"command": "/opt/backup a", "shell": "/usr/bin/python3"}, "no --allow-env SHELL"),
        ({"command": "/opt/backup a", "cwd": "/tmp"}, "no --allow-env PWD"),
    ],
)
def test_a_host_runs_only_what_it_has_allowed(fields, refusal):
    said = RULES.refusal(CommandTarget(**fields))
    assert said.endswith(refusal) if refusal else said is None
    assert HostRules(["*"]).refusal(CommandTarget(**fields)) is None
