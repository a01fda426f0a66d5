"""--webhook, against a receiver on loopback."""

import base64
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from listening import kinds, listen
from receiving import HANG_UP, Receiver, receive
from serving import PATIENCE_S, person, serve, wait_for

from conftest import Program


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with receive() as server:
        yield server


def test_every_event_but_frames_is_posted_in_order(blobs: Program, receiver: Receiver) -> None:
    with serve(blobs, "--webhook", receiver.url) as daemon, listen(daemon) as feed:
        daemon.create("a", zones=[{"name": "all", "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}])
        daemon.track("a", person())
        daemon.delete("a")
        wait_for(lambda: len(receiver.events) == 5)
        events = [event for event in feed.take(6) if event["type"] != "frame"]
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
    missed = sum(event["count"] for event in receiver.events if event["type"] == "missed")
    assert missed > 0
    assert len({event["id"] for event in receiver.events if "id" in event}) + missed == 21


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


SILENT_RESOLVER = """
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const void *hints, void *found) {
    while (strcmp(name, "receiver.test") == 0 && write(2, "resolving\\n", 10))
        pause();
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, hints, found);
}
"""


def test_a_silent_resolver_does_not_block_the_loop(blobs: Program, tmp_path: Path) -> None:
    build = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", str(tmp_path / "dns.so")]
    subprocess.run(build, input=SILENT_RESOLVER, text=True, check=True)
    env = {
        "LD_PRELOAD": str(tmp_path / "dns.so"),
        "ASAN_OPTIONS": blobs.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
    }
    flags = ("--webhook", "http://receiver.test/", "--drain-timeout-s", 1)
    with serve(blobs, *flags, env=env) as daemon:  # which must stop, and so give the post up
        daemon.create("a")
        daemon.delete("a")
        wait_for(lambda: "resolving" in daemon.log())


def test_a_wrong_url_is_a_wrong_call_and_is_not_quoted(blobs: Program, receiver: Receiver) -> None:
    for url in receiver.url.replace("http", "ftp"), receiver.url.removeprefix("http://"):
        error = blobs.run("serve", "--port=0", "--webhook", url, status=2).stderr
        assert "--webhook must be" in error
        assert "hunter2" not in error
