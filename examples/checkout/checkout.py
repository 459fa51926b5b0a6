"""A checkout service that asks a pricing service for a price.

python3 checkout.py careless    waits for ever, and tries again at once
python3 checkout.py careful     has a timeout, a circuit breaker and a fallback
"""

import os
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PRICE_URL = os.environ.get("PRICING_URL", "http://127.0.0.1:8400") + "/price"
PORT = int(os.environ.get("PORT", "8500"))
TIMEOUT = 0.3
FAILURES_TO_OPEN = 5
OPEN_FOR = 2.0
LIST_PRICE = b'{"price": 42, "source": "list"}'

# It must reach the drill directly, whatever HTTP_PROXY says.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch_price(timeout: float | None) -> bytes | None:
    try:
        with opener.open(PRICE_URL, timeout=timeout) as answer:
            return bytes(answer.read())
    except (OSError, HTTPException):
        return None


def careless() -> bytes | None:
    return fetch_price(None) or fetch_price(None) or fetch_price(None)


class Breaker:
    """Opens after a few failures in a row, and then lets one trial call through now and then."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.failures = 0
        self.open_until = 0.0

    def admits(self) -> bool:
        with self.lock:
            if self.failures < FAILURES_TO_OPEN:
                return True
            if time.monotonic() < self.open_until:
                return False
            self.open_until = time.monotonic() + OPEN_FOR
            return True

    def record(self, succeeded: bool) -> None:
        with self.lock:
            self.failures = 0 if succeeded else self.failures + 1
            if self.failures == FAILURES_TO_OPEN:
                self.open_until = time.monotonic() + OPEN_FOR


breaker = Breaker()


def careful() -> bytes | None:
    if not breaker.admits():
        return LIST_PRICE
    price = fetch_price(TIMEOUT)
    breaker.record(price is not None)
    return price or LIST_PRICE


CLIENTS: dict[str, Callable[[], bytes | None]] = {"careless": careless, "careful": careful}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = b"ok" if self.path == "/health" else CLIENTS[sys.argv[1]]()
        self.send_response(200 if body else 503)
        self.end_headers()
        self.wfile.write(body or b"there is no price")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in CLIENTS:
        sys.exit(__doc__)
    ThreadingHTTPServer.request_queue_size = 1024
    ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
