"""Draws a video's tracks with supervision's annotators.

pip install requests pycocotools supervision
python examples/annotate.py http://localhost:8080 examples/demo.mp4 annotated.mp4
"""

import sys
from typing import Any

import numpy as np
import pycocotools.mask
import requests
import supervision as sv


def to_detections(result: dict[str, Any]) -> sv.Detections:
    found = result["instances"]
    if not found:
        return sv.Detections.empty()
    return sv.Detections(
        xyxy=sv.xywh_to_xyxy(np.array([one["box"] for one in found], float)),
        mask=np.array([pycocotools.mask.decode(one["mask"]) for one in found], bool),
        confidence=np.array([one["score"] for one in found]),
        class_id=np.array([one["class_id"] for one in found]),
        tracker_id=np.array([one["track_id"] for one in found]),
        data={"class_name": np.array([one["label"] for one in found])},
    )


url, source, target = sys.argv[1:]
video = sv.VideoInfo.from_video_path(source)
masks = sv.MaskAnnotator(color_lookup=sv.ColorLookup.TRACK)
labels = sv.LabelAnnotator(color_lookup=sv.ColorLookup.TRACK, text_position=sv.Position.CENTER)

with requests.Session() as http, sv.VideoSink(target, video) as sink:
    http.hooks["response"] = [lambda response, **_: response.raise_for_status()]
    created = http.post(f"{url}/v1/sessions", json={"fps": video.fps}).json()
    session = f"{url}/v1/sessions/{created['id']}"
    for frame in sv.get_video_frames_generator(source):
        query = f"pixels=bgr24&width={frame.shape[1]}&height={frame.shape[0]}"
        detections = to_detections(http.post(f"{session}/frames?{query}", frame.tobytes()).json())
        sink.write_frame(labels.annotate(masks.annotate(frame, detections), detections))
    print(http.get(session).json()["counts"]["tracks"])
    http.delete(session)
