"""Whole networks through the CUDA plug-in, and what visd does when the GPU lets it down.

They run on the emulated GPU of tests/engine/cuda, unless TEST_CUDA_PLUGIN names the real plug-in.
"""

import ctypes.util
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pycocotools.mask
import pytest
from serving import Json, ids, ok, problem, serve

from conftest import BUILD, ROOT, Program
from random_mask2former import SMALL, Mask2Former
from tiny_adapter import train_once
from tiny_model import draw_set

REAL = os.environ.get("TEST_CUDA_PLUGIN")
PLUGIN = Path(REAL or BUILD / "libvisd-cuda-emulated.so")

emulated = pytest.mark.skipif(bool(REAL), reason="only the emulated GPU fails when it is told to")
without_driver = pytest.mark.skipif(
    bool(ctypes.util.find_library("cuda")), reason="this machine has an NVIDIA driver"
)


@dataclass(frozen=True)
class Setup:
    visd: Program
    images: Path

    def track(self, *flags: object, status: int = 0, **env: object) -> tuple[list[Json], str]:
        """Each frame's result, and the log."""
        call = ["track", self.images, "--set", "size=64", "--set", "keyframes=all"]
        settings = {f"EMULATED_{name.upper()}": str(value) for name, value in env.items()}
        done = self.visd.run(*call, *flags, status=status, env=settings, timeout=280)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


@pytest.fixture(scope="module")
def folder(clean_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    return train_once(clean_env, tmp_path_factory)


def train(visd: Program, folder: Path, out: Path, *flags: object) -> Path:
    """Two steps of the part that `out` is named after."""
    call = ["train", folder / "set.json", "--size", 64, "--threads", 1, "--steps", 2]
    visd.run(*call, "--learn", out.name, "--out", out, *flags)
    return out


@pytest.fixture
def detr(visd: Program, folder: Path, tmp_path: Path) -> Setup:
    """The tiny DETR on a short clip."""
    draw_set(tmp_path / "clip", 3)
    flags = {"MODEL": folder / "model", "ADAPTER": folder / "out/masks", "CUDA_PLUGIN": PLUGIN}
    env = {f"VISD_{name}": str(value) for name, value in flags.items()}
    return Setup(Program(visd.path, {**visd.env, **env, "VISD_THREADS": "2"}), tmp_path / "clip")


def assert_alike(got: list[Json], wanted: list[Json], tolerance: float) -> None:
    def column(results: list[Json], *names: str) -> list[Any]:
        return [one[name] for result in results for one in result["instances"] for name in names]

    assert all(result["instances"] for result in wanted)
    assert column(got, "track_id", "label") == column(wanted, "track_id", "label")
    assert column(got, "score") == pytest.approx(column(wanted, "score"), abs=tolerance)
    assert column(got, "area") == pytest.approx(column(wanted, "area"), rel=tolerance, abs=2)


def checked(log: str) -> set[str]:
    """The outputs that the self-check compared."""
    return set(re.findall(r"self-check: the (.*) differ", log))


ON_CPU = ("--device", "cpu", "--precision", "fp32")
ON_GPU = ("--device", "cuda", "--log-level", "debug")


def test_detr_with_every_head_matches_the_cpu(detr: Setup, folder: Path, tmp_path: Path) -> None:
    adapter = train(detr.visd, folder, tmp_path / "tracks")
    adapter = train(detr.visd, folder, tmp_path / "unknown", "--adapter", adapter)
    flags = ("--adapter", adapter, "--set", "tracker=rovis", "--set", "min_score=0.1")
    got, log = detr.track(*flags, *ON_GPU, order=2)
    assert_alike(got, detr.track(*flags, *ON_CPU)[0], 0.02)
    assert {"masks", "tracks' queries", "unknown objects' boxes"} <= checked(log)


def test_mask2former_matches_the_cpu(visd: Program, tmp_path: Path) -> None:
    draw_set(tmp_path / "clip", 2)
    setup = Setup(visd, tmp_path / "clip")
    flags = ("--model", Mask2Former(SMALL).save(tmp_path / "model"), "--set", "min_score=0.1")
    got, log = setup.track(*flags, *ON_GPU, "--cuda-plugin", PLUGIN, "--precision", "fp32", order=1)
    assert_alike(got, setup.track(*flags, *ON_CPU)[0], 0.002)
    assert {"masks", "tracks' queries"} <= checked(log)


@pytest.mark.skipif(not REAL, reason="it takes minutes on the emulated GPU")
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_the_default_model_matches_the_cpu(
    visd: Program, model_folder: Path, tmp_path: Path, precision: str
) -> None:
    """In batches and at the usual size, since the libraries choose their kernels by shape."""
    for i in range(12):
        (tmp_path / f"{i}.jpg").write_bytes((ROOT / "examples/frame.jpg").read_bytes())
    setup = Setup(visd, tmp_path)
    flags = ("--model", model_folder, "--cuda-plugin", PLUGIN, "--set", "size=480")
    on_gpu = setup.track(*flags, *ON_GPU, "--precision", precision)[0]
    for result, reference in zip(on_gpu, setup.track(*flags, *ON_CPU)[0], strict=True):
        got, wanted = result["instances"], reference["instances"]
        assert len(got) == len(wanted) > 0
        masks = [instance["mask"] for instance in got]
        for instance in wanted:
            overlaps = pycocotools.mask.iou([instance["mask"]], masks, [0] * len(masks))
            twin = got[overlaps.argmax()]
            assert overlaps.max() > 0.98
            assert twin["label"] == instance["label"]
            assert twin["score"] == pytest.approx(instance["score"], abs=0.02)


@emulated
def test_wrong_results_leave_the_work_to_the_cpu(detr: Setup) -> None:
    got, log = detr.track("--precision", "fp32", wrong=1)
    assert re.search(r"using the CPU: cuda:0 \(emulated\) failed the self-check: .* differ", log)
    assert_alike(got, detr.track(*ON_CPU)[0], 0)


@emulated
@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [
        ("--device cuda:1", {}, "there is no GPU 1: CUDA sees 1"),
        ("", {"capability": 70}, "has compute capability 7.0, and 7.5 is needed"),
        ("--precision bf16", {"capability": 75}, "has no bf16"),
        ("--precision int8", {}, "int8 is for the CPU"),
        ("", {"limit_mib": 70}, "failed the self-check: cudaMalloc failed on the GPU: out of"),
        ("", {"overflow": 1}, "in fp16, a class's score is not a number"),
        ("--cuda-plugin /dev/null", {}, "cannot load the CUDA plug-in"),
        ("--cuda-plugin nowhere.so", {}, "cannot open nowhere.so: No such file"),
    ],
)
def test_cuda_exits_with_the_reason(detr: Setup, flags: str, env: Json, reason: str) -> None:
    assert reason in detr.track("--device", "cuda", *flags.split(), status=1, **env)[1]


