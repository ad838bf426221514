"""Every route that both runtimes serve."""

from onbeat.api.routes import (
    agents,
    alerts,
    apply,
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
    pauses,
    pipelines,
    pools,
    previews,
    reports,
    run_actions,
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

_TASKS = (tasks, apply, previews, pauses)
_SCHEDULING = (delayed, runs, run_actions, stream, jobs, callbacks, events, pools, throttles, pipelines, agents)
_WATCHING = (overview, history, forecast, maintenance, reports, alerts, webhooks, audit)
_PLATFORM = (tenants, keys, secrets, service, console)

ROUTES = [route for resource in (*_TASKS, *_SCHEDULING, *_WATCHING, *_PLATFORM) for route in resource.routes]
