"""A client that has stalled gives way once what it holds runs out, long before its deadline."""

import resource
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from serving import STALLS, Gate, head, ok, person, problem, read_reply, serve, wait_for
from test_socket import HANDSHAKE

from conftest import ROOT, Program

MIB = 1 << 20
PATIENT = ("--idle-timeout-s", 3600, "--transfer-timeout-s", 3600)


def wait_until_dropped(connection: socket.socket) -> None:
    with suppress(ConnectionError):
        while connection.recv(MIB):
            pass


def test_each_kind_gives_up_its_place_but_a_waiting_frame_does_not(
    blobs: Program, tmp_path: Path
) -> None:
    gate = Gate(tmp_path)
    with (
        serve(blobs, "--max-connections", len(STALLS) + 2, *PATIENT, env=gate.env) as daemon,
        ExitStack() as stack,
    ):
        daemon.create("a")
        gate.close()
        frames = [stack.enter_context(daemon.queue("a", person()))]
        stalled = [stack.enter_context(daemon.connect(first)) for first in STALLS.values()]
        frames += [stack.enter_context(daemon.queue("a", person())) for _ in stalled]
        frame = head("POST", "/v1/sessions/a/frames", f"Content-Length: {len(person())}") + person()
        frames += [stack.enter_context(daemon.connect(frame)) for _ in range(2)]  # one has to wait
        for connection in stalled:
            wait_until_dropped(connection)
        gate.open()
        assert [ok(read_reply(each))["frame"] for each in frames] == list(range(len(frames)))


def test_connections_leave_descriptors_for_the_rest(blobs: Program) -> None:
    with (
        serve(blobs, *PATIENT, rlimits={resource.RLIMIT_NOFILE: (64, 100)}) as daemon,
        ExitStack() as stack,
    ):
        assert ok(daemon.get("/v1/info"))["limits"]["max_connections"] == 50
        assert "--max-connections is lowered to 50" in daemon.log()
        for _ in range(90):
            stack.enter_context(daemon.connect())
        daemon.create("a")
        response = daemon.request("POST", "/v1/sessions/a/video", data=b"it needs a file")
        problem(response, 400, "invalid_video")


def test_stalled_messages_keep_only_a_quarter_of_the_bytes(blobs: Program) -> None:
    upload = head("POST", "/v1/segment", f"Content-Length: {7 * MIB}")
    message = head("GET", "/v1/sessions/a/ws", *HANDSHAKE) + b"\x82\xff"
    message += (7 * MIB).to_bytes(8) + bytes(4)
    with serve(blobs, "--max-flight-bytes", "8MiB", *PATIENT) as daemon, ExitStack() as stack:
        daemon.create("a")
        modest, *hogs = (
            stack.enter_context(daemon.connect(first + bytes(size * MIB)))
            for first, size in ((upload, 1), (upload, 3), (message, 3))
        )
        for connection in hogs:
            wait_until_dropped(connection)
        wait_for(lambda: daemon.flight_bytes() == MIB)
        modest.sendall(bytes(6 * MIB))
        problem(read_reply(modest), 415, "unsupported_format")


def test_a_video_that_drips_gives_way_to_another(blobs: Program) -> None:
    route, video = "/v1/sessions/a/video", (ROOT / "examples/demo.mp4").read_bytes()
    asking = head("POST", route, f"Content-Length: {MIB}", "Expect: 100-continue")
    with serve(blobs, "--max-videos", 1, "--idle-timeout-s", 6, "--max-pixels", 1) as daemon:
        daemon.create("a")
        with daemon.connect(asking) as dripping:
            assert dripping.recv(100).startswith(b"HTTP/1.1 100")
            while (response := daemon.request("POST", route, data=video)).status_code == 503:
                dripping.sendall(b"x")
                time.sleep(0.1)
            problem(response, 413, "too_large")  # so it was taken and opened
            wait_until_dropped(dripping)
