"""`visd train --learn tracks` on a tiny DETR, from stills and from videos."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from conftest import BUILD, Program
from tiny_adapter import train_once
from tiny_model import Model, Tensors, draw_set

IMAGES = 6

pytestmark = pytest.mark.xdist_group("tracks")  # so that `school` is made once


@dataclass(frozen=True)
class School:
    visd: Program
    folder: Path

    def run(self, *call: object, status: int = 0) -> tuple[str, str]:
        shared = ["--model", self.folder / "model", "--threads", 1]
        result = self.visd.run(*call, *shared, status=status)
        return result.stdout, result.stderr

    def train(self, labels: Path, out: Path, *flags: object, status: int = 0) -> str:
        call = ["--learn", "tracks", "--adapter", self.folder / "masks", "--out", out, "--size", 64]
        return self.run("train", labels, *call, "--steps", 8, *flags, status=status)[1]


@pytest.fixture(scope="module")
def school(clean_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory) -> School:
    """With an adapter `masks`, and one `tracks` that adds track queries to it."""
    folder = tmp_path_factory.mktemp("tracks")
    labels = folder / "set.json"
    labels.write_text(json.dumps(draw_set(folder / "images", IMAGES)))
    Model().save(folder / "model")
    school = School(Program(BUILD / "visd", clean_env), folder)
    (folder / "masks").symlink_to(train_once(clean_env, tmp_path_factory) / "out/masks")
    school.train(labels, folder / "tracks", "--steps", 24, "--learning-rate", 0.02)
    return school


def test_the_rest_of_the_adapter_is_kept(school: School) -> None:
    before, after = (Tensors.load(school.folder / name) for name in ("masks", "tracks"))
    assert all(np.array_equal(after.arrays[name], old) for name, old in before.arrays.items())
    assert all(name.startswith("tracks.") for name in after.arrays.keys() - before.arrays.keys())
    assert after.notes["recipe.masks"] == before.notes["recipe.masks"]
    assert "--false-negatives 0.2" in after.notes["recipe.tracks"]


@pytest.mark.parametrize("flags", [[], ["--preset", "paper"]])
def test_a_track_query_holds_its_id(school: School, flags: list[str]) -> None:
    call = ["track", school.folder / "images", "--set", "tracker=rovis", "--set", "size=64", *flags]
    lines, _ = school.run(*call, "--set", "keyframes=all", "--adapter", school.folder / "tracks")
    ids = [
        [one["track_id"] for one in json.loads(line)["instances"]] for line in lines.splitlines()
    ]
    assert ids == [[1]] * IMAGES
    assert "track queries" in school.run(*call, "--adapter", school.folder / "masks", status=2)[1]


def test_only_the_augmentations_change_the_bytes(school: School, tmp_path: Path) -> None:
    def weights(*flags: object) -> bytes:
        school.train(school.folder / "set.json", tmp_path / "out", *flags)
        return Tensors.load(tmp_path / "out").arrays["tracks.entry.weight"].tobytes()

    usual = weights()
    assert weights("--threads", 2) == usual
    assert weights("--false-negatives", 0) != usual
    assert weights("--false-positives", 0) != usual


def test_it_learns_from_labelled_video(school: School, tmp_path: Path) -> None:
    """The base takes everything for a leaf, and this video calls its object a pebble."""
    stills = json.loads((school.folder / "set.json").read_text())
    names = [image["file_name"] for image in stills["images"]]
    masks = [annotation["segmentation"] for annotation in stills["annotations"]]
    video = {"id": 1, "width": 96, "height": 96, "length": IMAGES, "file_names": names}
    track = {"id": 1, "video_id": 1, "category_id": 0, "segmentations": [*masks[:-1], None]}
    videos = {"videos": [video], "categories": stills["categories"]}
    labels = tmp_path / "videos.json"
    labels.write_text(json.dumps(videos | {"annotations": [track]}))
    images = ["--images", school.folder / "images"]

    log = school.train(labels, tmp_path / "out", *images, "--steps", 40, "--learning-rate", 0.02)
    losses = [float(loss) for loss in re.findall(r"classes ([\d.]+)", log)]
    assert np.median(losses[-10:]) < losses[0] / 2, losses
    assert "not videos" in school.train(
        labels, tmp_path / "out", *images, "--learn", "masks", status=1
    )
    labels.write_text(json.dumps(videos | {"annotations": []}))
    assert "no object with a mask" in school.train(labels, tmp_path / "out", *images, status=1)
