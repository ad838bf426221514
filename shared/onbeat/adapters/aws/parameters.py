"""Requests to Parameter Store. Each raises `Unavailable` if it is not answered."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from botocore.exceptions import ClientError

from onbeat.adapters.aws.clients import answered_by
from onbeat.ports.clock import Clock

if TYPE_CHECKING:
    from mypy_boto3_ssm import SSMClient

NAMES_PER_READ = 10
# It takes three writes a second, and one at a time for a name. A deployment's tasks all write at once.
WRITE_TRIES = 6

_SERVICE = "Parameter Store"
_BUSY = ("TooManyUpdates", "ThrottlingException")

_T = TypeVar("_T")


class Parameter(NamedTuple):
    value: str
    # It has the time as well as the number, which starts again from 1 when a parameter is deleted and made anew.
    version: str


class Parameters:
    def __init__(self, client: "SSMClient", clock: Clock, kms_key_id: str | None) -> None:
        self._client = client
        self._clock = clock
        self._key: dict[str, Any] = {"KeyId": kms_key_id} if kms_key_id else {}

    def read(self, path: str, *, tries: int = 1) -> str | None:
        """`tries` is for throttles, and each includes the SDK's own."""
        with answered_by(_SERVICE):
            try:
                reply = self._patiently(tries, lambda: self._client.get_parameter(Name=path, WithDecryption=True))
            except self._client.exceptions.ParameterNotFound:
                return None
        return reply["Parameter"]["Value"]

    def read_each(self, paths: Sequence[str], *, decrypt: bool = True) -> Iterator[dict[str, Parameter | None]]:
        """Yields the answer to each request in turn. A value that is not decrypted costs no request to KMS."""
        for start in range(0, len(paths), NAMES_PER_READ):
            names = [*paths[start : start + NAMES_PER_READ]]
            with answered_by(_SERVICE):
                reply = self._client.get_parameters(Names=names, WithDecryption=decrypt)
            found = {
                each["Name"]: Parameter(each["Value"], f"{each['Version']}@{each['LastModifiedDate'].timestamp()}")
                for each in reply["Parameters"]
            }
            yield {name: found.get(name) for name in names}

    def write(self, path: str, value: str, *, replace: bool) -> bool:
        """Returns False if a value that was there has stayed."""
        request = {"Name": path, "Value": value, "Type": "SecureString", "Overwrite": replace, **self._key}
        with answered_by(_SERVICE):
            try:
                self._patiently(WRITE_TRIES, lambda: self._client.put_parameter(**request))
            except self._client.exceptions.ParameterAlreadyExists:
                return False
        return True

    def delete(self, path: str) -> bool:
        with answered_by(_SERVICE):
            try:
                self._client.delete_parameter(Name=path)
            except self._client.exceptions.ParameterNotFound:
                return False
        return True

    def names_under(self, path: str) -> list[str]:
        with answered_by(_SERVICE):
            pages = self._client.get_paginator("get_parameters_by_path").paginate(Path=path, WithDecryption=False)
            return sorted(each["Name"].rpartition("/")[2] for page in pages for each in page["Parameters"])

    def read_under(self, path: str) -> Iterator[tuple[str, str]]:
        """Yields every parameter beneath the path, at any depth, by its name from there on."""
        request: dict[str, Any] = {"Path": path, "Recursive": True, "WithDecryption": True}
        with answered_by(_SERVICE):
            while True:
                page = self._patiently(WRITE_TRIES, lambda: self._client.get_parameters_by_path(**request))
                yield from ((each["Name"].removeprefix(f"{path}/"), each["Value"]) for each in page["Parameters"])
                if not page.get("NextToken"):
                    return
                request["NextToken"] = page["NextToken"]

    def _patiently(self, tries: int, request: Callable[[], _T]) -> _T:
        for _ in range(tries - 1):
            try:
                return request()
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") not in _BUSY:
                    raise
            self._clock.sleep(random.uniform(0.2, 2))
        return request()
