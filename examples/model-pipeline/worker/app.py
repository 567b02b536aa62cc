"""Handles jobs slowly, two at a time. It has no retry, lease or shutdown code."""

import json
import os
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECONDS_PER_JOB = float(os.environ.get("SECONDS_PER_JOB", "2"))
ROUTE = "/on-inference-requested"
SUBSCRIPTIONS = [
    {
        "pubsubname": "jobs",
        "topic": "inference-requested",
        "route": ROUTE,
        "metadata": {
            "maxConcurrency": "2",
            "idempotencyKey": "event.data.batch + '/' + event.data.jobId",
        },
    }
]


def run_inference(prompt: str) -> str:
    """Stands in for a call to a model."""
    time.sleep(SECONDS_PER_JOB)
    return f"an answer to {prompt!r}"


def say(line: str) -> None:
    # One write, so that the lines of two threads do not mix.
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/dapr/subscribe":
            self.answer(SUBSCRIPTIONS)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if self.path != ROUTE:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        # The job comes as the data of a CloudEvent.
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]
        say(f"started {job['jobId']}")
        result = run_inference(job["prompt"])
        say(f"finished {job['jobId']}: {result}")
        self.answer({"status": "SUCCESS"})

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps the request log out of the output."""


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["APP_PORT"])), Handler)
    say("waiting for jobs; Ctrl-C stops the run")
    server.serve_forever()


if __name__ == "__main__":
    main()
