"""Mask AP as a client gets it: posts a COCO set to /v1/segment, and scores with pycocotools."""

import argparse
import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from programs import Daemon, Json, RefusedError, serve

ROUTE = "/v1/segment?min_score=0.05"
FIGURES = ("AP", "AP50", "AP75", "AP small", "AP medium", "AP large")


def find_annotations(dataset: Path) -> Path:
    if dataset.is_file():
        return dataset
    found = list(dataset.glob("annotations/*.json")) or list(dataset.glob("*.json"))
    if len(found) != 1:
        sys.exit(f"{dataset} has {len(found)} .json files of annotations; name the one to use")
    return found[0]


def find_images(annotations: Path, file_name: str) -> Path:
    part = annotations.stem.rpartition("_")[2]
    for top in (annotations.parent, annotations.parent.parent):
        for folder in (top, top / "images", top / part, top / "images" / part):
            if (folder / file_name).is_file():
                return folder
    sys.exit(f"{file_name} is not beside {annotations}; name its folder with --images")


def segment(daemon: Daemon, images: list[Json], folder: Path) -> list[Json]:
    def results_of(image: Json) -> list[Json]:
        path = folder / image["file_name"]
        try:
            instances = daemon.ask("POST", ROUTE, path.read_bytes())["instances"]
        except RefusedError as error:
            raise RefusedError(f"{path}: {error}") from None
        return [
            {
                "image_id": image["id"],
                "category_id": instance["class_id"],
                "score": instance["score"],
                "segmentation": instance["mask"],
            }
            for instance in instances
        ]

    with ThreadPoolExecutor(2 * daemon.ask("GET", "/v1/info")["threads"]) as pool:
        return [result for results in pool.map(results_of, images) for result in results]


def score(labels: Json, results: list[Json]) -> list[float]:
    """In percent; negative where the set has no such object."""
    if not results:
        sys.exit("visd found nothing in any image")
    with contextlib.redirect_stdout(None):
        truth = COCO()
        truth.dataset = labels
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return [100 * figure for figure in evaluation.stats[: len(FIGURES)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a COCO instances file, or a folder with one")
    parser.add_argument("--images", type=Path, help="their folder, if it is not in a usual place")
    parser.add_argument("--precisions", nargs="+", default=["auto"], metavar="PRECISION")
    parser.add_argument("--limit", type=int, help="scores only the first LIMIT images")
    flags = parser.parse_args()

    annotations = find_annotations(flags.dataset.resolve())
    labels = json.loads(annotations.read_bytes())
    images = labels["images"] = labels["images"][: flags.limit]
    folder = flags.images or find_images(annotations, images[0]["file_name"])
    print(f"{len(images):>4} images", *(f"{name:>9}" for name in FIGURES))
    for precision in flags.precisions:
        with serve(precision, "memory") as daemon:
            used = daemon.ask("GET", "/v1/info")["precision"]
            results = segment(daemon, images, folder)
        figures = ["-" if figure < 0 else f"{figure:.2f}" for figure in score(labels, results)]
        print(f"{used:11}", *(f"{figure:>9}" for figure in figures), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (RefusedError, OSError) as error:
        sys.exit(str(error))
