"""Times visd beside other runtimes, and rewrites the tables of docs/performance.md.

Each entrant is a process of its own. In a round they run one after another, and the rest sleep.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from PIL import Image

from programs import BUILD, ROOT, Daemon, Json, RefusedError, precisions_offered, run_visd, serve
from report import ENGINE, PEER_NAMES, SERVED, Entrant, Scores, describe_scores, rewrite, table

HERE = Path(__file__).parent
PEER_ENV = {**os.environ, "OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_OFFLINE": "1"}
CAMERAS, ACTIVE_SESSIONS, IDLE_SESSIONS, CALIBRATION_FRAMES = 4, 8, 1000, 8

# Given the clips of a round, a turn times one entrant and returns its figures.
Turn = Callable[[list[Path]], dict[str, float]]


@dataclass(frozen=True)
class Footage:
    name: str
    size: str
    clips: list[list[Path]]


def say(news: str) -> None:
    print(news, file=sys.stderr, flush=True)


def read_footage(name: str, folders: list[Path]) -> Footage:
    clips, sizes = [], set()
    for folder in folders:
        frames = [path for path in folder.resolve().glob("*") if path.suffix in (".jpg", ".jpeg")]
        if not frames:
            sys.exit(f"{folder} holds no .jpg files")
        clips.append(sorted(frames, key=lambda path: (len(path.name), path.name)))
        with Image.open(frames[0]) as image:
            sizes.add(f"{image.width}x{image.height}")
    if len(sizes) > 1:
        sys.exit(f"the clips of {name} need one size, not {' and '.join(sorted(sizes))}")
    return Footage(name, sizes.pop(), clips)


def find_footage(specifications: list[str], scratch: Path) -> list[Footage]:
    if not specifications:
        command = ["ffmpeg", "-v", "error", "-i", str(ROOT / "examples/demo.mp4"), "-q:v", "3"]
        subprocess.run([*command, "-vf", "scale=854:480", scratch / "%03d.jpg"], check=True)
        return [read_footage("The demo clip", [scratch])]
    found = []
    for specification in specifications:
        name, _, folders = specification.partition("=")
        if not folders:
            sys.exit(f'write footage as NAME=FOLDER,FOLDER..., not "{specification}"')
        found.append(read_footage(name, [Path(folder) for folder in folders.split(",")]))
    return found


def cut_clips(footage: Footage, number: int, rounds: int, scratch: Path) -> list[Path]:
    """A folder for each camera. Each round takes the next clips, and starts further into them."""
    folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(CAMERAS)]
    for camera, folder in enumerate(folders):
        frames = footage.clips[(number * CAMERAS + camera) % len(footage.clips)]
        for frame in frames[len(frames) * number // rounds :]:
            (folder / frame.name).symlink_to(frame)
    return folders[number % CAMERAS :] + folders[: number % CAMERAS]


# ---- The peers ----


def export(footage: Footage, model: Path, cache: Path) -> Path:
    """The folder of the exports for this size, made if it is missing."""
    recipe = [model.name, (HERE / "export.py").read_text()]
    recipe += [version(package) for package in ("torch", "transformers", "openvino", "nncf")]
    folder = cache / f"{footage.size}-{hashlib.sha256(str(recipe).encode()).hexdigest()[:8]}"
    if not folder.exists():
        say(f"exporting and quantising for {footage.size}")
        frames = [frame for clip in footage.clips for frame in clip]
        sample = frames[:: max(len(frames) // CALIBRATION_FRAMES, 1)][:CALIBRATION_FRAMES]
        draft = folder.with_suffix(".draft")
        draft.mkdir(parents=True, exist_ok=True)
        files = [model, draft / "fp32.onnx", draft / "int8.xml", *sample]
        command = [sys.executable, str(HERE / "export.py"), *map(str, files)]
        subprocess.run(command, env=PEER_ENV, stdout=sys.stderr, check=True)
        draft.rename(folder)
    return folder


class Peer:
    def __init__(self, stack: ExitStack, *arguments: object) -> None:
        command = [sys.executable, str(HERE / "peers.py"), *map(str, arguments)]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=PEER_ENV)
        )

    def read(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        return float(json.loads(line))

    def take_turn(self, mode: str, seconds: float, _: list[Path]) -> dict[str, float]:
        print(seconds, file=self.process.stdin, flush=True)
        return {"ms": self.read()} if mode == "latency" else {"rate": 1e3 / self.read()}


def start_peers(
    stack: ExitStack, footage: Footage, model: Path, threads: int, flags: argparse.Namespace
) -> list[tuple[Entrant, Turn]]:
    line_up = [("transformers", "fp32", "latency"), ("onnxruntime", "fp32", "latency")]
    for precision in flags.precisions or ("fp32", "bf16", "int8"):
        line_up += [("openvino", precision, "latency"), ("openvino", precision, "throughput")]
    peers = {}
    for runtime, precision, mode in line_up:
        if runtime in flags.peers:
            file = model
            if runtime != "transformers":
                name = "int8.xml" if precision == "int8" else "fp32.onnx"
                file = export(footage, model, flags.cache) / name
            arguments = (runtime, precision, mode, file, footage.clips[0][0], threads)
            peers[runtime, precision, mode] = Peer(stack, *arguments)
    return [
        (Entrant(PEER_NAMES[runtime], precision), partial(peer.take_turn, mode, flags.seconds))
        for (runtime, precision, mode), peer in peers.items()
        if peer.read()
    ]


# ---- visd ----


def visd_bench(*arguments: object) -> Json:
    report: Json = json.loads(run_visd("bench", "--json", *arguments))
    return report


def time_engine(precision: str, seconds: float, clips: list[Path]) -> dict[str, float]:
    report = visd_bench("--precision", precision, "--seconds", seconds, *clips)
    return {"ms": report["alone_p50_ms"], "rate": report["batched_frames_per_s"]}


def time_daemon(
    daemon: Daemon, keyframes: str, flags: argparse.Namespace, clips: list[Path]
) -> dict[str, float]:
    common = ("--url", daemon.url, "--set", f"keyframes={keyframes}")
    alone = visd_bench(*common, "--seconds", flags.seconds, clips[0])
    # Key frames come in bursts, which take longer to even out.
    seconds = flags.seconds * (1 if keyframes == "all" else 2)
    full = visd_bench(*common, "--seconds", seconds, "--in-flight", flags.in_flight, *clips)
    return {
        "ms": alone["p50_ms"],
        "rate": full["frames_per_s"],
        "keyframe_share": full["keyframe_share"],
    }


def visd_turns(daemons: dict[str, Daemon], flags: argparse.Namespace) -> list[tuple[Entrant, Turn]]:
    turns: list[tuple[Entrant, Turn]] = []
    for precision, daemon in daemons.items():
        turns.append((Entrant(ENGINE, precision), partial(time_engine, precision, flags.seconds)))
        for keyframes in flags.keyframes or ("all", "auto"):
            options = json.dumps({"keyframes": keyframes}).encode()
            if flags.keyframes or daemon.accepts("PUT", "/v1/sessions/probe", options):
                turn = partial(time_daemon, daemon, keyframes, flags)
                turns.append((Entrant(SERVED, precision, keyframes), turn))
    return turns


def start_daemons(stack: ExitStack, asked: list[str] | None, scratch: Path) -> dict[str, Daemon]:
    daemons = {}
    for precision in asked or precisions_offered():
        try:
            daemons[precision] = stack.enter_context(serve(precision, scratch / precision))
        except RefusedError:
            if asked or precision == "fp32":
                raise
            say(f"leaving out visd in {precision}")
    return daemons


def describe_idle_session(precision: str, state: Path) -> str:
    def stored_bytes() -> int:
        return sum(file.stat().st_size for file in state.iterdir())

    with serve(precision, state):
        pass  # stopping folds SQLite's log into the file
    stored = stored_bytes()
    with serve(precision, state) as daemon:
        resident = daemon.ask("GET", "/v1/info")["resident_bytes"]
        for _ in range(IDLE_SESSIONS):
            daemon.ask("POST", "/v1/sessions")
        growth = max(daemon.ask("GET", "/v1/info")["resident_bytes"] - resident, 0)
    return (
        f"Each of {IDLE_SESSIONS:,} idle sessions with no tracks adds {growth // IDLE_SESSIONS:,} "
        f"bytes of memory, and {(stored_bytes() - stored) // IDLE_SESSIONS:,} on disk."
    )


def describe_costs(daemons: dict[str, Daemon], clips: list[Path]) -> str:
    rows = []
    for precision, daemon in daemons.items():
        load = ("--cameras", ACTIVE_SESSIONS, "--frames", ACTIVE_SESSIONS)
        resident = visd_bench("--url", daemon.url, *load, *clips)["resident_bytes"]
        rows.append([precision, f"{daemon.ready_s:.2f}", f"{resident / 2**20:.0f}"])
    return table(["precision", "seconds to ready", f"MiB with {ACTIVE_SESSIONS} cameras"], rows)


# ---- The run ----


def describe_setting(info: Json, flags: argparse.Namespace) -> str:
    cpu = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = cpu.get("model name", platform.machine())
    if "cpu family" in cpu:
        name += f" (family {cpu['cpu family']}, model {cpu['model']})"
    packages = ["torch", *flags.peers, "nncf"] if flags.peers else []
    versions = [f"visd {info['version']}", *(f"{each} {version(each)}" for each in packages)]
    return (
        f"- Machine: {name}, {info['threads']} threads; visd's device is `{info['device']}`.\n"
        f"- Versions: {', '.join(versions)}.\n"
        f"- Rounds: {flags.rounds}, of {flags.seconds:g} s a turn. "
        f"Frames in flight for each of {CAMERAS} cameras: {flags.in_flight}."
    )


def run(flags: argparse.Namespace, stack: ExitStack, scratch: Path) -> str:
    all_footage = find_footage(flags.footage, scratch)
    model = Path(run_visd("pull").strip())
    idle = describe_idle_session("auto", scratch / "idle")  # it also warms the page cache
    daemons = start_daemons(stack, flags.precisions, scratch)
    info = next(iter(daemons.values())).ask("GET", "/v1/info")
    costs = describe_costs(daemons, cut_clips(all_footage[0], 0, 1, scratch))

    parts = [describe_setting(info, flags)]
    for footage in all_footage:
        scores = Scores()
        with ExitStack() as peers:
            turns = start_peers(peers, footage, model, info["threads"], flags)
            turns += visd_turns(daemons, flags)
            for number in range(flags.rounds):
                say(f"{footage.name}: round {number + 1} of {flags.rounds}")
                clips = cut_clips(footage, number, flags.rounds, scratch)
                for entrant, turn in turns[:: -1 if number % 2 else 1]:
                    scores.add(entrant, turn(clips))
        parts.append(describe_scores(f"{footage.name}, {footage.size}", scores))
    return "\n\n".join([*parts, "### Start and memory", costs, idle])


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("footage", nargs="*", metavar="NAME=FOLDER,...", help="clips of JPEG frames of one size")
    add("--peers", nargs="*", choices=PEER_NAMES, default=list(PEER_NAMES))
    add("--precisions", nargs="+", choices=("fp32", "bf16", "int8"), help="default: all that run")
    add("--keyframes", nargs="+", metavar="RULE", help="default: all that visd accepts")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=1, help="of a turn")
    add("--in-flight", type=int, default=1, help="frames for each of the four cameras")
    add("--cache", type=Path, default=BUILD / "peer-cache", help="keeps the exported networks")
    add("--page", type=Path, default=ROOT / "docs/performance.md", help="the page to rewrite")
    add("--print-only", action="store_true", help="leaves the page alone")
    flags = parser.parse_args()
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    return flags


def main() -> None:
    flags = parse_flags()
    # Not in /tmp, which may be memory: the store should pay for a real disk.
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch, ExitStack() as stack:
        text = run(flags, stack, Path(scratch))
    print(text)
    if not flags.print_only:
        rewrite(flags.page, text)


if __name__ == "__main__":
    try:
        main()
    except (RefusedError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
