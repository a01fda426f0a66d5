"""`visd eval` beside the real pycocotools, on seeded random sets."""

import copy
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from conftest import Program

Record = dict[str, Any]
CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}, {"id": 3, "name": "car"}]


def save(path: Path, value: object) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def figures_of(program: Program, *arguments: object) -> dict[str, float | None]:
    lines = map(str.split, program.run("eval", *arguments).stdout.splitlines())
    return {name: None if value == "-" else float(value) for name, value in lines}


def reference(labels: Path, results: Path) -> Any:
    truth = COCO(labels)
    evaluation = COCOeval(truth, truth.loadRes(str(results)), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    expected = [None if value < 0 else 100 * value for value in evaluation.stats]
    return pytest.approx(expected, abs=0.00501)


def outline(x: float, y: float, width: float, height: float) -> list[list[float]]:
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def fill(polygons: list[list[float]], image: Record) -> Record:
    rle = coco_mask.merge(coco_mask.frPyObjects(polygons, image["height"], image["width"]))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def uncompress(rle: Record) -> Record:
    pixels = coco_mask.decode(rle).ravel("F")
    edges = np.flatnonzero(np.diff(pixels, prepend=0, append=1 - pixels[-1]))
    return {"size": rle["size"], "counts": np.diff(edges, prepend=0).tolist()}


def random_case(seed: int) -> tuple[Record, list[Record]]:
    """Rectangles on a coarse grid, so that scores, overlaps and areas tie and sit on thresholds."""
    draw = random.Random(seed)
    ids = draw.sample(range(1000), 12)
    images = [{"id": i, "file_name": f"{i}.png", "width": 200, "height": 160} for i in ids]
    objects: list[Record] = []
    results: list[Record] = []
    for image in images:
        for _ in range(draw.choice([0, 1, 4, 12])):
            box = [8 * draw.randrange(5) for _ in "xy"]
            box += [draw.choice([16, 20, 32, 40, 80, 96, 120]) for _ in "wh"]
            owner = {"image_id": image["id"], "category_id": draw.choice([1, 1, 3, 18])}
            rle = fill(outline(*box), image)
            label = {"id": len(objects) + 1, "iscrowd": int(draw.random() < 0.15)}
            label["area"] = draw.choice([box[2] * box[3]] * 5 + [1024, 9216])
            shape = draw.choice([outline(*box), rle, uncompress(rle)])
            objects.append({**owner, **label, "segmentation": shape})
            for _ in range(draw.choice([0, 1, 2, 3, 3, 40])):
                near = [value + draw.choice([0, 0, 0, 2, -2, 4, -4, -8, 8]) for value in box]
                result = {**owner, "score": draw.randrange(20) / 20}
                result["segmentation"] = fill(outline(*near), image)
                if draw.random() < 0.1:
                    result["category_id"] = draw.choice([1, 3, 77])
                if seed % 4 == 0:
                    result["bbox"] = [*near[:2], near[2] + 9, near[3] + 9]
                results.append(result)
    draw.shuffle(objects)
    draw.shuffle(results)
    categories = [*CATEGORIES, {"id": 5, "name": "unused"}]
    return {"images": images, "annotations": objects, "categories": categories}, results


@pytest.mark.parametrize("seed", range(24))
def test_figures_equal_pycocotools(visd: Program, tmp_path: Path, seed: int) -> None:
    labels, results = random_case(seed)
    paths = save(tmp_path / "labels.json", labels), save(tmp_path / "results.json", results)
    assert list(figures_of(visd, paths[0], "--results", paths[1]).values()) == reference(*paths)


def test_polygons_fill_as_in_pycocotools(visd: Program, tmp_path: Path) -> None:
    """With at most 19 pixels in a frame, one wrong pixel takes an IoU below 0.95."""
    draw = random.Random(7)
    images, objects, results = [], [], []
    for index in range(3000):
        width, height = draw.choice([(4, 4), (3, 6), (6, 3), (1, 19), (19, 1)])
        image = {"id": index, "file_name": "none", "width": width, "height": height}
        reach, digits = draw.choice([0, 1, 3, 200]), draw.choice([0, 1, 2])
        polygons = [
            [
                round(draw.uniform(-reach, side + reach), digits)
                for side in (width, height) * corners
            ]
            for corners in draw.choices(range(3, 8), k=draw.choice([1, 1, 2, 3]))
        ]
        rle = fill(polygons, image)
        if coco_mask.area(rle) > 0:
            images.append(image)
            owner = {"image_id": index, "category_id": 1}
            objects.append({**owner, "segmentation": polygons})
            results.append({**owner, "segmentation": rle, "score": 1})
    assert len(images) > 2000
    labels = {"images": images, "annotations": objects, "categories": CATEGORIES}
    paths = save(tmp_path / "labels.json", labels), save(tmp_path / "results.json", results)
    assert figures_of(visd, paths[0], "--results", paths[1])["AP"] == 100


IMAGE = {"id": 7, "file_name": "a.png", "width": 64, "height": 32}
OBJECT = {"id": 1, "image_id": 7, "category_id": 1, "segmentation": outline(8, 8, 16, 16)}
RESULT = {**OBJECT, "score": 0.5}
SMALL_SET: Record = {"images": [IMAGE], "annotations": [OBJECT], "categories": CATEGORIES}


def test_files_as_other_tools_save_them(visd: Program, tmp_path: Path) -> None:
    labels = {**SMALL_SET, "images": [{**IMAGE, "width": 64.0}]}
    labels["annotations"] = [{**OBJECT, "iscrowd": False, "area": None}]
    for name, value in {"labels.json": labels, "results.json": [RESULT]}.items():
        (tmp_path / name).write_text(json.dumps(value, indent=1), "utf-8-sig", newline="\r\n")
    figures = figures_of(visd, tmp_path / "labels.json", "--results", tmp_path / "results.json")
    assert (figures["AP"], figures["AP_small"], figures["AP_large"]) == (100, 100, None)


def test_no_results_score_zero(visd: Program, tmp_path: Path) -> None:
    labels, results = save(tmp_path / "labels.json", SMALL_SET), save(tmp_path / "none.json", [])
    assert set(figures_of(visd, labels, "--results", results).values()) == {0, None}


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {}, "two images have the id 7"),
        ("images", {"id": "8"}, 'images[1]: "id" must be an integer'),
        ("images", {"id": 8, "width": 0}, 'images[1]: "width" must be an integer from 1'),
        ("images", {"id": 8, "height": 2**32 + 1}, 'images[1]: "height" must be an integer'),
        ("images", {"id": 8, "file_name": None}, 'images[1]: "file_name" must be a string'),
        ("categories", {}, "two categories have the id 18"),
        ("annotations", {"image_id": 9}, "annotations[1]: the set has no image with the id 9"),
        ("annotations", {"category_id": 2}, "annotations[1]: the set has no category"),
        ("annotations", {"iscrowd": "1"}, 'annotations[1]: "iscrowd" must be'),
        ("annotations", {"area": "256"}, 'annotations[1]: "area" must be'),
        ("annotations", {"segmentation": []}, "a box alone is not a mask"),
        ("annotations", {"segmentation": [1, 2, 3, 4, 5, 6]}, "polygons must have the form"),
        ("annotations", {"segmentation": [[0, 0, 9, 9, 0, 9], [1]]}, "polygons must have the form"),
        ("annotations", {"segmentation": [[0, 0, 1e300, 9, 0, 9]]}, "1e+300 is out of range"),
        ("annotations", {"segmentation": {"size": [64, 32], "counts": [2048]}}, "[32, 64]"),
        ("annotations", {"segmentation": {"size": [32, 64], "counts": [-1, 2049]}}, '"counts"'),
        ("annotations", {"segmentation": {"size": [32, 64], "counts": [5]}}, "annotations[1]: "),
        ("annotations", {"segmentation": {"size": [32, 64], "counts": "~"}}, "annotations[1]: "),
        ("results", {"score": "high"}, 'results[1]: "score" must be a number'),
        ("results", {"image_id": 9}, "results[1]: the set has no image with the id 9"),
    ],
)
def test_a_bad_record_is_named(
    visd: Program, tmp_path: Path, section: str, change: Record, message: str
) -> None:
    records = copy.deepcopy({**SMALL_SET, "results": [RESULT]})
    records[section].append({**records[section][0], **change})
    results = save(tmp_path / "results.json", records.pop("results"))
    labels = save(tmp_path / "labels.json", records)
    shown = visd.run("eval", labels, "--results", results, status=1).stderr
    assert f"{results if section == 'results' else labels}: " in shown
    assert message in shown


