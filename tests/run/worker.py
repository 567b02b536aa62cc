"""An app that files in its working directory steer.

Its subscriptions are in subscriptions.json. A job is {"name": NAME}, and runs until the file NAME exists. While the file
`crash` exists a job ends the process, and while `fail` exists a job fails with that file's text.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, Path("subscriptions.json").read_bytes())

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = event["data"]["name"]
        if Path("crash").exists():
            os._exit(3)
        if Path("fail").exists():
            return self.answer(500, Path("fail").read_bytes())
        sys.stdout.write(f"started {name}\n")
        while not Path(name).exists():
            time.sleep(0.02)
        sys.stdout.write(f"finished {name}\n")
        self.answer(200, b"")

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


ThreadingHTTPServer(("127.0.0.1", int(os.environ["APP_PORT"])), Handler).serve_forever()
