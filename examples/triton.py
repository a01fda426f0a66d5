"""Tracks the people in some images as one Triton sequence.

pip install 'tritonclient[http]'
python examples/triton.py localhost:8080 frames/*.jpg
"""

import sys
from pathlib import Path

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput

address, *paths = sys.argv[1:]
with InferenceServerClient(address) as client:
    for number, path in enumerate(paths):
        image = InferInput("image", [1], "BYTES")
        image.set_data_from_numpy(np.array([Path(path).read_bytes()], dtype=object))
        result = client.infer(
            "visd",
            [image],
            sequence_id="triton-example",
            sequence_start=number == 0,
            sequence_end=number == len(paths) - 1,
            parameters={"classes": "person"} if number == 0 else None,
        )
        columns = (result.as_numpy(name) for name in ("track_ids", "labels", "boxes"))
        for track_id, label, box in zip(*columns, strict=True):
            print(number, track_id, label.decode(), *box)
