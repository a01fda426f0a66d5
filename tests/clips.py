"""Small videos of coloured boxes, made and read back by the ffmpeg program."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conftest import Program

Pixels = NDArray[np.uint8]
Result = dict[str, Any]

WIDTH, HEIGHT = 128, 96
PERSON, CAR, DOG = (255, 0, 0), (0, 255, 0), (0, 0, 255)
LOSSLESS = ("-c:v", "libx264rgb", "-qp", "0")
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p")


def picture(
    *boxes: tuple[Sequence[int], Sequence[int]], width: int = WIDTH, height: int = HEIGHT
) -> Pixels:
    """Each box is a colour and (x, y, width, height), on grey."""
    pixels = np.full((height, width, 3), 64, np.uint8)
    for colour, (x, y, w, h) in boxes:
        pixels[y : y + h, x : x + w] = colour
    return pixels


def walker_box(frame: int) -> list[int]:
    return [8 + 2 * (frame % 40), 40, 24, 40]


def walk(count: int) -> list[Pixels]:
    return [picture((PERSON, walker_box(frame))) for frame in range(count)]


def ffmpeg(*arguments: object, feed: bytes = b"") -> bytes:
    """Runs ffmpeg, which must have nothing to complain of."""
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    done = subprocess.run(command, input=feed, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def encode(path: Path, frames: Sequence[Pixels], *options: object, fps: int = 10) -> Path:
    """Writes the frames, with no loss unless the options name a codec."""
    height, width, _ = frames[0].shape
    source = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", fps)
    codec = () if "-c:v" in options else LOSSLESS
    ffmpeg(*source, "-i", "-", *options, *codec, f"file:{path}", feed=np.stack(frames).tobytes())
    return path


def probe(path: Path, entries: str) -> Any:
    command = ["ffprobe", "-v", "error", "-select_streams", "v:0", "-show_entries", entries]
    return json.loads(subprocess.check_output([*command, "-of", "json", f"file:{path}"]))


def decode(path: Path) -> Pixels:
    """Every frame, as frames x height x width x 3."""
    exact = ("-vsync", "passthrough", "-sws_flags", "accurate_rnd+full_chroma_int")
    ticks = ("-enc_time_base", "1:90000")
    files = ("-f", "image2pipe", "-c:v", "ppm", "-pix_fmt", "rgb24")  # each states its size
    data = ffmpeg("-i", f"file:{path}", *exact, *ticks, *files, "-")
    width, height = map(int, data.split(maxsplit=3)[1:3])
    head = len(f"P6 {width} {height} 255 ")
    frames = np.frombuffer(data, np.uint8).reshape(-1, head + height * width * 3)
    return frames[:, head:].reshape(-1, height, width, 3)


def parse_lines(text: str) -> list[Result]:
    return [json.loads(line) for line in text.splitlines()]


def track(program: Program, *arguments: object) -> list[Result]:
    """The results, at the size at which the stand-in engine is exact for these clips."""
    return parse_lines(program.run("track", "--set", f"size={HEIGHT}", *arguments).stdout)


def boxes_of(results: Sequence[Result]) -> list[list[int]]:
    """The box of the one object in each frame."""
    assert all(len(result["instances"]) == 1 for result in results)
    return [result["instances"][0]["box"] for result in results]


def is_near(got: object, wanted: object, tolerance: float) -> bool:
    a, b = np.asarray(got, float), np.asarray(wanted, float)
    return bool(np.abs(a - b).max() <= tolerance)
