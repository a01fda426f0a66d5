"""--webhook, against a receiver on loopback."""

import base64
import json
import signal
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from listening import kinds, listen
from serving import PATIENCE_S, Json, person, serve, wait_for

from conftest import Program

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


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.open.set()
        server.shutdown()


def test_every_event_but_frames_is_posted_in_order(blobs: Program, receiver: Receiver) -> None:
    with serve(blobs, "--webhook", receiver.url) as daemon, listen(daemon) as feed:
        daemon.create("a", zones=[{"name": "all", "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}])
        daemon.track("a", person())
        daemon.delete("a")
        wait_for(lambda: len(receiver.events) == 3)
        events = [event for event in feed.take(4) if event["type"] != "frame"]
        assert receiver.events == [{"owner": "default", **event} for event in events]
    login = "Basic " + base64.b64encode(b"ann:hunter2").decode()
    assert receiver.heads == {("/hook?token=sesame", "application/json", login)}


def test_failures_are_retried_and_refusals_dropped(blobs: Program, receiver: Receiver) -> None:
    receiver.answers = [HANG_UP, 503, 200, 429, 200, 400, 307]
    with serve(blobs, "--log-level=debug", env={"VISD_WEBHOOK": receiver.url}) as daemon:
        for session in "abcde":
            daemon.create(session)
            daemon.delete(session)
        wait_for(lambda: len(receiver.events) == 8)
        told = daemon.log() + daemon.get("/v1/info").text
    assert "".join(event["session"] for event in receiver.events) == "aaabbcde"
    assert receiver.events[0] == receiver.events[2]
    for post, least_s in (1, 0.25), (2, 0.5), (4, 1):
        assert receiver.times[post] - receiver.times[post - 1] > least_s * 0.9
    assert len(receiver.heads) == 1  # no redirect was followed
    assert f"status 400; dropping event {receiver.events[5]['id']}" in told
    assert "hunter2" not in told
    assert "sesame" not in told


def test_a_receiver_that_goes_away_is_waited_for(blobs: Program, receiver: Receiver) -> None:
    receiver.answers = [204, HANG_UP, HANG_UP, HANG_UP]  # libcurl itself tries a second connection
    with serve(blobs, "--webhook", receiver.url) as daemon:
        for session in "ab":
            daemon.create(session)
            daemon.delete(session)
        wait_for(lambda: "went through" in daemon.log())
    assert "".join(event["session"] for event in receiver.events) == "abbbb"


def test_a_stalled_receiver_holds_up_nothing_and_learns_its_loss(
    blobs: Program, receiver: Receiver
) -> None:
    receiver.open.clear()
    with serve(blobs, "--webhook", receiver.url, "--event-history-bytes", "2KiB") as daemon:
        daemon.create("a")
        for boot in range(10):  # a track starts each time, and the one before ends
            daemon.track("a", person(), restart=boot)
        daemon.delete("a")
        receiver.open.set()
        wait_for(lambda: "session_ended" in kinds(receiver.events))
    (missed,) = [event for event in receiver.events if event["type"] == "missed"]
    assert len({event["id"] for event in receiver.events if "id" in event}) + missed["count"] == 20


def test_stopping_posts_what_is_waiting(blobs: Program, receiver: Receiver) -> None:
    receiver.open.clear()
    with serve(blobs, "--webhook", receiver.url) as daemon, listen(daemon, types="frame") as feed:
        for session in "abc":
            daemon.create(session)
            daemon.delete(session)
        daemon.process.send_signal(signal.SIGTERM)
        assert not list(feed)
        receiver.open.set()
    assert [event["session"] for event in receiver.events] == ["a", "b", "c"]


def test_stopping_gives_up_on_a_silent_receiver(blobs: Program, receiver: Receiver) -> None:
    receiver.open.clear()
    receiver.answers = [HANG_UP]
    with serve(blobs, "--webhook", receiver.url, "--drain-timeout-s", 1) as daemon:
        daemon.create("a")
        daemon.delete("a")
        wait_for(lambda: receiver.events)
        daemon.process.send_signal(signal.SIGTERM)
        daemon.process.wait(PATIENCE_S)
        assert f"not posted, from {receiver.events[0]['id']} on" in daemon.log()


def test_a_wrong_url_is_a_wrong_call_and_is_not_quoted(blobs: Program, receiver: Receiver) -> None:
    for url in receiver.url.replace("http", "ftp"), receiver.url.removeprefix("http://"):
        error = blobs.run("serve", "--port=0", "--webhook", url, status=2).stderr
        assert "--webhook must be" in error
        assert "hunter2" not in error
