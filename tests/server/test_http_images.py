"""Pictures in, masks out. The stand-in engine outlines pure colours, so geometry is exact."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pycocotools.mask
import pytest
from PIL import Image, ImageOps
from serving import (
    BLUE,
    GREEN,
    RED,
    YELLOW,
    Gate,
    Json,
    Pixels,
    draw,
    encode,
    ids,
    mask_of,
    ok,
    person,
    problem,
    read_reply,
    serve,
    untimed,
)

from conftest import Program

SCENE = draw((RED, (16, 16, 32, 48)), (BLUE, (80, 32, 32, 16)))
SCENE_BOXES = {"person": [16, 16, 32, 48], "dog": [80, 32, 32, 16]}


def boxes(result: Json) -> dict[str, list[int]]:
    return {instance["label"]: instance["box"] for instance in result["instances"]}


def assert_near(found: dict[str, list[int]], expected: dict[str, list[int]], pixels: int) -> None:
    assert found.keys() == expected.keys()
    for label, box in expected.items():
        assert np.abs(np.subtract(found[label], box)).max() <= pixels, (label, found)


def png_by_hand(width: int, height: int, depth: int, rows: bytes) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_every_way_to_send_a_picture(blobs: Program) -> None:
    png = encode(SCENE)
    raw = {"width": 128, "height": 96}
    ways: list[Json] = [
        {"data": png, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"data": png, "headers": {"Content-Type": "image/jpeg"}},
        {"data": png, "headers": {"Content-Type": "multipart/form-data"}},
        {"data": encode(SCENE, "WEBP", lossless=True)},
        {"data": (png[i : i + 50] for i in range(0, len(png), 50))},  # chunked
        {"files": {"image": ("scene.png", png)}},
        {"data": SCENE.tobytes(), "params": {"pixels": "rgb24", **raw}},
        {"data": SCENE[..., ::-1].tobytes(), "params": {"pixels": "bgr24", **raw}},
        {"files": {"image": SCENE.tobytes()}, "params": {"pixels": "rgb24", **raw}},
    ]
    with serve(blobs) as daemon:
        daemon.create("a")
        for way in ways:
            assert boxes(ok(daemon.request("POST", "/v1/sessions/a/frames", **way))) == SCENE_BOXES
        two = daemon.request("POST", "/v1/segment", files={"a": png, "b": png})
        problem(two, 400, "invalid_form")
        field = daemon.request("POST", "/v1/segment", files={"a": png}, data={"min_score": 0.9})
        problem(field, 400, "invalid_form", "min_score")


def test_nv12(blobs: Program) -> None:
    luma, chroma = np.full((96, 128), 16, np.uint8), np.full((48, 64, 2), 128, np.uint8)
    luma[16:64, 16:48], chroma[8:32, 8:24] = 81, (90, 240)  # BT.601's red
    body = luma.tobytes() + chroma.tobytes()
    with serve(blobs) as daemon:
        result = ok(daemon.segment(body, pixels="nv12", width=128, height=96, size=96))
        assert boxes(result) == {"person": [16, 16, 32, 48]}
        short = daemon.segment(body[:-1], pixels="nv12", width=128, height=96)
        problem(short, 400, "invalid_image", str(len(body)))


def test_a_single_image_takes_options_and_has_no_ids(blobs: Program) -> None:
    png = encode(draw((RED, (8, 8, 8, 8)), ((0, 255, 255), (32, 8, 8, 8)), (BLUE, (64, 8, 8, 8))))
    faint = encode(draw(((180, 0, 0), (8, 8, 8, 8))))
    with serve(blobs) as daemon:
        result = ok(daemon.segment(png, size=96, classes="Traffic Light,dog"))
        assert sorted(boxes(result)) == ["dog", "traffic light"]
        assert not any("track_id" in instance for instance in result["instances"])
        assert ok(daemon.segment(faint, size=96))["instances"] == []
        assert len(ok(daemon.segment(faint, size=96, min_score=0.05))["instances"]) == 1


@pytest.mark.parametrize("order", ["<", ">"])
def test_exif_orientation(blobs: Program, order: str) -> None:
    stored = Image.fromarray(draw((RED, (4, 4, 32, 16)), width=100, height=40))
    with serve(blobs) as daemon:
        for value in range(1, 9):
            tiff = struct.pack(order + "HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, value, 0, 0)
            exif = b"Exif\0\0" + (b"II" if order == "<" else b"MM") + tiff
            stored.info["exif"] = exif
            upright = ImageOps.exif_transpose(stored.copy())
            assert upright
            left, top, right, bottom = upright.getbbox() or (0, 0, 0, 0)
            result = ok(daemon.segment(encode(stored, "JPEG", exif=exif, subsampling=0)))
            assert (result["width"], result["height"]) == ((100, 40) if value < 5 else (40, 100))
            assert_near(boxes(result), {"person": [left, top, right - left, bottom - top]}, 1)
        damaged = ok(daemon.segment(encode(stored, "JPEG", exif=exif[:10] + b"\xff" * 20)))
        assert (damaged["width"], damaged["height"]) == (100, 40)


def test_colour_models_give_the_same_result(blobs: Program) -> None:
    scene = Image.fromarray(SCENE)
    hidden = np.dstack([draw((GREEN, (0, 72, 128, 24))) | SCENE, np.full((96, 128), 255, np.uint8)])
    hidden[72:, :, 3] = 0
    wide = b"".join(b"\0" + (row.astype(np.uint16) * 257).astype(">u2").tobytes() for row in SCENE)
    with serve(blobs) as daemon:
        expected = untimed(ok(daemon.segment(encode(scene), size=96)))
        assert boxes(expected) == SCENE_BOXES
        for png in (encode(scene.quantize(4)), encode(hidden), png_by_hand(128, 96, 16, wide)):
            assert untimed(ok(daemon.segment(png, size=96))) == expected
        for jpeg in (
            encode(scene, "JPEG"),
            encode(scene, "JPEG", progressive=True),
            encode(scene.convert("CMYK"), "JPEG"),
        ):
            assert_near(boxes(ok(daemon.segment(jpeg, size=96))), SCENE_BOXES, 2)
        for mode, kind in [("L", "JPEG"), ("L", "PNG"), ("LA", "PNG")]:
            grey = ok(daemon.segment(encode(scene.convert(mode), kind)))
            assert (grey["width"], grey["instances"]) == (128, [])


def test_a_bad_frame_touches_nothing_else(blobs: Program, tmp_path: Path) -> None:
    noise = np.random.default_rng(1).integers(0, 256, (96, 128, 3), np.uint8)
    bad = [
        (encode(SCENE, "GIF"), 415, "unsupported_format"),
        (b"", 400, "invalid_image"),
        (encode(noise, "JPEG")[:3000], 400, "invalid_image"),
        (png_by_hand(60000, 60000, 8, b""), 413, "too_large"),
        (encode(draw(((255, 0, 255), (0, 0, 8, 8)))), 500, "engine_failed"),
    ]
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        for name in ("a", "first", "mate"):
            daemon.create(name)
        daemon.track("a", person())
        for i, (body, status, code) in enumerate(bad):
            gate.close()  # so that the next two frames wait together
            first = daemon.send_later("first", person())
            gate.wait_until_holding()
            with daemon.queue("a", body) as refused, daemon.queue("mate", person()) as mate:
                gate.open()
                problem(read_reply(refused), status, code)
                assert ids(ok(read_reply(mate))) == ids(ok(first.result())) == [1]
            result = daemon.track("a", person())
            assert (result["frame"], ids(result)) == (i + 1, [1])


@pytest.mark.parametrize(("width", "height"), [(1920, 1080), (1080, 1920)])
def test_a_mask_has_the_size_of_the_upload(blobs: Program, width: int, height: int) -> None:
    pixels = draw((RED, (300, 500, 401, 203)), width=width, height=height)
    with serve(blobs) as daemon:
        result = ok(daemon.segment(pixels.tobytes(), pixels="rgb24", width=width, height=height))
        assert mask_of(result["instances"][0]).shape == (height, width)
        assert_near(boxes(result), {"person": [300, 500, 401, 203]}, 3)


@pytest.mark.parametrize(("width", "height"), [(641, 479), (333, 777), (17, 4096), (1, 1)])
def test_masks_reach_every_edge_with_no_shift(blobs: Program, width: int, height: int) -> None:
    cross = draw(
        (RED, (width // 3, 0, width - width // 3 * 2, height)),
        (RED, (0, height // 3, width, height - height // 3 * 2)),
        width=width,
        height=height,
    )
    with serve(blobs) as daemon:
        (instance,) = ok(daemon.segment(encode(cross)))["instances"]
        assert instance["box"] == [0, 0, width, height]
        centre = np.argwhere(mask_of(instance)).mean(axis=0)
        assert np.abs(centre - [(height - 1) / 2, (width - 1) / 2]).max() < 0.25


def test_run_lengths_are_those_of_pycocotools(blobs: Program) -> None:
    rng = np.random.default_rng(22)
    counts = ""
    with serve(blobs) as daemon:
        for density in np.geomspace(0.002, 0.998, 20):
            mask = (rng.random((64, 96)) < density).astype(np.uint8)
            pixels = mask[..., None] * np.array(YELLOW, np.uint8)
            (instance,) = ok(daemon.segment(encode(pixels), size=64))["instances"]
            reference = pycocotools.mask.encode(np.asfortranarray(mask))
            assert instance["mask"] == {"size": [64, 96], "counts": reference["counts"].decode()}
            counts += instance["mask"]["counts"]
    assert "\\" in counts


def fill(polygons: list[Json], shape: tuple[int, ...]) -> Pixels:
    total = np.zeros(shape, np.int32)
    for polygon in polygons:
        points = np.ravel(polygon["points"]).tolist()
        area = pycocotools.mask.decode(pycocotools.mask.frPyObjects([points], *shape))[..., 0]
        total += area.astype(np.int32) * (-1 if polygon["hole"] else 1)
    return total.astype(np.uint8)


@pytest.mark.parametrize(
    ("pixels", "holes"),
    [
        (draw((YELLOW, (16, 16, 48, 48)), ((0, 0, 0), (32, 32, 16, 8))), [False, True]),
        (draw((YELLOW, (0, 0, 8, 8)), (YELLOW, (100, 80, 28, 16))), [False, False]),
        (draw((YELLOW, (77, 33, 1, 1))), [False]),
    ],
    ids=["ring", "two pieces", "one pixel"],
)
def test_awkward_shapes(blobs: Program, pixels: Pixels, holes: list[bool]) -> None:
    truth = pixels[..., 0] // 255
    with serve(blobs) as daemon:
        daemon.create("a")
        assert np.array_equal(mask_of(daemon.track("a", encode(pixels))["instances"][0]), truth)
        ok(daemon.put("a", mask="polygon"))
        (instance,) = daemon.track("a", encode(pixels))["instances"]
        assert "mask" not in instance
        assert [polygon["hole"] for polygon in instance["polygons"]] == holes
        assert np.array_equal(fill(instance["polygons"], truth.shape), truth)
