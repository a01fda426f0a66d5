"""Videos that are uploaded, and their results as they come."""

import json
import os
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
import requests
from serving import (
    YELLOW,
    Daemon,
    Gate,
    Json,
    head,
    ok,
    person,
    problem,
    read_reply,
    serve,
    untimed,
    wait_for,
)

import clips
from conftest import Program

ROUTE = "/v1/sessions/door/video"
FRAMES = 60


@pytest.fixture(scope="module")
def clip(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its index is at the end, so it cannot be read as it arrives."""
    return clips.encode(tmp_path_factory.mktemp("clip") / "walk.mp4", clips.walk(FRAMES))


def upload(daemon: Daemon, body: object, **parameters: object) -> requests.Response:
    return daemon.request("POST", ROUTE, data=body, params=parameters)


def lines_of(response: requests.Response) -> list[Json]:
    assert response.status_code == 200, response.text
    assert response.headers["Content-Type"] == "application/x-ndjson"
    assert response.content.endswith(b"\n")
    return [json.loads(line) for line in response.content.splitlines()]


def begin(daemon: Daemon, body: bytes, missing: int = 0) -> socket.socket:
    request = head("POST", ROUTE, f"Content-Length: {len(body)}") + body
    return daemon.connect(request[: len(request) - missing])


def frames_done(daemon: Daemon) -> int:
    return int(ok(daemon.get("/v1/sessions/door"))["frames"])


def spools(daemon: Daemon) -> list[str]:
    links = []
    for descriptor in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        try:
            links.append(str(descriptor.readlink()))
        except OSError:
            continue
    return [link for link in links if "/visd-" in link and link.endswith("(deleted)")]


def test_results_are_those_of_visd_track(blobs: Program, clip: Path) -> None:
    wanted = [untimed(result) for result in clips.track(blobs, clip)]
    with serve(blobs, "--max-waiting", 1) as daemon:
        daemon.create("door")
        response = upload(daemon, clip.read_bytes())
        *results, last = lines_of(response)
        assert [untimed(result) for result in results] == wanted
        assert last == {"done": True, "frames": FRAMES}
        assert response.headers["Visd-Estimated-Frames"] == str(FRAMES)

        # A second video goes on from the first, and a live session skips none of it.
        ok(daemon.put("door", mode="live"))
        *results, last = lines_of(upload(daemon, clip.read_bytes()))
        assert [result["frame"] for result in results] == list(range(FRAMES, 2 * FRAMES))
        assert clips.boxes_of(results) == clips.boxes_of(wanted)
        first = lines_of(upload(daemon, clip.read_bytes(), restart="again"))[0]
        assert (first["frame"], len(first["started"])) == (0, 1)
        wait_for(lambda: not spools(daemon))


def test_a_container_is_known_by_its_bytes(blobs: Program, tmp_path: Path) -> None:
    codecs = dict.fromkeys(("mkv", "ts", "avi", "flv", "nut", "h264"), "libx264")
    with serve(blobs) as daemon:
        daemon.create("door")
        for kind, codec in {**codecs, "gif": "gif", "mjpeg": "mjpeg"}.items():
            body = clips.encode(tmp_path / f"a.{kind}", clips.walk(8), "-c:v", codec).read_bytes()
            assert lines_of(upload(daemon, body))[-1] == {"done": True, "frames": 8}, kind


def test_a_video_larger_than_memory_comes_in_chunks(blobs: Program, tmp_path: Path) -> None:
    raw = ("-c:v", "rawvideo", "-pix_fmt", "bgr24")
    body = clips.encode(tmp_path / "raw.avi", clips.walk(200), *raw).read_bytes()
    assert len(body) > 6 << 20

    def chunks() -> Iterator[bytes]:
        return (body[start : start + 9973] for start in range(0, len(body), 9973))

    with serve(blobs, "--max-flight-bytes", "4MiB", env={"TMPDIR": str(tmp_path)}) as daemon:
        for sent in (body, chunks()):
            daemon.create("door")
            results = lines_of(upload(daemon, sent))[:-1]
            assert clips.boxes_of(results) == [clips.walker_box(frame) for frame in range(200)]
            daemon.delete("door")
    assert [path.name for path in tmp_path.iterdir()] == ["raw.avi"]


def test_reading_ahead_leaves_room_in_flight(blobs: Program, tmp_path: Path) -> None:
    large = ("-vf", "scale=640:480", *clips.H264)  # 0.9 MiB a frame
    body = clips.encode(tmp_path / "a.mp4", clips.walk(12), *large).read_bytes()
    with serve(blobs, "--max-flight-bytes", "4MiB", env={"BLOB_ENGINE_DELAY_MS": "30"}) as daemon:
        daemon.create("door")
        assert lines_of(upload(daemon, body))[-1] == {"done": True, "frames": 12}


def test_a_damaged_video_gives_its_frames_and_an_error(blobs: Program, tmp_path: Path) -> None:
    path = clips.encode(tmp_path / "a.mp4", clips.walk(FRAMES), "-g", 1, "-movflags", "faststart")
    body = path.read_bytes()
    with serve(blobs) as daemon:
        daemon.create("door")
        *results, last = lines_of(upload(daemon, body[: len(body) * 2 // 3]))
        assert 10 < len(results) == last["frames"] == frames_done(daemon) < FRAMES
        assert (last["status"], last["code"], "done" in last) == (400, "invalid_video", False)
        assert "cut short" in last["detail"]
        daemon.track("door", person())


def test_a_playlist_opens_nothing(blobs: Program, tmp_path: Path) -> None:
    part = clips.encode(tmp_path / "part.ts", clips.walk(4), *clips.H264)
    with (
        socket.create_server(("127.0.0.1", 0)) as mock,
        serve(blobs, env={"TMPDIR": str(tmp_path)}) as daemon,
    ):
        daemon.create("door")
        url = f"http://127.0.0.1:{mock.getsockname()[1]}/part.ts"
        for name in (part.name, os.path.relpath(part), part, f"file:{part}", url):
            for playlist in (
                f"ffconcat version 1.0\nfile '{name}'\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{name}\n#EXT-X-ENDLIST\n",
            ):
                problem(upload(daemon, playlist.encode()), 400, "invalid_video", "not a video")
        mock.setblocking(False)
        with pytest.raises(BlockingIOError):
            mock.accept()
        assert frames_done(daemon) == 0


def test_refusals(blobs: Program, clip: Path, tmp_path: Path) -> None:
    body = clip.read_bytes()
    with serve(blobs, "--max-video-bytes", "2MiB", "--max-videos", 1) as daemon:
        problem(upload(daemon, body), 404, "session_not_found")
        asking = head("POST", ROUTE, "Content-Length: 9", "Expect: 100-continue")
        problem(daemon.exchange(asking), 404, "session_not_found")
        daemon.create("door")
        problem(upload(daemon, b""), 400, "invalid_video", "empty")
        problem(upload(daemon, b"no video"), 400, "invalid_video")
        problem(upload(daemon, body, size=96), 400, "invalid_parameter", "size")
        problem(upload(daemon, body, restart=""), 400, "invalid_parameter", "restart")
        problem(daemon.request("POST", ROUTE, files={"a": body}), 415, "unsupported_format", "form")
        for large in (bytes(3 << 20), iter([bytes(1 << 20)] * 3)):
            problem(upload(daemon, large), 413, "too_large", "--max-video-bytes")
        with daemon.connect(asking) as admitted:
            assert admitted.recv(100).startswith(b"HTTP/1.1 100")
            problem(upload(daemon, body), 503, "too_many_videos", "--max-videos")
        wait_for(lambda: upload(daemon, body).ok)
    with serve(blobs, env={"TMPDIR": str(tmp_path / "missing")}) as daemon:
        daemon.create("door")
        for sent in (body, bytes(3 << 20)):
            problem(upload(daemon, sent), 503, "spool_failed", "TMPDIR")


def test_an_upload_that_stalls_changes_nothing(blobs: Program, clip: Path) -> None:
    with serve(blobs, "--idle-timeout-s", 1) as daemon:
        daemon.create("door")
        with begin(daemon, clip.read_bytes() + bytes(3 << 20), missing=100) as stalled:
            assert daemon.track("door", person())["frame"] == 0  # and locks nothing
            assert stalled.recv(1) == b""
        wait_for(lambda: not spools(daemon))
        assert lines_of(upload(daemon, clip.read_bytes()))[0]["frame"] == 1


def test_other_writers_wait_and_leaving_stops_it(
    blobs: Program, clip: Path, tmp_path: Path
) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("door")
        gate.close()
        with begin(daemon, clip.read_bytes()) as connection:
            assert connection.recv(1 << 16).startswith(b"HTTP/1.1 200")
            gate.wait_until_holding()
            for refused in (
                daemon.send("door", person()),
                daemon.put("door", fps=5),
                daemon.delete("door"),
                upload(daemon, clip.read_bytes()),
            ):
                problem(refused, 409, "session_busy")
            daemon.create("other")
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(1 << 16):  # until the daemon has noticed
                pass
        gate.open()
        wait_for(lambda: daemon.put("door").ok)
        assert frames_done(daemon) < FRAMES / 4
        wait_for(lambda: not spools(daemon))


def chessboards(folder: Path) -> bytes:
    board = (np.indices((96, 128)).sum(axis=0) % 2)[..., None] * np.array(YELLOW)
    return clips.encode(folder / "a.mkv", [board.astype(np.uint8)] * 16).read_bytes()


def test_a_video_that_waits_for_its_reader_is_not_idle(blobs: Program, tmp_path: Path) -> None:
    body = chessboards(tmp_path)
    with serve(blobs, env={"BLOB_ENGINE_BATCH": "1"}) as daemon:
        daemon.create("door", mask="polygon", ttl_s=3)
        with begin(daemon, body) as connection:
            wait_for(lambda: frames_done(daemon) >= 4)
            daemon.create("clock", ttl_s=4)
            wait_for(lambda: daemon.get("/v1/sessions/clock").status_code == 410)
            assert lines_of(read_reply(connection))[-1] == {"done": True, "frames": 16}
        wait_for(lambda: daemon.get("/v1/sessions/door").status_code == 410)


@pytest.mark.parametrize("stopping", [False, True])
def test_a_slow_reader_holds_its_video_back(blobs: Program, tmp_path: Path, stopping: bool) -> None:
    body = chessboards(tmp_path)
    with serve(blobs, env={"BLOB_ENGINE_BATCH": "1"}) as daemon:
        daemon.create("door", mask="polygon")  # hundreds of kilobytes a frame
        daemon.create("other")
        with begin(daemon, body) as connection:
            wait_for(lambda: frames_done(daemon) >= 4)
            for _ in range(20):  # the sessions take turns, so a video that ran on would be over
                daemon.track("other", person())
            assert frames_done(daemon) < 16
            if stopping:
                daemon.process.send_signal(signal.SIGTERM)
                wait_for(lambda: "stopping" in daemon.log())
            *results, last = lines_of(read_reply(connection))
    assert [result["frame"] for result in results] == list(range(last["frames"]))
    assert last.get("code") == "draining" if stopping else last == {"done": True, "frames": 16}


def test_stopping_in_the_middle_of_an_upload(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("door")
        with daemon.connect(head("POST", ROUTE, f"Content-Length: {1 << 30}")) as connection:
            connection.sendall(bytes(8 << 20))
            daemon.process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                for _ in range(1000):
                    connection.sendall(bytes(1 << 20))


def test_a_refused_frame_is_the_last_that_the_session_sees(blobs: Program, tmp_path: Path) -> None:
    frames = clips.walk(12)
    frames[3][:4, :4] = 255, 0, 255  # which the stand-in engine fails on
    with serve(blobs) as daemon:
        daemon.create("door")
        *results, last = lines_of(
            upload(daemon, clips.encode(tmp_path / "walk.mp4", frames).read_bytes())
        )
        assert (len(results), last["frames"], last["code"]) == (3, 3, "engine_failed")
        assert daemon.track("door", person())["frame"] == 3
