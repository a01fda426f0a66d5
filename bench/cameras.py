"""A soak: RTSP cameras on loopback, of which one is unplugged half way and comes back.

Prints each camera's share and each period's latency and memory, and fails if any is off.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path

from programs import ROOT, Daemon, serve

PERIODS = 10  # the first is a warm-up, and is not judged
LEAST_SHARE = 0.9  # of the busiest camera's frames
LATENCY_FACTOR, LATENCY_SLACK_MS = 1.25, 50
MEMORY_FACTOR = 1.05


@dataclass(frozen=True)
class Frame:
    session: str
    done_s: float  # UTC
    latency_ms: float  # from the camera's clock to the result


@dataclass
class Record:
    frames: list[Frame] = field(default_factory=list)
    states: list[tuple[str, str, float]] = field(default_factory=list)
    memory: list[tuple[float, int]] = field(default_factory=list)
    missed: int = 0


def prepare_clip(video: Path, seconds: float, folder: Path) -> Path:
    """Encodes the video once as a camera would, and repeats it without encoding."""
    once, clip = folder / "once.mkv", folder / "clip.mkv"
    ffmpeg = ["ffmpeg", "-v", "error"]
    h264 = "-t 10 -an -r 25 -c:v libx264 -preset veryfast -pix_fmt yuv420p -bf 0 -g 25"
    subprocess.run([*ffmpeg, "-i", str(video), *h264.split(), str(once)], check=True)
    repeated = ["-stream_loop", "-1", "-i", str(once), "-t", str(seconds), "-c", "copy"]
    subprocess.run([*ffmpeg, *repeated, str(clip)], check=True)
    return clip


@contextmanager
def rtsp_server(clip: Path) -> Iterator[tuple["subprocess.Popen[str]", str]]:
    command = [sys.executable, str(ROOT / "tests/rtsp_server.py"), str(clip)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process, f"rtsp://127.0.0.1:{int(process.stdout.readline())}/cam"
        finally:
            process.kill()


def listen(daemon: Daemon, record: Record) -> None:
    connection = HTTPConnection(daemon.url.removeprefix("http://"))
    connection.request("GET", "/v1/events?types=frame,source")
    for line in connection.getresponse():
        if not line.startswith(b"data:"):
            continue
        event = json.loads(line.removeprefix(b"data:"))
        if event["type"] == "missed":
            record.missed += 1
            continue
        session, done_s = event["session"], datetime.fromisoformat(event["time"]).timestamp()
        if event["type"] == "frame":
            record.frames.append(Frame(session, done_s, done_s * 1000 - event["time_ms"]))
        else:
            record.states.append((session, event["state"], done_s))


def watch_until(end_s: float, daemon: Daemon, record: Record) -> None:
    while (now_s := time.time()) < end_s:
        record.memory.append((now_s, daemon.ask("GET", "/v1/info")["resident_bytes"]))
        time.sleep(min(0.5, end_s - now_s))


def judge_shares(names: list[str], frames: list[Frame], seconds: float) -> bool:
    counts = [sum(frame.session == name for frame in frames) for name in names]
    print("\n| camera | frames while all were plugged in | a second |\n|---|---|---|")
    for name, count in zip(names, counts, strict=True):
        print(f"| {name} | {count} | {count / seconds:.2f} |")
    return min(counts) > 0 and min(counts) + 2 >= LEAST_SHARE * max(counts)


def judge_periods(record: Record, start_s: float, period_s: float) -> dict[str, bool]:
    print(
        "\n| from, s | frames a second | median latency, ms | worst | MiB |\n|---|---|---|---|---|"
    )
    medians, sizes = [], []
    for period in range(PERIODS):
        low, high = start_s + period * period_s, start_s + (period + 1) * period_s
        latencies = [frame.latency_ms for frame in record.frames if low <= frame.done_s < high]
        medians.append(statistics.median(latencies or [float("inf")]))
        sizes.append(statistics.median(size for at, size in record.memory if low <= at < high))
        print(
            f"| {low - start_s:.0f} | {len(latencies) / period_s:.1f} | {medians[-1]:.0f} "
            f"| {max(latencies, default=0):.0f} | {sizes[-1] / 2**20:.1f} |"
        )
    early, late = statistics.median(medians[1:4]), statistics.median(medians[-3:])
    return {
        "latency does not creep": late <= early * LATENCY_FACTOR + LATENCY_SLACK_MS,
        "memory is level": sizes[-1] <= max(sizes[1:3]) * MEMORY_FACTOR,
    }


def soak(options: argparse.Namespace, stack: ExitStack) -> dict[str, bool]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    clip = prepare_clip(options.video, options.seconds + 120, folder)
    _, url = stack.enter_context(rtsp_server(clip))
    unplugged, unplugged_url = stack.enter_context(rtsp_server(clip))
    names = [f"camera{n + 1}" for n in range(options.cameras)]
    cameras = {name: {"source": url if n else unplugged_url} for n, name in enumerate(names)}
    (folder / "cameras.json").write_text(json.dumps(cameras))
    outage_s = min(30, options.seconds / 6)
    flags = (f"--cameras={folder}/cameras.json", f"--source-timeout-s={outage_s / 3}")
    daemon = stack.enter_context(serve(options.precision, folder / "state", *flags))

    record, start_s, period_s = Record(), time.time(), options.seconds / PERIODS
    threading.Thread(target=listen, args=(daemon, record), daemon=True).start()
    gone_s = start_s + 4 * period_s
    watch_until(gone_s, daemon, record)
    unplugged.send_signal(signal.SIGSTOP)  # its sockets stay open, as behind a pulled cable
    watch_until(gone_s + outage_s, daemon, record)
    unplugged.send_signal(signal.SIGCONT)
    watch_until(start_s + options.seconds, daemon, record)
    end_s = time.time()

    info = daemon.ask("GET", "/v1/info")
    print(f"{options.seconds:g} s in {info['precision']} on {info['threads']} threads")
    changes = [(name, state, at) for name, state, at in record.states if gone_s < at < end_s]
    for name, state, at in changes:
        print(f"{at - start_s:6.1f} s: {name} is {state}")
    back_s = min((at for _, state, at in changes if state == "connected"), default=end_s)
    steady = [
        f
        for f in record.frames
        if start_s + period_s <= f.done_s < gone_s or back_s <= f.done_s < end_s
    ]
    lost = {name for name, state, _ in record.states if state == "disconnected"}
    return {
        "only the unplugged camera was lost, and it came back": lost == {names[0]}
        and back_s < end_s,
        "shares are fair": judge_shares(names, steady, 3 * period_s + end_s - back_s),
        **judge_periods(record, start_s, period_s),
        "no event was missed": record.missed == 0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="at least 10 (default: 600)")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--video", type=Path, default=ROOT / "examples/demo.mp4")
    parser.add_argument("--precision", default="auto")
    with ExitStack() as stack:
        verdicts = soak(parser.parse_args(), stack)
    print()
    for claim, holds in verdicts.items():
        print(f"{'ok' if holds else 'FAILED'}: {claim}")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
