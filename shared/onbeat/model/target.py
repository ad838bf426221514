"""What a task calls. A target is an object with exactly one of the keys in `KINDS`."""

import difflib
import json
import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from onbeat.model.aws_names import (
    QUEUE_URL,
    BusArn,
    ClusterArn,
    ContainerName,
    FunctionArn,
    GroupId,
    LaunchType,
    Queue,
    RoleArn,
    SecurityGroupId,
    StateMachineArn,
    SubnetId,
    TaskDefinitionArn,
)
from onbeat.model.document import HIDDEN_TAG, Document, is_none
from onbeat.model.event import OWN_SOURCE
from onbeat.model.names import Kind, Name
from onbeat.model.request import (
    MAX_HEADERS,
    MAX_URL_LENGTH,
    TEXT_OR_SECRET,
    Auth,
    Encoding,
    HeaderName,
    HeaderValue,
    Method,
    Query,
    SecretRef,
    Url,
)

# In the `resources` of what `event` targets and jobs publish, so that the bus rule does not bring it back in.
TARGET_MARKER = "onbeat:target"
# The only key of an object in `input` that stands for a template's text, or for a secret's value.
FORMAT_MARK, SECRET_MARK = "$format", "$secret"


def payload_bytes(payload: JsonValue) -> bytes:
    """A payload as every target gets it: compact JSON in UTF-8, with any lone surrogate as its JSON escape."""
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _checked_source(source: str) -> str:
    if source.lower() == OWN_SOURCE or source.lower().startswith("aws."):
        raise ValueError(f"is reserved: {OWN_SOURCE} and aws.* cannot be used")
    return source


Completion = Literal["reply", "callback"]


class BaseTarget(Document):
    # The key that names this kind of target.
    kind: ClassVar[str]
    # Whether a worker waits for the work itself.
    awaited: ClassVar[bool] = True
    # Whether it runs on AWS too, where Lambda limits how long a worker can wait.
    hosted: ClassVar[bool] = True

    input: JsonValue = Field(None, description='Sent in place of the envelope. {"$": "params.x"} takes a value from it')
    completion: Completion = Field(
        "reply", description="With callback, the attempt continues until the target reports how it ended"
    )

    @field_validator("completion")
    @classmethod
    def _ends_one_way(cls, completion: Completion) -> Completion:
        if completion == "callback" and (not cls.awaited or cls.kind == "job"):
            raise ValueError(f"cannot be callback: Onbeat follows {cls.kind} targets to their end by itself")
        return completion

    @property
    def arns(self) -> dict[str, str]:
        """The AWS resources and the role that a call uses, by the path of the field that names each."""
        return {}

    @property
    def role(self) -> str | None:
        """The role that is assumed for a call."""
        return None

    @property
    def named_values(self) -> Mapping[str, str | SecretRef]:
        """Its headers, variables and the like, any of which may name a secret, by the path of the field."""
        return {}


class UrlTarget(BaseTarget):
    kind = "url"

    url: Url
    method: Method = "POST"
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict, max_length=MAX_HEADERS)
    path: Annotated[str, Field(min_length=1, max_length=MAX_URL_LENGTH)] | None = Field(
        None, description="A template that is appended to the URL's path, such as /{as_of:%Y-%m-%d}", exclude_if=is_none
    )
    query: Query | None = Field(None, description="Parameters to add: templates, or secrets", exclude_if=is_none)
    encoding: Encoding | None = Field(
        None,
        description="How the body is sent. By default, as the Content-Type header says, or as JSON",
        exclude_if=is_none,
    )
    auth: Auth | None = Field(None, exclude_if=is_none)

    @field_validator("auth")
    @classmethod
    def _sets_the_header(cls, auth: Auth | None, info: ValidationInfo) -> Auth | None:
        if auth and "authorization" in map(str.lower, info.data.get("headers", ())):
            raise ValueError("cannot be given beside an Authorization header, since it sets that header")
        return auth

    @property
    def role(self) -> str | None:
        return self.auth.sigv4.role_arn if self.auth and self.auth.sigv4 else None

    @property
    def arns(self) -> dict[str, str]:
        return {"auth.sigv4.role_arn": role} if (role := self.role) else {}

    @property
    def named_values(self) -> Mapping[str, str | SecretRef]:
        parts = {"headers": self.headers, "query": self.query, "auth": self.auth.values if self.auth else None}
        return {f"{part}.{name}": value for part, values in parts.items() if values for name, value in values.items()}


