"""`visd train --learn unknown` on a tiny base, and what the engine then makes of its adapter."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conftest import Program
from tiny_adapter import train_once
from tiny_model import Model, Tensors, draw_set

ALL_PARTS = "scratch,fusion,objectness,pseudo,class-free,class-specific"


def test_learns_boxes_and_leaves_known_objects_alone(
    visd: Program, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory
) -> None:
    labels = draw_set(tmp_path / "images", 8)
    labels["categories"] += [{"id": i, "name": f"thing {i}"} for i in (2, 3, 4)]
    for annotation in labels["annotations"][4:]:
        annotation["category_id"] = 4  # the fifth category is hidden
    (tmp_path / "set.json").write_text(json.dumps(labels))
    shared = (tmp_path / "set.json", "--model", Model().save(tmp_path / "model"))
    masks, out = train_once(visd.env, tmp_path_factory) / "out/masks", tmp_path / "out.safetensors"

    def train(parts: str, steps: int, *flags: object, status: int = 0) -> str:
        call = ("--learn", "unknown", "--parts", parts, "--size", 64, "--steps", steps, *flags)
        return visd.run("train", *shared, *call, "--out", out, status=status).stderr

    def found(adapter: Path, *flags: object, status: int = 0) -> list[dict[str, object]]:
        results = tmp_path / "results.txt"
        call = ("--adapter", adapter, "--set", "size=64", "--out", results, *flags)
        visd.run("eval", *shared, *call, status=status)
        return list(json.loads(results.read_text()))

    assert '"stem"' in train("fusion,stem", 1, "--adapter", masks, status=2)
    log = train(ALL_PARTS, 24, "--adapter", masks, "--threads", 2)
    ious = [float(iou) for iou in re.findall(r"box IoU ([\d.]+)", log)]
    assert np.mean(ious[-4:]) > ious[0] + 0.1
    assert "too few objects could be hidden" in log
    before, after = Tensors.load(masks).arrays, Tensors.load(out).arrays
    assert all(np.array_equal(after[name], before[name]) for name in before)
    assert all(name.startswith("unknown.") for name in after.keys() - before.keys())
    assert "unknown.scratch.0.weight" in after
    assert not any("objectness" in name for name in after)

    known = found(masks)
    found(masks, "--set", "unknown=true", status=2)
    assert found(out) == known
    assert found(out, "--set", "unknown=true") == known

    wide = Image.new("RGB", (384, 96), (30, 30, 30))  # the base's box misses the left end
    wide.paste(Image.open(tmp_path / "images/0.png"))
    wide.save(tmp_path / "wide.png")
    options = ("--set", "size=192", "--set", "unknown=true", "--set", "min_score=0.1")
    printed = visd.run("track", tmp_path / "wide.png", *shared[1:], "--adapter", out, *options)
    unknown = [row for row in json.loads(printed.stdout)["instances"] if row["label"] == "unknown"]
    assert any(row["box"][0] < 48 and row["area"] > 100 for row in unknown), unknown

    train("none", 1, "--adapter", out)
    assert "unknown.scratch.0.weight" not in Tensors.load(out).arrays
