"""What AWS does not promise, and the simulation has to assume. Times are in milliseconds."""

# A request's median round trip, and the sigma of its log-normal spread.
ROUND_TRIP = {"dynamodb": 6, "sqs": 15, "lambda": 25, "ssm": 20, "events": 20, "stepfunctions": 30}
SPREAD = 0.25
# A transaction also holds its items for this long.
TRANSACTION = 10
# From a queue, or from an asynchronous invoke, to the function.
DELIVERY = 30
HANDSHAKE = 10
TARGET = 300

# Processor time on a whole core, which Lambda gives at 1,769 MB. The threads of a process share it.
CORE_MEGABYTES = 1769
INVOCATION_CPU, REQUEST_CPU, ITEM_CPU, INDEX_ENTRY_CPU, CALL_CPU = 2, 2, 0.2, 0.05, 0.5
CLIENT_CPU, HANDSHAKE_CPU = 50, 2

# It is billed. The bundle has bytecode, and the imports get a whole core.
COLD_START = 1200
ENVIRONMENT_KEPT = 600_000
POLLERS_KEPT = 60_000

# When in their periods the schedules fire.
TICK_AT, OTHER_SCHEDULES_AT = 20_500, 100_000

# Lambda's own three lines for an invocation, what CloudWatch adds to a line, and an Express execution's log.
PLATFORM_LOG_BYTES, LINE_BYTES, EXPRESS_LOG_BYTES = 450, 26, 15_000
# X-Ray takes the first request of each second, and this share of the rest.
TRACED_SHARE = 0.05
