"""What the way in costs: a frame by each transport beside HTTP, and an upload beside visd track."""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from websockets.sync.client import connect

from programs import ROOT, VISD, Daemon, serve

Send = Callable[[bytes], object]


def dial(daemon: Daemon, stack: ExitStack) -> Callable[..., bytes]:
    """Posts on one connection, which stays open."""
    connection = http.client.HTTPConnection(daemon.url.removeprefix("http://"))
    stack.enter_context(closing(connection))

    def post(path: str, body: bytes, headers: dict[str, str] | None = None) -> bytes:
        connection.request("POST", path, body, headers or {})
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return answer

    return post


def by_http(daemon: Daemon, stack: ExitStack) -> Send:
    daemon.ask("PUT", "/v1/sessions/http")
    post = dial(daemon, stack)
    return lambda jpeg: json.loads(post("/v1/sessions/http/frames", jpeg))["instances"]


def by_websocket(daemon: Daemon, stack: ExitStack) -> Send:
    daemon.ask("PUT", "/v1/sessions/ws")
    url = f"{daemon.url.replace('http', 'ws')}/v1/sessions/ws/ws"
    socket = stack.enter_context(connect(url, proxy=None, max_size=None))

    def send(jpeg: bytes) -> object:
        socket.send(jpeg)
        return json.loads(socket.recv())["instances"]

    return send


def by_v2(daemon: Daemon, stack: ExitStack) -> Send:
    """As tritonclient sends it: a binary input, and binary outputs."""
    daemon.ask("PUT", "/v1/sessions/seq-1")
    post = dial(daemon, stack)

    def send(jpeg: bytes) -> object:
        image = {"name": "image", "datatype": "BYTES", "shape": [1]}
        request = {
            "parameters": {"sequence_id": 1, "binary_data_output": True},
            "inputs": [{**image, "parameters": {"binary_data_size": len(jpeg) + 4}}],
        }
        head = json.dumps(request).encode()
        body = head + len(jpeg).to_bytes(4, "little") + jpeg
        headers = {"Inference-Header-Content-Length": str(len(head))}
        return post("/v2/models/visd/infer", body, headers)

    return send


# Each has a session of its own. The first is what the others are compared with.
TRANSPORTS = {"HTTP": by_http, "WebSocket": by_websocket, "/v2": by_v2}


def compare_frames(daemon: Daemon, frames: list[bytes]) -> None:
    """Every frame goes each way, in an order that turns, so that drift affects all alike."""
    with ExitStack() as stack:
        senders = [(name, opener(daemon, stack)) for name, opener in TRANSPORTS.items()]
        times_ms: dict[str, list[float]] = {name: [] for name in TRANSPORTS}
        for jpeg in frames:
            senders.append(senders.pop(0))
            for name, send in senders:
                start = time.perf_counter()
                send(jpeg)
                times_ms[name].append((time.perf_counter() - start) * 1e3)
    for name, times in times_ms.items():
        ratio = statistics.median(a / b for a, b in zip(times, times_ms["HTTP"], strict=True))
        print(f"a frame by {name}: {statistics.median(times):.2f} ms ({ratio - 1:+.1%})")


def upload_fps(daemon: Daemon, video: Path) -> float:
    session = daemon.ask("POST", "/v1/sessions")["id"]
    with ExitStack() as stack:
        start = time.perf_counter()
        lines = dial(daemon, stack)(f"/v1/sessions/{session}/video", video.read_bytes())
        elapsed_s = time.perf_counter() - start
    last = json.loads(lines.splitlines()[-1])
    assert last.get("done"), last
    return float(last["frames"] / elapsed_s)


def track_fps(video: Path, precision: str) -> float:
    """As it reports, which leaves out loading the model."""
    command = [str(VISD), "track", str(video), f"--precision={precision}"]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return float(re.findall(r"([\d.]+) frames a second", log)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path, default=ROOT / "examples/demo.mp4")
    parser.add_argument("--frames", type=int, default=120, help="the video loops to this length")
    parser.add_argument("--rounds", type=int, default=3, help="of the upload; 0 leaves it out")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, serve(arguments.precision, name) as daemon:
        video, count = Path(name, "video.mp4"), str(arguments.frames)
        command = ["ffmpeg", "-v", "error", "-stream_loop", "-1", "-i", arguments.video]
        command += ["-frames:v", count, "-an", "-c:v", "copy", video]
        command += ["-frames:v", count, "-q:v", "3", Path(name, "%06d.jpg")]
        subprocess.run(command, check=True)
        compare_frames(daemon, [path.read_bytes() for path in sorted(Path(name).glob("*.jpg"))])

        rounds = [
            (track_fps(video, arguments.precision), upload_fps(daemon, video))
            for _ in range(arguments.rounds)
        ]
    if rounds:
        tracked, uploaded = map(statistics.median, zip(*rounds, strict=True))
        print(f"visd track: {tracked:.1f} frames a second")
        print(f"an upload: {uploaded:.1f} frames a second ({uploaded / tracked:.1%})")


if __name__ == "__main__":
    main()
