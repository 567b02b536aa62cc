"""A worker on Dapr's Python SDK. Needs `dapr[fastapi]`."""

import os
import time
from typing import Any

import uvicorn
from dapr.ext.fastapi import DaprApp
from fastapi import FastAPI

# FastAPI runs 40 plain `def` handlers at once. More would wait here, out of other replicas' reach.
SETTINGS = {"idempotencyKey": "event.data.jobId", "maxConcurrency": "4"}


def run_job(job: dict[str, Any]) -> None:
    """Your slow, costly work. If it raises, FastAPI answers 500 and the job is retried."""
    print(f"started {job['jobId']}", flush=True)
    time.sleep(float(job["seconds"]))


# Over HTTP, as a stream runs one job at a time and hides its handler's exceptions.
def on_job(event: dict[str, Any]) -> dict[str, str]:
    run_job(event["data"])
    # Not the job's own result, whose `status` would be read as the answer.
    return {"status": "SUCCESS"}


app = FastAPI()
DaprApp(app).subscribe("pubsub", "jobs", metadata=SETTINGS)(on_job)
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["APP_PORT"]))
