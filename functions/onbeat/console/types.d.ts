// The parts of the API's replies that the console reads. /openapi.json has them in full.

type Role = "viewer" | "operator" | "admin" | "platform";
type Tone = "good" | "warn" | "bad" | "info" | "muted";
type Child = Node | string | number | false | null | undefined | Child[];
type Json = Record<string, any>;
type Query = Record<string, string | number | boolean | null | undefined | string[]>;
type Page<T> = { items: T[]; next_cursor: string | null };
// A column is left out if `unless` is true of every row.
type Column<T> = {
  title: Child;
  cell: (row: T) => Child;
  align?: "right";
  wide?: boolean;
  grow?: boolean;
  unless?: (row: T) => boolean;
};
type Identity = { id: string; name?: string; tenant: string; role: Role; tenants: string[] };
type Progress = { done: number; failed: number; total: number | null };
type LogLine = { position: string; at: string; level: string; source: string; message: string };
type Share = { run_id: string; task: string | null; units: number };
type Health = {
  tasks: number;
  delayed_runs: number;
  waiting: number;
  retrying: number;
  dead_letters: number;
  open_alerts: number;
};
type Tenant = Json & { name: string; health: Health };

interface Attempt {
  generation: number;
  number: number;
  started_at: string;
  finished_at: string | null;
  outcome: string | null;
  status: number | null;
  error: string | null;
  fence: number;
  owner: string;
  waited_for: string | null;
}

interface Run {
  id: string;
  task: string;
  triggered_by: string;
  state: string;
  reason: string | null;
  error: string | null;
  slot: string | null;
  as_of: string;
  key: string | null;
  awaits_parents: boolean;
  upstream: Record<string, string> | null;
  expected_finish: string | null;
  slots: number;
  last_slot: string | null;
  fire_at: string;
  started_at: string | null;
  finished_at: string | null;
  next_attempt_at: string | null;
  start_before: string | null;
  start_by: string | null;
  finish_by: string | null;
  generation: number;
  attempt: number;
  attempts: Attempt[];
  idempotency_key: string;
  trace_id: string;
  params: Json | null;
  result: unknown;
  chain: string[];
  progress: Progress | null;
  breaches: string[];
  cancel_reason: string | null;
  dismissed: boolean;
}

interface Task extends Json {
  name: string;
  description: string | null;
  labels: Record<string, string>;
  revision: number;
  paused: boolean;
  pause: { by: string; reason: string | null; since: string; until: string | null } | null;
  schedule: string;
  next_run_at: string | null;
  finished: boolean;
  last_run: Run | null;
  warnings: string[];
  trigger: Json | null;
  target: Json;
  mutex: string[];
  managed_by: string | null;
}

interface Definition {
  kind: string;
  description: string | null;
  package: string | null;
  dormant: boolean;
  params_schema: Json | null;
  params: Json;
  schedule: string;
  timeout: string;
  overlap: string;
  paused: boolean;
  next_run_at: string | null;
  last_run: Run | null;
}

interface Alert {
  id: string;
  kind: string;
  subject: string;
  task: string | null;
  state: string;
  message: string;
  fired_at: string;
  resolved_at: string | null;
  acknowledged_at: string | null;
  acknowledged_by: string | null;
}

interface Pool {
  name: string;
  kind: string;
  capacity: number | null;
  used: number;
  waiting: number;
  holding: number;
  holders: Share[];
  waiters: Share[];
}

type Throttle = { name: string; limit: number; per: string; used: number; waiting: number };
type AgentQueue = { name: string; waiting: number; last_seen: string | null; live: boolean };
interface Agent {
  name: string;
  queues: string[];
  version: string;
  running: number;
  concurrency: number;
  runs: { id: string; task: string }[];
  draining: boolean;
  last_seen: string;
  live: boolean;
}
interface CallPreview {
  kind: string;
  to: string;
  method: string | null;
  headers: Record<string, string> | null;
  body: string | null;
  missing: string[];
  error: string | null;
}
type BusyKey = { task: string; key: string; waiting: number };

interface Figures {
  runs: number;
  on_time: number;
  late: number;
  missed: number;
  succeeded: number;
  failed: number;
  overran: number;
  on_time_rate: number | null;
  success_rate: number | null;
  lateness: Record<"p50" | "p95" | "p99" | "max", number | null>;
  met: Record<"on_time_rate" | "success_rate" | "lateness_p95", boolean | null> & { finish_rate?: boolean };
}

interface SlaReport {
  since: string;
  until: string;
  partial: boolean;
  covered_until: string;
  notes: string[];
  totals: Figures;
  targets: Record<"on_time_rate" | "success_rate" | "lateness_p95", number>;
  tasks: (Figures & { task: string })[];
  series: (Figures & { start: string })[];
}

interface Overview {
  health: Health;
  flags_off: string[];
  stopped: string[];
  alerts: Alert[];
  dead_letters: Run[];
  late: Run[];
  late_complete: boolean;
  report: SlaReport | null;
  requests_per_minute: number | null;
  refresh_seconds: number;
  refresh_report_seconds: number;
}

interface Revision {
  revision: number;
  at: string;
  action: "create" | "update" | "rollback" | "delete";
  actor: string | null;
  restored: number | null;
  changes: { field: string; before: unknown; after: unknown }[];
}

interface MaintenanceWindow {
  id: string;
  mutex: string | null;
  pool: string | null;
  labels: Record<string, string> | null;
  from: string;
  to: string;
  state: "planned" | "active" | "ended";
  reason: string | null;
  waiting: number;
}

interface Webhook {
  id: string;
  url: string;
  task: string;
  format: string;
  events: string[];
  match: Json | null;
  created_at: string;
  disabled_at: string | null;
  failing: boolean;
}

interface Step {
  name: string;
  after: string[];
  schedule: string;
  finish_by: string | null;
  timezone: string;
  paused: boolean;
}

interface Pipeline {
  tasks: Step[];
}

interface Instant {
  as_of: string;
  state: string;
  expected_finish: string | null;
  finished_at: string | null;
  deadline: string | null;
  deadline_of: string | null;
  late: boolean;
  critical_path: string[];
  expected: Record<string, string>;
  runs: Record<string, Run>;
}

interface Conflict {
  kind: string;
  pool: string;
  tasks: string[];
  waiting: string[];
  at: string;
  count: number;
  times: string[];
  lost_runs: number;
  breaches: unknown[];
  summary: string;
  suggestion: string;
  checked: string | null;
  changes: { task: string | null; patch: Json }[];
}

interface ForecastRun {
  fire_at: string;
  start: string | null;
  end: string;
  runs: number;
  waits_for: string | null;
  outcome: string;
  breaches_sla: boolean;
}

interface Forecast {
  conflicts: Conflict[];
  conflict_count: number;
  revisions: Record<string, number>;
  tenant_version: string;
  next_cursor: string | null;
  notes: string[];
  timeline: { task: string; runs: ForecastRun[] }[];
}
