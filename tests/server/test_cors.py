"""What pages from other origins are granted."""

from pathlib import Path

import pytest
import requests
from keyed import ANN, serve_keyed
from serving import Daemon, head, ok, person, problem, read_reply, serve

from conftest import Program

SITE, OTHER = "https://site.test", "https://other.test"


def preflight(daemon: Daemon, origin: str) -> requests.Response:
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    return daemon.request("OPTIONS", "/v1/sessions/a/frames?frame=3", headers=headers)


def granted(response: requests.Response, origin: str = SITE) -> requests.Response:
    assert response.headers["Access-Control-Allow-Origin"] == origin
    assert response.headers["Vary"] == "Origin"
    assert "Access-Control-Allow-Credentials" not in response.headers
    exposed = response.headers["Access-Control-Expose-Headers"].split(", ")
    unlisted = {"Content-Type", "Content-Length", "Date", "Connection", "Vary", *exposed}
    assert all(name in unlisted or name.startswith("Access-Control") for name in response.headers)
    return response


def test_a_listed_origin_can_read_results_and_errors(blobs: Program) -> None:
    flags = ("--max-image-bytes", 4096, "--max-waiting", 1, "--after-timeout-s", 3600)
    env = {"VISD_CORS_ORIGIN": f"http://localhost:5173 {SITE}"}
    with serve(blobs, *flags, env=env) as daemon:
        response = granted(preflight(daemon, SITE))
        assert response.status_code == 204
        assert "POST" in response.headers["Access-Control-Allow-Methods"].split(", ")
        assert response.headers["Access-Control-Allow-Headers"] == "authorization,content-type"

        def ask(method: str, path: str, body: bytes = b"") -> requests.Response:
            return granted(daemon.request(method, path, data=body, headers={"Origin": SITE}))

        ok(ask("PUT", "/v1/sessions/a"), 201)
        ok(ask("POST", "/v1/sessions/a/frames", person()))
        problem(ask("POST", "/v1/sessions/a/frames", bytes(5000)), 413, "too_large")
        problem(ask("GET", "/nothing"), 404, "route_not_found")
        problem(ask("OPTIONS", "/v1/segment"), 405, "method_not_allowed")
        with daemon.queue("a", person(), "frame=5&after=4"):
            problem(ask("POST", "/v1/sessions/a/frames?after=5", person()), 429, "queue_full")
        early = (f"Origin: {SITE}", "Expect: 100-continue", "Content-Length: 5000")
        with daemon.connect(head("POST", "/v1/segment", *early)) as connection:
            problem(granted(read_reply(connection)), 413, "too_large")


def test_a_preflight_needs_no_key_and_a_key_admits_no_origin(
    blobs: Program, tmp_path: Path
) -> None:
    with serve_keyed(blobs, tmp_path, "--cors-origin", SITE) as daemon:
        assert granted(preflight(daemon, SITE)).status_code == 204
        headers = {"Origin": SITE, "Content-Type": "image/jpeg"}
        refused = daemon.request("POST", "/v1/segment", data=bytes(4 << 20), headers=headers)
        problem(granted(refused), 401, "unauthorized")
        ann = daemon.using(ANN)
        ok(granted(ann.request("POST", "/v1/segment", data=person(), headers=headers)))
        foreign = ann.request("POST", "/v1/segment", data=person(), headers={"Origin": OTHER})
        for response in (foreign, preflight(daemon, OTHER)):
            problem(response, 403, "forbidden", "--cors-origin")
            assert not any(name.startswith("Access-Control") for name in response.headers)


def test_other_origins_get_no_grant(blobs: Program) -> None:
    with serve(blobs, "--cors-origin", SITE) as daemon:
        for origin in (OTHER, "null", SITE + ".other.test", SITE + ":8443", "http://site.test"):
            put = daemon.request("PUT", "/v1/sessions/a", headers={"Origin": origin})
            for response in (preflight(daemon, origin), put):
                problem(response, 403, "forbidden", "--cors-origin")
                assert not any(name.startswith("Access-Control") for name in response.headers)
        rebound = {"Origin": SITE, "Host": "site.test"}
        problem(daemon.request("GET", "/v1/info", headers=rebound), 403, "forbidden", "Host")
        assert ok(daemon.get("/v1/sessions"))["sessions"] == []


def test_a_star_admits_every_origin_and_warns(blobs: Program) -> None:
    with serve(blobs, "--cors-origin", "*") as daemon:
        assert granted(preflight(daemon, OTHER), OTHER).status_code == 204
        assert "any page" in daemon.log()


@pytest.mark.parametrize(
    "origin", ["site.test", SITE + "/", SITE + ":443", "https://*.site.test", f"{SITE},{OTHER}"]
)
def test_an_origin_that_could_never_match_is_a_wrong_call(blobs: Program, origin: str) -> None:
    assert origin in blobs.run("serve", "--port", 0, "--cors-origin", origin, status=2).stderr
