"""A deployed stack as one end of a backup, reached with the user's own AWS credentials."""

import itertools
import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from onbeat.adapters.aws import dynamodb_layout as layout
from onbeat.adapters.aws.blobs import S3Blobs
from onbeat.adapters.aws.dynamodb import DynamoStore
from onbeat.adapters.aws.dynamodb_items import Attributes, Shards, key_from
from onbeat.adapters.aws.parameters import Parameters
from onbeat.adapters.aws.secrets import SsmSecrets
from onbeat.cli import output
from onbeat.cli.commands.backup.entries import BLOB_PREFIXES, Row, Secret, row_of
from onbeat.cli.commands.backup.table import Table, item_of, row_from
from onbeat.cli.output import Failure
from onbeat.engine.core.context import Settings
from onbeat.engine.core.reader import Reader
from onbeat.handlers.secrets_folder import FOLDER_KEY, SecretsFolder
from onbeat.handlers.sharding import LISTS_KEY, SHARDING_KEY, WRITERS_REREAD_AFTER, ListSharding, Sharding
from onbeat.handlers.wiring import GRACE, HORIZON
from onbeat.model.alert import Alert
from onbeat.model.errors import Damaged
from onbeat.model.event import StoredEvent
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.run import Run
from onbeat.model.task import PLAN_QUEUE
from onbeat.model.tenant import Tenant
from onbeat.model.time import LAST_INSTANT
from onbeat.ports.blobs import Blobs
from onbeat.ports.clock import Clock
from onbeat.ports.secrets import SIGNING_KEYS
from onbeat.ports.store import Change

# A table does not show how far the change feed has got. So what changed this lately is sent through it again.
REPLAYED = timedelta(minutes=5)
# Until every function has seen that a restore has begun, and the writes that it had sent have ended.
FENCE_WAIT = WRITERS_REREAD_AFTER + timedelta(seconds=15)

# The kinds of item that describe this table and its functions. They are neither backed up nor replaced.
_OWN = {"sharding", "secrets-folder", "declarations", "signing", "signing-checked"}
# What a new stack writes by itself, and what issuing a key adds. A restore replaces the first, and keeps the second.
_DISPOSABLE = {"passes", "clock", "flags", "rotation", "watch", "alert", "firing", "rollup", "rollups-due", "outage"}
_DISPOSABLE |= {"request", "requests", "count", "agent"}
_KEPT = {"key", "actor", "audit"}
# Starts the revision of each item that a restore wrote.
_RESTORED = "restored-"


class _Storage:
    """`variables` are those of one of the stack's functions."""

    def __init__(self, name: str, variables: Mapping[str, str], client: Callable[[str], Any], clock: Clock) -> None:
        self.name, self._clock = f"the stack {name}", clock
        self._table = Table(client("dynamodb"), variables["ONBEAT_TABLE"], clock)
        self.blobs: Blobs = S3Blobs(client("s3"), variables["ONBEAT_BUCKET"])
        reader = Reader(DynamoStore(client("dynamodb"), variables["ONBEAT_TABLE"], clock=clock))
        self._sharding = reader.get(Sharding, SHARDING_KEY) or Sharding(shards=int(variables["ONBEAT_SHARDS"]))
        self._lists, self._folder = reader.get(ListSharding, LISTS_KEY), reader.get(SecretsFolder, FOLDER_KEY)
        self._store = DynamoStore(client("dynamodb"), variables["ONBEAT_TABLE"], self._sharding.shards, clock=clock)
        folder, key = self._folder.name if self._folder else "", variables.get("ONBEAT_KMS_KEY")
        self._path = f"/{variables['ONBEAT_SECRETS_PREFIX'].strip('/')}/{folder}".rstrip("/")
        self._parameters = Parameters(client("ssm"), clock, key)
        self._secrets = SsmSecrets(client("ssm"), self._path, clock, key, store=self._store)

    def secrets(self) -> Iterator[Secret]:
        for path, value in self._parameters.read_under(self._path):
            tenant, _, name = path.partition("/")
            # The stack's own key, and the folders of other tables, start with an underscore.
            if not tenant.startswith("_"):
                yield Secret(tenant, name, value)


