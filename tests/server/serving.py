"""A running `visd serve`, and the pictures and checks that the HTTP tests share."""

import copy
import http.client
import io
import json
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import numpy as np
import pycocotools.mask
import requests
from numpy.typing import NDArray
from PIL import Image

from conftest import Program

PATIENCE_S = 120  # only a failing test waits this long
RED, GREEN, BLUE, YELLOW = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)

Json = dict[str, Any]
Pixels = NDArray[np.uint8]
Box = tuple[int, int, int, int]
Colour = tuple[int, int, int]


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@contextmanager
def reserve_port() -> Iterator[int]:
    """Bound but not listening, it is kept from other tests and not from this one's servers."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def draw(*shapes: tuple[Colour, Box], width: int = 128, height: int = 96) -> Pixels:
    pixels = np.zeros((height, width, 3), np.uint8)
    for colour, (x, y, w, h) in shapes:
        pixels[y : y + h, x : x + w] = colour
    return pixels


def encode(picture: Pixels | Image.Image, kind: str = "PNG", **settings: Any) -> bytes:
    file = io.BytesIO()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(file, kind, **settings)
    return file.getvalue()


def person(x: int = 16) -> bytes:
    """One red box in a frame that a session of `size` 96 sees pixel for pixel."""
    return encode(draw((RED, (x, 16, 32, 48))))


def mask_of(instance: Json) -> Pixels:
    """The mask as pycocotools reads it, checked against the box and the area."""
    mask: Pixels = pycocotools.mask.decode(instance["mask"])
    assert list(pycocotools.mask.toBbox(instance["mask"])) == instance["box"]
    assert mask.sum() == instance["area"]
    return mask


def ids(result: Json) -> list[int]:
    return [instance["track_id"] for instance in result["instances"]]


def untimed(result: Json) -> Json:
    """A result without what differs between two runs of the same frames."""
    return {k: v for k, v in result.items() if k not in ("timing_ms", "session")}


def ok(response: requests.Response, status: int = 200) -> Json:
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/json"
    document: Json = json.loads(response.content.decode())
    return document


def problem(response: requests.Response, status: int, code: str, mentions: str = "") -> Json:
    """Checks everything that an error promises."""
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    assert ("Retry-After" in response.headers) == (status in (429, 503))
    document: Json = json.loads(response.content.decode())
    assert (document["status"], document["code"]) == (status, code), document
    assert document["type"] == "about:blank"
    assert document["title"] == response.reason
    assert document["detail"] == document["error"] != ""
    assert mentions in document["detail"]
    return document


def read_reply(connection: socket.socket, method: str = "POST") -> requests.Response:
    """Reads one reply from a bare socket."""
    with http.client.HTTPResponse(connection, method=method) as raw:
        raw.begin()
        response = requests.Response()
        response.status_code, response.reason = raw.status, raw.reason
        response.headers.update(raw.getheaders())
        response.raw = io.BytesIO(raw.read())
    return response


def head(method: str, target: str, *headers: str) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost", *headers, "", ""]
    return "\r\n".join(lines).encode("latin-1")


# What a client sends before it stalls. The last asks for more than the kernel buffers.
STALLS = {
    "silent": b"",
    "half a header": head("GET", "/healthz")[:30],
    "half a body": head("POST", "/v1/segment", "Content-Length: 200000") + bytes(100_000),
    "not reading": head("GET", "/openapi.json") * 20,
}


def ask_for_a_large_reply() -> bytes:
    """A chessboard's 32,768 polygons are more than the kernel buffers."""
    board = (np.indices((256, 256)).sum(axis=0) % 2)[..., None] * np.array(YELLOW)
    body = encode(board.astype(np.uint8))
    return head("POST", "/v1/segment?size=256&mask=polygon", f"Content-Length: {len(body)}") + body


