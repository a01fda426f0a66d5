"""Cameras on loopback, real and faulty, that show one red box."""

import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from serving import encode

import clips
from conftest import ROOT

PASSWORD = "hunter2"
BOX = [32, 16, 32, 48]
PICTURE = clips.picture((clips.PERSON, BOX))
FPS = 50

Answer = Callable[[socket.socket, str], object]


def record(folder: Path, seconds: int) -> Path:
    second = clips.encode(folder / "second.mkv", [PICTURE] * FPS, *clips.H264, "-bf", 0, fps=FPS)
    clips.ffmpeg("-stream_loop", seconds - 1, "-i", second, "-c", "copy", folder / "clip.mkv")
    return folder / "clip.mkv"


class RtspCamera:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        self.process = process
        self.address = f"127.0.0.1:{int(process.stdout.readline())}"
        self.url = f"rtsp://admin:{PASSWORD}@{self.address}/cam"


@contextmanager
def rtsp_camera(folder: Path) -> Iterator[RtspCamera]:
    script = ROOT / "tests/rtsp_server.py"
    command = [sys.executable, str(script), str(record(folder, 300)), f"admin:{PASSWORD}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield RtspCamera(process)
        finally:
            process.kill()


class Mock:
    """Calls `answer` with each connection and its first request, and hangs up afterwards."""

    def __init__(self, answer: Answer, tls: ssl.SSLContext | None) -> None:
        self.answer, self.tls = answer, tls
        self.address = ""
        self.requests: list[str] = []

    def handle(self, connection: socket.socket, *_: object) -> None:
        with (
            suppress(OSError),
            self.tls.wrap_socket(connection, True) if self.tls else connection as opened,
        ):
            if request := opened.recv(4096).decode():
                self.requests.append(request)
                self.answer(opened, request)


@contextmanager
def mock(answer: Answer, tls: ssl.SSLContext | None = None) -> Iterator[Mock]:
    camera = Mock(answer, tls)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), camera.handle) as server:  # type: ignore[arg-type]
        server.daemon_threads = True
        camera.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield camera
        finally:
            server.shutdown()


def mjpeg(count: int = 10**6, then: Answer = lambda *_: None, fps: float = FPS) -> Answer:
    """Sends `count` frames and half of another."""
    jpeg = encode(PICTURE, "JPEG", quality=95)
    part = b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
    part %= (len(jpeg), jpeg)

    def answer(connection: socket.socket, request: str) -> None:
        kind = b"Content-Type: multipart/x-mixed-replace; boundary=edge"
        connection.sendall(b"HTTP/1.0 200 OK\r\n%s\r\n\r\n" % kind)
        for _ in range(count):
            connection.sendall(part)
            time.sleep(1 / fps)
        connection.sendall(part[:-50])
        then(connection, request)

    return answer


def silence(connection: socket.socket, _: str) -> None:
    connection.recv(1)


def reply(status: str, *headers: str, body: bytes = b"") -> Answer:
    head = "\r\n".join([status, "CSeq: 1", f"Content-Length: {len(body)}", *headers, "", ""])
    return lambda connection, _: connection.sendall(head.encode() + body)


@contextmanager
def bystander() -> Iterator[str]:
    """An address that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        assert select.select([listener], [], [], 0)[0] == []
