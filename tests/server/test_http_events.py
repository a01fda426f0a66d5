"""Server-sent events: what is published, resuming, and readers that are slow or gone."""

import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from listening import kinds, listen, unstamped
from serving import (
    GREEN,
    RED,
    YELLOW,
    Daemon,
    Gate,
    Json,
    draw,
    encode,
    ok,
    person,
    problem,
    serve,
    wait_for,
)

from conftest import Program

EMPTY = encode(draw())


def test_a_sessions_life_is_told_in_order(blobs: Program) -> None:
    with serve(blobs, env={"TZ": "XXX-9"}) as daemon:
        daemon.create("door", lost_ms=0)
        daemon.create("yard")
        with listen(daemon, "door") as feed, listen(daemon, types="track_started") as starts:
            began = datetime.now(UTC) - timedelta(milliseconds=1)
            daemon.track("yard", person())
            results = [daemon.track("door", body) for body in (person(), person(18), EMPTY)]
            daemon.delete("door")
            events = list(feed)  # the stream ends with its session
            assert [event["session"] for event in starts.take(2)] == ["yard", "door"]

    assert kinds(events) == [
        *("track_started", "frame", "frame", "track_ended", "frame", "session_ended")
    ]
    assert len({event["id"] for event in events}) == len(events)
    assert all(began <= datetime.fromisoformat(e["time"]) <= datetime.now(UTC) for e in events)
    frames = [unstamped(event) for event in events if event["type"] == "frame"]
    assert frames == [{"type": "frame", **result} for result in results]
    track = {"session": "door", "track_id": 1, "class_id": 1, "label": "person", "score": 0.95}
    assert unstamped(events[0]) == {
        **{"type": "track_started", "frame": 0, "time_ms": 0, **track},
        **{"box": [16, 16, 32, 48], "area": 32 * 48},
    }
    assert unstamped(events[3]) == {
        **{"type": "track_ended", "frame": 2, "time_ms": 80, **track},
        **{"first_frame": 0, "last_frame": 1, "frames": 2},
    }
    assert unstamped(events[5]) == {"type": "session_ended", "session": "door", "reason": "deleted"}


