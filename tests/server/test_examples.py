"""The programs in examples/, as their users run them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from serving import RED, draw, encode, ids, ok, person, serve

from conftest import ROOT, Program


def run(program: Program, name: str, *arguments: object) -> str:
    command = [*([sys.executable] if name.endswith(".py") else []), ROOT / "examples" / name]
    done = subprocess.run(
        list(map(str, [*command, *arguments])), env=program.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_curl_and_triton(blobs: Program, tmp_path: Path) -> None:
    frames = [tmp_path / f"frame {i}.png" for i in range(3)]
    for i, path in enumerate(frames):
        path.write_bytes(person(16 + 4 * i))
    with serve(blobs) as daemon:
        results = list(map(json.loads, run(blobs, "curl.sh", daemon.url, *frames).splitlines()))
        assert [ids(result) for result in results] == [[1]] * 3
        lines = run(blobs, "triton.py", daemon.url.removeprefix("http://"), *frames).splitlines()
        assert lines == [
            " ".join(map(str, [i, 1, "person", *result["instances"][0]["box"]]))
            for i, result in enumerate(results)
        ]
        assert ok(daemon.get("/v1/sessions"))["sessions"] == []


def test_supervision(blobs: Program, tmp_path: Path) -> None:
    source, target = tmp_path / "in.mkv", tmp_path / "out.mp4"
    frames = encode(draw()) + encode(draw((RED, (32, 32, 64, 56)))) * 2
    ffmpeg = ["ffmpeg", "-v", "error", "-i"]
    subprocess.run([*ffmpeg, "-", "-c:v", "ffv1", str(source)], input=frames, check=True)
    with serve(blobs) as daemon:
        assert run(blobs, "annotate.py", daemon.url, source, target) == "{'person': 1}\n"
    raw = subprocess.check_output(
        [*ffmpeg, str(target), "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    )
    drawn = np.frombuffer(raw, np.uint8).reshape(3, 96, 128, 3)
    assert drawn[0].max() < 16
    assert np.abs(drawn[2, 84, 40].astype(int) - RED).max() > 24  # the mask's tint
