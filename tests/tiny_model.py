"""A DETR small enough to train in a test, and a COCO set that its boxes fit."""

import json
import math
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

WIDTH, QUERIES, LABELS = 16, 3, ["pebble", "leaf"]
BACKBONE = "model.backbone.conv_encoder.model"
DTYPES = {"float32": "F32", "float16": "F16", "int64": "I64"}


@dataclass
class Tensors:
    """The contents of a safetensors file."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Tensors":
        """Reads a file of F32 tensors."""
        data = path.read_bytes()
        start = 8 + struct.unpack_from("<Q", data)[0]
        header = json.loads(data[8:start])
        tensors = cls(notes=header.pop("__metadata__", {}))
        for name, entry in header.items():
            begin, end = entry["data_offsets"]
            values = np.frombuffer(data[start + begin : start + end], "<f4")
            tensors.arrays[name] = values.reshape(entry["shape"])
        return tensors

    def save(self, path: Path) -> Path:
        header: dict[str, object] = {"__metadata__": self.notes}
        offset = 0
        for name, array in self.arrays.items():
            place = [offset, offset := offset + array.nbytes]
            dtype = DTYPES[array.dtype.name]
            header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": place}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        values = b"".join(array.tobytes() for array in self.arrays.values())
        path.write_bytes(struct.pack("<Q", len(text)) + text + values)
        return path


class Checkpoint:
    """A model's folder, and the means to fill it with random weights."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.tensors = Tensors()
        self.config: dict[str, Any] = {}

    def save(self, folder: Path) -> Path:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        self.tensors.save(folder / "model.safetensors")
        return folder

    def _put(self, name: str, values: object) -> None:
        self.tensors.arrays[name] = np.array(values, np.float32)

    def _kernel(self, name: str, *shape: int, gain: float = 1) -> None:
        deviation = gain / math.sqrt(math.prod(shape[1:]))
        self._put(f"{name}.weight", self.random.normal(0, deviation, shape))

    def _layer(self, name: str, *shape: int, gain: float = 1) -> None:
        self._kernel(name, *shape, gain=gain)
        self._put(f"{name}.bias", self.random.normal(0, 0.1, shape[0]))


class Model(Checkpoint):
    """Random weights under the published names. Every query sees a leaf in the middle."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(seed)
        self.config = {"model_type": "detr", "d_model": WIDTH}
        self.config |= {"num_queries": QUERIES, "id2label": dict(enumerate(LABELS))}
        self._backbone()
        self._layer("model.input_projection", WIDTH, 16, 1, 1)
        self._stack("encoder", ["self_attn"])
        self._stack("decoder", ["self_attn", "encoder_attn"])
        self._norm("model.decoder.layernorm", WIDTH)
        self._kernel("model.query_position_embeddings", QUERIES, WIDTH)
        self._layer("bbox_predictor.layers.0", WIDTH, WIDTH)
        self._layer("bbox_predictor.layers.1", WIDTH, WIDTH)
        self._answer("bbox_predictor.layers.2", [0, 0, 0.6, 0.6])
        self._answer("class_labels_classifier", [0, 3, 0])

    def _answer(self, name: str, logits: list[float]) -> None:
        self._kernel(name, len(logits), WIDTH, gain=0.05)
        self._put(f"{name}.bias", logits)

    def _norm(self, name: str, channels: int) -> None:
        self._put(f"{name}.weight", np.ones(channels))
        self._put(f"{name}.bias", np.zeros(channels))

    def _conv(self, conv: str, norm: str, outputs: int, inputs: int, size: int) -> None:
        self._kernel(conv, outputs, inputs, size, size)
        self._norm(norm, outputs)
        self._put(f"{norm}.running_mean", np.zeros(outputs))
        self._put(f"{norm}.running_var", np.ones(outputs))
        self.tensors.arrays[f"{norm}.num_batches_tracked"] = np.array(1, np.int64)

    def _backbone(self) -> None:
        self._conv(f"{BACKBONE}.conv1", f"{BACKBONE}.bn1", 16, 3, 7)
        for stage in range(1, 5):
            block = f"{BACKBONE}.layer{stage}.0"
            for i, size in enumerate([1, 3, 1], 1):
                self._conv(f"{block}.conv{i}", f"{block}.bn{i}", 16, 16, size)
            self._conv(f"{block}.downsample.0", f"{block}.downsample.1", 16, 16, 1)

    def _stack(self, stack: str, attentions: list[str]) -> None:
        self.config |= {f"{stack}_layers": 1, f"{stack}_attention_heads": 2, f"{stack}_ffn_dim": 8}
        layer = f"model.{stack}.layers.0"
        for attention in attentions:
            for part in ("q", "k", "v", "out"):
                self._layer(f"{layer}.{attention}.{part}_proj", WIDTH, WIDTH)
            self._norm(f"{layer}.{attention}_layer_norm", WIDTH)
        self._layer(f"{layer}.fc1", 8, WIDTH)
        self._layer(f"{layer}.fc2", WIDTH, 8)
        self._norm(f"{layer}.final_layer_norm", WIDTH)


def draw_set(folder: Path, count: int) -> dict[str, Any]:
    """Draws images of one bright leaf each into `folder`, and returns their labels."""
    random = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    images, annotations = [], []
    for i in range(count):
        angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        radii = random.uniform(24, 30, 8)
        outline = (48 + radii * [np.cos(angles), np.sin(angles)]).T.ravel().tolist()
        image = Image.fromarray(random.integers(0, 60, (96, 96, 3), np.uint8))
        ImageDraw.Draw(image).polygon(outline, tuple(random.integers(150, 256, 3)))
        image.save(folder / f"{i}.png")
        images.append({"id": i, "file_name": f"{i}.png", "width": 96, "height": 96})
        annotations.append({"id": i, "image_id": i, "category_id": 1, "segmentation": [outline]})
    categories = [{"id": i, "name": name} for i, name in enumerate(LABELS)]
    return {"images": images, "annotations": annotations, "categories": categories}
