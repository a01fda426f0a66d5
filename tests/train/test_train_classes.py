"""Teaching and `visd train --learn classes` in the real engine, on a tiny base."""

import base64
import json
from pathlib import Path

from conftest import BUILD, Program
from tiny_model import Model, draw_set


def test_classes_are_added_in_turn_and_the_earlier_ones_stay(visd: Program, tmp_path: Path) -> None:
    model, labels = Model().save(tmp_path / "model"), draw_set(tmp_path / "images", 4)
    common = ["--model", model, "--threads", 1]

    def train(part: str, start: str, out: str, status: int = 0) -> str:
        (tmp_path / "set.json").write_text(json.dumps(labels))
        call = ["train", tmp_path / "set.json", "--learn", part, "--out", tmp_path / out, *common]
        call += ["--steps", 2, "--batch", 1, "--size", 64]
        call += ["--adapter", tmp_path / start] if start else []
        return visd.run(*call, status=status).stderr

    def find(adapter: str, label: str) -> list[object]:
        call = ["track", tmp_path / "images", "--adapter", tmp_path / adapter, *common]
        call += ["--set", "size=160", "--set", "min_score=0.01", "--set", f"classes={label}"]
        return [json.loads(line)["instances"] for line in visd.run(*call).stdout.splitlines()]

    train("masks", "", "masks")
    train("unknown", "masks", "unknown")
    assert "--learn looks" in train("classes", "unknown", "none", status=1)
    other_run = tmp_path / "looks.checkpoint"
    other_run.touch()
    train("looks", "unknown", "looks")
    assert other_run.exists()
    assert "no object of a class that the model lacks" in train("classes", "looks", "none", 1)

    known = labels["categories"][1]["name"]
    labels["categories"][1]["name"] = "fern"
    assert "fern: learnt from 4 of 4 objects" in train("classes", "looks", "first")
    assert find("first", known) == find("looks", known)
    ferns = find("first", "fern")
    assert '"class_id": 500' in json.dumps(ferns)

    # An export holds its own pictures.
    labels["categories"][1]["name"] = "moss"
    for image in labels["images"]:
        picture = (tmp_path / "images" / image["file_name"]).read_bytes()
        image |= {"file_name": "nowhere.png", "data": base64.b64encode(picture).decode()}
    train("classes", "first", "second")
    assert find("second", "fern") == ferns
    assert "would not fit new looks" in train("looks", "second", "none", status=1)

    # Now that there is an adapter with every part.
    train("tracks", "second", "whole")
    starved = Program(BUILD / "starved-engine", visd.env).run(model, tmp_path / "whole")
    assert int(starved.stdout) > 50
