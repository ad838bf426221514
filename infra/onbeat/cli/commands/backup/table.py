"""A stack's DynamoDB table, read and written whole. The Store port has no way to do either."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from onbeat.adapters.aws import dynamodb_layout as layout
from onbeat.adapters.aws.dynamodb import KEYS_PER_GET
from onbeat.adapters.aws.dynamodb_items import Attributes, Shards, key_attributes, key_from, put_attributes
from onbeat.adapters.aws.dynamodb_retries import Failure, classify, tries
from onbeat.cli.commands.backup.entries import Row
from onbeat.cli.stack import AwsFailure
from onbeat.engine.core.reader import batches
from onbeat.model.record import Due, Key
from onbeat.model.time import EPOCH
from onbeat.ports.clock import Clock
from onbeat.ports.store import Put

ITEMS_PER_WRITE = 25
WRITERS = 8
# Each round of `tries` lasts about ten seconds. A table that is splitting a busy partition needs longer.
ROUNDS = 12
_MILLISECOND = timedelta(milliseconds=1)


class Table:
    def __init__(self, client: Any, name: str, clock: Clock) -> None:
        self._client, self._name, self._clock = client, name, clock

    def scan(self) -> Iterator[Attributes]:
        request: dict[str, Any] = {"TableName": self._name, "ConsistentRead": True}
        while True:
            page = self._send(self._client.scan, request)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def get(self, keys: Iterable[Key]) -> Iterator[Attributes]:
        for batch in batches(map(key_attributes, keys), KEYS_PER_GET):
            wanted = {"Keys": batch, "ConsistentRead": True}
            for reply in self._until_done(self._client.batch_get_item, wanted, "UnprocessedKeys"):
                yield from reply["Responses"].get(self._name, ())

    def put(self, items: Iterable[Attributes]) -> None:
        self._write({"PutRequest": {"Item": item}} for item in items)

    def delete(self, items: Iterable[Attributes]) -> None:
        self._write({"DeleteRequest": {"Key": key_attributes(key_from(item))}} for item in items)

    def _write(self, requests: Iterable[Attributes]) -> None:
        def write(batch: list[Attributes]) -> None:
            list(self._until_done(self._client.batch_write_item, batch, "UnprocessedItems"))

        with ThreadPoolExecutor(WRITERS) as pool:
            # A few batches at a time, since `map` would take all that there are into memory.
            for some in batches(batches(requests, ITEMS_PER_WRITE), 2 * WRITERS):
                list(pool.map(write, some))

    def _until_done(self, operation: Callable[..., Any], wanted: object, left_in: str) -> Iterator[Any]:
        for _ in self._tries():
            yield (reply := self._send(operation, {"RequestItems": {self._name: wanted}}))
            if not (wanted := reply.get(left_in, {}).get(self._name)):
                return
        raise AwsFailure(f"DynamoDB is throttling the table {self._name}. Raise its throughput, and try again.")

    def _send(self, operation: Callable[..., Any], request: dict[str, Any]) -> Any:
        for _ in self._tries():
            try:
                return operation(**request)
            except (BotoCoreError, ClientError) as error:
                if classify(cause := error) is Failure.REFUSED:
                    break
        raise AwsFailure(str(cause))

    def _tries(self) -> Iterator[None]:
        for _ in range(ROUNDS):
            yield from tries(self._clock)


def row_from(item: Attributes) -> Row:
    """Leaves out the numbers of shards, which are this table's own."""

    def value(name: str) -> Any:
        return next(iter(item[name].values())) if name in item else None

    queue, due_at, name, expiry = map(value, (layout.DUE_SHARD, layout.DUE_AT, layout.LIST_NAME, layout.EXPIRES_AT))
    if name and (parts := {"runs": 3, "events": 2}.get(name.partition("#")[0])):
        name = "#".join(name.split("#")[:parts])
    return Row(
        *key_from(item),
        queue and queue.rpartition("#")[0],
        due_at and int(due_at),
        name,
        value(layout.LIST_POSITION),
        expiry and int(expiry) * 1000,
        value(layout.BODY),
    )


def item_of(row: Row, revision: str, shards: Shards, topics: tuple[str, ...]) -> Attributes:
    due = Due(row.queue, EPOCH + (row.due_at or 0) * _MILLISECOND) if row.queue else None
    listing = Key(row.list, row.position) if row.list and row.position else None
    expiry = EPOCH + row.expires_at * _MILLISECOND if row.expires_at else None
    return put_attributes(Put(Key(*row[:2]), row.body, None, due, listing, expiry, topics), revision, shards)
