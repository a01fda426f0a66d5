"""What `visd track` reads: videos as cameras and editors save them, and folders of images."""

import random
import select
import socket
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clips import (
    H264,
    HEIGHT,
    PERSON,
    WIDTH,
    boxes_of,
    decode,
    encode,
    ffmpeg,
    is_near,
    parse_lines,
    picture,
    probe,
    track,
    walk,
    walker_box,
)
from conftest import Program


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", H264),
        ("a.ts", H264),
        ("a.avi", ("-c:v", "mjpeg", "-q:v", 2)),
        ("a.webm", ("-c:v", "libvpx-vp9", "-pix_fmt", "yuv420p")),
        ("a.gif", ("-c:v", "gif")),
        ("ten-bits.mkv", ("-c:v", "libx264", "-pix_fmt", "yuv420p10le")),
        ("no-timestamps.h264", H264),
        ("late-start.mkv", (*H264, "-output_ts_offset", 100)),
        ("fragments.mp4", (*H264, "-g", 4, "-movflags", "frag_keyframe+empty_moov")),
        ("sound.mp4", ("-f", "lavfi", "-i", "sine=d=3", *H264)),
    ],
)
def test_every_frame_comes_with_its_time(
    blobs: Program, tmp_path: Path, name: str, options: tuple[object, ...]
) -> None:
    results = track(blobs, encode(tmp_path / name, walk(12), *options))
    assert [(r["frame"], r["time_ms"]) for r in results] == [(i, 100 * i) for i in range(12)]
    assert is_near(boxes_of(results), [walker_box(i) for i in range(12)], 1)
    assert {r["instances"][0]["track_id"] for r in results} == {1}


@pytest.mark.parametrize("name", ["cam:12:30.mp4", "100%d.mp4", "%03d.bmp", "pipe:0", "é ü.mp4"])
def test_a_name_is_only_a_name(blobs: Program, tmp_path: Path, name: str) -> None:
    if name.endswith(".bmp"):
        Image.fromarray(walk(1)[0]).save(tmp_path / name)
    else:
        encode(tmp_path / "clip.mp4", walk(1)).rename(tmp_path / name)
    output = blobs.run("track", name, "--overlay", "out:%d.mp4", cwd=tmp_path).stdout
    assert is_near(boxes_of(parse_lines(output)), [walker_box(0)], 1)
    assert len(decode(tmp_path / "out:%d.mp4")) == 1


@pytest.fixture(scope="module")
def unturned(tmp_path_factory: pytest.TempPathFactory) -> bytes:
    return encode(tmp_path_factory.mktemp("clip") / "a.mp4", walk(2)).read_bytes()


@pytest.mark.parametrize(
    "matrix",
    [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)]
    + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)],
)
def test_frames_are_turned_as_ffmpeg_turns_them(
    blobs: Program, tmp_path: Path, unturned: bytes, matrix: tuple[int, ...]
) -> None:
    path, data = tmp_path / "phone.mp4", bytearray(unturned)
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)

    ffmpeg("-i", path, tmp_path / "%d.png")
    turned, upright = track(blobs, path), track(blobs, tmp_path)
    assert (turned[0]["width"], turned[0]["height"]) == ((WIDTH, HEIGHT) if a else (HEIGHT, WIDTH))
    assert [r["instances"] for r in turned] == [r["instances"] for r in upright]
    assert (boxes_of(turned)[0] == walker_box(0)) == (matrix == (1, 0, 0, 1))


def test_a_variable_frame_rate_reaches_the_results_and_the_overlay(
    blobs: Program, tmp_path: Path
) -> None:
    kept = ("-vf", "select='not(between(n,2,5)+eq(n,7))'", "-vsync", "vfr")
    overlay = tmp_path / "overlay.mp4"
    results = track(blobs, encode(tmp_path / "a.mkv", walk(10), *kept), "--overlay", overlay)
    assert [r["time_ms"] for r in results] == [0, 100, 600, 800, 900]
    shown = probe(overlay, "frame=pts_time:format=duration")
    assert [float(frame["pts_time"]) for frame in shown["frames"]] == [0, 0.1, 0.6, 0.8, 0.9]
    assert float(shown["format"]["duration"]) == 1


