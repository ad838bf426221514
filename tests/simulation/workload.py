"""The tasks of a history, how their targets answer, and what operators do to them."""

import json
from datetime import timedelta

from onbeat.engine.core.transaction import raise_first, transact
from onbeat.engine.operations import maintenance_windows, run_commands
from onbeat.engine.pipelines import backfills
from onbeat.engine.tasks import pauses, register
from onbeat.engine.tenants import tenants
from onbeat.model.access import Actor
from onbeat.model.event import Event
from onbeat.model.maintenance import Window
from onbeat.model.pipeline import BACKFILL_TASK
from onbeat.model.run import Run, run_partition
from onbeat.model.tenant import Limits
from onbeat.ports.host import Spread
from onbeat.ports.targets import Outcome
from tests.simulation.customer_workload import CustomerWorkload
from tests.simulation.timeline import ORIGIN, instant
from tests.support.world import FAIL

# Both tenants use the same names for tasks, mutexes, pools and events.
TIMED = {"acme": ("a", "b", "c"), "zenith": ("a",)}
PARENT, SHARD = "sim:parent", "sim:shard"
FIRST_STEPS, JOIN, LAST_STEP = ("left", "right"), "joined", "last"
# The faults end here, and so does every schedule unless the clock jumps.
END = ORIGIN + 30_000
# Every slot is a multiple of this.
GRID = 5000
ACTS = {"edit": 5, "pause": 3, "resume": 3, "delete": 1, "cancel": 2, "trigger": 2, "retry": 2, "backfill": 1}
ACTS["maintenance"] = 2


