"""Keeps every test away from real AWS accounts, and makes property tests repeatable."""

import gc
import os

from hypothesis import settings

pytest_plugins = [f"tests.support.{name}" for name in ("quick", "receiver", "stack", "stores", "world")]

for name in [name for name in os.environ if name.startswith(("AWS_", "ONBEAT_", "OTEL_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Millions of objects are loaded by now, and the collector would walk them again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 5, 10)
