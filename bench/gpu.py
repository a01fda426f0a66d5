"""What a GPU serves over HTTP, and with --ceiling what the host's cores could feed it."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from PIL import Image

from programs import ROOT, Daemon, Json, RefusedError, run_visd, serve

SESSIONS = 32
PEER_PATIENCE_S = 200  # most of it is compiling


def feed(daemon: Daemon, frame: Path, cameras: int, seconds: float) -> Json:
    """Many cameras have two frames on their way, so that a batch is ready when one ends."""
    flags = ["--cameras", cameras, "--in-flight", min(cameras, 2), "--seconds", seconds]
    flags += ["--set", "keyframes=all", "--json"]
    report: Json = json.loads(run_visd("bench", frame, "--url", daemon.url, *flags))
    return report


def cpu_seconds(daemon: Daemon) -> float:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{daemon.url}/metrics") as response:
        return float(re.findall(rb"(?m)^process_cpu_seconds_total (\S+)", response.read())[0])


def measure_ceiling(frame: Path, folder: Path, seconds: float) -> None:
    """By the daemon's own CPU time, so the client and other load count for little."""
    print("| objects | state | CPU ms a frame | frames/s for each core |\n|---|---|---|---|")
    for objects, state in ((0, "memory"), (10, "memory"), (10, "disk"), (30, "disk")):
        os.environ["NULL_ENGINE_OBJECTS"] = str(objects)
        place = "memory" if state == "memory" else folder / f"state-{objects}"
        with serve("auto", place, f"--model={folder}") as daemon:
            before = cpu_seconds(daemon)
            report = feed(daemon, frame, SESSIONS, seconds)
            frames = report["frames"] + SESSIONS  # each camera's first is untimed
            ms = 1e3 * (cpu_seconds(daemon) - before) / frames
        print(f"| {report['masks_per_frame']:.0f} | {state} | {ms:.2f} | {1e3 / ms:.0f} |")


def time_torch(python: str, picture: Image.Image, folder: Path, seconds: float) -> float | None:
    picture.resize((864, 480)).save(folder / "input.png")
    call = [python, f"{ROOT}/bench/peers.py", "torch.compile", "fp16", "latency"]
    call += [run_visd("pull").strip(), f"{folder}/input.png", "1"]
    try:
        done = subprocess.run(
            call, input=f"{seconds}\n", stdout=subprocess.PIPE, text=True, timeout=PEER_PATIENCE_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        print(error, file=sys.stderr)
        return None
    answers = done.stdout.split()
    return float(answers[1]) if done.returncode == 0 and answers[0] == "true" else None


def measure_gpu(frame: Path, folder: Path, seconds: float, python: str) -> None:
    with serve(
        "auto", folder / "state", f"--device={os.environ.get('VISD_DEVICE', 'cuda')}"
    ) as daemon:
        many, alone = (feed(daemon, frame, cameras, seconds) for cameras in (SESSIONS, 1))
    print(f"{many['device']}, {many['precision']}, {many['threads']} threads, ", end="")
    print(f"ready in {daemon.ready_s:.1f} s, {many['masks_per_frame']} masks a frame")
    print(f"{SESSIONS} sessions: {many['frames_per_s']:.0f} frames/s, p99 {many['p99_ms']:.1f} ms")
    print(f"a lone frame over HTTP: p50 {alone['p50_ms']:.2f} ms, p99 {alone['p99_ms']:.2f} ms")
    if peer_ms := time_torch(python, Image.open(frame), folder, seconds):
        print(f"torch.compile in fp16, the base alone: {peer_ms:.2f} ms, ", end="")
        print(f"{peer_ms / alone['p50_ms']:.2f} times a lone frame")
    else:
        print(f"torch.compile: not measured; {python} needs PyTorch for CUDA and transformers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ceiling", action="store_true", help="VISD must name build/visd-null")
    parser.add_argument("--seconds", type=float, default=10, help="of each timing")
    parser.add_argument("--python", default="python3", help="that has PyTorch and transformers")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame = folder / "frame.jpg"
        Image.open(ROOT / "examples/frame.jpg").resize((854, 480)).save(frame, quality=90)
        try:
            if arguments.ceiling:
                measure_ceiling(frame, folder, arguments.seconds)
            else:
                measure_gpu(frame, folder, arguments.seconds, arguments.python)
        except RefusedError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
