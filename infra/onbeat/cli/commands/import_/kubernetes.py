"""Kubernetes CronJobs as tasks."""

import re
from contextlib import suppress
from datetime import timedelta
from itertools import islice, pairwise
from typing import Any

from onbeat.cli.commands.import_.drafts import LONGEST, Draft, Findings, Options, Place
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.openshift import processed
from onbeat.cli.commands.import_.search import is_schedule, name_schedules, walk
from onbeat.cli.commands.import_.templates import template_in
from onbeat.cli.files.documents import Document
from onbeat.model.document import validate
from onbeat.model.errors import Invalid
from onbeat.model.names import LABEL_PATTERN
from onbeat.model.policy import MAX_ATTEMPTS
from onbeat.model.time import EPOCH, LAST_INSTANT, format_duration
from onbeat.model.trigger import Trigger, split_zone_prefix
from onbeat.rules.schedule.schedule import schedule_of

_OVERLAP = {"Allow": "allow", "Forbid": "skip", "Replace": "replace"}
_DEFAULT_BACKOFF_LIMIT = 6
# A task may have 50, and two are added.
_MAX_LABELS = 48
# The cluster's own bookkeeping, and the defaults that `kubectl get` writes out.
_HARMLESS = {
    **dict.fromkeys(("apiVersion", "kind", "status", "creationTimestamp", "generation", "managedFields"), ...),
    **dict.fromkeys(("resourceVersion", "selfLink", "uid", "kubectl.kubernetes.io/last-applied-configuration"), ...),
    **dict.fromkeys(("name", "imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"), ...),
    "successfulJobsHistoryLimit": 3,
    "failedJobsHistoryLimit": 1,
    "completions": 1,
    "parallelism": 1,
    "completionMode": "NonIndexed",
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}


def add_object(node: Node, options: Options, findings: Findings, kind: str | None = None) -> None:
    with findings.or_left_out():
        kind = node["kind"].text(kind)
        if kind.endswith("List") and "items" in node.names():
            for item in node["items"].items():
                # The API server leaves the kind off the items of a CronJobList.
                add_object(item, options, findings, kind.removesuffix("List") or None)
        elif kind == "CronJob":
            with findings.or_left_out(f"CronJob {node['metadata']['name'].text()}"):
                _refuse_template(node)
                findings.drafts.append(_draft(node, options))
        elif re.search("cron|schedul", kind, re.IGNORECASE):
            raise node.place.refusal(f"a {kind[:64]} may have a schedule, but only a CronJob is read")
        elif not _add_nested(node, options, findings, f"this {kind[:64]}"):
            findings.warnings.append(node.place.says(f"skipped, since its kind is {kind[:64]} and not CronJob"))


def _is_cronjob(document: Document) -> bool:
    """A mere reference to one has no spec."""
    return isinstance(value := document.value, dict) and value.get("kind") == "CronJob" and "spec" in value


def _add_nested(wrapper: Node, options: Options, findings: Findings, what: str) -> bool:
    """Imports the CronJobs anywhere inside it, and names its other schedules. Returns whether it has a CronJob."""
    has_parameters = isinstance(wrapper.value, dict) and {"objects", "parameters"} <= wrapper.value.keys()
    found = [each for each in walk(wrapper.document, _is_cronjob) if _is_cronjob(each) or is_schedule(each)]
    cronjobs = list(filter(_is_cronjob, found))
    # A parameter's default is a CronJob's schedule.
    defaults = {id(each) for each in walk(wrapper["parameters"].document)} if has_parameters and cronjobs else ()
    for each in found:
        with findings.or_left_out():
            if _is_cronjob(each):
                add_object(Node(processed(each, wrapper, options) if has_parameters else each), options, findings)
            elif id(each) not in defaults:
                name_schedules(each, findings, what)
    return bool(cronjobs)


