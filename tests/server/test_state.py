"""Export and import, and a store on disk that cannot be written."""

import random
import resource
import struct
import zlib
from pathlib import Path

import pytest
import requests
from listening import kinds, listen
from serving import (
    GREEN,
    RED,
    Daemon,
    draw,
    encode,
    ids,
    ok,
    person,
    problem,
    serve,
    untimed,
    wait_for,
)

from conftest import ROOT, Program
from mock_cameras import PASSWORD, mjpeg, mock

REGIONS = {
    "zones": [{"name": "left", "points": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], "dwell_s": 1.5}],
    "lines": [{"name": "door", "points": [[0.3, 1], [0.3, 0]]}],
}


def street(frame: int) -> bytes:
    """A person walks across, and a car is out of sight around frame 50."""
    car = [] if 45 < frame < 55 else [(GREEN, (100 - frame, 70, 24, 16))]
    return encode(draw((RED, (frame, 8, 24, 48)), *car))


def export(daemon: Daemon, session: str = "a") -> bytes:
    response = daemon.get(f"/v1/sessions/{session}/state")
    assert response.status_code == 200, response.text
    assert response.headers["Content-Type"] == "application/octet-stream"
    return response.content


def restore(daemon: Daemon, exported: bytes, session: str = "a") -> requests.Response:
    return daemon.request("PUT", f"/v1/sessions/{session}/state", data=exported)


def seal(state: bytes) -> bytes:
    return state + b"CSUM" + struct.pack("<II", 4, zlib.crc32(state))


def sections(exported: bytes) -> dict[bytes, bytes]:
    found, start = {}, 12
    while start < len(exported):
        tag, length = struct.unpack_from("<4sI", exported, start)
        found[tag] = exported[start + 8 : start + 8 + length]
        start += 8 + length
    return found


def test_a_session_goes_on_in_another_process_as_if_unbroken(blobs: Program) -> None:
    with serve(blobs) as first, serve(blobs) as second:
        first.create("a", keyframes="all", **REGIONS)
        for frame in range(50):
            first.track("a", street(frame))
        before, exported = ok(first.get("/v1/sessions/a")), export(first)
        imported = ok(restore(second, exported, "b"), 201)
        assert imported["epoch"] != before["epoch"]
        for name in "options", "last_frame", "frames", "counts":
            assert imported[name] == before[name]
        for frame in range(50, 100):
            result = second.track("b", street(frame))
            assert untimed(result) == untimed(first.track("a", street(frame)))
        assert (ids(result), export(second, "b")) == ([1, 2], export(first))

        assert ok(restore(first, exported))["last_frame"] == 49  # in the place of the session
        assert first.track("a", street(50))["frame"] == 50


def test_another_models_export_keeps_its_ids_and_drops_its_embeddings(blobs: Program) -> None:
    with serve(blobs) as first, serve(blobs, env={"BLOB_ENGINE_HEADS": "c"}) as second:
        first.create("a", **REGIONS)
        for frame in range(5):
            first.track("a", street(frame))
        exported = export(first)
        assert ok(restore(second, exported), 201)["counts"] == ok(first.put("a"))["counts"]
        theirs, ours = sections(exported), sections(export(second))
        assert (ours[b"TRAK"], ours[b"EMBD"]) == (theirs[b"TRAK"], b"c" * 64 + b"\0\0")
        assert len(theirs[b"EMBD"]) > 500
        assert ids(second.track("a", street(5))) == [1, 2]


@pytest.mark.parametrize("version", [1])
def test_the_stored_sample_of_each_format_imports(blobs: Program, version: int) -> None:
    sample = (ROOT / f"tests/sessions/export_format_{version}.bin").read_bytes()
    assert sample[8:12] == struct.pack("<I", version)
    with serve(blobs) as daemon:
        session = ok(restore(daemon, sample), 201)
        assert (session["last_frame"], session["options"]["fps"]) == (49, 30)
        assert session["counts"]["lines"]["door"] == {"in": {"person": 1}, "out": {}}
        assert ids(daemon.track("a", street(55), frame=55)) == [1, 2]
        newest = struct.unpack_from("<I", export(daemon), 8)[0]
        assert (ROOT / f"tests/sessions/export_format_{newest}.bin").exists()