class AwsTarget(BaseTarget):
    role_arn: RoleArn | None = Field(
        None, description="A role to assume, with the tenant's name as the external id", exclude_if=is_none
    )

    @property
    def role(self) -> str | None:
        return self.role_arn

    @property
    def resources(self) -> dict[str, str]:
        """What the call acts on, by the path of the field that names each."""
        return {}

    @property
    def arns(self) -> dict[str, str]:
        return self.resources | ({"role_arn": self.role_arn} if self.role_arn else {})


class LambdaTarget(AwsTarget):
    kind = "lambda"

    function: FunctionArn = Field(alias="lambda")

    @property
    def resources(self) -> dict[str, str]:
        return {"lambda": self.function}


class QueueTarget(AwsTarget):
    kind = "queue"

    queue: Queue
    group_id: GroupId | None = Field(
        None, description="The message group. On a FIFO queue, the default is the task's name"
    )

    @property
    def arn(self) -> str:
        """The queue's ARN, however it was written."""
        url = re.fullmatch(QUEUE_URL, self.queue)
        if url is None:
            return self.queue
        region, account, name = url.groups()
        partition = "aws-cn" if region.startswith("cn-") else "aws-us-gov" if region.startswith("us-gov-") else "aws"
        return f"arn:{partition}:sqs:{region}:{account}:{name}"

    @property
    def resources(self) -> dict[str, str]:
        return {"queue": self.arn}


class StateMachineTarget(AwsTarget):
    kind = "state_machine"
    awaited = False

    state_machine: StateMachineArn

    @property
    def resources(self) -> dict[str, str]:
        return {"state_machine": self.state_machine}


class EcsTask(Document):
    cluster: ClusterArn
    task_definition: TaskDefinitionArn
    container: ContainerName = Field(
        description="The container that gets ONBEAT_PAYLOAD, and whose exit code decides the outcome"
    )
    launch_type: LaunchType | None = Field("FARGATE", description="If null, ECS uses the cluster's capacity providers")
    subnets: tuple[SubnetId, ...] = Field((), max_length=16, validate_default=True)
    security_groups: tuple[SecurityGroupId, ...] = Field((), max_length=5)
    assign_public_ip: bool = False

    @field_validator("subnets")
    @classmethod
    def _fargate_has_subnets(cls, subnets: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if not subnets and info.data.get("launch_type") == "FARGATE":
            raise ValueError("must name at least one subnet for the launch type FARGATE")
        return subnets

    @field_validator("security_groups", "assign_public_ip")
    @classmethod
    def _goes_with_subnets(cls, value: object, info: ValidationInfo) -> object:
        if value and info.data.get("subnets") == ():
            raise ValueError("has no effect without subnets")
        return value


class EcsTarget(AwsTarget):
    kind = "ecs"
    awaited = False

    ecs: EcsTask

    @property
    def resources(self) -> dict[str, str]:
        return {"ecs.cluster": self.ecs.cluster, "ecs.task_definition": self.ecs.task_definition}


class EventEntry(Document):
    source: Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_checked_source)]
    detail_type: str = Field(alias="detail-type", min_length=1, max_length=128)
    bus: BusArn | None = Field(None, description="The bus to publish to. The default is Onbeat's own")


class EventTarget(AwsTarget):
    kind = "event"

    event: EventEntry

    @model_validator(mode="after")
    def _role_has_a_bus(self) -> Self:
        if self.role_arn and not self.event.bus:
            raise ValueError("has role_arn, so it needs event.bus; Onbeat's own bus takes no role")
        return self

    @property
    def resources(self) -> dict[str, str]:
        return {"event.bus": self.event.bus} if self.event.bus else {}

    @staticmethod
    def detail(payload: JsonValue, tenant: str) -> dict[str, JsonValue]:
        """The event's detail. It must be an object, and no `input` may pass for another tenant's."""
        return {**(payload if isinstance(payload, dict) else {"input": payload}), "tenant": tenant}


class JobTarget(BaseTarget):
    kind = "job"

    job: Kind

    @field_validator("input")
    @classmethod
    def _takes_params(cls, template: JsonValue) -> JsonValue:
        if template is not None:
            raise ValueError("does not apply to a job, which is given its params and its context")
        return template


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


_Argument = Annotated[str, Field(max_length=32_768), AfterValidator(_without_nul)]
DEFAULT_SHELL = "/bin/sh"


