"""Mask2Formers with random weights under the published names, and how to compare their stages.

The weights are scaled so that every part matters: attention is uneven, offsets reach several cells,
queries stay distinct, and about half of each attention mask is blocked.
"""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tiny_model import Checkpoint, Tensors

BACKBONE = "model.pixel_level_module.encoder"
PIXELS = "model.pixel_level_module.decoder"
QUERIES = "model.transformer_module"
STAGES = ["stage1", "stage2", "stage3", "stage4"]
REFERENCE = Path(__file__).parent / "engine/mask2former_reference.safetensors"
SAMPLES = 48  # of each stage, in the reference

Arrays = dict[str, NDArray[Any]]


def swin(width: int, depths: list[int], heads: list[int], window: int) -> dict[str, Any]:
    sizes = {"embed_dim": width, "depths": depths, "num_heads": heads, "window_size": window}
    return {"model_type": "swin", "out_features": STAGES, **sizes}


def resnet(stem: int, widths: list[int], depths: list[int]) -> dict[str, Any]:
    sizes = {"embedding_size": stem, "hidden_sizes": widths, "depths": depths}
    return {"model_type": "resnet", "out_features": STAGES, **sizes}


SMALL: dict[str, Any] = {
    "feature_size": 64,
    "mask_feature_size": 24,
    "hidden_dim": 64,
    "num_attention_heads": 2,
    "num_queries": 7,
    "encoder_layers": 2,
    "encoder_feedforward_dim": 48,
    "decoder_layers": 5,
    "dim_feedforward": 40,
    "id2label": {"0": "pebble", "1": "leaf", "2": "twig"},
    "backbone_config": swin(16, [2, 2, 2, 2], [1, 2, 4, 4], 7),
}
FULL = {
    "feature_size": 256,
    "mask_feature_size": 256,
    "hidden_dim": 256,
    "num_attention_heads": 8,
    "num_queries": 100,
    "encoder_layers": 6,
    "encoder_feedforward_dim": 1024,
    "decoder_layers": 10,
    "dim_feedforward": 2048,
    "id2label": {str(i): f"class {i}" for i in range(80)},
    "backbone_config": swin(96, [2, 2, 6, 2], [3, 6, 12, 24], 7),
}


