"""How often ids hold on clips made by pasting masked objects; see docs/tracking.md.

Each pair of objects crosses with one hidden, takes turns at the frame's edge, and stands still.
All the clips go through one `visd track`, with enough empty frames between them to end every track.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from programs import Json, run_visd

WIDTH, HEIGHT, FLOOR = 384, 256, 240
LOST_FRAMES = 50  # the default lost_ms, at the default fps
STEPS = 8  # that an object takes to go out of sight
REST = 5  # frames at the end of a clip, among which there is a key frame
LEAST_AREA = 100 * 100
NOISE, NOISE_PATTERNS, DIMMED = 4, 6, 0.7


@dataclass
class Frame:
    path: Path
    boxes: list[list[int]]  # of the objects, in the order in which they were pasted


Shots = list[tuple[Frame, Json]]
Judge = Callable[[Shots], bool | None]  # None if the model does not find the objects in plain view


def cut_objects(labels: Path, images: Path, classes: list[str]) -> list[Image.Image]:
    """From each image its largest object that is large, and that no edge cuts."""
    coco = json.loads(labels.read_text())
    wanted = {each["id"] for each in coco["categories"] if not classes or each["name"] in classes}
    about = {each["id"]: each for each in coco["images"]}
    chosen = {}
    for each in sorted(coco["annotations"], key=lambda each: each["area"]):
        (x, y, width, height), image = each["bbox"], about[each["image_id"]]
        whole = x > 2 and x + width < image["width"] - 2 and y + height < image["height"] - 2
        if whole and each["area"] >= LEAST_AREA and each["category_id"] in wanted:
            chosen[each["image_id"]] = each
    objects = []
    for each in chosen.values():
        image, shape = about[each["image_id"]], each["segmentation"]
        if isinstance(shape, list):
            shape = coco_mask.merge(coco_mask.frPyObjects(shape, image["height"], image["width"]))
        elif isinstance(shape["counts"], list):
            continue  # a crowd
        picture = Image.open(images / image["file_name"]).convert("RGB")
        picture.putalpha(Image.fromarray(coco_mask.decode(shape) * 255))
        objects.append(picture.crop(picture.getchannel("A").getbbox()))
    return objects


class Stage:
    """Paints frames, and keeps each in a file."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.count = folder, 0
        self.rng = np.random.default_rng(seed)
        patches = self.rng.integers(110, 190, (3, 4, 3), np.uint8)
        self.backdrop = Image.fromarray(patches).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
        folder.mkdir()

    def paint(self, *places: tuple[Image.Image, float], light: float = 1, noise: int = 0) -> Frame:
        """A place is an object and the x of its centre."""
        picture, boxes = self.backdrop.copy(), []
        for thing, x in places:
            corner = round(x - thing.width / 2), FLOOR - thing.height
            picture.paste(thing, corner, thing)
            boxes.append([*corner, *thing.size])
        pixels = light * np.asarray(picture) + self.rng.normal(0, noise, (HEIGHT, WIDTH, 3))
        self.count += 1
        path = self.folder / f"{self.count}.bmp"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
        return Frame(path, boxes)


def id_at(shot: tuple[Frame, Json], index: int) -> int | None:
    frame, result = shot
    found = result["instances"]
    if not found:
        return None
    boxes = np.array([each["box"] for each in found], float)
    overlaps = coco_mask.iou(boxes, np.array([frame.boxes[index]], float), [0])[:, 0]
    return int(found[overlaps.argmax()]["track_id"]) if overlaps.max() >= 0.5 else None


def is_newcomer(number: int | None, shots: Shots) -> bool:
    return any(number in result["started"] for _, result in shots[-STEPS - REST :])


def judge_crossing(shots: Shots, hidden: int) -> bool | None:
    back, front = id_at(shots[0], 0), id_at(shots[0], 1)
    back_again, front_again = id_at(shots[-1], 0), id_at(shots[-1], 1)
    if back is None or front is None:
        return None
    meanwhile = shots[STEPS : STEPS + hidden]
    listed = {each["track_id"] for _, result in meanwhile for each in result["instances"]}
    returned = back_again == back if hidden < LOST_FRAMES else is_newcomer(back_again, shots)
    return returned and front_again == front and back not in listed


