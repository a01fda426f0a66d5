"""Sessions that read a camera themselves."""

import math
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from listening import Feed, listen
from serving import Daemon, Gate, Json, ids, ok, person, problem, read_reply, serve, wait_for

from clips import is_near
from conftest import Program
from mock_cameras import BOX, PASSWORD, bystander, mjpeg, mock, record, reply, rtsp_camera, silence


def source(daemon: Daemon, session: str = "a") -> Json:
    return ok(daemon.get(f"/v1/sessions/{session}/source"))


def until(events: Iterable[Json], state: str) -> Json:
    return next(event for event in events if event.get("state") == state)


def frames(feed: Feed, count: int) -> list[Json]:
    only = (event for event in feed if event["type"] == "frame")
    return [next(only) for _ in range(count)]


def test_an_rtsp_camera_is_tracked_unplugged_and_returned(blobs: Program, tmp_path: Path) -> None:
    with rtsp_camera(tmp_path) as camera:
        flags = ("--allow-source", f"rtsp://{camera.address}", "--source-timeout-s", 2)
        with serve(blobs, *flags, "--log-level", "debug") as daemon, listen(daemon) as feed:
            created = daemon.create("a", source=camera.url, lost_ms=600000)
            shown = created["options"]
            assert shown["source"] == camera.url.replace(PASSWORD, "***")
            assert (shown["mode"], shown["max_fps"], created["expires_at"]) == ("live", 10, None)
            assert until(feed, "connected")["url"] == shown["source"]
            before = frames(feed, 3)
            assert all(is_near(frame["instances"][0]["box"], BOX, 2) for frame in before)
            assert abs(before[-1]["time_ms"] / 1000 - time.time()) < 60
            problem(daemon.send("a", person()), 409, "has_source")
            assert ok(daemon.put("a", **shown))["options"] == shown  # and the password is kept

            camera.process.send_signal(signal.SIGSTOP)
            assert until(feed, "disconnected")["detail"] == "no video came for 2 s"
            camera.process.send_signal(signal.SIGCONT)
            until(feed, "connected")
            after = frames(feed, 1)[0]
            assert (ids(after), after["frame"] > before[-1]["frame"]) == ([1], True)

            daemon.create("b", source=camera.url.replace(PASSWORD, PASSWORD + "x"))
            wait_for(lambda: "password is missing or wrong" in str(source(daemon, "b")))
            for path in ("", "/a", "/b", "/a/source", "/b/source"):
                assert PASSWORD not in str(ok(daemon.get(f"/v1/sessions{path}")))
            assert PASSWORD not in daemon.get("/metrics").text
            assert shown["source"] in daemon.log()
            assert PASSWORD not in daemon.log()


def test_a_camera_that_closes_is_tried_again_ever_more_slowly(blobs: Program) -> None:
    with (
        mock(reply("HTTP/1.1 404 Not Found")) as camera,
        serve(blobs, "--allow-source", f"http://{camera.address}") as daemon,
        listen(daemon, types="source") as feed,
    ):
        daemon.create("a", source=f"http://{camera.address}/video", ttl_s=1)
        assert feed.take(1)[0]["state"] == "connecting"
        failures = feed.take(4)
        camera.answer = mjpeg(5)
        waits = [(event["attempt"], event["retry_in_ms"]) for event in failures]
        assert waits == [(1, 250), (2, 500), (3, 1000), (4, 2000)]
        assert all("404" in event["detail"] for event in failures)
        connected = until(feed, "connected")
        times = [datetime.fromisoformat(e["time"]).timestamp() for e in (failures[0], connected)]
        assert times[1] - times[0] > 2  # so it has outlived its ttl_s, too
        assert until(feed, "disconnected")["detail"] == "the stream ended"
        assert daemon.log().count("404 Not Found") == 1
        wait_for(lambda: ok(daemon.get("/v1/sessions/a"))["frames"] > 0)

        session = ok(daemon.put("a", source=None, ttl_s=1000))
        assert (session["options"]["mode"], bool(session["expires_at"])) == ("ordered", True)
        until(feed, "stopped")
        problem(daemon.get("/v1/sessions/a/source"), 404, "no_source")
        assert ids(daemon.track("a", person(BOX[0])))


