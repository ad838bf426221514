"""Recognises the files of schedulers that cannot be imported, and says what to do with each."""

import re

_BY_HAND = "Write a task for each schedule, with its cron expression as trigger.cron"
_FROM_AWS = "Once it is deployed, import what `aws scheduler get-schedule` or `kubectl get cronjobs -o yaml` prints"
_AS_JOBS = "Write a task for each schedule, or make each function a job with onbeat.sdk"
# In a line of YAML, or anywhere in JSON.
_KEY = r"""(?:^[ \t-]*+|")({})"?[ \t]*:"""

_SCHEDULERS = (
    ("Terraform", r'^(resource|module|provider|variable) "[\w-]+"|"terraform_version"', _FROM_AWS),
    (
        "a systemd unit",
        r"^\[(Timer|Unit|Service)\]|^OnCalendar=",
        "Write a task: OnCalendar=*-*-* 01:00 is cron `0 1 * * *`, and ExecStart is target.command",
    ),
    (
        "a launchd job",
        r"^[ \t]*+<(!DOCTYPE plist|plist)\b",
        "Write a task: StartCalendarInterval is trigger.cron, and StartInterval is trigger.every",
    ),
    (
        "a task of Windows Task Scheduler",
        r"schemas\.microsoft\.com/windows/2004/02/mit/task",
        "Write a task for each of its triggers",
    ),
    ("Quartz's XML", r"<(job-scheduling-data|cron-expression)\b", f"{_BY_HAND}, and dialect: quartz"),
    (
        "an anacrontab",
        r"^(\d+|@monthly)[ \t]+\d+[ \t]+[A-Za-z][\w.-]{3,}[ \t]+[A-Za-z/]",
        "Write a task for each line, with trigger.every in days and misfire: latest",
    ),
    (
        "an fcrontab",
        r"^(%(hourly|daily|weekly|monthly|nightly)\b|&[a-z]*(\([^)\n]*\))?[ ,]|!(bootrun|serial|mailto)\b)",
        _BY_HAND,
    ),
    ("a Nomad job", r'^job "[^"\n]+" \{', _BY_HAND),
    ("a Jenkinsfile", r"^[ \t]*+(pipeline|triggers) \{|<hudson\.triggers", f"{_BY_HAND}, and jitter in place of H"),
    ("an Airflow DAG", r"^(from|import) airflow\b", "Write a task for each operator, joined by trigger.after"),
    ("an AWS CDK app", r"^(import|from) .{0,200}aws.cdk", "Import the template that `cdk synth` prints"),
    ("a Celery beat schedule", r"^(from|import) celery\b|^[\w.]*(beat_schedule|BEAT_SCHEDULE) ?=", _AS_JOBS),
    ("APScheduler code", r"^(from|import) apscheduler\b", _AS_JOBS),
    ("a schedule.rb of whenever", r"^every[ (].{1,200} do\b", "Import the crontab that `whenever` prints"),
    ("Spring code", r"^[ \t]*+@Scheduled\(", f"{_BY_HAND}, and dialect: seconds"),
    ("a Laravel schedule", r"^[ \t]*+(\$schedule->|Schedule::)(command|call|job|exec)\(", _BY_HAND),
    ("pg_cron's SQL", r"^[ \t]*+(SELECT|select) cron\.schedule", _BY_HAND),
    (
        "Ofelia's configuration",
        r'^\[job-(exec|run|local|service-run) "|^[ \t"-]*+ofelia\.job-',
        f"{_BY_HAND}, and dialect: seconds",
    ),
    ("a Cloudflare Worker's wrangler.toml", r"^crons *= *\[", _BY_HAND),
    (
        "a GitHub Actions workflow",
        r"^[ \t]++runs-on:|^['\"]?on['\"]?:[ \t]*+\n\s++schedule:",
        f"{_BY_HAND}, that calls its workflow_dispatch URL",
    ),
    ("an Azure pipeline", r"^schedules:[ \t]*+\n[ -]*+cron:", _BY_HAND),
    ("a CircleCI configuration", r"^workflows:", _BY_HAND),
    ("App Engine's cron.yaml", r"^cron:[ \t]*+\n[ ]*-", "Write a task for each entry: `every 5 minutes` is every: 5m"),
    ("a job of Google Cloud Scheduler", _KEY.format("httpTarget|pubsubTarget|appEngineHttpTarget"), _BY_HAND),
    ("an Azure Function's timer", r'"timerTrigger"', f"{_BY_HAND}, and dialect: seconds"),
    ("Vercel's or Cloudflare's crons", r'"crons"\s*:', _BY_HAND),
    ("a Sidekiq or Solid Queue schedule", r"^[ \t]++:?class: ['\"]?[A-Z][\w:]*(Job|Worker)\b", _BY_HAND),
    ("Ansible's cron module", r"^[ -]*+(ansible\.builtin\.)cron:", "Import what `crontab -l` prints on the host"),
)
_PATTERNS = [(name, re.compile(pattern, re.MULTILINE), advice) for name, pattern, advice in _SCHEDULERS]
# Such a file is ours to read, whatever else is in it.
_OURS = re.compile(
    r'^(apiVersion|Resources|service|ScheduleExpression):|"(apiVersion|Resources|ScheduleExpression)"\s*:', re.MULTILINE
)


def other_scheduler_in(text: str) -> tuple[int, str] | None:
    """The line that shows whose file this is, and what to say of it."""
    for name, pattern, advice in _PATTERNS:
        if (found := pattern.search(text)) and (name == "Terraform" or not _OURS.search(text)):
            line = text.count("\n", 0, found.end() - 1) + 1
            return line, f"this is {name}, which cannot be imported. {advice}"
    return None
