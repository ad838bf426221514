"""Every route that both runtimes serve."""

from onbeat.api.routes import (
    agents,
    alerts,
    audit,
    callbacks,
    delayed,
    events,
    forecast,
    history,
    jobs,
    keys,
    maintenance,
    overview,
    pipelines,
    pools,
    reports,
    runs,
    secrets,
    service,
    stream,
    tasks,
    tenants,
    throttles,
    webhooks,
)
from onbeat.console import files as console

_SCHEDULING = (tasks, delayed, runs, stream, jobs, callbacks, events, pools, throttles, pipelines, agents)
_WATCHING = (overview, history, forecast, maintenance, reports, alerts, webhooks, audit)
_PLATFORM = (tenants, keys, secrets, service, console)

ROUTES = [route for resource in (*_SCHEDULING, *_WATCHING, *_PLATFORM) for route in resource.routes]
