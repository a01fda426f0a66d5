"""Mask2Former on random weights: against what transformers made of them, and as users load it."""

import json
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from conftest import BUILD, Program
from random_mask2former import (
    BACKBONE,
    CASES,
    PIXELS,
    QUERIES,
    REFERENCE,
    SMALL,
    Arrays,
    Mask2Former,
    sample,
)
from tiny_model import Tensors

TOLERANCE, INSTANCE_TOLERANCE = 1e-4, 2e-3  # rounding can move a pixel into a mask
BLOCK = f"{BACKBONE}.encoder.layers.0.blocks.1"
TABLE = f"{BLOCK}.attention.self.relative_position_bias_table"
OFFSETS = f"{PIXELS}.encoder.layers.1.self_attn.sampling_offsets.bias"
PACKED = f"{QUERIES}.decoder.layers.2.cross_attn.in_proj_weight"
LOWER_ISAS = ["AVX2", "SSE41"] if platform.machine() == "x86_64" else []

Stages = Callable[..., Arrays]


@pytest.fixture
def stages(home_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory) -> Stages:
    def run(model: Mask2Former, case: str = "swin", isa: str = "ALL") -> Arrays:
        folder = model.save(tmp_path_factory.mktemp("stages") / "model")
        env = home_env | {"DNNL_MAX_CPU_ISA": isa, "OMP_WAIT_POLICY": "passive"}
        return sample(CASES[case].run(BUILD / "stage-outputs", folder, env))

    return run


def off_stages(got: Arrays, case: str = "swin") -> set[str]:
    """Those that differ from transformers'. Its areas are of masks on whole cells."""
    recorded = Tensors.load(REFERENCE).arrays
    wanted = {name.split("/")[1]: x for name, x in recorded.items() if name.startswith(f"{case}/")}
    assert got.keys() == wanted.keys()
    errors = {name: abs(got[name] - x) for name, x in wanted.items()}
    if any(side % 4 for side in CASES[case].size):
        errors["instances"] = errors["instances"][:, :-1]
    errors["instances"] *= TOLERANCE / INSTANCE_TOLERANCE
    return {name for name, error in errors.items() if not error.max() <= TOLERANCE}


@pytest.mark.parametrize(
    ("case", "isa"), [*((case, "ALL") for case in CASES), *(("swin", isa) for isa in LOWER_ISAS)]
)
def test_each_stage_matches_transformers(stages: Stages, case: str, isa: str) -> None:
    assert not off_stages(stages(Mask2Former(CASES[case].config), case, isa), case)


@pytest.mark.parametrize(("name", "first"), [(TABLE, "backbone.0"), (OFFSETS, "level.0")])
def test_the_comparison_notices_a_reversed_tensor(stages: Stages, name: str, first: str) -> None:
    model = Mask2Former(SMALL)
    model.tensors.arrays[name] = model.tensors.arrays[name][::-1]
    assert {first, "classes", "instances"} <= off_stages(stages(model))


def test_the_names_of_transformers_5_load(stages: Stages) -> None:
    renames = [
        (f"{BACKBONE}.encoder.", f"{BACKBONE}.swin.encoder."),
        (f"{BACKBONE}.embeddings.", f"{BACKBONE}.swin.embeddings."),
        *((f"self.{part}", f"{part[0]}_proj") for part in ("query", "key", "value")),
        ("self.relative", "relative_position_bias.relative"),
        ("attention.output.dense", "attention.o_proj"),
        ("intermediate.dense", "mlp.fc1"),
        ("output.dense", "mlp.fc2"),
    ]
    model = Mask2Former(SMALL)
    for old, new in renames:
        model.tensors.arrays = {k.replace(old, new): x for k, x in model.tensors.arrays.items()}
    model.tensors.arrays[f"{BLOCK}.attention.relative_position_index"] = np.zeros(49, np.int64)
    assert not off_stages(stages(model))


def test_half_precision_loads(stages: Stages) -> None:
    half, wide = Mask2Former(SMALL), Mask2Former(SMALL)
    half.tensors.arrays = {name: x.astype(np.float16) for name, x in half.tensors.arrays.items()}
    wide.tensors.arrays = {name: x.astype(np.float32) for name, x in half.tensors.arrays.items()}
    assert np.array_equal(stages(half)["masks"], stages(wide)["masks"])


