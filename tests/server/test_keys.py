"""The file of keys, their rotation, session tokens, and each key's limits."""

import http.client
import json
import random
import signal
from pathlib import Path

import pytest
from keyed import ANN, ANN_READS, BOB, LINES, make_token, serve_keyed, write_keys
from listening import listen
from serving import Daemon, Gate, draw, encode, ok, person, problem, serve, wait_for
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from conftest import Program
from mock_cameras import mjpeg, mock

NEW = "new/0123456789+abcdef=="


def reload(daemon: Daemon, folder: Path, lines: str) -> None:
    write_keys(folder, lines)
    logged = daemon.log()
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "keys" in daemon.log().removeprefix(logged))


def who(daemon: Daemon, key: str) -> tuple[str, bool]:
    about = ok(daemon.using(key).get("/v1/info"))["key"]
    return about["name"], about["read_only"]


def test_the_file_as_people_save_it(blobs: Program, tmp_path: Path) -> None:
    with serve_keyed(blobs, tmp_path) as daemon:
        for lines in (
            f"\ufeff# ours\r\n\r\n  bob\t{NEW}  Read-Only # for the wall\r\ndefault {BOB}",
            f'Name,Key,Access\r\n"bob","{NEW}","read-only"\r\n,,\r\ndefault,{BOB},\r\n',
            f"NAME;API key\rbob;{NEW};read-only\rdefault;{BOB}\r",
            f"bob:{NEW}:read-only\ndefault: {BOB}\n",
        ):
            reload(daemon, tmp_path, lines)
            assert (who(daemon, NEW), who(daemon, BOB)) == (("bob", True), ("default", False))
            reload(daemon, tmp_path, LINES)
        ok(daemon.request("GET", "/v1/info", headers={"Authorization": f"bearer  {ANN} "}))
        for header in (ANN, "Bearer", "Bearer ", f"Basic {ANN}", f"Bearer {ANN.upper()}"):
            response = daemon.request("GET", "/v1/info", headers={"Authorization": header})
            problem(response, 401, "unauthorized")
        problem(daemon.get("/v1/info", token=ANN), 401, "unauthorized", "header")
        assert "can read" not in daemon.log()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bob short", "16 to 256"),
        ("a-long-name-and-no-key ", "16 to 256"),
        ("bob max_sessions=100000", "16 to 256"),
        (f"{BOB} bob", "16 to 256"),
        (f"b/b {BOB}", "a name is"),
        (f"bob {BOB}é", "ASCII"),
        (f"bob {ANN}", "same key"),
        (f"bob {BOB} readonly", "read-only"),
        (f"bob {BOB} {NEW}", "followed only by"),
        (f"bob {BOB} max_sessions=0", "whole number"),
        (f"bob {BOB} max_sessions=1.000", "whole number"),
        (f"bob visd1~{BOB}", "session token"),
    ],
)
def test_a_wrong_line_is_named_and_never_quoted(
    blobs: Program, tmp_path: Path, line: str, cause: str
) -> None:
    path = write_keys(tmp_path, f"ann {ANN}\r\n\r\n{line}\r\n")
    refusal = blobs.run("serve", "--port", 0, "--api-keys", path, status=1)
    assert (f"{path}:3: " in refusal.stderr, refusal.stdout) == (True, "")
    assert cause in refusal.stderr
    assert "0123456789" not in refusal.stderr


def test_a_file_without_keys_never_means_open(blobs: Program, tmp_path: Path) -> None:
    path = tmp_path / "keys"
    for contents, cause in ((None, "No such"), (b"", "no key"), (LINES.encode("utf-16"), "UTF-16")):
        if contents is not None:
            path.write_bytes(contents)
        assert cause in blobs.run("serve", "--port", 0, "--api-keys", path, status=1).stderr
    with serve_keyed(blobs, tmp_path) as daemon:
        reload(daemon, tmp_path, "# nobody\n")
        for client in (daemon, daemon.using(ANN)):
            problem(client.get("/v1/info"), 401, "unauthorized")


