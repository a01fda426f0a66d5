"""Ids through occlusion, departure and a long still scene, by visd track."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

from clips import CAR, DOG, PERSON, Pixels, Result, encode, picture, track
from conftest import Program


def follow(blobs: Program, folder: Path, frames: Sequence[Pixels]) -> list[Result]:
    video = encode(folder / "clip.mkv", frames, fps=25)
    options = (f"size={len(frames[0])}", "lost_ms=2000", "keyframes=all", "mask=none")
    done = blobs.run("track", video, "--model", ".", *(f"--set={option}" for option in options))
    return [json.loads(line) for line in done.stdout.splitlines()]


def ids_of(result: Result) -> dict[str, int]:
    return {instance["label"]: instance["track_id"] for instance in result["instances"]}


@pytest.mark.parametrize(("hidden", "same"), [(1, True), (15, True), (60, False)])
def test_a_hidden_object_returns(blobs: Program, tmp_path: Path, hidden: int, same: bool) -> None:
    """A person walks behind a car, waits there, and walks on."""
    places = [*range(8, 52, 4), *[52] * hidden, *range(56, 100, 4)]
    frames = [picture((PERSON, (x, 40, 24, 30)), (CAR, (52, 36, 24, 40))) for x in places]
    results = follow(blobs, tmp_path, frames)
    first = ids_of(results[0])
    for x, result in zip(places, results, strict=True):
        person = {} if x == 52 else {"person": first["person"] if same or x < 52 else 3}
        assert ids_of(result) == {"car": first["car"], **person}


def test_a_newcomer_at_the_same_spot_is_new(blobs: Program, tmp_path: Path) -> None:
    leaving = [picture((PERSON, (x, 40, 24, 40))) for x in range(80, 124, 4)]
    coming = [picture((DOG, (x, 40, 24, 40))) for x in range(120, 76, -4)]
    gone = [picture()]
    results = follow(blobs, tmp_path, leaving + gone * 5 + coming + gone * 60 + leaving)
    listed = [ids_of(result) for result in results if result["instances"]]
    assert listed == [{"person": 1}] * 11 + [{"dog": 2}] * 11 + [{"person": 3}] * 11


def test_a_still_scene_keeps_its_ids(blobs: Program, tmp_path: Path) -> None:
    """After the light dims, the dog's score wavers about the one that starts a track."""
    rng = np.random.default_rng(0)
    scene = picture((PERSON, (2, 4, 10, 20)), ((0, 0, 215), (18, 8, 12, 12)), width=32, height=32)
    light = np.repeat([0, -35], 1500) + rng.integers(-15, 15, 3000)
    noisy = scene + light[:, None, None, None] + rng.integers(-4, 5, (3000, *scene.shape))
    results = follow(blobs, tmp_path, list(noisy.clip(0, 255).astype(np.uint8)))
    assert [ids_of(result) for result in results] == [{"person": 1, "dog": 2}] * 3000
    assert [number for result in results for number in result["started"]] == [1, 2]


def test_a_replay_changes_nothing_under_rovis(blobs: Program, tmp_path: Path) -> None:
    """The same two pictures come again and again, with other track queries."""
    near, far = (picture((PERSON, (x, 40, 24, 40))) for x in (8, 96))
    video = encode(tmp_path / "clip.mkv", [near, near, far, near, *[far] * 10, near])
    replay = ("--replay", tmp_path / "cache")
    track(blobs, video, *replay)
    for flags in ((), replay):
        results = track(blobs, video, "--preset=paper", *flags)
        assert [ids_of(result)["person"] for result in results] == [1, 1, 2, 1, *[2] * 10, 3]