@pytest.mark.parametrize(
    ("matrix", "tag", "levels", "layout"),
    [
        ("bt601", "smpte170m", "tv", "yuv420p"),
        ("bt601", "unknown", "tv", "yuv420p"),
        ("bt709", "bt709", "tv", "yuv420p"),
        ("bt709", "bt709", "pc", "yuv420p"),
        ("bt709", "bt709", "pc", "yuv422p10le"),
        ("bt2020", "bt2020nc", "tv", "yuv420p10le"),
    ],
)
def test_colours_survive(
    blobs: Program, tmp_path: Path, matrix: str, tag: str, levels: str, layout: str
) -> None:
    frame = picture(((30, 190, 60), (0, 0, 64, 96)), ((225, 40, 120), (64, 0, 64, 96)))
    convert = ("-vf", f"scale=out_color_matrix={matrix}:out_range={levels}", "-pix_fmt", layout)
    tags = ("-colorspace", tag, "-color_range", levels)
    path = encode(tmp_path / "a.mkv", [frame], *convert, *tags, "-c:v", "ffv1")
    track(blobs, path, "--set", "classes=dog", "--overlay", tmp_path / "b.mp4")
    assert is_near(decode(tmp_path / "b.mp4")[0, 48, (20, 100)], frame[48, (20, 100)], 5)


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_gets_ordinary_colours(blobs: Program, tmp_path: Path, transfer: str) -> None:
    """zimg takes the colours to HDR, with white at 203 cd/m2."""
    colours = [(60, 170, 90), (200, 70, 120), (128, 128, 128), (255, 255, 255)]
    frame = picture(*((colour, (32 * i, 0, 32, 96)) for i, colour in enumerate(colours)))
    hdr = f"t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203:agamma=0"
    convert = ("-vf", f"format=gbrp,zscale=tin=bt709:pin=bt709:{hdr},format=yuv420p10le")
    tags = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    path = encode(tmp_path / "a.mkv", [frame], *convert, *tags, "-c:v", "ffv1")
    track(blobs, path, "--set", "classes=dog", "--overlay", tmp_path / "b.mp4")
    shown = decode(tmp_path / "b.mp4")[0, 48, 16::32]
    assert is_near(shown, [*colours[:3], (241, 241, 241)], 8), "white leaves room for highlights"


def test_interlacing_does_not_widen_what_moves(blobs: Program, tmp_path: Path) -> None:
    weave = ("-vf", "tinterlace=interleave_top,scale=interl=1", "-flags", "+ildct")
    path = encode(tmp_path / "a.ts", walk(16)[::4], *weave, *H264, "-qp", 1)
    assert is_near(boxes_of(track(blobs, path)), [walker_box(0), walker_box(8)], 1)


def test_a_turn_in_the_stream_lasts_beyond_its_frame(blobs: Program, tmp_path: Path) -> None:
    turn = ("-bsf:v", "h264_metadata=display_orientation=insert:rotate=90")
    results = track(blobs, encode(tmp_path / "a.ts", walk(3), *H264, *turn))
    assert [(r["width"], r["height"]) for r in results] == [(HEIGHT, WIDTH)] * 3


def test_an_edit_list_hides_what_was_trimmed(blobs: Program, tmp_path: Path) -> None:
    trimmed = tmp_path / "trimmed.mov"
    ffmpeg("-ss", 0.3, "-i", encode(tmp_path / "a.mov", walk(6)), "-c", "copy", trimmed)
    results = track(blobs, trimmed)
    assert boxes_of(results) == [walker_box(i) for i in (3, 4, 5)]
    assert [r["time_ms"] for r in results] == [0, 100, 200]


