"""What users wait for, away from the usual frame: other sizes, formats, loads and commands."""

import argparse
import io
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

from programs import ROOT, Daemon, run_visd, serve

REPEATS = 7
IDLE_SESSIONS = 10_000
FRAMES = [  # size, format, mask
    ((854, 480), "JPEG", "rle"),
    ((854, 480), "JPEG", "polygon"),
    ((854, 480), "PNG", "rle"),
    ((160, 120), "JPEG", "rle"),
    ((3840, 2160), "JPEG", "rle"),
    ((3840, 2160), "JPEG", "polygon"),
    ((3840, 2160), "PNG", "rle"),
]


def time_ms(action: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def sender(
    daemon: Daemon, picture: Image.Image, size: tuple[int, int], kind: str, mask: str
) -> Callable[[], object]:
    """Posts one frame to a session of its own, in which every frame is a key frame."""
    options = json.dumps({"keyframes": "all", "mask": mask}).encode()
    session = daemon.ask("POST", "/v1/sessions", options)["id"]
    file = io.BytesIO()
    picture.resize(size).save(file, kind, quality=90)
    return partial(daemon.ask, "POST", f"/v1/sessions/{session}/frames", file.getvalue())


def show(what: str, figure: str) -> None:
    print(f"| {what} | {figure} |", flush=True)


def time_daemon(daemon: Daemon, picture: Image.Image, video: Path) -> None:
    for size, kind, mask in FRAMES:
        taken_ms = time_ms(sender(daemon, picture, size, kind, mask), REPEATS)
        show(f"a key frame: {size[0]}x{size[1]} {kind}, `{mask}`", f"{taken_ms:.0f} ms")
    send = sender(daemon, picture, (480, 854), "JPEG", "rle")
    show("a first frame of a new size", f"{time_ms(send) - time_ms(send, REPEATS):.0f} ms more")

    for cameras in (1, 64):
        load = ["--url", daemon.url, "--cameras", cameras, "--seconds", 4, "--set=keyframes=all"]
        report = json.loads(run_visd("bench", video, *load, "--json"))
        rate, memory = report["frames_per_s"], report["resident_bytes"] / 2**20
        show(f"busy sessions: {cameras}", f"{rate:.1f} key frames a second, in {memory:.0f} MiB")

    for number in range(IDLE_SESSIONS):
        daemon.ask("PUT", f"/v1/sessions/idle-{number}")
    taken_ms = time_ms(sender(daemon, picture, *FRAMES[0]), REPEATS)
    show(f"the first row, beside {IDLE_SESSIONS:,} idle sessions", f"{taken_ms:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path, default=ROOT / "examples/demo.mp4")
    video = parser.parse_args().video
    first_frame = ["ffmpeg", "-v", "error", "-i", video, "-frames:v", "1", "-f", "apng", "-"]
    picture = Image.open(io.BytesIO(subprocess.check_output(first_frame))).convert("RGB")

    with tempfile.TemporaryDirectory() as folder:
        with serve("auto", folder, f"--max-sessions={2 * IDLE_SESSIONS}") as daemon:
            time_daemon(daemon, picture, video)
        track = partial(run_visd, "track", video, "--log-level=warning")
        show("`visd track`, from start to exit", f"{time_ms(track) / 1e3:.2f} s")
        overlay = partial(track, "--overlay", Path(folder, "overlay.mp4"))
        show("the same with `--overlay`", f"{time_ms(overlay) / 1e3:.2f} s")


if __name__ == "__main__":
    main()
