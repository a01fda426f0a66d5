"""Walks the daemon's own table of routes. A route with no row here fails the first test."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

import pytest
import requests
from keyed import ANN, ANN_READS, BOB, make_token, serve_keyed
from listening import listen
from serving import Daemon, ok, person, problem, wait_for

from conftest import ROOT, Program
from mock_cameras import mjpeg, mock

SECRET = "anns-own"  # her session, and all else that she names
SESSION = "/v1/sessions/{id}"
EXAMPLES = "/v1/classes/{label}/examples"
TRACK = {"session": SECRET, "track_id": 1}
MODEL = "/v2/models/visd"
EXPORT = (ROOT / "tests/sessions/export_format_1.bin").read_bytes()


class Sight(Enum):
    PUBLIC = auto()  # needs no key
    SHARED = auto()  # the same for every key
    OWN = auto()  # succeeds for every key, on its own things
    HIDDEN = auto()  # of another key's things, it is as if they were not there


@dataclass(frozen=True)
class Row:
    sight: Sight
    writes: bool = False  # a read-only key is refused
    for_token: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)  # of a request that is in order
    status: tuple[int, ...] = (200,)  # for ann


def inference(**parameters: object) -> dict[str, Any]:
    data = [base64.b64encode(person()).decode()]
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": data}
    return {"json": {"parameters": parameters, "inputs": [image]}}


PUBLIC, SHARED = Row(Sight.PUBLIC), Row(Sight.SHARED)
WATCHED = Row(Sight.HIDDEN, for_token=True)
INFER = Row(Sight.HIDDEN, writes=True, arguments=inference(sequence_id=SECRET))

# Each is asked in this order, so what ends or replaces something comes last.
ROWS = {
    "GET /": PUBLIC,
    "GET /console/{file}": PUBLIC,
    "GET /visd.js": PUBLIC,
    "GET /openapi.json": PUBLIC,
    "GET /healthz": PUBLIC,
    "GET /readyz": PUBLIC,
    "GET /metrics": PUBLIC,
    "GET /v2/health/live": PUBLIC,
    "GET /v2/health/ready": PUBLIC,
    "GET /v2": SHARED,
    **{
        f"GET {MODEL}{version}{part}": SHARED
        for version in ("", "/versions/1")
        for part in ("", "/ready", "/config")
    },
    "GET /v1/info": Row(Sight.OWN, for_token=True),
    "GET /v1/classes": Row(Sight.OWN),
    "GET /v1/sessions": Row(Sight.OWN),
    "GET /v1/events": Row(Sight.OWN),
    "POST /v1/sessions": Row(Sight.OWN, writes=True, status=(201,)),
    "POST /v1/segment": Row(Sight.OWN, writes=True, arguments={"data": person()}),
    f"GET {SESSION}": WATCHED,
    f"GET {SESSION}/tracks": WATCHED,
    f"GET {SESSION}/tracks/{{track}}/thumbnail": WATCHED,
    f"GET {SESSION}/preview": WATCHED,
    f"GET {SESSION}/events": WATCHED,
    f"GET {SESSION}/source": WATCHED,
    f"GET {SESSION}/ws": Row(Sight.HIDDEN, writes=True, for_token=True, status=(426,)),
    f"POST {EXAMPLES}": Row(Sight.HIDDEN, True, arguments={"json": TRACK}, status=(201,)),
    f"GET {EXAMPLES}": Row(Sight.HIDDEN),
    f"DELETE {EXAMPLES}/{{example}}": Row(Sight.HIDDEN, writes=True, status=(204,)),
    "DELETE /v1/classes/{label}": Row(Sight.HIDDEN, writes=True, status=(204,)),
    f"POST {SESSION}/token": Row(Sight.HIDDEN),
    f"POST {SESSION}/frames": Row(Sight.HIDDEN, True, True, {"data": person()}),
    f"POST {SESSION}/video": Row(Sight.HIDDEN, True, True, status=(400,)),
    f"POST {MODEL}/infer": INFER,
    f"POST {MODEL}/versions/1/infer": INFER,
    f"GET {SESSION}/state": Row(Sight.HIDDEN),
    f"DELETE {SESSION}": Row(Sight.HIDDEN, writes=True, status=(204,)),
    f"PUT {SESSION}": Row(Sight.OWN, writes=True, status=(200, 201)),
    f"PUT {SESSION}/state": Row(Sight.OWN, True, False, {"data": EXPORT}, status=(200, 201)),
}


def ask(client: Daemon, route: str, **more: Any) -> requests.Response:
    """Asks about ann's things. A reply with no end is closed after its headers."""
    method, path = route.split()
    session = f"{SECRET}-camera" if path.endswith("/source") else SECRET
    path = path.format(id=session, track=1, file="main.js", label=SECRET, example=1)
    method = "HEAD" if path.endswith(("/events", "/preview")) else method
    return client.request(method, path, **ROWS[route].arguments, **more)


def refused(response: requests.Response, status: int, code: str) -> None:
    assert response.status_code == status, (response.url, response.text)
    if response.request.method != "HEAD":
        problem(response, status, code)


