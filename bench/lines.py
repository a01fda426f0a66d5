"""Line counts against a MOTChallenge ground truth, over nine upright lines across each video."""

import argparse
import configparser
import csv
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from programs import run_visd

PLACES = [tenth / 10 for tenth in range(1, 10)]
LINES = [{"name": str(x), "points": [[x, 1], [x, 0]]} for x in PLACES]  # "in" is to the right
TOLERANCE_S = 0.5


class Crossing(NamedTuple):
    frame: int
    line: str
    direction: str


def read_truth(path: Path, width: int) -> list[Crossing]:
    """Every step of a labelled box's centre over a line, with no margin."""
    with path.open(encoding="utf-8-sig") as file:
        rows = sorted([float(cell) for cell in row] for row in csv.reader(file) if row)
    crossings = []
    last: dict[float, float] = {}
    for frame, identity, left, _, box_width, _, counts, *_ in rows:
        x = (left - 1 + box_width / 2) / width  # frames and pixels count from 1
        for place in PLACES:
            if counts and (x > place) != (last.get(identity, x) > place):
                crossings.append(Crossing(int(frame) - 1, str(place), "in" if x > place else "out"))
        last[identity] = x
    return crossings


def count(images: Path, fps: float, flags: list[str]) -> list[Crossing]:
    options = ["classes=person", "mask=none", f"fps={fps}", f"lines={json.dumps(LINES)}"]
    printed = run_visd("track", images, *(f"--set={option}" for option in options), *flags)
    return [
        Crossing(result["frame"], event["line"], event["direction"])
        for result in map(json.loads, printed.splitlines())
        for event in result["events"]
    ]


def compare(truth: list[Crossing], found: list[Crossing], fps: float) -> list[int]:
    """Misses and false counts cancel in a total, so this also pairs the crossings off in time."""
    totals = Counter(crossing[1:] for crossing in found)
    totals.subtract(crossing[1:] for crossing in truth)
    spare = list(found)
    for real in truth:
        for other in spare:
            if other[1:] == real[1:] and abs(other.frame - real.frame) <= TOLERANCE_S * fps:
                spare.remove(other)
                break
    missed = len(truth) - (len(found) - len(spare))
    return [len(truth), len(found), sum(map(abs, totals.values())), missed, len(spare)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags, written --name=value, go to visd track."
    )
    parser.add_argument("videos", type=Path, nargs="+", help="folders that have a seqinfo.ini")
    arguments, flags = parser.parse_known_args()
    print("| Video | True crossings | Counted | Error of the totals | Missed | False |")
    print("|---|---|---|---|---|---|")
    for folder in arguments.videos:
        settings = configparser.ConfigParser()
        settings.read_string((folder / "seqinfo.ini").read_text(encoding="utf-8-sig"))
        video = settings["Sequence"]
        fps = float(video["frameRate"])
        truth = read_truth(folder / "gt/gt.txt", int(video["imWidth"]))
        figures = compare(truth, count(folder / video["imDir"], fps, flags), fps)
        print("|", " | ".join(map(str, [folder.name, *figures])), "|")


if __name__ == "__main__":
    main()
