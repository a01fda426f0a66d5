"""The moving preview, and the thumbnails of tracks."""

import http.client
import io
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from serving import (
    GREEN,
    RED,
    Daemon,
    Pixels,
    draw,
    encode,
    head,
    person,
    problem,
    serve,
    wait_for,
)

from conftest import Program


def pixels_of(jpeg: bytes) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))


@contextmanager
def watch(daemon: Daemon, query: str = "") -> Iterator[http.client.HTTPResponse]:
    with (
        daemon.connect(head("GET", f"/v1/sessions/door/preview{query}")) as connection,
        http.client.HTTPResponse(connection) as reply,
    ):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        reply.begin()
        assert reply.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=picture"
        assert reply.readline() == b"--picture\r\n"
        yield reply


def next_picture(reply: http.client.HTTPResponse) -> Pixels | None:
    headers = http.client.parse_headers(reply)
    if not headers:
        return None
    assert headers["Content-Type"] == "image/jpeg"
    jpeg = reply.read(int(headers["Content-Length"]))
    assert reply.read(13) == b"\r\n--picture\r\n"
    return pixels_of(jpeg)


def count_pictures(reply: http.client.HTTPResponse) -> int:
    count = 0
    while next_picture(reply) is not None:
        count += 1
    return count


def thumbnail(daemon: Daemon, track: int, session: str = "door") -> Pixels:
    response = daemon.get(f"/v1/sessions/{session}/tracks/{track}/thumbnail")
    assert (response.status_code, response.headers["Content-Type"]) == (200, "image/jpeg")
    return pixels_of(response.content)


def has_colour(pixel: Pixels, colour: tuple[int, int, int]) -> bool:
    return bool(np.abs(pixel.astype(int) - colour).max() < 16)


def test_a_preview_shows_the_overlay_until_its_session_ends(blobs: Program) -> None:
    with serve(blobs) as daemon:
        problem(daemon.get("/v1/sessions/door/preview"), 404, "session_not_found")
        daemon.create("door", size=192, mask="none", classes=["person"])
        daemon.create("other")
        problem(daemon.get("/v1/sessions/door/preview", max_fps=0), 400, "invalid_parameter")
        scene = draw(
            (RED, (80, 160, 120, 200)), (GREEN, (480, 160, 120, 200)), width=700, height=384
        )
        with watch(daemon) as first, watch(daemon) as second:
            daemon.track("other", person())
            daemon.track("door", encode(scene))
            for picture in (next_picture(first), next_picture(second)):
                assert picture is not None
                assert picture.shape == (192, 350, 3)
                assert has_colour(picture[150, 270], GREEN)  # not tracked, so as it was
                assert not has_colour(picture[150, 70], RED)
                assert picture[150, 70, 0] > 128  # tinted, not covered
            daemon.delete("door")
            assert (next_picture(first), next_picture(second)) == (None, None)


def test_a_preview_ends_when_its_session_expires(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("door")
        with watch(daemon) as viewer:
            daemon.put("door", ttl_s=1)
            assert next_picture(viewer) is None


def test_a_slow_viewer_skips_pictures_and_holds_up_nobody(blobs: Program) -> None:
    grey = np.random.default_rng(1).integers(0, 256, (480, 640, 1), np.uint8).repeat(3, axis=2)
    noise = encode(grey, "JPEG")  # its preview is larger than the socket's buffers
    with serve(blobs) as daemon:
        daemon.create("door", size=480)
        with watch(daemon) as slow, watch(daemon) as quick:
            for _ in range(12):
                daemon.track("door", noise)
                assert next_picture(quick) is not None
            daemon.delete("door")
            assert 1 <= count_pictures(slow) <= 6


def test_max_fps_thins_a_preview_and_stopping_ends_it(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("door")
        with watch(daemon, "?max_fps=1") as thin, watch(daemon) as full:
            for _ in range(30):
                daemon.track("door", person())
                assert next_picture(full) is not None
            daemon.process.terminate()
            assert 1 <= count_pictures(thin) < 30


def test_viewers_that_leave_free_their_places(blobs: Program) -> None:
    with serve(blobs, "--max-connections", 4) as daemon:
        daemon.create("door")
        with watch(daemon), watch(daemon):
            problem(daemon.get("/v1/sessions/door/preview"), 503, "too_many_streams")
        wait_for(lambda: daemon.request("HEAD", "/v1/sessions/door/preview").ok)


def test_a_thumbnail_is_the_best_view_of_its_track(blobs: Program) -> None:
    def scene(height: int) -> bytes:
        return encode(
            draw((RED, (0, 0, 64, height)), (GREEN, (96, 192, 160, 64)), width=256, height=256)
        )

    with serve(blobs) as daemon:
        daemon.create("door", size=256)
        result = daemon.track("door", scene(64))
        track = {each["label"]: each["track_id"] for each in result["instances"]}
        car = thumbnail(daemon, track["car"])
        assert car.shape == (51, 128, 3)
        assert has_colour(car[25, 64], GREEN)
        assert thumbnail(daemon, track["person"]).shape == (68, 68, 3)
        for height in [80] * 3 + [56] * 12:
            daemon.track("door", scene(height))
        assert thumbnail(daemon, track["person"]).shape == (85, 68, 3)


def test_thumbnails_belong_to_one_session_and_one_process(blobs: Program, tmp_path: Path) -> None:
    route = "/v1/sessions/door/tracks/{}/thumbnail"
    with serve(blobs, "--state", tmp_path) as daemon:
        problem(daemon.get(route.format(1)), 404, "session_not_found")
        daemon.create("door")
        daemon.track("door", person())
        daemon.track("door", encode(draw(width=1, height=1)), restart="again")
        assert has_colour(thumbnail(daemon, 1)[27, 18], RED)  # though the track has ended
        problem(daemon.get(route.format(2)), 404, "thumbnail_not_found")
        for wrong in ("0", "x", "1.0", "9" * 30):
            problem(daemon.get(route.format(wrong)), 400, "invalid_parameter", "track")
        daemon.delete("door")
        daemon.create("door")
        problem(daemon.get(route.format(1)), 404, "thumbnail_not_found")
        daemon.track("door", encode(draw((RED, (0, 0, 1, 1)), width=1, height=1)))
        assert thumbnail(daemon, 1).shape == (1, 1, 3)
    with serve(blobs, "--state", tmp_path) as daemon:
        problem(daemon.get(route.format(1)), 404, "thumbnail_not_found")