def _refuse_template(cronjob: Node) -> None:
    """A variable is the shell's in a command or an environment. Anywhere else, something was to fill it in."""
    for_shell = ("command", "args", "env", "annotations", "lifecycle", "exec", "subPathExpr")
    exempt = {id(part) for each in walk(cronjob.document) for name, part in each.parts.items() if name in for_shell}
    plain = {id(each) for each in walk(cronjob.document, lambda each: id(each) in exempt)} - exempt
    notes = cronjob["metadata"]["annotations"].document
    for each in walk(cronjob.document, lambda each: each is notes or _is_command(each)):
        text = " ".join(map(str, each.value)) if _is_command(each) else each.value
        if isinstance(text, str) and (said := template_in(text, variables=id(each) in plain)):
            raise Place(each.source, each.line).refusal(said)


def _is_command(document: Document) -> bool:
    """Its words are judged together, since one may say that the next is a format."""
    return isinstance(document.value, list) and all(isinstance(word, str) for word in document.value)


def _draft(cronjob: Node, options: Options) -> Draft:
    metadata, spec = cronjob["metadata"], cronjob["spec"]
    name, namespace = metadata["name"].text(), metadata["namespace"].text("default")
    job = spec["jobTemplate"]["spec"]
    pod = job["template"]["spec"]
    task: dict[str, Any] = {"name": name if namespace == "default" else f"{namespace}.{name}"}
    draft = Draft(cronjob.place, f"CronJob {namespace}/{name}", task, schedule_place=spec["schedule"].place)
    task |= {
        "description": metadata["annotations"]["description"].text("")[:500] or None,
        "labels": _labels(metadata["labels"], draft) | {"imported-from": "kubernetes", "namespace": namespace},
        "trigger": _trigger(spec, options, draft),
        "overlap": _OVERLAP[spec["concurrencyPolicy"].choice(_OVERLAP, "Allow")],
        "retry": _retry(job, pod, draft),
        "paused": spec["suspend"].flag(default=False) or None,
    }
    if task["overlap"] == "skip":
        advice = "a slot that comes during a run is skipped; Kubernetes could start it late, once that run had ended"
        spec["concurrencyPolicy"].warn(draft, advice)
    _starting_deadline(spec["startingDeadlineSeconds"], draft)
    draft.call_url(options.target_url, _work(pod, draft), "the container")
    _active_deadline(job, pod, draft)
    for template in (spec["jobTemplate"], job["template"]):
        template["metadata"].warn_of_unread(draft, _HARMLESS)
    cronjob.warn_of_unread(draft, _HARMLESS)
    return draft


def _labels(labels: Node, draft: Draft) -> dict[str, str]:
    kept: dict[str, str] = {}
    for name in labels.names():
        value = labels[name].value
        text = str(value).lower() if isinstance(value, bool) else labels[name].text("")
        if re.fullmatch(LABEL_PATTERN, name) and len(text) <= 256 and len(kept) < _MAX_LABELS:
            kept[name] = text
        else:
            labels[name].warn(draft, "this label is left out: it is not valid here, or there are too many")
    return kept


def _trigger(spec: Node, options: Options, draft: Draft) -> dict[str, str]:
    prefixed, text = split_zone_prefix(spec["schedule"].text())
    words, zone = text.split(), spec["timeZone"].text("")
    if words[:1] == ["@every"]:
        spec["schedule"].warn(draft, "the interval now counts from the Unix epoch, and not from the last run")
        return {"every": "".join(words[1:])}
    if len(words) == 5:
        words = _in_debian_terms(words)
    elif not text.strip().startswith("@"):
        raise spec["schedule"].refusal(f"has {len(words)} fields, and Kubernetes takes five")
    if prefixed and zone and prefixed != zone:
        raise spec["timeZone"].refusal(f"is {zone[:64]}, but the schedule says {prefixed[:64]}; remove one")
    if not (zone or prefixed or options.timezone):
        draft.warn(
            "with no timeZone, this ran in the controller's zone. UTC is assumed; give --timezone if it differed"
        )
    return {"cron": " ".join(words), "timezone": zone or prefixed or options.timezone or "UTC", "on_gap": "skip"}