class Workload:
    """One tenant's part of a history."""

    def __init__(self, random, tenant, end):
        self._random, self._end = random, end
        self.tenant, self._actor, timed = tenant, Actor("operator", "platform", tenant), TIMED[tenant]
        self._documents = {name: self._document(name) for name in timed}
        # Operators keep coming back to one task, since it is changes close together that go wrong.
        self._favoured = (*timed, *[random.choice(timed)] * 4)
        listening, debounce = {"event": {"source": ["shop"]}}, {"window": "3s", "key": "detail.key"}
        debounce["max_wait"] = random.choice((None, "5s"))
        # Each history has only some of these, which keeps it short.
        for chance, documents in (
            (0.3, {"listener": {"trigger": listening, "jitter": "0s"}}),
            (0.3, {"debounced": {"trigger": listening | {"debounce": debounce}, "jitter": "0s"}}),
            (0.25, {"follower": {"trigger": {"after": "a"}, "jitter": "0s"}}),
            (0.2, {SHARD: _job(SHARD) | {"mutex": []}, PARENT: _job(PARENT)}),
        ):
            if random.random() < chance:
                self._documents |= {name: self._document(name) | fields for name, fields in documents.items()}
        if len(timed) > 1 and random.random() < 0.35:
            self._add_pipeline()
        self.customers = None
        if len(timed) > 1 and random.random() < 0.4:
            self.customers = CustomerWorkload(random, self._actor, END, jumps=end != END)
            for name, fields in self.customers.documents.items():
                self._documents[name] = self._document(name) | fields

    def _add_pipeline(self):
        """Two first steps with the same slots, their join, and a last step. Operators edit none of them."""
        every = {"every": "10s", "end_at": instant(self._end).isoformat()}
        join = {"after": list(FIRST_STEPS), "join": {"within": self._random.choice(("20s", "5m"))}}
        patient = {"retry": {"max_attempts": self._random.choice((1, 6, 6)), "backoff": "0s"}}
        for name, trigger in (*((name, every) for name in FIRST_STEPS), (JOIN, join), (LAST_STEP, {"after": JOIN})):
            fields = {
                "trigger": trigger,
                "jitter": "0s",
                "resources": {},
                "misfire": "all",
                "max_wait": "6h",
                **patient,
            }
            self._documents[name] = self._document(name) | fields | {"overlap": "allow", "max_concurrency": None}

    def set_up(self, engine):
        pick = self._random.choice
        limits = Limits(
            pools={"gpu": 3},
            max_concurrent_runs=pick((None, 2, 3, 3)),
            runs_per_minute=pick((None,) * 7 + (8 if self._end == END else 30,)),
            allowed_targets=("*",),
        )
        tenants.put_tenant(engine, self._actor, self.tenant, limits)
        if self.customers:
            self.customers.set_up(engine)
        for document in self._documents.values():
            register.register(engine, self._actor, document)

    def acts(self):
        """Times and names. Half fall just beside a slot, where they race with its claim."""
        yield from self.customers.acts() if self.customers else ()
        if PARENT in self._documents:
            yield self._random.randrange(ORIGIN + 1000, END - 15_000), "fan out"
        if JOIN in self._documents:
            yield self._random.randrange(ORIGIN + 1000, END - 10_000), "backfill pipeline"
            for _ in range(3):
                yield self._random.randrange(ORIGIN + 8000, END), "retry a step"
        for _ in range(self._random.randint(2, 9) if len(TIMED[self.tenant]) > 1 else self._random.randint(0, 2)):
            at = self._random.randrange(ORIGIN + 2000, END)
            if at > ORIGIN + GRID and self._random.random() < 0.5:
                at += self._random.randint(-60, 40) - at % GRID
            yield at, self._random.choices(list(ACTS), list(ACTS.values()))[0]

    def events(self):
        """Times and events. They come in a cluster, so that some fall within one debounce window."""
        yield from self.customers.events() if self.customers else ()
        if self._documents.keys() & {"listener", "debounced"}:
            first = self._random.randrange(ORIGIN + 1000, END - 8000)
            for number in range(self._random.randint(2, 5)):
                at, detail = first + self._random.randrange(8000), {"key": self._random.choice("kkl")}
                yield (
                    at,
                    Event(id=f"order-{number}", source="shop", detail_type="order", time=instant(at), detail=detail),
                )

    def perform(self, act, engine, states):
        """`states` gives each stored run's state, by id."""
        pick, name, now = self._random.choice, self._random.choice(self._favoured), engine.clock.now()
        match act:
            case "edit":
                # This also brings a deleted task back.
                fresh = self._document(name)
                fields = pick((["trigger"], ["trigger"], ["jitter"], ["mutex", "resources", "priority"], _OVERLAP))
                self._documents[name] = self._documents[name] | {field: fresh[field] for field in fields}
                register.register(engine, self._actor, self._documents[name])
            case "pause":
                name = pick((name, name, pick(sorted(self._documents))))
                until = pick((None, now + timedelta(seconds=self._random.randint(2, 15))))
                raise_first(pauses.pause_each(engine, self._actor, [name], until=until))
            case "resume":
                self.resume_all(engine)
            case "maintenance":
                start = now + timedelta(seconds=pick((0, 0, 3)))
                end = start + timedelta(seconds=self._random.randint(2, 15))
                window = Window(id=f"w{self._random.randrange(10**9)}", mutex=pick("xy"), start=start, end=end)
                # One that is set by a clock which is a year ahead is for next year.
                if now < instant(END + 60_000):
                    maintenance_windows.create(engine, self._actor, window, None)
            case "delete":
                raise_first(register.delete_each(engine, self._actor, [name]))
            case "trigger" | "fan out":
                name = name if act == "trigger" else PARENT
                origin = run_commands.Origin(now, str(self._random.random()))
                run_commands.trigger(engine, self._actor, name, force=pick((False, True)), origin=origin)
            case "backfill":
                run_commands.backfill(engine, self._actor, name, now - timedelta(seconds=20), now, dry_run=False)
            case "backfill pipeline":
                period = instant(ORIGIN - 30_000), instant(ORIGIN - 1)
                options = {"parallel": pick((1, 1, 2)), "on_failure": pick(("stop", "continue"))}
                origin = run_commands.Origin(now, str(self._random.random()))
                backfills.backfill_pipeline(engine, self._actor, JOIN, *period, origin=origin, **options)
            case "retry a step":
                steps = {run_partition(self.tenant, name) for name in (*FIRST_STEPS, BACKFILL_TASK)}
                ended = [run for run, state in sorted(states.items()) if state not in LIVE]
                run_id = pick([run for run in ended if Run.key_of(self.tenant, run).partition in steps] or ["none"])
                transact(engine, lambda txn: run_commands.retry(txn, self._actor, run_id))
            case "cancel" | "retry":
                fitting = [run for run, state in sorted(states.items()) if (state in LIVE) == (act == "cancel")]
                run_id = pick(fitting or ["none"])
                transact(engine, lambda txn: getattr(run_commands, act)(txn, self._actor, run_id))

    def resume_all(self, engine):
        pauses.resume_each(engine, self._actor, sorted(self._documents))

    def _document(self, name):
        pick = self._random.choice
        overlap = pick(("skip", "queue", "replace", "allow"))
        # Only a task that needs no lock can be claimed ahead.
        lock_free = {"mutex": [], "resources": {}} if self._random.random() < 0.25 else {}
        return {
            "name": name,
            "target": {"url": "https://target.example/run", **pick(({}, {}, {}, {"completion": "callback"}))},
            "trigger": {"every": pick(("5s", "10s", "10s", "15s")), "end_at": instant(self._end).isoformat()},
            "jitter": pick(("0s", "0s", "3s")),
            "overlap": overlap,
            "max_concurrency": pick((None, 2)) if overlap == "allow" else None,
            "misfire": pick(("latest", "all", "skip")),
            "mutex": pick(([], [], ["x"], ["y"], ["x", "y"])),
            "resources": pick(({}, {}, {"gpu": 1}, {"gpu": 2}, {"gpu": 3})),
            "priority": pick((0, 0, 1)),
            "max_wait": pick(("0s", "8s", "6h", "6h")),
            "timeout": pick(("4s", "9s")),
            "lease": pick(("3s", "6s")),
            "retry": {"max_attempts": pick((1, 2, 3)), "backoff": pick(("0s", "1s"))},
            "sla": {"start_within": pick(("2s", "6s")), "finish_within": pick((None, "10s"))},
        } | lock_free


def answer(random, number):
    """How long a call takes, and how it ends. The longest outlasts every timeout."""
    takes = random.choice((10, 10, 300, 300, 2500, 2500, 6000, 20_000))
    return takes, FAIL if random.random() < 0.25 else Outcome("succeeded", result=number)


def spread(random):
    """The fan-out that the parent job asks for. Its items count from zero."""
    shards = [(json.dumps([2 * index, 2 * index + 1]), 2) for index in range(random.randint(1, 4))]
    return Spread(SHARD, shards, {}, random.choice((1, 2, 4)), random.choice((None, None, 1)), None)


def _job(kind):
    return {"target": {"job": kind}, "trigger": None, "jitter": "0s"}


class _AnyParams:
    def check_params(self, params):
        """The simulated jobs take any."""


CATALOG = dict.fromkeys((PARENT, SHARD), _AnyParams())
LIVE = ("scheduled", "waiting", "running", "retrying")
_OVERLAP = ["overlap", "max_concurrency", "misfire"]