class StackSource(_Storage):
    """A scan is no snapshot. The cursors are read before it, so that any slot planned meanwhile is planned again."""

    is_snapshot = False

    def count(self) -> None:
        return None

    def rows(self) -> Iterator[Row | Change]:
        if self._sharding.restoring:
            raise Failure(f"A restore into {self.name} did not finish, so it has only a part of its data.")
        since, cursors = self._clock.now() - REPLAYED, set()
        for item in self._table.get(dict.fromkeys(self._store.due(PLAN_QUEUE, LAST_INSTANT))):
            cursors.add(key_from(item))
            yield row_from(item)
        for item in self._table.scan():
            row = row_from(item)
            # An item with no body is not Onbeat's.
            if key_from(item) in cursors or row.kind in (*_OWN, "passes") or layout.BODY not in item:
                continue
            yield row
            if layout.TOPICS in item and (at := _changed_at(row)) and at >= since:
                yield Change(key_from(item), row.body, tuple(json.loads(item[layout.TOPICS]["S"])))


def _changed_at(row: Row) -> datetime | None:
    """Other kinds of change, such as a freed pool's, are made up for by the sweep."""
    with suppress(Damaged):
        match row.kind:
            case "run":
                return Run.decode(row.body).changed_at
            case "event":
                return StoredEvent.decode(row.body).received_at
            case "alert":
                return (alert := Alert.decode(row.body)).resolved_at or alert.fired_at
    return None


class StackDestination(_Storage):
    settings, runs_commands = Settings("", HORIZON, GRACE), False

    def check_empty(self) -> None:
        if self._folder is None:
            raise Failure(f"Deploy this release to {self.name} first.")
        if not self._sharding.restoring and (found := next(self._data(), None)):
            raise Failure(
                f"There is data in {self.name}: {found}. Restore into a new stack, and deploy its plugins and the "
                "tasks of add_task afterwards."
            )

    @contextmanager
    def restoring(self) -> Iterator[None]:
        self._revisions = map(f"{_RESTORED}{secrets.token_urlsafe(9)}{{:x}}".format, itertools.count())
        self._shards = Shards(self._sharding.shards, self._lists.written(self._clock.now()) if self._lists else {})
        self.put_rows([row_of(self._sharding.but(restoring=True))])
        output.note(f"Waiting {FENCE_WAIT.seconds} s for the stack's functions to stop writing.")
        self._clock.sleep(FENCE_WAIT.total_seconds())
        try:
            self.check_empty()
        except Failure:
            self.put_rows([row_of(self._sharding)])
            raise
        self._clear()
        yield
        self.put_rows([row_of(self._sharding.but(restoring=False))])

    def put_rows(self, rows: Iterable[Row], topics: tuple[str, ...] = ()) -> None:
        self._table.put(item_of(row, next(self._revisions), self._shards, topics) for row in rows)

    def put_secret(self, secret: Secret) -> None:
        self._secrets.put(*secret)

    def _data(self) -> Iterator[str]:
        for item in self._table.scan():
            row = row_from(item)
            if row.kind not in _OWN | _DISPOSABLE | _KEPT and key_from(item) != Tenant.key_of(DEFAULT_TENANT):
                yield f"the item {row.partition} {row.sort}"
        yield from (f"the secret {each.tenant}/{each.name}" for each in self._other_secrets())
        yield from (f"the blob {path}" for path in self._blob_paths())

    def _clear(self) -> None:
        def stays(item: Attributes) -> bool:
            kind, restored = row_from(item).kind, item[layout.REVISION]["S"].startswith(_RESTORED)
            return kind in _OWN or (kind in _KEPT and not restored) or key_from(item) == Tenant.key_of(DEFAULT_TENANT)

        self._table.delete(itertools.filterfalse(stays, self._table.scan()))
        for secret in list(self._other_secrets()):
            self._secrets.delete(secret.tenant, secret.name)
        for path in self._blob_paths():
            self.blobs.delete(path)

    def _other_secrets(self) -> Iterator[Secret]:
        return (secret for secret in self.secrets() if secret[:2] != (DEFAULT_TENANT, SIGNING_KEYS))

    def _blob_paths(self) -> Iterator[str]:
        return (path for prefix in BLOB_PREFIXES for path in self.blobs.paths(prefix))
