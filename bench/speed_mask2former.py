"""Times Mask2Former with Swin-T, on random weights, beside other runtimes on one 854x480 frame.

visd's time includes its masks and scores; a peer's is that of its bare network. The entrants take
turns, and each one's median round is printed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from peers import load_transformers, read_pixels
from programs import BUILD, ROOT, VISD
from random_mask2former import FULL, Mask2Former
from report import PEER_NAMES
from speed import Peer


def export(folder: Path) -> None:
    import onnxruntime
    import torch

    model, pixels = load_transformers(folder / "model"), read_pixels(folder / "frame.png")

    class Logits(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: object) -> tuple[object, object]:
            out = self.model(x)
            return out.class_queries_logits, out.masks_queries_logits

    example, draft = torch.from_numpy(pixels), folder / "draft.onnx"
    with warnings.catch_warnings(action="ignore"):  # that the trace suits only this shape
        torch.onnx.export(Logits().eval(), (example,), draft, dynamo=False)
    session = onnxruntime.InferenceSession(draft)
    found = session.run(None, {session.get_inputs()[0].name: pixels})[0]
    if not abs(found - model(example).class_queries_logits.numpy()).max() < 0.05:
        sys.exit("the export differs from transformers")
    draft.rename(folder / "fp32.onnx")


def prepare(folder: Path) -> None:
    if not (folder / "model").exists():
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(ROOT / "examples/frame.jpg").resize((854, 480)).save(folder / "frame.png")
        Mask2Former(FULL).save(folder / "model")
    if not (folder / "fp32.onnx").exists():
        export(folder)


def time_visd(folder: Path, precision: str, frames: int) -> tuple[float, float]:
    """Milliseconds for a frame alone, and the most MiB that it held, also with a full batch."""
    flags: list[str | Path] = [
        "--json",
        f"--precision={precision}",
        f"--frames={frames}",
        "--model",
        folder / "model",
    ]
    process = subprocess.Popen(
        [VISD, "bench", *flags, folder / "frame.png"], stdout=subprocess.PIPE
    )
    assert process.stdout
    report = json.load(process.stdout)
    return report["alone_p50_ms"], os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=BUILD / "peer-cache")
    parser.add_argument("--rounds", type=int, default=3, help="0 only fills the cache")
    parser.add_argument("--frames", type=int, default=2, help="of a turn")
    flags = parser.parse_args()
    folder = flags.cache / "mask2former"
    prepare(folder)
    if flags.rounds == 0:
        return

    precisions = (
        ["fp32", "bf16"] if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else ["fp32"]
    )
    line_up = [("transformers", "fp32"), ("onnxruntime", "fp32")]
    line_up += [("openvino", precision) for precision in precisions]
    times: dict[str, list[float]] = {}
    most_mib = 0.0
    with ExitStack() as stack:
        peers = {}
        for runtime, precision in line_up:
            file = folder / ("model" if runtime == "transformers" else "fp32.onnx")
            call = (
                runtime,
                precision,
                "latency",
                file,
                folder / "frame.png",
                len(os.sched_getaffinity(0)),
            )
            peers[f"{PEER_NAMES[runtime]}, {precision}"] = Peer(stack, *call)
        peers = {name: peer for name, peer in peers.items() if peer.read()}
        for _ in range(flags.rounds):
            for name, peer in peers.items():
                turns = [peer.take_turn("latency", 0, [])["ms"] for _ in range(flags.frames)]
                times.setdefault(name, []).append(statistics.median(turns))
            for precision in precisions:
                ms, mib = time_visd(folder, precision, flags.frames)
                times.setdefault(f"visd, {precision}", []).append(ms)
                most_mib = max(most_mib, mib)

    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    for name, ms in medians.items():
        rounds = ", ".join(f"{each:.0f}" for each in times[name])
        print(f"{name:20} {ms:6.0f} ms {next(iter(medians.values())) / ms:5.2f}x  ({rounds})")
    print(f"visd held at most {most_mib:.0f} MiB")


if __name__ == "__main__":
    main()
