# What a task gets where neither it nor its tenant's `defaults` says otherwise.
# Defaults are filled in at registration, so a change here reaches a task when it is next applied.
defaults:
  timeout: 5m
  lease: 60s
  jitter: 0s
  overlap: skip # Event tasks get `allow`.
  misfire: latest
  retry: {max_attempts: 3, backoff: 30s, max_backoff: 1h}
  priority: 0
  max_wait: 6h
  sla: {start_within: 60s}

# The SLA matrix. A task names a class with `sla: critical`. Both deadlines count from the run's fire_at.
sla_classes:
  critical: {start_within: 10s, finish_within: 5m}
  standard: {start_within: 60s, finish_within: 1h}
  batch: {start_within: 15m, finish_within: 12h}

# What a new tenant gets. The tenant `default` starts with no quota.
new_tenant:
  max_tasks: 10000
  max_delayed_runs: 1000000 # The tenant `default` has this one too.
  max_concurrent_runs: 1000
  runs_per_minute: 60000
  requests_per_minute: 60000
