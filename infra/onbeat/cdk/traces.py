"""The function that sends spans to an OpenTelemetry collector."""

from collections.abc import Mapping
from typing import cast

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_event_sources as sources

from onbeat.adapters.aws.dynamodb_layout import STREAM_FILTER
from onbeat.cdk.functions import Functions
from onbeat.cdk.permissions import acknowledge
from onbeat.cdk.storage import Storage


def add_traces(
    functions: Functions,
    storage: Storage,
    variables: Mapping[str, str],
    vpc: ec2.IVpc | None,
    vpc_subnets: ec2.SubnetSelection | None,
) -> None:
    """It is the stream's second reader, which is as many as DynamoDB allows without throttling."""
    function = functions.add(
        "Traces",
        "traces",
        "sends spans to a collector",
        seconds=120,
        megabytes=512,
        traced=False,
        vpc=vpc,
        vpc_subnets=vpc_subnets,
        otel=variables,
    )
    storage.grant_reading(function)
    function.add_event_source(
        sources.DynamoEventSource(
            storage.table,
            starting_position=lambda_.StartingPosition.LATEST,
            batch_size=1000,
            max_batching_window=cdk.Duration.seconds(5),
            filters=[lambda_.FilterCriteria.filter(STREAM_FILTER)],
            # Spans are worth little once they are old, so a backlog is dropped.
            max_record_age=cdk.Duration.minutes(15),
            retry_attempts=1,
        )
    )
    reason = "The CDK grants a stream's reader dynamodb:ListStreams, which takes no resource"
    acknowledge(cast(iam.Role, function.role), "IAM5[Resource::*]", reason)
