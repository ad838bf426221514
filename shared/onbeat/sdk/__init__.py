"""What authors of jobs and plugins import. These names are public; the modules behind them are not.

docs/reference/jobs.md is the reference.
"""

from onbeat.model.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    OnbeatError,
    RateLimited,
    TooLarge,
    Unavailable,
    Unreadable,
)
from onbeat.model.tenant import Limits
from onbeat.ports.host import Upload
from onbeat.sdk._context import Context, JobContext, RouteContext
from onbeat.sdk._fetching import Fetched
from onbeat.sdk._jobs import Jobs
from onbeat.sdk._patterns import EventPattern
from onbeat.sdk._storage import Blobs, Store, Transaction
from onbeat.sdk._types import Cancelled, DoNotRetry, Response, RetryAfter, RunStatus, TriggerOutcome

__all__ = [
    "Blobs",
    "Cancelled",
    "Conflict",
    "Context",
    "DoNotRetry",
    "EventPattern",
    "Fetched",
    "Forbidden",
    "Invalid",
    "JobContext",
    "Jobs",
    "Limits",
    "NotFound",
    "OnbeatError",
    "RateLimited",
    "Response",
    "RetryAfter",
    "RouteContext",
    "RunStatus",
    "Store",
    "TooLarge",
    "Transaction",
    "TriggerOutcome",
    "Unavailable",
    "Unreadable",
    "Upload",
]