def test_a_bad_file_or_folder_is_named(visd: Program, tmp_path: Path) -> None:
    def refusal(*arguments: object) -> str:
        return visd.run("eval", *arguments, status=1).stderr

    assert "absent: No such file" in refusal(tmp_path / "absent")
    assert "no .json file" in refusal(tmp_path)
    for text, message in [("", "not JSON"), ('{\n"a": NaN}', "a.json:2:"), ("[]", "a COCO set")]:
        (tmp_path / "a.json").write_text(text)
        assert message in refusal(tmp_path)
    (tmp_path / "a.json").write_text('{"images": [], "images": []}')
    assert "duplicate object key" in refusal(tmp_path)
    (tmp_path / "a.json").write_text(json.dumps(SMALL_SET), "utf-16")
    assert "a.json: not plain text; save it as UTF-8, not UTF-16" in refusal(tmp_path)
    with (tmp_path / "a.json").open("w") as sparse:
        sparse.truncate(2**31 + 1)
    assert "a.json: larger than" in refusal(tmp_path)
    labels = save(tmp_path / "b.json", SMALL_SET)
    assert "holds 2 .json files" in refusal(tmp_path)
    assert "must be a list of detections" in refusal(labels, "--results", labels)
    assert "a.png: No such file" in refusal(labels)


