"""The test app on Dapr's Python SDK. ../README.md says what it does."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from dapr.clients import DaprClient
from dapr.clients.grpc._response import TopicEventResponse
from dapr.common.pubsub.subscription import SubscriptionMessage

PUBSUB, TOPIC, JSON = "pubsub", "jobs", "application/json"
ATTEMPT = "pillion-attempt"

client = DaprClient()
seen: set[str] = set()


def say(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def job(name: str) -> str:
    return json.dumps({"name": name})


def handle(name: str, attempt: str) -> str:
    say(f"started {name} attempt {attempt}")
    is_first = name not in seen
    seen.add(name)
    while name in ("slow", "raise") and not Path("go").exists():
        time.sleep(0.02)
    if name == "retry" and is_first:
        return "retry"
    if name == "raise" and is_first:
        raise RuntimeError("the job asked for this")
    if name == "slow":
        client.publish_event(PUBSUB, TOPIC, job("after-slow"), data_content_type=JSON)
    if name == "fan":
        client.publish_event(PUBSUB, TOPIC, job("single"), data_content_type=JSON)
        jobs = [job("bulk-1"), job("bulk-2")]
        bulk = client.publish_events(PUBSUB, TOPIC, jobs, data_content_type=JSON)
        assert not bulk.failed_entries
    say(f"finished {name}")
    return "success"


def on_event(event: SubscriptionMessage) -> TopicEventResponse:
    attempt = event.metadata().get(ATTEMPT, "?")
    return TopicEventResponse(handle(event.data()["name"], attempt))


def serve_http() -> None:
    import uvicorn
    from dapr.ext.fastapi import DaprApp
    from fastapi import FastAPI, Request

    def on_job(event: dict[str, Any], request: Request) -> dict[str, str]:
        status = handle(event["data"]["name"], request.headers.get(ATTEMPT, "?"))
        return {"status": status.upper()}

    app = FastAPI()
    DaprApp(app).subscribe(PUBSUB, TOPIC)(on_job)
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ["APP_PORT"]))


def serve_grpc() -> None:
    from dapr.ext.grpc import App

    app = App()
    app.subscribe(PUBSUB, TOPIC)(on_event)
    app.run(int(os.environ["APP_PORT"]), "127.0.0.1")


def serve_stream() -> None:
    client.subscribe_with_handler(PUBSUB, TOPIC, on_event)


{"http": serve_http, "grpc": serve_grpc, "stream": serve_stream}[sys.argv[1]]()
