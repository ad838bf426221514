"""An agent against the deployed stack. `AGENT_COMMANDS=300` makes a longer run of it."""

import os

from tests.support.agent import running_agent
from tests.system.deployed.observing import until

COMMANDS = int(os.environ.get("AGENT_COMMANDS", "30"))


def test_an_agent_runs_a_queue_s_commands_with_their_secrets(api, new_tenant, tmp_path):
    admin = new_tenant()
    key = admin.call("POST", f"/tenants/{admin.tenant}/keys", {"role": "agent", "queues": ["db"]})["key"]
    admin.call("PUT", "/secrets/db", {"value": "the-password"})
    command = "echo $ONBEAT_IDEMPOTENCY_KEY $PGPASSWORD | tee -a ran"
    target = {"agent": "db", "command": command, "env": {"PGPASSWORD": {"secret": "db"}}}
    admin.call("POST", "/tasks", {"name": "backup", "target": target})
    admin.call("POST", "/tasks/backup/delayed", {"put": [{"key": str(n), "delay": "0s"} for n in range(COMMANDS)]})
    until(lambda: [queue["waiting"] for queue in admin.call("GET", "/agents")["queues"]] == [COMMANDS], 90)

    with running_agent(api.url, key, "--queue", "db", "--allow", "*", "--concurrency", "2", home=tmp_path):
        path = "/runs?task=backup&state=succeeded&limit=500"
        runs = until(lambda: len(found := admin.call("GET", path)["items"]) == COMMANDS and found, 300)
    assert sorted((tmp_path / "ran").read_text().splitlines()) == sorted(
        f"{run['idempotency_key']} the-password" for run in runs
    )
    log = [line["message"] for line in admin.call("GET", f"/runs/{runs[0]['id']}/logs")["items"]]
    assert f"{runs[0]['idempotency_key']} [redacted]" in log
    idle = admin.call("POST", "/agents/idle/claim", {"queues": ["db"], "wait": 15})
    # A reply that had been held would say to ask again at once.
    assert (idle["attempts"], idle["ask_again_in"] > 0) == ([], True)
