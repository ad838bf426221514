"""The tables of docs/reference/cost.md. Each argument is a dictionary of results, by the name of the case."""

import math
import re
from collections import Counter

from benchmarks.cost import prices, stream, workloads
from benchmarks.cost.delayed import DELAYED_CASES
from benchmarks.cost.meter import total
from benchmarks.cost.stack import synthesised

# Dollars for a million runs, by case and by whether the table is provisioned.
COST_TARGETS = {("groups", False): 16, ("groups", True): 10, ("tenants", False): 25, ("spread", False): 28}
IDLE_TARGET, AGENT_TARGET, OVERVIEW_TARGET, P99_TARGET = 5, 1.5, 5, 5
# A stream that is further behind than this, after one minute of load, is not keeping up.
STREAM_SECONDS = 15

_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def tables(costs, loads):
    """Returns the tables for which there are results."""
    every = costs | loads
    made = {"targets": targets(costs, loads)}
    if costs:
        made |= {
            "meters": _meters(costs),
            "steps": _steps(costs),
            "writes": _breakdown(costs, "write", "Write units a run"),
            "reads": _breakdown(costs, "read", "Read units a run"),
            "requests": _breakdown(costs, "request", "Requests a run"),
        }
    return made | {
        "functions": _functions(every),
        "peaks": _peaks(_compared(costs) | loads),
        "troubles": _troubles(every),
    }


def details(result):
    """Returns the tables that explain one case, by title."""
    return {
        "Dollars for a million runs": steps_by_meter(result),
        "Write units a run": _steps_by_kind(result, "write"),
        "Read units a run": _steps_by_kind(result, "read"),
        "Requests a run": _steps_by_kind(result, "request"),
        "Functions": _functions({"Count": result}),
        "Peaks": _peaks({"Value": result}),
        "Refusals and faults": _places(result),
    }


def idle_month(options, seed=0):
    """Returns the amounts for a month with no tasks."""
    queues = synthesised(options).of_type("SQS::Queue")
    polled = sum(mapping["EventSourceArn"] in queues for mapping in synthesised(options).mappings)
    return prices.per_month(workloads.idle(options, seed), workloads.IDLE_PERIOD, polled)


def idle_table(month, target=IDLE_TARGET):
    cost = prices.dollars(month)
    rows = [(item, f"{amount:,.0f}", f"{cost[item]:.2f}") for item, amount in month.items() if amount > 0]
    verdict = f"Target ${target:.2f}: {'met' if sum(cost.values()) <= target else '**missed**'}"
    return _table(("Item", "A month", "Dollars"), [*rows, ("In all", verdict, f"{sum(cost.values()):.2f}")])


def steps_by_meter(result):
    """Returns one case's dollars for a million runs, with a row for each step and a column for each meter."""
    return _grid({step: prices.million_runs(result, step) for step in sorted(result.used)})


def filled(page, made):
    """Returns the page with each marked table replaced."""
    return _BLOCK.sub(lambda found: f"{found[1]}{made[found[2]]}\n{found[3]}", page)


def shortfalls(result):
    """Returns each reason why a load was not sustained."""
    tasks, lag = result.case.tasks, result.peaks.get(stream.LAG, (0,))[0]
    reasons = {
        "runs were late": result.late(0.99) >= P99_TARGET,
        "runs were lost or doubled": result.lost or result.doubled,
        f"only {max(result.planned, 0):,} of the next runs were planned in time": result.planned < tasks,
        f"the stream fell {lag:.0f} s behind": lag > STREAM_SECONDS,
    }
    return [reason for reason, holds in reasons.items() if holds]


def targets(costs, loads):
    """Returns each case against its target."""
    rows = []
    for name, result in loads.items():
        full, case, missed = workloads.LOAD_CASES[name], result.case, "; ".join(shortfalls(result))
        verdict = f"**Missed**: {missed}" if missed else "Met" if case.tasks >= full.tasks else "Not shown at this size"
        figure = f"{case.tasks:,} offered" + (f" by {case.tenants:,} tenants" if case.tenants else "")
        target = f"{full.tasks:,}, p99 under {P99_TARGET} s"
        rows.append((f"`{name}`: runs a minute, {case.title.lower()}", figure, target, verdict, *_health(result)))
    for name, result in costs.items():
        full = (workloads.COST_CASES | DELAYED_CASES)[name]
        for provisioned in (False, True) if (name, True) in COST_TARGETS else (False,):
            spent = sum(prices.million_runs(result, provisioned=provisioned).values())
            target = COST_TARGETS.get((name, provisioned)) if result.case.tasks == full.tasks else None
            met = target and spent <= target and not result.lost and not result.doubled
            judged = (f"${target}", "Met" if met else "**Missed**") if target else ("None", "")
            title = f"`{name}`: a million runs, {result.case.title.lower()}"
            title += f" (scaled to {tasks:,} tasks)" if (tasks := result.case.tasks) != full.tasks else ""
            title += f", provisioned at {prices.UTILISATION:.0%} use" if provisioned else ""
            rows.append((title, f"${spent:.2f}", *judged, *_health(result)))
    head = "Case", "Simulated", "Target", "Result", "Late, p50", "p99", "Lost", "Doubled", "Refused most"
    return _table(head, rows)