class Mask2Former(Checkpoint):
    def __init__(self, config: Mapping[str, Any], seed: int = 0) -> None:
        super().__init__(seed)
        self.config = {"model_type": "mask2former", **config}
        backbone = config["backbone_config"]
        self._pixel_decoder(
            self._swin(backbone) if backbone["model_type"] == "swin" else self._resnet(backbone)
        )
        self._query_decoder()

    def _normal(self, name: str, deviation: float, *shape: int, mean: float = 0) -> None:
        self._put(name, self.random.normal(mean, deviation, shape))

    def _norm(self, name: str, channels: int) -> None:
        self._normal(f"{name}.weight", 0.1, channels, mean=1)
        self._normal(f"{name}.bias", 0.1, channels)

    def _swin_block(self, block: str, width: int, heads: int, window: int) -> None:
        attention = f"{block}.attention.self"
        for part in ("query", "key", "value"):
            self._layer(f"{attention}.{part}", width, width)
        self._normal(f"{attention}.relative_position_bias_table", 1, (2 * window - 1) ** 2, heads)
        self._layer(f"{block}.attention.output.dense", width, width)
        self._layer(f"{block}.intermediate.dense", 4 * width, width)
        self._layer(f"{block}.output.dense", width, 4 * width)
        self._norm(f"{block}.layernorm_before", width)
        self._norm(f"{block}.layernorm_after", width)

    def _swin(self, config: Mapping[str, Any]) -> list[int]:
        widths = [config["embed_dim"] << i for i in range(4)]
        self._layer(f"{BACKBONE}.embeddings.patch_embeddings.projection", widths[0], 3, 4, 4)
        self._norm(f"{BACKBONE}.embeddings.norm", widths[0])
        for i, width in enumerate(widths):
            stage = f"{BACKBONE}.encoder.layers.{i}"
            for k in range(config["depths"][i]):
                heads, window = config["num_heads"][i], config["window_size"]
                self._swin_block(f"{stage}.blocks.{k}", width, heads, window)
            self._norm(f"{BACKBONE}.hidden_states_norms.{STAGES[i]}", width)
            if i < 3:
                self._norm(f"{stage}.downsample.norm", 4 * width)
                self._kernel(f"{stage}.downsample.reduction", 2 * width, 4 * width)
        return widths

    def _conv(self, name: str, outputs: int, inputs: int, size: int) -> None:
        self._kernel(f"{name}.convolution", outputs, inputs, size, size)
        self._norm(f"{name}.normalization", outputs)
        self._normal(f"{name}.normalization.running_mean", 0.1, outputs)
        self._normal(f"{name}.normalization.running_var", 0.1, outputs, mean=1)
        self.tensors.arrays[f"{name}.normalization.num_batches_tracked"] = np.array(1, np.int64)

    def _resnet(self, config: Mapping[str, Any]) -> list[int]:
        inputs, widths = config["embedding_size"], list(config["hidden_sizes"])
        self._conv(f"{BACKBONE}.embedder.embedder", inputs, 3, 7)
        for i, width in enumerate(widths):
            self._conv(f"{BACKBONE}.encoder.stages.{i}.layers.0.shortcut", width, inputs, 1)
            for k in range(config["depths"][i]):
                block = f"{BACKBONE}.encoder.stages.{i}.layers.{k}.layer"
                self._conv(f"{block}.0", width // 4, inputs, 1)
                self._conv(f"{block}.1", width // 4, width // 4, 3)
                self._conv(f"{block}.2", inputs := width, width // 4, 1)
        return widths

    def _feed_forward(self, layer: str, width: int, hidden: int) -> None:
        self._layer(f"{layer}.fc1", hidden, width)
        self._layer(f"{layer}.fc2", width, hidden, gain=0.5)
        self._norm(f"{layer}.self_attn_layer_norm", width)
        self._norm(f"{layer}.final_layer_norm", width)

    def _pixel_decoder(self, stages: list[int]) -> None:
        width, points = self.config["feature_size"], self.config["num_attention_heads"] * 3 * 4
        for i in range(3):
            self._layer(f"{PIXELS}.input_projections.{i}.0", width, stages[3 - i], 1, 1)
            self._norm(f"{PIXELS}.input_projections.{i}.1", width)
        self._normal(f"{PIXELS}.level_embed", 0.5, 3, width)
        for i in range(self.config["encoder_layers"]):
            layer = f"{PIXELS}.encoder.layers.{i}"
            self._layer(f"{layer}.self_attn.sampling_offsets", 2 * points, width)
            self._layer(f"{layer}.self_attn.attention_weights", points, width)
            self._layer(f"{layer}.self_attn.value_proj", width, width)
            self._layer(f"{layer}.self_attn.output_proj", width, width, gain=0.5)
            self._feed_forward(layer, width, self.config["encoder_feedforward_dim"])
        for name, inputs, size in ("adapter_1", stages[0], 1), ("layer_1", width, 3):
            self._kernel(f"{PIXELS}.{name}.0", width, inputs, size, size)
            self._norm(f"{PIXELS}.{name}.1", width)
        self._layer(f"{PIXELS}.mask_projection", self.config["mask_feature_size"], width, 1, 1)

    def _query_decoder(self) -> None:
        config, width = self.config, self.config["hidden_dim"]
        for name in "queries_features", "queries_embedder":
            self._normal(f"{QUERIES}.{name}.weight", 1, config["num_queries"], width)
        self._normal(f"{QUERIES}.level_embed.weight", 0.5, 3, width)
        for i in range(3 if width != config["feature_size"] else 0):
            self._layer(f"{QUERIES}.input_projections.{i}", width, config["feature_size"], 1, 1)
        for i in range(config["decoder_layers"] - 1):
            layer = f"{QUERIES}.decoder.layers.{i}"
            self._normal(f"{layer}.cross_attn.in_proj_weight", width**-0.5, 3 * width, width)
            self._normal(f"{layer}.cross_attn.in_proj_bias", 0.1, 3 * width)
            self._norm(f"{layer}.cross_attn_layer_norm", width)
            for part in "q", "k", "v":
                self._layer(f"{layer}.self_attn.{part}_proj", width, width)
            for attention in "cross_attn", "self_attn":
                self._layer(f"{layer}.{attention}.out_proj", width, width, gain=0.3)
            self._feed_forward(layer, width, config["dim_feedforward"])
        self._norm(f"{QUERIES}.decoder.layernorm", width)
        embedder = f"{QUERIES}.decoder.mask_predictor.mask_embedder"
        for i, outputs in enumerate([width, width, config["mask_feature_size"]]):
            self._layer(f"{embedder}.{i}.0", outputs, width)
        self._layer("class_predictor", len(config["id2label"]) + 1, width, gain=2)


@dataclass(frozen=True)
class Case:
    config: Mapping[str, Any]
    size: tuple[int, int]
    track_count: int = 0

    def picture(self) -> Image.Image:
        image = Image.open(REFERENCE.with_name("reference.png")).convert("RGB")
        return image.resize(self.size, Image.Resampling.NEAREST)

    def tracks(self) -> NDArray[np.float32]:
        shape = self.track_count, self.config["hidden_dim"]
        return np.random.default_rng(1).normal(size=shape).astype(np.float32)

    def run(self, program: Path, folder: Path, env: Mapping[str, str] | None = None) -> Arrays:
        """What stage-outputs makes of a model. Of "instances" there is a row for each query."""
        files = [folder / name for name in ("picture.png", "stages", "tracks")]
        self.picture().save(files[0])
        Tensors({"tracks": self.tracks()} if self.track_count else {}).save(files[2])
        subprocess.run([program, folder, *files], check=True, env=env)
        stages = Tensors.load(files[1]).arrays
        queries = stages[f"queries.{self.config['decoder_layers'] - 2}"][0]
        instances = np.zeros((len(queries), 8), np.float32)
        for row in stages["instances"]:
            instances[np.linalg.norm(queries - row[8:], axis=1).argmin()] = row[:8]
        return stages | {"instances": instances}


# No side of the first three is a multiple of a window or of 32, and some maps are smaller than a
# window. The last is as the engine is given frames.
CASES = {
    "swin": Case(SMALL, (141, 75)),
    "wide windows": Case(
        SMALL | {"hidden_dim": 48, "backbone_config": swin(8, [2, 1, 3, 2], [2, 2, 1, 2], 12)},
        (67, 113),
    ),
    "resnet": Case(
        SMALL | {"backbone_config": resnet(8, [16, 24, 32, 48], [1, 2, 1, 1])}, (99, 70)
    ),
    "tracks": Case(SMALL, (128, 96), track_count=3),
}


def sample(stages: Arrays) -> Arrays:
    """The first, the last, and some between of each stage's values; and all of the instances."""
    samples = {"instances": stages["instances"]}
    for name in stages.keys() - samples.keys():
        values = stages[name].ravel()
        places = np.random.default_rng(2).integers(values.size, size=SAMPLES - 2)
        samples[name] = values[[0, -1, *places]]
    return samples
