"""Daemons that share a store: Redis, or a folder."""

import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from listening import kinds, listen
from proxying import proxy
from receiving import receive
from serving import Gate, head, ids, ok, person, problem, reserve_port, serve, wait_for
from storing import STORE_PASSWORD, Redis, redis

import clips
from conftest import Program
from mock_cameras import mjpeg, mock


@pytest.fixture
def store(tmp_path: Path) -> Iterator[Redis]:
    with redis(tmp_path) as server:
        yield server


@pytest.fixture(params=["redis", "folder"])
def shared(request: pytest.FixtureRequest, tmp_path: Path) -> tuple[str, object]:
    is_redis = request.param == "redis"
    return "--state", request.getfixturevalue("store").url if is_redis else tmp_path / "state"


def test_any_replica_continues_any_session(blobs: Program, store: Redis) -> None:
    names = [f"s{n:02}" for n in range(50)]
    with ExitStack() as stack:
        replicas = [stack.enter_context(serve(blobs, "--state", store.url)) for _ in range(3)]
        for frame, hashing in enumerate((True, False, True)):
            if frame == 2:
                replicas.append(stack.enter_context(serve(blobs, "--state", store.url)))
            with proxy([replica.url for replica in replicas], hashing) as front:
                for name in names:
                    if frame == 0:
                        front.create(name)
                    result = front.track(name, person(16 + frame))
                    assert (result["frame"], ids(result)) == (frame, [1])
                    assert result["started"] == ([] if frame else [1])
        for replica in replicas:
            assert 'route="/v1/sessions/{id}/frames"' in replica.get("/metrics").text
            assert [s["id"] for s in ok(replica.get("/v1/sessions"))["sessions"]] == names


def test_order_retries_and_expiry_span_replicas(blobs: Program, shared: tuple[str, str]) -> None:
    with serve(blobs, *shared) as one, serve(blobs, *shared) as other, listen(other) as feed:
        one.create("a")
        replies = [
            (one, other)[n % 2].send_later("a", person(16 + n), frame=n, after=n - 1)
            for n in range(6, 0, -1)
        ]
        other.track("a", person(), frame=0)
        assert [ids(ok(reply.result())) for reply in replies] == [[1]] * 6
        assert other.track("a", person(22), frame=6) == ok(replies[0].result())
        assert problem(other.send("a", person(), frame=6), 409, "frame_order")["last_frame"] == 6

        ok(other.put("a", ttl_s=1))
        events = feed.take(10)
        assert kinds(events) == ["track_started", *["frame"] * 7, "track_ended", "session_ended"]
        problem(one.send("a", person()), 410, "session_expired")
        one.create("a")
        one.delete("a")
        events += feed.take(1)
        assert [event["reason"] for event in events[-2:]] == ["expired", "deleted"]  # each once
        with listen(one, after=events[2]["id"]) as resumed:
            assert resumed.take(8) == events[3:]


def test_a_video_has_its_session_on_all_replicas(
    blobs: Program, shared: tuple[str, str], tmp_path: Path
) -> None:
    gate, clip = Gate(tmp_path), clips.encode(tmp_path / "a.mkv", clips.walk(3)).read_bytes()
    upload = head("POST", "/v1/sessions/a/video", f"Content-Length: {len(clip)}") + clip
    with serve(blobs, *shared, env=gate.env) as one, serve(blobs, *shared) as other:
        one.create("a")
        gate.close()
        with one.connect(upload):
            gate.wait_until_holding()
            for refused in (
                other.send("a", person()),
                other.put("a", fps=5),
                other.delete("a"),
                other.exchange(upload),
            ):
                problem(refused, 409, "session_busy")
            gate.open()
            wait_for(lambda: other.put("a").ok)
        assert other.track("a", person())["frame"] == 3


def test_one_replica_reads_a_camera_and_posts_until_it_dies(blobs: Program, store: Redis) -> None:
    with mock(mjpeg()) as camera, receive() as receiver:
        url = f"http://{camera.address}"
        flags = "--state", store.url, "--allow-source", url, "--webhook", receiver.url
        with serve(blobs, *flags, status=-signal.SIGKILL) as one:
            one.create("a", source=url, lost_ms=600000)
            wait_for(lambda: "track_started" in kinds(receiver.events))
            with serve(blobs, *flags) as other, listen(other, "a", types="frame") as feed:
                wait_for(lambda: other.get("/v1/sessions/a/source").json().get("frames_read"))
                other.create("b")
                other.delete("b")
                wait_for(lambda: "session_ended" in kinds(receiver.events))
                assert len(camera.requests) == 1
                problem(other.get("/v1/sessions/a/preview"), 404, "camera_elsewhere")
                with proxy([one.url, other.url], hashing=False) as front:  # each is asked first
                    assert all(front.request("HEAD", "/v1/sessions/a/preview").ok for _ in "12")
                assert set(Counter(event["id"] for event in receiver.events).values()) == {1}

                one.process.kill()
                killed_ms = time.time() * 1000
                other.create("c")
                other.delete("c")
                first = next(event for event in feed if event["time_ms"] > killed_ms + 1000)
                assert (ids(first), len(camera.requests)) == ([1], 2)
                wait_for(lambda: "c" in [event["session"] for event in receiver.events])


