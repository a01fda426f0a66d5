"""Every limit, and clients that are slow, silent or gone."""

import random
import re
import select
import socket
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from serving import (
    PATIENCE_S,
    Gate,
    ask_for_a_large_reply,
    draw,
    encode,
    head,
    ids,
    ok,
    person,
    problem,
    read_reply,
    serve,
    wait_for,
)

from conftest import ROOT, Program

MIB = 1 << 20


def test_the_manual_has_each_flag_with_its_default(blobs: Program) -> None:
    rows = [line.split(" | ") for line in (ROOT / "docs/limits.md").read_text().splitlines()]
    stated = {row[2].strip("`"): row[1] for row in rows if len(row) == 4}
    units = {"": 1, "s": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}
    with serve(blobs) as daemon:
        for name, value in ok(daemon.get("/v1/info"))["limits"].items():
            number, _, unit = stated[f"--{name.replace('_', '-')}"].partition(" ")
            assert int(number.replace(",", "")) * units[unit] == value, name
    flags = re.findall(r"--max-[a-z-]+", blobs.run("serve", "--help").stdout)
    assert set(flags) <= set(stated)


def test_a_body_may_reach_its_limit_and_not_pass_it(blobs: Program) -> None:
    png = person()
    with serve(blobs, "--max-image-bytes", len(png), "--max-json-bytes", 20) as daemon:
        ok(daemon.segment(png))
        ok(daemon.segment(iter([png[:9], png[9:]])))
        for body in (png + b"\0", iter([png, b"\0"])):
            problem(daemon.segment(body), 413, "too_large", "--max-image-bytes")
        ok(daemon.request("PUT", "/v1/sessions/a", data=b"{}".ljust(20)), 201)
        response = daemon.request("PUT", "/v1/sessions/a", data=b"{}".ljust(21))
        problem(response, 413, "too_large", "--max-json-bytes")


def test_a_refusal_reaches_a_client_that_is_still_writing(blobs: Program) -> None:
    # More than the kernel buffers, and on a bare socket: `requests` overlooks a broken pipe.
    body = bytes(24 * MIB)
    size, chunks = f"Content-Length: {len(body)}", b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    with serve(blobs, "--max-image-bytes", "1MiB") as daemon:
        for headers, rest, status, code in [
            (head("POST", "/v1/segment", size), body, 413, "too_large"),
            (head("POST", "/v1/segment", "Transfer-Encoding: chunked"), chunks, 413, "too_large"),
            (head("POST", "/v1/nothing", size), body, 404, "route_not_found"),
            (head("POST", "/v1/segment", size, "Origin: null"), body, 403, "forbidden"),
        ]:
            problem(daemon.exchange(headers + rest), status, code)


def test_a_refusal_can_come_before_the_body(blobs: Program) -> None:
    expect = "Expect: 100-continue"
    with serve(blobs) as daemon:
        for headers in ([f"Content-Length: {65 * MIB}", expect], [f"Content-Length: {1 << 40}"]):
            problem(daemon.exchange(head("POST", "/v1/segment", *headers)), 413, "too_large")
        size = f"Content-Length: {len(person())}"
        with daemon.connect(head("POST", "/v1/segment", size, expect)) as connection:
            assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            connection.sendall(person())
            ok(read_reply(connection))


def test_pixels_and_sessions(blobs: Program) -> None:
    with serve(blobs, "--max-pixels", 128 * 96, "--max-sessions", 2) as daemon:
        ok(daemon.segment(person()))
        problem(daemon.segment(encode(draw(width=129))), 413, "too_large", "129")
        daemon.create("a")
        daemon.create("b")
        problem(daemon.put("c"), 503, "too_many_sessions")
        ok(daemon.put("a"))
        daemon.delete("b")
        daemon.create("c")


def test_the_fixed_limits_of_a_request(blobs: Program) -> None:
    with serve(blobs) as daemon:
        many = {f"p{n}": 1 for n in range(33)}
        problem(daemon.get("/v1/sessions", **many), 400, "invalid_parameter", "more than 32")
        problem(daemon.get("/v1/sessions", cursor="a" * 16384), 400, "invalid_parameter", "16384")
        problem(daemon.get("/v1/sessions", limit=1001), 400, "invalid_parameter", "1000")
        response = daemon.request("PUT", "/v1/sessions/a/state", data=bytes(8 * MIB + 1))
        problem(response, 413, "too_large", str(8 * MIB))
        filler = "Filler: ".ljust(128 << 10, "a")
        with daemon.connect(head("GET", "/healthz", filler)[: 128 << 10]) as connection:
            assert connection.recv(12) == b"HTTP/1.1 431"


def test_a_full_queue_pushes_back_on_its_own_session(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, "--max-waiting", 2, env=gate.env) as daemon, ExitStack() as stack:
        daemon.create("a")
        daemon.create("b")
        gate.close()
        queued = [stack.enter_context(daemon.queue("a", person())) for _ in range(3)]
        problem(daemon.send("a", person()), 429, "queue_full")
        queued.append(stack.enter_context(daemon.queue("b", person())))
        ok(daemon.get("/readyz"))
        gate.open()
        assert [ok(read_reply(connection))["frame"] for connection in queued] == [0, 1, 2, 0]