@pytest.mark.skipif(bool(REAL), reason="the GPU itself is the better test")
def test_the_real_cudnn_fuses_every_kind_of_convolution(home_env: dict[str, str]) -> None:
    leaky = {"LSAN_OPTIONS": "detect_leaks=0"}  # cuDNN is, each time that it finds no driver
    lines = Program(BUILD / "library-plans", home_env).run(env=leaky).stdout.splitlines()
    assert {line.split()[0] for line in lines} == {"T4", "A100", "H100"}
    assert [line for line in lines if not line.endswith(" fused")] == []


@without_driver
def test_the_real_plug_in_loads_and_finds_no_driver(detr: Setup) -> None:
    real = BUILD / "libvisd-cuda.so"
    assert "using the CPU: there is no NVIDIA driver\n" in detr.track("--cuda-plugin", real)[1]
    needs = subprocess.run(["ldd", real], check=True, capture_output=True, text=True).stdout
    assert "libcudnn.so.9" in needs
    assert "libcublasLt.so" in needs


@without_driver
def test_visd_needs_no_cuda(detr: Setup) -> None:
    needs = subprocess.run(["ldd", detr.visd.path], check=True, capture_output=True).stdout
    assert not re.search(rb"libcu(da|dnn|blas)", needs)
    alone = Program(detr.visd.path, {**detr.visd.env, "VISD_CUDA_PLUGIN": ""})
    log = alone.run("serve", "--port", 0, "--state", "memory", "--device", "cuda", status=1).stderr
    assert "--device cuda: there is no NVIDIA driver (libcuda.so.1" in log


@emulated
def test_a_full_gpu_shrinks_the_batch(detr: Setup) -> None:
    got, log = detr.track("--device", "cuda", free_mib=4096, limit_mib=110)
    assert "ran out of memory; batches now have at most 2 frames" in log
    assert_alike(got, detr.track(*ON_CPU)[0], 0.02)


@emulated
def test_a_lost_gpu_fails_the_probes_and_loses_no_frame(detr: Setup, tmp_path: Path) -> None:
    picture, sign = (detr.images / "0.png").read_bytes(), tmp_path / "lost"
    env = {"EMULATED_LOST_AT": str(sign), "EMULATED_FREE_MIB": "128", "EMULATED_LIMIT_MIB": "110"}
    with serve(detr.visd, "--state", tmp_path / "state", env=env) as daemon:
        info = ok(daemon.get("/v1/info"))
        assert (info["device"], info["precision"]) == ("cuda:0 (emulated)", "fp16")
        daemon.create("door", size=64, keyframes="all", min_score=0.1)
        before = ids(daemon.track("door", picture, frame=0))

        # A frame that is too large for the GPU fails alone.
        problem(daemon.segment(picture, size=1280), 503, "out_of_memory", "cudaMalloc")
        assert ids(daemon.track("door", picture, frame=1)) == before != []
        ok(daemon.get("/healthz"))

        sign.touch()
        for _ in range(2):
            problem(daemon.send("door", picture, frame=2), 500, "engine_failed", "illegal memory")
        for probe in ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"):
            problem(daemon.get(probe), 503, "device_lost", "until visd is restarted")
        assert ok(daemon.get("/v1/sessions/door"))["frames"] == 2
    assert daemon.log().count("error: cuda:0 (emulated) is lost") == 1

    with serve(detr.visd, "--state", tmp_path / "state", "--device", "cpu") as daemon:
        assert ids(daemon.track("door", picture, frame=2)) == before