def _compared(costs):
    return {name: result for name, result in costs.items() if (name, False) in COST_TARGETS}


def _health(result):
    late = ["Never ran" if math.isinf(s := result.late(share)) else f"{s:.2f} s" for share in (0.5, 0.99)]
    worst = "; ".join(f"{name} ({count:,})" for name, count in result.troubles.most_common(2))
    return *late, f"{result.lost:,}", f"{result.doubled:,}", worst or "Nothing"


def _meters(costs):
    def cell(result, item):
        amount = prices.quantities(result.used, 1 / result.runs)[item]
        return f"{_figure(amount)} (${prices.million_runs(result)[item]:.2f})"

    rows = [
        (item, f"{price:.4g}", *(cell(result, item) for result in costs.values()))
        for item, (name, price) in prices.PRICES.items()
        if any(total(result.used, name) for result in costs.values())
    ]
    return _table(("Meter", "$ a million", *costs), rows)


def _steps(costs):
    rows = [
        (step, *(_cents(sum(prices.million_runs(result, step).values())) for result in costs.values()))
        for step in sorted({step for result in costs.values() for step in result.used})
    ]
    return _table(("Step", *costs), [row for row in rows if any(row[1:])])


def _breakdown(costs, prefix, title):
    names = {name for result in costs.values() for counts in result.used.values() for name in counts}
    rows = [
        (name.partition(":")[2], *(_cents(total(result.used, name) / result.runs) for result in costs.values()))
        for name in sorted(names)
        if name.startswith(f"{prefix}:")
    ]
    return _table((title, *costs), [row for row in rows if any(row[1:])])


def _steps_by_kind(result, prefix):
    def kinds(counts):
        named = sorted(name for name in counts if name.startswith(f"{prefix}:"))
        return {name.rpartition(":")[2]: counts[name] / result.runs for name in named}

    return _grid({step: kinds(counts) for step, counts in sorted(result.used.items())})


def _grid(steps):
    """Lays out each step's figures, with the sums of the rows and columns."""
    sums = Counter()
    for figures in steps.values():
        sums.update(figures)
    columns = [name for name, figure in sums.items() if _cents(figure)]
    rows = [
        (step, *(_cents(figures.get(name, 0)) for name in columns), _cents(sum(figures.values())))
        for step, figures in (steps | {"In all": sums}).items()
    ]
    return _table(("Step", *columns, "In all"), [row for row in rows if any(row[1:])])


def _places(result):
    rows = []
    for name, count in result.troubles.most_common():
        places = Counter({where: n for (each, where), n in result.places.items() if each == name})
        worst = ", ".join(f"`{where}` ({n:,})" for where, n in places.most_common(3))
        rows.append((name, f"{count:,}", f"{len(places):,}" if places else "", worst))
    return _table(("What", "Times", "Keys or items", "The worst three"), rows)


def _functions(results):
    def cell(used, name):
        count, seconds, cold = (total(used, each, name) for each in ("invocations", "seconds", "cold_starts"))
        return f"{count:,} in {_figure(seconds)} s" + (f", {cold} cold" if cold else "")

    names = {step for result in results.values() for step, counts in result.used.items() if counts["seconds"]}
    rows = [(name, *(cell(result.used, name) for result in results.values())) for name in sorted(names)]
    return _table(("Invocations", *results), rows)


def _peaks(results):
    def cell(value, limit, where):
        return _figure(value) + (f" of {limit:,.0f}" if limit else "") + (f", `{where}`" if where else "")

    rows = [
        (name, *(cell(*result.peaks[name]) if name in result.peaks else "" for result in results.values()))
        for name in sorted({name for result in results.values() for name in result.peaks})
    ]
    return _table(("Peak", *results), rows)


def _troubles(results):
    rows = [
        (name, *(f"{result.troubles[name]:,}" for result in results.values()))
        for name in sorted({name for result in results.values() for name in result.troubles})
    ]
    return _table(("Refusals and faults", *results), rows)


def _cents(number):
    return f"{number:.2f}" if abs(number) >= 0.005 else ""


def _figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{round(number, 2) + 0:g}"


def _table(head, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
