"""The cases of delayed runs, from the request that puts each one to its end."""

import json
from datetime import timedelta

from benchmarks.cost.cloud import Cloud
from benchmarks.cost.stack import synthesised
from benchmarks.cost.workloads import Case, add_tasks, less_idle, result_of
from onbeat.api.http.gateway_events import http_event
from onbeat.engine.tenants.api_keys import issue_key
from onbeat.model.access import Actor
from onbeat.model.run import run_id
from onbeat.model.time import format_instant
from tests.simulation.timeline import millis
from tests.support.world import START

# Here `tasks` is the number of runs, and `period` the seconds between two requests.
DELAYED_CASES = {
    "delayed": Case("Delayed, put one by one and spread out", tasks=300, period=3),
    "delayed-bulk": Case("Delayed, put in bulk and 100 to a second", tasks=300, period=300),
}
# In seconds. The delay is beyond any timer's reach, as that of a reminder is.
BEGIN, SPAN, DELAY, LENGTH = 305, 900, 1200, 2400


def cost(case, seed=0):
    """Plays the runs' whole lives, and subtracts what an idle stack uses meanwhile."""
    stack, runs, tokens = synthesised(case.options), {}, []
    each = max(case.tasks * case.period // SPAN, 1)

    def deploy(engine):
        add_tasks(engine, {"default": [{"name": "remind", "target": {"url": "https://jobs.example.com/remind"}}]})
        tokens.append(issue_key(engine, Actor("cost", "platform", "default"), "operator")[1])

    with Cloud(stack, case.limits, seed).running() as cloud:
        (api,) = (arn for arn, function in cloud.lambdas.functions.items() if function.name == "api")
        cloud.deploy(deploy)
        cloud.run_until(BEGIN)
        cloud.meter.used.clear()
        for number, first in enumerate(range(0, case.tasks, each)):
            cloud.run_until(now := BEGIN + number * case.period)
            due, keys = START + timedelta(seconds=now + DELAY), [f"user-{first + n}" for n in range(each)]
            runs |= {run_id("default", "remind", due, f"delayed {key}"): (millis(due), 1) for key in keys}
            cloud.meter.used["api"]["gateway"] += 1
            cloud.lambdas.run(api, _request(keys, format_instant(due), tokens[0]), lambda reply: None)
        result = result_of(cloud, case, runs, BEGIN + LENGTH)
    return less_idle(result, BEGIN, LENGTH, seed)


def _request(keys, at, token):
    method, path, body = "POST", "", {"put": [{"key": key, "at": at} for key in keys]}
    if len(keys) == 1:
        method, path, body = "PUT", f"/{keys[0]}", {"at": at}
    headers = {"authorization": f"Bearer {token}"}
    return http_event(method, f"/tasks/remind/delayed{path}", "", headers, json.dumps(body).encode())