def test_joined_recordings_change_size_and_keep_time(blobs: Program, tmp_path: Path) -> None:
    large = encode(tmp_path / "large.ts", walk(6), *H264)
    tall = [picture((PERSON, (8, 8, 16, 16)), width=48, height=72)] * 6
    joined = tmp_path / "joined.h264"
    joined.write_bytes(
        ffmpeg("-i", large, "-c", "copy", "-f", "h264", "-")
        + encode(tmp_path / "tall.h264", tall, *H264).read_bytes()
    )
    results = track(blobs, joined, "--overlay", tmp_path / "overlay.mp4")
    assert [(r["width"], r["height"]) for r in results] == [(WIDTH, HEIGHT)] * 6 + [(48, 72)] * 6
    last = decode(tmp_path / "overlay.mp4")[11]
    assert is_near(last[80, (10, 64, 118), 0], [0, 64, 0], 4), "the tall frames sit on black"

    (tmp_path / "twice.ts").write_bytes(large.read_bytes() * 2)
    times = [r["time_ms"] for r in track(blobs, tmp_path / "twice.ts")]
    assert times == [100 * i for i in range(12)]


def test_a_recording_may_start_between_key_frames(blobs: Program, tmp_path: Path) -> None:
    whole = encode(tmp_path / "whole.ts", walk(20), *H264, "-g", 10, "-bf", 0)
    late = tmp_path / "late.ts"
    late.write_bytes(whole.read_bytes()[int(probe(whole, "packet=pos")["packets"][3]["pos"]) :])
    assert is_near(boxes_of(track(blobs, late)), [walker_box(i) for i in range(10, 20)], 1)


def test_cover_art_is_not_the_video(blobs: Program, tmp_path: Path) -> None:
    cover = tmp_path / "cover.png"
    Image.new("RGB", (300, 300)).save(cover)
    attach = ("-i", cover, "-map", 0, "-map", 1, "-c:v", "copy")
    film, song = tmp_path / "film.mp4", tmp_path / "song.m4a"
    ffmpeg(
        "-i", encode(tmp_path / "a.mp4", walk(3)), *attach, "-disposition:1", "attached_pic", film
    )
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", *attach, "-disposition:1", "attached_pic", song)
    assert boxes_of(track(blobs, film)) == [walker_box(i) for i in range(3)]
    assert "holds no video" in blobs.run("track", song, status=1).stderr


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("extra_bytes", [0, 9])
def test_a_file_cut_short_gives_its_frames_and_fails(
    blobs: Program, tmp_path: Path, name: str, extra_bytes: int
) -> None:
    path = encode(tmp_path / name, walk(20), "-movflags", "faststart")
    end = int(probe(path, "packet=pos")["packets"][12]["pos"]) + extra_bytes
    path.write_bytes(path.read_bytes()[:end])
    done = blobs.run("track", path, "--overlay", tmp_path / "overlay.mp4", status=1)
    assert "cut short" in done.stderr
    results = parse_lines(done.stdout)
    assert is_near(boxes_of(results[:12]), [walker_box(i) for i in range(12)], 1)
    assert len(decode(tmp_path / "overlay.mp4")) == len(results)


def test_an_avi_cut_between_frames_fails(blobs: Program, tmp_path: Path) -> None:
    path = encode(tmp_path / "a.avi", walk(4), "-c:v", "rawvideo", "-pix_fmt", "bgr24")
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"00dc", 0, data.index(b"idx1"))])
    assert "cut short; 3 frames" in blobs.run("track", path, status=1).stderr
    path.write_bytes(ffmpeg("-i", path, "-c", "copy", "-f", "avi", "-"))
    assert len(track(blobs, path)) == 3, "one from a pipe states no true length"


