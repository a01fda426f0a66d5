"""The Open Inference Protocol, through tritonclient and by hand."""

import base64
import hashlib
import json
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import requests
from serving import BLUE, RED, Daemon, Json, Pixels, draw, encode, ok, person, problem, serve
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

from conftest import Program

INFER = "/v2/models/visd/infer"
OUTPUTS = ("track_ids", "labels", "scores", "boxes", "masks")
PAIR = draw((RED, (16, 16, 32, 48)), (BLUE, (72, 40, 40, 24)))


@pytest.fixture
def daemon(blobs: Program) -> Iterator[Daemon]:
    with serve(blobs) as daemon:
        yield daemon


@pytest.fixture
def client(daemon: Daemon) -> Iterator[InferenceServerClient]:
    with InferenceServerClient(daemon.url.removeprefix("http://")) as client:
        yield client


def tensor(picture: bytes | Pixels, binary: bool = True) -> list[InferInput]:
    if isinstance(picture, bytes):
        given = InferInput("image", [1], "BYTES")
        array = np.array([picture if binary else base64.b64encode(picture)], dtype=object)
        return [given.set_data_from_numpy(array, binary)]
    return [InferInput("pixels", list(picture.shape), "UINT8").set_data_from_numpy(picture, binary)]


def instances_of(reply: Any) -> list[Json]:
    """The tensors in the shape of /v1's instances."""
    return [
        {
            "track_id": track_id,
            "label": label if isinstance(label, str) else label.decode(),
            "score": round(float(score), 4),
            "box": list(box),
            "mask": json.loads(mask),
        }
        for track_id, label, score, box, mask in zip(*map(reply.as_numpy, OUTPUTS), strict=True)
    ]


def trimmed(result: Json) -> list[Json]:
    fields = ("track_id", "label", "score", "box", "mask")
    return [{name: one.get(name, 0) for name in fields} for one in result["instances"]]


def request(**parameters: object) -> Json:
    data = [base64.b64encode(person()).decode()]
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": data}
    return {"inputs": [image], "parameters": parameters}


def infer(daemon: Daemon, **parameters: object) -> requests.Response:
    return daemon.request("POST", INFER, json=request(**parameters))


def sessions(daemon: Daemon) -> list[str]:
    return [session["id"] for session in ok(daemon.get("/v1/sessions"))["sessions"]]


