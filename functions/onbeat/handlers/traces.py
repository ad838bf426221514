"""Exports spans. It reads the table's stream apart from `feed`, so that a slow collector holds up nothing else."""

from contextlib import suppress
from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from onbeat.adapters.aws.dynamodb import DynamoStore
from onbeat.adapters.aws.feed import StreamFeed
from onbeat.adapters.otel import traces_from_environment
from onbeat.engine.monitoring.spans import spans_of
from onbeat.handlers.wiring import Wiring, wired
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.run import Run

exporter = cache(traces_from_environment)


@wired
def handler(aws: Wiring, event: dict[str, Any], context: LambdaContext) -> None:
    runs = []
    # `feed` reports the records that cannot be read.
    for change in StreamFeed(event["Records"], lambda *_: None).read():
        with suppress(Damaged, NewerFormat):
            runs += [(Run.decode(change.body), change.topics)] if change.key.partition.startswith("run#") else []
    if traces := exporter():
        traces.export(spans_of(DynamoStore(aws.client("dynamodb"), aws.environment.table), runs))
        # The process may be frozen as soon as this returns.
        traces.flush()
