"""What `retry`, `cancel` and `dismiss` share: they act on one run, or on those that match a filter."""

from functools import partial
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.commands.runs import is_run_id
from onbeat.cli.output import counted

OneRun = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id. Or give a filter.")]
Rate = Annotated[
    float | None, typer.Option("--rate", min=0.01, max=10_000, metavar="N", help="At most this many runs a second.")
]

_DONE = {"retry": "Retried", "cancel": "Cancelled", "dismiss": "Dismissed"}


def run_filter(run: str | None, given: dict[str, Any], rate: float | None, dry_run: bool) -> dict[str, Any]:
    """Checks that either a run or a filter is given, and returns the request's fields for the filter."""
    wanted = {name: value for name, value in given.items() if value is not None}
    if run is None and not wanted:
        raise typer.BadParameter("give a RUN, or at least one of --task, --key, --state, --since and --until")
    if run is not None and not is_run_id(run):
        raise typer.BadParameter(f"{run!r} is not a run's id; for a task's runs, give --task", param_hint="RUN")
    if run is not None and (wanted or rate or dry_run):
        raise typer.BadParameter("cannot be given with a filter, --rate or --dry-run", param_hint="RUN")
    return wanted | {"per_second": rate, "dry_run": dry_run}


def show_outcome(run: dict[str, Any], outcome: str, *, as_json: bool) -> None:
    """Prints what happened to one run."""
    if as_json:
        output.print_json(run)
    else:
        output.say(f"{run['id']} {outcome}")


def act_on_runs(verb: str, body: dict[str, Any], tenant: str | None, *, as_json: bool) -> None:
    """Retries, cancels or dismisses every run that matches the filter in `body`, and prints their ids."""
    client, dry_run = connect(tenant), body["dry_run"]
    matched, runs, passed_over = 0, [], []
    for page in client.batches(partial(client.post, changes=not dry_run), f"/runs/{verb}", body):
        matched += page["matched"]
        runs += page["runs"]
        passed_over += page["passed_over"]
        for run_id in () if as_json else page["runs"]:
            output.say(run_id)
    if as_json:
        output.print_json({"matched": matched, "runs": runs, "passed_over": passed_over, "dry_run": dry_run})
    else:
        for each in passed_over:
            output.note(f"Passed over: {each['reason']}.")
        others = f", of {matched} that matched" if matched != len(runs) else ""
        output.say(f"{f'Would {verb}' if dry_run else _DONE[verb]} {counted(len(runs), 'run')}{others}.")
