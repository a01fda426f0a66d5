"""Does the daemon stay level? It gets the same amount of work round after round. In the second
half its memory, descriptors and store may hardly rise, and at the end it must answer as quickly
as a new one. Set VISD=build/visd-blobs for the stand-in engine."""

import argparse
import io
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from PIL import Image, ImageOps

from programs import ROOT, Daemon, serve

LIFE_FRAMES = 5  # of an object
PAUSE_MS = 3000  # between two objects: more than `lost_ms`, so that each gets a track of its own
SMALL_SIZES, LARGE_SIZES = (32, 32, 32, 64), (160, 1280)

# How far each figure may rise: a share of itself, or an amount if that is more.
TOLERANCES = {"memory, MiB": (0.05, 4), "descriptors": (0, 1), "store, MiB": (0.05, 4)}
MAX_SLOWDOWN = 1.2


def draw(width: int, height: int, kind: str, mirrored: bool = False) -> bytes:
    """A grey person for the real model, and a red square for the stand-in."""
    person = Image.open(ROOT / "examples/frame.jpg").crop((370, 0, 590, 220))
    picture = person.convert("L").convert("RGB")
    picture.paste((255, 0, 0), (5, 5, 30, 30))
    file = io.BytesIO()
    (ImageOps.mirror(picture) if mirrored else picture).resize((width, height)).save(file, kind)
    return file.getvalue()


class Load:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.random = daemon, random.Random(0)
        self.frames = self.tracks = 0
        self.scenes = [draw(96, 96, "PNG", mirrored) for mirrored in (False, True)]
        sides = [round(16 * 90 ** self.random.random()) for _ in range(64)]  # 16 to 1,440
        self.stills = [draw(round(n * 2 ** self.random.uniform(-1, 1)), n, "JPEG") for n in sides]
        daemon.ask("PUT", "/v1/sessions/long", b'{"size": 96, "min_score": 0.15}')

    def send_frame(self) -> float:
        """The next frame of the one long session. Returns its milliseconds."""
        life = self.frames // LIFE_FRAMES
        target = f"/v1/sessions/long/frames?time_ms={40 * self.frames + PAUSE_MS * life}"
        start = time.perf_counter()
        result = self.daemon.ask("POST", target, self.scenes[life % 2])
        self.frames += 1
        self.tracks += len(result["started"])
        return (time.perf_counter() - start) * 1e3

    def use_session(self, size: int) -> float:
        """Makes a session, tracks a frame in it and deletes it. Returns the milliseconds."""
        start = time.perf_counter()
        made = self.daemon.ask("POST", "/v1/sessions", json.dumps({"size": size}).encode())
        self.daemon.ask(
            "POST", f"/v1/sessions/{made['id']}/frames", self.random.choice(self.stills)
        )
        self.daemon.ask("DELETE", f"/v1/sessions/{made['id']}")
        return (time.perf_counter() - start) * 1e3

    def draw_sizes(self, count: int, large: int) -> list[int]:
        """The large ones come first, and are spread over their whole range."""
        low, high = LARGE_SIZES
        sizes = [round(low * (high / low) ** ((i + 1) / large)) for i in range(large)]
        self.random.shuffle(sizes)
        return (sizes + self.random.choices(SMALL_SIZES, k=count))[:count]


def judge(rounds: list[dict[str, float]]) -> list[str]:
    """Names each figure whose median over the last quarter is too far above the quarter before."""
    quarter = -(-len(rounds) // 4)
    faults = []
    for name, (share, amount) in TOLERANCES.items():
        before = median(each[name] for each in rounds[-2 * quarter : -quarter])
        after = median(each[name] for each in rounds[-quarter:])
        if after - before > max(share * before, amount):
            faults.append(f"{name}: rose from {before:.4g} to {after:.4g}")
    return faults


def soak(load: Load, store: Path, options: argparse.Namespace) -> list[str]:
    usage, rounds = load.daemon.usage, []
    heading = ("frames", "tracks", *TOLERANCES, "peak, MiB", "a frame, ms", "a session, ms")
    print(f"| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for _ in range(options.rounds):
        sizes = load.draw_sizes(options.sessions // options.rounds, options.large)
        session_ms = median(load.use_session(size) for size in sizes)
        frame_ms = median(load.send_frame() for _ in range(options.frames // options.rounds))
        store_mib = sum(file.stat().st_size for file in store.iterdir()) / 2**20
        figures = usage.memory_mib(), usage.descriptors(), store_mib
        rounds.append(dict(zip(TOLERANCES, figures, strict=True)))
        cells = " | ".join(f"{n:.4g}" for n in (*figures, usage.peak_mib(), frame_ms, session_ms))
        print(f"| {load.frames:,} | {load.tracks:,} | {cells} |", flush=True)

    faults = judge(rounds)
    if usage.peak_mib() > options.max_mib:
        faults.append(f"the peak was {usage.peak_mib():.0f} MiB, which is over {options.max_mib}")
    if load.tracks < load.frames // LIFE_FRAMES:
        faults.append(f"only {load.tracks} of {load.frames // LIFE_FRAMES} objects got a track")
    return faults


def race(old: Load, new: Load, turns: int) -> list[str]:
    """Latency is judged in turns, since the machine's own speed drifts from round to round."""
    jobs: dict[str, Callable[[Load], float]] = {
        "an object's frames": lambda load: sum(load.send_frame() for _ in range(LIFE_FRAMES)),
        "a session": lambda load: load.use_session(SMALL_SIZES[0]),
    }
    faults = []
    for name, job in jobs.items():
        old.random.seed(0)
        new.random.seed(0)
        pairs = [(job(old), job(new)) for _ in range(turns)]
        old_ms, new_ms = map(median, zip(*pairs, strict=True))
        print(f"\n{name}: {old_ms:.2f} ms, and {new_ms:.2f} ms on a new daemon")
        if old_ms > MAX_SLOWDOWN * new_ms:
            faults.append(f"{name}: {old_ms / new_ms:.2f} times as slow as on a new daemon")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000, help="of one long session")
    parser.add_argument("--sessions", type=int, default=10_000, help="with one frame each")
    parser.add_argument("--rounds", type=int, default=10, choices=range(2, 101), metavar="N")
    parser.add_argument("--large", type=int, default=18, help="sessions of a large size, a round")
    parser.add_argument("--max-mib", type=int, default=600, help="the highest peak that passes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, serve("auto", f"{folder}/old") as daemon:
        load = Load(daemon)
        faults = soak(load, Path(folder, "old"), options)
        with serve("auto", f"{folder}/new") as new:
            faults += race(load, Load(new), max(options.sessions // 10, 1))
    if faults:
        sys.exit("\n".join(faults))
    print("\nLevel.")


if __name__ == "__main__":
    main()