@pytest.fixture
def daemon(blobs: Program, tmp_path: Path) -> Iterator[Daemon]:
    """Ann has one of everything, and bob has nothing."""
    with (
        mock(mjpeg()) as camera,
        serve_keyed(blobs, tmp_path, "--allow-source", f"http://{camera.address}") as daemon,
    ):
        ann = daemon.using(ANN)
        ann.create(f"{SECRET}-camera", source=f"http://{camera.address}", max_fps=1)
        ann.create(SECRET, zones=[{"name": SECRET, "points": [[0, 0], [1, 0], [1, 1]]}])
        ann.track(SECRET, person())
        ok(ask(ann, f"POST {EXAMPLES}"), 201)
        ann.create(f"seq.{SECRET}")
        wait_for(lambda: ann.get(f"/v1/sessions/{SECRET}-camera/source").ok)
        yield daemon


def test_every_route_has_a_row_that_works_for_the_owner(daemon: Daemon) -> None:
    ann = daemon.using(ANN)
    assert sorted(ROWS) == sorted(ok(ann.get("/v1/info"))["routes"])
    for route, row in ROWS.items():
        response = ask(ann, route)
        assert response.status_code in row.status, (route, response.text)


def test_only_public_routes_answer_without_a_key(daemon: Daemon) -> None:
    paths = ok(daemon.get("/openapi.json"))["paths"]
    for route, row in ROWS.items():
        method, path = route.split()
        assert (paths[path][method.lower()].get("security") == []) == (row is PUBLIC), route
        for client in (daemon, daemon.using(ANN[:-1]), daemon.using(ANN + "0")):
            response = ask(client, route)
            assert SECRET not in response.text
            if row is PUBLIC:
                assert response.ok, route
            else:
                refused(response, 401, "unauthorized")
                assert response.headers["WWW-Authenticate"].startswith("Bearer")


def test_one_key_sees_and_changes_nothing_of_another(daemon: Daemon) -> None:
    ann, bob = daemon.using(ANN), daemon.using(BOB)

    def her_things() -> list[bytes]:
        reads = [r for r in ROWS if r.startswith("GET /v1") and not r.endswith(("info", "source"))]
        return [ask(ann, route).content for route in reads]

    before = her_things()
    for route, row in ROWS.items():
        response = ask(bob, route)
        if row.sight is Sight.HIDDEN:
            assert response.status_code == 404, (route, response.text)
        elif row.sight is Sight.SHARED:
            assert response.content == ask(ann, route).content, route
        elif route == f"PUT {SESSION}":
            assert ok(response, 201)["frames"] == 0
        else:
            assert response.status_code in row.status, (route, response.text)
            assert SECRET not in response.text or route.startswith("PUT"), route  # he named it

    # His session of the same name has its own tracks and pictures.
    bob.delete(SECRET)
    bob.create(SECRET)
    problem(bob.get(f"/v1/sessions/{SECRET}/tracks/1/thumbnail"), 404, "thumbnail_not_found")
    assert bob.track(SECRET, person(64))["started"] == [1]
    assert bob.delete(SECRET).status_code == 204
    assert her_things() == before


def test_streams_carry_only_their_own_key_s_frames(daemon: Daemon) -> None:
    ann, bob = daemon.using(ANN), daemon.using(BOB)
    bob.create(SECRET)
    with (
        listen(bob) as everything,
        listen(bob, SECRET) as namesake,
        requests.get(
            f"{daemon.url}/v1/sessions/{SECRET}/preview", headers=bob.headers, stream=True
        ) as preview,
    ):
        everything.message()
        start = everything.last_id
        ann.track(SECRET, person())
        ann.delete(SECRET)
        bob.track(SECRET, b"\0" * 3, frame=700, pixels="rgb24", width=1, height=1)
        bob.delete(SECRET)
        with listen(bob, after=start) as resumed:
            for feed in (everything, namesake, resumed):
                events = [(event["type"], event.get("frame")) for event in feed.take(2)]
                assert events == [("frame", 700), ("session_ended", None)]
        pictures = preview.content.split(b"image/jpeg")[1:]
        assert all(b"\xff\xc0\x00\x11\x08\x00\x01\x00\x01" in one for one in pictures)  # 1 x 1


def test_a_read_only_key_reads_everything_and_changes_nothing(daemon: Daemon) -> None:
    for route, row in ROWS.items():
        response = ask(daemon.using(ANN_READS), route)
        if row.writes:
            refused(response, 403, "read_only")
        else:
            assert response.status_code in row.status, (route, response.text)


@pytest.mark.parametrize("read_only", [False, True])
def test_a_token_opens_one_session_only(daemon: Daemon, read_only: bool) -> None:
    ann = daemon.using(ANN)
    ann.create("other")
    daemon.using(BOB).create(SECRET)
    elsewhere = make_token(ann, "other")
    namesake = make_token(daemon.using(BOB), SECRET)
    assert ok(daemon.using(namesake).get(f"/v1/sessions/{SECRET}"))["frames"] == 0
    for route, row in ROWS.items():
        if row is PUBLIC:
            continue
        session = f"{SECRET}-camera" if route.endswith("/source") else SECRET
        token = make_token(ann, session, read_only=read_only)
        for response in (
            ask(daemon, route, params={"token": token}),
            ask(daemon.using(token), route),
        ):
            if not row.for_token:
                refused(response, 403, "token_scope")
            elif read_only and row.writes:
                refused(response, 403, "read_only")
            else:
                assert response.status_code in row.status, (route, response.text)
        if route != "GET /v1/info":
            refused(ask(daemon.using(elsewhere), route), 403, "token_scope")