def _in_debian_terms(words: list[str]) -> list[str]:
    """Kubernetes takes `?` for `*` anywhere. For the rule of the two day fields, it counts `*/2` as restricted."""
    plain = [word.replace("?", "*") for word in words]
    minute, hour, day, month, weekday = ("*" if {"*", "*/1"} & set(word.split(",")) else word for word in plain)
    if "*" not in (day, weekday):
        day, weekday = day.replace("*", "1-31"), weekday.replace("*", "0-6")
    return [minute, hour, day, month, weekday]


def _retry(job: Node, pod: Node, draft: Draft) -> dict[str, Any]:
    limit = job["backoffLimit"].number()
    attempts = 1 + (_DEFAULT_BACKOFF_LIMIT if limit is None else limit)
    if attempts > MAX_ATTEMPTS:
        job["backoffLimit"].warn(draft, f"is reduced to {MAX_ATTEMPTS} attempts, the most that a task may have")
    # The kubelet restarts a container, and the Job controller replaces a pod. Their longest waits differ.
    longest = "5m" if pod["restartPolicy"].text("Never") == "OnFailure" else "6m"
    waits = {"backoff": "10s", "max_backoff": longest} if attempts > 1 else {}
    return {"max_attempts": min(attempts, MAX_ATTEMPTS), **waits}


def _starting_deadline(node: Node, draft: Draft) -> None:
    seconds = node.number()
    draft.task["misfire"] = "latest" if seconds is None else "skip"
    if seconds is None:
        return
    deadline = min(timedelta(seconds=max(seconds, 1)), LONGEST)
    draft.task["sla"] = {"start_within": format_duration(deadline)}
    if deadline.total_seconds() != seconds:
        node.warn(draft, f"is now {format_duration(deadline)}, the nearest that sla.start_within takes")
    # A trigger that cannot be read is reported when the task is checked.
    with suppress(Invalid):
        slots = islice(schedule_of(validate(Trigger, draft.task["trigger"])).between(EPOCH, LAST_INSTANT), 25)
        if any(later - earlier < deadline for earlier, later in pairwise(slots)):
            node.warn(draft, "after an outage, every slot within this time is due; Kubernetes ran only the latest")


def _active_deadline(job: Node, pod: Node, draft: Draft) -> None:
    whole, each = job["activeDeadlineSeconds"].number(), pod["activeDeadlineSeconds"].number()
    draft.limit_time(min((timedelta(seconds=seconds) for seconds in (whole, each) if seconds), default=None))
    if whole and draft.task["retry"]["max_attempts"] > 1:
        job["activeDeadlineSeconds"].warn(draft, "covered all the attempts together, and timeout applies to each")


def _work(pod: Node, draft: Draft) -> dict[str, Any]:
    containers = [_container(container, draft) for container in pod["containers"].items()]
    if not containers:
        raise pod["containers"].refusal("is missing")
    work = containers[0] if len(containers) == 1 else {"containers": containers}
    first = [_container(container, draft) for container in pod["initContainers"].items()]
    return work | ({"init_containers": first} if first else {})


def _container(container: Node, draft: Draft) -> dict[str, Any]:
    env = {}
    for variable in container["env"].items():
        name, value = variable["name"].text(), variable["value"].value
        if variable["valueFrom"].value:
            draft.warn("is left out, since its value came from the cluster", variable.place, name[:64])
        else:
            env[name] = "" if value is None else value
            draft.variable_places[name] = variable.place
    work = {
        "image": container["image"].text(""),
        "command": container["command"].value,
        "args": container["args"].value,
        "cwd": container["workingDir"].text(""),
        "env": env,
    }
    container.warn_of_unread(draft, _HARMLESS)
    return {name: value for name, value in work.items() if value}
