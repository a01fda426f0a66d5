"""Scores visd's trackers beside ByteTrack, OC-SORT and BoT-SORT; see docs/tracking.md.

The peers get visd's own detections, and each is tried with many thresholds, of which its best
counts. `visd eval` scores everybody.
"""

import argparse
import configparser
import itertools
import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import supervision as sv
import trackers
from pycocotools import mask as coco_mask

from programs import Json, run_visd
from report import rewrite, table

STRIDES = (1, 5)
OURS = ("match", "rovis", "iou")
PEERS = {
    "ByteTrack": trackers.ByteTrackTracker,
    "OC-SORT": trackers.OCSORTTracker,
    "BoT-SORT": trackers.BoTSORTTracker,
}
THRESHOLDS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
LOST_FRAMES = (30, 60)  # at 30 frames a second
LEAST_SCORE = 0.1

# What is taken from `rovis`, the options that do so, and what the paper reports of it on OVIS.
ABLATIONS = (
    ("nothing", (), "30.2"),
    ("inactive tracks", ("lost_ms=0",), "-"),
    ("NMS among tracks", ("track_nms=none",), "-"),
    ("joint NMS", ("joint_nms=none",), "-"),
    ("both stages of NMS", ("track_nms=none", "joint_nms=none"), "about 2 less"),
    ("adopting answers", ("track_answers=own",), "-"),
    ("answering alone", ("track_answers=adopted",), "-"),
    ("plain NMS, for matrix NMS", ("track_nms=matrix", "joint_nms=matrix"), "-"),
)
TRAINING_ABLATIONS = (
    ("nothing, after a short training", "30.2"),
    ("false negatives from that training", "about 2 less"),
    ("false positives from that training", "about 3 less"),
)


@dataclass
class Video:
    folder: Path
    fps: float
    images: list[Path]
    has_masks: bool
    detections: list[list[Json]]


def evaluate(labels: Path, *flags: object) -> dict[str, dict[str, float]]:
    head, *rows = map(str.split, run_visd("eval", labels, *flags).splitlines())
    return {row[0]: dict(zip(head[1:], map(float, row[1:]), strict=True)) for row in rows}


