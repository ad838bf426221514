"""What the construct tells its functions, in `ONBEAT_` variables."""

from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict

from onbeat.adapters.aws.metrics import Backend
from onbeat.model.policy import Sla
from onbeat.model.time import Duration


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ONBEAT_", frozen=True)

    service: str
    public_url: str
    table: str
    shards: int
    bucket: str
    bus: str
    secrets_prefix: str
    kms_key: str | None = None
    dispatch_queue: str
    sweep_queue: str
    dead_letter_queue: str
    retry_machine: str
    quick_retry_machine: str | None = None
    # An executor is not told: a function that invokes itself meets Lambda's loop detection.
    executor: str | None = None
    job_runner: str | None = None
    plugins: bool = False
    mail_from: str | None = None
    retention: Duration
    audit_retention: Duration
    sla_classes: dict[str, Sla]
    metrics: Backend
    metrics_by_tenant: bool
    log_level: str
    # The API function reads it as `OidcSettings`, whose imports the others are spared.
    oidc: dict[str, Any] | None = None
