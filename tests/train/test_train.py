"""`visd train` on a tiny base: what it learns, what it repeats, and what it refuses."""

import fcntl
import json
import os
import re
import resource
import signal
import sys
import termios
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from conftest import BUILD, Program
from tiny_adapter import FLAGS, STEPS, train_once
from tiny_model import BACKBONE, Model, Tensors, draw_set

Labels = dict[str, Any]


@dataclass(frozen=True)
class Trainer:
    """One call of `visd train`. Later flags override its own."""

    visd: Program
    model: Path
    labels: Path

    def call(self, out: Path, *flags: object) -> list[object]:
        return ["train", self.labels, "--model", self.model, "--out", out, *FLAGS, *flags]

    def run(self, out: Path, *flags: object, status: int = 0) -> str:
        return self.visd.run(*self.call(out, *flags), status=status).stderr

    def evaluate(self, adapter: Path, *flags: object, status: int = 0) -> str:
        call = ["eval", self.labels, "--model", self.model, "--adapter", adapter, "--threads", 1]
        result = self.visd.run(*call, "--set", "size=96", *flags, status=status)
        return result.stderr if status else result.stdout

    def interrupt(self, out: Path) -> str:
        """Sends SIGINT about halfway, where a full pipe holds the log up however late we are."""
        reader, writer = os.pipe()
        size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        filler = os.write(writer, b"\n" * (size - 700))

        def logged() -> int:
            count = fcntl.ioctl(reader, termios.FIONREAD, bytes(4))
            return int.from_bytes(count, sys.byteorder) - filler

        with self.visd.start(*self.call(out), stderr=writer) as process, open(reader) as log:
            os.close(writer)
            while logged() < 500 and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            text = log.read().strip()
        assert process.returncode == 1, text
        return text


@pytest.fixture(scope="module")
def trainer(clean_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory) -> Trainer:
    folder = train_once(clean_env, tmp_path_factory)
    return Trainer(Program(BUILD / "visd", clean_env), folder / "model", folder / "set.json")


@pytest.fixture
def trained(trainer: Trainer) -> tuple[Path, str]:
    """The adapter and the log of an unbroken run."""
    return trainer.labels.parent / "out/masks", trainer.labels.with_name("log").read_text()


def test_the_heads_learn(trainer: Trainer, trained: tuple[Path, str]) -> None:
    adapter, log = trained
    losses = [float(loss) for loss in re.findall(r"loss of masks ([\d.]+)", log)]
    assert len(losses) == STEPS
    assert max(losses[-3:]) < losses[0] / 2
    assert "in 1 held-back images" in log
    assert list(adapter.parent.iterdir()) == [adapter]
    figures = dict(map(str.split, trainer.evaluate(adapter).splitlines()))
    assert float(figures["AP75"]) > 90


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="int8 needs AVX2")
@pytest.mark.parametrize("isa", ["ALL", "AVX2"])
def test_the_adapter_serves_int8(trainer: Trainer, trained: tuple[Path, str], isa: str) -> None:
    visd = Program(trainer.visd.path, {**trainer.visd.env, "DNNL_MAX_CPU_ISA": isa})
    table = replace(trainer, visd=visd).evaluate(trained[0], "--precision", "int8")
    assert float(dict(map(str.split, table.splitlines()))["AP75"]) > 90


def test_threads_change_no_byte(
    trainer: Trainer, trained: tuple[Path, str], tmp_path: Path
) -> None:
    trainer.run(tmp_path / "two", "--threads", 2)
    assert (tmp_path / "two").read_bytes() == trained[0].read_bytes()


def test_another_seed_gives_other_heads(trainer: Trainer, tmp_path: Path) -> None:
    for seed in (1, 2):
        trainer.run(tmp_path / f"{seed}", "--steps", 1, "--seed", seed, "--precision", "fp32")
    first, second = (Tensors.load(tmp_path / name).arrays["mask.logits.weight"] for name in "12")
    assert not np.allclose(first, second, atol=0.01)


