"""A model hub on loopback. As on the real one, a large file redirects to another host's CDN and a
small one to another path."""

import hashlib
import random
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "0123456789abcdef0123456789abcdef01234567"
CONFIG = b'{"model_type": "detr"}\n'
WEIGHTS = random.Random(1).randbytes(300_000)
FILES = {"config.json": CONFIG, "model.safetensors": WEIGHTS}
HASHES = {
    "config.json": hashlib.sha1(b"blob %d\0%s" % (len(CONFIG), CONFIG)).hexdigest(),
    "model.safetensors": hashlib.sha256(WEIGHTS).hexdigest(),
}


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]


@dataclass
class Hub:
    """What a test may change, and what it can look at afterwards."""

    url: str = ""
    cdn_url: str = ""
    token: str | None = None  # required, if it is set
    files: dict[str, bytes] = field(default_factory=FILES.copy)
    hashes: dict[str, str] = field(default_factory=HASHES.copy)
    ranges: bool = True
    failure: int = 0  # the status of every answer, if it is set
    cuts: list[int] = field(default_factory=list)  # bytes after which the next downloads break
    flowing: threading.Event = field(default_factory=threading.Event)  # clear it to stall the CDN
    requests: list[Request] = field(default_factory=list)

    def downloads(self) -> list[str | None]:
        """The Range header of each request to the CDN."""
        return [r.headers.get("Range") for r in self.requests if r.path.startswith("/cdn/")]


def handler_for(hub: Hub) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

        def answer(self, status: int, headers: dict[str, object], body: bytes = b"") -> None:
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def send_weights(self) -> None:
            hub.flowing.wait(60)
            whole, asked = hub.files["model.safetensors"], self.headers["Range"]
            start = int(asked[len("bytes=") : -1]) if asked and hub.ranges else 0
            if start >= len(whole):
                return self.answer(
                    416, {"Content-Range": f"bytes */{len(whole)}"}, b"no such range"
                )
            headers: dict[str, object] = {"Content-Length": len(whole) - start, "ETag": '"cdn"'}
            if start:
                headers["Content-Range"] = f"bytes {start}-{len(whole) - 1}/{len(whole)}"
            cut = hub.cuts.pop(0) if hub.cuts else None
            return self.answer(206 if start else 200, headers, whole[start:][:cut])

        def do_GET(self) -> None:
            hub.requests.append(Request(self.command, self.path, dict(self.headers)))
            path = urlsplit(self.path).path
            parts = [unquote(part) for part in path.split("/")[1:]]
            name = parts[-1]
            if hub.failure:
                return self.answer(hub.failure, {})
            if parts[0] == "cdn":
                return self.send_weights() if self.command == "GET" else self.answer(403, {})
            if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
                return self.answer(401, {})
            if name not in hub.files or "absent" in parts:
                return self.answer(404, {})
            etag, body = f'"{hub.hashes[name]}"', hub.files[name]
            if parts[0] == "small":
                return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": etag}, body)
            facts: dict[str, object] = {"X-Repo-Commit": COMMIT, "X-Linked-ETag": etag}
            if name == "config.json":
                return self.answer(307, {**facts, "Location": f"/small/{name}"})
            location = f"{hub.cdn_url}/cdn/{name}"
            return self.answer(302, {**facts, "X-Linked-Size": len(body), "Location": location})

        do_HEAD = do_GET  # noqa: N815

    return Handler


@contextmanager
def serve(hub: Hub, tls: ssl.SSLContext | None = None) -> Iterator[int]:
    """Answers for `hub` on a port of its own."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_for(hub)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            hub.flowing.set()
            server.shutdown()
