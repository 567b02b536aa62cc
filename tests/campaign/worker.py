"""The campaign's app. It writes each call and each answer to a history that all replicas share."""

import json
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, REPLICA, FOLDER, SUBSCRIPTIONS = sys.argv[1:]
HISTORY = os.open(f"{FOLDER}/history", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(**event):
    os.write(HISTORY, f"{json.dumps({'time': time.time(), **event})}\n".encode())


def is_first_call(job):
    try:
        os.mkdir(f"{FOLDER}/called-{job}")
    except FileExistsError:
        return False
    return True


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200 if self.path == "/dapr/subscribe" else 404, SUBSCRIPTIONS)

    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]
        call = uuid.uuid4().hex
        note(call=call, job=job["id"], replica=int(REPLICA))
        time.sleep(job["seconds"])
        succeeded = not (job["failsOnce"] and is_first_call(job["id"]))
        note(call=call, succeeded=succeeded)
        self.answer(200 if succeeded else 500, "")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format, *args):
        pass


ThreadingHTTPServer.request_queue_size = 1024
ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
