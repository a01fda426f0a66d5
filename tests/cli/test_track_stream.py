"""`visd track` on a URL."""

import json
import signal
from pathlib import Path

from clips import boxes_of, decode, is_near, parse_lines, track
from conftest import Program
from mock_cameras import BOX, FPS, PASSWORD, mjpeg, mock, record, reply, rtsp_camera, silence


def test_a_camera_is_followed_until_ctrl_c(blobs: Program, tmp_path: Path) -> None:
    overlay = tmp_path / "overlay.mp4"
    flags = ("--set", "max_fps=20", "--set", "size=96", "--overlay", overlay)
    with rtsp_camera(tmp_path) as camera, blobs.start("track", camera.url, *flags) as process:
        try:
            assert process.stdout and process.stderr
            results = [json.loads(process.stdout.readline()) for _ in range(10)]
            camera.process.kill()
            log = next(line for line in process.stderr if "disconnected" in line)
            process.send_signal(signal.SIGINT)
            results += parse_lines(process.stdout.read())
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert camera.url.replace(PASSWORD, "***") in log
    assert is_near(boxes_of(results), BOX, 2)
    assert results[0]["time_ms"] == 0
    assert len(decode(overlay)) == len(results)


def test_a_stream_that_closes_is_connected_again(blobs: Program) -> None:
    with mock(mjpeg(5)) as camera, blobs.start("track", f"http://{camera.address}") as process:
        try:
            assert process.stdout
            while len(camera.requests) < 3:
                assert json.loads(process.stdout.readline())["instances"]
            process.stdout.close()
            assert process.wait(60) == 1
        finally:
            process.kill()


def test_a_file_on_a_web_server_gives_every_frame(blobs: Program, tmp_path: Path) -> None:
    clip = record(tmp_path, 2)
    with mock(reply("HTTP/1.1 200 OK", body=clip.read_bytes())) as server:
        results = track(blobs, f"http://{server.address}/clip.mkv")
    assert is_near([r["time_ms"] for r in results], range(0, 2000, 1000 // FPS), 0.01)
    assert boxes_of(results) == boxes_of(track(blobs, clip))
    for option in ("max_fps=5", f"source=http://{server.address}"):
        assert "for cameras" in blobs.run("track", clip, "--set", option, status=2).stderr


def test_a_url_that_gives_nothing_fails_without_its_password(blobs: Program) -> None:
    with mock(silence) as camera:
        for scheme in ("rtsp", "http"):
            url = f"{scheme}://me:{PASSWORD}@{camera.address}/?pwd={PASSWORD}"
            log = blobs.run("track", url, "--source-timeout-s", 0.2, status=1).stderr
            assert "no video came for 0.2 s" in log
            assert PASSWORD not in log + blobs.run("track", url, url, status=2).stderr
        log = blobs.run("track", f"ftp://me:{PASSWORD}@{camera.address}", status=1).stderr
        assert "must be rtsp, http or https" in log
        assert PASSWORD not in log
