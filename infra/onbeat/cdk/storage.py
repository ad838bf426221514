"""The table, the bucket and the tenants' secrets, and who may use them. All three outlive the stack."""

import math
from datetime import timedelta
from functools import partial
from typing import Any, cast

import aws_cdk as cdk
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from constructs import Construct

from onbeat.adapters.aws import dynamodb_layout as layout
from onbeat.adapters.aws.key_copies import STACK_KEY
from onbeat.cdk.options import Capacity, Options, TablePart
from onbeat.cdk.permissions import acknowledge, allow, allow_under
from onbeat.ports.blobs import EXPIRING, input_lifetime

_TYPES = {"S": dynamodb.AttributeType.STRING, "N": dynamodb.AttributeType.NUMBER}


def _attribute(name: str, kind: str = "S") -> dynamodb.Attribute:
    return dynamodb.Attribute(name=name, type=_TYPES[kind])


def _throughput(options: Options, part: TablePart) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if warm := options.warm_throughput.get(part):
        settings["warm_throughput"] = {"read_units_per_second": warm.reads, "write_units_per_second": warm.writes}
    if capacity := options.provisioned_capacity.get(part):
        settings |= {"read_capacity": capacity.reads, "write_capacity": capacity.writes}
    return settings


def _auto_scale(table: dynamodb.Table, part: TablePart, capacity: Capacity) -> None:
    reads: Any = partial(table.auto_scale_global_secondary_index_read_capacity, part)
    writes: Any = partial(table.auto_scale_global_secondary_index_write_capacity, part)
    if part == "table":
        reads, writes = table.auto_scale_read_capacity, table.auto_scale_write_capacity
    for scale, low, high in (
        (reads, capacity.reads, capacity.max_reads),
        (writes, capacity.writes, capacity.max_writes),
    ):
        if high:
            scaling = scale(min_capacity=low, max_capacity=high)
            scaling.scale_on_utilization(target_utilization_percent=capacity.target_percent)


class Storage(Construct):
    """A change to these ids would replace the table and the bucket with empty ones."""

    def __init__(self, scope: Construct, service: str, options: Options, key: kms.IKey | None) -> None:
        super().__init__(scope, "Storage")
        self._key = key
        existing = options.existing_storage
        # Each table has a folder beneath this, which the functions choose and record in the table.
        self.secrets_prefix = (existing and existing.secrets_prefix) or f"/onbeat/{service}/tenant"
        self.table: dynamodb.ITable
        self.bucket: s3.IBucket
        if existing:
            self.table = dynamodb.Table.from_table_attributes(
                self, "Table", table_name=existing.table, table_stream_arn=existing.stream_arn, encryption_key=key
            )
            self.bucket = s3.Bucket.from_bucket_attributes(
                self, "Bucket", bucket_name=existing.bucket, encryption_key=key
            )
        else:
            self.table, self.bucket = self._new_table(options), self._new_bucket(options.retention)

    def _new_table(self, options: Options) -> dynamodb.Table:
        provisioned = options.provisioned_capacity
        table = dynamodb.Table(
            self,
            "Table",
            partition_key=_attribute(layout.PARTITION),
            sort_key=_attribute(layout.SORT),
            billing_mode=dynamodb.BillingMode.PROVISIONED if provisioned else dynamodb.BillingMode.PAY_PER_REQUEST,
            stream=dynamodb.StreamViewType(layout.STREAM_VIEW),
            time_to_live_attribute=layout.EXPIRES_AT,
            point_in_time_recovery_specification={"point_in_time_recovery_enabled": True},
            encryption_key=self._key,
            removal_policy=cdk.RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
            **_throughput(options, "table"),
        )
        for index in layout.INDEXES:
            table.add_global_secondary_index(
                index_name=index.name,
                partition_key=_attribute(index.partition),
                sort_key=_attribute(index.sort, index.sort_type),
                projection_type=dynamodb.ProjectionType.KEYS_ONLY,
                **_throughput(options, cast(TablePart, index.name)),
            )
        for part, capacity in provisioned.items():
            _auto_scale(table, part, capacity)
        return table

    def _new_bucket(self, retention: timedelta) -> s3.Bucket:
        key = self._key
        kept_for = cdk.Duration.days(math.ceil(input_lifetime(retention) / timedelta(days=1)))
        bucket = s3.Bucket(
            self,
            "Bucket",
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            encryption=s3.BucketEncryption.KMS if key else s3.BucketEncryption.S3_MANAGED,
            encryption_key=key,
            bucket_key_enabled=True if key else None,
            lifecycle_rules=[s3.LifecycleRule(prefix=EXPIRING, expiration=kept_for)],
            removal_policy=cdk.RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )
        acknowledge(bucket, "S1", "Only Onbeat's functions are granted the bucket; CloudTrail can log its objects")
        return bucket

    def grant_store(self, function: iam.IGrantable) -> None:
        arn = self.table.table_arn
        actions = ("BatchGetItem", "ConditionCheckItem", "DeleteItem", "PutItem", "Query")
        allow(function, [f"dynamodb:{action}" for action in actions], [arn])
        allow(function, ["dynamodb:Query"], [f"{arn}/index/{index.name}" for index in layout.INDEXES])
        # The bucket and the secrets are under the same key, and whoever uses them uses the table.
        if self._key:
            self._key.grant(function, "kms:Decrypt", "kms:Encrypt", "kms:GenerateDataKey")

    def grant_reading(self, function: iam.IGrantable) -> None:
        allow(function, ["dynamodb:BatchGetItem"], [self.table.table_arn])
        if self._key:
            self._key.grant(function, "kms:Decrypt")

    def grant_blobs(self, function: iam.IGrantable, *more: str) -> None:
        allow(function, ["s3:ListBucket"], [self.bucket.bucket_arn])
        actions = [f"s3:{action}" for action in ("GetObject", "PutObject", *more)]
        allow_under(function, actions, self.bucket.arn_for_objects("*"), "Blobs are named by tenant and id")

    def grant_secrets(self, function: iam.IGrantable, *more: str) -> None:
        stack = cdk.Stack.of(self)
        arn = stack.format_arn(service="ssm", resource=f"parameter{self.secrets_prefix}/*")
        actions = [f"ssm:{action}" for action in ("GetParameter", *more)]
        allow_under(function, actions, arn, "Secrets are named by tenant, under this deployment's own prefix")

    def grant_stack_key(self, function: iam.IGrantable) -> None:
        """Lets it create the key that encrypts the copies of signing keys, and write no tenant's secret."""
        arn = cdk.Stack.of(self).format_arn(service="ssm", resource=f"parameter{self.secrets_prefix}/*{STACK_KEY}")
        allow_under(function, ["ssm:PutParameter"], arn, "The secrets' folder is chosen when the stack first runs")
