"""The rescan plugin: evaluates again only the container images that a change touches."""

import os
from importlib.util import find_spec

from onbeat.sdk import Jobs

_LIBRARIES = ("cvss", "defusedxml", "packageurl", "pyroaring", "univers")


def plugin() -> Jobs | None:
    """None unless the extra `onbeat[rescan]` is installed, and ONBEAT_RESCAN is not `off`."""
    if os.environ.get("ONBEAT_RESCAN", "").lower() in ("off", "false", "0") or not all(map(find_spec, _LIBRARIES)):
        return None
    from onbeat.rescan.jobs import jobs
    from onbeat.rescan.routes import exceptions, inputs, policies, results  # noqa: F401

    return jobs