def test_an_interrupted_run_resumes_under_its_own_recipe_alone(
    trainer: Trainer, trained: tuple[Path, str], tmp_path: Path
) -> None:
    out, checkpoint = tmp_path / "out", tmp_path / "out.checkpoint"
    log = trainer.interrupt(out)
    saved = Tensors.load(checkpoint)
    step = int(saved.notes["steps"])
    assert 1 < step < STEPS
    assert f"stopped at step {step}; the same call resumes" in log
    assert not out.exists()

    whole = checkpoint.read_bytes()
    for flags in (["--seed", 1], ["--steps", 13], ["--adapter", trained[0]]):
        assert f"from another run (--steps {STEPS} " in trainer.run(out, *flags, status=1)
    assert checkpoint.read_bytes() == whole
    saved.notes["visd_checkpoint"] = "2"
    saved.save(checkpoint)
    assert "not a checkpoint of format version 1" in trainer.run(out, status=1)
    checkpoint.write_bytes(whole[:-1])
    assert re.search(r"out\.checkpoint: .* cut short", trainer.run(out, status=1))

    saved.notes |= {"visd_checkpoint": "1", "steps": f"{STEPS - 1}"}
    nearly_done = saved.save(checkpoint).read_bytes()
    older = Tensors({}, {"visd_adapter": "1"}).save(out).read_bytes()
    full_disk = trainer.visd.run(
        *trainer.call(out),
        status=1,
        restore_signals=False,  # so SIGXFSZ stays ignored
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16)),
    )
    assert "out.checkpoint: File too large" in full_disk.stderr
    assert {*tmp_path.iterdir()} == {out, checkpoint}
    assert (out.read_bytes(), checkpoint.read_bytes()) == (older, nearly_done)

    checkpoint.write_bytes(whole)
    assert f"resuming at step {step}" in trainer.run(out)
    assert out.read_bytes() == trained[0].read_bytes()
    assert list(tmp_path.iterdir()) == [out]


def test_no_steps_only_calibrate(
    trainer: Trainer, trained: tuple[Path, str], tmp_path: Path
) -> None:
    assert "needs --adapter" in trainer.run(tmp_path / "out", "--steps", 0, status=2)
    trainer.run(tmp_path / "out", "--steps", 0, "--adapter", trained[0])
    again, given = Tensors.load(tmp_path / "out").arrays, Tensors.load(trained[0]).arrays
    assert again.keys() == given.keys()
    assert all(np.array_equal(again[name], given[name]) for name in given)


@pytest.mark.parametrize(("out", "cause"), [("absent/out", "No such file"), ("", "is a folder")])
def test_an_output_that_cannot_be_written_stops_it_before_a_step(
    trainer: Trainer, tmp_path: Path, out: str, cause: str
) -> None:
    (line,) = trainer.run(tmp_path / out, status=1).splitlines()
    assert f"{tmp_path / out}" in line
    assert cause in line


def test_the_output_replaces_nothing_but_an_adapter(trainer: Trainer) -> None:
    for path in (trainer.labels, trainer.model / "model.safetensors"):
        assert f"{path} exists and is not an adapter" in trainer.run(path, status=1)


BAD_SETS: dict[str, Callable[[Labels, Path], object]] = {
    "0.png: No such file": lambda _, image: image.unlink(),
    "0.png: ": lambda _, image: image.write_bytes(image.read_bytes()[:200]),
    "but its labels say 90x96": lambda labels, _: labels["images"][0].update(width=90),
    "no object with a mask": lambda labels, _: labels["annotations"][0].update(iscrowd=1),
    "annotations[0]: the set has no image": lambda labels, _: labels["images"][0].update(id=5),
}


@pytest.mark.parametrize("cause", BAD_SETS)
def test_a_bad_set_is_named(trainer: Trainer, tmp_path: Path, cause: str) -> None:
    labels = draw_set(tmp_path, 1)
    BAD_SETS[cause](labels, tmp_path / "0.png")
    (tmp_path / "set.json").write_text(json.dumps(labels))
    bad = Trainer(trainer.visd, trainer.model, tmp_path / "set.json")
    assert cause in bad.run(tmp_path / "out", status=1)
    assert not list(tmp_path.glob("out*"))