def track(visd: Program, folder: Path, *flags: object, status: int = 0) -> Any:
    frames = folder.with_name("frames")
    frames.mkdir(exist_ok=True)
    for i in range(3):
        CASES["tracks"].picture().save(frames / f"{i}.png")
    call = ["track", frames, "--model", folder, "--threads", 1, "--set", "size=96", *flags]
    return visd.run(*call, "--set", "keyframes=all", "--set", "min_score=0.3", status=status)


@pytest.mark.parametrize("tracker", ["iou", "match", "rovis"])
def test_every_tracker_follows_a_still_scene(visd: Program, tmp_path: Path, tracker: str) -> None:
    folder = Mask2Former(SMALL).save(tmp_path / "model")
    lines = track(visd, folder, "--set", f"tracker={tracker}").stdout.splitlines()
    frames = [json.loads(line)["instances"] for line in lines]
    assert {one["label"] for frame in frames for one in frame} <= {*SMALL["id2label"].values()}
    first, _, last = ({one["track_id"] for one in frame} for frame in frames)
    assert first & last


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_full_batch_changes_no_bit(
    home_env: dict[str, str], tmp_path: Path, precision: str
) -> None:
    if precision == "bf16" and "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no bf16")
    folder = Mask2Former(SMALL).save(tmp_path / "model")
    CASES["swin"].picture().resize((320, 224)).save(tmp_path / "frame.png")
    program = Program(BUILD / "batch-outputs", home_env)
    lines = program.run(folder, tmp_path / "frame.png", precision).stdout.splitlines()
    assert lines[:2] == lines[2:]
    assert lines[0] != lines[1]


def backbone(**changes: object) -> dict[str, object]:
    return {"backbone_config": SMALL["backbone_config"] | changes}


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"),
    [
        ({}, {TABLE: None}, f"model.safetensors: tensor {TABLE} is missing"),
        ({}, {TABLE: (25, 1)}, f"tensor {TABLE} has the shape [25, 1], not [169, 1]"),
        ({}, {PACKED: None}, f"model.safetensors: tensor {PACKED} is missing"),
        ({}, {PACKED: (64, 192)}, f"tensor {PACKED} has a wrong shape"),
        ({"num_queries": 8}, {}, "queries_features.weight has the shape [7, 64], not [8, 64]"),
        ({"pre_norm": True}, {}, "config.json: pre_norm is true, and only false is supported"),
        ({"hidden_dim": 512}, {}, "config.json: its queries are 512 wide, and at most 256"),
        ({"id2label": dict.fromkeys(range(16385), "")}, {}, "has more than 16384 labels"),
        ({"num_attention_heads": 3}, {}, "must be multiples of num_attention_heads"),
        (backbone(model_type="dinat"), {}, 'config.json: backbone_config: model_type is "dinat"'),
        (backbone(depths=[2, 2]), {}, "backbone_config: depths must be a list of 4 numbers"),
        (backbone(layer_norm_eps=1e-6), {}, "layer_norm_eps is 1e-6, and only 1e-5"),
    ],
)
def test_a_bad_checkpoint_is_named(
    visd: Program, tmp_path: Path, settings: dict[str, Any], tensors: dict[str, Any], cause: str
) -> None:
    model = Mask2Former(SMALL)
    model.config |= settings
    for name, shape in tensors.items():
        del model.tensors.arrays[name]
        model.tensors.arrays |= {name: np.zeros(shape, np.float32)} if shape else {}
    assert cause in track(visd, model.save(tmp_path / "model"), status=1).stderr


def test_weights_that_overflow_fail_the_frame(visd: Program, tmp_path: Path) -> None:
    model = Mask2Former(SMALL)
    for name in (f"{QUERIES}.decoder.layernorm.weight", "class_predictor.weight"):
        model.tensors.arrays[name] *= 1e15
    log = track(visd, model.save(tmp_path / "model"), status=1).stderr
    assert "a class's score is not a number; the model's weights overflow" in log


def test_what_cannot_run_is_refused(visd: Program, tmp_path: Path) -> None:
    folder = Mask2Former(SMALL).save(tmp_path / "model")
    assert "does not run in int8" in track(visd, folder, "--precision", "int8", status=1).stderr
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    assert "class_predictor.bias: the file is cut short" in track(visd, folder, status=1).stderr
    weights.rename(folder / "pytorch_model.bin")
    assert "pytorch_model.bin is a pickle" in track(visd, folder, status=1).stderr
