"""Routing, parameters, errors, and who may ask."""

import random
import re
import time
from urllib.parse import quote

import pytest
from serving import PATIENCE_S, head, ok, person, problem, read_reply, serve

from conftest import ROOT, Program


def test_the_daemon_describes_itself(blobs: Program) -> None:
    with serve(blobs, "--max-image-bytes", "2MiB", env={"VISD_MAX_SESSIONS": "7"}) as daemon:
        assert re.fullmatch(r"http://127\.0\.0\.1:[1-9]\d*", daemon.url)
        info = ok(daemon.get("/v1/info"))
        assert f"visd {info['version']}\n" == blobs.run("--version").stdout
        assert all(info[key] for key in ("model", "device", "precision"))
        assert (info["threads"], info["defaults"]["size"]) == (2, 480)
        assert info["limits"]["max_image_bytes"] == 2 << 20
        assert info["limits"]["max_sessions"] == 7
        assert {"class_id": 18, "label": "dog"} in ok(daemon.get("/v1/classes"))["classes"]


def test_the_manual_has_every_route(blobs: Program) -> None:
    manual = (ROOT / "docs/api.md").read_text()
    with serve(blobs) as daemon:
        routes = re.findall(r"^\| `([A-Z]+ /\S*)` \|", manual, re.MULTILINE)
        served = ok(daemon.get("/v1/info"))["routes"]
        assert sorted(route for route in served if " /v2/" not in route) == sorted(routes)


def test_wrong_paths_and_methods(blobs: Program) -> None:
    with serve(blobs) as daemon:
        for path in ("/v1", "/v1/sessions/", "/v1/sessions//frames", "/v1/info/", "/healthzz"):
            problem(daemon.get(path), 404, "route_not_found", path)
        for method, path, allowed in [
            ("POST", "/v1/sessions/a", "PUT, GET, HEAD, DELETE"),
            ("GET", "/v1/sessions/a/frames", "POST"),
            ("DELETE", "/healthz", "GET, HEAD"),
        ]:
            response = daemon.request(method, path)
            problem(response, 405, "method_not_allowed", method)
            assert response.headers["Allow"] == allowed
        problem(daemon.request("GET", "/v1/info", data=b"x"), 400, "unexpected_body")


def test_the_head_of_a_stream_has_no_body(blobs: Program) -> None:
    with serve(blobs) as daemon, daemon.connect(head("HEAD", "/v1/events")) as connection:
        connection.sendall(head("GET", "/healthz", "Connection: close"))
        first, _, rest = connection.makefile("rb").read().partition(b"\r\n\r\n")
        assert b"text/event-stream" in first
        assert rest == b"" or rest.startswith(b"HTTP/1.1 200")


def test_one_connection_serves_heads_errors_and_frames(blobs: Program) -> None:
    with serve(blobs) as daemon, daemon.connect(head("HEAD", "/v1/classes")) as connection:
        daemon.create("a")
        length = read_reply(connection, "HEAD").headers["Content-Length"]
        assert int(length) == len(daemon.get("/v1/classes").content)
        for path, status in [("a/frames", 200), ("a/nothing", 404), ("b/frames", 404)] * 2:
            size = f"Content-Length: {len(person())}"
            connection.sendall(head("POST", f"/v1/sessions/{path}", size) + person())
            assert read_reply(connection).status_code == status


def test_a_late_answer_wakes_the_transport(blobs: Program) -> None:
    """Left for the next sweep, half a second away, these would outlast the patience."""
    deadline = time.monotonic() + PATIENCE_S
    with serve(blobs) as daemon, daemon.connect() as connection:
        for _ in range(500):
            connection.sendall(head("GET", "/v1/sessions"))
            ok(read_reply(connection))
            assert time.monotonic() < deadline


def test_session_ids(blobs: Program) -> None:
    with serve(blobs) as daemon:
        assert daemon.create("A-z_0." + "x" * 122)["id"] == "A-z_0." + "x" * 122
        assert ok(daemon.exchange(head("PUT", "/v1/sessions/%61")), 201)["id"] == "a"
        for name in ("x" * 129, "..", "%2e", "a%20b", "a%2Fframes", "%ff", "a%0d%0aX:y", "a%"):
            response = daemon.exchange(head("PUT", f"/v1/sessions/{name}"))
            problem(response, 400, "invalid_session_id")
        response = daemon.exchange(head("DELETE", "/v1/sessions/a%00b"))
        problem(response, 400, "invalid_parameter", "NUL")
        ok(daemon.get("/v1/sessions/a"))


