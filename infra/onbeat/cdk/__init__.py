"""Onbeat as a CDK construct. docs/reference/aws.md is its manual."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onbeat.cdk.bundle import Bundle
from onbeat.cdk.options import Cognito, Oidc

if TYPE_CHECKING:
    from onbeat.cdk.scheduler import Scheduler

__all__ = ["Bundle", "Cognito", "Oidc", "Scheduler"]


def __getattr__(name: str) -> Any:
    # Importing the CDK starts Node and takes seconds, and `python -m onbeat.cdk.platform_key` needs neither.
    if name == "Scheduler":
        return import_module("onbeat.cdk.scheduler").Scheduler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
