"""The construct's options that are plain values. They are checked at synth, and each fault names its option."""

import json
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from onbeat.adapters import otel
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.mail import Address
from onbeat.model.names import Name, TenantName
from onbeat.model.policy import Sla
from onbeat.model.time import Duration, duration_between

# All of a function's variables share 4 KB.
MAX_SLA_CLASSES_BYTES = 1500
# What a new on-demand table or index is ready for. DynamoDB refuses to lower it.
ON_DEMAND_WARMTH = {"reads": 12_000, "writes": 4_000}

FunctionName = Literal["Api", "Preflight", "Dispatch", "Executor", "JobRunner", "Sweep", "Feed", "Intake", "Reconcile"]
# The table itself, and each of its indexes.
TablePart = Literal["table", "due", "list"]
_Units = Annotated[StrictInt, Field(ge=1)]


def _https(url: str) -> str:
    if not url.startswith("https://") and "${Token[" not in url:
        raise ValueError("must be an https:// URL")
    return url


def _fits(classes: dict[str, Sla]) -> dict[str, Sla]:
    if (size := len(sla_classes_json(classes))) > MAX_SLA_CLASSES_BYTES:
        raise ValueError(f"is {size} bytes as JSON; the limit is {MAX_SLA_CLASSES_BYTES}")
    return classes


def _usable_variables(variables: dict[str, str]) -> dict[str, str]:
    if others := [name for name in variables if not name.startswith("OTEL_")]:
        raise ValueError(f"takes only OpenTelemetry's variables, which start with OTEL_, not {others[0]!r}")
    if not any(map(variables.get, otel.ENDPOINTS)):
        raise ValueError("needs OTEL_EXPORTER_OTLP_ENDPOINT")
    if not all(variables[name].lower().startswith(("http", "${")) for name in otel.ENDPOINTS if variables.get(name)):
        raise ValueError("needs an endpoint that starts with http:// or https://")
    if {variables.get(name, otel.PROTOCOL) for name in otel.PROTOCOLS} != {otel.PROTOCOL}:
        raise ValueError(f"can send only the protocol {otel.PROTOCOL}")
    return variables


def sla_classes_json(classes: dict[str, Sla]) -> str:
    plain = {name: sla.model_dump(mode="json", exclude_none=True) for name, sla in classes.items()}
    return json.dumps(plain, separators=(",", ":"))


class Cognito(Document):
    """Has the construct make a user pool."""

    domain_prefix: str | None = Field(
        None, description="The hosted sign-in page's prefix, which must be unique in the region"
    )


class Oidc(Document):
    """The team's own provider."""

    issuer: Annotated[str, AfterValidator(_https)]
    audience: str = Field(min_length=1)
    client_id: str | None = Field(None, description="The public client with which the console signs in")
    groups_claim: str = "cognito:groups"
    scopes: tuple[str, ...] = Field(("openid",), description="The scopes that the console asks for")


class Throughput(Document):
    """Read and write units a second."""

    reads: _Units
    writes: _Units


class Capacity(Throughput):
    """Provisioned units. Where a maximum is given, auto scaling moves between the two."""

    max_reads: _Units | None = None
    max_writes: _Units | None = None
    target_percent: Annotated[StrictInt, Field(ge=20, le=90)] = 70


class ExistingStorage(Document):
    """A table and a bucket that an earlier stack left, or that were restored."""

    table: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{3,255}$|\$\{Token\[")]
    stream_arn: Annotated[str, Field(pattern=r"^arn:.*:table/.+/stream/|\$\{Token\[")]
    bucket: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$|\$\{Token\[")]
    secrets_prefix: Annotated[str, Field(pattern=r"^/onbeat/[A-Za-z0-9_.-]+/tenant$")] | None = None


class Options(Document):
    shards: Annotated[StrictInt, Field(ge=1, le=256)] = 16
    list_shards: dict[TenantName, Annotated[StrictInt, Field(ge=1, le=32)]] = Field(
        default_factory=dict, max_length=200
    )
    retention: Annotated[Duration, duration_between("1d", "1800d")] = timedelta(days=30)
    audit_retention: Annotated[Duration, duration_between("1d", "3660d")] = timedelta(days=400)
    sla_classes: Annotated[dict[Name, Sla], AfterValidator(_fits)] = Field(default_factory=dict)
    # Each adds a statement to the policies of two queues, and SQS allows 20 statements and 8 KB.
    aws_events: tuple[dict[str, Any], ...] = Field((), max_length=10)
    public_url: Annotated[str, Field(pattern=r"^(https?://|\$\{Token\[)")] | None = None
    requests_per_second: Annotated[StrictInt, Field(ge=1, le=10_000)] = 200
    # A queue's event source cannot be held to fewer than two executions.
    reserved_concurrency: dict[FunctionName, Annotated[StrictInt, Field(ge=2)]] = Field(default_factory=dict)
    warm_throughput: dict[TablePart, Throughput] = Field(default_factory=dict)
    provisioned_capacity: dict[TablePart, Capacity] = Field(default_factory=dict)
    existing_storage: ExistingStorage | None = None
    metrics: Literal["cloudwatch", "datadog"] = "cloudwatch"
    metrics_by_tenant: StrictBool = False
    dashboard: StrictBool = True
    # X-Ray takes a function's first request of each second, so it would trace every lone run, at $5 a million.
    trace_runs: StrictBool = False
    otel: Annotated[dict[str, str], AfterValidator(_usable_variables)] | None = None
    mail_from: Address | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    plugins: tuple[Annotated[str, Field(pattern=r"^[^-]")], ...] = ()
    # By default, on if the extra is installed where the synth runs.
    rescan: StrictBool | None = None
    job_memory: Annotated[StrictInt, Field(ge=256, le=10_240)] = 1024


def check_table_options(options: Options) -> None:
    """Raises `Invalid` for throughput options that contradict each other, or that DynamoDB would refuse."""
    provisioned = options.provisioned_capacity
    for name in ("warm_throughput", "provisioned_capacity") if options.existing_storage else ():
        if getattr(options, name):
            raise Invalid(name, "cannot be given with existing_storage; set it on that table yourself")
    for part in get_args(TablePart):
        if provisioned and part not in provisioned:
            raise Invalid(f"provisioned_capacity.{part}", "is required, since a table and its indexes are billed alike")
        warm, capacity = options.warm_throughput.get(part), provisioned.get(part)
        for kind, on_demand in ON_DEMAND_WARMTH.items():
            least = getattr(capacity, kind) if capacity else on_demand
            if warm and getattr(warm, kind) < least:
                raise Invalid(f"warm_throughput.{part}.{kind}", f"must be at least {least}, which it starts with")
            if capacity and (getattr(capacity, f"max_{kind}") or least) < least:
                raise Invalid(f"provisioned_capacity.{part}.max_{kind}", f"must be at least {kind}, which is {least}")
