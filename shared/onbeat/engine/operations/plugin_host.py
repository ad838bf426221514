"""The `Host` port: the engine as one job attempt, or one request to a plugin's route, may use it."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from pydantic import JsonValue

from onbeat.engine.core import alerts, audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import BROADCAST, DELIVER, stash_event
from onbeat.engine.core.reader import Reader, is_empty, past
from onbeat.engine.core.transaction import Transaction, raise_first, transact, transact_each
from onbeat.engine.execution.calls import stored_secret_values
from onbeat.engine.operations import delayed_runs, jobs, run_commands
from onbeat.engine.runs import fan_out, lifecycle, queries, run_logs
from onbeat.engine.tenants import uploads
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor
from onbeat.model.data import MAX_KEY_BYTES, MAX_VALUE_BYTES, Collection, Datum, collection_of, data_partition
from onbeat.model.errors import Conflict, Invalid, LeaseLost, NotFound, Paused, TooLarge
from onbeat.model.event import MAX_EVENT_BYTES, Event, StoredEvent, is_reserved_source
from onbeat.model.json import check_json, clip
from onbeat.model.names import NAME_PATTERN, SECRET_PATTERN
from onbeat.model.run import Progress, Run, State
from onbeat.model.target import TARGET_MARKER
from onbeat.model.tenant import Limits
from onbeat.model.trace import Trace
from onbeat.ports.blobs import tenant_prefixes
from onbeat.ports.host import Announcement, Entry, Line, Refusal, Spread, Update, Upload
from onbeat.ports.store import Span
from onbeat.ports.targets import Call
from onbeat.rules.safety.redaction import redact, scrub

_BLOB_PATH = re.compile(r"(?!\.\.?(/|$))[A-Za-z0-9._-]{1,200}(/(?!\.\.?(/|$))[A-Za-z0-9._-]{1,200}){0,15}")
_METRIC = re.compile(r"[a-z][A-Za-z0-9_.]{0,99}")
_LAST_CHARACTER = "\U0010ffff"


def host_for(engine: Engine, call: Call) -> "EngineHost":
    """Returns the host for one job attempt, which acts as an operator of the job's tenant."""
    return EngineHost(engine, Actor(f"job:{call.task}", "operator", call.tenant), call)


