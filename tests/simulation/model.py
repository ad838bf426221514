"""The promises of docs/reference/guarantees.md, checked on stored JSON, calls and events without the engine."""

import json
from collections import defaultdict

from tests.simulation.rows import Violation, require, time_of
from tests.simulation.tenant_model import APART, TenantModel

__all__ = ["Model", "Violation"]


class Model:
    """It judges each tenant as if it were alone, on the rows that are filed under its name."""

    def __init__(self, evidence):
        self._evidence = evidence
        self.tenants = {}
        # Whether the scheduler has noted a time from a clock that was ahead.
        self.jump_was_seen = False

    @property
    def runs(self):
        return [run for tenant in self.tenants.values() for run in tenant.runs.values()]

    @property
    def at_rest(self):
        return all(tenant.at_rest for tenant in self.tenants.values())

    def judge(self, commit):
        by_tenant = defaultdict(lambda: defaultdict(list))
        for (partition, sort), body in sorted(commit.rows.items()):
            kind, tenant, *_ = (*partition.split("#"), sort)
            if kind in ("tenant", "run", "task", "pool", "cursor", "event", "unstarted", "count"):
                row = body and json.loads(body)["doc"]
                require(not row or row.get("tenant", tenant) == tenant, APART, f"{partition} holds another's record")
                by_tenant[tenant][kind].append((partition, sort, row))
            elif kind == "clock":
                self.jump_was_seen |= self._evidence.jump.is_ahead(time_of(json.loads(body)["doc"]["seen_at"]))
        require(len(by_tenant) <= 1, APART, f"{commit.by} made one commit for {sorted(by_tenant)}")
        for tenant, by_kind in by_tenant.items():
            if tenant not in self.tenants:
                self.tenants[tenant] = TenantModel(tenant, self._evidence)
            self.tenants[tenant].judge(commit, by_kind)

    def clock_corrected(self):
        for tenant in self.tenants.values():
            tenant.under_way_at_correction = [
                run for run in tenant.runs.values() if run.state in ("waiting", "running", "retrying")
            ]

    def judge_the_end(self, recovered_by):
        """`recovered_by` is the time by which all that a clock jump did must have been put right."""
        for tenant in self.tenants.values():
            tenant.judge_the_end(recovered_by)
