"""A stack with no task and no plugin, as a restore needs it. Its argument is the URL of an OTLP collector."""

import os
import sys

import aws_cdk as cdk

from onbeat.cdk import Scheduler
from tests.system.deployed.app import API_ID, PYTHON, UnpackedBundle, allow_plain_http

if __name__ == "__main__":
    app = cdk.App()
    scheduler = Scheduler(
        cdk.Stack(app, "Onbeat"),
        "Scheduler",
        bundle=UnpackedBundle(python=PYTHON, native=True),
        public_url=f"{os.environ['AWS_ENDPOINT_URL']}/_aws/execute-api/{API_ID}/$default",
        shards=2,
        otel={"OTEL_EXPORTER_OTLP_ENDPOINT": sys.argv[1]},
    )
    cdk.Tags.of(scheduler.http_api).add("ms-custom-id", API_ID)
    allow_plain_http(scheduler)
    app.synth()