class EngineHost:
    """Implements `Host` for one tenant. With a `call` it serves a job attempt, and otherwise a route's request."""

    def __init__(
        self, engine: Engine, actor: Actor, call: Call | None = None, origin: run_commands.Origin | None = None
    ) -> None:
        self._engine, self._actor, self._call, self._origin = engine, actor, call, origin
        self._tenant = actor.tenant
        self._collections: set[str] = set()

    def read(self, keys: Sequence[str]) -> list[Entry]:
        """Returns the entries for these keys, omitting any that are absent or expired."""
        data = Reader(self._engine.store).many(Datum, (Datum.key_of(self._tenant, _checked_key(key)) for key in keys))
        return _entries(data, self._engine.clock.now())

    def scan(self, prefix: str, after: str | None, limit: int, reverse: bool) -> tuple[list[Entry], str | None]:
        """Returns a page of the entries under a prefix, and the key to continue after if there may be more."""
        if "/" not in _checked_key(prefix):
            raise Invalid("prefix", "must name a collection at least, and so hold a /")
        span = past(Span(prefix, prefix + _LAST_CHARACTER, reverse), after and _checked_key(after))
        reader, partition = Reader(self._engine.store), data_partition(self._tenant, collection_of(prefix))
        keys = [] if is_empty(span) else reader.keys(partition, span, limit=limit + 1)
        page = [key for key in keys if key.sort != after][:limit]
        return _entries(reader.many(Datum, page), self._engine.clock.now()), page[-1].sort if len(
            keys
        ) > limit else None

    def commit(
        self, seen: Mapping[str, str | None], updates: Sequence[Update], announcements: Sequence[Announcement]
    ) -> bool:
        """Writes the updates and publishes the events atomically. Returns False if a version in `seen` has changed."""
        for update in updates:
            if (size := len((update.text or "").encode())) > MAX_VALUE_BYTES:
                raise TooLarge(update.key, f"is {size} bytes as JSON; the limit is {MAX_VALUE_BYTES}, so use a blob")
        keys = {name: Datum.key_of(self._tenant, _checked_key(name)) for name in (*seen, *(u.key for u in updates))}
        events = [self._stashed(announcement) for announcement in announcements]
        self._note_collections({collection_of(update.key) for update in updates if update.text})
        # The version also identifies a commit whose reply was lost, so that it is not applied twice.
        version = secrets.token_hex(8)

        def step(txn: Transaction) -> bool:
            self._fence(txn)
            txn.fetch([*keys.values(), *(event.key for event in events)])
            present = {
                e.key: e.version for e in _entries(filter(None, (txn.get(Datum, keys[n]) for n in seen)), txn.now)
            }
            if any(present.get(name) != expected for name, expected in seen.items()):
                return version in present.values()
            for name in seen:
                txn.check(keys[name])
            for name, text, ttl in updates:
                if text is None:
                    txn.delete(keys[name])
                else:
                    expires_at = None if ttl is None else txn.now + ttl
                    txn.put(Datum(tenant=self._tenant, name=name, text=text, version=version, expires_at=expires_at))
            for event in events:
                if txn.get(StoredEvent, event.key) is None:
                    txn.put(event, DELIVER, BROADCAST)
            return True

        return transact(self._engine, step)

    def get_blob(self, path: str) -> bytes | None:
        """Returns the contents of one of the tenant's blobs, or None if it does not exist."""
        return self._engine.blobs.get(self._blob(path))

    def put_blob(self, path: str, data: bytes) -> None:
        """Creates or replaces one of the tenant's blobs."""
        self._engine.blobs.put(self._blob(path), data)

    def delete_blob(self, path: str) -> None:
        """Deletes one of the tenant's blobs, if it exists."""
        self._engine.blobs.delete(self._blob(path))

    def blob_paths(self, prefix: str) -> list[str]:
        """Returns the paths of the tenant's blobs in the folder `prefix`, or all of them if `prefix` is empty."""
        root = tenant_prefixes(self._tenant)[0]
        under = self._blob(prefix.removesuffix("/")) + "/" if prefix else root
        return [path.removeprefix(root) for path in self._engine.blobs.paths(under)]

    def new_upload(self, size: int) -> Upload:
        """Starts an upload of `size` bytes, and returns its id and the URL to send it to."""
        return uploads.begin(self._engine, self._tenant, size)

    def get_upload(self, upload_id: str) -> bytes | None:
        """Returns the uploaded bytes, or None if there are none."""
        return self._engine.blobs.get(uploads.path_of(self._tenant, upload_id))

    def delete_upload(self, upload_id: str) -> None:
        """Deletes the uploaded bytes, if there are any."""
        self._engine.blobs.delete(uploads.path_of(self._tenant, upload_id))

    def limits(self) -> Limits:
        """Returns the tenant's current limits."""
        return require_tenant(Reader(self._engine.store), self._tenant).limits

    def secret(self, name: str) -> str | None:
        """Returns a secret's value, or None.

        This host then masks the value in logs, alerts, events and audit entries.
        """
        value = self._engine.secrets.get(self._tenant, name) if re.fullmatch(SECRET_PATTERN, name) else None
        if value and value not in self._secrets:
            self._secrets.extend((value, value.strip()))
        return value

    def measure(self, how: Literal["count", "observe", "gauge"], name: str, value: float) -> None:
        """Records a plugin's metric for the tenant. Names that start like Onbeat's own are refused."""
        if not _METRIC.fullmatch(name) or name.startswith(("task.", "task_", "job.", "job_")):
            raise Invalid("metric", "must be 1 to 100 letters, digits, _ and ., and not start with task or job")
        getattr(self._engine.metrics, how)(name, self._tenant, value)

    def alert(self, name: str, message: str | None) -> None:
        """Fires the plugin alert of this name, or resolves it if `message` is None."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise Invalid("name", "must be 1 to 128 of A-Z a-z 0-9 . _ : -")
        if message is None:
            transact(self._engine, lambda txn: alerts.resolve(txn, self._tenant, "plugin", name))
        else:
            safe = clip(scrub(message, self._secrets), 1000)
            transact(self._engine, lambda txn: alerts.fire(txn, self._tenant, "plugin", name, safe))

    def audit(self, action: str, subject: str, detail: dict[str, JsonValue]) -> None:
        """Writes an audit entry, with secrets masked."""
        action, subject = clip(action, 200), clip(scrub(subject, self._secrets), 500)
        detail = scrub(detail, self._secrets)
        transact(self._engine, lambda txn: audit.record(txn, self._actor, action, subject, **redact(detail)))

    def trigger(self, kind: str, params: dict[str, JsonValue], key: str | None) -> Run | Refusal:
        """Starts a run of a job. Returns a `Refusal` if the job is paused or already running."""
        if self._call:
            transact(self._engine, self._owned)
        # A request has one origin, which can name only one run.
        origin, self._origin = self._origin, None
        try:
            return jobs.trigger(
                self._engine, replace(self._actor, trace=self._trace), kind, params, key=key, origin=origin
            )
        except (Conflict, Paused) as error:
            return Refusal("paused" if isinstance(error, Paused) else "already_running", str(error))

    def delay(
        self, kind: str, params: dict[str, JsonValue], key: str | None, at: datetime, expires_after: timedelta | None
    ) -> Run:
        """Puts a delayed run of a job, in place of the key's pending one."""
        if self._call:
            transact(self._engine, self._owned)
        return _shown(jobs.delay(self._engine, self._actor, kind, params, key, at, expires_after))

    def cancel_delayed(self, kind: str, key: str) -> bool:
        """Cancels the key's pending runs of a job. Returns False if it has none."""
        if self._call:
            transact(self._engine, self._owned)
        if any(task.name == kind for task in jobs.dormant(self._engine, self._tenant)):
            return False
        jobs.require_definition(self._engine, self._tenant, kind)
        return bool(delayed_runs.change_all(self._engine, self._actor, kind, (), [key])[1])

    def get_run(self, run_id: str) -> Run | None:
        """Returns one of the tenant's runs with its params redacted, or None if it does not exist."""
        try:
            return _shown(queries.require_run(Reader(self._engine.store), self._tenant, run_id))
        except NotFound:
            return None

    def list_runs(self, kind: str, states: tuple[State, ...] | None, limit: int) -> list[Run]:
        """Returns up to `limit` of a job's runs, and at most 500, with their params redacted."""
        page = queries.list_runs(self._engine, self._tenant, queries.RunFilter(kind, states), max(min(limit, 500), 1))
        return [_shown(run) for run in page.items]

    def cancel_run(self, run_id: str, reason: str | None) -> bool:
        """Cancels a run. Returns False if it does not exist or has already ended."""

        def step(txn: Transaction) -> bool:
            self._fence(txn)
            if queries.require_run(txn, self._tenant, run_id).final:
                return False
            run_commands.cancel(txn, self._actor, run_id, reason and clip(scrub(reason, self._secrets), 500))
            return True

        try:
            return transact(self._engine, step)
        except NotFound:
            return False

    def report(self, lines: Sequence[Line], progress: Progress | None) -> None:
        """Stores the attempt's log lines and progress. Raises `LeaseLost` if it no longer owns its run."""
        written = [run_logs.Written(scrub(line.message, self._secrets), line.level, line.at) for line in lines]

        def step(txn: Transaction) -> None:
            run = run_logs.append(txn, self._owned(txn), written)
            if progress and progress != run.progress:
                lifecycle.save(txn, run.but(progress=progress))

        transact(self._engine, step)

    def fan_out(self, spread: Spread) -> None:
        """Stores the plan for the run's shards. Raises `LeaseLost` if the attempt no longer owns its run."""
        plan = fan_out.freeze(self._engine, transact(self._engine, self._owned), spread)
        transact(self._engine, lambda txn: lifecycle.save(txn, self._owned(txn).but(fan_out=plan)))

    def _owned(self, txn: Transaction) -> Run:
        call = self._call
        assert call is not None, "only a job has a run"
        run = txn.get(Run, Run.key_of(call.tenant, call.run_id))
        if not run or run.idempotency_key != call.idempotency_key or not run.running(run.generation, call.attempt):
            raise LeaseLost("This attempt no longer owns its run")
        return run

    def _fence(self, txn: Transaction) -> None:
        """Makes a job's commit conditional on its attempt still owning the run."""
        if self._call:
            txn.check(self._owned(txn).key)

    @cached_property
    def _run(self) -> Run | None:
        return transact(self._engine, self._owned) if self._call else None

    @property
    def _trace(self) -> Trace | None:
        return self._run.span(self._run.attempt) if self._run else self._actor.trace

    @cached_property
    def _secrets(self) -> list[str]:
        return stored_secret_values(self._engine, self._run) if self._run else []

    def _blob(self, path: str) -> str:
        if not _BLOB_PATH.fullmatch(path) or len(path) > 800:
            raise Invalid(
                "path", f"{path[:128]!r} must be segments of A-Z a-z 0-9 . _ - joined by /, at most 800 in all"
            )
        return tenant_prefixes(self._tenant)[0] + path

    def _note_collections(self, names: set[str]) -> None:
        def step(txn: Transaction, collection: Collection) -> None:
            if txn.get(Collection, collection.key) is None:
                txn.put(collection)

        if new := [Collection(tenant=self._tenant, name=name) for name in names - self._collections]:
            raise_first(transact_each(self._engine, new, step))
            for collection in new:
                jobs.activate(self._engine, self._tenant, collection.name)
            self._collections |= names

    def _stashed(self, announcement: Announcement) -> StoredEvent:
        source, detail_type, detail, identity = announcement
        if is_reserved_source(source):
            raise Invalid("source", "is reserved: onbeat and aws.* cannot be published")
        for field, text in (("source", source), ("detail_type", detail_type), ("id", identity)):
            if not 0 < len(text) <= (128 if field == "detail_type" else 256):
                raise Invalid(field, "is empty or too long: a type may have 128 characters, a source or id 256")
        check_json(detail, ("detail",))
        event = Event(
            id=identity,
            source=source,
            detail_type=detail_type,
            time=self._engine.clock.now(),
            resources=(TARGET_MARKER,),
            detail=scrub(detail, self._secrets) | {"tenant": self._tenant},
        )
        if (size := len(event.model_dump_json().encode())) > MAX_EVENT_BYTES:
            raise TooLarge("detail", f"makes an event of {size} bytes; the limit is {MAX_EVENT_BYTES}")
        chain = (*self._run.chain, self._run.task) if self._run else ()
        return stash_event(self._engine, self._tenant, event, chain, self._trace)


def _checked_key(key: str) -> str:
    if not isinstance(key, str) or not key.isprintable() or not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        raise Invalid("key", f"{key!r:.128} must be printable text of 1 to {MAX_KEY_BYTES} bytes")
    return key


def _entries(data: Iterable[Datum], now: datetime) -> list[Entry]:
    # The store may keep an item for some time after it expires.
    return [Entry(each.name, each.text, each.version) for each in data if not each.expires_at or each.expires_at > now]


def _shown(run: Run) -> Run:
    return run.but(params=redact(run.params)) if run.params else run
