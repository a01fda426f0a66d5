"""/v1/classes on the stand-in engine, to which blobs look alike by their colour and shape."""

import base64
import io
import json
import sqlite3
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
import requests
from listening import listen
from PIL import Image
from serving import (
    GREEN,
    RED,
    Daemon,
    Gate,
    Json,
    draw,
    encode,
    ok,
    problem,
    read_reply,
    serve,
    wait_for,
)
from storing import redis

from conftest import Program
from mock_cameras import mjpeg, mock

MAGENTA = (255, 0, 255)
NUT, BOLT = (MAGENTA, (8, 8, 24, 24)), (MAGENTA, (48, 8, 48, 12))
CAR, LIMOUSINE = (GREEN, (8, 56, 24, 24)), (GREEN, (48, 64, 64, 16))
SCENE = encode(draw(NUT, BOLT, CAR, LIMOUSINE))
UNTAUGHT = {CAR[1]: "car", LIMOUSINE[1]: "car"}


def examples(label: str) -> str:
    return f"/v1/classes/{quote(label, safe='')}/examples"


def show(daemon: Daemon, label: str, box: object = NUT[1]) -> requests.Response:
    text = ",".join(map(str, box)) if isinstance(box, tuple) else str(box)
    return daemon.request("POST", examples(label), data=SCENE, params={"box": text})


def name(daemon: Daemon, label: str, track_id: object, session: str = "a") -> requests.Response:
    return daemon.request("POST", examples(label), json={"session": session, "track_id": track_id})


def labels(result: Json) -> dict[tuple[int, ...], str]:
    assert len({tuple(i["box"]) for i in result["instances"]}) == len(result["instances"])
    return {tuple(i["box"]): i["label"] for i in result["instances"]}


def seen(daemon: Daemon, **options: object) -> dict[tuple[int, ...], str]:
    return labels(ok(daemon.segment(SCENE, size=96, **options)))


def track_at(result: Json, box: tuple[int, ...]) -> Json:
    instances: list[Json] = result["instances"]
    return next(i for i in instances if tuple(i["box"]) == box)


def taught(daemon: Daemon) -> list[Json]:
    return [c for c in ok(daemon.get("/v1/classes"))["classes"] if c["class_id"] >= 1000]


@pytest.fixture
def daemon(blobs: Program) -> Iterator[Daemon]:
    with serve(blobs) as daemon:
        yield daemon


def test_a_box_teaches_a_class_and_other_objects_stay_as_they_were(daemon: Daemon) -> None:
    daemon.create("a")
    assert labels(daemon.track("a", SCENE)) == UNTAUGHT
    added = ok(show(daemon, "Nut"), 201)
    assert added == {"class_id": 1000, "label": "Nut", "example_id": 1, "examples": 1}
    assert seen(daemon) == labels(daemon.track("a", SCENE)) == UNTAUGHT | {NUT[1]: "Nut"}
    assert seen(daemon, unknown="true") == UNTAUGHT | {NUT[1]: "Nut", BOLT[1]: "unknown"}
    assert seen(daemon, classes="nut") == {NUT[1]: "Nut"}
    assert seen(daemon, classes="car") == UNTAUGHT
    assert daemon.create("b", classes=["NUT"])["options"]["classes"] == ["Nut"]
    assert track_at(daemon.track("b", SCENE), NUT[1])["class_id"] == 1000
    assert ok(daemon.get("/v1/sessions/b"))["counts"]["tracks"] == {"Nut": 1}


@pytest.mark.parametrize(
    "options", [{}, {"tracker": "rovis"}, {"keyframes": "auto"}], ids=["match", "rovis", "carried"]
)
def test_a_named_track_keeps_its_id_in_every_session(daemon: Daemon, options: Json) -> None:
    before = {}
    for session in "ab":
        daemon.create(session, unknown=True, **options)
        before[session] = [daemon.track(session, SCENE) for _ in range(12)][-1]
    for label, (_, box) in (("nut", NUT), ("limousine", LIMOUSINE)):
        ok(name(daemon, label, track_at(before["a"], box)["track_id"]), 201)
    listed = ok(daemon.get("/v1/sessions/a/tracks"))["tracks"]
    assert sorted(t["label"] for t in listed) == ["car", "limousine", "nut", "unknown"]
    expected = {NUT[1]: "nut", BOLT[1]: "unknown", CAR[1]: "car", LIMOUSINE[1]: "limousine"}
    for session in "ab" * 3:
        result = daemon.track(session, SCENE)
        assert (labels(result), result["started"], result["ended"]) == (expected, [], [])

    for label in ("nut", "limousine"):
        assert daemon.request("DELETE", f"/v1/classes/{label}").status_code == 204
    for session in "ab":
        result = daemon.track(session, SCENE)
        assert (labels(result), result["started"]) == (labels(before[session]), [])


