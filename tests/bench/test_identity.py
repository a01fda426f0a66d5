"""Ids on real weights, through the clips of bench/identity.py."""

import json
import sys
from pathlib import Path

from PIL import Image

from conftest import ROOT, Program


def test_ids_hold_on_pasted_people(visd: Program, model_folder: Path, tmp_path: Path) -> None:
    """The example's person as the model outlines her, and again in other colours."""
    model = ("--model", model_folder, "--threads=1", "--set=keyframes=all")
    example = ROOT / "examples/frame.jpg"
    found = visd.run("track", example, *model, "--set=size=256", "--set=classes=person").stdout
    (person,) = json.loads(found)["instances"]
    picture = Image.open(example)
    picture.save(tmp_path / "0.png")
    red, green, blue = picture.split()
    Image.merge("RGB", (red.point(lambda level: 150 + level // 3), green, blue)).save(
        tmp_path / "1.png"
    )
    size = {"width": picture.width, "height": picture.height}
    shape = {"bbox": person["box"], "area": person["area"], "segmentation": person["mask"]}
    labels = {
        "images": [{"id": n, "file_name": f"{n}.png", **size} for n in (0, 1)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": n, "category_id": 1, **shape} for n in (0, 1)],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))

    python = Program(Path(sys.executable), {**visd.env, "VISD": str(visd.path)})
    script = (ROOT / "bench/identity.py", tmp_path / "labels.json", tmp_path, "--still-frames=100")
    printed = python.run(*script, *model, "--replay", tmp_path / "cache", timeout=600).stdout
    assert [line.split(": ")[1] for line in printed.splitlines()] == [
        "1 of 1 right, 0 not found"
    ] * 5
