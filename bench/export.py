"""Exports DETR for one frame size to ONNX, and quantises that with NNCF.

Usage: export.py MODEL_FOLDER ONNX_FILE INT8_FILE FRAME...
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import onnxruntime
import openvino
import torch

from peers import Values, load_transformers, read_pixels

EXPORT_TOLERANCE = 1e-3
INT8_TOLERANCE = 0.1  # only to catch a broken network, which might be fast for the wrong reason


class Unpadded(torch.nn.Module):  # type: ignore[misc]
    """The layers of transformers' model, without what it computes to hide a batch's padding."""

    def __init__(self, detr: Any, example: Any) -> None:
        super().__init__()
        self.detr = detr
        shape = detr.model.backbone.model(example)[-1].shape
        positions = detr.model.position_embedding(shape=shape, device="cpu", dtype=example.dtype)
        self.positions = positions.flatten(2).transpose(1, 2).contiguous()

    def forward(self, pixels: Any) -> tuple[Any, Any]:
        model = self.detr.model
        features = model.input_projection(model.backbone.model(pixels)[-1])
        memory = features.flatten(2).transpose(1, 2)
        for layer in model.encoder.layers:
            memory = layer(memory, None, spatial_position_embeddings=self.positions)
        anchors = model.query_position_embeddings.weight[None]
        queries = torch.zeros_like(anchors)
        for layer in model.decoder.layers:
            queries = layer(queries, None, self.positions, anchors, memory)
        queries = model.decoder.layernorm(queries)
        scores = self.detr.class_labels_classifier(queries).softmax(-1)
        return scores, self.detr.bbox_predictor(queries).sigmoid()


def require_close(name: str, error: float, tolerance: float) -> None:
    print(f"{name} differs from transformers by {error:.2g}", file=sys.stderr)
    if not error <= tolerance:
        sys.exit(f"that is more than {tolerance}")


def export(detr: Any, pixels: Values, expected: list[Values], path: Path) -> None:
    example = torch.from_numpy(pixels)
    with warnings.catch_warnings(action="ignore"):  # that the trace suits only this shape
        torch.onnx.export(Unpadded(detr, example).eval(), (example,), path, dynamo=False)
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {session.get_inputs()[0].name: pixels})
    error = max(np.abs(a - b).max() for a, b in zip(found, expected, strict=True))
    require_close("the export", error, EXPORT_TOLERANCE)


def quantise(source: Path, frames: list[Values], scores: Values, path: Path) -> None:
    core = openvino.Core()
    # NNCF's recipe for transformers leaves more in floating point, and runs slower.
    model = nncf.quantize(core.read_model(source), nncf.Dataset(frames), subset_size=len(frames))
    # An object may change its query, so compare the best score of all. The last class is "none".
    found = core.compile_model(model, "CPU")(frames[0])[0]
    error = abs(found[..., :-1].max() - scores[..., :-1].max())
    require_close("in int8, the best score", error, INT8_TOLERANCE)
    openvino.save_model(model, path, compress_to_fp16=False)


def main() -> None:
    model_folder, onnx_file, int8_file, *frame_files = map(Path, sys.argv[1:])
    frames = [read_pixels(file) for file in frame_files]
    detr = load_transformers(model_folder)
    reference = detr(torch.from_numpy(frames[0]))
    expected = [reference.logits.softmax(-1).numpy(), reference.pred_boxes.numpy()]
    export(detr, frames[0], expected, onnx_file)
    quantise(onnx_file, frames, expected[0], int8_file)


if __name__ == "__main__":
    main()
