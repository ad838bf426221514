"""What a tab costs that shows the Overview all month."""

import json
from collections import Counter, defaultdict
from datetime import timedelta

from benchmarks.cost import prices
from benchmarks.cost.cloud import Cloud
from benchmarks.cost.limits import Limits
from benchmarks.cost.stack import synthesised
from benchmarks.cost.workloads import add_tasks
from onbeat.api.http.gateway_events import http_event
from onbeat.engine.monitoring.rollups.counting import roll_up
from onbeat.engine.tenants.api_keys import issue_key
from onbeat.model.access import Actor
from onbeat.model.time import format_instant
from tests.support.history import made_up_runs, put_runs
from tests.support.world import START

# That is a million runs in 30 days.
TASKS, PERIOD, RUNS_A_DAY = 100, 260, 33_333
# In seconds.
BEGIN, LENGTH = 600, 1800


def open_overview_month(options, seed=0):
    """Returns the amounts that the API uses in a month, for a tenant with default quotas and many dead letters."""
    tokens, replies, now, report_due = [], [], 0, 0

    def deploy(engine):
        def task(number):
            trigger = {
                "every": f"{PERIOD}s",
                "start_at": format_instant(START + timedelta(seconds=10 + number * PERIOD // TASKS)),
            }
            return {"name": f"task-{number}", "trigger": trigger, "target": {"url": "https://jobs.example.com/sync"}}

        add_tasks(engine, {"team": [task(number) for number in range(TASKS)]})
        since = START - timedelta(days=1)
        put_runs(
            engine.store,
            made_up_runs(since, START - timedelta(minutes=11), runs=RUNS_A_DAY, tasks=TASKS, tenant="team"),
        )
        roll_up(engine)
        tokens.append(issue_key(engine, Actor("cost", "platform", "team"), "viewer")[1])

    with Cloud(synthesised(options), Limits(), seed).running() as cloud:
        (api,) = (arn for arn, function in cloud.lambdas.functions.items() if function.name == "api")
        cloud.deploy(deploy)
        for end in (BEGIN, BEGIN + LENGTH):
            cloud.meter.used.clear()
            while now < end:
                cloud.run_until(now)
                cloud.meter.used["api"]["gateway"] += 1
                query, headers = f"report={now >= report_due}", {"authorization": f"Bearer {tokens[0]}"}
                cloud.lambdas.run(api, http_event("GET", "/overview", query, headers, b""), replies.append)
                asked_at = now
                while not replies:
                    cloud.run_until(now := now + 0.05)
                page = json.loads(replies.pop()["body"])
                if page["report"]:
                    assert not page["report"]["partial"], "the figures must be whole"
                    report_due = now + page["refresh_report_seconds"]
                now = max(now, asked_at + page["refresh_seconds"])
        used = defaultdict(
            Counter, {step: counts for step, counts in cloud.meter.used.items() if step.startswith("api")}
        )
    return prices.per_month(used, LENGTH, 0)
