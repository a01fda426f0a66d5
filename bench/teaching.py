"""Teaches each class of a COCO set from its first boxes, over HTTP, and scores the masks that
/v1/segment then gives on the images that gave no example."""

import argparse
import json
import statistics
import time
from pathlib import Path
from urllib.parse import quote

from accuracy import find_annotations, find_images, score, segment
from programs import Daemon, Json, serve


def teach(daemon: Daemon, labels: Json, folder: Path, examples: list[Json]) -> dict[int, int]:
    """Returns the set's category for each taught class's id."""
    names = {category["id"]: category["name"] for category in labels["categories"]}
    files = {image["id"]: folder / image["file_name"] for image in labels["images"]}
    categories, seconds = {}, []
    for example in examples:
        label, box = quote(names[example["category_id"]]), ",".join(map(str, example["bbox"]))
        start = time.monotonic()
        route = f"/v1/classes/{label}/examples?box={box}"
        reply = daemon.ask("POST", route, files[example["image_id"]].read_bytes())
        seconds.append(time.monotonic() - start)
        categories[reply["class_id"]] = example["category_id"]
    print(f"{len(examples)} examples, {statistics.median(seconds):.2f} s each")
    return categories


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--examples", type=int, default=5, help="of each class")
    parser.add_argument("--every", type=int, default=1, help="score only every Nth image")
    parser.add_argument("--out", type=Path, help="for the results, in COCO's format")
    args, flags = parser.parse_known_args()

    annotations = find_annotations(args.dataset)
    labels = json.loads(annotations.read_text())
    folder = find_images(annotations, labels["images"][0]["file_name"])
    examples = []
    for category in labels["categories"]:
        own = [each for each in labels["annotations"] if each["category_id"] == category["id"]]
        examples += own[: args.examples]
    shown = {example["image_id"] for example in examples}
    images = [image for image in labels["images"] if image["id"] not in shown][:: args.every]
    with serve("auto", "memory", *flags) as daemon:
        categories = teach(daemon, labels, folder, examples)
        results = [
            result | {"category_id": categories[result["category_id"]]}
            for result in segment(daemon, images, folder)
            if result["category_id"] in categories
        ]
    if args.out:
        args.out.write_text(json.dumps(results))
    ids = {image["id"] for image in images}
    truth = [each for each in labels["annotations"] if each["image_id"] in ids]
    ap, ap50, *_ = score(labels | {"images": images, "annotations": truth}, results)
    print(f"{len(images)} images: mask AP {ap:.1f}, AP50 {ap50:.1f}")


if __name__ == "__main__":
    main()
