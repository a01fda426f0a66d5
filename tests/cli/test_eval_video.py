"""visd eval on videos: against recorded references, with the stand-in engine, on bad files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from video_sets import (
    HEIGHT,
    SEEDS,
    WIDTH,
    WRITERS,
    compress,
    write,
    write_indices,
    write_sequence,
    write_set,
)

from clips import CAR, DOG, PERSON, picture
from conftest import Program

REFERENCE = json.loads(Path(__file__).with_name("video_scores.json").read_text())
MODEL = ("--model", ".", "--set", "size=128")


def evaluate(program: Program, *arguments: object) -> dict[str, float]:
    """The row for all videos, and the figures below the table."""
    table, _, rest = program.run("eval", *arguments).stdout.partition("\n\n")
    rows = [line.split() for line in table.splitlines()]
    assert rows[-1][0] == "all"
    pairs = [*zip(rows[0][1:], rows[-1][1:], strict=True), *map(str.split, rest.splitlines())]
    return {name: float(value) for name, value in pairs}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("layout", WRITERS)
def test_agrees_with_the_reference(blobs: Program, tmp_path: Path, layout: str, seed: int) -> None:
    labels, results = write_set(tmp_path, layout, seed)
    figures = evaluate(blobs, labels, "--results", results)
    expected = REFERENCE[f"{layout} {seed}"]
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=0.01)


def test_whole_tracks_are_paired_one_to_one(blobs: Program, tmp_path: Path) -> None:
    """Track 1 covers both objects in turn. Track 2 covers half of the second, once."""
    write_sequence(
        tmp_path / "set",
        "".join(f"{f},1,1,1,10,10,1\n" for f in (1, 2, 3, 4))
        + "".join(f"{f},2,51,1,10,10,1\n" for f in (4, 5)),
    )
    write(
        tmp_path / "results.txt",
        "1,1,1,1,10,10\n2,1,1,1,10,10\n3,1,1,1,10,10\n5,1,51,1,10,10\n4,2,51,1,5,10\n9,1,1,1,9,9\n",
    )
    arguments = (tmp_path / "set", "--results", tmp_path / "results.txt")
    assert evaluate(blobs, *arguments)["track_IoU"] == 100 * (3 / 4 + 0.5 / 2) / 2
    assert evaluate(blobs, *arguments, "--every", 2)["track_IoU"] == 100 * (1 + 0) / 2


def film(folder: Path, layout: str, hidden: range = range(0), count: int = 12) -> Path:
    """A labelled person who walks, a dog that only YouTube-VIS labels, and an unlabelled car."""
    masks = []
    for frame in range(count):
        walker = [] if frame in hidden else [(PERSON, (10 + 2 * frame, 30, 30, 60))]
        others = [(DOG, (100, 0, 30, 30)), (CAR, (100, 90, 30, 30))]
        pixels = picture(*walker, *others, width=WIDTH, height=HEIGHT)
        name = f"JPEGImages/a/{frame}.jpg" if layout == "davis" else f"img1/{frame + 1:06}.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, "PNG")
        masks.append((pixels == PERSON).all(axis=2))
    seen = [frame for frame in range(count) if frame not in hidden]
    if layout == "mot":
        write_sequence(folder, "".join(f"{f + 1},1,{11 + 2 * f},31,30,60,1\n" for f in seen), count)
    elif layout == "mots":
        lines = [f"{f + 1} 2001 2 {HEIGHT} {WIDTH} {compress(masks[f])}\n" for f in seen]
        write_sequence(folder, "".join(lines), count)
    elif layout == "davis":
        for frame, mask in enumerate(masks):
            write_indices(folder / f"Annotations/a/{frame}.png", mask.astype(np.uint8))
    else:
        names = [f"img1\\{frame + 1:06}.png" for frame in range(count)]  # as on Windows
        walk = [{"size": [HEIGHT, WIDTH], "counts": compress(mask)} for mask in masks]
        rest = [[[100, 0, 130, 0, 130, 30, 100, 30]]] * count
        labels = {
            "videos": [{"id": 7, "width": WIDTH, "height": HEIGHT, "file_names": names}],
            "categories": [{"id": 1, "name": "Dog"}, {"id": 26, "name": "person"}],
            "annotations": [
                {"video_id": 7, "category_id": 26, "segmentations": walk},
                {"video_id": 7, "category_id": 1, "segmentations": rest},
            ],
        }
        write(folder / "valid.json", json.dumps(labels))
    return folder


@pytest.mark.parametrize("layout", WRITERS)
def test_scores_the_model(blobs: Program, tmp_path: Path, layout: str) -> None:
    figures = evaluate(blobs, film(tmp_path, layout), *MODEL, "--every", 2)
    assert figures.pop("switches") == 0
    assert min(figures.values()) > 97


def test_every_keeps_the_true_times(blobs: Program, tmp_path: Path) -> None:
    """The walker is unseen from 80 to 480 ms."""
    arguments = (film(tmp_path, "mot", range(3, 12), 16), *MODEL, "--every", 2)
    assert evaluate(blobs, *arguments, "--set", "lost_ms=420")["switches"] == 0
    assert evaluate(blobs, *arguments, "--set", "lost_ms=380")["switches"] == 1
    assert evaluate(blobs, *arguments, "--set", "lost_ms=380", "--set", "fps=50")["switches"] == 0


def test_a_replay_needs_no_network(blobs: Program, tmp_path: Path) -> None:
    cache = tmp_path / "cache"
    plain = ("eval", film(tmp_path / "set", "davis"), *MODEL)
    replay = (*plain, "--replay", cache)
    expected = blobs.run(*plain).stdout
    assert blobs.run(*replay, "--set", "classes=car", "--set", "min_score=1").stdout != expected
    files = sorted(cache.iterdir())
    assert len(files) == 12

    gate = tmp_path / "gate"  # at which any run of the engine would wait for ever
    gate.touch()
    assert blobs.run(*replay, env={"BLOB_ENGINE_GATE": str(gate)}).stdout == expected

    whole = [path.read_bytes() for path in files]
    files[0].write_bytes(whole[0][:-1])
    files[1].write_bytes(whole[1][:8] + b"\x7f" + whole[1][9:])
    files[2].write_bytes(whole[2][:24] + b"\xff" * 600 + whole[2][624:])
    assert blobs.run(*replay).stdout == expected
    assert [path.stat().st_size for path in files] == list(map(len, whole))

    blobs.run(*replay, env={"BLOB_ENGINE_HEADS": "7"})
    assert len(list(cache.iterdir())) == 24
    assert str(files[0]) in blobs.run(*plain, "--replay", files[0], status=1).stderr


def test_text_may_come_from_windows(blobs: Program, tmp_path: Path) -> None:
    labels, results = write_set(tmp_path, "mots", 0)
    expected = evaluate(blobs, labels, "--results", results, "--boxes")
    assert expected != evaluate(blobs, labels, "--results", results)
    for path in [*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.ini")]:
        path.write_text(path.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert evaluate(blobs, labels, "--results", results, "--boxes") == expected


@pytest.mark.parametrize("ending", [",1\r", ",1\r\r\n", ",\n,,,,,,,,\n", "\n"])
def test_boxes_may_come_from_a_spreadsheet(blobs: Program, tmp_path: Path, ending: str) -> None:
    """Two pedestrians, of whom one is found, and a car that does not count."""
    rows = ["1,1,1,1,9,9,1,1", "1,2,21,1,9,9,1,3", "1, 3, 41, 1, 9, 9, 1, 1"]
    write_sequence(tmp_path / "set", "".join(row + ending for row in rows))
    write(tmp_path / "results.txt", "1,1,1,1,9,9\n")
    assert evaluate(blobs, tmp_path / "set", "--results", tmp_path / "results.txt")["DetA"] == 50


@pytest.mark.parametrize(
    "text",
    [
        "1;1;1,5;1;9,5;9;1;1;0,25\n",
        "1\t1\t1.5\t1\t9.5\t9\t1\n",
        "  1  1 1.5 1 9.5 9\n",
        '"Frame","ID","bb_left","bb_top","bb_width","bb_height"\n"1","1","1.5","1","9.5","9"\n',
        "\n# frame; id; x; y; w; h; conf\n;;;\n1; 1; 1,5; 1; 9,5; 9; 1",
    ],
)
def test_any_separator_and_a_header(blobs: Program, tmp_path: Path, text: str) -> None:
    write_sequence(tmp_path / "set", text)
    info = ' FRAMERATE = 25 ; a second\nseqlength:\t1\n\timWidth=160 \nimHeight="120"'
    write(tmp_path / "set/seqinfo.ini", info)
    write(tmp_path / "results.txt", "1,1,1.5,1,9.5,9\n")
    figures = evaluate(blobs, tmp_path / "set", "--results", tmp_path / "results.txt")
    assert figures["track_IoU"] == 100


@pytest.mark.parametrize(
    ("layout", "name", "old", "new", "message"),
    [
        ("mot", "set/first/gt/gt.txt", "\n", "\n1,2,x\n", "gt.txt:2: a line must be numbers"),
        ("mot", "set/third/seqinfo.ini", "imWidth", "width", "seqinfo.ini: imWidth must be"),
        ("mot", "results/first.txt", "", "0,1,1,1,1,1\n", "first.txt:1: the frame must be from 1"),
        ("mot", "results/first.txt", "", "1,-1,1,1,1,1\n", "first.txt:1: the id must be"),
        ("mot", "results/first.txt", "", "1,1,1,1,nan,1\n", "first.txt:1: a line must be"),
        ("mot", "results/first.txt", "", "1,1,,1,1,1,1\n", 'but field 3 is ""'),
        ("mot", "results/first.txt", "", "1\t1\t1,5\t1\t1\t1\n", 'but field 3 is "1,5"'),
        ("mot", "results/first.txt", "", '1,1,"1,5",1,1,1\n', 'but field 3 is "1,5"'),
        ("mot", "results/first.txt", "", "frame,id,x,y,x2,y2\n", 'but field 1 is "frame"'),
        ("mot", "results/first.txt", "", "1\0", "first.txt: not plain text; save it as UTF-8"),
        ("mot", "set/first/seqinfo.ini", "=25", "=29,97", 'to 1000, not "29,97"'),
        ("mot", "set/first/seqinfo.ini", "=160", "=1.920", "imWidth must be a whole number"),
        ("mots", "results/first.txt", "", "1,1,5,5,9,9,1\n", "since the labels are MOTS"),
        ("mot", "results/first.txt", "", "1,99,1,1,1,1\n" * 2, "first.txt:2: line 1 has the same"),
        ("mots", "results/third.txt", " 120 160 ", " 160 120 ", "third.txt:1: the height and"),
        ("mots", "results/third.txt", " 2 120 ", " 3 120 ", "third.txt:1: the class must be"),
        ("mots", "results/third.txt", " 160 ", " 160 1", "third.txt:1: "),
        ("ytvis", "set/labels.json", '"width"', '"w"', 'labels.json: videos[0]: "width" is'),
        ("ytvis", "set/labels.json", '"video_id": 1', '"video_id": 9', "annotations[0]: the set"),
        ("ytvis", "set/labels.json", '"iscrowd": 0', '"iscrowd": "1"', '"iscrowd" must be'),
        ("ytvis", "results/tracks.json", '"score"', '"s"', 'tracks.json: results[0]: "score"'),
        ("ytvis", "results/tracks.json", 'ions": [', 'ions": [null, ', "video's 24 frames"),
        ("ytvis", "results/tracks.json", "[120, ", "[12, ", "results[0]: segmentations["),
    ],
)
def test_names_a_bad_record(
    blobs: Program, tmp_path: Path, layout: str, name: str, old: str, new: str, message: str
) -> None:
    labels, results = write_set(tmp_path, layout, 0)
    write(tmp_path / name, (tmp_path / name).read_text().replace(old, new, 1))
    done = blobs.run("eval", labels, "--results", results, status=1)
    assert message in done.stderr
    assert done.stdout == ""


def test_names_a_bad_picture(blobs: Program, tmp_path: Path) -> None:
    labels, results = write_set(tmp_path, "davis", 0)
    path = results / "third/00004.png"

    def complaint() -> str:
        return blobs.run("eval", labels, "--results", results, status=1).stderr

    path.write_bytes(path.read_bytes()[:60])
    assert f"{path}: the PNG cannot be read" in complaint()
    Image.new("RGB", (WIDTH, HEIGHT)).save(path)
    assert f"{path}: labels must be a palette" in complaint()
    Image.new("L", (8, 9)).save(path)
    assert f"{path}: it is 8x9" in complaint()
    path.unlink()
    assert f"{path}: No such file" in complaint()
    assert "first/00000.jpg: No such file" in blobs.run("eval", labels, *MODEL, status=1).stderr
