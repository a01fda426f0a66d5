"""The tiny DETR's mask heads, which several files of tests need, trained once for all of them."""

import fcntl
import json
import os
from collections.abc import Mapping
from pathlib import Path

import pytest

from conftest import BUILD, Program
from tiny_model import Model, draw_set

STEPS = 12
IMAGES = 14  # the fewest of which one is held back
FLAGS = ("--steps", STEPS, "--batch", 1, "--size", 64, "--threads", 1)


def train_once(env: Mapping[str, str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder to read, with model/, set.json, images/, the adapter out/masks, and its log."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "tiny"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            (folder / "out").mkdir(parents=True)
            (folder / "set.json").write_text(json.dumps(draw_set(folder / "images", IMAGES)))
            call = ["train", folder / "set.json", "--model", Model().save(folder / "model"), *FLAGS]
            done = Program(BUILD / "visd", env).run(*call, "--out", folder / "out/masks")
            (folder / "log").write_text(done.stderr)
    return folder
