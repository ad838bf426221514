"""What an agent with nothing to do costs. It asks whenever the API tells it to."""

import json
from collections import Counter, defaultdict

from benchmarks.cost import prices
from benchmarks.cost.cloud import Cloud
from benchmarks.cost.limits import Limits
from benchmarks.cost.stack import synthesised
from onbeat.api.http.gateway_events import http_event
from onbeat.engine.tenants.api_keys import issue_key
from onbeat.model.access import Actor

# In seconds.
BEGIN, LENGTH = 300, 600


def idle_agent_month(options, seed=0):
    """Returns the amounts that the API uses in a month."""
    tokens, replies, now = [], [], 0
    body = json.dumps({"queues": ["db-hosts"], "version": "0.1.0", "concurrency": 4, "wait": 10}).encode()

    def deploy(engine):
        tokens.append(issue_key(engine, Actor("cost", "platform", "default"), "agent", None, ("db-hosts",))[1])

    with Cloud(synthesised(options), Limits(), seed).running() as cloud:
        (api,) = (arn for arn, function in cloud.lambdas.functions.items() if function.name == "api")
        cloud.deploy(deploy)
        request = http_event("POST", "/agents/db-1/claim", "", {"authorization": f"Bearer {tokens[0]}"}, body)
        for end in (BEGIN, BEGIN + LENGTH):
            cloud.meter.used.clear()
            while now < end:
                cloud.run_until(now)
                cloud.meter.used["api"]["gateway"] += 1
                cloud.lambdas.run(api, request, replies.append)
                while not replies:
                    cloud.run_until(now := now + 0.05)
                now += json.loads(replies.pop()["body"])["ask_again_in"]
        used = defaultdict(
            Counter, {step: counts for step, counts in cloud.meter.used.items() if step.startswith("api")}
        )
    return prices.per_month(used, LENGTH, 0)
