"""`visd train --learn tracks` on a tiny Mask2Former whose weights start out random."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image, ImageDraw

from conftest import BUILD, Program
from random_mask2former import PIXELS, QUERIES, SMALL, Mask2Former, swin
from tiny_model import Tensors, draw_set

SIDE, RADIUS = 64, 11
COLOURS = [(230, 40, 40), (40, 210, 60), (50, 80, 240)]
TINY = SMALL | {
    "hidden_dim": 32,
    "mask_feature_size": 48,
    "num_queries": 4,
    "encoder_layers": 1,
    "decoder_layers": 3,
    "dim_feedforward": 32,
    "id2label": {"0": "disc"},
    "backbone_config": swin(16, [1, 1, 1, 1], [1, 1, 1, 1], 4),
}


def tiny_model() -> Mask2Former:
    """Its frozen, random layers would blur colours, so the finest stage is made the loudest."""
    model = Mask2Former(TINY)
    model.tensors.arrays[f"{PIXELS}.adapter_1.1.weight"] *= 4
    return model


def film(folder: Path, colours: Any, starts: Any, ends: Any, length: int) -> Iterator[list[Any]]:
    """Draws discs that move in straight lines, and yields what each frame shows of each."""
    folder.mkdir(parents=True)
    for frame, centres in enumerate(np.linspace(starts, ends, length)):
        owners = Image.new("P", (SIDE, SIDE))
        owners.putpalette([30, 30, 30, *np.ravel(colours).tolist()])
        for i, centre in enumerate(centres):
            ImageDraw.Draw(owners).circle(centre.tolist(), RADIUS, i + 1)
        owners.convert("RGB").save(folder / f"{frame:02}.png")
        yield [np.asarray(owners) == i + 1 for i in range(len(centres))]


def run_lengths(mask: Any) -> dict[str, Any]:
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": [SIDE, SIDE], "counts": np.diff([0, *edges, mask.size]).tolist()}


def draw_videos(folder: Path, count: int, length: int) -> Path:
    random = np.random.default_rng(0)
    videos = []
    tracks: list[dict[str, Any]] = []
    for i in range(count):
        colours = random.permutation(COLOURS)[:2]
        starts, ends = random.uniform(RADIUS, SIDE - RADIUS, (2, 2, 2))
        ends = starts[::-1] + random.normal(0, 4, (2, 2)) if i % 2 else ends
        frames = list(film(folder / str(i), colours, starts, ends, length))
        names = [f"{i}/{frame:02}.png" for frame in range(length)]
        videos.append(
            {"id": i, "width": SIDE, "height": SIDE, "length": length, "file_names": names}
        )
        for masks in zip(*frames, strict=True):
            track = {"id": len(tracks), "video_id": i, "category_id": 1}
            tracks.append(track | {"segmentations": [run_lengths(mask) for mask in masks]})
    labels = {"videos": videos, "annotations": tracks, "categories": [{"id": 1, "name": "disc"}]}
    (folder / "set.json").write_text(json.dumps(labels))
    return folder / "set.json"


@dataclass(frozen=True)
class School:
    visd: Program
    folder: Path

    def run(self, *call: object, status: int = 0) -> Any:
        return self.visd.run(*call, "--model", self.folder / "model", status=status, timeout=500)

    def train(self, out: Path, *flags: object, status: int = 0) -> str:
        call = ["train", self.folder / "set.json", "--images", self.folder, "--out", out]
        call += ["--learn", "tracks", "--size", SIDE, "--threads", 1, *flags]
        return str(self.run(*call, status=status).stderr)


@pytest.fixture(scope="module")
def school(clean_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory) -> School:
    folder = tmp_path_factory.mktemp("mask2former")
    draw_videos(folder, count=48, length=8)
    tiny_model().save(folder / "model")
    return School(Program(BUILD / "visd", clean_env), folder)


def holds_ids(school: School, frames: Path, last: list[Any], *flags: object) -> bool:
    """Whether the tracks that began on the left and on the right end on the other side."""
    call = ["track", frames, "--threads", 1, "--set", f"size={SIDE}", "--set", "keyframes=all"]
    lines = school.run(*call, "--set", "tracker=rovis", *flags).stdout.splitlines()
    begin, end = (
        sorted(json.loads(line)["instances"], key=lambda one: one["box"][0])
        for line in (lines[0], lines[-1])
    )
    ids = [[one["track_id"] for one in instances] for instances in (begin, end)]
    fit = [abs(one["area"] / last[0].sum() - 1) < 0.4 for one in end]
    return fit == [True, True] and ids[0] == ids[1][::-1]


def test_it_learns_to_hold_ids_through_a_crossing(school: School, tmp_path: Path) -> None:
    school.train(tmp_path / "out", "--steps", 700, "--batch", 1, "--learning-rate", 0.003)
    starts, ends = [(13, 27), (51, 37)], [(51, 27), (13, 37)]
    for i in range(len(COLOURS)):
        frames = tmp_path / str(i)
        *_, last = film(frames, [COLOURS[i], COLOURS[i - 1]], starts, ends, 7)
        assert holds_ids(school, frames, last, "--adapter", tmp_path / "out")
    assert not holds_ids(school, frames, last)


def test_all_of_the_decoder_learns_whatever_the_threads(school: School, tmp_path: Path) -> None:
    for threads in 1, 2:
        school.train(tmp_path / str(threads), "--steps", 2, "--batch", 2, "--threads", threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    base, adapter = tiny_model().tensors.arrays, Tensors.load(tmp_path / "1").arrays
    assert all(name.startswith((QUERIES, "class_predictor")) for name in adapter)
    # Softmax ignores what all keys share, and a bias does not decay.
    shared = [name for name in adapter.keys() & base.keys() if not name.endswith("k_proj.bias")]
    assert "--learning-rate 2.5e-05" in Tensors.load(tmp_path / "1").notes["recipe.tracks"]
    assert len(shared) > 30
    assert not [name for name in shared if np.array_equal(adapter[name], base[name])]


def test_it_has_no_mask_heads_to_learn(school: School, tmp_path: Path) -> None:
    (tmp_path / "set.json").write_text(json.dumps(draw_set(tmp_path / "images", 1)))
    call = ["train", tmp_path / "set.json", "--out", tmp_path / "out"]
    assert "use --learn tracks" in school.run(*call, status=1).stderr
