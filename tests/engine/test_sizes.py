"""The engine's cache of plans, as sizes come and go."""

import io

import pytest
from PIL import Image
from serving import Json, ok, serve

from conftest import Program
from tiny_adapter import train_once


def test_dropped_plans_and_freed_arenas_change_no_result(
    visd: Program, tmp_path_factory: pytest.TempPathFactory
) -> None:
    folder = train_once(visd.env, tmp_path_factory)
    flags = ("--model", folder / "model", "--adapter", folder / "out/masks", "--threads", 1)
    with serve(visd, "--state", "memory", *flags) as daemon:

        def segment(width: int, height: int) -> list[Json]:
            file = io.BytesIO()
            Image.open(folder / "images/0.png").resize((width, height)).save(file, "JPEG")
            reply = daemon.segment(file.getvalue(), size=min(width, height), min_score=0.1)
            return list(ok(reply)["instances"])

        first = segment(96, 96)
        assert first
        assert segment(1056, 1024)  # which runs in bands
        assert segment(96, 96) == first
        sides = range(32, 193, 32)
        others = [(a, b) for a in sides for b in sides if a != b and a <= 2 * b <= 4 * a]
        assert len(others) > 16
        for size in others:
            segment(*size)
        assert segment(96, 96) == first
