"""The report equals a count made from the runs. Like the rest of the model, this imports nothing of Onbeat's."""

from collections import Counter, defaultdict

from tests.simulation.rows import FINAL, require

TRUE_FIGURES = "the report equals a count of the runs"
COUNTS = ("runs", "on_time", "late", "missed", "succeeded", "failed", "skipped", "cancelled", "in_progress", "breaches")


def count_of(rows):
    """Returns the counts by task, from runs as they are stored, by the rules of docs/reference/monitoring.md."""
    tasks = defaultdict(Counter)
    for row in rows:
        first = row["earlier"][0] if "earlier" in row else row
        state, breaches, began = first.get("state", "scheduled"), first.get("breaches", []), "started_at" in first
        late, promised = "start" in breaches, "start_by" in first or "start" in breaches
        unpromised_backfill = row.get("triggered_by") == "backfill" and not promised
        if row["task"].startswith("_") or unpromised_backfill or (state == "scheduled" and not late):
            continue
        end = "failed" if state == "missed" and began else state if state in FINAL else "in_progress"
        start = [] if end == "missed" else ["late"] if late else ["on_time"] * (began and promised)
        tasks[row["task"]].update(dict.fromkeys(("runs", end, *start), slots := row.get("slots", 1)))
        tasks[row["task"]]["breaches"] += slots * len(breaches)
    return {task: +counts for task, counts in tasks.items()}


def counts_in(report):
    return {row["task"]: +Counter({name: row[name] for name in COUNTS}) for row in report["tasks"]}


def judge_report(report, runs):
    reported, counted = counts_in(report), count_of(run.row for run in runs.values())
    for task in reported.keys() | counted.keys():
        said = f"{task} is reported as {reported.get(task)}, and counted as {counted.get(task)}"
        require(reported.get(task) == counted.get(task), TRUE_FIGURES, said)
