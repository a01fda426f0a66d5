"""Frames over a WebSocket."""

import json
import os
import random
import signal
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from serving import (
    PATIENCE_S,
    RED,
    Daemon,
    Gate,
    Json,
    draw,
    head,
    ids,
    ok,
    person,
    problem,
    serve,
    untimed,
    wait_for,
)
from websockets.exceptions import ConnectionClosedOK, InvalidStatus
from websockets.sync.client import ClientConnection, connect

from conftest import Program

HANDSHAKE = (
    "Upgrade: websocket",
    "Connection: keep-alive, Upgrade",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==",
)
TEXT, BINARY, CLOSE, PING, FINAL = 0x1, 0x2, 0x8, 0x9, 0x80


@contextmanager
def dial(daemon: Daemon, session: str = "door", **settings: Any) -> Iterator[ClientConnection]:
    url = f"{daemon.url.replace('http', 'ws')}/v1/sessions/{session}/ws"
    with connect(url, proxy=None, open_timeout=PATIENCE_S, ping_interval=None, **settings) as link:
        yield link


def answer(link: ClientConnection) -> Json:
    text = link.recv(PATIENCE_S)
    assert isinstance(text, str)
    document: Json = json.loads(text)
    return document


def frame(first: int, payload: bytes) -> bytes:
    """As a client sends it, with a mask that changes nothing."""
    size = len(payload)
    length = bytes([0x80 | size]) if size < 126 else struct.pack("!BQ", 0xFF, size)
    if 126 <= size < 1 << 16:
        length = struct.pack("!BH", 0xFE, size)
    return bytes([first]) + length + bytes(4) + payload


def dial_bare(daemon: Daemon, early: bytes = b"") -> socket.socket:
    connection = daemon.connect(head("GET", "/v1/sessions/door/ws", *HANDSHAKE) + early)
    reply = b""
    while not reply.endswith(b"\r\n\r\n"):
        reply += connection.recv(1)
    assert b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in reply  # the RFC's example
    return connection


def read_to_end(connection: socket.socket) -> bytes:
    received = b""
    try:
        while more := connection.recv(1 << 16):
            received += more
    except ConnectionResetError:
        pass
    return received


def frames_done(daemon: Daemon) -> int:
    return int(ok(daemon.get("/v1/sessions/door"))["frames"])


def test_results_are_those_of_http(blobs: Program) -> None:
    raw = {"pixels": "rgb24", "width": 128, "height": 96}
    script: list[tuple[Json, bytes]] = [
        ({}, person(16)),
        ({"frame": 5, "time_ms": 200.5}, person(18)),
        ({"frame": "5"}, person(18)),  # a retry
        (raw, draw((RED, (20, 16, 32, 48))).tobytes()),
        ({"restart": "boot 2", "frame": 0}, person(22)),
    ]
    with serve(blobs) as daemon:
        daemon.create("door")
        daemon.create("twin")
        with dial(daemon) as link:
            for parameters, picture in script:
                if parameters:
                    link.send(json.dumps(parameters))
                link.send(picture)
                assert untimed(answer(link)) == untimed(daemon.track("twin", picture, **parameters))


def test_errors_keep_their_place_and_the_socket(blobs: Program) -> None:
    script: list[tuple[list[str | bytes], str | None]] = [
        ([person()], None),
        ([b""], "invalid_image"),
        ([b"not a picture"], "unsupported_format"),
        ([bytes(70_000)], "too_large"),
        (["hello", person()], "invalid_parameter"),
        (["", person()], "invalid_parameter"),
        (['{"frame": 1.5}', person()], "invalid_parameter"),
        (['{"frame": null}', person()], "invalid_parameter"),
        (['{"size": 96}', person()], "invalid_parameter"),
        ([" " * 70_000, person()], "too_large"),
        (['{"frame": 0}', person(40)], "frame_order"),
        (['{"frame": 9}'], "invalid_request"),
        (['{"frame": 3}', person()], None),
    ]
    with serve(blobs, "--max-image-bytes", "64KiB") as daemon:
        daemon.create("door")
        with dial(daemon) as link:
            for messages, _ in script:
                for message in messages:
                    link.send(message)
            answers = [answer(link) for _ in script]
            assert [each.get("code") for each in answers] == [code for _, code in script]
            assert (answers[-3]["status"], answers[-3]["last_frame"]) == (409, 0)
            assert (answers[-1]["frame"], ids(answers[-1])) == (3, [1])

            daemon.delete("door")
            link.send(person())
            assert answer(link)["code"] == "session_not_found"


