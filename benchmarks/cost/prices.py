"""From counts to dollars, at us-east-1 list prices and before any free tier. What TTL deletes is free."""

from benchmarks.cost.meter import total

MONTH_SECONDS = 730 * 3600
GB = 2**30
# Assumed: Lambda keeps five polls of 20 s open on each queue that it reads.
IDLE_POLLS_A_SECOND = 5 / 20
# Assumed: the share of provisioned capacity that is used, which takes a steady load.
UTILISATION = 0.7

# What is counted, and dollars for a million.
PRICES = {
    "DynamoDB write units": ("write", 0.625),
    "DynamoDB read units": ("read", 0.125),
    # $0.25 a GB for a month, and $0.20 for point-in-time recovery.
    "DynamoDB bytes kept for a month": ("stored", 0.45e6 / GB),
    "Lambda invocations": ("invocations", 0.20),
    "Lambda GB-seconds": ("gb_seconds", 13.3334),
    "SQS requests": ("sqs", 0.40),
    "EventBridge events": ("events", 1.00),
    "Step Functions transitions": ("transitions", 25.00),
    "X-Ray traces": ("traces", 5.00),
    # $0.50 a GB taken in, and $0.03 for keeping it a month.
    "Log bytes": ("log", 0.53e6 / GB),
    "KMS decryptions of the signing key": ("decryptions", 3.00),
    "API Gateway requests": ("gateway", 1.00),
    "Scheduler firings": ("schedules", 1.00),
    "Express executions": ("express", 1.00),
    # Each is billed for 64 MB, in steps of 100 ms, waits included.
    "Express GB-seconds": ("express_gb_seconds", 16.67),
}
# A unit of capacity is priced by the hour, in which it serves 3,600 units.
PROVISIONED = {name: hourly / 3600 / UTILISATION * 1e6 for name, hourly in (("write", 0.00065), ("read", 0.00013))}


def quantities(used, times, step=None):
    """Returns the amount of each priced item, in all or for exactly one step."""
    used = {step: used.get(step, {})} if step else used
    return {item: total(used, name) * times for item, (name, _) in PRICES.items()}


def per_month(used, seconds, queues):
    """Returns an idle month's amounts, from what was used in `seconds`."""
    amounts = quantities(used, MONTH_SECONDS / seconds)
    amounts["SQS requests"] += queues * IDLE_POLLS_A_SECOND * MONTH_SECONDS
    return amounts


def dollars(amounts, *, provisioned=False):
    """Prices each amount."""
    other = PROVISIONED if provisioned else {}
    return {item: amount * other.get(*PRICES[item]) / 1e6 for item, amount in amounts.items()}


def million_runs(result, step=None, *, provisioned=False):
    """Returns the dollars of each item for a million runs."""
    return dollars(quantities(result.used, 1e6 / result.runs, step), provisioned=provisioned)