def judge_turns(shots: Shots) -> bool | None:
    first, second = id_at(shots[0], 0), id_at(shots[-1], 0)
    if first is None or second is None:
        return None
    return is_newcomer(second, shots)


def judge_still(shots: Shots) -> bool | None:
    if None in (id_at(shots[0], 0), id_at(shots[0], 1)):
        return None
    ids = [{id_at(shot, index) for shot in shots} - {None} for index in (0, 1)]
    started = [number for _, result in shots for number in result["started"]]
    return all(len(own) == 1 and sum(number in own for number in started) == 1 for own in ids)


def clips_of(
    stage: Stage, pair: list[Image.Image], still_frames: int
) -> Iterator[tuple[str, list[Frame], Judge]]:
    back, front = ImageOps.contain(pair[0], (110, 170)), ImageOps.contain(pair[1], (160, 220))
    middle = WIDTH / 2
    passing = [
        stage.paint((back, middle + 15 * step), (front, middle - 5 * step))
        for step in range(-STEPS, STEPS + 1)
        if step != 0
    ]
    behind = stage.paint((front, middle))
    for hidden in (1, 15, 60):
        frames = passing[:STEPS] + [behind] * hidden + passing[STEPS:] + passing[-1:] * REST
        yield f"hidden for {hidden}", frames, partial(judge_crossing, hidden=hidden)

    leaving, coming = (
        [stage.paint((thing, WIDTH - thing.width * (0.6 - step / STEPS))) for step in range(STEPS)]
        for thing in (ImageOps.contain(each, (160, 200)) for each in pair)
    )
    frames = leaving + [stage.paint()] * 5 + coming[::-1] + coming[:1] * REST
    yield "another enters", frames, judge_turns

    if still_frames:
        frames = []
        for light in (1, DIMMED):
            places = (back, 0.22 * WIDTH), (front, 0.7 * WIDTH)
            takes = [stage.paint(*places, light=light, noise=NOISE) for _ in range(NOISE_PATTERNS)]
            frames += [takes[i] for i in stage.rng.integers(len(takes), size=still_frames // 2)]
        yield "still", frames, judge_still


def play(frames: list[Frame], folder: Path, flags: list[object]) -> Shots:
    folder.mkdir()
    for number, frame in enumerate(frames):
        (folder / f"{number}.bmp").symlink_to(frame.path)
    lines = run_visd("track", folder, f"--set=size={HEIGHT}", "--set=mask=none", *flags)
    return list(zip(frames, map(json.loads, lines.splitlines()), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to visd track.")
    parser.add_argument("labels", type=Path, help="a COCO instances file")
    parser.add_argument("images", type=Path, help="its folder of images")
    parser.add_argument("--classes", nargs="+", default=[], help="paste only these")
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--still-pairs", type=int, default=4, help="how many also stand still")
    parser.add_argument("--still-frames", type=int, default=3000)
    arguments, flags = parser.parse_known_args()
    objects = cut_objects(arguments.labels, arguments.images, arguments.classes)
    random.Random(0).shuffle(objects)

    with tempfile.TemporaryDirectory() as scratch:
        film: list[Frame] = []
        trials = []
        for number in range(min(arguments.pairs, len(objects) // 2)):
            stage = Stage(Path(scratch, str(number)), number)
            pause = [stage.paint()] * (LOST_FRAMES + 1)
            still_frames = arguments.still_frames if number < arguments.still_pairs else 0
            for name, frames, judge in clips_of(stage, objects[2 * number :][:2], still_frames):
                trials.append((name, slice(len(film), len(film) + len(frames)), judge))
                film += frames + pause
        shots = play(film, Path(scratch, "film"), [*flags])

    verdicts = defaultdict(list)
    for name, span, judge in trials:
        verdicts[name].append(judge(shots[span]))
    for name, each in verdicts.items():
        right, wrong = each.count(True), each.count(False)
        print(f"{name}: {right} of {right + wrong} right, {each.count(None)} not found")


if __name__ == "__main__":
    main()