def test_half_a_frame_before_a_silence_changes_nothing(blobs: Program) -> None:
    with mock(mjpeg(20, then=silence, fps=math.inf)) as camera:
        flags = ("--allow-source", f"http://{camera.address}", "--source-timeout-s", 2)
        with serve(blobs, *flags) as daemon, listen(daemon, types="source") as feed:
            daemon.create("a", source=f"http://{camera.address}")
            until(feed, "connected")
            event = until(feed, "disconnected")
            assert (event["detail"], event["frames_read"]) == ("no video came for 2 s", 20)


def test_refused_frames_do_not_overtake(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with (
        mock(mjpeg()) as camera,
        serve(blobs, "--allow-source", f"http://{camera.address}", env=gate.env) as daemon,
    ):
        gate.close()
        daemon.create("a", source=f"http://{camera.address}")
        gate.wait_until_holding()
        strays = [daemon.queue("a", person()) for _ in range(4)]
        gate.open()
        for stray in strays:
            with stray:
                problem(read_reply(stray), 409, "has_source")


def test_frames_are_thinned_and_never_queue(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with (
        mock(mjpeg()) as camera,
        serve(blobs, "--allow-source", f"http://{camera.address}", env=gate.env) as daemon,
        listen(daemon, types="frame") as feed,
    ):
        daemon.create("a", source=f"http://{camera.address}", max_fps=5)
        times = [frame["time_ms"] for frame in feed.take(6)]
        assert times[-1] - times[0] >= 4 * 200
        assert all(later > earlier for earlier, later in pairwise(times))

        ok(daemon.put("a", max_fps=1000, keyframes="all"))
        gate.close()
        gate.wait_until_holding()
        held = source(daemon)
        wait_for(lambda: source(daemon)["frames_read"] > held["frames_read"] + 20)
        assert source(daemon)["frames_dropped"] >= held["frames_dropped"] + 19
        gate.open()
        assert len(camera.requests) == 1


def test_an_ordered_camera_loses_no_frame_to_a_slow_engine(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with rtsp_camera(tmp_path) as camera:
        flags = ("--allow-source", f"rtsp://{camera.address}")
        with serve(blobs, *flags, env=gate.env) as daemon:
            gate.close()
            daemon.create("a", source=camera.url, mode="ordered", max_fps=1000)
            wait_for(lambda: source(daemon)["frames_read"] == 3)  # tracked, offered and waiting
            gate.open()
            wait_for(lambda: ok(daemon.get("/v1/sessions/a"))["frames"] > 10)
            assert source(daemon)["frames_dropped"] == 0


def test_a_source_must_be_allowed_and_have_a_place(blobs: Program) -> None:
    with bystander() as elsewhere, mock(silence) as camera:
        allowed = f"http://{camera.address}/live"
        with serve(blobs) as daemon:
            problem(daemon.put("a", source=allowed), 403, "source_not_allowed", "--allow-source")
        with serve(blobs, "--allow-source", allowed, "--max-cameras", 2) as daemon:
            for url in (
                f"http://{elsewhere}/live",
                f"http://{camera.address}@{elsewhere}/live",
                f"rtsp://me:{PASSWORD}@{camera.address}/live",
                f"{allowed}/../admin",
            ):
                refusal = problem(daemon.put("a", source=url), 403, "source_not_allowed")
                assert PASSWORD not in str(refusal)
            for wrong in ("", 7, "clip.mp4", f"tcp://{elsewhere}", f"http://me:{PASSWORD}/@x/"):
                refusal = problem(daemon.put("a", source=wrong), 400, "invalid_option", "source")
                assert PASSWORD not in str(refusal)
            typo = f'{{"source" "rtsp://:{PASSWORD}@c"}}'
            refusal = problem(
                daemon.request("PUT", "/v1/sessions/a", data=typo), 400, "invalid_json"
            )
            assert PASSWORD not in str(refusal)
            problem(daemon.get("/v1/sessions/a"), 404, "session_not_found")
            assert camera.requests == []

            puts = [daemon.pool.submit(daemon.put, name, source=allowed) for name in "abcdef"]
            assert sorted(put.result().status_code for put in puts) == [201] * 2 + [503] * 4
            problem(daemon.put("g", source=allowed), 503, "too_many_cameras", "--max-cameras")
            first = ok(daemon.get("/v1/sessions"))["sessions"][0]["id"]
            ok(daemon.put(first, source=f"{allowed}/2"))
            wait_for(lambda: "/live/2" in str(camera.requests))
            assert daemon.delete(first).status_code == 204
            wait_for(lambda: daemon.put("g", source=allowed).ok)
    for prefix in ("10.0.0.7", "rtsp://", f"rtsp://me:{PASSWORD}@cam"):
        assert PASSWORD not in blobs.run("serve", "--allow-source", prefix, status=2).stderr


def test_a_source_leads_nowhere_else(blobs: Program, tmp_path: Path) -> None:
    clip = record(tmp_path, 1)
    with bystander() as elsewhere, mock(silence) as camera:
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        documents = {
            "a.m3u8": hls.format(f"http://{elsewhere}/a.ts"),
            "b.m3u8": hls.format(f"file://{clip}"),
            "a.ffconcat": f"ffconcat version 1.0\nfile 'http://{elsewhere}/a.ts'\n",
        }
        answers = {
            f"http://{camera.address}/{name}": reply("HTTP/1.1 200 OK", body=text.encode())
            for name, text in documents.items()
        }
        for scheme, version in (("http", "HTTP/1.1"), ("rtsp", "RTSP/1.0")):
            targets = [f"{other}://{elsewhere}/" for other in ("http", "rtsp", "tcp")]
            for n, target in enumerate([*targets, f"{scheme}://{camera.address}/admin"]):
                moved = reply(f"{version} 302 Found", f"Location: {target}")
                answers[f"{scheme}://{camera.address}/{scheme}{n}"] = moved

        def answer(connection: socket.socket, request: str) -> None:
            path = request.split()[1]
            next(a for url, a in answers.items() if url.endswith(path))(connection, request)

        camera.answer = answer
        prefixes = f"http://{camera.address} rtsp://{camera.address}"
        env = {"VISD_ALLOW_SOURCE": prefixes, "http_proxy": f"http://{elsewhere}"}
        with serve(blobs, env=env) as daemon, listen(daemon, types="source") as feed:
            for n, url in enumerate(answers):
                daemon.create(str(n), source=url)
                own = (event for event in feed if event["session"] == str(n))
                event = until(own, "disconnected")
                assert "not followed" in event["detail"], url
                assert event["frames_read"] == 0
        assert "/admin" not in str(camera.requests)


def test_https_needs_a_trusted_certificate(blobs: Program, tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command = ["openssl", *request.split(), "-keyout", str(key), "-out", str(certificate)]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with mock(reply("HTTP/1.1 200 OK", body=record(tmp_path, 1).read_bytes()), context) as camera:
        url = f"https://{camera.address.replace('127.0.0.1', 'localhost')}/"
        assert "certificate" in blobs.run("track", url, status=1).stderr
        assert camera.requests == []
        assert blobs.run("track", url, env={"SSL_CERT_FILE": str(certificate)}).stdout


def test_a_camera_starts_again_with_the_daemon_if_it_may(blobs: Program, tmp_path: Path) -> None:
    with mock(mjpeg()) as camera:
        state, allow = ("--state", tmp_path), ("--allow-source", f"http://{camera.address}")
        with serve(blobs, *state, *allow) as daemon:
            for name in "ab":
                daemon.create(name, source=f"http://me:{PASSWORD}@{camera.address}/{name}")
            wait_for(
                lambda: source(daemon, "a")["frames_read"] and source(daemon, "b")["frames_read"]
            )

        with serve(blobs, *state) as daemon:
            wait_for(lambda: daemon.get("/v1/sessions/b/source").ok)
            assert [source(daemon, name)["state"] for name in "ab"] == ["forbidden"] * 2
            assert 'session "a" has no camera' in daemon.log()
            ok(daemon.put("a", max_fps=20))
            done = ok(daemon.get("/v1/sessions/a"))["frames"]
        assert len(camera.requests) == 2

        with serve(blobs, *state, *allow, "--max-cameras", 1) as daemon:
            wait_for(lambda: ok(daemon.get("/v1/sessions/a"))["frames"] > done)
            wait_for(lambda: "--max-cameras" in daemon.get("/v1/sessions/b/source").text)
        assert len(camera.requests) == 3
