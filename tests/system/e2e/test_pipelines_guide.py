"""Runs docs/guides/pipeline.md as it is written, and kills a server in the middle of a backfill."""

import json
import re
import shlex
from pathlib import Path

from tests.support.receiver import Receiver, Reply
from tests.support.server import Server, eventually

GUIDE = (Path(__file__).parents[3] / "docs/guides/pipeline.md").read_text()


def test_the_guide_builds_its_pipeline_from_an_empty_file(tmp_path):
    (tmp_path / "nightly.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1])
    lines = [line for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.S) for line in block.splitlines()]
    printed = {}
    with Server(tmp_path / "data", "--allow-commands", env={"HOME": str(tmp_path)}) as server:
        for line in lines:
            program, *words = shlex.split(line, comments=True)
            if program != "onbeat":
                {"touch": Path.touch, "rm": Path.unlink}[program](tmp_path / words[0].removeprefix("~/"))
                continue
            if words[0] == "backfill":
                eventually(lambda: server.call("GET", "/pipelines/ads/runs")["items"][0]["state"] == "succeeded")
                search, warehouse = ((tmp_path / name).read_text() for name in ("search.txt", "warehouse.json"))
            elif words[0] == "pipelines":
                eventually(lambda: any("failed" in run["reason"] for run in server.items("/runs?task=transform")))
            done = server.cli(*words, cwd=tmp_path)
            assert done.returncode == int((re.search(r"# exits (\d)", line) or "00")[1]), done.stderr
            printed[words[0]] = done.stdout + done.stderr
        instants = server.call("GET", "/pipelines/search/runs?until=2026-02-01T00:00:00Z")["items"]
        paused = server.cli("pause", "ads").stderr

    assert all("`warehouse` would miss 06:00 Europe/Berlin" in printed[command] for command in ("apply", "forecast"))
    assert "transform: waiting: waiting for ads (failed: run " in printed["pipelines"]
    assert re.search(r"2026-01-15T01:00:00Z +failed +failed +succeeded +succeeded +waiting +- +-", printed["pipelines"])
    assert search.strip() == json.loads(warehouse)["as_of"] == "2026-01-15T01:00:00Z"
    assert json.loads(warehouse)["upstream"]["transform"]["run_id"] == instants[0]["runs"]["transform"]["id"]
    assert "succeeded: 7 of 7 done" in printed["backfill"]
    assert [each["state"] for each in instants] == ["succeeded"] * 8
    assert "will stop during the pause: transform, search, warehouse" in paused


def test_a_backfill_goes_on_in_order_after_kill_9(tmp_path):
    with Receiver() as receiver, Server(tmp_path / "data") as server:
        for name, trigger in (
            ("a", {"cron": "0 2 1 1 *"}),
            ("b", {"cron": "0 2 1 1 *"}),
            ("both", {"after": ["a", "b"]}),
        ):
            task = {"name": name, "trigger": trigger, "target": {"url": receiver.url(f"/{name}")}}
            server.call("POST", "/tasks", task | {"retry": {"backoff": "0s"}})
        receiver.answer("/both", Reply(), Reply(hang=True), Reply())
        run = server.call(
            "POST", "/pipelines/both/backfill", {"from": "2020-01-01T00:00:00Z", "to": "2023-06-01T00:00:00Z"}
        )
        receiver.wait_for_requests("/both", 2)
        server.restart()
        eventually(lambda: server.call("GET", f"/runs/{run['id']}")["state"] == "succeeded")
        years = {name: [each.json["as_of"][:4] for each in receiver.requests(f"/{name}")] for name in ("a", "both")}
    assert years == {"a": ["2020", "2021", "2022", "2023"], "both": ["2020", "2021", "2021", "2022", "2023"]}
