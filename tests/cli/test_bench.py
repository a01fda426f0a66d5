"""visd bench: what it counts and reports, not how fast anything is."""

import json
import signal
import socket
from pathlib import Path

import pytest
from serving import GREEN, RED, Gate, Json, draw, encode, ok, person, serve, wait_for

from conftest import ROOT, Program


def bench(program: Program, *arguments: object, status: int = 0) -> Json:
    report: Json = json.loads(program.run("bench", "--json", *arguments, status=status).stdout)
    return report


def folder_of(path: Path, *frames: bytes) -> Path:
    path.mkdir()
    for number, frame in enumerate(frames):
        (path / f"{number}.png").write_bytes(frame)
    return path


def test_the_engine_is_timed_on_a_drawn_frame(blobs: Program) -> None:
    call = ("bench", "--width", 200, "--height", 100, "--set", "size=64", "--frames", 3)
    lines = blobs.run(*call, env={"BLOB_ENGINE_DELAY_MS": "20"}).stdout.splitlines()
    report = dict(line.split(maxsplit=1) for line in lines)
    assert report["input"] == "128x64"
    assert float(report["masks_per_frame"]) >= 1
    assert float(report["alone_p50_ms"]) >= 20
    assert 0 < float(report["alone_frames_per_s"]) <= 50
    assert 0 < float(report["batched_frames_per_s"]) <= 50


def test_the_profile_counts_the_real_network(visd: Program, model_folder: Path) -> None:
    call = ("--width", 64, "--height", 32, "--set", "size=32", "--frames", 2, "--threads", 2)
    report = bench(visd, "--model", model_folder, "--precision", "fp32", *call)
    *steps, rest, whole = report["operators"]
    rows = {row["operator"]: row for row in steps}
    stem = rows["fp32 conv 7x7/2 of 3 -> 32x16x64"]
    assert stem["calls"] == 1
    assert stem["gflop"] == pytest.approx(2 * 7 * 7 * 3 * 32 * 16 * 64 / 1e9, abs=1e-6)
    among_queries = rows["fp32 attention over 100 -> 100x1x256"]
    each = 4 * 100 * 100 * 256 / 1e9
    assert among_queries["gflop"] == pytest.approx(among_queries["calls"] * each, abs=1e-6)
    assert [row["ms"] for row in steps] == sorted((row["ms"] for row in steps), reverse=True)
    assert rest["ms"] >= 0
    assert sum(row["time_share"] for row in [*steps, rest]) == pytest.approx(1, abs=0.01)
    share = whole["gflop_per_s"] / report["peak_gflop_per_s"]
    assert whole["peak_share"] == pytest.approx(share, rel=0.1, abs=0.1)


def test_cameras_take_the_inputs_in_turn_and_clean_up(blobs: Program, tmp_path: Path) -> None:
    two = encode(draw((RED, (8, 8, 32, 32)), (GREEN, (64, 8, 32, 32))))
    inputs = folder_of(tmp_path / "a", two, two), folder_of(tmp_path / "b", encode(draw()))
    with serve(blobs) as daemon:
        daemon.create("mine")
        call = ("--url", f"{daemon.url}/", "--set", "size=96", *inputs)
        report = bench(blobs, *call, "--cameras", 4, "--frames", 4)
        assert (report["cameras"], report["frames"], report["masks_per_frame"]) == (4, 4, 1)
        report = bench(blobs, *call, "--in-flight", 3, "--frames", 41, "--set", "classes=dog")
        assert (report["cameras"], report["frames"], report["masks_per_frame"]) == (2, 41, 0)
        assert (report["errors"], report["keyframe_share"], report["threads"]) == (0, 1, 2)
        assert 0 < report["p50_ms"] <= report["p99_ms"]
        assert report["resident_bytes"] > 1 << 20
        assert [each["id"] for each in ok(daemon.get("/v1/sessions"))["sessions"]] == ["mine"]


def test_a_video_is_sent_as_jpegs_for_a_time(blobs: Program) -> None:
    with serve(blobs) as daemon:
        call = ("--url", daemon.url, "--set", "size=32", "--seconds", 0.05)
        assert bench(blobs, ROOT / "examples/demo.mp4", *call)["frames"] >= 1


def test_refused_frames_are_counted_and_named(blobs: Program, tmp_path: Path) -> None:
    clip = folder_of(tmp_path / "clip", person(), person(), b"no picture")
    with serve(blobs) as daemon:
        call = ("--url", daemon.url, "--set", "size=96", "--frames", 8, "--json", clip)
        outcome = blobs.run("bench", *call, status=1)
        report = json.loads(outcome.stdout)
        assert (report["frames"], report["errors"]) == (6, 2)  # 1 2 1 0 1 2 1 0
        assert f"{clip}: the answer was 415" in outcome.stderr
        refused = blobs.run("bench", "--url", daemon.url, "--set", "classes=dgo", status=1)
        assert "dgo" in refused.stderr
        assert ok(daemon.get("/v1/sessions"))["sessions"] == []


def test_an_interrupt_leaves_no_session(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    gate.close()
    with serve(blobs, env=gate.env) as daemon:
        call = ("--url", daemon.url, "--set", "size=32", "--seconds", 86400, "--json")
        with blobs.start("bench", *call) as process:
            try:
                gate.wait_until_holding()
                process.send_signal(signal.SIGINT)
                gate.open()
                wait_for(lambda: process.poll() is not None)
            finally:
                process.kill()
            assert process.returncode == 0
            assert json.loads(process.communicate()[0])["errors"] == 0
        assert ok(daemon.get("/v1/sessions"))["sessions"] == []


def test_wrong_calls_name_their_cause(blobs: Program, tmp_path: Path) -> None:
    assert "--url" in blobs.run("bench", "--cameras", 2, status=2).stderr
    assert "tracker" in blobs.run("bench", "--set", "tracker=iou", status=1).stderr
    assert "missing.mp4" in blobs.run("bench", tmp_path / "missing.mp4", status=1).stderr
    clip = folder_of(tmp_path / "clip", b"no picture")
    assert str(clip) in blobs.run("bench", clip, status=1).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert url in blobs.run("bench", "--url", url, status=1).stderr