class Daemon:
    """Each request takes a connection of its own."""

    headers: Mapping[str, str] = {}  # of every request

    def __init__(self, process: "subprocess.Popen[str]", log: IO[str]) -> None:
        assert process.stdout
        self.process, self._log = process, log
        self.url = process.stdout.readline().strip()
        assert self.url, self.log()
        self.pool = ThreadPoolExecutor(32)

    def using(self, key_or_token: str) -> "Daemon":
        client = copy.copy(self)
        client.headers = {"Authorization": f"Bearer {key_or_token}"}
        return client

    def log(self) -> str:
        if not self._log.closed:
            self._logged = Path(self._log.name).read_text(errors="replace")
        return self._logged

    def request(self, method: str, path: str, **arguments: Any) -> requests.Response:
        with requests.Session() as client:
            client.trust_env = False  # no proxy
            client.headers.update(self.headers)
            return client.request(method, self.url + path, timeout=PATIENCE_S, **arguments)

    def get(self, path: str, **parameters: object) -> requests.Response:
        return self.request("GET", path, params=parameters)

    def put(self, session: str, **options: object) -> requests.Response:
        return self.request("PUT", f"/v1/sessions/{session}", json=options)

    def create(self, session: str, **options: object) -> Json:
        return ok(self.put(session, **{"size": 96, **options}), 201)

    def delete(self, session: str) -> requests.Response:
        return self.request("DELETE", f"/v1/sessions/{session}")

    def send(self, session: str, body: object, **parameters: object) -> requests.Response:
        return self.request("POST", f"/v1/sessions/{session}/frames", data=body, params=parameters)

    def track(self, session: str, body: object, **parameters: object) -> Json:
        return ok(self.send(session, body, **parameters))

    def send_later(
        self, session: str, body: object, **parameters: object
    ) -> "Future[requests.Response]":
        return self.pool.submit(self.send, session, body, **parameters)

    def segment(self, body: object, **parameters: object) -> requests.Response:
        return self.request("POST", "/v1/segment", data=body, params=parameters)

    def flight_bytes(self) -> int:
        return int(self.get("/metrics").text.split("\nvisd_flight_bytes ")[1].split()[0])

    def connect(self, first: bytes = b"") -> socket.socket:
        url = urlsplit(self.url)
        assert url.port
        connection = socket.create_connection((url.hostname, url.port), PATIENCE_S)
        connection.sendall(first)
        return connection

    def exchange(self, request: bytes) -> requests.Response:
        """Sends bytes that no library has tidied."""
        with self.connect(request) as connection:
            return read_reply(connection)

    def queue(self, session: str, body: bytes, query: str = "") -> socket.socket:
        """Sends a small frame, and returns its connection once the daemon has taken it in."""
        target = f"/v1/sessions/{session}/frames?{query}"
        connection = self.connect(head("POST", target, f"Content-Length: {len(body)}") + body)
        self.get("/healthz")  # one thread reads both, and the frame was there first
        return connection


@contextmanager
def serve(
    program: Program,
    *flags: object,
    env: Mapping[str, str] | None = None,
    ready: bool = True,
    status: int = 0,
    rlimits: Mapping[int, tuple[int, int]] | None = None,
) -> Iterator[Daemon]:
    """Runs a daemon; afterwards stops it, if it still runs, and checks its exit status."""

    def limit() -> None:
        for kind, soft_and_hard in (rlimits or {}).items():
            resource.setrlimit(kind, soft_and_hard)

    env = {"VISD_PORT": "0", "VISD_STATE": "memory", "VISD_THREADS": "2", **(env or {})}
    with (
        tempfile.NamedTemporaryFile("w") as log,
        program.start(
            "serve", *flags, env=env, stderr=log, preexec_fn=limit if rlimits else None
        ) as process,
    ):
        try:
            daemon = Daemon(process, log)
            if ready:
                wait_for(lambda: daemon.get("/readyz").ok)
            yield daemon
            process.send_signal(signal.SIGTERM)
            ended, logged = process.wait(PATIENCE_S), daemon.log()  # the log stays readable
            assert ended == status, logged
        finally:
            process.kill()


class Gate:
    """Holds up the stand-in engine of a daemon that was started with `env`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "gate"
        self.env = {"BLOB_ENGINE_GATE": str(self._path)}

    def close(self) -> None:
        self._path.with_suffix(".held").unlink(missing_ok=True)
        self._path.touch()

    def wait_until_holding(self) -> None:
        wait_for(self._path.with_suffix(".held").exists)

    def open(self) -> None:
        self._path.unlink()