def test_refusals_come_before_the_upgrade(blobs: Program) -> None:
    with serve(blobs, "--max-connections", 4) as daemon:
        daemon.create("door")
        problem(daemon.get("/v1/sessions/door/ws"), 426, "upgrade_required")

        def refusal(session: str, **settings: Any) -> int:
            with pytest.raises(InvalidStatus) as caught, dial(daemon, session, **settings):
                pass
            return caught.value.response.status_code

        assert refusal("nobody") == 404
        assert refusal("door", origin="https://elsewhere.example") == 403
        with dial(daemon, origin=daemon.url), dial(daemon):
            assert refusal("door") == 503
            daemon.track("door", person())


def test_a_flood_is_held_back_and_loses_nothing(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    picture = draw((RED, (16, 16, 32, 48))).tobytes()
    text = b'{"pixels": "rgb24", "width": 128, "height": 96}'
    pair = frame(FINAL | TEXT, text) + frame(FINAL | BINARY, picture)
    with serve(blobs, "--max-waiting", 2, env=gate.env) as daemon:
        daemon.create("door")
        gate.close()
        with dial_bare(daemon) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
            connection.settimeout(0.3)
            sent = 0
            with pytest.raises(TimeoutError):
                while sent < 64 << 20:
                    sent += connection.send(pair[sent % len(pair) :])
            gate.open()
            wait_for(lambda: frames_done(daemon) == sent // len(pair))

        with dial(daemon) as link:  # so small that one read holds many
            for _ in range(50):
                link.send(person())
            first = sent // len(pair)
            assert [answer(link)["frame"] for _ in range(50)] == list(range(first, first + 50))


def test_a_live_flood_keeps_the_newest(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("door", mode="live")
        gate.close()
        with dial(daemon) as link:
            for number in range(100):
                link.send(json.dumps({"frame": number}))
                link.send(person())
                gate.wait_until_holding()
            assert link.ping().wait(PATIENCE_S)  # all were read, though the engine stands still
            wait_for(lambda: 'outcome="skipped"} 98' in daemon.get("/metrics").text)
            gate.open()
            answers = [answer(link) for _ in range(100)]
    assert [each["frame"] for each in answers] == list(range(100))
    assert [each["frame"] for each in answers if not each.get("skipped")] == [0, 99]


def test_a_client_that_never_reads_is_not_read(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("door")
        for message in (frame(FINAL | BINARY, bytes(120)), frame(FINAL | PING, bytes(120))):
            with dial_bare(daemon) as connection:
                connection.settimeout(0.3)
                with pytest.raises(TimeoutError):
                    for _ in range(4000):
                        connection.sendall(message * 256)
                daemon.track("door", person())


def test_fragments_early_bytes_and_half_a_frame(blobs: Program) -> None:
    picture = person()
    pieces = (
        frame(BINARY, picture[:50])
        + frame(FINAL | PING, b"there?")
        + frame(0, b"")
        + frame(FINAL, picture[50:])
    )
    with serve(blobs, "--idle-timeout-s", 2) as daemon:
        daemon.create("door")
        with (
            dial(daemon) as quiet,
            dial_bare(daemon, pieces + frame(FINAL | BINARY, picture)[:-1]) as stalled,
        ):
            received = read_to_end(stalled)
            assert b"there?" in received
            assert received.count(b'"instances"') == 1
            quiet.send(picture)  # it has answered the pings
            assert answer(quiet)["frame"] == 1


def test_broken_framing_costs_only_its_connection(blobs: Program) -> None:
    chance = random.Random(5)
    sound = frame(FINAL | TEXT, b'{"time_ms": 4}') + frame(FINAL | BINARY, person())
    with serve(blobs, "--max-flight-bytes", "1MiB") as daemon:
        daemon.create("door", ttl_s=600)
        with dial_bare(daemon, frame(FINAL | TEXT, b"\xff")) as connection:
            assert read_to_end(connection) == bytes([FINAL | CLOSE, 2]) + struct.pack("!H", 1007)
        for _ in range(100):
            damaged = bytearray(sound * 3)
            for _ in range(3):
                damaged[chance.choice((0, 1, 20, 21, 22, 23, len(sound)))] = chance.randrange(256)
            dial_bare(daemon, bytes(damaged)).close()
        for _ in range(8):  # between them, more than the budget
            with dial_bare(daemon) as connection:
                connection.sendall(frame(FINAL | BINARY, os.urandom(300_000))[:-1])
        wait_for(lambda: daemon.send("door", person()).ok)


def test_stopping_answers_and_then_closes(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("door")
        gate.close()
        with dial(daemon) as link, dial_bare(daemon):
            link.send(person())
            gate.wait_until_holding()
            daemon.process.send_signal(signal.SIGTERM)
            wait_for(lambda: not daemon.get("/readyz").ok)
            link.send(person())
            assert link.ping().wait(PATIENCE_S)
            gate.open()
            assert ids(answer(link)) == [1]
            assert answer(link)["code"] == "draining"
            with pytest.raises(ConnectionClosedOK, match="1001"):
                answer(link)
            daemon.process.wait(PATIENCE_S)
