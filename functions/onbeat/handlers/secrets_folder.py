"""Ties secrets to their table. Secrets outlive a stack, and a new stack of the same name has the same prefix."""

import secrets

from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.record import ALONE, Key, Record
from onbeat.model.tenant import Tenant

FOLDER_KEY = Key("secrets-folder", ALONE)


class SecretsFolder(Record):
    """Where this table's secrets are, beneath the stack's prefix. It is empty if they are directly under it."""

    name: str

    @property
    def key(self) -> Key:
        return FOLDER_KEY


def secrets_path(engine: Engine, prefix: str) -> str:
    """Returns the path of this table's secrets. The first function to ask chooses it, before it can create a tenant."""

    def step(txn: Transaction) -> SecretsFolder:
        if (folder := txn.get(SecretsFolder, FOLDER_KEY)) is None:
            # A table with tenants and no folder is from the first release. No tenant's name starts with an underscore.
            in_use = txn.get(Tenant, Tenant.key_of(DEFAULT_TENANT)) is not None
            txn.put(folder := SecretsFolder(name="" if in_use else f"_{secrets.token_hex(8)}"))
        return folder

    return f"{prefix}/{transact(engine, step).name}".rstrip("/")
