"""Starting, stopping and crashing."""

import json
import signal
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from listening import kinds, listen
from serving import (
    PATIENCE_S,
    Gate,
    ask_for_a_large_reply,
    head,
    ids,
    ok,
    person,
    problem,
    read_reply,
    serve,
    wait_for,
)
from websockets.sync.client import connect

from conftest import Program

LOADING = {"BLOB_ENGINE_LOAD_MS": "600000"}


def test_it_listens_while_the_model_loads(blobs: Program) -> None:
    with serve(blobs, env=LOADING, ready=False) as daemon:
        ok(daemon.get("/healthz"))
        for response in (
            daemon.get("/readyz"),
            daemon.get("/v1/info"),
            daemon.put("a"),
            daemon.segment(bytes(8 << 20)),
        ):
            problem(response, 503, "loading")


def test_a_failed_start_gives_the_reason(blobs: Program, tmp_path: Path) -> None:
    missing, file = tmp_path / "missing", tmp_path / "file"
    file.touch()
    assert str(missing) in blobs.run("serve", "--port", 0, "--model", missing, status=1).stderr
    assert str(file) in blobs.run("serve", "--port", 0, "--state", file, status=1).stderr
    with serve(blobs) as daemon:
        taken = blobs.run("serve", "--port", urlsplit(daemon.url).port, status=1)
        assert ("in use" in taken.stderr, taken.stdout) == (True, "")


def test_listening_beyond_loopback_must_be_asked_for(blobs: Program) -> None:
    for host in ("0.0.0.0", "::"):
        refused = blobs.run("serve", "--port", 0, "--host", host, status=2)
        assert ("--allow-remote" in refused.stderr, refused.stdout) == (True, "")

    # It never finishes loading, so the test opens nothing but /healthz to the network.
    with serve(blobs, "--host", "0.0.0.0", "--allow-remote", env=LOADING, ready=False) as daemon:
        daemon.url = daemon.url.replace("0.0.0.0", "127.0.0.1")
        ok(daemon.request("GET", "/healthz", headers={"Host": "192.0.2.1:8080"}))
        problem(daemon.request("GET", "/healthz", headers={"Host": "other.test"}), 403, "forbidden")


def test_ipv6(blobs: Program) -> None:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with serve(blobs, "--host", "::1") as daemon:
        assert daemon.url.startswith("http://[::1]:")
        ok(daemon.segment(person()))


def test_a_crash_loses_nothing_that_was_answered(blobs: Program) -> None:
    default_store = {"VISD_STATE": ""}
    with serve(blobs, env=default_store, status=-signal.SIGKILL) as daemon:
        epoch = daemon.create("a", classes=["person"])["epoch"]
        answers = [daemon.track("a", person(16 + i), frame=i) for i in range(3)]
        daemon.process.kill()
    assert any(Path(blobs.env["HOME"], ".local/state/visd").iterdir())

    with serve(blobs, "--port", urlsplit(daemon.url).port, env=default_store) as daemon:
        session = ok(daemon.get("/v1/sessions/a"))
        assert (session["epoch"], session["last_frame"]) == (epoch, 2)
        assert session["options"]["classes"] == ["person"]
        assert daemon.track("a", person(18), frame=2) == answers[2]
        result = daemon.track("a", person(19))
        assert (result["frame"], ids(result), result["started"]) == (3, [1], [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_finishes_what_was_accepted(
    blobs: Program, tmp_path: Path, number: signal.Signals
) -> None:
    gate, store = Gate(tmp_path), ("--state", tmp_path / "state")
    half = head("POST", "/v1/sessions/a/frames", f"Content-Length: {len(person())}") + person()[:50]
    with serve(blobs, *store, env=gate.env) as daemon, ExitStack() as stack:
        daemon.create("a")
        feed = stack.enter_context(listen(daemon, types="frame"))
        gate.close()
        _idle, _stalled, late = (stack.enter_context(daemon.connect(x)) for x in (b"", half, half))
        queued = [stack.enter_context(daemon.queue("a", person())) for _ in range(3)]

        daemon.process.send_signal(number)
        wait_for(lambda: not daemon.get("/readyz").ok)
        daemon.process.send_signal(number)
        ok(daemon.get("/healthz"))
        problem(daemon.put("b"), 503, "draining")
        late.sendall(person()[50:])
        problem(read_reply(late), 503, "draining")

        gate.open()
        for frame, connection in enumerate(queued):
            response = read_reply(connection)
            assert (ok(response)["frame"], response.headers["Connection"]) == (frame, "close")
        assert kinds(list(feed)) == ["frame"] * 3
        daemon.process.wait(PATIENCE_S)

    with serve(blobs, *store) as daemon:
        assert ok(daemon.get("/v1/sessions/a"))["frames"] == 3


def test_it_serves_on_while_a_balancer_learns_of_the_stop(blobs: Program) -> None:
    with serve(blobs, "--drain-delay-s", 3) as daemon:
        daemon.process.terminate()
        wait_for(lambda: not daemon.get("/readyz").ok)
        problem(daemon.get("/v2/health/ready"), 503, "draining")
        daemon.create("a")
        response = daemon.send("a", person())
        assert (ids(ok(response)), response.headers["Connection"]) == ([1], "close")
        with connect(f"{daemon.url.replace('http', 'ws')}/v1/sessions/a/ws", proxy=None) as link:
            link.send(person())
            assert json.loads(link.recv())["frame"] == 1


def test_stopping_has_a_deadline(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, "--drain-timeout-s", 1, env=gate.env, status=1) as daemon:
        daemon.create("a")
        gate.close()
        with daemon.queue("a", person()):
            daemon.process.terminate()
            daemon.process.wait(PATIENCE_S)
        assert "--drain-timeout-s" in daemon.log()


@pytest.mark.parametrize("reads", [True, False])
def test_stopping_waits_a_while_for_a_slow_reader(blobs: Program, reads: bool) -> None:
    with (
        serve(blobs, "--drain-timeout-s", 60 if reads else 1) as daemon,
        daemon.connect(ask_for_a_large_reply()) as connection,
    ):
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        daemon.process.terminate()
        if reads:
            wait_for(lambda: not daemon.get("/readyz").ok)
            assert ok(read_reply(connection))["instances"][0]["area"] == 256 * 128
        daemon.process.wait(PATIENCE_S / 2)
