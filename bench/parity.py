"""Compares visd's DETR, in fp32, with transformers' on real images of several shapes.

Both get the same pixels, already at the size to run at, so that only the networks are compared.
The boxes of idle queries, which visd never reads, are shown but not judged: they magnify rounding,
so that transformers in fp32 can be further than the tolerance from itself in fp64.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from transformers import DetrForObjectDetection, logging

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = 1e-4
IDLE_BELOW = 0.02  # the probability of the best class; as in engine/models/scores.c
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

# Frames of the demo clip, and the sizes that they are cropped to. The last fits no stride.
DEMO_FRAMES = {0: (864, 480), 10: (640, 480), 20: (320, 576), 30: (448, 448), 39: (501, 283)}
REFERENCE_FRAME, REFERENCE_SIZE = 20, (160, 96)

# A row for each query: the probability of each class and of none, then the box.
Outputs = NDArray[np.float64]


def demo_frame(number: int, size: tuple[int, int]) -> Image.Image:
    command = ["ffmpeg", "-v", "error", "-i", str(ROOT / "examples/demo.mp4"), "-frames:v", "1"]
    command += ["-vf", f"select=eq(n\\,{number})", "-c:v", "png", "-f", "image2pipe", "-"]
    frame = Image.open(io.BytesIO(subprocess.check_output(command)))
    return ImageOps.fit(frame.convert("RGB"), size)


def pictures(paths: list[Path]) -> Iterator[tuple[str, Image.Image]]:
    for path in paths:
        yield path.name, Image.open(path).convert("RGB")
    if not paths:
        for number, size in DEMO_FRAMES.items():
            yield f"frame {number}", demo_frame(number, size)


def from_logits(rows: Outputs) -> Outputs:
    odds = np.exp(rows[:, :-4] - rows[:, :-4].max(axis=1, keepdims=True))
    return np.hstack([odds / odds.sum(axis=1, keepdims=True), rows[:, -4:]])


def run_transformers(model: Any, image: Image.Image) -> Outputs:
    pixels = torch.tensor((np.asarray(image) / 255 - MEAN) / DEVIATION, dtype=torch.float32)
    with torch.inference_mode():
        outputs = model(pixels.permute(2, 0, 1)[None])
    return from_logits(torch.cat([outputs.logits[0], outputs.pred_boxes[0]], 1).double().numpy())


def run_visd(build: Path, folder: str, image: Image.Image) -> Outputs:
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        image.save(file.name, compress_level=1)
        text = subprocess.check_output(
            [build / "raw-outputs", folder, file.name, "fp32"], text=True
        )
    return from_logits(np.loadtxt(text.splitlines()))


def record(model: Any) -> None:
    image = demo_frame(REFERENCE_FRAME, REFERENCE_SIZE)
    image.save(ROOT / "tests/engine/reference.png", optimize=True)
    outputs = run_transformers(model, image)
    classes = outputs[:, :-5]
    np.savetxt(
        ROOT / "tests/engine/reference.txt",
        np.column_stack([classes.argmax(axis=1), classes.max(axis=1), outputs[:, -5:]]),
        fmt=["%d"] + ["%.6f"] * 6,
        header="What transformers makes of reference.png, a frame of examples/demo.mp4 (CC BY\n"
        "4.0; see examples/README.md), from `make parity ARGS=--record`. For each query: its\n"
        "best class, that class's probability, the probability of no object, and the box.",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", type=Path, help="default: frames of the demo clip")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="where visd was built")
    parser.add_argument("--record", action="store_true", help="rewrite the tests' reference first")
    arguments = parser.parse_args()

    folder = subprocess.check_output([arguments.build / "visd", "pull"], text=True).strip()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = DetrForObjectDetection.from_pretrained(folder).eval()
    if arguments.record:
        record(model)

    passed = True
    print(f"{'largest difference':24} {'size':>9} {'classes':>10} {'boxes':>10} {'idle boxes':>10}")
    for name, image in pictures(arguments.images):
        wanted = run_transformers(model, image)
        errors = abs(run_visd(arguments.build, folder, image) - wanted)
        idle = wanted[:, :-5].max(axis=1) < IDLE_BELOW
        parts = errors[:, :-4], errors[~idle, -4:], errors[idle, -4:]
        size = f"{image.width}x{image.height}"
        print(f"{name:24} {size:>9}", *(f"{part.max(initial=0):10.1e}" for part in parts))
        passed &= all(part.max(initial=0) <= TOLERANCE for part in parts[:2])
    print(f"classes and boxes are {'all' if passed else 'NOT all'} within {TOLERANCE:g}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
