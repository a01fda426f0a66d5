"""The engine on the default model: against transformers, and alone against in a batch."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conftest import BUILD, ROOT, Program
from random_mask2former import SMALL, Mask2Former

IMAGE = Path(__file__).with_name("reference.png")
HAS_AVX512 = "avx512" in Path("/proc/cpuinfo").read_text()
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="not an x86 CPU")
with_bf16 = pytest.mark.skipif(not HAS_BF16, reason="this CPU has no bf16")
LOWER_ISAS = [pytest.param(isa, marks=on_x86) for isa in ("AVX2", "SSE41")]


@pytest.mark.parametrize("isa", ["ALL", *LOWER_ISAS])
def test_fp32_matches_transformers(home_env: dict[str, str], model_folder: Path, isa: str) -> None:
    if isa == "AVX2" and not HAS_AVX512:
        pytest.skip("that is all that this CPU has")
    program = Program(BUILD / "raw-outputs", home_env | {"DNNL_MAX_CPU_ISA": isa})
    rows = np.loadtxt(program.run(model_folder, IMAGE, "fp32").stdout.splitlines())
    wanted = np.loadtxt(IMAGE.with_suffix(".txt"))
    odds = np.exp(rows[:, :-4])
    classes = odds / odds.sum(axis=1, keepdims=True)
    best = classes[range(len(wanted)), wanted[:, 0].astype(int)]
    got = np.column_stack([best, classes[:, -1], rows[:, -4:]])
    np.testing.assert_allclose(got, wanted[:, 1:], rtol=0, atol=1e-4)


@on_x86
def test_every_graph_runs_on_a_cpu_without_avx2(
    visd: Program, model_folder: Path, tmp_path: Path
) -> None:
    """There fp32 is the only precision."""
    for i in range(2):
        (tmp_path / f"{i}.jpg").symlink_to(ROOT / "examples/frame.jpg")
    call = ["track", tmp_path, "--model", model_folder, "--threads", 1, "--precision", "fp32"]
    for option in ("size=96", "keyframes=all", "tracker=rovis", "unknown=true"):
        call += ["--set", option]

    def scores(isa: str) -> list[float]:
        lines = visd.run(*call, env={"DNNL_MAX_CPU_ISA": isa}).stdout.splitlines()
        return [one["score"] for line in lines for one in json.loads(line)["instances"]]

    wanted = scores("ALL")
    assert wanted
    for isa in ("SSE41", "AVX"):
        assert scores(isa) == pytest.approx(wanted, abs=0.002)


@pytest.mark.parametrize("isa", LOWER_ISAS)
def test_bf16_is_refused_where_it_would_be_emulated(
    visd: Program, tmp_path: Path, isa: str
) -> None:
    model = Mask2Former(SMALL).save(tmp_path / "model")
    call = ["track", IMAGE, "--model", model, "--out", tmp_path / "out.jsonl"]
    log = visd.run(*call, "--precision", "bf16", status=1, env={"DNNL_MAX_CPU_ISA": isa}).stderr
    assert "this CPU has no bf16 instructions" in log


@pytest.mark.parametrize(
    "precision", ["fp32", pytest.param("bf16", marks=with_bf16), pytest.param("int8", marks=on_x86)]
)
def test_a_full_batch_changes_no_bit(
    home_env: dict[str, str], model_folder: Path, tmp_path: Path, precision: str
) -> None:
    # At the usual size, since oneDNN shares out its work by size.
    Image.open(IMAGE).resize((864, 480)).save(tmp_path / "frame.png")
    program = Program(BUILD / "batch-outputs", home_env)
    lines = program.run(model_folder, tmp_path / "frame.png", precision).stdout.splitlines()
    assert lines[:2] == lines[2:]
    assert lines[0] != lines[1]
    assert all(int(line.split()[0]) > 0 for line in lines)