def test_a_wrong_parameter_is_named(blobs: Program) -> None:
    cases = [
        ("POST", "/v1/sessions/a/frames?frmae=1", "frmae"),
        ("POST", "/v1/sessions/a/frames?frame=1&frame=1", "frame"),
        ("POST", "/v1/sessions/a/frames?frame=1&%66rame=2", "frame"),
        ("POST", "/v1/sessions/a/frames?frame=-1", "frame"),
        ("POST", "/v1/sessions/a/frames?frame=1%002", "frame"),
        ("POST", "/v1/sessions/a/frames?frame", "frame"),
        ("POST", "/v1/sessions/a/frames?time_ms=nan", "time_ms"),
        ("POST", "/v1/sessions/a/frames?min_score=0.5", "min_score"),
        ("POST", "/v1/sessions/a/frames?width=4", "pixels"),
        ("POST", "/v1/sessions/a/frames?pixels=rgb24&width=4", "height"),
        ("POST", "/v1/sessions/a/frames?pixels=rgb24&width=4&height=4294967297", "height"),
        ("POST", "/v1/sessions/a/frames?pixels=yuv&width=4&height=4", "yuv"),
        ("POST", "/v1/segment?frame=1", "frame"),
        ("POST", "/v1/segment?size=big", "size"),
        ("PUT", "/v1/sessions/a?size=640", "size"),
        ("GET", "/v1/sessions?limit=0", "limit"),
        ("GET", "/v1/sessions?limit=1001", "limit"),
        ("GET", "/v1/sessions?page=2", "page"),
        ("GET", "/v1/info?verbose", "verbose"),
        ("GET", "/v1/sessions?cursor=" + "x" * 20000, "URL"),
        ("GET", "/v1/sessions?" + "&".join(f"p{i}=1" for i in range(40)), "parameters"),
    ]
    with serve(blobs) as daemon:
        daemon.create("a")
        for method, target, name in cases:
            body = person() if method == "POST" else b""
            response = daemon.exchange(head(method, target, f"Content-Length: {len(body)}") + body)
            problem(response, 400, "invalid_parameter", name)
        problem(daemon.segment(person(), min_score=2), 400, "invalid_option", "min_score")
        problem(daemon.segment(person(), ttl_s=2), 400, "invalid_option", "ttl_s")
        problem(daemon.segment(person(), classes="persn"), 400, "invalid_option", "person")
        assert ok(daemon.get("/v1/sessions/a"))["frames"] == 0
        ok(daemon.exchange(head("GET", "/v1/sessions?&limit=5&")))


def test_options_are_json_whatever_the_content_type(blobs: Program) -> None:
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    with serve(blobs) as daemon:
        for i, (body, size) in enumerate(
            [(b"", 480), (b"\r\n", 480), (b'{"size":64}', 64), (b'\xef\xbb\xbf{"size":64}\r\n', 64)]
        ):
            response = daemon.request("PUT", f"/v1/sessions/s{i}", data=body, headers=form)
            assert ok(response, 201)["options"]["size"] == size
        for body in (b"size=64", b"[]", b"null", b'{"size":64,"size":96}', b'{"\xff":1}', b"\0"):
            problem(daemon.request("PUT", "/v1/sessions/a", data=body), 400, "invalid_json")
        problem(daemon.request("PUT", "/v1/sessions/a", data=b"[" * 60000), 400, "invalid_json")
        problem(daemon.put("a", colour="red"), 400, "invalid_option", "colour")
        problem(daemon.get("/v1/sessions/a"), 404, "session_not_found")


def test_errors_are_json_whatever_bytes_they_quote(blobs: Program) -> None:
    rng = random.Random(5)
    pieces = [b"\xff", b"\xc3", "é".encode(), "😀".encode(), b'"', b"\\", b"\x01", b"%s%n", b"a"]
    with serve(blobs, "--log-level", "debug") as daemon:
        for _ in range(60):
            raw = b"".join(rng.choices(pieces, k=rng.choice([2, 9, 400]))) + b"!"
            text, size = raw.decode("latin-1"), f"Content-Length: {len(raw)}"
            for request in (
                head("GET", f"/{text}"),
                head("GET", f"/v1/sessions/{quote(raw)}"),
                head("GET", "/v1/info", f"Origin: {text}"),
                head("POST", f"/v1/segment?{quote(raw)}=1"),
                head("POST", f"/v1/segment?classes={quote(raw)}"),
                head("POST", f"/v1/segment?mask={quote(raw)}"),
                head("PUT", "/v1/sessions/a", size) + raw,
            ):
                response = daemon.exchange(request)
                assert 400 <= response.status_code < 500
                problem(response, response.status_code, response.json()["code"])
        assert "\x01" not in daemon.log()


@pytest.mark.parametrize(
    "headers",
    [
        ["Transfer-Encoding: gzip"],
        ["Transfer-Encoding: chunked", "Content-Length: 5"],
        ["Content-Length: 0", "Content-Length: 5"],
        ["Content-Length : 5"],
        ["Transfer-Encoding:", " chunked"],
    ],
)
def test_an_ambiguous_body_ends_the_connection(blobs: Program, headers: list[str]) -> None:
    with serve(blobs) as daemon, daemon.connect(head("PUT", "/v1/sessions/a", *headers)) as peer:
        problem(read_reply(peer), 400, "invalid_framing")
        assert peer.recv(1) == b""


def test_foreign_hosts_and_origins_are_refused(blobs: Program) -> None:
    with serve(blobs, "--allow-host", "visd.test") as daemon:
        for host in ("localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:8080", "visd.test:443"):
            ok(daemon.request("GET", "/v1/info", headers={"Host": host}))
        for host in (
            *("other.test", "localhost.other.test", "127.0.0.1.other.test", "a.visd.test"),
            *("localhost:80@other.test", "192.0.2.1", "[::1", "[::1]x", ":80", "x" * 2000),
        ):
            response = daemon.request("PUT", "/v1/sessions/a", headers={"Host": host})
            problem(response, 403, "forbidden", "--allow-host")

        ok(daemon.request("GET", "/v1/info", headers={"Origin": daemon.url}))
        proxied = {"Host": "visd.test", "Origin": "https://visd.test"}
        ok(daemon.request("GET", "/v1/info", headers=proxied))
        for origin in ("http://other.test", "null", "http://127.0.0.1:1", daemon.url + "0", ""):
            response = daemon.request("PUT", "/v1/sessions/a", headers={"Origin": origin})
            problem(response, 403, "forbidden", "Origin")
        assert ok(daemon.get("/v1/sessions"))["sessions"] == []
