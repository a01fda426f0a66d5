"""/openapi.json against the daemon. A field that the document does not name fails a test."""

import base64
import json
import re
from typing import Any

import pytest
import requests
from jsonschema import Draft202012Validator, ValidationError
from listening import listen
from serving import Daemon, Json, draw, encode, head, ok, person, read_reply, serve

from conftest import ROOT, Program
from mock_cameras import mjpeg, mock

SPEC: Json = json.loads((ROOT / "server/web/openapi.json").read_text())
SESSION = "/v1/sessions/{id}"
OPERATIONS = {
    f"{method.upper()} {path}": operation
    for path, item in SPEC["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def resolve(node: Json) -> Json:
    if "$ref" not in node:
        return node
    *_, kind, name = node["$ref"].split("/")
    return resolve(SPEC["components"][kind][name])


def closed(node: Any, is_part: bool = False) -> Any:
    """The schema with its references filled in, and no room for unnamed fields."""
    if isinstance(node, list):
        return [closed(item, is_part) for item in node]
    if not isinstance(node, dict):
        return node
    schema = {key: closed(value, key == "allOf") for key, value in resolve(node).items()}
    if not is_part and ("properties" in schema or "allOf" in schema):
        schema["unevaluatedProperties"] = False
    return schema


def validate(value: object, schema: Json) -> None:
    Draft202012Validator(closed(schema)).validate(value)


def check(route: str, response: requests.Response) -> None:
    answers = OPERATIONS[route]["responses"]
    answer = resolve(answers[str(response.status_code) if response.ok else "default"])
    kind = response.headers.get("Content-Type", "").split(";")[0]
    assert kind in answer.get("content", [""]), route
    if kind.endswith("json"):
        texts = response.text.splitlines() if kind.endswith("ndjson") else [response.text]
        for text in texts:
            validate(json.loads(text), answer["content"][kind]["schema"])


class Tour:
    """Checks each reply, and remembers the routes that have given a success."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.visited = daemon, set[str]()

    def ask(self, route: str, status: int = 200, session: str = "a", **arguments: Any) -> None:
        method, path = route.split()
        path = path.format(id=session, track=1, file="main.js", label="guard", example=1)
        response = self.daemon.request(method, path, **arguments)
        assert response.status_code == status, response.text
        check(route, response)
        if response.ok:
            self.visited.add(route)
        if response.ok and arguments.get("json"):
            body = resolve(OPERATIONS[route]["requestBody"])
            validate(arguments["json"], body["content"]["application/json"]["schema"])


def test_every_reply_and_event_fits_its_schema(blobs: Program) -> None:
    options = {
        "size": 96,
        "lost_ms": 0,
        "classes": None,
        "zones": [{"name": "z", "points": [[0, 0], [1, 0], [1, 1], [0, 1]], "max_count": 0}],
        "lines": [{"name": "l", "points": [[0.3, 0], [0.3, 1]]}],
    }
    image = {"name": "image", "datatype": "BYTES", "shape": [1]}
    inference = {"id": "1", "inputs": [{**image, "data": [base64.b64encode(person()).decode()]}]}
    video = (ROOT / "examples/demo.mp4").read_bytes()
    with (
        mock(mjpeg()) as camera,
        serve(blobs, "--allow-source", f"http://{camera.address}") as daemon,
        listen(daemon, after="1000000000000000") as feed,
    ):
        tour = Tour(daemon)
        tour.ask(f"PUT {SESSION}", 201, json=options)
        for x, mask in ((16, "rle"), (24, "polygon"), (32, "none")):
            tour.ask(f"PUT {SESSION}", json={"mask": mask})
            tour.ask(f"POST {SESSION}/frames", data=person(x))
            tour.ask("POST /v1/segment", data=person(), params={"mask": mask})
        examples = "/v1/classes/{label}/examples"
        tour.ask(f"POST {examples}", 201, json={"session": "a", "track_id": 1})
        tour.ask(f"POST {examples}", 201, data=person(), params={"box": "16,16,32,48"})
        tour.ask(f"GET {examples}")
        tour.ask("GET /v1/classes")
        tour.ask(f"DELETE {examples}/{{example}}", 204)
        tour.ask("DELETE /v1/classes/{label}", 204)
        tour.ask(f"POST {SESSION}/frames", data=encode(draw()), params={"frame": 50})
        tour.ask(f"POST {SESSION}/frames", 409, data=person(), params={"frame": 9})
        tour.ask(f"POST {SESSION}/video", data=video)
        tour.ask(f"PUT {SESSION}", 201, "camera", json={"source": f"http://{camera.address}"})
        tour.ask(f"GET {SESSION}/source", session="camera")
        tour.ask("GET /v1/sessions", params={"limit": 1})
        tour.ask(f"DELETE {SESSION}", 204, "camera")
        tour.ask(f"GET {SESSION}", 404, "camera")
        tour.ask("POST /v1/sessions", 201)
        exported = daemon.get("/v1/sessions/a/state").content
        tour.ask(f"PUT {SESSION}/state", 201, "copy", data=exported)
        tour.ask(f"PUT {SESSION}/state", 200, "copy", data=exported)

        endless = {f"GET {SESSION}/{name}" for name in ("ws", "preview", "events")}
        endless.add("GET /v1/events")
        for route in sorted(OPERATIONS.keys() - tour.visited - endless):
            tour.ask(route, json=inference if route.endswith("/infer") else None)
        for route in endless - {f"GET {SESSION}/ws"}:
            with daemon.connect(head("HEAD", route.split()[1].format(id="a"))) as connection:
                check(route, read_reply(connection, "HEAD"))
        tour.ask(f"GET {SESSION}/ws", 426)

        tour.ask(f"DELETE {SESSION}", 204)
        types = set()
        for event in feed:
            validate(event, {"$ref": "#/components/schemas/Event"})
            types.add(event["type"])
            if (event["type"], event.get("session")) == ("session_ended", "a"):
                break
    named = SPEC["components"]["parameters"]["types"]["schema"]["items"]["enum"]
    assert types == {*named, "missed"}


def test_the_check_is_strict() -> None:
    track = {"$ref": "#/components/schemas/Instance"}
    whole = {"class_id": 1, "label": "person", "score": 1, "box": [0, 0, 1, 1], "area": 1}
    validate(whole, track)
    for wrong in ({**whole, "colour": "red"}, {**whole, "box": [0]}, {"label": "person"}):
        with pytest.raises(ValidationError):
            validate(wrong, track)


def test_no_route_and_no_option_is_missing(blobs: Program) -> None:
    options = SPEC["components"]["schemas"]["Options"]["properties"]
    with serve(blobs) as daemon:
        assert ok(daemon.get("/openapi.json")) == SPEC
        info = ok(daemon.get("/v1/info"))
        assert sorted(OPERATIONS) == sorted(info["routes"])
        assert sorted(options) == sorted(info["defaults"])

        # The daemon's refusals give each option's choices and range.
        for name, schema in options.items():
            refusal = daemon.put("a", **{name: {}}).json()["detail"]
            choices = re.search(r"one of: (.*)", refusal)
            assert schema.get("enum") == (choices and [*choices[1].split(", "), None]), name
            bounds = re.search(r"number from (\S+) to (\S+)", refusal)
            stated = [schema[key] for key in ("minimum", "maximum") if key in schema]
            assert stated == [float(n) for n in (bounds.groups() if bounds else ())], name

        refusal = daemon.segment(person(), unknown_name=1).json()["detail"]
        for_images = refusal.split("the options are ")[1].split(", ")
        parameters = OPERATIONS["POST /v1/segment"]["parameters"]
        assert [p["name"] for p in parameters if "$ref" not in p] == for_images