def paint_set(labels: Path, folder: Path, count: int = 1) -> None:
    """Each image has a bright person, and a dog so dim that it scores below the usual min_score."""
    folder.mkdir(parents=True, exist_ok=True)
    images: list[Record] = []
    objects: list[Record] = []
    for index in range(count):
        picture = Image.new("RGB", (96, 64))
        images.append({"id": 100 - index, "file_name": f"{index}.png", "width": 96, "height": 64})
        for category, colour, x in [(1, (255, 0, 0), index), (18, (0, 0, 180), 70)]:
            picture.paste(colour, (x, 8, x + 20, 48))
            label = {"id": len(objects) + 1, "iscrowd": 0, "area": 800, "category_id": category}
            objects.append(
                {**label, "image_id": 100 - index, "segmentation": outline(x, 8, 20, 40)}
            )
        picture.save(folder / f"{index}.png")
    save(labels, {"images": images, "annotations": objects, "categories": CATEGORIES})


def test_the_model_is_scored_and_its_results_saved(blobs: Program, tmp_path: Path) -> None:
    labels, out = tmp_path / "set" / "instances.json", tmp_path / "out.json"
    paint_set(labels, labels.parent / "images", count=30)
    assert figures_of(blobs, labels, "--set", "size=64")["AP"] == 100
    assert figures_of(blobs, labels, "--set", "size=64", "--set", "min_score=0.5")["AP"] == 50
    shown = blobs.run("eval", labels, env={"VISD_SET": "size=64 classes=dog"})
    assert (shown.stdout.split()[:2], shown.stderr) == (["AP", "50.00"], "")

    coarse = figures_of(blobs, labels, "--set", "size=32", "--out", out)
    assert coarse["AP"] not in (0, 100)
    assert list(coarse.values()) == reference(labels, out)
    assert figures_of(blobs, labels, "--results", out) == coarse


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("_annotations.coco.json", "."),
        ("instances.json", "images"),
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_val2017.json", "images/val2017"),
        ("annotations/instances_default.json", "images"),
    ],
)
def test_usual_layouts(blobs: Program, tmp_path: Path, labels: str, images: str) -> None:
    paint_set(tmp_path / labels, tmp_path / images)
    assert figures_of(blobs, tmp_path, "--set=size=64")["AP"] == 100


def test_images_elsewhere_and_other_names(blobs: Program, tmp_path: Path) -> None:
    labels = tmp_path / "labels.json"
    paint_set(labels, tmp_path / "elsewhere")
    labels.write_text(labels.read_text().replace("person", "helmet"))
    assert '1 "helmet"' in blobs.run("eval", labels, "--images", tmp_path / "elsewhere").stderr


def test_a_failed_run_names_its_cause_and_loses_nothing(blobs: Program, tmp_path: Path) -> None:
    def refusal(*arguments: object, status: int = 1) -> str:
        return blobs.run("eval", labels, *arguments, status=status).stderr

    labels, out = tmp_path / "labels.json", save(tmp_path / "out.json", "precious")
    paint_set(labels, tmp_path, count=20)
    assert "size" in refusal("--set", "size=7", status=2)
    assert "tracker" in refusal("--set", "tracker=iou", status=2)
    assert "mask" in refusal("--set", "mask=none", status=2)
    assert "takes no --out" in refusal("--results", out, "--out", out, status=2)
    assert "not the set's own" in refusal("--out", labels)
    assert "No such file" in refusal("--out", tmp_path / "absent" / "out.json")
    Image.new("RGB", (64, 96)).save(tmp_path / "9.png")
    assert "9.png: it is 64x96 when upright, but labelled as 96x64" in refusal("--out", out)
    (tmp_path / "15.png").write_text("not a picture")
    assert "15.png: " in refusal("--out", out)
    assert out.read_text() == '"precious"'
