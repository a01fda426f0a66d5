"""visd eval --split: OW-VISFormer's two tasks, on clips that bench/open_world.py simulates."""

import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from clips import CAR, DOG, PERSON, picture
from conftest import ROOT, Program

MAGENTA, BLACK = (255, 0, 255), (0, 0, 0)
THINGS = {  # the stand-in engine finds all but the last
    "person": (PERSON, (20, 20, 40, 60)),
    "car": (CAR, (70, 20, 40, 60)),
    "lamp": (MAGENTA, (20, 100, 40, 40)),
    "stone": (BLACK, (80, 100, 40, 40)),
}


@pytest.fixture
def python(blobs: Program) -> Program:
    return Program(Path(sys.executable), {**blobs.env, "VISD": str(blobs.path)})


def write_still(folder: Path, names: list[str]) -> Path:
    """One image of THINGS under these names, and a dog that has no label."""
    pixels = picture(*THINGS.values(), (DOG, (130, 20, 10, 60)), width=160, height=160)
    Image.fromarray(pixels).save(folder / "1.png")
    outlines = [[x, y, x + w, y, x + w, y + h, x, y + h] for _, (x, y, w, h) in THINGS.values()]
    labels = {
        "images": [{"id": 1, "file_name": "1.png", "width": 160, "height": 160}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(dict.fromkeys(names), 1)],
        "annotations": [
            {"image_id": 1, "category_id": names.index(name) + 1, "segmentation": [outline]}
            for name, outline in zip(names, outlines, strict=True)
        ],
    }
    (folder / "set.json").write_text(json.dumps(labels))
    return folder


def test_scores_each_group_of_classes(blobs: Program, python: Program, tmp_path: Path) -> None:
    clips, split = tmp_path / "clips", tmp_path / "split.txt"
    python.run(
        ROOT / "bench/open_world.py", "clips", write_still(tmp_path, [*THINGS]), "--out", clips
    )

    def run(classes: object, *flags: object, status: int = 0) -> tuple[dict[str, float], str]:
        """AP50 by group, and the log."""
        split.write_text(json.dumps(classes), encoding="utf-8-sig")
        done = blobs.run("eval", clips, "--split", split, "--model", ".", *flags, status=status)
        rows = [line.rsplit(maxsplit=3) for line in done.stdout.splitlines()[1:]]
        return {row[0]: round(float(row[2])) for row in rows}, done.stderr

    size = ("--set", "size=160")
    assert run({"task1": ["Person", "car"]}, *size)[0] == {"known": 100, "unknown": 50}
    tasks = {"task1": ["person"], "task2": ["car", "stone"]}
    figures, log = run(tasks, *size)
    assert figures == {"known": 100, "unknown": 34}
    assert 'the model knows "car"' in log
    figures, _ = run(tasks, *size, "--task", 2)
    assert figures == {"previously known": 100, "new": 50, "known": 67, "unknown": 100}

    lamp = json.loads((clips / "videos.json").read_text())["annotations"][2]
    (results := tmp_path / "results.txt").write_text(
        json.dumps([lamp | {"category_id": 0, "score": 1}])
    )
    assert run({"task1": ["person", "car"]}, "--results", results)[0] == {"known": 0, "unknown": 50}

    assert 'task1[1]: the set has no class "cat"' in run({"task1": ["car", "cat"]}, status=1)[1]
    assert '"task2" must list' in run({"task1": ["car"]}, "--task", 2, status=1)[1]
    assert "both tasks" in run({"task1": ["car"], "task2": ["car"]}, "--task", 2, status=1)[1]


def test_recall_counts_the_category_unknown(
    blobs: Program, python: Program, tmp_path: Path
) -> None:
    write_still(tmp_path, ["person", "car", "unknown", "unknown"])
    assert "10 best: 50.0%" in python.run(ROOT / "bench/open_world.py", "recall", tmp_path).stdout
    call = ("eval", tmp_path, "--model", ".", "--set", "classes=unknown", "--set", "size=160")
    assert "16.67" in blobs.run(*call).stdout.splitlines()[8]  # AR100: half of one class in three
