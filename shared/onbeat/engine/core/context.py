"""The ports and settings that every use case is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from onbeat.model.policy import PACKAGED_SLA_CLASSES, Sla
from onbeat.ports.blobs import Blobs
from onbeat.ports.bus import Bus
from onbeat.ports.catalog import Catalog
from onbeat.ports.clock import Clock
from onbeat.ports.health import Health, Trouble
from onbeat.ports.metrics import Metrics
from onbeat.ports.parts import Parts
from onbeat.ports.secrets import Secrets
from onbeat.ports.store import Store
from onbeat.ports.targets import Targets
from onbeat.ports.timers import Timers
from onbeat.ports.traces import Traces


@dataclass(frozen=True)
class Settings:
    """The values that a deployment configures for the engine."""

    # Where targets reach the API, for callbacks.
    public_url: str
    # How far ahead pre-flight plans. It must exceed the longest gap between two ticks.
    horizon: timedelta
    # How long a wake may be overdue before the sweep treats it as lost.
    grace: timedelta
    # How far ahead a timer can be set, if further than the horizon. Pre-flight saves writes by planning that far.
    longest_timer: timedelta = timedelta(0)
    # A tick with many tasks and time to spare spreads its writes over this long, to leave the store's capacity to runs.
    planning_spread: timedelta = timedelta(0)
    # A tick plans about this many late slots, shared among the tenants. None is as many as it has time for.
    catch_up_rows: int | None = None
    # A tenant with this many tasks in one tick has them copied to their cursors, which spares its partition the reads.
    copied_from: int | None = None
    # A quota is spread over this many rows, up to 16, once `striped_from` of it is in use. One writer needs none.
    stripes: int = 0
    striped_from: int = 200
    # How often the monitor checks a tenant with which nothing is wrong, if that is less often than the others.
    calm_checks: timedelta = timedelta(0)
    # Work whose handle contains this text announces its end with an event, so it is seldom polled.
    announced: str | None = None
    # How long final runs, their logs, resolved alerts and received events are kept.
    retention: timedelta = timedelta(days=30)
    audit_retention: timedelta = timedelta(days=400)
    sla_classes: Mapping[str, Sla] = field(default_factory=lambda: PACKAGED_SLA_CLASSES)
    allow_commands: bool = False
    # Whether the targets can send mail.
    mail: bool = False
    # How long a request may go on working before it must answer. API Gateway allows 30 seconds in all.
    longest_request: timedelta = timedelta(seconds=20)

    @property
    def prompt(self) -> timedelta:
        """Returns how soon after the time in its id a run must change, to be found by its id alone."""
        return 2 * self.grace

    @property
    def reach(self) -> timedelta:
        """Returns how far ahead a run may be when its timer is set."""
        return max(self.horizon, self.longest_timer)


class _Whole:
    """The parts of an engine that runs each pass whole, by itself."""

    def share_out(self, name: str) -> bool:
        return False

    def owns(self, tenant: str) -> bool:
        return True


class _Unwatched:
    """The health of an engine whose passes are run by hand, as in tests."""

    def note(self, part: str, error: Exception | None) -> None:
        return

    def troubles(self) -> list[Trouble]:
        return []


@dataclass(frozen=True)
class Engine:
    """The settings and adapters of one process, which are passed to every use case."""

    settings: Settings
    clock: Clock
    store: Store
    blobs: Blobs
    timers: Timers
    targets: Targets
    secrets: Secrets
    bus: Bus
    metrics: Metrics
    # Empty in a process that neither runs jobs nor checks their params.
    catalog: Catalog = field(default_factory=dict)
    health: Health = field(default_factory=_Unwatched)
    parts: Parts = field(default_factory=_Whole)
    # Set in a process whose change feed exports spans.
    traces: Traces | None = None
