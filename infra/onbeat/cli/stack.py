"""A deployed stack, as the user's own AWS credentials see it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from onbeat.adapters.aws.clients import aws_client
from onbeat.cdk.platform_key import OUTPUT_SUFFIX
from onbeat.cli.output import Failure

# An Express execution lasts five minutes at most.
LONGEST_CALL_SECONDS = 310


class AwsFailure(Failure):
    """An AWS service refused a call, or did not answer it."""


@contextmanager
def calling_aws() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise AwsFailure(str(error)) from None


class Stack:
    def __init__(self, name: str, scheduler: str | None) -> None:
        self.name = name
        self._clients: dict[str, Any] = {}
        with calling_aws():
            (described,) = self.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
        self._outputs = {each["OutputKey"]: each["OutputValue"] for each in described.get("Outputs", ())}
        labels = [key.removesuffix(OUTPUT_SUFFIX) for key in self._outputs if key.endswith(OUTPUT_SUFFIX)]
        if not labels:
            raise Failure(f"The stack {name} holds no Onbeat scheduler.")
        if scheduler not in labels and (scheduler or len(labels) > 1):
            raise Failure(f"Give --scheduler one of: {', '.join(labels)}.")
        self._label = scheduler or labels[0]

    def client(self, service: str) -> Any:
        if service not in self._clients:
            # These two do work that must not be repeated, and wait for its end.
            once = service in ("lambda", "stepfunctions")
            timeout = LONGEST_CALL_SECONDS if service == "stepfunctions" else 60
            self._clients[service] = aws_client(service, retries=not once, read_timeout=timeout)
        return self._clients[service]

    def output(self, name: str) -> str:
        return str(self._outputs[self._label + name])

    def resource(self, path: str) -> str:
        """Returns the physical id of the resource at this path within the scheduler, such as `Tick/Schedule`."""
        if (found := self._resources.get(self._label + path.replace("/", ""))) is None:
            raise MissingResource(f"The stack {self.name} has no resource {path}.")
        return found

    @cached_property
    def _resources(self) -> dict[str, str]:
        pages = self.client("cloudformation").get_paginator("list_stack_resources").paginate(StackName=self.name)
        # The CDK ends a logical id with a hash of eight characters.
        return {
            each["LogicalResourceId"][:-8]: each["PhysicalResourceId"]
            for page in pages
            for each in page["StackResourceSummaries"]
            if "PhysicalResourceId" in each
        }

    def variables(self) -> dict[str, str]:
        """Returns what the construct tells its functions, which includes where the data is."""
        with calling_aws():
            described = self.client("lambda").get_function_configuration(FunctionName=self.output(OUTPUT_SUFFIX))
        if "Variables" not in described["Environment"]:
            raise AwsFailure(f"The functions' variables cannot be read: {described['Environment'].get('Error')}")
        return dict(described["Environment"]["Variables"])

    def issue_key(self, description: str) -> tuple[str, str]:
        """Returns a new platform key's id, and the key."""
        with calling_aws():
            reply = self.client("lambda").invoke(
                FunctionName=self.output(OUTPUT_SUFFIX), Payload=json.dumps({"description": description})
            )
            answer = json.load(reply["Payload"])
        if reply.get("FunctionError"):
            raise Failure(f"The function PlatformKey issued no key: {answer.get('errorMessage')}. Read its log.")
        return answer["id"], answer["key"]

    def is_enabled(self, schedule: str) -> bool:
        return bool(self.client("scheduler").get_schedule(Name=self.resource(schedule))["State"] == "ENABLED")


class MissingResource(Failure):
    """The stack is of another release than this command."""