def test_a_name_keeps_its_sessions_through_a_rotation(blobs: Program, tmp_path: Path) -> None:
    with serve_keyed(blobs, tmp_path, "--log-level", "debug") as daemon:
        old, new = daemon.using(ANN), daemon.using(NEW)
        old.create("a")
        old.track("a", person())
        old_token = make_token(old, "a")

        reload(daemon, tmp_path, f"ann {NEW}\nann oops\n")
        assert "keys:2" in daemon.log()
        problem(new.get("/v1/info"), 401, "unauthorized")

        reload(daemon, tmp_path, f"{LINES}ann {NEW}\n")
        new_token = make_token(new, "a")
        address = f"{daemon.url.replace('http', 'ws')}/v1/sessions/a/ws?token={old_token}"
        with listen(old) as lost, listen(new) as kept, connect(address, proxy=None) as socket:
            socket.send(person())
            assert json.loads(socket.recv())["frame"] == 1
            reload(daemon, tmp_path, f"ann {NEW}\n")
            with pytest.raises(ConnectionClosed):
                socket.recv()
            with pytest.raises(http.client.IncompleteRead):
                lost.reply.read()
            result = ok(daemon.send("a", person(), token=new_token))
            assert (result["frame"], result["started"]) == (2, [])
            assert [event["frame"] for event in kept.take(2)] == [1, 2]
        for client in (old, daemon.using(old_token)):
            problem(client.get("/v1/sessions/a"), 401, "unauthorized", "withdrawn")

        reload(daemon, tmp_path, f"ann {NEW} read-only\n")
        problem(daemon.get("/v1/sessions/a", token=new_token), 401, "unauthorized", "read-only")
        reload(daemon, tmp_path, f"bob {NEW}\n")
        problem(daemon.get("/v1/sessions/a", token=new_token), 401, "unauthorized")
    for secret in (ANN, NEW, old_token[-16:], new_token[-16:]):
        assert secret not in daemon.log()


def test_a_token_is_good_on_every_replica_until_it_expires(blobs: Program, tmp_path: Path) -> None:
    store = ("--state", tmp_path / "state")
    with serve_keyed(blobs, tmp_path, *store) as one, serve_keyed(blobs, tmp_path, *store) as two:
        one.using(ANN).create("a")
        ok(two.send("a", person(), token=make_token(one.using(ANN), "a")))
        reads = make_token(one.using(ANN_READS), "a", read_only=False)
        problem(two.send("a", person(), token=reads), 403, "read_only")

        brief = two.using(make_token(one.using(ANN), "a", ttl_s=2))
        with listen(brief, "a") as feed, pytest.raises(http.client.IncompleteRead):
            feed.reply.read()
        problem(brief.get("/v1/sessions/a"), 401, "token_expired")


def test_a_changed_token_is_refused(blobs: Program, tmp_path: Path) -> None:
    rng = random.Random(9)
    with serve_keyed(blobs, tmp_path) as daemon:
        ann = daemon.using(ANN)
        for wishes in ({"ttl_s": 0}, {"ttl_s": "1"}, {"read_only": 1}, {"size": 96}):
            response = ann.request("POST", "/v1/sessions/a/token", json=wishes)
            problem(response, 400, "invalid_option", *wishes)
        ann.create("a")
        token = make_token(ann, "a", read_only=True)
        changed = [token.replace("~r~", "~w~"), token.replace("~ann~", "~bob~"), token * 9]
        for place in range(len(token)):
            other = rng.choice([c for c in ("", "0", "~", "é", "00") if c != token[place]])
            changed.append(token[:place] + other + token[place + 1 :])
        for text in changed:
            problem(daemon.get("/v1/info", token=text), 401, "unauthorized")
        problem(daemon.get("/v1/info", token=[token, token]), 400, "invalid_parameter", "twice")


def test_a_token_made_without_keys_opens_nothing(blobs: Program, tmp_path: Path) -> None:
    store = ("--state", tmp_path / "state")
    with serve(blobs, *store) as daemon:
        daemon.create("a")
        token = make_token(daemon, "a")
        ok(daemon.send("a", person(), token=token))
    with serve_keyed(blobs, tmp_path, *store, lines=f"default {ANN}") as daemon:
        problem(daemon.get("/v1/sessions/a", token=token), 401, "unauthorized")
        assert ok(daemon.using(ANN).get("/v1/sessions/a"))["frames"] == 1