@pytest.mark.parametrize("threads", [1, 3])
def test_reading_goes_on_past_damage(blobs: Program, tmp_path: Path, threads: int) -> None:
    path = encode(tmp_path / "a.mp4", walk(20), "-g", 5)
    data = bytearray(path.read_bytes())
    start = int(probe(path, "packet=pos")["packets"][7]["pos"])
    data[start : start + 12] = b"\xff" * 12
    path.write_bytes(data)
    done = blobs.run("track", path, "--threads", threads, status=1)
    assert "damaged" in done.stderr
    last = parse_lines(done.stdout)[-1]
    assert last["time_ms"] == 1900
    assert is_near(boxes_of([last]), [walker_box(19)], 1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_random_damage_ends_in_an_orderly_way(blobs: Program, tmp_path: Path, name: str) -> None:
    path = encode(tmp_path / name, walk(8), *H264)
    whole = path.read_bytes()
    for seed in range(6):
        chance, data = random.Random(seed), bytearray(whole)
        for _ in range(len(data) // 200):
            data[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(data)
        with blobs.start("track", path, "--set", "size=32") as process:
            output, errors = process.communicate(timeout=60)
        assert process.returncode == (1 if "error:" in errors else 0), (seed, errors)
        times = [r["time_ms"] for r in parse_lines(output)]
        assert times == sorted(times), seed


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("missing.mp4", None, "No such file"),
        ("empty.mp4", b"", "empty"),
        ("page.mp4", b"<html>Not found</html>", "not a video"),
        ("notes.txt", b"some notes\n" * 200, "video"),
        ("broken.png", b"\x89PNG\r\n\x1a\n", "PNG"),
    ],
)
def test_what_is_no_video_gets_one_line_that_names_it(
    blobs: Program, tmp_path: Path, name: str, contents: bytes | None, cause: str
) -> None:
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    (line,) = blobs.run("track", name, status=1, cwd=tmp_path).stderr.splitlines()
    assert cause in line.split(f"{name}: ")[1]


def test_frames_have_a_size_limit(blobs: Program, tmp_path: Path) -> None:
    """Decoders pad frames of this size."""
    path = encode(tmp_path / "a.h264", [picture(width=72, height=50)] * 4, *H264, "-bf", 0)
    assert len(track(blobs, path, "--max-pixels", 3600)) == 4
    assert "are 72x50" in blobs.run("track", path, "--max-pixels", 3599, status=1).stderr
    path.write_bytes(path.read_bytes() + encode(tmp_path / "b.h264", walk(1), *H264).read_bytes())
    assert "are 128x96" in blobs.run("track", path, "--max-pixels", 3600, status=1).stderr


def test_a_playlist_reads_files_but_not_the_network(blobs: Program, tmp_path: Path) -> None:
    encode(tmp_path / "part.ts", walk(4), *H264)
    playlist = tmp_path / "list.m3u8"

    def write_playlist(*parts: str) -> None:
        entries = "".join(f"#EXTINF:0.4,\n{part}\n" for part in parts)
        playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{entries}#EXT-X-ENDLIST\n")

    write_playlist("part.ts")
    assert len(track(blobs, playlist)) == 4
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/part.ts"
        for parts in [(url,), ("part.ts", url), ("part.ts", "gone.ts")]:
            write_playlist(*parts)
            blobs.run("track", playlist, status=1)
        assert select.select([listener], [], [], 0)[0] == []


def test_a_folder_is_read_in_natural_order(blobs: Program, tmp_path: Path) -> None:
    names = ["f1.png", "f2.PNG", "F003.webp", "f10.bmp", "f11.tiff", "f100.png"]
    for name, frame in zip(names, walk(6), strict=True):
        Image.fromarray(frame).save(tmp_path / name, lossless=True)
    for name in ["._f1.png", "Thumbs.db", "labels.txt"]:
        (tmp_path / name).write_text("not an image")
    (tmp_path / "f5.png").mkdir()
    results = track(blobs, tmp_path, "--set", "fps=8")
    assert boxes_of(results) == [walker_box(i) for i in range(6)]
    assert [r["time_ms"] for r in results] == [125 * i for i in range(6)]


def test_a_bad_image_ends_a_folder(blobs: Program, tmp_path: Path) -> None:
    assert "holds no images" in blobs.run("track", tmp_path, status=1).stderr
    for i, frame in enumerate(walk(4)):
        Image.fromarray(frame).save(tmp_path / f"{i}.png")
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:60])
    done = blobs.run("track", tmp_path, status=1)
    assert "2.png: " in done.stderr
    assert len(parse_lines(done.stdout)) == 2


def test_one_image_is_read_upright(blobs: Program, tmp_path: Path) -> None:
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(walk(1)[0])).save(tmp_path / "a.jpg", quality=95, exif=exif)
    assert is_near(boxes_of(track(blobs, tmp_path / "a.jpg")), [walker_box(0)], 1)