def test_a_wrong_export_is_refused_and_changes_nothing(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a", **REGIONS)
        daemon.track("a", street(0))
        whole = export(daemon)
        assert whole == seal(whole[:-12])
        at_sections = [whole.index(tag) for tag in sections(whole)]
        for size in 0, 5, len(whole) // 2, len(whole) - 1, *at_sections:
            problem(restore(daemon, whole[:size]), 400, "invalid_state")
        flipped = whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:]
        for wrong in flipped, whole + b"\n", person(), b'{"tracks": []}':
            problem(restore(daemon, wrong), 400, "invalid_state")
        newer = whole[:8] + struct.pack("<I", 99) + whole[12:]
        problem(restore(daemon, newer), 409, "newer_state", "upgrade visd")
        problem(restore(daemon, bytes(9 << 20)), 413, "too_large")
        problem(restore(daemon, whole, "a%20b"), 400, "invalid_session_id")
        problem(daemon.get("/v1/sessions/b/state"), 404, "session_not_found")
        assert export(daemon) == whole


def test_an_edited_export_is_refused_or_tracks_on(blobs: Program) -> None:
    chance, statuses = random.Random(1), set()
    with serve(blobs) as daemon:
        daemon.create("a", **REGIONS)
        for frame in 0, 1, 48:
            daemon.track("a", street(frame), frame=frame)
        whole = export(daemon)[:-12]
        start, end = whole.index(b"EMBD") + 80, whole.index(b"ENDD")
        places = [*range(12, start), *range(end, len(whole))]
        for _ in range(100):
            edited = bytearray(whole)
            for place in chance.sample(places, 3):
                edited[place] = chance.choice([0, 1, 0x7E, 0x80, 0xFE])
            statuses.add(status := restore(daemon, seal(bytes(edited))).status_code)
            if status == 200:
                assert daemon.send("a", street(60)).status_code in (200, 400, 409)
    assert statuses == {200, 400}


def test_an_import_passes_the_checks_of_a_put_and_an_export_has_no_password(blobs: Program) -> None:
    with mock(mjpeg()) as camera, serve(blobs, "--allow-source", f"http://{camera.address}") as one:
        one.create("a", source=f"http://me:{PASSWORD}@{camera.address}/?token={PASSWORD}")
        one.create("plain")
        wait_for(lambda: camera.requests)
        exported = export(one)
        assert PASSWORD.encode() not in exported
        ok(restore(one, exported))
        wait_for(lambda: ok(one.get("/v1/sessions/a"))["frames"] > 3)
        assert len(camera.requests) == 1  # the session has kept its password, and so its camera

        with serve(blobs, "--max-sessions", 1) as other:
            problem(restore(other, exported), 403, "source_not_allowed")
            ok(restore(other, export(one, "plain")), 201)
            problem(restore(other, export(one, "plain"), "b"), 503, "too_many_sessions")


def test_a_write_that_fails_leaves_the_session_as_it_was(blobs: Program, tmp_path: Path) -> None:
    def limit_files(size: int) -> None:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with serve(blobs, "--state", tmp_path) as daemon:
        daemon.create("a", **REGIONS)
        first = daemon.track("a", person(), frame=0)
        before = export(daemon)
        with listen(daemon, "a", types="track_started,track_ended") as feed:
            limit_files((tmp_path / "sessions.db-wal").stat().st_size + 5000)  # part of a commit
            for refused in (
                daemon.send("a", street(1), frame=1),
                daemon.put("a", fps=5),
                daemon.put("b"),
                daemon.delete("a"),
            ):
                problem(refused, 503, "store_unavailable")
            assert daemon.log().count("the session store failed") == 1
            limit_files(resource.RLIM_INFINITY)
            assert (export(daemon), daemon.track("a", person(), frame=0)) == (before, first)
            assert daemon.track("a", street(1), frame=1)["started"] == [2]
            daemon.delete("a")
            assert kinds(list(feed)) == ["track_started", "track_ended", "track_ended"]
