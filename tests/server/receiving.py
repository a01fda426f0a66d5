"""The far end of a webhook, on loopback."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from serving import PATIENCE_S, Json

HANG_UP = 0


class Receiver(ThreadingHTTPServer):
    """Gives the `answers` in turn and then 204, while it is `open`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://ann:hunter2@127.0.0.1:{self.server_port}/hook?token=sesame"
        self.answers: list[int] = []
        self.events: list[Json] = []
        self.times: list[float] = []
        self.heads: set[tuple[str, str, str]] = set()
        self.open = threading.Event()
        self.open.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Receiver

    def do_POST(self) -> None:
        receiver = self.server
        receiver.heads.add((self.path, self.headers["Content-Type"], self.headers["Authorization"]))
        receiver.times.append(time.monotonic())
        receiver.events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        receiver.open.wait(PATIENCE_S)
        status = receiver.answers.pop(0) if receiver.answers else 204
        if status == HANG_UP:
            self.close_connection = True
            return
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.send_header("Location", "/elsewhere")
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()


@contextmanager
def receive() -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.open.set()
            server.shutdown()
