"""The shipped program with the real model, on the demo clip."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from serving import Daemon, Json, encode, ids, mask_of, ok, serve, untimed

from conftest import BUILD, ROOT, Program

SIZE = 256  # small enough to be quick under sanitizers


@pytest.fixture(scope="module")
def daemon(clean_env: dict[str, str], model_folder: Path) -> Iterator[Daemon]:
    with serve(Program(BUILD / "visd", clean_env), "--model", model_folder) as running:
        yield running


@pytest.fixture(scope="module")
def clip() -> list[Image.Image]:
    """Every other frame of the first two seconds."""
    command = ["ffmpeg", "-v", "error", "-i", str(ROOT / "examples/demo.mp4")]
    command += ["-frames:v", "20", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    raw = subprocess.run(command, check=True, capture_output=True).stdout
    return [Image.fromarray(f) for f in np.frombuffer(raw, np.uint8).reshape(20, 432, 768, 3)[::2]]


def play(daemon: Daemon, session: str, frames: list[Image.Image], **options: object) -> list[Json]:
    daemon.create(session, **{"size": SIZE, "fps": 5, **options})
    return [untimed(daemon.track(session, encode(frame, "JPEG", quality=90))) for frame in frames]


def test_a_person_keeps_one_id(daemon: Daemon, clip: list[Image.Image]) -> None:
    results = play(daemon, "person", clip, classes=["person"])
    assert [ids(result) for result in results] == [[1]] * len(clip)
    for result in results:
        (person,) = result["instances"]
        _, _, width, height = person["box"]
        assert height > width
        assert 0.3 < mask_of(person).sum() / (width * height) < 0.9  # an outline, not a box


def test_track_queries_keep_it_beside_unknown_objects(
    daemon: Daemon, clip: list[Image.Image]
) -> None:
    results = play(daemon, "queries", clip[:3], tracker="rovis", unknown=True, min_score=0.3)
    instances = [instance for result in results for instance in result["instances"]]
    assert [one["track_id"] for one in instances if one["label"] == "person"] == [1] * 3
    assert {one["class_id"] for one in instances if one["label"] == "unknown"} == {None}


def test_masks_are_carried_by_default(daemon: Daemon, clip: list[Image.Image]) -> None:
    every = play(daemon, "every", clip[:4], classes=["person"], fps=25, keyframes="all")
    some = play(daemon, "some", clip[:4], classes=["person"], fps=25)
    assert all(result["keyframe"] for result in every)
    assert [result["keyframe"] for result in some[:2]] == [True, False]
    for found, carried in zip(every, some, strict=True):
        assert ids(carried) == [1]
        first, second = mask_of(found["instances"][0]), mask_of(carried["instances"][0])
        assert (first & second).sum() / (first | second).sum() > 0.7


def test_other_sessions_change_no_bit(daemon: Daemon, clip: list[Image.Image]) -> None:
    alone = play(daemon, "alone", clip[:3], min_score=0.2)
    for result in alone:
        assert np.sum([mask_of(instance) for instance in result["instances"]], axis=0).max() == 1

    others = []
    for i in range(7):  # the first has the same input size, and so can share batches
        frames = [frame.resize((768 - 70 * i, 432)) for frame in clip[-2:]]
        others.append(daemon.pool.submit(play, daemon, f"s{i}", frames, size=128 if i else SIZE))
    assert play(daemon, "crowded", clip[:3], min_score=0.2) == alone
    assert all(other.result() for other in others)


def test_an_image_on_its_side_gives_the_upright_result(
    daemon: Daemon, clip: list[Image.Image]
) -> None:
    turns = Image.Transpose
    stored = [None, turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM]
    stored += [turns.TRANSPOSE, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    masks = []
    for orientation, turn in enumerate(stored, 1):
        exif = Image.Exif()
        exif[0x112] = orientation
        image = clip[0] if turn is None else clip[0].transpose(turn)
        jpeg = encode(image, "JPEG", quality=95, exif=exif)
        result = ok(daemon.segment(jpeg, size=SIZE, classes="person"))
        assert (result["width"], result["height"]) == (768, 432)
        masks.append(mask_of(result["instances"][0]))
    for mask in masks[1:]:
        assert (mask & masks[0]).sum() / (mask | masks[0]).sum() > 0.9
