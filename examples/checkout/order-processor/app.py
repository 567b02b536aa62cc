"""Processes orders slowly. It knows nothing of scaling, but for taking its port from APP_PORT."""

import json
import os
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECONDS_PER_ORDER = float(os.environ.get("SECONDS_PER_ORDER", "5"))
SUBSCRIPTIONS = [{"pubsubname": "orderpubsub", "topic": "orders", "route": "/orders"}]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(SUBSCRIPTIONS if self.path == "/dapr/subscribe" else None)

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]
        time.sleep(SECONDS_PER_ORDER)
        sys.stdout.write(f"processed order {order['orderId']}\n")
        self.answer({"status": "SUCCESS"})

    def answer(self, value: object) -> None:
        self.send_response(HTTPStatus.NOT_FOUND if value is None else HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, format: str, *args: object) -> None:
        """Keeps the request log out of the output."""


class Server(ThreadingHTTPServer):
    # Python's default is 5, and thirty orders arrive at once.
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ["APP_PORT"])), Handler).serve_forever()