FC1, SHORTCUT = "model.decoder.layers.0.fc1.weight", f"{BACKBONE}.layer2.0.downsample.0.weight"
VARIANCE = f"{BACKBONE}.bn1.running_var"


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        (FC1, None, "is missing"),
        (SHORTCUT, None, "is missing"),
        (FC1, np.zeros((16, 8), np.float32), "has the shape [16, 8], not [8, 16]"),
        (FC1, np.zeros((8, 16), np.int64), "is not stored as F32"),
        (FC1, np.full((8, 16), np.nan, np.float32), "holds a value that is not a number"),
        (VARIANCE, np.full(16, -1, np.float32), "has a negative variance"),
    ],
    ids=["absent", "shortcut", "shape", "type", "nan", "variance"],
)
def test_a_bad_tensor_is_named(
    trainer: Trainer, tmp_path: Path, name: str, array: Any, cause: str
) -> None:
    model = Model()
    del model.tensors.arrays[name]
    model.tensors.arrays |= {} if array is None else {name: array}
    log = trainer.run(tmp_path / "out", "--model", model.save(tmp_path / "model"), status=1)
    assert f"model/model.safetensors: tensor {name} {cause}" in log


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model_type", "yolos", 'config.json: model_type is "yolos", and only "detr" or "mask2'),
        ("dilation", True, "config.json: a dilated backbone is not supported"),
        ("num_queries", "3", "config.json: num_queries must be a whole number"),
        ("encoder_attention_heads", 3, "config.json: d_model must be a multiple of"),
        ("id2label", {"1": "leaf"}, "config.json: id2label has no label for id 0"),
        ("encoder_layers", 2, "tensor model.encoder.layers.1.self_attn.q_proj.weight is missing"),
    ],
)
def test_a_wrong_architecture_is_named(
    trainer: Trainer, tmp_path: Path, key: str, value: object, cause: str
) -> None:
    model = Model()
    model.config[key] = value
    folder = model.save(tmp_path / "model")
    assert cause in trainer.run(tmp_path / "out", "--model", folder, status=1)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("model.safetensors", 0, "not a safetensors file"),
        ("model.safetensors", 100, "the file is cut short"),
        ("model.safetensors", -4, "the file is cut short"),
        ("config.json", -1, "end of file"),
    ],
)
def test_a_model_that_is_cut_short_is_named(
    trainer: Trainer, tmp_path: Path, name: str, size: int, cause: str
) -> None:
    file = Model().save(tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:size])
    log = trainer.run(tmp_path / "out", "--model", file.parent, status=1)
    assert re.search(f"model/{name}:.*{cause}", log)


def test_an_adapter_that_does_not_fit_is_named(
    trainer: Trainer, trained: tuple[Path, str], tmp_path: Path
) -> None:
    good, bad = Tensors.load(trained[0]), tmp_path / "bad"
    other_base = Model(seed=1).save(tmp_path / "other")
    log = trainer.evaluate(trained[0], "--model", other_base, status=1)
    assert f"was trained on other weights than {other_base}" in log
    log = trainer.evaluate(trainer.model / "model.safetensors", status=1)
    assert "is not an adapter that visd train wrote" in log

    Tensors(good.arrays, good.notes | {"visd_adapter": "2"}).save(bad)
    assert "has format version 2, and this visd reads 1" in trainer.evaluate(bad, status=1)
    for name in ("mask.logits.bias", "score.mask"):
        Tensors({k: v for k, v in good.arrays.items() if k != name}, good.notes).save(bad)
        assert f"{bad}: tensor {name} is missing" in trainer.evaluate(bad, status=1)
    Tensors(good.arrays | {"score.box": np.full(8, np.inf, np.float32)}, good.notes).save(bad)
    assert f"{bad}: tensor score.box holds a value" in trainer.evaluate(bad, status=1)
    # A part that this call would not use.
    Tensors(good.arrays | {"tracks.entry.weight": np.ones(1, np.float32)}, good.notes).save(bad)
    assert f"{bad}: tensor tracks.place.0" in trainer.evaluate(bad, status=1)
