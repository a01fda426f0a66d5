"""Makes a labelled set of small objects on tables, for bench/teaching.py.

Each kind is one object, cut by its mask from a COCO-format set. In every picture it lies somewhere
else, turned any way, a little nearer or further, in other light and with a shadow. The first three
pictures of a table hold each kind once. Three other objects lie about too, and are not labelled.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from pycocotools import mask as masks
from pycocotools.coco import COCO

WIDTH, HEIGHT, CELL = 640, 480, 120
KINDS, STRANGERS, EXAMPLE_PICTURES = 6, 3, 3


def cut_objects(folder: Path, category: int, rng: np.random.Generator) -> list[Image.Image]:
    """Those that are large enough to be sharp, one from each picture, shrunk to 45-85 pixels."""
    coco, objects = COCO(folder / "instances.json"), {}
    for each in coco.loadAnns(coco.getAnnIds(catIds=[category])):
        width, height = each["bbox"][2:]
        if min(width, height) >= 50 and each["area"] >= 0.3 * max(width, height) ** 2:
            picture = Image.open(folder / "images" / coco.imgs[each["image_id"]]["file_name"])
            alpha = Image.fromarray(255 * coco.annToMask(each))
            cut = Image.merge("RGBA", (*picture.convert("RGB").split(), alpha))
            cut = cut.crop(alpha.getbbox())
            cut.thumbnail((int(rng.integers(45, 86)),) * 2)
            objects[each["image_id"]] = cut
    return [objects[key] for key in rng.permutation(list(objects))]


def draw_wood(colour: np.ndarray, rng: np.random.Generator) -> Image.Image:
    grain = np.zeros((HEIGHT, WIDTH))
    for shape, strength in (((3, 3), 0.12), ((40, 4), 0.08), ((200, 12), 0.06)):
        noise = Image.fromarray(rng.normal(size=shape).astype(np.float32))
        grain += strength * np.array(noise.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
    return Image.fromarray((colour * (1 + grain[..., None])).clip(0, 255).astype(np.uint8))


def lay(table: Image.Image, cut: Image.Image, cell: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the object's mask."""
    size = np.array(cut.size) * rng.uniform(0.8, 1.2, 2)
    cut = cut.resize((round(size[0]), round(size[1])))
    cut = cut.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)
    row, column = divmod(cell, WIDTH // CELL)
    centre = (np.array([column, row]) + rng.uniform(0.35, 0.65, 2)) * CELL + (20, 0)
    left, top = (centre - np.array(cut.size) / 2).astype(int).tolist()
    alpha = Image.new("L", table.size)
    alpha.paste(cut.getchannel("A"), (left, top))
    shadow = alpha.filter(ImageFilter.GaussianBlur(4)).point(lambda value: value // 2)
    table.paste((0, 0, 0), (3, 4, WIDTH + 3, HEIGHT + 4), shadow)
    table.paste(ImageEnhance.Brightness(cut).enhance(rng.uniform(0.8, 1.2)), (left, top), cut)
    return np.asfortranarray(np.array(alpha) > 127)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--category", type=int, default=1000, help="of the objects to cut out")
    parser.add_argument("--tables", type=int, default=2)
    parser.add_argument("--pictures", type=int, default=11, help="of each table")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    objects = cut_objects(args.source, args.category, rng)
    (args.out / "images").mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for first in range(0, args.tables * KINDS, KINDS):
        colour = np.array([1, 0.8, 0.6]) ** rng.uniform(0.2, 1.5) * rng.uniform(120, 210)
        for index in range(args.pictures):
            table, kinds = draw_wood(colour, rng), list(range(first, first + KINDS))
            if index >= EXAMPLE_PICTURES:
                kinds = rng.choice(kinds, 9).tolist()
            kinds += rng.integers(args.tables * KINDS, len(objects), STRANGERS).tolist()
            image_id, cells = len(images) + 1, rng.permutation(WIDTH // CELL * (HEIGHT // CELL))
            for kind, cell in zip(kinds, cells.tolist(), strict=False):
                rle = masks.encode(lay(table, objects[kind], cell, rng).astype(np.uint8))
                if kind < first + KINDS:
                    annotations.append(
                        {"id": len(annotations) + 1, "image_id": image_id, "category_id": kind + 1}
                        | {"bbox": masks.toBbox(rle).tolist(), "area": int(masks.area(rle))}
                        | {"segmentation": rle | {"counts": rle["counts"].decode()}, "iscrowd": 0}
                    )
            name = f"{image_id}.jpg"
            table.save(args.out / "images" / name, quality=90)
            images.append({"id": image_id, "file_name": name, "width": WIDTH, "height": HEIGHT})
    categories = [{"id": i + 1, "name": f"kind {i + 1}"} for i in range(args.tables * KINDS)]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (args.out / "instances.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    main()
