"""Publishes a rush of orders now and then, for as long as it runs."""

import itertools
import json
import os
import sys
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection

ORDERS_IN_A_RUSH = 150
SECONDS_BETWEEN_RUSHES = float(os.environ.get("SECONDS_BETWEEN_RUSHES", "30"))


def publish(order_ids: range) -> None:
    entries = [
        {
            "entryId": str(order_id),
            "event": {"orderId": order_id},
            "contentType": "application/json",
        }
        for order_id in order_ids
    ]
    port = int(os.environ["DAPR_HTTP_PORT"])
    with closing(HTTPConnection("127.0.0.1", port)) as sidecar:
        sidecar.request(
            "POST",
            "/v1.0/publish/bulk/orderpubsub/orders",
            json.dumps(entries),
            {"Content-Type": "application/json"},
        )
        reply = sidecar.getresponse()
        if reply.status != HTTPStatus.NO_CONTENT:
            sys.exit(f"not every order was stored: {reply.read().decode()}")


def main() -> None:
    for first in itertools.count(1, ORDERS_IN_A_RUSH):
        order_ids = range(first, first + ORDERS_IN_A_RUSH)
        publish(order_ids)
        print(f"published orders {order_ids[0]} to {order_ids[-1]}", flush=True)
        time.sleep(SECONDS_BETWEEN_RUSHES)


if __name__ == "__main__":
    main()
