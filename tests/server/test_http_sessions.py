"""Sessions over HTTP: their life, their isolation, and the order of their frames."""

import random
import time
from datetime import datetime
from pathlib import Path

import pytest
from serving import (
    BLUE,
    GREEN,
    RED,
    Daemon,
    Gate,
    Json,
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

EMPTY = encode(draw())


def test_create_change_read_and_end(blobs: Program) -> None:
    with serve(blobs) as daemon:
        created = daemon.create("door", classes=["Person"])
        assert (created["last_frame"], created["frames"]) == (None, 0)
        assert created["options"]["classes"] == ["person"]
        first = daemon.track("door", person())
        assert (first["session"], first["frame"], first["started"]) == ("door", 0, [1])

        changed = ok(daemon.put("door", mask="none", classes=None))
        assert (changed["epoch"], changed["last_frame"]) == (created["epoch"], 0)
        assert changed["options"]["size"] == 96
        assert ok(daemon.get("/v1/sessions/door"))["options"] == changed["options"]
        second = daemon.track("door", person(18))
        assert ids(second) == [1]
        assert "mask" not in second["instances"][0]

        (track,) = ok(daemon.get("/v1/sessions/door/tracks"))["tracks"]
        assert (track["label"], track["first_frame"], track["last_frame"]) == ("person", 0, 1)

        ended = daemon.delete("door")
        assert (ended.status_code, ended.content) == (204, b"")
        for response in (
            daemon.delete("door"),
            daemon.get("/v1/sessions/door/tracks"),
            daemon.send("door", person()),
        ):
            problem(response, 404, "session_not_found")


def test_generated_ids_and_pages(blobs: Program) -> None:
    with serve(blobs) as daemon:
        made = []
        for _ in range(7):
            response = daemon.request("POST", "/v1/sessions")
            session = ok(response, 201)
            assert session["options"]["ttl_s"] == 300
            assert response.headers["Location"] == f"/v1/sessions/{session['id']}"
            made.append(session["id"])

        pages = [ok(daemon.get("/v1/sessions", limit=3))]
        while pages[-1]["next"]:
            pages.append(ok(daemon.get("/v1/sessions", limit=3, cursor=pages[-1]["next"])))
        assert [len(page["sessions"]) for page in pages] == [3, 3, 1]
        assert [session["id"] for page in pages for session in page["sessions"]] == sorted(made)


def play(daemon: Daemon, session: str, width: int, height: int) -> list[Json]:
    daemon.create(session)
    results = []
    for i in range(12):
        shapes = [(RED, (4 + 3 * i, 8, 24, 40)), (GREEN, (90 - 2 * i, 60, 30, 20))]
        frame = encode(draw(*shapes[: 1 + (i > 3)], width=width, height=height))
        results.append(untimed(daemon.track(session, frame)))
    return results


def test_other_sessions_change_nothing(blobs: Program) -> None:
    with serve(blobs, env={"BLOB_ENGINE_DELAY_MS": "2"}) as daemon:
        alone = play(daemon, "alone", 128, 96)
        assert ids(alone[-1]) == [1, 2]
        crowd = [daemon.pool.submit(play, daemon, f"s{i}", 128 + 17 * i, 96 + i) for i in range(8)]
        results = [run.result() for run in crowd]
        assert results[0] == alone


def test_a_freed_session_leaves_nothing_behind(blobs: Program) -> None:
    with serve(blobs, "--max-sessions", 2) as daemon:
        daemon.create("a")
        fresh = daemon.track("a", person())
        for _ in range(2):
            daemon.create("b")
            assert ids(daemon.track("b", person(60))) == [1]
            daemon.delete("b")
        both = daemon.track("a", encode(draw((RED, (16, 16, 32, 48)), (BLUE, (80, 8, 24, 24)))))
        assert (ids(both), both["started"]) == ([1, 2], [2])
        daemon.create("c")
        assert untimed(daemon.track("c", person())) == untimed(fresh)


@pytest.mark.parametrize("steps", [[1], [6], [1, 2, 3, 5]], ids=["30fps", "5fps", "gaps"])
@pytest.mark.parametrize(("hidden_ms", "expected"), [(500, [1]), (1500, [2])])
def test_a_lost_track_lasts_in_capture_time(
    blobs: Program, steps: list[int], hidden_ms: int, expected: list[int]
) -> None:
    rng = random.Random(6)
    with serve(blobs) as daemon:
        daemon.create("a", lost_ms=1000)
        frame, visible = 0, True
        while frame * 1000 / 30 < 500 + hidden_ms:
            time_ms = frame * 1000 // 30
            visible = time_ms < 500
            result = daemon.track("a", person() if visible else EMPTY, frame=frame, time_ms=time_ms)
            assert (result["frame"], ids(result)) == (frame, [1] if visible else [])
            frame += rng.choice(steps)
        assert not visible
        assert ids(daemon.track("a", person(), frame=frame, time_ms=frame * 1000 // 30)) == expected


def test_order_follows_the_number_and_not_the_time(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a", lost_ms=1000)
        for frame, time_ms in enumerate([9000, 9040, 9040, 4040, 4080]):
            result = daemon.track("a", person(16 + frame), frame=frame, time_ms=time_ms)
            assert (ids(result), result["ended"], result["time_ms"]) == ([1], [], time_ms)


def test_frames_may_change_size(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a", size=192, lost_ms=0)
        before: list[int] = []
        for width, height in [(1280, 720), (640, 360), (720, 1280)]:
            box = (width // 4, height // 4, width // 8, height // 2)
            result = daemon.track("a", encode(draw((RED, box), width=width, height=height)))
            assert (result["width"], result["height"]) == (width, height)
            assert mask_of(result["instances"][0]).shape == (height, width)
            assert width < height or ids(result) == [1]
            assert result["ended"] == sorted(set(before) - set(ids(result)))
            before = ids(result)


def test_after_orders_frames_and_retries_are_safe(blobs: Program) -> None:
    with serve(blobs, "--after-timeout-s", 2) as daemon:
        daemon.create("a")
        daemon.track("a", person(16), frame=0)
        with daemon.queue("a", person(20), "frame=2&after=1") as held:
            assert daemon.track("a", person(18), frame=1)["frame"] == 1
            second = ok(read_reply(held))
        assert (second["frame"], ids(second)) == (2, [1])
        assert daemon.track("a", person(20), frame=2) == second
        assert problem(daemon.send("a", person(21), frame=2), 409, "frame_order")["last_frame"] == 2

        started = time.monotonic()
        orphan = daemon.send("a", person(), frame=4, after=3)
        assert problem(orphan, 409, "after_timeout")["last_frame"] == 2
        assert time.monotonic() - started > 1.9
        assert ok(daemon.get("/v1/sessions/a"))["frames"] == 3

        daemon.create("b")
        daemon.track("b", person(16), frame=0)
        daemon.track("b", person(20), frame=2)
        assert problem(daemon.send("b", person(18), frame=1), 409, "frame_order")["last_frame"] == 2


def test_last_frame_is_null_before_the_first(blobs: Program) -> None:
    with serve(blobs, "--after-timeout-s", 0.05) as daemon:
        daemon.create("a")
        response = daemon.send("a", person(), frame=1, after=0)
        assert problem(response, 409, "after_timeout")["last_frame"] is None


def test_a_camera_that_rebooted(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a")
        daemon.track("a", person(), frame=50)
        first = daemon.track("a", person(), frame=0, restart="boot 2")
        assert (ids(first), first["ended"]) == ([2], [1])
        assert ids(daemon.track("a", person(), frame=1, restart="boot 2")) == [2]


def test_an_idle_session_expires(blobs: Program) -> None:
    with serve(blobs, "--max-sessions", 1) as daemon:
        before = time.time()
        created = daemon.create("a", ttl_s=2)
        assert created["options"]["ttl_s"] == 2
        assert before + 1 <= datetime.fromisoformat(created["expires_at"]).timestamp()
        assert datetime.fromisoformat(created["expires_at"]).timestamp() <= time.time() + 3
        time.sleep(1)
        daemon.track("a", person())
        time.sleep(3)
        problem(daemon.send("a", person()), 410, "session_expired")
        problem(daemon.get("/v1/sessions/a"), 410, "session_expired")

        daemon.create("b")  # its place is free
        daemon.delete("b")
        assert daemon.create("a")["epoch"] != created["epoch"]


def test_queued_work_is_not_idleness(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("a", ttl_s=2)
        gate.close()
        queued = daemon.send_later("a", person())
        gate.wait_until_holding()
        time.sleep(3)
        gate.open()
        ok(queued.result())
        assert ids(daemon.track("a", person())) == [1]


def test_live_mode_keeps_the_newest_frame(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("a", mode="live")
        gate.close()
        running = daemon.send_later("a", person(), frame=0)
        gate.wait_until_holding()
        with (
            daemon.queue("a", person(), "frame=1") as older,
            daemon.queue("a", person(), "frame=2") as newer,
        ):
            assert ok(read_reply(older))["skipped"] is True
            gate.open()
            assert ids(ok(running.result())) == ids(ok(read_reply(newer))) == [1]
