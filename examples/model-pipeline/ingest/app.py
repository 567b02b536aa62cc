"""Publishes a handful of jobs and exits. It does not wait for the worker to start."""

import json
import os
import sys
import uuid
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection

PROMPTS = [
    "Summarise the quarterly report",
    "Translate the release notes",
    "Classify yesterday's support tickets",
    "Draft a reply to the supplier",
    "Extract the dates from the contract",
    "Caption the product photos",
]


def publish(job: dict[str, str]) -> None:
    port = int(os.environ.get("DAPR_HTTP_PORT", "3500"))
    with closing(HTTPConnection("127.0.0.1", port)) as sidecar:
        sidecar.request(
            "POST",
            "/v1.0/publish/jobs/inference-requested",
            json.dumps(job),
            {"Content-Type": "application/json"},
        )
        reply = sidecar.getresponse()
        if reply.status != HTTPStatus.NO_CONTENT:
            sys.exit(f"{job['jobId']} was not stored: {reply.read().decode()}")


def main() -> None:
    batch = uuid.uuid4().hex
    jobs = [
        {"batch": batch, "jobId": f"job-{number}", "prompt": prompt}
        for number, prompt in enumerate(PROMPTS, start=1)
    ]
    for job in jobs:
        publish(job)
        print(f"published {job['jobId']}", flush=True)
    publish(jobs[0])
    print("published job-1 again, as after a timeout; it costs no call", flush=True)


if __name__ == "__main__":
    main()
