"""Tries the daemon's default limits, on the stand-in engine and under a cap on memory: a step past
each, ten times the usual job, and a healthy client beside stalled ones. Fails if one gives."""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import requests
from PIL import Image
from serving import (
    RED,
    STALLS,
    Daemon,
    Gate,
    Json,
    draw,
    encode,
    head,
    ok,
    person,
    reserve_port,
    serve,
    wait_for,
)
from test_socket import HANDSHAKE, answer, dial

import clips
from conftest import Program
from programs import BUILD, Usage

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MEMORY_CAP = 3 * GIB // 2
DOOR = "/v1/sessions/door"

Attempt = Callable[[], requests.Response]
faults: list[str] = []


@contextmanager
def start(*flags: str, env: Mapping[str, str] = {}, most_files: int = 8192) -> Iterator[Daemon]:
    """A daemon on SQLite, with the session `door` and the usual soft limit on descriptors."""
    rlimits = {
        resource.RLIMIT_DATA: (MEMORY_CAP, MEMORY_CAP),
        resource.RLIMIT_NOFILE: (1024, most_files),
    }
    with tempfile.TemporaryDirectory() as folder:
        program = Program(BUILD / "visd-blobs", {"VISD_MODEL": folder})
        with serve(program, "--state", folder, *flags, env=env, rlimits=rlimits) as daemon:
            daemon.create("door", size=None)
            yield daemon


def show(*cells: str, passes: bool = True) -> None:
    print(f"| {' | '.join(cells)} |{'' if passes else ' FAILED'}", flush=True)
    faults.extend([] if passes else cells[:1])


def show_heading(*cells: str) -> None:
    print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")


# ---- A step past each limit ----


def judge_refusal(what: str, expected: str, problem: Json, began: float) -> None:
    seconds = time.perf_counter() - began
    got = f"{problem['status']} {problem.get('code', '')}".strip()
    show(what, got, f"{seconds * 1e3:.0f}", passes=got == expected and seconds < 1)


def refuse(what: str, expected: str, attempt: Attempt) -> None:
    began = time.perf_counter()
    response = attempt()
    is_problem = "problem" in response.headers.get("Content-Type", "")
    problem = response.json() if is_problem else {"status": response.status_code}
    judge_refusal(what, expected, problem, began)


def progressive_jpeg(scans: int) -> bytes:
    """Its first scan again and again, marked as complete so that each may follow the last."""
    jpeg = encode(draw(), "JPEG", progressive=True)
    start = jpeg.index(b"\xff\xda")
    scan = bytearray(jpeg[start : jpeg.index(b"\xff\xc4", start)])
    scan[scan[3] + 1] = 0  # the last byte of its header
    return jpeg[:start] + scan * scans + jpeg[-2:]


def pass_the_sizes(daemon: Daemon) -> None:
    def send(method: str, path: str, body: object = None) -> Attempt:
        return partial(daemon.request, method, path, data=body)

    frame, large = partial(send, "POST", f"{DOOR}/frames"), bytes(64 * MIB + 1)
    attempts: dict[str, Attempt] = {
        "an image's bytes": frame(large),
        "the same in chunks": frame(iter([large])),
        "an image's pixels": frame(encode(Image.new("1", (8001, 8000)))),
        "an image's side": frame(encode(Image.new("1", (65536, 1)))),
        "a JPEG's scans": frame(progressive_jpeg(65)),
        "a video's bytes": partial(
            daemon.exchange, head("POST", f"{DOOR}/video", f"Content-Length: {4 * GIB + 1}")
        ),
        "a video's pixels": send("POST", f"{DOOR}/video", b"YUV4MPEG2 W8002 H8000 F25:1\nFRAME\n"),
        "JSON": send("PUT", DOOR, b"{}".ljust(64 * KIB + 1)),
        "JSON on /v2": send("POST", "/v2/models/visd/infer", b"{}".ljust(4 * MIB + 1)),
        "an import": send("PUT", f"{DOOR}/state", bytes(8 * MIB + 1)),
    }
    for what, attempt in attempts.items():
        refuse(what, "413 too_large", attempt)
    with dial(daemon, compression=None) as link:
        began = time.perf_counter()
        link.send(large)
        judge_refusal("a message of a WebSocket", "413 too_large", answer(link), began)


def pass_the_words(daemon: Daemon) -> None:
    for what, path in {
        "parameters": "/v1/sessions?" + "&".join(f"p{n}=1" for n in range(33)),
        "a URL": "/v1/sessions?cursor=" + "a" * 16 * KIB,
        "a page of sessions": "/v1/sessions?limit=1001",
    }.items():
        refuse(what, "400 invalid_parameter", partial(daemon.get, path))
    headers = head("GET", "/healthz", "Filler: ".ljust(128 * KIB, "a"))[: 128 * KIB]
    refuse("headers", "431", partial(daemon.exchange, headers))
    refuse("a session's id", "400 invalid_session_id", partial(daemon.put, "a" * 129))
    restart = partial(daemon.send, "door", person(), restart="a" * 129)
    refuse("a restart token", "400 invalid_parameter", restart)
    token = partial(daemon.request, "POST", f"{DOOR}/token", json={"ttl_s": 7 * 86400 + 1})
    refuse("a token's life", "400 invalid_option", token)


