"""Records hold actors' ids. This keeps and finds the names that people know them by."""

from collections.abc import Iterable

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction
from onbeat.model.access import ActorName, ApiKey, shown_actor

KEY_PREFIX, USER_PREFIX = "key:", "user:"


def keep_name(txn: Transaction, identity: str, name: str, tenant: str) -> None:
    """Stores an actor's name, unless it is stored already."""
    if [kept.name for kept in txn.stored.many(ActorName, [ActorName.key_of(identity)])] != [name]:
        txn.put(ActorName(actor=identity, name=name, tenant=tenant))


def names_of(engine: Engine, identities: Iterable[str | None]) -> dict[str | None, str]:
    """Returns the names of those actors that have one, by id."""
    reader, wanted = (
        Reader(engine.store),
        {each for each in identities if each and each.startswith((KEY_PREFIX, USER_PREFIX))},
    )
    keys = reader.many(
        ApiKey, (ApiKey.key_of(each.removeprefix(KEY_PREFIX)) for each in wanted if each.startswith(KEY_PREFIX))
    )
    live = {KEY_PREFIX + key.id: key.description for key in keys}
    kept = {each.actor: each.name for each in reader.many(ActorName, map(ActorName.key_of, wanted - live.keys()))}
    return {identity: name for identity, name in (live | kept).items() if name}


def shown(engine: Engine, identity: str) -> str:
    """Returns one actor as a sentence has it."""
    return shown_actor(identity, names_of(engine, [identity]).get(identity))
