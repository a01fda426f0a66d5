"""--cameras, and reading it again."""

import json
import signal
from pathlib import Path

import pytest
from serving import Daemon, Json, ok, problem, serve, wait_for

from conftest import Program
from mock_cameras import PASSWORD, mjpeg, mock


def reload(daemon: Daemon, expected: str) -> None:
    before = daemon.log().count(expected)
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: daemon.log().count(expected) > before)


def test_a_reload_changes_only_what_has_changed(blobs: Program, tmp_path: Path) -> None:
    path = tmp_path / "cameras.json"
    with mock(mjpeg()) as camera:

        def entry(name: str, **options: object) -> Json:
            return {"source": f"http://me:${{SECRET}}@{camera.address}/{name}", **options}

        def options(name: str) -> Json:
            found: Json = daemon.get(f"/v1/sessions/{name}").json().get("options", {})
            return found

        def paths() -> list[str]:
            return sorted(request.split()[1] for request in camera.requests)

        first = {"door": entry("door", size=96), "gate": entry("gate"), "yard": entry("yard")}
        path.write_text(json.dumps(first), "utf-8-sig")
        with serve(
            blobs, "--cameras", path, "--max-cameras", 3, env={"SECRET": PASSWORD}
        ) as daemon:
            wait_for(lambda: paths() == ["/door", "/gate", "/yard"])
            assert options("door")["source"] == f"http://me:***@{camera.address}/door"
            ok(daemon.put("door", classes=["person"]))
            borrowed = f"http://me:{PASSWORD}@{camera.address}/door"
            problem(daemon.put("other", source=borrowed), 403, "source_not_allowed")

            path.write_text(json.dumps({"new": entry("new"), "door": entry("x", size=1)}, indent=1))
            reload(daemon, f"{path}:7: door: size must be")
            path.write_text(json.dumps({**first, "new": entry("new")}))
            reload(daemon, "4 cameras, and --max-cameras is 3")
            path.unlink()
            reload(daemon, "the cameras stay as they were")
            assert (options("new"), options("door")["size"]) == ({}, 96)

            second = {"door": entry("door", max_fps=2), "gate": entry("gate2"), "new": entry("new")}
            path.write_text(json.dumps(second))
            reload(daemon, f"cameras in {path}: 3")
            wait_for(lambda: paths() == ["/door", "/gate", "/gate2", "/new", "/yard"])
            wait_for(lambda: not options("yard") and options("door")["max_fps"] == 2)
            assert (options("door")["size"], options("door")["classes"]) == (480, ["person"])
            assert PASSWORD not in daemon.log()


GOOD = '"a": {"classes": ["person"],\n "source": "rtsp://127.0.0.1/\\"{[:"},\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{{{GOOD}"b": {{"source" "rtsp://:{PASSWORD}@c"}}}}', ":3:"),
        (f'{{{GOOD}\n"a": {{}}}}', ":4:3: not JSON in UTF-8: duplicate"),
        (f'{{{GOOD}"b": {{"size": 64,\n"sorce": 1}}}}', ':4: b: unknown option "sorce"'),
        (f'{{{GOOD}"b": {{\n"size": 64}}}}', ':3: b: a camera is an object of options with a "so'),
        (f'{{{GOOD}"b/c": {{}}}}', ":3: a session id is"),
        ('{"b": {\r\n"source": "${UNSET}"}}', ":2: b: the variable UNSET is not set"),
        ('{"b": {\n"classes": ["${A"]}}', ":2: b: ${ must be followed"),
        (f'{{"b": {{"source": "rtsp://me:{PASSWORD}/@c"}}}}', ":1: b: source: the URL has an @"),
        ("{\0}\0", ": not plain text"),
        ("[]", ":1: it must be an object"),
        ("", ":1:0: not JSON"),
    ],
)
def test_a_wrong_file_names_its_line(
    blobs: Program, tmp_path: Path, text: str, message: str
) -> None:
    path = tmp_path / "cameras.json"
    path.write_text(text)
    log = blobs.run("serve", "--port", 0, "--state", "memory", "--cameras", path, status=1).stderr
    assert f"{path}{message}" in log
    assert PASSWORD not in log