def detect(folder: Path, replay: Path, scratch: Path) -> Video:
    """Takes the video's frames for a set of images, and has visd find the people in each."""
    parser = configparser.ConfigParser()
    parser.read(folder / "seqinfo.ini")
    info = parser["Sequence"]
    images = sorted((folder / info["imDir"]).glob(f"*{info['imExt']}"))
    size = {"width": int(info["imWidth"]), "height": int(info["imHeight"])}
    stills = {
        "images": [{"id": i, "file_name": str(p.resolve()), **size} for i, p in enumerate(images)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [],
    }
    labels, out = scratch / "stills.json", scratch / "detections.json"
    labels.write_text(json.dumps(stills))
    options = ("--set=classes=person", f"--set=min_score={LEAST_SCORE}")
    run_visd("eval", labels, "--replay", replay, "--out", out, *options)
    detections: list[list[Json]] = [[] for _ in images]
    for found in json.loads(out.read_text()):
        found["box"] = coco_mask.toBbox(found["segmentation"])
        detections[found["image_id"]].append(found)
    has_masks = "," not in (folder / "gt/gt.txt").read_text()
    return Video(folder, float(info["frameRate"]), images, has_masks, detections)


def run_peer(tracker: Any, video: Video, stride: int) -> Iterator[str]:
    """Gives the lines of a results file."""
    for frame in range(0, len(video.images), stride):
        found = video.detections[frame]
        corners = np.array([each["box"] for each in found]).reshape(-1, 4)
        corners[:, 2:] += corners[:, :2]
        given = sv.Detections(
            corners,
            confidence=np.array([each["score"] for each in found]),
            data={"index": np.arange(len(found))},
        )
        follows_camera = isinstance(tracker, trackers.BoTSORTTracker)
        picture = cv2.imread(str(video.images[frame])) if follows_camera else None
        tracked = tracker.update(given, picture)
        for number, index in zip(tracked.tracker_id, tracked.data.get("index", []), strict=True):
            mask, (x, y, width, height) = found[index]["segmentation"], found[index]["box"]
            if number >= 0 and video.has_masks:
                yield f"{frame + 1} {number} 2 {mask['size'][0]} {mask['size'][1]} {mask['counts']}"
            elif number >= 0:
                yield f"{frame + 1},{number},{x + 1},{y + 1},{width},{height}"


def score_peer(name: str, settings: Json, video: Video, stride: int, scratch: Path) -> float:
    tracker = PEERS[name](frame_rate=video.fps / stride, **settings)
    results = scratch / "results.txt"
    results.write_text("\n".join(run_peer(tracker, video, stride)))
    return evaluate(video.folder, "--results", results, "--every", stride, "--boxes")["all"]["HOTA"]


def settings_for(name: str) -> Iterator[Json]:
    for threshold, lost in itertools.product(THRESHOLDS, LOST_FRAMES):
        settings = {"high_conf_det_threshold": threshold, "lost_track_buffer": lost}
        if name != "OC-SORT":
            settings["track_activation_threshold"] = threshold
        yield settings | {"minimum_consecutive_frames": 1}


def best_of_peer(name: str, videos: list[Video], stride: int, scratch: Path) -> list[float]:
    trials = [
        [score_peer(name, settings, video, stride, scratch) for video in videos]
        for settings in settings_for(name)
    ]
    return max(trials, key=statistics.mean)


def our_flags(tracker: str, stride: int, replay: Path) -> list[object]:
    return [
        "--replay",
        replay,
        "--every",
        stride,
        f"--set=tracker={tracker}",
        "--set=keyframes=all",
    ]


def score_streets(folders: list[Path], *flags: object) -> list[float]:
    return [evaluate(folder, "--boxes", *flags)["all"]["HOTA"] for folder in folders]


def compare_streets(folders: list[Path], replay: Path) -> str:
    cells: dict[str, list[str]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        videos = [detect(folder, replay, Path(scratch)) for folder in folders]
        for stride in STRIDES:
            scores = {
                f"`{tracker}`": score_streets(folders, *our_flags(tracker, stride, replay))
                for tracker in OURS
            }
            scores |= {name: best_of_peer(name, videos, stride, Path(scratch)) for name in PEERS}
            for name, each in scores.items():
                by_video = ", ".join(f"{hota:.1f}" for hota in each)
                cells[name].append(f"**{statistics.mean(each):.1f}** ({by_video})")
    title = f"mean HOTA ({', '.join(folder.name for folder in folders)})"
    return table([title, "every frame", "every fifth"], ([k, *v] for k, v in cells.items()))


def compare_clips(davis: Path, replay: Path) -> str:
    def row(tracker: str) -> list[str]:
        runs = [evaluate(davis, *our_flags(tracker, stride, replay))["all"] for stride in STRIDES]
        return [f"`{tracker}`", *(f"{r[name]:.1f}" for name in ("track_IoU", "J&F") for r in runs)]

    heads = ["DAVIS", "IoU of whole tracks", "every fifth frame", "J&F", "every fifth frame"]
    return table(heads, map(row, OURS))


def ablate(folders: list[Path], adapters: list[Path], replay: Path) -> str:
    def row(name: str, reported: str, *flags: object) -> list[str]:
        flags = (*our_flags("rovis", STRIDES[-1], replay), *flags)
        runs = (score_streets(folders, *flags, "--preset", each) for each in ("default", "paper"))
        return [name, *(f"{statistics.mean(each):.1f}" for each in runs), reported]

    rows = [
        row(name, reported, *(f"--set={option}" for option in options))
        for name, options, reported in ABLATIONS
    ]
    rows += [
        row(name, reported, "--adapter", adapter)
        for (name, reported), adapter in zip(TRAINING_ABLATIONS, adapters, strict=False)
    ]
    return table(["`rovis` without", "default", "`--preset paper`", "the paper's AP on OVIS"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mot", type=Path, nargs="+", default=[], help="MOT or MOTS sets")
    parser.add_argument("--davis", type=Path, help="a DAVIS set")
    parser.add_argument("--replay", type=Path, required=True, help="for the network's output")
    parser.add_argument(
        "--adapters",
        type=Path,
        nargs=3,
        default=[],
        metavar=("FULL", "NO_FALSE_NEGATIVES", "NO_FALSE_POSITIVES"),
        help="for the ablation: trained alike, but for one augmentation",
    )
    parser.add_argument("--write", type=Path, help="a page whose marked tables are replaced")
    arguments = parser.parse_args()
    if not arguments.mot and not arguments.davis:
        parser.error("name a set, as in: make bench-tracking MOT=DIR DAVIS=DIR")

    infos = [info for each in arguments.mot for info in sorted(each.glob("**/seqinfo.ini"))]
    folders = [info.parent for info in infos]
    tables = [compare_streets(folders, arguments.replay)] if folders else []
    tables += [compare_clips(arguments.davis, arguments.replay)] if arguments.davis else []
    tables += [ablate(folders, arguments.adapters, arguments.replay)] if folders else []
    print("\n\n".join(tables))
    if arguments.write:
        rewrite(arguments.write, "\n\n".join(tables))


if __name__ == "__main__":
    main()
