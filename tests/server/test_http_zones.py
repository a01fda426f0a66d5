"""Zones and lines, on frames of 128 x 96 with objects of 16 x 20, whose margin is 2 pixels."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from listening import kinds, listen, unstamped
from serving import GREEN, RED, Colour, Daemon, Json, draw, encode, ok, problem, serve

from conftest import Program

RIGHT_HALF: Json = {"name": "right", "points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}
UPWARDS: Json = {"name": "door", "points": [[0.5, 1], [0.5, 0]]}  # "in" is to the right


def scene(*feet: tuple[Colour, int, int]) -> bytes:
    return encode(draw(*((colour, (x - 8, y - 20, 16, 20)) for colour, x, y in feet)))


def walk(daemon: Daemon, *places: int | None, y: int = 60) -> list[Json]:
    """Moves one person through the session "a", and returns the events with their frames."""
    results = [daemon.track("a", scene() if x is None else scene((RED, x, y))) for x in places]
    return [{"frame": r["frame"], **event} for r in results for event in r["events"]]


def counts(daemon: Daemon) -> Json:
    counted: Json = ok(daemon.get("/v1/sessions/a"))["counts"]
    return counted


@pytest.fixture
def daemon(blobs: Program) -> Iterator[Daemon]:
    with serve(blobs) as running:
        yield running


def test_a_walk_there_and_back_is_counted_and_published(daemon: Daemon) -> None:
    created = daemon.create("a", zones=[RIGHT_HALF], lines=[UPWARDS])
    assert (created["options"]["zones"], created["options"]["lines"]) == ([RIGHT_HALF], [UPWARDS])
    with listen(daemon, "a", types="zone_entered,zone_left,line_crossed") as feed:
        events = walk(daemon, 54, 60, 66, 72)
        assert counts(daemon) == {
            "tracks": {"person": 1},
            "zones": {"right": {"person": 1}},
            "lines": {"door": {"in": {"person": 1}, "out": {}}},
        }
        events += walk(daemon, 66, 60)
        assert daemon.track("a", scene())["counts"] == {
            "zones": {"right": {}},
            "lines": {"door": {"in": {"person": 1}, "out": {"person": 1}}},
        }
        published = [unstamped(event) for event in feed.take(4)]

    who = {"track_id": 1, "class_id": 1, "label": "person"}
    assert events == [
        {"frame": 2, "type": "zone_entered", "zone": "right", **who},
        {"frame": 2, "type": "line_crossed", "line": "door", "direction": "in", **who},
        {"frame": 5, "type": "zone_left", "zone": "right", "dwell_s": 0.12, **who},
        {"frame": 5, "type": "line_crossed", "line": "door", "direction": "out", **who},
    ]
    assert published == [{"session": "a", "time_ms": e["frame"] * 40, **e} for e in events]


def test_jitter_on_a_border_counts_once(daemon: Daemon) -> None:
    daemon.create("a", zones=[RIGHT_HALF], lines=[UPWARDS])
    events = walk(daemon, 54, 60, *[63, 65] * 8, 70)
    assert [(e["frame"], e["type"]) for e in events] == [(3, "zone_entered"), (3, "line_crossed")]
    assert kinds(walk(daemon, *[63, 65] * 8, 58)) == ["line_crossed", "zone_left"]


def test_only_the_bottom_centre_and_only_between_the_ends(daemon: Daemon) -> None:
    lines = [
        {"name": "body", "points": [[0.5, 0.6], [0.5, 0]]},
        {"name": "feet", "points": [[0.5, 0.6], [0.5, 0.7]]},
    ]
    daemon.create("a", lines=lines)
    assert [(e["line"], e["direction"]) for e in walk(daemon, 58, 64, 70)] == [("feet", "out")]


def test_a_hidden_object_keeps_its_place_until_its_track_ends(daemon: Daemon) -> None:
    daemon.create("a", zones=[RIGHT_HALF], lines=[UPWARDS], lost_ms=100)
    events = walk(daemon, 56, 60, None, 68, 70, None, None, y=96)  # cut off by the frame
    assert [(e["frame"], e["type"]) for e in events] == [(3, "zone_entered"), (3, "line_crossed")]
    assert counts(daemon)["zones"] == {"right": {"person": 1}}
    with listen(daemon, "a") as feed:
        assert walk(daemon, None)[0]["dwell_s"] == 0.04  # up to its last sighting
        assert kinds(feed.take(3)) == ["zone_left", "track_ended", "frame"]
    assert counts(daemon)["zones"] == {"right": {}}


def test_dwell_raises_one_alert_for_each_stay(daemon: Daemon) -> None:
    daemon.create("a", zones=[{**RIGHT_HALF, "dwell_s": 0.1}], fps=30)
    events = walk(daemon, *[66] * 6, 60, 66, 60, *[66] * 4)
    alerts = [(e["frame"], e["reason"], e["dwell_s"]) for e in events if e["type"] == "zone_alert"]
    assert alerts == [(3, "dwell", 0.1), (12, "dwell", 0.1)]


def test_max_count_raises_one_alert_for_each_crowd(daemon: Daemon) -> None:
    daemon.create("a", zones=[{**RIGHT_HALF, "max_count": 1}], lost_ms=100)
    one, two = scene((RED, 80, 30)), scene((RED, 80, 30), (GREEN, 100, 80))
    results = [daemon.track("a", body) for body in (one, two, two, one, two, one, one, one, two)]
    alerts = [(r["frame"], e) for r in results for e in r["events"] if e["type"] == "zone_alert"]
    alert = {"type": "zone_alert", "zone": "right", "reason": "max_count", "count": 2}
    assert alerts == [(1, alert), (8, alert)]
    assert counts(daemon)["zones"] == {"right": {"person": 1, "car": 1}}


def test_counts_follow_names_when_the_options_change(daemon: Daemon) -> None:
    daemon.create("a", zones=[RIGHT_HALF], lines=[UPWARDS])
    walk(daemon, 60, 66, 72)
    moved = {"name": "door", "points": [[0.9, 1], [0.9, 0]]}  # to the other side of the person
    zones = [{**RIGHT_HALF, "name": "new"}, RIGHT_HALF]
    changed = ok(daemon.put("a", zones=zones, lines=[{**UPWARDS, "name": "new"}, moved]))
    assert changed["counts"]["zones"] == {"new": {}, "right": {"person": 1}}
    assert changed["counts"]["lines"] == {
        "new": {"in": {}, "out": {}},
        "door": {"in": {"person": 1}, "out": {}},
    }
    assert [(e["type"], e["zone"]) for e in walk(daemon, 72)] == [("zone_entered", "new")]
    assert ok(daemon.put("a", zones=None, lines=[]))["counts"] == {"tracks": {"person": 1}}
    assert "events" not in daemon.track("a", scene())


def test_a_crash_or_a_retry_counts_nothing_twice(blobs: Program, tmp_path: Path) -> None:
    with serve(blobs, "--state", tmp_path, status=-9) as daemon:
        daemon.create("a", zones=[{**RIGHT_HALF, "dwell_s": 0.08}], lines=[UPWARDS])
        walk(daemon, 58)
        crossing = daemon.track("a", scene((RED, 65, 60)), frame=1)
        before = counts(daemon)
        daemon.process.kill()
    with serve(blobs, "--state", tmp_path) as daemon:
        assert daemon.track("a", scene((RED, 65, 60)), frame=1) == crossing
        assert [(e["frame"], e["type"]) for e in walk(daemon, 63, 65, 70)] == [(3, "zone_alert")]
        assert counts(daemon) == before


def test_names_stay_text(daemon: Daemon) -> None:
    name = 'Tür "1" \\ <b>%s</b>\r\n\nevent: x\ndata: \u2028'
    daemon.create("a", zones=[{**RIGHT_HALF, "name": name}])
    with listen(daemon, "a") as feed:
        walk(daemon, 80)
        assert feed.take(3)[1]["zone"] == name
    assert counts(daemon)["zones"] == {name: {"person": 1}}


def test_wrong_zones_and_lines_are_named_and_change_nothing(daemon: Daemon) -> None:
    ring = [[i / 32, i % 2] for i in range(33)]
    most = [{"name": f"{i:064}", "points": ring[:32]} for i in range(16)]
    before = daemon.create("a", zones=most)["options"]
    cases: list[tuple[str, object, str]] = [
        ("zones", RIGHT_HALF, "zones must be a JSON list"),
        ("zones", [*most, RIGHT_HALF], "at most 16"),
        ("zones", [RIGHT_HALF["points"]], "zones[0]: must be an object"),
        ("zones", [RIGHT_HALF, RIGHT_HALF], 'two are named "right"'),
        ("zones", [{"points": ring[:3]}], "name"),
        ("zones", [{**RIGHT_HALF, "name": "x" * 65}], "1 to 64 bytes"),
        ("zones", [{**RIGHT_HALF, "points": ring}], "3 to 32"),
        ("zones", [{**RIGHT_HALF, "points": [[0, 0], [0.5, 0.5], [1, 1]]}], "enclose nothing"),
        ("zones", [{**RIGHT_HALF, "max_count": 1.5}], "max_count"),
        ("zones", [{**RIGHT_HALF, "dwell_s": "3"}], "dwell_s"),
        ("lines", [UPWARDS, {"name": "b", "points": [[0, 0], [640, 0]]}], "lines[1]: points[1]"),
        ("lines", [{"name": "b", "points": [[0, 1], [0, 1]]}], "the same"),
        ("lines", [RIGHT_HALF], "two [x, y]"),
        ("lines", [{**UPWARDS, "max_count": 1}], 'unknown member "max_count"'),
    ]
    for option, value, mentions in cases:
        problem(daemon.put("a", **{option: value}), 400, "invalid_option", mentions)
    assert ok(daemon.get("/v1/sessions/a"))["options"] == before


def test_track_counts_too(blobs: Program, tmp_path: Path) -> None:
    for frame, x in enumerate((54, 60, 66, 72)):
        (tmp_path / f"{frame}.png").write_bytes(scene((RED, x, 60)))
    done = blobs.run("track", tmp_path, "--set=size=96", f"--set=lines={json.dumps([UPWARDS])}")
    last = json.loads(done.stdout.splitlines()[-1])
    assert last["counts"] == {"lines": {"door": {"in": {"person": 1}, "out": {}}}}
    assert "list in JSON" in blobs.run("track", tmp_path, "--set=lines=0,1", status=2).stderr
