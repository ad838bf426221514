"""Tasks with keys, throttles and delayed runs, and the events and requests that start and cancel their runs."""

from contextlib import suppress
from datetime import timedelta

from onbeat.engine.operations import delayed_runs
from onbeat.engine.tasks import throttles
from onbeat.model.errors import Conflict, NotFound
from onbeat.model.event import Event
from onbeat.model.throttle import Rate
from tests.simulation.customers import PARTNER, REMIND
from tests.simulation.timeline import ORIGIN, instant, millis

DELAYED_ACTS = ("put delayed", "move delayed", "cancel delayed")
# Events use the first two. Requests put and move runs of the others, and cancel any.
KEYS = "klpq"


class CustomerWorkload:
    def __init__(self, random, actor, end, *, jumps):
        # An event that a clock a year ahead receives is delayed by that year.
        self._random, self._actor, self._end, self._delays = random, actor, end, not jumps
        pick = random.choice
        keyed = {"key": "event.detail.key", "jitter": "0s", "resources": {}, "max_wait": pick(("8s", "6h", "6h"))}
        queued = {"overlap": "queue", "max_concurrency": None}
        changes = {"trigger": _on("changed"), **keyed}
        self.documents = {
            "sync": changes
            | pick((queued, queued, {"overlap": "allow", "max_concurrency": 2}))
            | {
                "mutex": pick(([], ["customer:{key}"], ["customer:{key}", "x"])),
                "throttle": pick((None, "partner", {"limit": 1, "per": "7s"})),
                "max_queued": pick((None, None, 1)),
            },
            "invoice": changes | queued | {"mutex": ["customer:{key}"], "throttle": "partner"},
            REMIND: keyed
            | pick((queued, {"overlap": "skip", "max_concurrency": None}))
            | {
                "trigger": _on("joined") | {"delay": pick(("2s", "14s")), "cancel_on": _on("left")["event"]},
                "mutex": [],
                "throttle": pick((None, "partner")),
            },
        }
        if random.random() < 0.5:
            del self.documents["invoice"]

    def set_up(self, engine):
        throttles.put_throttle(engine, self._actor, "partner", Rate(**PARTNER))

    def events(self):
        first = self._random.randrange(ORIGIN + 1000, self._end - 12_000)
        kinds = ["changed"] * self._random.randint(2, 4) + ["joined", "joined", "left"] * self._delays
        for number, kind in enumerate(kinds):
            at = first + self._random.randrange(12_000 if kind == "left" else 5000)
            detail = {"key": self._random.choice("kkl")}
            yield at, Event(id=f"{kind}-{number}", source="crm", detail_type=kind, time=instant(at), detail=detail)

    def acts(self):
        """Runs are put for whole seconds, so some of the moves and cancels race with a start."""
        first = self._random.randrange(ORIGIN + 1000, self._end - 12_000)
        for act in ("put delayed", "put delayed", *self._random.choices(DELAYED_ACTS, k=3)):
            at = first + self._random.randrange(3000 if act == "put delayed" else 9000)
            yield at + self._random.choice((0, self._random.randint(-40, 40) - at % 3000)), act

    def perform(self, act, engine, cancelled):
        """`cancelled` is told of a key once a request to cancel its runs has been answered, either way."""
        pick, now = self._random.choice, millis(engine.clock.now())
        at = instant(min(now, self._end) // 3000 * 3000 + pick((0, 3000, 6000, 18_000)))
        put = delayed_runs.Put(self._actor, pick("ppq"), at, None, pick((None, None, timedelta(seconds=2))))
        if act == "put delayed":
            delayed_runs.put_each(engine, self._actor.tenant, REMIND, [put])
        elif act == "move delayed":
            delayed_runs.move(engine, REMIND, put)
        else:
            key = pick(KEYS + "pp")
            with suppress(Conflict, NotFound):
                delayed_runs.cancel(engine, self._actor, REMIND, key)
            cancelled(key)


def _on(kind):
    return {"event": {"source": ["crm"], "detail-type": [kind]}}
