"""Includes point one way, as docs/architecture.md says."""

import re

from conftest import ROOT

# A folder may include itself and those after it.
LAYERS = (
    "cli",
    "server",
    "train",
    "sessions",
    "sessions/store",
    "sessions/keyframes",
    "sessions/tracking",
    "sessions/values",
    "engine",
    "proto",
    "base",
)


def depth(name: str) -> int:
    return max(i for i, layer in enumerate(LAYERS) if name.startswith(f"{layer}/"))


def test_no_file_includes_a_folder_above_its_own() -> None:
    includes = [
        (str(path.relative_to(ROOT)), header)
        for layer in LAYERS
        for path in (ROOT / layer).rglob("*.[ch]*")
        for header in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    ]
    assert includes
    assert [(name, header) for name, header in includes if depth(header) < depth(name)] == []