def test_uploads_share_one_budget(blobs: Program) -> None:
    def has_room() -> bool:
        return daemon.segment(bytes(7 * MIB)).status_code == 415

    promise = head("POST", "/v1/segment", f"Content-Length: {7 * MIB}")
    timeouts = ("--idle-timeout-s", 3600, "--transfer-timeout-s", 3600)
    with serve(blobs, "--max-flight-bytes", "8MiB", *timeouts) as daemon:
        for body in (bytes(9 * MIB), iter([bytes(9 * MIB)])):
            problem(daemon.segment(body), 413, "too_large", "--max-flight-bytes")
        small_until_decoded = encode(draw(width=2000, height=2000))
        problem(daemon.segment(small_until_decoded), 413, "too_many_bytes")
        with daemon.connect(promise) as hog:
            assert has_room()  # a promise holds nothing
            hog.sendall(bytes(3 * MIB // 2))
            wait_for(lambda: daemon.flight_bytes() == 3 * MIB // 2)
            problem(daemon.segment(bytes(7 * MIB)), 503, "too_many_bytes")
            problem(daemon.segment(iter([bytes(7 * MIB)])), 503, "too_many_bytes")
            ok(daemon.segment(person(), size=96))
            hog.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            hog.sendall(b"the close arrives together with this")
        wait_for(has_room)


def test_an_unread_reply_is_counted_until_its_deadline(blobs: Program) -> None:
    with (
        serve(blobs, "--transfer-timeout-s", 2, "--idle-timeout-s", 3600) as daemon,
        daemon.connect(ask_for_a_large_reply()) as connection,
    ):
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert daemon.flight_bytes() > MIB
        wait_for(lambda: daemon.flight_bytes() == 0)


def is_readable(connection: socket.socket) -> bool:
    return bool(select.select([connection], [], [], 0)[0])


def drip_until_dropped(connection: socket.socket) -> None:
    deadline = time.monotonic() + PATIENCE_S
    with connection, suppress(ConnectionError):
        while not is_readable(connection):
            assert time.monotonic() < deadline
            connection.sendall(b"x")
            time.sleep(0.1)
        assert connection.recv(1) == b""


def test_silent_and_dripping_clients_are_dropped(blobs: Program) -> None:
    upload = head("POST", "/v1/sessions/a/frames", "Content-Length: 1000000") + person()
    with serve(blobs, "--idle-timeout-s", 1, "--transfer-timeout-s", 3600) as daemon:
        daemon.create("a")
        with daemon.connect() as silent, daemon.connect(upload) as stalled:
            drip_until_dropped(daemon.connect(b"GET /healthz HTTP/1.1\r\nX-Slow: "))
            assert silent.recv(1) == stalled.recv(1) == b""
        assert daemon.track("a", person())["frame"] == 0
    with serve(blobs, "--idle-timeout-s", 3600, "--transfer-timeout-s", 1) as daemon:
        drip_until_dropped(daemon.connect(upload))


def test_waiting_for_the_engine_is_not_silence(blobs: Program) -> None:
    slow = {"BLOB_ENGINE_DELAY_MS": "2500"}
    with serve(blobs, "--idle-timeout-s", 1, "--transfer-timeout-s", 1, env=slow) as daemon:
        ok(daemon.segment(person()))


def test_the_frame_of_a_client_that_left_can_be_asked_for_again(
    blobs: Program, tmp_path: Path
) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("a")
        gate.close()
        daemon.queue("a", person(), "frame=0").close()
        gate.wait_until_holding()
        gate.open()
        result = daemon.track("a", person(), frame=0)
        assert (ids(result), result["started"]) == ([1], [1])
        assert ok(daemon.get("/v1/sessions/a"))["frames"] == 1


def test_clients_that_leave_at_any_byte_leave_nothing_behind(blobs: Program) -> None:
    png = person()
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(png), png)
    requests = [
        head("POST", "/v1/segment?size=96", f"Content-Length: {len(png)}") + png,
        head("POST", "/v1/segment?size=96", "Transfer-Encoding: chunked") + chunks,
        head("POST", "/v1/sessions/none/frames", f"Content-Length: {len(png)}") + png,
        head("POST", "/v1/nothing", "Transfer-Encoding: chunked") + chunks,
        head("GET", "/v1/sessions"),
    ]

    def leave(seed: int) -> None:
        rng = random.Random(seed)
        pipeline = b"".join(rng.choices(requests, k=3))
        with daemon.connect(pipeline[: rng.randrange(len(pipeline) + 200)]) as connection:
            time.sleep(rng.choice([0, 0.001, 0.01]))
            reset = struct.pack("ii", rng.randrange(2), 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)

    with serve(blobs, "--max-flight-bytes", "8MiB", "--idle-timeout-s", 2) as daemon:
        descriptors = Path(f"/proc/{daemon.process.pid}/fd")
        before = len(list(descriptors.iterdir()))
        list(daemon.pool.map(leave, range(400)))
        wait_for(lambda: len(list(descriptors.iterdir())) <= before)
        wait_for(lambda: daemon.segment(bytes(8 * MIB)).status_code == 415)  # the whole budget
