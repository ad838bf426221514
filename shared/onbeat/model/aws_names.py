"""The ARNs and other names of AWS resources that a target may hold."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from onbeat.model.names import upper_case

_REGION = r"[a-z]{2,4}(?:-[a-z]{1,16}){1,2}-\d{1,2}"
_QUEUE_NAME = r"(?:[\w-]{1,80}|[\w-]{1,75}\.fifo)"
QUEUE_URL = rf"https://sqs\.({_REGION})\.amazonaws\.com(?:\.cn)?/(\d{{12}})/({_QUEUE_NAME})"


def _like(pattern: str, wanted: str) -> AfterValidator:
    compiled = re.compile(pattern, re.ASCII)

    def check(value: str) -> str:
        if not compiled.fullmatch(value):
            raise ValueError(f"must be {wanted}")
        return value

    return AfterValidator(check)


def _arn_pattern(service: str, resource: str) -> str:
    return rf"arn:aws[a-z-]{{0,12}}:{service}:{_REGION}:\d{{12}}:{resource}"


def _arn(service: str, resource: str, example: str) -> AfterValidator:
    return _like(_arn_pattern(service, resource), f"an ARN such as arn:aws:{service}:us-east-1:123456789012:{example}")


_QUALIFIER = r"(:[\w$.-]{1,128})?"
FunctionArn = Annotated[str, _arn("lambda", r"function:[\w-]{1,64}" + _QUALIFIER, "function:report")]
StateMachineArn = Annotated[str, _arn("states", r"stateMachine:[\w.+=@()!'-]{1,80}" + _QUALIFIER, "stateMachine:etl")]
ClusterArn = Annotated[str, _arn("ecs", r"cluster/[\w-]{1,255}", "cluster/batch")]
TaskDefinitionArn = Annotated[str, _arn("ecs", r"task-definition/[\w-]{1,255}(:\d{1,10})?", "task-definition/etl:3")]
BusArn = Annotated[str, _arn("events", r"event-bus/[\w./-]{1,256}", "event-bus/orders")]
Queue = Annotated[
    str,
    _like(
        f"{_arn_pattern('sqs', _QUEUE_NAME)}|{QUEUE_URL}",
        "an ARN such as arn:aws:sqs:us-east-1:123456789012:jobs, "
        "or a URL such as https://sqs.us-east-1.amazonaws.com/123456789012/jobs",
    ),
]
GroupId = Annotated[str, _like(r"[!-~]{1,128}", "1 to 128 ASCII letters, digits or punctuation marks")]
ContainerName = Annotated[str, _like(r"[\w-]{1,255}", "1 to 255 of A-Z a-z 0-9 _ -")]
SubnetId = Annotated[str, _like(r"subnet-[0-9a-z]{1,32}", "an id such as subnet-0a1b2c3d")]
SecurityGroupId = Annotated[str, _like(r"sg-[0-9a-z]{1,32}", "an id such as sg-0a1b2c3d")]
LaunchType = Annotated[Literal["FARGATE", "EC2", "EXTERNAL"], BeforeValidator(upper_case)]


RoleArn = Annotated[
    str,
    _like(
        r"arn:aws[a-z-]{0,12}:iam::\d{12}:role/[\w+=,.@/-]{1,576}",
        "an ARN such as arn:aws:iam::123456789012:role/reports",
    ),
]
Region = Annotated[str, _like(_REGION, "a region such as us-east-1")]
SigningName = Annotated[str, _like(r"[a-z0-9-]{1,64}", "a service's signing name, such as execute-api or lambda")]
