"""Unknown objects: their recall on a COCO set, and simulated clips for the open-world protocol."""

import argparse
import json
import random
import sys
from pathlib import Path

import numpy as np
import pycocotools.mask as coco_mask
from PIL import Image

from accuracy import find_annotations, find_images
from programs import Json, RefusedError, serve

BEST, FOUND_IOU = 10, 0.5
FRAMES = 5


class Stills:
    """A COCO set, with its masks as run lengths."""

    def __init__(self, dataset: Path) -> None:
        path = find_annotations(dataset.resolve())
        labels = json.loads(path.read_bytes())
        self.images: list[Json] = labels["images"]
        self.names: dict[int, str] = {row["id"]: row["name"] for row in labels["categories"]}
        self.folder = find_images(path, self.images[0]["file_name"])
        self._annotations: list[Json] = labels["annotations"]

    def objects(self, image: Json) -> list[Json]:
        def rle(shape: Json) -> Json:
            if isinstance(shape, dict) and isinstance(shape["counts"], str):
                return shape
            pieces = coco_mask.frPyObjects(shape, image["height"], image["width"])
            return dict(coco_mask.merge(pieces) if isinstance(shape, list) else pieces)

        return [
            {
                "name": self.names[row["category_id"]],
                "crowd": row.get("iscrowd", 0),
                "mask": rle(row["segmentation"]),
            }
            for row in self._annotations
            if row["image_id"] == image["id"]
        ]


def best_ious(masks: list[Json], others: list[Json]) -> list[float]:
    """For each of `masks`, its highest IoU with any of the others."""
    if not masks or not others:
        return [0.0] * len(masks)
    return list(coco_mask.iou(masks, others, [0] * len(others)).max(axis=1))


def recall(flags: argparse.Namespace) -> None:
    stills = Stills(flags.dataset)
    found = found_by_default = wanted = listed = unlabelled = 0
    with serve("auto", "memory") as daemon:
        default = daemon.ask("GET", "/v1/info")["defaults"]["min_score"]
        for image in stills.images:
            body = (stills.folder / image["file_name"]).read_bytes()
            route = "/v1/segment?classes=unknown"
            unknown = daemon.ask("POST", f"{route}&min_score=0.01", body)["instances"]
            objects = stills.objects(image)
            truth = [row["mask"] for row in objects if row["name"] == "unknown"]
            best = [row["mask"] for row in unknown[:BEST]]
            sure = [row["mask"] for row in daemon.ask("POST", route, body)["instances"]]
            wanted += len(truth)
            found += sum(iou >= FOUND_IOU for iou in best_ious(truth, best))
            found_by_default += sum(iou >= FOUND_IOU for iou in best_ious(truth, sure))
            listed += len(sure)
            labelled = [row["mask"] for row in objects]
            unlabelled += sum(iou < FOUND_IOU for iou in best_ious(sure, labelled))
    count = len(stills.images)
    print(f"{wanted} unknown objects in {count} images")
    print(f"recall of each image's {BEST} best: {100 * found / max(wanted, 1):.1f}%")
    print(f"recall at min_score {default}: {100 * found_by_default / max(wanted, 1):.1f}%")
    print(f"an image then has {listed / count:.2f}, of which {unlabelled / count:.2f} fit no label")


def film(stills: Stills, image: Json, folder: Path, chance: random.Random) -> list[Json]:
    """Writes the frames of a camera that pans and zooms over a still, and returns the tracks."""
    size = width, height = image["width"], image["height"]

    def window() -> list[float]:
        share = chance.uniform(0.88, 1)
        left, top = (chance.uniform(0, 1 - share) * side for side in size)
        return [left, top, left + share * width, top + share * height]

    windows = [tuple(edges) for edges in np.linspace(window(), window(), FRAMES)]
    picture = Image.open(stills.folder / image["file_name"]).convert("RGB")
    folder.mkdir(parents=True)
    for number, edges in enumerate(windows):
        frame = picture.transform(size, Image.Transform.EXTENT, edges, Image.Resampling.BICUBIC)
        frame.save(folder / f"{number}.jpg", quality=95)

    def seen(mask: Image.Image, edges: tuple[float, ...]) -> Json | None:
        pixels = np.asfortranarray(mask.transform(size, Image.Transform.EXTENT, edges))
        counts = coco_mask.encode(pixels)["counts"].decode()
        return {"size": [height, width], "counts": counts} if pixels.any() else None

    tracks = []
    for row in stills.objects(image):
        mask = Image.fromarray(coco_mask.decode(row["mask"]))
        masks = [seen(mask, edges) for edges in windows]
        if any(masks):
            tracks.append({"name": row["name"], "iscrowd": row["crowd"], "segmentations": masks})
    return tracks


def clips(flags: argparse.Namespace) -> None:
    chance = random.Random(0)
    ids: dict[str, int] = {}
    videos: list[Json] = []
    annotations: list[Json] = []
    for stills in map(Stills, flags.datasets):
        for name in stills.names.values():
            ids.setdefault(name, len(ids) + 1)
        for image in stills.images[:: flags.every]:
            number = len(videos) + 1
            names = [f"{number}/{frame}.jpg" for frame in range(FRAMES)]
            size = {"width": image["width"], "height": image["height"]}
            videos.append({"id": number, "length": FRAMES, "file_names": names, **size})
            for track in film(stills, image, flags.out / "images" / str(number), chance):
                place = {"id": len(annotations) + 1, "video_id": number}
                annotations.append({**place, "category_id": ids[track.pop("name")], **track})
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    labels = {"videos": videos, "categories": categories, "annotations": annotations}
    (flags.out / "videos.json").write_text(json.dumps(labels))
    print(f"{flags.out / 'videos.json'}: {len(videos)} clips with {len(annotations)} tracks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("recall", help="of a set's category `unknown`, through HTTP")
    command.add_argument("dataset", type=Path)
    command.set_defaults(run=recall)
    command = commands.add_parser("clips", help="turns sets of stills into one YouTube-VIS set")
    command.add_argument("datasets", type=Path, nargs="+")
    command.add_argument("--out", type=Path, required=True, help="a new folder")
    command.add_argument("--every", type=int, default=1, help="takes only every EVERYth image")
    command.set_defaults(run=clips)
    flags = parser.parse_args()
    flags.run(flags)


if __name__ == "__main__":
    try:
        main()
    except (RefusedError, OSError) as error:
        sys.exit(str(error))