def test_a_camera_follows_changes_made_elsewhere(blobs: Program, shared: tuple[str, str]) -> None:
    with mock(mjpeg()) as camera:
        flags = *shared, "--allow-source", f"http://{camera.address}"
        with serve(blobs, *flags) as other, listen(other, types="source") as feed:
            with serve(blobs, *flags) as one:
                one.create("a", source=f"http://{camera.address}/first")
                assert [event["state"] for event in feed.take(2)] == ["connecting", "connected"]
                ok(other.put("a", source=f"http://{camera.address}/second"))
                wait_for(lambda: "/second" in camera.requests[-1])
                assert len(camera.requests) == 2
            done = ok(other.get("/v1/sessions/a"))["frames"]
            wait_for(lambda: ok(other.get("/v1/sessions/a"))["frames"] > done + 1)
            with serve(blobs, *flags) as third:
                wait_for(lambda: third.get("/v1/sessions/a/source").ok)
                third.delete("a")
                wait_for(lambda: other.get("/v1/sessions/a/source").status_code == 404)


def test_a_replica_without_its_store_answers_503_and_comes_back(
    blobs: Program, store: Redis
) -> None:
    with serve(blobs, "--state", store.url, "--log-level=debug") as daemon:
        daemon.create("a")
        first = daemon.track("a", person(), frame=0)
        with listen(daemon, types="track_ended") as feed:
            store.kill()
            told = ""
            for refused in (
                daemon.send("a", person(), frame=1),
                daemon.put("b"),
                daemon.get("/v1/sessions"),
                daemon.get("/v1/events"),
                daemon.get("/readyz"),
            ):
                told += problem(refused, 503, "store_unavailable", "out of reach")["detail"]
            ok(daemon.get("/healthz"))
            ok(daemon.segment(person()))
            told += daemon.get("/v1/info").text + daemon.get("/metrics").text

            store.start()
            wait_for(lambda: daemon.get("/readyz").ok)
            assert daemon.track("a", person(), frame=0) == first
            assert store.ask("SCRIPT FLUSH") == "+OK"
            wait_for(lambda: daemon.send("a", person(), frame=1).ok)

            assert store.ask("DEL visd:reply:default/a:1") == ":1"  # as an eviction would
            problem(daemon.send("a", person(), frame=1), 409, "frame_order", "no longer kept")

            assert store.ask("CONFIG SET maxmemory 1") == "+OK"
            problem(daemon.send("a", person(), frame=2), 503, "store_unavailable", "OOM")
            assert ok(daemon.get("/v1/sessions/a"))["last_frame"] == 1
            assert daemon.delete("a").status_code == 204  # which is how to make room
            assert feed.take(1)[0]["frames"] == 2
            assert store.ask("CONFIG SET maxmemory 0") == "+OK"

            daemon.create("a")
            assert store.ask("FLUSHDB") == "+OK"
            problem(daemon.send("a", person()), 404, "session_not_found")
            assert feed.take(1) == [{"type": "missed", "reason": "restart", "count": None}]
    assert "sesame" not in told + daemon.log()


def test_a_store_that_cannot_be_used_is_named_without_its_password(
    blobs: Program, store: Redis
) -> None:
    here = f"127.0.0.1:{store.port}"
    assert store.ask("SET visd:format 7") == "+OK"
    with reserve_port() as closed:
        for url, cause in [
            (store.url, "format 7"),
            (f"{store.url}/999", "DB index"),
            (f"redis://{here}", "needs a password"),
            (f"redis://:sesame@{here}", "password was refused"),
            (f"valkey://ann:sesame@{here}", "password was refused"),
            (f"redis://:sesame@127.0.0.1:{closed}", f"127.0.0.1:{closed}: Connection refused"),
            (f"redis://sesame@{here}", "must have the form"),
            (f"redis://:{STORE_PASSWORD}@{here}", "percent-encoded"),
            (f"redis://:open/sesame@{here}", "percent-encoded"),
            (f"redis://{here}?password=sesame", "must have the form"),
            (f"redis:/:sesame@{here}", "must have the form"),
            (f"rediss://:sesame@{here}", "cannot use TLS"),
            (f":sesame@{here}", "--state takes"),
        ]:
            error = blobs.run("serve", "--port=0", "--state", url, status=1).stderr
            assert (cause in error, "sesame" in error) == (True, False), error
        assert store.ask(f"REPLICAOF 127.0.0.1 {closed}") == "+OK"
        assert "read only" in blobs.run("serve", "--port=0", "--state", store.url, status=1).stderr
