import json
import re
from dataclasses import replace
from pathlib import Path

import promql_parser
import pytest
from prometheus_client.parser import text_string_to_metric_families

from onbeat.api.app import Api
from onbeat.local import task_metrics
from onbeat.local.metrics import IN_BASE_UNITS, PrometheusMetrics
from tests.support.world import FAIL, SUCCEED

DASHBOARD = Path(__file__).parents[3] / "examples" / "grafana" / "scheduler-overview.json"
PROMISED = (
    "task_scheduler_on_time_rate",
    "task_scheduler_missed_total",
    "task_execution_success_total",
    "task_execution_retry_total",
    "task_sla_breach_total",
)


def scrape(world, metrics, token=None, **query):
    world.api = Api(world.engine, more=[metrics.route()])
    text = world.request("GET", "/metrics", token=token, **query).text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_the_promised_metrics_start_at_zero_and_a_tenant_sees_only_its_own(world):
    world.tenant("other")
    for tenant in ("default", "other"):
        samples = scrape(world, PrometheusMetrics(), world.key("viewer", tenant))
        assert {s.name: s.value for s in samples if s.name in PROMISED} == dict.fromkeys(PROMISED, 0)
        assert {sample.labels["tenant"] for sample in samples} == {tenant}


def test_every_query_of_the_dashboard_reads_what_the_engine_emits(world, watched):
    world.register("failing", trigger={"every": "1m"}, retry={"max_attempts": 2})
    world.register("overlapping", trigger={"every": "1m"})
    world.targets.behave("failing", FAIL)
    world.targets.behave("overlapping", takes="70s")
    watched.run_for("3m")
    world.freeze("10m")
    watched.run_for("1m")
    metrics, fake = PrometheusMetrics(), world.metrics
    for method, seen in (("count", fake.counts), ("observe", fake.observed), ("gauge", fake.gauges)):
        for name, tenant in seen:
            getattr(metrics, method)(name, tenant, 1)
    # Series that are there only because they start at zero do not count.
    emitted = {s.name for s in scrape(world, metrics) if s.value and not s.name.endswith("_created")}

    dashboard = json.loads(DASHBOARD.read_text())
    assert dashboard["title"] == "Scheduler Overview"
    read = {re.fullmatch(r"label_values\((\w+), tenant\)", dashboard["templating"]["list"][1]["query"])[1]}

    def visit(node):
        if isinstance(node, promql_parser.MatrixSelector):
            node = node.vector_selector
        if isinstance(node, promql_parser.VectorSelector):
            read.add(node.name)
            assert {matcher.name for matcher in node.matchers.matchers} <= {"tenant"}

    for query in (target["expr"] for panel in dashboard["panels"] for target in panel["targets"]):
        assert 'tenant=~"$tenant"' in query
        promql_parser.walk(promql_parser.parse(re.sub(r"\$__\w+", "5m", query)), pre_visit=visit)
    twins = tuple(name.replace(".", "_") for name in IN_BASE_UNITS.values())
    assert read == {name for name in emitted if not name.startswith(twins)} - {"task_scheduler_trigger_latency_sum"}


def test_names_in_base_units_stand_beside_the_first_ones(world):
    metrics = PrometheusMetrics()
    metrics.observe("job.durationMs", "default", 1.5)
    metrics.observe("task.scheduler.trigger_latency", "default", 0.25)
    metrics.gauge("task.backlog.age", "default", 40)
    metrics.gauge("task.scheduler.on_time_rate", "default", 0.5)
    metrics.count("job.alreadyRunning", "default")
    values = {sample.name: sample.value for sample in scrape(world, metrics)}
    for first, twin, both in (
        ("job_durationMs_sum", "job_duration_seconds_sum", (1500, 1.5)),
        ("task_scheduler_trigger_latency_sum", "task_scheduler_trigger_latency_seconds_sum", (0.25, 0.25)),
        ("task_backlog_age", "task_backlog_age_seconds", (40, 40)),
        ("task_scheduler_on_time_rate", "task_scheduler_on_time_ratio", (0.5, 0.5)),
        ("job_alreadyRunning_total", "job_already_running_total", (1, 1)),
    ):
        assert (values[first], values[twin]) == both


@pytest.fixture
def by_task(world):
    metrics = PrometheusMetrics()
    world.engine = replace(world.engine, metrics=metrics)

    def read(token=None, **query):
        samples = scrape(world, metrics, token, by="task", **query)
        return {
            (s.name, *(s.labels[n] for n in ("tenant", "task", "state") if n in s.labels)): s.value for s in samples
        }

    return read


def test_series_for_each_task_say_what_a_person_on_call_asks(world, by_task):
    world.register("good", trigger={"every": "1m"})
    world.register("bad", trigger={"every": "1m"}, retry={"max_attempts": 1})
    world.targets.behave("bad", *[SUCCEED] * 6, FAIL)
    assert by_task()["task_runs_total", "default", "bad", "failed"] == 0
    world.run_for("8m1s")
    world.request("PUT", "/tasks/good/pause")
    series, bad = by_task(), world.runs("bad")

    assert [series["task_runs_total", "default", "bad", state] for state in ("succeeded", "failed")] == [6, 2]
    assert [series["task_consecutive_failures", "default", task] for task in ("good", "bad")] == [0, 2]
    assert [series["task_paused", "default", task] for task in ("good", "bad")] == [1, 0]
    assert series["task_last_success_timestamp_seconds", "default", "bad"] == bad[5].finished_at.timestamp()
    assert series["task_last_success_timestamp_seconds", "default", "good"] == bad[7].finished_at.timestamp()
    assert series["task_next_run_timestamp_seconds", "default", "bad"] == bad[7].slot.timestamp() + 60

    world.request("DELETE", "/tasks/bad")
    assert {place[2] for place in by_task()} == {"good"}


def test_series_for_each_task_keep_to_the_tenant_and_to_the_labels_and_are_never_a_sample(world, by_task, monkeypatch):
    world.tenant("other")
    world.register("ours", labels={"tier": "critical"})
    world.register("also-ours")
    world.register("theirs", "other")

    def tasks(*token, **query):
        return {place[2] for place in by_task(*token, **query)}

    assert tasks() == {"ours", "also-ours", "theirs"}
    assert tasks(world.key("viewer", "other")) == {"theirs"}
    monkeypatch.setattr(task_metrics, "MAX_TASKS", 2)
    assert tasks(label="tier=critical") == {"ours"}
    for query in ({"by": "task"}, {"label": "tier"}):
        assert world.request("GET", "/metrics", **query).json["errors"][0]["field"] == "label"


def test_counting_by_task_stops_when_nobody_asks():
    now = [0]
    counters = task_metrics.TaskCounters(lambda: now[0])
    counters.add("n", "t", "a", 1)
    assert counters.read("t") == {}
    counters.add("n", "t", "a", 2)
    assert counters.read("t") == {("n", "a"): 2}
    now[0] = task_metrics.COUNTED_SECONDS + 1
    counters.add("n", "t", "a", 1)
    assert counters.read("t") == {}
