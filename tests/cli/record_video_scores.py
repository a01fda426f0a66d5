"""Writes video_scores.json: what TrackEval makes of the sets of video_sets.py.

Run it with the peers' Python after changing those sets; see docs/tracking.md.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from trackeval import datasets, metrics
from video_sets import FRAMES, SEEDS, VIDEOS, WRITERS, write_set


def open_set(folder: Path, layout: str) -> Any:
    config = {
        "PRINT_CONFIG": False,
        "GT_FOLDER": str(folder / "set"),
        "TRACKERS_FOLDER": str(folder),
        "TRACKERS_TO_EVAL": ["results"],
        "TRACKER_SUB_FOLDER": "",
        "SKIP_SPLIT_FOL": True,
        "SEQ_INFO": dict.fromkeys(VIDEOS, FRAMES),
    }
    if layout == "davis":
        labels = str(folder / "set/Annotations/480p")
        return datasets.DAVIS(config | {"GT_FOLDER": labels})
    if layout == "ytvis":
        # It adds the name of the split to both folders.
        (folder / "youtube_vis_x").symlink_to(folder / "set")
        (folder / "tracks_youtube_vis_x").symlink_to(folder)
        places = {"GT_FOLDER": f"{folder}/", "TRACKERS_FOLDER": f"{folder}/tracks_"}
        return datasets.YouTubeVIS(config | places | {"SPLIT_TO_EVAL": "x"})
    return (datasets.MotChallenge2DBox if layout == "mot" else datasets.MOTSChallenge)(config)


def by_class(dataset: Any, metric: Any) -> dict[str, Any]:
    def score(video: str, name: str) -> Any:
        raw = dataset.get_raw_seq_data("results", video)
        return metric.eval_sequence(dataset.get_preprocessed_seq_data(raw, name))

    return {
        name: metric.combine_sequences({video: score(video, name) for video in dataset.seq_list})
        for name in dataset.class_list
    }


def score_set(dataset: Any, layout: str) -> dict[str, float]:
    def combined(metric: Any) -> Any:
        return metric.combine_classes_det_averaged(by_class(dataset, metric))

    if layout == "davis":
        metric = metrics.JAndF()
        metric.optim_type = "J&F"  # as DAVIS's own scorer pairs them
        both = combined(metric)
        return {"J&F": 100 * both["J&F"], "J": 100 * both["J-Mean"], "F": 100 * both["F-Mean"]}

    quiet = {"PRINT_CONFIG": False}
    hota = combined(metrics.HOTA())
    figures = {name: 100 * hota[name].mean() for name in ("HOTA", "DetA", "AssA")}
    figures["IDF1"] = 100 * combined(metrics.Identity(quiet))["IDF1"]
    figures["switches"] = combined(metrics.CLEAR(quiet))["IDSW"]
    if layout == "ytvis":
        metric = metrics.TrackMAP(quiet | {"USE_AREA_RANGES": False, "USE_TIME_RANGES": False})
        whole = metric.combine_classes_class_averaged(by_class(dataset, metric))
        precision, recall = 100 * np.array(whole["AP_all"]), 100 * np.array(whole["AR_all"])
        figures |= {"AP": precision.mean(), "AP50": precision[0], "AP75": precision[5]}
        figures["AR100"] = recall.mean()
    return figures


def main() -> None:
    scores = {}
    for layout in WRITERS:
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as name:
                write_set(Path(name), layout, seed)
                figures = score_set(open_set(Path(name), layout), layout)
            scores[f"{layout} {seed}"] = {key: round(float(x), 4) for key, x in figures.items()}
    lines = [f" {json.dumps(key)}: {json.dumps(figures)}" for key, figures in scores.items()]
    Path(__file__).with_name("video_scores.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