def test_metadata(client: InferenceServerClient) -> None:
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("visd") and client.is_model_ready("visd", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("visd", "2")
    assert {"sequence", "binary_tensor_data"} <= set(client.get_server_metadata()["extensions"])
    model, config = client.get_model_metadata("visd"), client.get_model_config("visd", "1")
    assert tuple(output["name"] for output in model["outputs"]) == OUTPUTS
    assert config["max_batch_size"] == 0 and "sequence_batching" in config
    assert config["input"] == [
        {"name": "image", "data_type": "TYPE_STRING", "dims": [1], "optional": True},
        {"name": "pixels", "data_type": "TYPE_UINT8", "dims": [-1, -1, 3], "optional": True},
    ]
    assert config["output"][3] == {"name": "boxes", "data_type": "TYPE_INT32", "dims": [-1, 4]}


def test_every_encoding_gives_what_v1_gives(daemon: Daemon, client: InferenceServerClient) -> None:
    for pixels, count in ((PAIR, 2), (draw(), 0)):
        expected = trimmed(ok(daemon.segment(encode(pixels))))
        assert len(expected) == count
        as_json = [InferRequestedOutput(name, binary_data=False) for name in OUTPUTS]
        mixed = [InferRequestedOutput(n, i % 2 == 0) for i, n in enumerate(reversed(OUTPUTS))]
        for picture in (encode(pixels), pixels):
            for binary, outputs in ((True, None), (False, as_json), (True, mixed)):
                reply = client.infer("visd", tensor(picture, binary), "1", outputs, "ünï")
                assert instances_of(reply) == expected
                assert reply.get_response()["id"] == "ünï"

        headers = {"Inference-Header-Content-Length": "0"}
        bare = daemon.request("POST", INFER, data=encode(pixels), headers=headers)
        length = int(bare.headers["Inference-Header-Content-Length"])
        assert instances_of(client.parse_response_body(bare.content, False, length)) == expected

    nested = {"name": "pixels", "datatype": "UINT8", "shape": PAIR.shape, "data": PAIR.tolist()}
    body = {
        "inputs": [nested],
        "outputs": [{"name": "labels"}],
        "parameters": {"classes": "person"},
    }
    assert ok(daemon.request("POST", INFER, json=body))["outputs"] == [
        {"name": "labels", "datatype": "BYTES", "shape": [1], "data": ["person"]}
    ]


def test_sequences_track_as_sessions_do(daemon: Daemon, client: InferenceServerClient) -> None:
    names: dict[object, str] = {
        7: "seq-7",
        "7": "seq.7",
        2**64 - 1: f"seq-{2**64 - 1}",
        2**64 - 2: f"seq-{2**64 - 2}",
        **{t: "seq_" + hashlib.sha256(t.encode()).hexdigest() for t in ("a/é\r\n", "x" * 128)},
    }
    daemon.create("plain")
    for number in range(4):
        expected = trimmed(daemon.track("plain", person(16 + 4 * number)))
        for sequence, session in names.items():
            reply = client.infer(
                "visd",
                tensor(person(16 + 4 * number)),
                sequence_id=sequence,
                sequence_start=number == 0,
                sequence_end=number == 3,
                parameters={"size": 96} if number == 0 else None,
                priority=1,
                timeout=10**9,
            )
            assert instances_of(reply) == expected != []
            parameters = reply.get_response()["parameters"]
            assert (parameters["session"], parameters["frame"]) == (session, number)
        assert set(sessions(daemon)) == {"plain", *(names.values() if number < 3 else ())}
    with pytest.raises(InferenceServerException, match=r"404.*sequence_start"):
        client.infer("visd", tensor(person()), sequence_id=7)


def test_a_start_replaces_the_sequence_unless_it_is_refused(daemon: Daemon) -> None:
    ok(infer(daemon, sequence_id=1, sequence_start=True, mask="none"))
    first = ok(daemon.get("/v1/sessions/seq-1"))
    assert first["options"]["ttl_s"] == 300
    start = {"sequence_id": 1, "sequence_start": True}
    problem(infer(daemon, **start, classes="persn"), 400, "invalid_option", "person")
    problem(infer(daemon, **start, frame=-1), 400, "invalid_parameter", "frame")
    no_image = request(**start)
    no_image["inputs"][0]["data"] = [base64.b64encode(b"some words").decode()]
    problem(daemon.request("POST", INFER, json=no_image), 415, "unsupported_format")
    assert ok(daemon.get("/v1/sessions/seq-1")) == first

    assert ok(infer(daemon, **start, ttl_s=9000))["parameters"]["frame"] == 0
    second = ok(daemon.get("/v1/sessions/seq-1"))
    assert second["epoch"] != first["epoch"]
    assert (second["options"]["mask"], second["options"]["ttl_s"]) == ("rle", 9000)
    ok(infer(daemon, **start, sequence_end=True))
    assert sessions(daemon) == []


def test_numbered_frames_retry_and_keep_their_order(daemon: Daemon) -> None:
    ok(infer(daemon, sequence_id=1, sequence_start=True, frame=3, mask="polygon"))
    reply = ok(infer(daemon, sequence_id=1, frame=5, time_ms=12.5))
    assert reply["parameters"]["time_ms"] == 12.5
    assert not json.loads(reply["outputs"][4]["data"][0])[0]["hole"]
    assert ok(infer(daemon, sequence_id=1, frame=5)) == reply
    late = infer(daemon, sequence_id=1, frame=4, sequence_end=True)
    assert problem(late, 409, "frame_order")["last_frame"] == 5
    assert ok(infer(daemon, sequence_id=1, restart="again"))["parameters"]["frame"] == 0


def test_a_wrong_request_is_told_why(daemon: Daemon) -> None:
    image = request()["inputs"][0]
    pixels = {"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 3], "data": [0, 0, 0]}
    cases: list[tuple[object, str]] = [
        ([], "one input"),
        ({"inputs": [image, pixels]}, "one input"),
        ({"inputs": [{**image, "name": "photo"}]}, "image or pixels"),
        ({"inputs": [{**image, "shape": [2]}]}, "[1]"),
        ({"inputs": [{**image, "data": ["no base64!"]}]}, "base64"),
        ({"inputs": [{**image, "parameters": {"binary_data_size": 0}}]}, "either"),
        ({"inputs": [{**pixels, "datatype": "FP32"}]}, "UINT8"),
        ({"inputs": [{**pixels, "shape": [2**32 + 1, 1, 3]}]}, "shape"),
        ({"inputs": [{**pixels, "data": [0, 0, 256]}]}, "255"),
        ({**request(), "id": 3}, "id"),
        ({**request(), "outputs": [{"name": "mask"}]}, "masks"),
        ({**request(), "outputs": [{"name": "masks"}] * 6}, "twice"),
        (request(sequence_id=-1), "sequence_id"),
        (request(sequence_id=2**64), "too big"),
        (request(sequence_id=1, time_ms=2**63), "too big"),
        (request(sequence_start=True), "sequence_id"),
        (request(sequence_id=1, sequence_start="true"), "true or false"),
        (request(sequence_id=1, size=96), "only with sequence_start"),
        (request(sequence_id=1, sequence_start=True, source="x"), "source"),
        (request(frame=1), "sequence_id"),
        (request(colour="red"), "colour"),
        (request(classes=["person"]), "classes"),
    ]
    for body, mentions in cases:
        problem(daemon.request("POST", INFER, json=body), 400, "invalid_request", mentions)
    problem(daemon.request("POST", INFER), 400, "invalid_request", "empty")
    packed = daemon.request("POST", INFER, json=request(), headers={"Content-Encoding": "gzip"})
    problem(packed, 415, "unsupported_format", "compression")
    large = daemon.request("POST", INFER, json={**request(), "id": "x" * (4 << 20)})
    problem(large, 413, "too_large", "--max-infer-json-bytes")
    assert sessions(daemon) == []


def test_damaged_binary_requests_are_answered(daemon: Daemon) -> None:
    body, length = InferenceServerClient.generate_request_body(
        tensor(person()), sequence_id=2**63 + 5, sequence_start=True, sequence_end=True
    )

    def send(body: bytes, length: object) -> requests.Response:
        headers = {"Inference-Header-Content-Length": str(length)}
        return daemon.request("POST", INFER, data=body, headers=headers)

    assert send(body, length).status_code == 200
    for wrong in (-1, len(body) + 1, 2**64 + length, "1e2"):
        problem(send(body, wrong), 400, "invalid_request", "Inference-Header")
    problem(send(body[:-1], length), 400, "invalid_request", "binary_data_size")
    unprefixed = body[:length] + person() + bytes(4)
    problem(send(unprefixed, length), 400, "invalid_request", "4 little-endian")
    rng = random.Random(8)
    for _ in range(150):
        damaged = bytearray(body)
        damaged[rng.randrange(length + 4)] = rng.choice(b'\0\xff"[]{},-09e.')
        assert send(bytes(damaged), length).status_code in (200, 400, 404)


def test_a_full_daemon_says_so(blobs: Program) -> None:
    with serve(blobs, "--max-sessions", 1) as daemon:
        daemon.create("a")
        problem(infer(daemon, sequence_id=1, sequence_start=True), 503, "too_many_sessions")
