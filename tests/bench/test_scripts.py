"""The scripts in bench, on the stand-in engine and with no peers."""

import json
import sys
from pathlib import Path

import pytest
from serving import RED, draw, encode, person

from conftest import ROOT, Program


@pytest.fixture
def python(blobs: Program) -> Program:
    return Program(Path(sys.executable), {**blobs.env, "VISD": str(blobs.path)})


def test_accuracy_counts_a_missed_object(python: Program, tmp_path: Path) -> None:
    (tmp_path / "1.png").write_bytes(encode(draw((RED, (64, 64, 128, 128)), width=480, height=480)))
    square = {"image_id": 1, "iscrowd": 0, "area": 128 * 128}
    outline = [[64, 64, 192, 64, 192, 192, 64, 192]]
    labels = {
        "images": [{"id": 1, "file_name": "1.png", "width": 480, "height": 480}],
        "categories": [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
        "annotations": [
            {**square, "id": n, "category_id": n, "segmentation": outline} for n in (1, 3)
        ],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    printed = python.run(ROOT / "bench/accuracy.py", tmp_path).stdout
    assert printed.splitlines()[1].split()[1:] == ["50.00", "50.00", "50.00", "-", "-", "50.00"]


def test_speed_rewrites_only_the_marked_part(python: Program, tmp_path: Path) -> None:
    (tmp_path / "1.jpg").write_bytes(person())
    before = (ROOT / "docs/performance.md").read_text()
    page = tmp_path / "page.md"
    page.write_text(before)
    brief = ("--peers", "--precisions", "fp32", "--rounds", 1, "--seconds", 0.001, "--page", page)
    printed = python.run(ROOT / "bench/speed.py", f"Door={tmp_path}", *brief).stdout
    assert "### Door, 128x96" in printed
    assert "\n| fp32 | all | " in printed
    head, _, tail = page.read_text().partition(printed)
    assert before.startswith(head)
    assert before.endswith(tail)
    assert "## Results" in head
    assert "## Method" in tail


def test_transports_compares_each_way_in(python: Program) -> None:
    printed = python.run(ROOT / "bench/transports.py", "--frames", 3, "--rounds", 1).stdout
    assert "a frame by WebSocket: " in printed
    assert "an upload: " in printed


def test_lines_tells_missed_crossings_from_false_ones(python: Program, tmp_path: Path) -> None:
    (tmp_path / "gt").mkdir()
    (tmp_path / "img1").mkdir()
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nimDir=img1\nframeRate=25\nimWidth=128\n")
    rows = []
    for frame in range(1, 7):  # its centre goes from 38 to 68, over the lines at 38.4, 51.2 and 64
        left = 16 + 6 * frame
        (tmp_path / f"img1/{frame}.png").write_bytes(person(left))
        rows.append(f"{frame},1,{min(left, 40) + 1},17,32,48,1,-1,-1,-1")  # labelled as stopping
        rows.append(f"{frame},2,{110 - 4 * frame},17,10,48,1,-1,-1,-1")  # not in the picture
    (tmp_path / "gt/gt.txt").write_text("\n".join(rows))
    printed = python.run(ROOT / "bench/lines.py", tmp_path, "--set=size=96").stdout
    assert printed.splitlines()[2] == f"| {tmp_path.name} | 3 | 3 | 2 | 1 | 1 |"


def test_the_soak_fails_on_a_peak_that_is_too_high(python: Program) -> None:
    brief = ("--frames", 20, "--sessions", 4, "--rounds", 2, "--large", 0, "--max-mib", 1)
    done = python.run(ROOT / "bench/soak.py", *brief, status=1)
    assert "\n| 20 | 4 | " in done.stdout
    assert "which is over 1" in done.stderr


def test_the_soak_tells_a_leak_from_a_cache_that_fills(python: Program) -> None:
    script = """if True:
        from soak import TOLERANCES, judge
        for course in (lambda n: 50 + 5 * n, lambda n: 50 + 15 * min(n, 4)):
            print(len(judge([dict.fromkeys(TOLERANCES, course(n)) for n in range(10)])))
    """
    assert python.run("-c", script, cwd=ROOT / "bench").stdout.split() == ["3", "0"]
