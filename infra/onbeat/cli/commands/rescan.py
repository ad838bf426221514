"""`onbeat rescan`: the rescan plugin's routes."""

import gzip
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import typer
import urllib3
from typer.core import TyperGroup

from onbeat.cli import output
from onbeat.cli.client import Client, Refused, connect, http_client, segment
from onbeat.cli.commands.following import show_started, wait_for_end
from onbeat.cli.files.reading import STDIN, read_object
from onbeat.cli.options import Json, Limit, Tenant, Wait, add_group, instant

PANEL = "Plugins"
# Under the limit on a request, on both runtimes.
MAX_DIRECT_BYTES = 4_000_000
POLL_SECONDS = 0.5

File = Annotated[str, typer.Argument(metavar="FILE", help="The file, or - for standard input.")]
Artifact = Annotated[str, typer.Argument(metavar="ARTIFACT")]
Policy = Annotated[str, typer.Argument(metavar="NAME")]
Version = Annotated[int | None, typer.Option("--version", min=1, help="The latest by default.")]
OnlyArtifact = Annotated[str | None, typer.Option("--artifact", metavar="NAME", help="Only this artifact.")]
Advisory = Annotated[str | None, typer.Option("--advisory", metavar="ID", help="An advisory's id or alias.")]


class _NeedsPlugin(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Refused as refusal:
            if refusal.status == 404 and str(refusal).startswith("There is no such route"):
                raise output.Failure(
                    "Rescan is not enabled on this server. Install `onbeat[rescan]` there, leave ONBEAT_RESCAN unset, "
                    "and restart it; on AWS, turn on the construct's option."
                ) from None
            raise


def add_commands(app: typer.Typer) -> None:
    group = typer.Typer(
        cls=_NeedsPlugin, help="Track which images are affected by which advisories.", no_args_is_help=True
    )
    app.add_typer(group, name="rescan", rich_help_panel=PANEL)
    for sending in (upload, remove, advisories, vex, signals, settings):
        group.command()(sending)
    for asking in (artifacts, findings, impact, resolve, graph, status):
        group.command()(asking)
    policy = add_group(group, "policy", "List, store, simulate or activate policies.", "Commands")
    policy.command("list")(list_policies)
    policy.command("show")(show_policy)
    policy.command("put")(put_policy)
    policy.command("simulate")(simulate_policy)
    policy.command("activate")(activate_policy)
    policy.command("runs")(list_policy_runs)
    exceptions = add_group(group, "exceptions", "List, add or revoke exceptions.", "Commands")
    exceptions.command("list")(list_exceptions)
    exceptions.command("add")(add_exception)
    exceptions.command("revoke")(revoke_exception)


def _send_file(client: Client, path: str, file: str, query: Mapping[str, str] | None = None) -> Any:
    try:
        data = sys.stdin.buffer.read() if file == STDIN else Path(file).read_bytes()
    except OSError as error:
        raise output.Failure(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_DIRECT_BYTES and not data.startswith((b"\x1f\x8b", b"PK")):
        data = gzip.compress(data, 6)
    if len(data) <= MAX_DIRECT_BYTES:
        return client.post(f"{path}?{urlencode(query or {}, errors='replace')}", data)
    ticket = client.post("/rescan/uploads", {"size": len(data)})
    try:
        reply = http_client(ticket["url"]).request("PUT", ticket["url"], body=data, retries=3, redirect=False)
    except urllib3.exceptions.HTTPError as error:
        raise output.Failure(f"The upload failed: {type(error).__name__}.") from None
    if reply.status >= 300:
        raise output.Failure(f"The upload was refused with HTTP {reply.status}.")
    return client.post(path, query={**(query or {}), "upload": ticket["id"]})


def _show(value: dict[str, Any], as_json: bool, sentence: str | None = None) -> None:
    """`sentence` is a template for the value's fields. Without one, they are listed."""
    if as_json:
        output.print_json(value)
    elif sentence:
        output.say(sentence.format_map(value))
    else:
        output.details(value.items())


def _list(client: Client, path: str, columns: str, as_json: bool, limit: int = 0, **query: object) -> None:
    items = list(client.items(path, query, limit and limit + 1))
    shown = items[: limit or None]
    if as_json:
        output.print_json(shown)
    else:
        output.table(columns.split(), ([_plain(item[name]) for name in columns.split()] for item in shown))
    output.note_more(len(shown), len(items))


def _plain(value: Any) -> object:
    """A list of names, or a progress, as a cell."""
    if isinstance(value, dict):
        return f"{value['done']} of {output.cell(value['total'])}"
    return ", ".join(value) if isinstance(value, list) else value


def _poll(client: Client, path: str, field: str, *going_on: object) -> Any:
    while (found := client.get(path))[field] in going_on:
        time.sleep(POLL_SECONDS)
    return found


def _warn_of(notes: list[dict[str, str]]) -> None:
    for note in notes[:10]:
        output.warn(f"{note['subject']}: {note['message']}")
    if len(notes) > 10:
        output.warn("There are more notes; --json has them.")


def upload(
    file: File,
    artifact: Annotated[str, typer.Option("--artifact", metavar="NAME", help="The image's name.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Add or replace an image's SBOM."""
    stored = _send_file(connect(tenant), "/sboms", file, {"artifact": artifact})
    _warn_of(stored["notes"])
    _show(stored, as_json, "{name}: {packages} packages from {format}")


def remove(artifact: Artifact, as_json: Json = False, tenant: Tenant = None) -> None:
    """Remove an image, with its findings."""
    connect(tenant).delete(f"/artifacts/{segment(artifact)}")
    output.deleted([artifact], as_json=as_json)


def advisories(file: File, as_json: Json = False, tenant: Tenant = None) -> None:
    """Add or update OSV advisories."""
    reply = _send_file(connect(tenant), "/advisories", file)
    if "state" in reply:
        raise typer.Exit(wait_for_end(reply, tenant, as_json=as_json))
    _show(reply, as_json, "Advisories: {added} added, {updated} updated, {unchanged} unchanged")


def vex(file: File, as_json: Json = False, tenant: Tenant = None) -> None:
    """Add an OpenVEX or CycloneDX VEX document."""
    reply = _send_file(connect(tenant), "/vex", file)
    _warn_of(reply.get("notes", []))
    _show(reply, as_json, "Statements: {added} added, {replaced} replaced")


def signals(file: File, as_json: Json = False, tenant: Tenant = None) -> None:
    """Report what an image called at run time."""
    receipt = connect(tenant).post("/signals/runtime-facts", read_object(file).value)
    for purl in receipt["unmatched"]:
        output.warn(f"{purl} is not in the SBOM.")
    _show(receipt, as_json, "{artifact}: {events} events")


def artifacts(
    name: Annotated[str | None, typer.Argument(metavar="[ARTIFACT]")] = None,
    limit: Limit = 50,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List images, or show one with what could not be judged in it."""
    if name is not None:
        _show(connect(tenant).get(f"/artifacts/{segment(name)}"), as_json)
    else:
        _list(connect(tenant), "/artifacts", "name status verdict packages format drifted uploaded_at", as_json, limit)


def findings(
    artifact: OnlyArtifact = None,
    advisory: Advisory = None,
    severity: Annotated[str | None, typer.Option(help="A severity, such as critical.")] = None,
    verdict: Annotated[str | None, typer.Option(help="pass, warn or block.")] = None,
    suppressed: Annotated[bool, typer.Option("--suppressed", help="Include findings that an exception hides.")] = False,
    limit: Limit = 200,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List findings."""
    query = {"artifact": artifact, "advisory": advisory, "severity": severity, "verdict": verdict}
    columns = "artifact purl advisory severity fixed_in vex reachability verdict"
    _list(client := connect(tenant), "/findings", columns, as_json, limit, suppressed=suppressed, **query)
    if artifact:
        report = client.get(f"/artifacts/{segment(artifact)}")
        if report["status"] == "pending":
            output.warn("Its SBOM has not been evaluated yet.")
        elif report["doubts"]:
            output.warn(f"Some packages could not be judged; `onbeat rescan artifacts {artifact}` lists them.")
        if report["waived"] and not suppressed:
            output.note(
                f"Exceptions apply to {report['waived']} of its findings; --suppressed lists those that they hide."
            )


def impact(
    subject: Annotated[str, typer.Argument(metavar="PURL|ADVISORY")],
    limit: Limit = 200,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List the images that hold a package, or that an advisory affects."""
    purl, advisory = (subject, None) if subject.startswith("pkg:") else (None, subject)
    _list(connect(tenant), "/impact", "artifact purls", as_json, limit, purl=purl, advisory=advisory)


def resolve(artifact: OnlyArtifact = None, wait: Wait = False, as_json: Json = False, tenant: Tenant = None) -> None:
    """Evaluate one image now, or all of them."""
    run = connect(tenant).post("/vuln/resolver/jobs", {"artifact": artifact})
    show_started(run, tenant, wait=wait, as_json=as_json)


def graph(
    artifact: Artifact,
    overlay: Annotated[bool, typer.Option("--overlay", help="Include findings and verdicts.")] = False,
    tenant: Tenant = None,
) -> None:
    """Build an image's dependency graph, and print it as JSON."""
    job = (client := connect(tenant)).post(f"/graphs/{'overlays' if overlay else 'build'}", {"artifact": artifact})
    job = _poll(client, f"/graphs/jobs/{job['id']}", "state", "queued", "running")
    if job["state"] != "succeeded":
        raise output.Failure(f"The graph job {job['id']} failed: {job['error']}")
    try:
        output.print_json(client.get(job["result_uri"]))
    except Refused:
        # A repeat of a job that had succeeded may refresh the URI between the two requests.
        output.print_json(client.get(client.get(f"/graphs/jobs/{job['id']}")["result_uri"]))


def status(
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the findings reflect every change.")] = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Show what the plugin holds, and what work is pending."""
    found = _poll(connect(tenant), "/rescan/status", "settled", *([False] if wait else []))
    if not as_json:
        found["policy"] = found["policy"] and "{name}, version {version}".format_map(found["policy"])
        found["projector"] = "{entries} entries and {seconds:.0f} s behind".format_map(found["projector"])
        found["policy_run"] = found["policy_run"] and _progress_of(found["policy_run"])
    _show(found, as_json)


def settings(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="YAML or JSON that replaces them.")] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Show or replace the tenant's rescan settings."""
    client, path = connect(tenant), "/rescan/settings"
    _show(client.get(path) if file is None else client.put(path, read_object(file).value), as_json)


def _progress_of(run: dict[str, Any]) -> str:
    return f"{run['state']}, {_plain(run['progress'])} images"


def list_policies(as_json: Json = False, tenant: Tenant = None) -> None:
    """List policies."""
    _list(connect(tenant), "/policies", "name version active_version created_at", as_json)


def show_policy(name: Policy, version: Version = None, as_json: Json = False, tenant: Tenant = None) -> None:
    """Show a version of a policy."""
    _show(connect(tenant).get(f"/policies/{segment(name)}", {"version": version}), as_json)


def put_policy(name: Policy, file: File, as_json: Json = False, tenant: Tenant = None) -> None:
    """Store a new version of a policy, from YAML or JSON."""
    stored = connect(tenant).put(f"/policies/{segment(name)}", read_object(file).value)
    _show(stored, as_json, "{name} is at version {version}")


def simulate_policy(
    name: Policy, version: Version = None, limit: Limit = 50, as_json: Json = False, tenant: Tenant = None
) -> None:
    """Show what activating a policy would change."""
    run = (client := connect(tenant)).post(f"/policies/{segment(name)}/simulations", {"version": version})
    run = _poll(client, f"/runs/{run['id']}", "finished_at", None)
    if run["state"] != "succeeded":
        raise output.Failure(f"The simulation {run['id']} is {run['state']}: {run['error'] or run['reason']}")
    result = run["result"]
    _show(result, as_json, "{added} added, {removed} removed, {changed} changed, in {artifacts} images")
    if not as_json:
        output.say("Hits: " + ", ".join("{rule} {count}".format_map(hit) for hit in result["hits"]))
        _list(client, result["diff_uri"], "change artifact purl advisory before after rule", False, limit)


def activate_policy(
    name: Policy, version: Version = None, wait: Wait = False, as_json: Json = False, tenant: Tenant = None
) -> None:
    """Make a policy the active one, and evaluate every image under it."""
    run = (client := connect(tenant)).post(f"/policies/{segment(name)}/activate", {"version": version})
    run = _poll(client, f"/policy-runs/{run['id']}", "state", "running") if wait else run
    _show(run, as_json, "Policy run {id}, of {policy} version {version}: " + _progress_of(run))
    raise typer.Exit(int(wait and run["state"] != "succeeded"))


def list_policy_runs(limit: Limit = 20, as_json: Json = False, tenant: Tenant = None) -> None:
    """List re-evaluations."""
    _list(connect(tenant), "/policy-runs", "id policy version state progress seconds sla_breached", as_json, limit)


def list_exceptions(
    state: Annotated[str | None, typer.Option(help="pending, active, expiring, expired or revoked.")] = None,
    limit: Limit = 200,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List exceptions."""
    _list(connect(tenant), "/exceptions", "id advisory effect state owner expires_at", as_json, limit, state=state)


def add_exception(
    advisory: Annotated[str, typer.Argument(metavar="ADVISORY", help="An id or alias.")],
    until: Annotated[str, typer.Option(metavar="TIME", help="An instant, a date (UTC), or a time ahead such as 30d.")],
    owner: Annotated[str, typer.Option(help="Who is responsible for it.")],
    justification: Annotated[str, typer.Option(help="Why the risk is accepted.")],
    artifact: Annotated[str | None, typer.Option(metavar="GLOB", help="Only in these artifacts.")] = None,
    purl: Annotated[str | None, typer.Option(help="Only in this package.")] = None,
    effect: Annotated[str, typer.Option(help="suppress, defer or downgrade.")] = "suppress",
    severity: Annotated[str | None, typer.Option(help="The severity that downgrade lowers it to.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Now by default.")] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Waive an advisory for a time."""
    what = {"advisory": advisory, "scope": {"artifact": artifact, "purl": purl}, "effect": effect, "severity": severity}
    period = {"starts_at": instant(start, "--from", ahead=True)}
    period["expires_at"] = instant(until, "--until", ahead=True, end_of_day=True)
    made = connect(tenant).post("/exceptions", {**what, **period, "owner": owner, "justification": justification})
    _show(made, as_json, "Added the exception {id}, which expires at {expires_at}")


def revoke_exception(
    id: Annotated[str, typer.Argument(metavar="ID")], as_json: Json = False, tenant: Tenant = None
) -> None:
    """Revoke an exception."""
    _show(connect(tenant).request("DELETE", f"/exceptions/{segment(id)}").json(), as_json, "Revoked {id}")
