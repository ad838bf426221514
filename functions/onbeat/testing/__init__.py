"""Test jobs and routes against the real engine, with a fake clock and no server.

docs/reference/jobs.md is the reference.
"""

from onbeat.testing._harness import Harness, Reply

__all__ = ["Harness", "Reply"]