def test_only_committed_frames_are_published(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("a", mode="live")
        with listen(daemon, "a") as feed:
            daemon.track("a", person(), frame=0)
            daemon.track("a", person(), frame=0)  # a retry
            assert daemon.send("a", person(20), frame=0).status_code == 409
            assert daemon.send("a", person()[:60]).status_code == 400
            assert daemon.send("a", encode(draw(((255, 0, 255), (0, 0, 1, 1))))).status_code == 500
            gate.close()
            waiting = [daemon.send_later("a", person())]
            gate.wait_until_holding()
            waiting += [daemon.send_later("a", person()) for _ in range(3)]
            wait_for(lambda: any(reply.done() for reply in waiting))
            gate.open()
            done = sum("skipped" not in ok(reply.result()) for reply in waiting)
            daemon.delete("a")
            assert done < len(waiting)
            assert kinds(list(feed)) == [
                *("track_started", *["frame"] * (1 + done), "track_ended", "session_ended")
            ]


def test_a_noisy_still_scene_starts_each_object_once(blobs: Program) -> None:
    random = np.random.default_rng(1)
    scene = draw((RED, (16, 16, 32, 48)), (GREEN, (70, 40, 40, 20)))
    with serve(blobs) as daemon:
        daemon.create("still")
        with listen(daemon, "still", types="track_started,track_ended") as feed:
            for frame in range(60):
                noisy = scene * (1 if frame < 30 else 0.9) + random.normal(0, 3, scene.shape)
                daemon.track("still", encode(noisy.clip(0, 255).astype(np.uint8)))
            daemon.delete("still")
            told = [(event["type"], event["frame"]) for event in feed]
    assert told == [("track_started", 0)] * 2 + [("track_ended", 59)] * 2


def test_a_reader_resumes_where_it_left_off(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a")
        with listen(daemon, "a") as feed:
            assert feed.message() == {}  # an id to come back with, before any event
            start = feed.last_id
        for _ in range(3):
            daemon.track("a", person())
        daemon.delete("a")

        with listen(daemon, "a", after=start) as feed:
            events = list(feed)
        assert kinds(events) == ["track_started", *["frame"] * 3, "track_ended", "session_ended"]
        with listen(daemon, "a", last_event_id=events[1]["id"]) as feed:
            assert list(feed) == events[2:]
        with listen(daemon, "a", after=events[2]["id"], last_event_id=start, types="frame") as feed:
            assert list(feed) == events[3:4]
        gone = daemon.get("/v1/sessions/a/events", last_event_id=feed.last_id)
        problem(gone, 404, "session_not_found")


def test_a_reader_is_told_that_the_history_has_moved_on(blobs: Program) -> None:
    with serve(blobs, "--event-history-bytes", "4KiB", "--heartbeat-s", 0.02) as daemon:
        daemon.create("a")
        daemon.create("quiet")
        with listen(daemon, "a") as feed, listen(daemon, "quiet") as quiet:
            feed.message()
            start = feed.last_id
            for _ in range(20):
                daemon.track("a", person())
            newest = feed.take(21)[-1]
            while quiet.last_id != newest["id"]:
                assert quiet.message() == {}
        daemon.delete("a")
        daemon.delete("quiet")

        with listen(daemon, "a", after=start) as feed:
            missed, started, *frames, _, _ = feed
        assert missed == {"type": "missed", "reason": "overflow", "count": None}
        assert started["type"] == "track_started"  # frames push out only frames
        assert 0 < len(frames) < 20
        assert [event["frame"] for event in frames] == list(range(20 - len(frames), 20))
        with listen(daemon, "a", after=start, types="track_started") as feed:
            assert list(feed) == [started]
        with listen(daemon, "quiet", after=quiet.last_id) as feed:
            assert kinds(list(feed)) == ["session_ended"]


@pytest.mark.parametrize("stored", [True, False])
def test_a_reader_resumes_after_a_restart(blobs: Program, tmp_path: Path, stored: bool) -> None:
    state = "--state", tmp_path if stored else "memory"
    with serve(blobs, *state) as daemon:
        daemon.create("a")
        with listen(daemon, "a", types="track_started") as feed:
            daemon.track("a", person())
            daemon.process.send_signal(signal.SIGTERM)
            (first,) = feed  # and the stream ends cleanly
    with serve(blobs, *state) as daemon:
        daemon.put("a", size=96)
        daemon.track("a", encode(draw((RED, (16, 16, 32, 48)), (GREEN, (70, 40, 40, 20)))))
        with listen(daemon, "a", after=feed.last_id, types="track_started") as feed:
            if not stored:
                assert feed.take(1) == [{"type": "missed", "reason": "restart", "count": None}]
            (second,) = feed.take(1)
    assert (first["track_id"], second["track_id"]) == (1, 2 if stored else 1)
    assert first["id"] < second["id"]


def test_frames_that_nobody_asked_for_count_as_missed(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a")
        with listen(daemon, "a", types="track_started") as feed:
            daemon.track("a", person())
            feed.take(1)
        with listen(daemon, "a", after=feed.last_id) as feed:
            assert feed.take(1) == [{"type": "missed", "reason": "overflow", "count": None}]


def follow_two_tracks(daemon: Daemon, session: str) -> None:
    zone = {"name": "all", "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    daemon.create(session, zones=[zone])
    daemon.track(session, encode(draw((RED, (16, 16, 32, 48)), (GREEN, (70, 40, 40, 20)))))
    daemon.track(session, person(), frame=25)  # the car is lost, but has not ended


def check_end_of_two_tracks(events: list[Json], reason: str) -> None:
    *last, end = events
    assert kinds(last) == ["zone_left", "zone_left", "track_ended", "track_ended"]
    assert {(event["frame"], event["time_ms"]) for event in last} == {(25, 1000)}
    assert {event["label"]: event["dwell_s"] for event in last[:2]} == {"person": 1, "car": 0}
    assert (end["type"], end["reason"]) == ("session_ended", reason)


@pytest.mark.parametrize("reason", ["deleted", "replaced"])
def test_a_sessions_end_is_that_of_its_tracks_and_stays(blobs: Program, reason: str) -> None:
    with serve(blobs) as daemon:
        follow_two_tracks(daemon, "a")
        with listen(daemon, "a") as feed:
            if reason == "deleted":
                daemon.delete("a")
            else:
                exported = daemon.get("/v1/sessions/a/state").content
                ok(daemon.request("PUT", "/v1/sessions/a/state", data=exported))
            check_end_of_two_tracks(list(feed), reason)


def test_a_reader_that_stalls_holds_up_nobody_and_learns_its_loss(blobs: Program) -> None:
    board = (np.indices((96, 128)).sum(axis=0) % 2)[..., None] * np.array(YELLOW)
    body, count = encode(board.astype(np.uint8)), 150  # 12 KB a result
    flags = "--event-history-bytes", "128KiB", "--max-flight-bytes", "1MiB"
    with serve(blobs, *flags) as daemon:
        daemon.create("fast")
        with (
            listen(daemon, "fast", types="frame") as stalled,
            listen(daemon, types="frame") as keen,
        ):
            for frame in range(count):
                daemon.track("fast", body)
                assert keen.take(1)[0]["frame"] == frame
            daemon.delete("fast")
            events = list(stalled)

    assert "missed" in kinds(events)
    expected = 0
    for event in events:
        if event["type"] == "missed":
            expected += event["count"]
        else:
            assert event["frame"] == expected
            expected += 1
    assert expected == count


def test_expiry_is_published_once(blobs: Program) -> None:
    with serve(blobs) as daemon, listen(daemon, types="session_ended") as feed:
        follow_two_tracks(daemon, "idle")
        with listen(daemon, "idle") as own_feed:
            daemon.create("reborn", ttl_s=1)
            ok(daemon.put("idle", ttl_s=1))
            wait_for(lambda: daemon.get("/v1/sessions/reborn").status_code == 410)
            daemon.create("reborn")  # most likely before the sweep has found it
            check_end_of_two_tracks(list(own_feed), "expired")
        ended = sorted((event["session"], event["reason"]) for event in feed.take(2))
        assert ended == [("idle", "expired"), ("reborn", "expired")]
        problem(daemon.get("/v1/sessions/idle/events"), 410, "session_expired")
        daemon.create("idle")
        daemon.delete("idle")
        assert feed.take(1)[0]["reason"] == "deleted"


def test_subscribers_are_capped_and_those_that_leave_make_room(blobs: Program) -> None:
    with serve(blobs, "--max-subscribers", 2) as daemon:
        daemon.create("a")
        with listen(daemon), listen(daemon, "a"):
            problem(daemon.get("/v1/events"), 503, "too_many_subscribers", "--max-subscribers")
            daemon.track("a", person())
        wait_for(lambda: daemon.request("HEAD", "/v1/events").ok)


def test_wrong_requests_are_refused_and_take_no_place(blobs: Program) -> None:
    with serve(blobs, "--max-subscribers", 1) as daemon:
        for query, mentions in [
            ({"types": "frame,track"}, '"track"; the types are frame, track_started'),
            ({"types": ""}, "types"),
            ({"type": "frame"}, '"type"'),
            ({"last_event_id": "17"}, "Last-Event-ID"),
        ]:
            problem(daemon.get("/v1/events", **query), 400, "invalid_parameter", mentions)
        problem(daemon.get("/v1/sessions/nobody/events"), 404, "session_not_found")
        problem(daemon.get("/v1/sessions/a%20b/events"), 400, "invalid_session_id")
        with listen(daemon) as feed:
            assert feed.message() == {}
