"""A typed client of Onbeat's API, for plain and for asynchronous code. It loads neither the engine nor boto3."""

from onbeat.client._clients import AsyncClient, Client
from onbeat.client._errors import ApiError, ClientError, ConnectionFailed, FieldProblem, Problem
from onbeat.client._exchange import Response
from onbeat.client._replies import (
    Alert,
    Applied,
    Attempt,
    Backfilled,
    LogLine,
    Pause,
    Progress,
    Published,
    Run,
    RunState,
    Task,
)

__all__ = [
    "Alert",
    "ApiError",
    "Applied",
    "AsyncClient",
    "Attempt",
    "Backfilled",
    "Client",
    "ClientError",
    "ConnectionFailed",
    "FieldProblem",
    "LogLine",
    "Pause",
    "Problem",
    "Progress",
    "Published",
    "Response",
    "Run",
    "RunState",
    "Task",
]
