"""The log as JSON, and the ids of requests."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from keyed import ANN, BOB, make_token, serve_keyed
from serving import draw, encode, head, ok, person, problem, serve

from conftest import Program

FAULT = encode(draw(((255, 0, 255), (0, 0, 128, 96))))


def test_every_line_is_json_and_names_its_request(blobs: Program, tmp_path: Path) -> None:
    flags = ("--log-format", "json", "--log-requests", "all")
    with serve_keyed(blobs, tmp_path, *flags) as daemon:
        ann = daemon.using(ANN)
        ann.create("a")
        token = make_token(ann, "a")
        tracked = daemon.send("a", person(), token=token)
        wrong = daemon.using(BOB + "x").request("GET", "/v2", headers={"X-Request-Id": "mine-1"})
        failed = ann.send("a", FAULT)
        odd = daemon.exchange(head("GET", '/"\\\x1b\xff', 'X-Request-Id: "no\\'))
    entries = [json.loads(line) for line in daemon.log().splitlines()]
    assert all(datetime.fromisoformat(entry.pop("time")).tzinfo for entry in entries)

    def about(request_id: str) -> list[list[object]]:
        names = ("level", "message", "status", "code", "owner")
        return [[e.get(n) for n in names] for e in entries if e.get("request_id") == request_id]

    frames = "POST /v1/sessions/a/frames"
    assert about(tracked.headers["X-Request-Id"]) == [["info", frames, 200, None, "ann"]]
    assert wrong.headers["X-Request-Id"] == "mine-1"
    assert about("mine-1") == [["info", "GET /v2", 401, "unauthorized", None]]
    cause, answer = about(failed.headers["X-Request-Id"])
    assert (cause[0], answer) == ("error", ["info", frames, 500, "engine_failed", "ann"])
    assert about(odd.headers["X-Request-Id"])[0][1] == 'GET /"\\??'
    assert odd.headers["X-Request-Id"].isalnum()
    assert not any(secret in daemon.log() for secret in (ANN, BOB, token[-16:]))


@pytest.mark.parametrize("choice", ["none", "failed"])
def test_only_the_requests_asked_for_are_logged(blobs: Program, choice: str) -> None:
    with serve(blobs, "--log-requests", choice) as daemon:
        ok(daemon.get("/v1/info"))
        missing = daemon.get("/v1/sessions/a")
        problem(missing, 404, "session_not_found")
    line = f'visd: GET /v1/sessions/a request_id="{missing.headers["X-Request-Id"]}" status=404 '
    assert ("/v1/info" in daemon.log(), line in daemon.log()) == (False, choice == "failed")


def test_a_failed_start_is_json_too(blobs: Program, tmp_path: Path) -> None:
    flags = ("--log-format", "json", "--port", 0, "--api-keys", tmp_path / "none")
    assert json.loads(blobs.run("serve", *flags, status=1).stderr)["level"] == "error"
