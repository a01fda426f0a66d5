"""Made-up labelled videos with a poor tracker's results, written in each layout that eval reads.

They depend only on the seed, since video_scores.json records what the reference scorers give.
"""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask

WIDTH, HEIGHT, FRAMES = 160, 120, 24
VIDEOS = ("first", "second", "third")
SEEDS = range(3)
Box = tuple[float, float, float, float]
Mask = NDArray[np.bool_]


@dataclass
class Track:
    number: int
    kind: int  # from 0 to 9; each layout makes a class or a role of it
    boxes: dict[int, Box]


def make_tracks(rng: random.Random, video: str) -> tuple[list[Track], list[Track]]:
    """Objects cross and leave. Results shake, break and come twice; one video has none."""

    def between(low: float, high: float) -> float:
        return round(low + (high - low) * rng.random(), 2)

    def wander(number: int) -> Track:
        x, y, w, h = between(-5, 120), between(-5, 90), between(15, 60), between(15, 60)
        dx, dy, first, last = between(-2, 2), between(-1, 1), between(-9, 9), between(12, 33)
        frames = [f for f in range(FRAMES) if first <= f <= last and f != 9]
        boxes = {f: (round(x + dx * f, 2), round(y + dy * f, 2), w, h) for f in frames}
        return Track(number, int(between(0, 9.9)), boxes)

    truth = [wander(number) for number in range(1, 8)]
    found = [wander(1)]
    for track in [*truth, *truth[:2]]:
        shake = between(0.5, 7)
        for frame, box in track.boxes.items():
            if frame == min(track.boxes) or rng.random() < 0.06:
                found.append(Track(len(found) + 1, track.kind, {}))
            if frame != 15 and rng.random() < 0.9:
                x, y, w, h = (round(side + between(-shake, shake), 2) for side in box)
                found[-1].boxes[frame] = (x, y, w, h)
    found[0].boxes[9] = (50, 50, 20, 20)
    return truth, [] if video == "second" else [track for track in found if track.boxes]


def ellipse(box: Box) -> Mask:
    x, y, w, h = box
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    inside: Mask = ((columns - x) / w - 0.5) ** 2 + ((rows - y) / h - 0.5) ** 2 < 0.27
    return inside


def paint(tracks: list[Track], frame: int) -> NDArray[np.uint8]:
    """Each pixel is the number of the last track that covers it."""
    numbers = np.zeros((HEIGHT, WIDTH), np.uint8)
    for track in tracks:
        if frame in track.boxes:
            numbers[ellipse(track.boxes[frame])] = track.number
    return numbers


def compress(mask: Mask) -> str:
    return str(coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode())


def run_lengths(mask: Mask) -> list[int]:
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return [int(run) for run in np.diff([0, *changes, mask.size])]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_sequence(folder: Path, truth: str, frames: int = FRAMES, fps: int = 25) -> None:
    sizes = f"seqLength={frames}\nimWidth={WIDTH}\nimHeight={HEIGHT}\n"
    write(folder / "seqinfo.ini", f"[Sequence]\nimDir=img1\nframeRate={fps}\n{sizes}imExt=.png\n")
    write(folder / "gt/gt.txt", truth)


def write_mot(folder: Path, rng: random.Random) -> None:
    def lines(tracks: list[Track], ending: Callable[[Track], str]) -> str:
        return "".join(
            f"{frame + 1},{track.number},{','.join(map(str, box))},{ending(track)}\n"
            for track in tracks
            for frame, box in track.boxes.items()
        )

    roles = {0: "0,7,1", 1: "0,3,1", 2: "0,1,1", 3: "0,12,0.5"}
    for video in VIDEOS:
        truth, found = make_tracks(rng, video)
        write_sequence(folder / "set" / video, lines(truth, lambda t: roles.get(t.kind, "1,1,1")))
        write(folder / f"results/{video}.txt", lines(found, lambda _: "0.9,-1,-1,-1"))


def write_mots(folder: Path, rng: random.Random) -> None:
    def lines(tracks: list[Track], classes: tuple[int, ...]) -> Iterator[str]:
        for frame in range(FRAMES):
            numbers = paint(tracks, frame)
            for track in tracks:
                if (mask := numbers == track.number).any():
                    head = f"{frame + 1} {track.number} {classes[track.kind % len(classes)]}"
                    yield f"{head} {HEIGHT} {WIDTH} {compress(mask)}\n"

    for video in VIDEOS:
        truth, found = make_tracks(rng, video)
        write_sequence(folder / "set" / video, "".join(lines(truth, (2, 2, 10))))
        write(folder / f"results/{video}.txt", "".join(lines(found, (2,))))


def write_indices(path: Path, numbers: NDArray[np.uint8]) -> None:
    """With as few bits as the numbers need."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.frombytes("P", numbers.shape[::-1], numbers.tobytes())
    image.putpalette([0, 0, 0] * (int(numbers.max()) + 1))
    image.save(path)


def write_davis(folder: Path, rng: random.Random) -> None:
    for video in VIDEOS:
        truth, found = make_tracks(rng, video)
        truth[-1].number = 255
        for frame in range(FRAMES):
            name = f"{video}/{frame:05}.png"
            write_indices(folder / "set/Annotations/480p" / name, paint(truth, frame))
            write_indices(folder / "results" / name, paint(found, frame))


def write_ytvis(folder: Path, rng: random.Random) -> None:
    def record(video_id: int, track: Track, encode: Callable[[Mask], object]) -> dict[str, Any]:
        masks = {frame: ellipse(box) for frame, box in track.boxes.items()}
        segmentations = [
            {"size": [HEIGHT, WIDTH], "counts": encode(masks[f])} if f in masks else None
            for f in range(FRAMES)
        ]
        return {
            "video_id": video_id,
            "width": WIDTH,
            "height": HEIGHT,
            "category_id": track.kind % 3 + 1,
            "segmentations": segmentations,
            "areas": [int(masks[f].sum()) if f in masks else None for f in range(FRAMES)],
        }

    videos: list[object] = []
    annotations: list[object] = []
    results: list[object] = []
    for video_id, video in enumerate(VIDEOS, 1):
        truth, found = make_tracks(rng, video)
        names = [f"{video}/{frame}.png" for frame in range(FRAMES)]
        videos.append({"id": video_id, "width": WIDTH, "height": HEIGHT, "file_names": names})
        for track in truth:
            marks = {"id": len(annotations) + 1, "iscrowd": int(track.number == 7)}
            annotations.append(record(video_id, track, run_lengths) | marks)
        results += [record(video_id, track, compress) | {"score": rng.random()} for track in found]
    categories = [{"id": i + 1, "name": name} for i, name in enumerate(["dog", "person", "sedan"])]
    labels = {"videos": videos, "annotations": annotations, "categories": categories}
    write(folder / "set/labels.json", json.dumps(labels))
    write(folder / "results/tracks.json", json.dumps(results))


WRITERS = {"mot": write_mot, "mots": write_mots, "davis": write_davis, "ytvis": write_ytvis}


def write_set(folder: Path, layout: str, seed: int) -> tuple[Path, Path]:
    """Gives the set and the results, as visd eval takes them."""
    WRITERS[layout](folder, random.Random(seed))
    return folder / "set", folder / ("results/tracks.json" if layout == "ytvis" else "results")
