"""The server's settings: from its config file, or from `ONBEAT_` variables in the environment."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from onbeat.adapters.logs import LogFormat
from onbeat.adapters.mail import SmtpSettings
from onbeat.api.http.oidc import OidcSettings
from onbeat.model.names import Name
from onbeat.model.policy import Sla
from onbeat.model.request import Url
from onbeat.model.time import Duration, duration_between


class Config(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ONBEAT_", env_nested_delimiter="__", extra="forbid", frozen=True)

    public_url: Url | None = Field(None, description="Where targets reach this server, for callbacks")
    retention: Annotated[Duration, duration_between("1m", "1800d")] = timedelta(days=30)
    audit_retention: Annotated[Duration, duration_between("1m", "3660d")] = timedelta(days=400)
    max_in_flight: int = Field(5000, ge=1, le=100_000, description="Attempts that may be in the air at once")
    job_processes: int = Field(32, ge=1, le=1000, description="Attempts of Python jobs that may run at once")
    drain_timeout: Annotated[Duration, duration_between("0s", "1h")] = timedelta(seconds=25)
    sla_classes: dict[Name, Sla] = Field(
        default_factory=dict,
        description="Added to the packaged classes. One with the same name replaces the packaged one",
    )
    oidc: OidcSettings | None = Field(None, description="An identity provider whose tokens work as well as keys")
    smtp: SmtpSettings | None = Field(None, description="The mail server for webhooks with a mailto URL")
    log_format: LogFormat | None = Field(None, description="By default, text on a terminal and JSON otherwise")
    log_level: Literal["debug", "info", "warning", "error"] = "info"