class Command(BaseTarget):
    """Runs a command. It gets params and events only in ONBEAT_PAYLOAD, so the shell never interprets them."""

    command: Annotated[
        Annotated[_Argument, Field(min_length=1), Tag(HIDDEN_TAG + "text")]
        | Annotated[tuple[_Argument, ...], Field(min_length=1, max_length=256), Tag(HIDDEN_TAG + "list")],
        Discriminator(lambda value: HIDDEN_TAG + ("list" if isinstance(value, list | tuple) else "text")),
    ] = Field(description="Text for the shell, or a program and its arguments")
    shell: _Argument = DEFAULT_SHELL
    env: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$")],
        Annotated[
            Annotated[_Argument, Tag(HIDDEN_TAG + "text")] | Annotated[SecretRef, Tag(HIDDEN_TAG + "secret")],
            TEXT_OR_SECRET,
        ],
    ] = Field(default_factory=dict, max_length=200)
    cwd: _Argument | None = Field(None, description="The working directory. The default is the home folder")
    stdin: Annotated[str, Field(max_length=32_768)] | None = None

    @property
    def named_values(self) -> Mapping[str, str | SecretRef]:
        return {f"env.{name}": value for name, value in self.env.items()}

    @property
    def text(self) -> str:
        """The command as allow-lists see it."""
        return self.command if isinstance(self.command, str) else shlex.join(self.command)


class CommandTarget(Command):
    """Runs a command on the server's machine."""

    kind = "command"
    hosted = False


class AgentTarget(Command):
    """Runs a command on a host where `onbeat agent` serves this queue."""

    kind = "agent"
    awaited = False

    agent: Name = Field(description="The queue")


class MailTarget(BaseTarget):
    """Sends a payload's `subject` and `text`. Only a webhook's delivery has one, so it is not among `KINDS`."""

    kind = "mail"
    to: tuple[str, ...]


_TYPES = (
    UrlTarget,
    LambdaTarget,
    QueueTarget,
    StateMachineTarget,
    EcsTarget,
    EventTarget,
    JobTarget,
    CommandTarget,
    AgentTarget,
)
KINDS = tuple(each.kind for each in _TYPES)
FIELDS_SINCE_FORMAT_2 = frozenset(("path", "query", "encoding", "auth", "role_arn", "agent"))


def _kinds_named(value: Any) -> list[str]:
    if isinstance(value, BaseTarget):
        return [value.kind]
    named = [kind for kind in KINDS if kind in value] if isinstance(value, dict) else []
    return [kind for kind in named if kind != CommandTarget.kind] if AgentTarget.kind in named else named


def _of_one_kind(value: Any) -> Any:
    named = _kinds_named(value)
    if len(named) == 1:
        return value
    if named:
        raise ValueError(f"must be of one kind, but has {' and '.join(named)}")
    wanted = f"one of the keys {', '.join(KINDS)}"
    if not isinstance(value, dict):
        raise ValueError(f"must be an object with {wanted}")
    for key in value:
        written = str(key)[:128]
        if near := difflib.get_close_matches(written.lower(), KINDS, n=1, cutoff=0.65):
            raise ValueError(f"must have {wanted}; did you mean {near[0]} for {written}?")
    raise ValueError(f"must have {wanted}")


def _tag(value: Any) -> str | None:
    named = _kinds_named(value)
    return HIDDEN_TAG + named[0] if len(named) == 1 else None


Target = Annotated[
    Annotated[UrlTarget, Tag(HIDDEN_TAG + UrlTarget.kind)]
    | Annotated[LambdaTarget, Tag(HIDDEN_TAG + LambdaTarget.kind)]
    | Annotated[QueueTarget, Tag(HIDDEN_TAG + QueueTarget.kind)]
    | Annotated[StateMachineTarget, Tag(HIDDEN_TAG + StateMachineTarget.kind)]
    | Annotated[EcsTarget, Tag(HIDDEN_TAG + EcsTarget.kind)]
    | Annotated[EventTarget, Tag(HIDDEN_TAG + EventTarget.kind)]
    | Annotated[JobTarget, Tag(HIDDEN_TAG + JobTarget.kind)]
    | Annotated[CommandTarget, Tag(HIDDEN_TAG + CommandTarget.kind)]
    | Annotated[AgentTarget, Tag(HIDDEN_TAG + AgentTarget.kind)],
    Discriminator(_tag),
    BeforeValidator(_of_one_kind),
]