def test_a_class_may_be_forgotten_while_a_frame_is_at_the_engine(
    blobs: Program, tmp_path: Path
) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        ok(show(daemon, "nut"), 201)
        daemon.create("a")
        gate.close()
        held = daemon.send_later("a", SCENE)
        gate.wait_until_holding()
        assert daemon.request("DELETE", "/v1/classes/nut").status_code == 204
        assert taught(daemon) == []
        gate.open()
        result = ok(held.result())
        assert (labels(result), result["ended"]) == (UNTAUGHT, [])


def test_examples_are_exported_and_undone_and_a_label_keeps_its_id(daemon: Daemon) -> None:
    label = "écrou/M8 <b>"
    assert [ok(show(daemon, label, shape[1]), 201)["example_id"] for shape in (NUT, BOLT)] == [1, 2]
    exported = ok(daemon.get(examples(label)))
    assert exported["categories"] == [{"id": 1000, "name": label}]
    for image, annotation in zip(exported["images"], exported["annotations"], strict=True):
        picture = Image.open(io.BytesIO(base64.b64decode(image["data"])))
        assert picture.size == (image["width"], image["height"]) <= (384, 384)
        x, y, w, h = annotation["bbox"]
        assert picture.getpixel((x + 6, y + 6)) == pytest.approx(MAGENTA, abs=20)
        assert picture.getpixel((x + w // 2, y + h + 6)) == pytest.approx((0, 0, 0), abs=20)

    assert daemon.request("DELETE", f"{examples(label)}/1").status_code == 204
    problem(daemon.request("DELETE", f"{examples(label)}/1"), 404, "example_not_found")
    assert seen(daemon) == UNTAUGHT | {BOLT[1]: label}
    assert daemon.request("DELETE", f"{examples(label)}/2").status_code == 204
    assert (seen(daemon), taught(daemon)) == (UNTAUGHT, [])
    problem(daemon.get(examples(label)), 404, "class_not_found")
    problem(daemon.put("a", classes=[label]), 400, "invalid_option")
    assert [ok(show(daemon, each), 201)["class_id"] for each in ("other", label)] == [1001, 1000]


def test_a_refused_example_changes_nothing(daemon: Daemon) -> None:
    daemon.create("a", lost_ms=0)
    daemon.track("a", encode(draw((RED, NUT[1]))))
    assert daemon.track("a", encode(draw()))["ended"] == [1]
    problem(name(daemon, "nut", 1), 409, "track_ended", "has ended")
    problem(name(daemon, "nut", 2), 404, "track_not_found")
    problem(name(daemon, "nut", 1, "b"), 404, "session_not_found")
    problem(name(daemon, "nut", 0), 400, "invalid_parameter")
    problem(name(daemon, "nut", "1"), 400, "invalid_request", "track_id")
    problem(daemon.request("POST", examples("nut"), data=SCENE), 400, "invalid_request", "?box=")
    damaged = daemon.request("POST", examples("nut") + "?box=1,1,9,9", data=SCENE[:-40])
    problem(damaged, 400, "invalid_image")
    for box in ("", "1,2,3", "1,2,3,4,5", "a,b,c,d", "1,2,nan,4", "1,2,inf,4"):
        problem(show(daemon, "nut", box), 400, "invalid_parameter", "four numbers")
    for box in (
        "8,8,0,9",
        "8,8,-4,-4",
        "100,8,40,9",
        "-9,8,24,24",
        "1e30,0,1,1",
        "0.1,0.1,0.3,0.3",
    ):
        problem(show(daemon, "nut", box), 400, "invalid_box")
    for label in ("unknown", "Person"):
        problem(show(daemon, label), 400, "reserved_label", label)
    problem(daemon.request("DELETE", "/v1/classes/person"), 400, "reserved_label")
    for label in ("a,b", " a", "a\n", "a" * 65):
        problem(show(daemon, label), 400, "invalid_label")
    problem(daemon.request("POST", "/v1/classes/%ff/examples?box=1,1,9,9"), 400, "invalid_label")
    assert (seen(daemon), taught(daemon)) == (UNTAUGHT, [])
    assert ok(show(daemon, "nut"), 201)["example_id"] == 1


def test_the_limit_holds_against_a_crowd(daemon: Daemon) -> None:
    replies = list(daemon.pool.map(lambda _: show(daemon, "nut"), range(35)))
    assert sorted(r.json()["example_id"] for r in replies if r.ok) == list(range(1, 33))
    for reply in (r for r in replies if not r.ok):
        problem(reply, 413, "too_many_examples", "32")
    assert taught(daemon) == [{"class_id": 1000, "label": "nut", "examples": 32}]


def test_classes_outlive_a_restart_and_new_heads(blobs: Program, tmp_path: Path) -> None:
    with serve(blobs, "--state", tmp_path) as daemon:
        ok(show(daemon, "nut"), 201)
        daemon.create("a", classes=["nut", "car"])
        daemon.track("a", SCENE)
    for heads in "bcc":
        with serve(blobs, "--state", tmp_path, env={"BLOB_ENGINE_HEADS": heads}) as daemon:
            problem(name(daemon, "nut", 1), 409, "no_picture")
            result = daemon.track("a", SCENE)
            assert (labels(result), result["started"]) == (UNTAUGHT | {NUT[1]: "nut"}, [])
    with serve(blobs, "--state", tmp_path, env={"BLOB_ENGINE_UNKNOWN": "0"}) as daemon:
        problem(show(daemon, "bolt"), 400, "not_teachable")
        assert seen(daemon) == UNTAUGHT
        assert len(json.loads(daemon.get(examples("nut")).text)["images"]) == 1


def test_replicas_share_classes_and_pictures(blobs: Program, tmp_path: Path) -> None:
    with (
        redis(tmp_path) as store,
        serve(blobs, "--state", store.url) as first,
        serve(blobs, "--state", store.url, env={"BLOB_ENGINE_HEADS": "c"}) as second,
    ):
        first.create("a", unknown=True)
        nut = track_at(first.track("a", SCENE), NUT[1])
        ok(name(second, "nut", nut["track_id"]), 201)
        wait_for(lambda: seen(first) == UNTAUGHT | {NUT[1]: "nut"})
        both = first.pool.map(show, (first, second), ("bolt", "limo"), (BOLT[1], LIMOUSINE[1]))
        assert sorted(ok(reply, 201)["class_id"] for reply in both) == [1001, 1002]
        assert first.request("DELETE", "/v1/classes/nut").status_code == 204
        expected = UNTAUGHT | {BOLT[1]: "bolt", LIMOUSINE[1]: "limo"}
        wait_for(lambda: seen(first) == seen(second) == expected)


@pytest.mark.parametrize("change", ["name", "name again", "classes"])
def test_a_replica_that_is_behind_erases_nothing(
    blobs: Program, tmp_path: Path, change: str
) -> None:
    gate = Gate(tmp_path)
    with (
        serve(blobs, "--state", tmp_path / "state") as first,
        serve(blobs, "--state", tmp_path / "state", env=gate.env) as behind,
    ):
        if change == "name again":
            ok(show(first, "nut"), 201)
            assert first.request("DELETE", "/v1/classes/nut").status_code == 204
        first.create("a", unknown=True, keyframes="all")
        nut = track_at(first.track("a", SCENE), NUT[1])
        gate.close()
        held = behind.send_later("a", SCENE)
        gate.wait_until_holding()
        if change == "classes":
            ok(show(first, "nut"), 201)
            ok(first.put("a", classes=["car", "nut"]))
        else:
            ok(name(first, "nut", nut["track_id"]), 201)
        gate.open()
        ok(held.result())
        if change == "classes":
            assert ok(first.get("/v1/sessions/a"))["options"]["classes"] == ["car", "nut"]
        else:
            listed = ok(first.get("/v1/sessions/a/tracks"))["tracks"]
            assert [t["track_id"] for t in listed if t["label"] == "nut"] == [nut["track_id"]]


def test_a_name_outlasts_a_catalog_that_was_read_while_its_class_was_forgotten(
    blobs: Program, tmp_path: Path
) -> None:
    gate = Gate(tmp_path)
    slow = {"BLOB_ENGINE_HEADS": "c", "BLOB_ENGINE_BATCH": "1", "BLOB_ENGINE_DELAY_MS": "60"}
    with (
        serve(blobs, "--state", tmp_path / "state") as first,
        serve(
            blobs, "--state", tmp_path / "state", "--after-timeout-s=60", env=slow | gate.env
        ) as behind,
    ):
        ok(show(first, "nut"), 201)
        first.create("a", unknown=True, classes=["nut"])
        nut = track_at(first.track("a", SCENE, frame=0), NUT[1])
        behind.track("a", SCENE, frame=1)
        # They are let in under the catalog that has the class, and keep the session loaded.
        held = [behind.queue("a", SCENE, f"frame={n}&after={n - 1}") for n in range(3, 15)]
        gate.close()
        assert first.request("DELETE", "/v1/classes/nut").status_code == 204
        ok(show(first, "bolt", BOLT[1]), 201)
        reading = behind.pool.submit(behind.get, examples("bolt"))  # which it has to study
        gate.wait_until_holding()
        ok(name(first, "nut", nut["track_id"]), 201)
        first.track("a", SCENE, frame=2)
        time.sleep(0.2)  # for it to load that, before its reading ends
        gate.open()
        ok(reading.result())
        for connection in held:
            with connection:
                assert track_at(ok(read_reply(connection)), NUT[1])["label"] == "nut"


def test_a_session_that_expires_after_a_restart_ends_with_its_labels(
    blobs: Program, tmp_path: Path
) -> None:
    with serve(blobs, "--state", tmp_path) as daemon:
        ok(show(daemon, "nut"), 201)
        daemon.create("a", classes=["nut"])
        daemon.track("a", SCENE)
    with serve(blobs, "--state", tmp_path) as daemon, listen(daemon, types="track_ended") as feed:
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as store, store:
            store.execute("UPDATE sessions SET expires_at = 1")
        assert feed.take(1)[0]["label"] == "nut"


def test_a_sequence_may_start_with_taught_labels(blobs: Program, tmp_path: Path) -> None:
    def start(daemon: Daemon, classes: str) -> requests.Response:
        data = [base64.b64encode(SCENE).decode()]
        body = {
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": data}],
            "parameters": {
                "sequence_id": 1,
                "sequence_start": True,
                "size": 96,
                "classes": classes,
            },
        }
        return daemon.request("POST", "/v2/models/visd/infer", json=body)

    with serve(blobs, "--state", tmp_path) as daemon:
        ok(show(daemon, "nut"), 201)
    with serve(blobs, "--state", tmp_path) as daemon:  # which has yet to read the classes
        assert [
            o["data"] for o in ok(start(daemon, "nut"))["outputs"] if o["name"] == "labels"
        ] == [["nut"]]
        before = ok(daemon.get("/v1/sessions/seq-1"))
        problem(start(daemon, "nut,bolt"), 400, "invalid_option", '"bolt"')
        assert ok(daemon.get("/v1/sessions/seq-1")) == before


def test_the_cameras_file_may_list_taught_labels(blobs: Program, tmp_path: Path) -> None:
    path, state = tmp_path / "cameras.json", tmp_path / "state"
    with serve(blobs, "--state", state) as daemon:
        ok(show(daemon, "nut"), 201)
    with mock(mjpeg()) as camera:
        source = f"http://{camera.address}/"
        cameras = {each: {"source": source, "classes": [each]} for each in ("nut", "bolt")}
        path.write_text(json.dumps(cameras))
        with serve(blobs, "--state", state, "--cameras", path) as daemon:
            wait_for(lambda: camera.requests and 'unknown label "bolt"' in daemon.log())
            assert ok(daemon.get("/v1/sessions/nut"))["options"]["classes"] == ["nut"]
            problem(daemon.get("/v1/sessions/bolt"), 404, "session_not_found")


def test_an_import_finds_taught_classes_by_their_labels(daemon: Daemon, blobs: Program) -> None:
    def nut_at(x: int) -> bytes:
        return encode(draw((MAGENTA, (x, 8, 24, 24))))

    def restore(session: str) -> requests.Response:
        exported = daemon.get(f"/v1/sessions/{session}/state").content
        return other.request("PUT", f"/v1/sessions/{session}/state", data=exported)

    ok(show(daemon, "nut"), 201)
    zone = {"name": "all", "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    line = {"name": "door", "points": [[0.3, 1], [0.3, 0]]}
    daemon.create("a", keyframes="all", lost_ms=0, zones=[zone], lines=[line])
    daemon.create("idle", classes=["nut"])
    for picture in nut_at(8), encode(draw()), *map(nut_at, range(8, 64, 4)):
        daemon.track("a", picture)
    counts = ok(daemon.get("/v1/sessions/a"))["counts"]
    assert (counts["tracks"], counts["lines"]["door"]["in"]) == ({"nut": 2}, {"nut": 1})
    with serve(blobs) as other:
        assert ok(show(other, "limousine", LIMOUSINE[1]), 201)["class_id"] == 1000
        for session in "a", "idle":
            problem(restore(session), 409, "class_not_taught", '"nut"')
            problem(other.get(f"/v1/sessions/{session}"), 404, "session_not_found")
        ok(show(other, "nut"), 201)
        assert ok(restore("idle"), 201)["options"]["classes"] == ["nut"]
        assert ok(restore("a"), 201)["counts"] == counts
        listed = other.get("/v1/sessions/a/tracks").text
        assert "limousine" not in listed
        (nut,) = other.track("a", nut_at(64))["instances"]
        assert (nut["track_id"], nut["class_id"], nut["label"]) == (2, 1001, "nut")

        exported = daemon.get("/v1/sessions/a/state").content
        bare = exported[: exported.rindex(b"LABL")]
        bare += b"CSUM" + struct.pack("<II", 4, zlib.crc32(bare))
        refused = other.request("PUT", "/v1/sessions/a/state", data=bare)
        problem(refused, 400, "invalid_state", "no label for its class 1000")