def pass_the_options(daemon: Daemon) -> None:
    def zone(name: str, corners: int = 3) -> object:
        return {"name": name, "points": [[n / 40, (n / 40) ** 2] for n in range(corners)]}

    ok(daemon.put("door", zones=[zone(str(n).ljust(64, "a"), 32) for n in range(16)]))
    for what, name, value in (
        ("`size`", "size", 1281),
        ("`max_tracks`", "max_tracks", 1025),
        ("`lost_ms`", "lost_ms", 86_400_001),
        ("`ttl_s`", "ttl_s", 365 * 86400 + 1),
        ("`source`", "source", "http://127.0.0.1/".ljust(1024, "a")),
        ("zones", "zones", [zone(str(n)) for n in range(17)]),
        ("a zone's corners", "zones", [zone("a", 33)]),
        ("a zone's name", "zones", [zone("a" * 65)]),
    ):
        refuse(what, "400 invalid_option", partial(daemon.put, "door", **{name: value}))


def pass_the_teaching(daemon: Daemon) -> None:
    def teach(label: object) -> requests.Response:
        path = f"/v1/classes/thing-{label}/examples?box=16,16,32,48"
        return daemon.request("POST", path, data=person())

    refuse("a label", "400 invalid_label", partial(teach, "a" * 59))
    for n in range(256):
        ok(teach(n // 32), 201)
        if n == 31:
            refuse("a class's examples", "413 too_many_examples", partial(teach, 0))
    refuse("all examples", "413 too_many_examples", partial(teach, 8))
    for n in range(1000):
        if n >= 8:
            ok(teach(n), 201)
        daemon.request("DELETE", f"/v1/classes/thing-{n}")
    refuse("labels", "413 too_many_labels", partial(teach, 1000))


def pass_the_counts(daemon: Daemon, source: str) -> None:
    def fill(stack: ExitStack, count: int, request: bytes, status: bytes) -> None:
        for _ in range(count):
            assert stack.enter_context(daemon.connect(request)).recv(12).endswith(status)

    with ExitStack() as stack:
        upload = head("POST", f"{DOOR}/video", "Content-Length: 9", "Expect: 100-continue")
        fill(stack, 4, upload, b"100")
        refuse("videos", "503 too_many_videos", partial(daemon.exchange, upload))
        fill(stack, 256, head("GET", "/v1/events"), b"200")
        refuse("streams of events", "503 too_many_subscribers", partial(daemon.get, "/v1/events"))
        fill(stack, 256, head("GET", f"{DOOR}/ws", *HANDSHAKE), b"101")
        refuse("streams", "503 too_many_streams", partial(daemon.get, f"{DOOR}/preview"))
    for n in range(64):
        daemon.create(f"camera-{n}", source=source)
    refuse("cameras", "503 too_many_cameras", partial(daemon.put, "one-more", source=source))
    for n in range(10_000 - 65):
        daemon.create(f"session-{n}")
    refuse("sessions", "503 too_many_sessions", partial(daemon.put, "one-more"))


def pass_the_queues(daemon: Daemon, gate: Gate) -> None:
    """With the engine held up, so that what is sent stays."""
    with ExitStack() as stack:
        gate.close()
        stack.callback(gate.open)
        for _ in range(17):
            stack.enter_context(daemon.queue("door", person()))
        refuse("waiting frames", "429 queue_full", partial(daemon.send, "door", person()))
        padded = person().ljust(60 * MIB)
        while (held := daemon.flight_bytes()) + len(padded) + MIB < GIB:
            request = head("POST", "/v1/segment?size=96", f"Content-Length: {len(padded)}")
            stack.enter_context(daemon.connect(request + padded))
            wait_for(lambda: daemon.flight_bytes() >= held + len(padded))
        refuse("bytes in flight", "503 too_many_bytes", partial(daemon.segment, padded))


def pass_each_limit() -> None:
    show_heading("A step past the limit on", "Answer", "ms")
    with reserve_port() as port, tempfile.TemporaryDirectory() as folder:
        source, gate = f"http://127.0.0.1:{port}/", Gate(Path(folder))
        with start("--allow-source", source, env=gate.env) as daemon:
            pass_the_sizes(daemon)
            pass_the_words(daemon)
            pass_the_options(daemon)
            pass_the_teaching(daemon)
            pass_the_queues(daemon, gate)
            pass_the_counts(daemon, source)
            print(f"\nThe peak was {Usage(daemon.process.pid).peak_mib():.0f} MiB.")


# ---- Ten times the job ----


def send_frames(daemon: Daemon, objects: int, scale: float = 1) -> None:
    boxes = [(12 + 33 * (n % 25), 12 + 46 * (n // 25), 20, 30) for n in range(objects)]
    picture = Image.fromarray(draw(*((RED, box) for box in boxes), width=854, height=480))
    jpeg = encode(picture.resize((round(854 * scale), round(480 * scale))), "JPEG", quality=90)
    for _ in range(100):
        assert len(daemon.track("door", jpeg)["instances"]) >= objects


def use_sessions(daemon: Daemon, count: int) -> None:
    assert daemon.delete("door").ok
    picture = person()
    for n in range(count):
        daemon.create(f"session-{n}")
        daemon.track(f"session-{n}", picture)


def send_video(daemon: Daemon, frames: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        video = clips.encode(Path(folder, "walk.mp4"), clips.walk(frames), *clips.H264).read_bytes()
    daemon.put("door", size=clips.HEIGHT)
    last = daemon.request("POST", f"{DOOR}/video", data=video).content.splitlines()[-1]
    assert json.loads(last) == {"done": True, "frames": frames}


def measure(job: Callable[[Daemon, int], None], times: int) -> tuple[float, float]:
    """A new daemon's CPU seconds, and the MiB by which its peak rose."""
    with start() as daemon:
        usage = Usage(daemon.process.pid)
        seconds, mib = usage.cpu_seconds(), usage.peak_mib()
        job(daemon, times)
        return usage.cpu_seconds() - seconds, usage.peak_mib() - mib


def multiply_each_job() -> None:
    show_heading("Job", "CPU s", "Ten times it", "More MiB", "Ten times it")
    jobs: dict[str, Callable[[Daemon, int], None]] = {
        "the pixels of 100 frames of 854x480": lambda to, n: send_frames(to, 5, n**0.5),
        "25 objects in each of those": lambda to, n: send_frames(to, 25 * n),
        "1,000 sessions with a frame each": lambda to, n: use_sessions(to, 1000 * n),
        "a video of 1,000 frames of 128x96": lambda to, n: send_video(to, 1000 * n),
    }
    for what, job in jobs.items():
        (seconds, mib), (more_seconds, more_mib) = measure(job, 1), measure(job, 10)
        cells = f"{seconds:.2f}", f"{more_seconds:.2f}", f"{mib:.0f}", f"{more_mib:.0f}"
        # CPU time varies by a quarter from run to run.
        show(what, *cells, passes=more_seconds <= 12.5 * seconds and more_mib <= 10 * mib)


# ---- Beside stalled clients ----


def time_healthy_client(daemon: Daemon) -> list[float]:
    """The milliseconds of each of 50 frames, on a new connection and with any retries."""
    request = head("POST", f"{DOOR}/frames", f"Content-Length: {len(person())}") + person()
    times = []
    for _ in range(50):
        began = time.perf_counter()
        wait_for(lambda: daemon.exchange(request).ok)
        times.append((time.perf_counter() - began) * 1e3)
        time.sleep(0.03)
    return times


def stall(what: str, firsts: list[bytes], longest_ms: float, most_files: int = 8192) -> None:
    with start(most_files=most_files) as daemon, ExitStack() as stack:
        daemon.put("door", size=96)
        alone = statistics.median(time_healthy_client(daemon))
        for first in firsts:
            with suppress(ConnectionError):  # it may be dropped while it still writes
                stack.enter_context(daemon.connect(first))
        times = time_healthy_client(daemon)
        median, mib = statistics.median(times), Usage(daemon.process.pid).peak_mib()
        cells = f"{alone:.1f}", f"{median:.1f}", f"{max(times):.0f}", f"{mib:.0f}"
        show(what, *cells, passes=median < 2 * alone and max(times) < longest_ms)


def stall_in_each_way() -> None:
    show_heading("Beside", "Median ms, before", "Median ms", "Slowest ms", "Peak MiB")
    for what, first in STALLS.items():
        stall(f"1,000 connections: {what}", [first] * 1000, 1000)
    mixed = [*STALLS.values()] * 250
    stall("1,000 of all kinds, with a hard limit of 1,024 descriptors", mixed, 3000, 1024)
    stall("2,000 of all kinds", mixed * 2, 3000)
    upload = head("POST", "/v1/segment", f"Content-Length: {2 * MIB + 1}") + bytes(2 * MIB)
    stall("1,000 uploads that stop at 2 MiB", [upload] * 1000, 3000)


def main() -> None:
    parts = {"refusals": pass_each_limit, "growth": multiply_each_job, "stalls": stall_in_each_way}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
    for name, part in parts.items():
        if only in (name, None):
            part()
    if faults:
        sys.exit(f"\nFailed: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