def test_one_key_s_limits_leave_the_others_alone(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    lines = f"ann {ANN} max_bytes=64KiB\nann {NEW} max_sessions=2 max_requests=3\nbob {BOB}\n"
    with serve_keyed(blobs, tmp_path, "--max-key-sessions", 1, lines=lines, env=gate.env) as daemon:
        ann, bob = daemon.using(ANN), daemon.using(BOB)
        for client, sessions in ((ann, "ab"), (bob, "a")):
            for session in sessions:
                client.create(session)
            problem(client.put("c"), 429, "key_limit", f"{len(sessions)} sessions")
            ok(client.put("a"))
        assert ann.delete("b").ok
        ann.create("c")

        large = encode(draw(width=256, height=256))
        small, raw = draw().tobytes(), {"pixels": "rgb24", "width": 128, "height": 96}
        problem(ann.segment(large), 413, "key_limit")
        ok(bob.segment(large))
        gate.close()
        waiting = ann.send_later("a", small, **raw)
        gate.wait_until_holding()
        problem(daemon.using(NEW).segment(small, **raw), 429, "key_limit", "bytes")
        gate.open()
        ok(waiting.result())
        ok(ann.segment(small, **raw))

        with listen(ann), listen(daemon.using(NEW)), listen(ann, "a"):
            problem(ann.get("/v1/sessions"), 429, "key_limit", "3 requests")
            ok(bob.get("/v1/sessions"))
        wait_for(lambda: ann.get("/v1/sessions").ok)


def test_a_camera_belongs_to_its_owner(blobs: Program, tmp_path: Path) -> None:
    def sessions(key: str) -> list[str]:
        return [one["id"] for one in ok(daemon.using(key).get("/v1/sessions"))["sessions"]]

    path = tmp_path / "cameras.json"
    with mock(mjpeg()) as camera:
        door = {"source": f"http://{camera.address}", "size": 96}
        path.write_text(json.dumps({"door": {**door, "owner": "ann"}, "yard": door}))
        with serve_keyed(blobs, tmp_path, "--cameras", path) as daemon:
            wait_for(lambda: daemon.using(ANN).get("/v1/sessions/door").json().get("frames"))
            assert (sessions(ANN), sessions(BOB)) == (["door"], [])
            assert 'no key is named "default"' in daemon.log()
            problem(daemon.using(BOB).put("door", **door), 403, "source_not_allowed")

            path.write_text(json.dumps({"door": {**door, "owner": "bob"}}))
            daemon.process.send_signal(signal.SIGHUP)
            wait_for(lambda: (sessions(ANN), sessions(BOB)) == ([], ["door"]))


def test_it_makes_a_key_and_shows_it_once(blobs: Program, tmp_path: Path) -> None:
    folder = tmp_path / "state"
    flags = ("--make-key", folder / "keys", "--state", folder)
    with serve(blobs, *flags) as daemon:
        assert daemon.process.stdout
        key = daemon.process.stdout.readline().split()[-1]
        problem(daemon.put("a"), 401, "unauthorized")
        daemon.using(key).create("a")
        ok(daemon.using(key).request("GET", "/v1/info", headers={"Host": "visd.test"}))
        assert len(list(folder.iterdir())) > 1
        assert [p for p in (folder, *folder.iterdir()) if p.stat().st_mode & 0o077] == []
    assert key not in daemon.log()
    with serve(blobs, *flags, "--allow-host", "one.test") as daemon:
        ok(daemon.using(key).get("/v1/sessions/a"))
        problem(daemon.request("GET", "/healthz", headers={"Host": "two.test"}), 403, "forbidden")
        daemon.process.terminate()
        assert daemon.process.stdout
        assert daemon.process.stdout.read() == ""
    with serve_keyed(blobs, tmp_path, *flags) as daemon:
        problem(daemon.using(key).get("/v1/info"), 401, "unauthorized")
