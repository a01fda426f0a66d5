"""What `visd track` writes: the four formats and the overlay, also when things go wrong."""

import json
import os
import pty
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from clips import (
    CAR,
    DOG,
    HEIGHT,
    PERSON,
    WIDTH,
    boxes_of,
    decode,
    encode,
    is_near,
    parse_lines,
    picture,
    probe,
    track,
    walk,
    walker_box,
)
from conftest import ROOT, Program

# The car's height is 44, which COCO's run lengths write with a backslash.
CAR_BOX, DOG_BOX = [90, 4, 30, 44], [60, 70, 20, 16]


@pytest.fixture(scope="module")
def street(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Six frames: a person in 0-4, a car in 1, 2 and 4, and a dog in 3."""
    frames = [
        picture(
            *[(PERSON, walker_box(i))] * (i < 5),
            *[(CAR, CAR_BOX)] * (i in (1, 2, 4)),
            *[(DOG, DOG_BOX)] * (i == 3),
        )
        for i in range(6)
    ]
    return encode(tmp_path_factory.mktemp("clips") / "street.mp4", frames)


@pytest.fixture(scope="module")
def long_walk(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return encode(tmp_path_factory.mktemp("clips") / "long.mp4", walk(1000))


def counts_of(box: list[int]) -> str:
    inside = picture((PERSON, box))[:, :, 0] == 255
    return str(coco_mask.encode(np.asfortranarray(inside, np.uint8))["counts"].decode())


def test_json_lines(blobs: Program, street: Path) -> None:
    done = blobs.run("track", street, "--set", f"size={HEIGHT}")
    results = parse_lines(done.stdout)
    ids = [[instance["track_id"] for instance in r["instances"]] for r in results]
    assert ids == [[1], [1, 2], [1, 2], [1, 3], [1, 2], []]
    assert results[1]["instances"][1]["mask"] == {"size": [96, 128], "counts": counts_of(CAR_BOX)}
    assert done.stderr.startswith("visd: 6 frames, 3 tracks, in ")
    assert done.stderr.count("\n") == 1


def test_options_reach_the_session(blobs: Program, street: Path) -> None:
    results = track(blobs, street, "--set", "classes=Dog", "--set", "mask=polygon", "--out", "-")
    (dog,) = [instance for r in results for instance in r["instances"]]
    assert (dog["label"], "polygons" in dog, "mask" in dog) == ("dog", True, False)


def test_youtube_vis(blobs: Program, street: Path, tmp_path: Path) -> None:
    out = tmp_path / "results.json"
    assert track(blobs, street, "--out", out, "--video-id", 7, "--set", "mask=none") == []

    def expected(category: int, boxes: list[list[int] | None]) -> dict[str, object]:
        masks = [box and {"size": [HEIGHT, WIDTH], "counts": counts_of(box)} for box in boxes]
        return {"video_id": 7, "category_id": category, "score": 0.95, "segmentations": masks}

    assert "\\" in counts_of(CAR_BOX)
    assert json.loads(out.read_text()) == [
        expected(1, [*map(walker_box, range(5)), None]),
        expected(3, [None, CAR_BOX, CAR_BOX, None, CAR_BOX, None]),
        expected(18, [None, None, None, DOG_BOX, None, None]),
    ]


def test_youtube_vis_has_the_mean_score(blobs: Program, tmp_path: Path) -> None:
    frames = [picture(((red, 0, 0), walker_box(0))) for red in (255, 210, 230)]
    clip = encode(tmp_path / "a.mp4", frames)
    scores = [r["instances"][0]["score"] for r in track(blobs, clip)]
    (whole,) = json.loads(blobs.run("track", clip, "--set", "size=96", "--format", "ytvis").stdout)
    assert len(set(scores)) == 3
    assert whole["score"] == pytest.approx(np.mean(scores), abs=1e-3)


def test_youtube_vis_warns_of_an_empty_list(blobs: Program, street: Path) -> None:
    done = blobs.run("track", street, "--format", "ytvis", "--set", "classes=bicycle")
    assert json.loads(done.stdout) == []
    assert "warning: the list of tracks is empty" in done.stderr


@pytest.mark.parametrize(("flags", "first"), [((), 1), (("--first-frame", 0), 0)])
def test_mots(blobs: Program, street: Path, flags: tuple[object, ...], first: int) -> None:
    done = blobs.run("track", street, "--set", "size=96", "--format", "mots", *flags)
    people = [f"{first + i} 1 2 96 128 {counts_of(walker_box(i))}" for i in range(5)]
    cars = [f"{first + i} 2 1 96 128 {counts_of(CAR_BOX)}" for i in (1, 2, 4)]
    assert done.stdout.splitlines() == sorted(people + cars)
    assert "other classes left out: 1" in done.stderr


def test_mot(blobs: Program, street: Path, tmp_path: Path) -> None:
    track(blobs, street, "--out", tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert len(lines) == 9
    assert lines[:3] == [
        "1,1,9,41,24,40,0.9500,-1,-1,-1",
        "2,1,11,41,24,40,0.9500,-1,-1,-1",
        "2,2,91,5,30,44,0.9500,-1,-1,-1",
    ]


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv", "a.ts"])
def test_the_overlay_plays_anywhere(blobs: Program, tmp_path: Path, name: str) -> None:
    overlay = tmp_path / name
    track(blobs, encode(tmp_path / "in.mp4", walk(6), "-vf", "setsar=4/3"), "--overlay", overlay)
    wanted = {"codec_name": "h264", "pix_fmt": "yuv420p", "sample_aspect_ratio": "4:3"}
    assert probe(overlay, "stream=" + ",".join(wanted))["streams"] == [wanted]
    frames = decode(overlay)
    assert frames.shape == (6, HEIGHT, WIDTH, 3)
    assert is_near(frames[:, 10, 120], 64, 3), "the background is untouched"
    assert is_near(frames[:, 60, 25], [171, 80, 91], 10), "the mask keeps one tint"
    if name == "a.mp4":
        assert overlay.read_bytes().index(b"moov") < overlay.read_bytes().index(b"mdat")


@pytest.mark.parametrize(("width", "height"), [(1, 1), (33, 18), (18, 33), (129, 97)])
def test_odd_sizes_keep_their_edges(
    blobs: Program, tmp_path: Path, width: int, height: int
) -> None:
    white = [np.full((height, width, 3), 255, np.uint8)] * 2
    clip = encode(tmp_path / "a.mkv", white, "-c:v", "ffv1", "-pix_fmt", "yuv420p")
    results = track(blobs, clip, "--overlay", tmp_path / "b.mp4")
    assert (results[1]["width"], results[1]["height"]) == (width, height)
    frames = decode(tmp_path / "b.mp4")
    assert frames.shape == (2, height + height % 2, width + width % 2, 3)
    assert is_near(frames, 255, 4)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("--set", "sizes=3"), 2, "sizes"),
        (("--set", "size"), 2, "NAME=VALUE"),
        (("--set", "size=5"), 2, "size"),
        (("--set", "classes=persn"), 2, "person"),
        (("--set", "mode=live"), 2, "skip"),
        (("--format", "xml"), 2, "ytvis"),
        (("--out", "a.txt"), 2, "--format"),
        (("--out", "a.mp4"), 2, "--overlay"),
        (("--out", "a.AVI"), 2, "--overlay"),
        (("--out", "."), 2, "folder"),
        (("--out", "link"), 2, "is the input"),
        (("--overlay", "./in.mp4"), 2, "is the input"),
        (("--overlay", "a.webm"), 2, ".mp4"),
        (("--format=mot", "--out", "a.ts", "--overlay", "./a.ts"), 2, "both"),
        (("--overlay", "nowhere/a.mp4"), 1, "nowhere/a.mp4: No such file"),
        (("--out", "nowhere/a.jsonl"), 1, "nowhere/a.jsonl: No such file"),
        (("--model", "./nowhere"), 1, "nowhere"),
    ],
)
def test_a_bad_call_changes_no_file(
    blobs: Program,
    street: Path,
    tmp_path: Path,
    arguments: tuple[str, ...],
    status: int,
    cause: str,
) -> None:
    (tmp_path / "in.mp4").write_bytes(street.read_bytes())
    (tmp_path / "link").symlink_to("in.mp4")
    outputs = {"VISD_OUT": "old.jsonl", "VISD_OVERLAY": "old.mp4"}
    for name in outputs.values():
        (tmp_path / name).write_text("yesterday's")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = blobs.run("track", "in.mp4", *arguments, status=status, env=outputs, cwd=tmp_path)
    assert cause in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_bad_first_frame_changes_no_file(blobs: Program, tmp_path: Path) -> None:
    image, out, overlay = tmp_path / "0.png", tmp_path / "old.jsonl", tmp_path / "old.mp4"
    for path in (image, out, overlay):
        path.write_text("yesterday's")
    assert "is the input" in blobs.run("track", tmp_path, "--out", image, status=2).stderr
    blobs.run("track", tmp_path, "--out", out, "--overlay", overlay, status=1)
    assert {path.read_text() for path in (image, out, overlay)} == {"yesterday's"}


def test_a_failed_frame_ends_the_run(blobs: Program, tmp_path: Path) -> None:
    frames = walk(30)
    frames[5][:8, :8] = (255, 0, 255)
    done = blobs.run("track", encode(tmp_path / "a.mp4", frames), "--format", "ytvis", status=1)
    assert "error: frame 5: " in done.stderr
    assert len(json.loads(done.stdout)[0]["segmentations"]) == 5


@pytest.mark.parametrize("form", ["jsonl", "ytvis", "mots", "mot"])
def test_a_full_disk_is_an_error(blobs: Program, street: Path, form: str) -> None:
    done = blobs.run("track", street, "--out", "/dev/full", "--format", form, status=1)
    assert "/dev/full: No space left" in done.stderr


def test_an_overlay_that_does_not_fit_is_an_error(
    blobs: Program, street: Path, tmp_path: Path
) -> None:
    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    overlay = tmp_path / "a.mp4"
    done = blobs.run("track", street, "--overlay", overlay, status=1, preexec_fn=limit_files)
    assert "a.mp4: File too large" in done.stderr


def test_a_closed_pipe_is_an_error(blobs: Program, long_walk: Path, tmp_path: Path) -> None:
    with blobs.start("track", long_walk, "--overlay", tmp_path / "a.mp4") as process:
        assert process.stdout and process.stderr
        process.stdout.readline()
        process.stdout.close()
        assert "standard output: Broken pipe" in process.stderr.read()
    assert process.returncode == 1
    assert 0 < len(decode(tmp_path / "a.mp4")) < 1000


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_whole_files(
    blobs: Program, long_walk: Path, tmp_path: Path, stop: signal.Signals
) -> None:
    with blobs.start("track", long_walk, "--overlay", tmp_path / "a.mp4") as process:
        assert process.stdout and process.stderr
        first = process.stdout.readline()
        process.send_signal(stop)
        results = parse_lines(first + process.stdout.read())
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 1
    assert len(decode(tmp_path / "a.mp4")) == len(results) < 1000


def test_reading_stays_just_ahead_of_writing(blobs: Program, tmp_path: Path) -> None:
    """An image is removed while the results wait in a full pipe, and must then be missed."""
    Image.fromarray(walk(1)[0]).save(tmp_path / "0.png")
    for i in range(1, 400):
        (tmp_path / f"{i}.png").hardlink_to(tmp_path / "0.png")
    with blobs.start("track", tmp_path, "--set", "size=96", pipesize=4096) as process:
        assert process.stdout and process.stderr
        for _ in range(300):
            process.stdout.readline()
        (tmp_path / "399.png").unlink()
        assert len(process.stdout.readlines()) == 99
        assert "399.png: No such file" in process.stderr.read()


@pytest.mark.parametrize(("threads", "batch"), [(1, "1"), (4, "16")])
def test_a_long_video_keeps_its_order(
    blobs: Program, long_walk: Path, threads: int, batch: str
) -> None:
    arguments = ("track", long_walk, "--set", "size=96", "--threads", threads)
    results = parse_lines(blobs.run(*arguments, env={"BLOB_ENGINE_BATCH": batch}).stdout)
    assert boxes_of(results) == [walker_box(i) for i in range(1000)]


def test_ytvis_masks_wait_in_tmpdir(blobs: Program, street: Path, tmp_path: Path) -> None:
    env = {"TMPDIR": str(tmp_path / "absent")}
    done = blobs.run("track", street, "--format=ytvis", env=env, status=1)
    assert f"cannot keep the masks in {tmp_path}/absent: No such" in done.stderr


def test_a_terminal_shows_progress(blobs: Program, street: Path) -> None:
    screen, terminal = pty.openpty()
    blobs.run("track", street, stderr=terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "1/6 frames" in shown


def test_the_real_model_follows_the_person_in_the_demo(
    visd: Program, model_folder: Path, tmp_path: Path
) -> None:
    frames = decode(ROOT / "examples" / "demo.mp4")[27:35]
    clip, overlay = encode(tmp_path / "a.mp4", list(frames)), tmp_path / "overlay.mp4"
    options = ("--set", "size=256", "--set", "classes=person", "--overlay", overlay)
    done = visd.run("track", clip, "--model", model_folder, *options, timeout=600)
    results = parse_lines(done.stdout)
    assert [[i["track_id"] for i in r["instances"]] for r in results] == [[1]] * 8
    boxes = boxes_of(results)
    assert all(height > 300 and width < 300 for _, _, width, height in boxes)
    assert boxes[-1][0] + boxes[-1][2] > boxes[0][0] + boxes[0][2], "she walks to the right"
    assert decode(overlay).shape == frames.shape
