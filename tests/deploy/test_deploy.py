"""What is in deploy/: nginx for real, and the rest against the program's own names."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

from keyed import ANN, make_token, write_keys
from listening import listen
from proxying import proxy
from serving import Gate, draw, ids, ok, person, problem, serve
from websockets.sync.client import connect

import clips
from conftest import ROOT, Program

DEPLOY = ROOT / "deploy"


def test_every_kind_of_request_passes_through_nginx(blobs: Program, tmp_path: Path) -> None:
    flags = ("--api-keys", write_keys(tmp_path), "--log-requests", "failed")
    with serve(blobs, *flags) as daemon, proxy([daemon.url]) as front:
        refused = front.put("a")
        problem(refused, 401, "unauthorized")
        assert refused.headers["X-Request-Id"] in daemon.log()
        ann = front.using(ANN)
        own_page = {"Origin": front.url}
        ok(ann.request("PUT", "/v1/sessions/a", json={"size": 96}, headers=own_page), 201)
        token = make_token(ann, "a")
        address = f"{front.url.replace('http', 'ws')}/v1/sessions/a/ws?token={token}"
        with listen(ann, "a", types="frame") as feed, connect(address, proxy=None) as socket:
            socket.send(person())
            assert ids(json.loads(socket.recv())) == ids(feed.take(1)[0]) == [1]
        large = draw(width=640, height=640).tobytes()  # over nginx's own limit
        ann.track("a", large, frame=5, pixels="rgb24", width=640, height=640)
        clips.encode(tmp_path / "clip.mkv", [draw()] * 2)
        video = (tmp_path / "clip.mkv").read_bytes()
        lines = ann.request("POST", "/v1/sessions/a/video", data=iter([video])).text.splitlines()
        assert json.loads(lines[-1])["done"]
        assert front.get("/metrics").status_code == 404

        daemon.process.terminate()
        daemon.process.wait()
        for numbering in ({}, {"frame": 99}):
            gone = front.send("a", person(), token=token, **numbering)
            assert (gone.status_code, gone.json()["code"]) == (503, "unavailable")
            assert gone.headers["Retry-After"] == "1"
        assert token[-16:] not in front.log()
        assert json.loads(front.log().splitlines()[-1])["status"] == 503


def test_nginx_hands_a_numbered_frame_to_another_replica(blobs: Program, tmp_path: Path) -> None:
    store, gate = ("--state", tmp_path / "state"), Gate(tmp_path)
    with ExitStack() as stack:
        doomed = stack.enter_context(serve(blobs, *store, env=gate.env, status=-signal.SIGKILL))
        other = stack.enter_context(serve(blobs, *store))
        front = stack.enter_context(proxy([doomed.url, other.url]))
        for session in map(str, range(100)):  # until one hashes to the doomed replica
            front.create(session)
            front.track(session, person(), frame=0)
            if 'outcome="tracked"} 1' in doomed.get("/metrics").text:
                break
        gate.close()
        cut_off = front.send_later(session, person(18), frame=1)
        gate.wait_until_holding()
        doomed.process.kill()
        result = ok(cut_off.result())
        assert (result["frame"], ids(result), result["started"]) == (1, [1], [])


def test_the_files_set_only_real_flags(visd: Program) -> None:
    flags = re.findall(r"^  --([a-z-]+)", visd.run("serve", "--help").stdout, re.MULTILINE)
    known = {"VISD_" + flag.upper().replace("-", "_") for flag in flags}
    for path in (ROOT / "Dockerfile", *DEPLOY.rglob("*.yaml"), DEPLOY / "visd.service"):
        assert set(re.findall(r"(?<!{)\bVISD_\w+", path.read_text())) <= known, path


def test_the_images_get_all_that_their_build_reads(tmp_path: Path) -> None:
    for pattern in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        for path in ROOT.glob(pattern):
            copy = tmp_path / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)

    def plan(target: str) -> str:
        command = ["make", "--dry-run", "HAS_CUDA=", target]
        bare = {"PATH": os.defpath}
        return subprocess.check_output(command, cwd=tmp_path, env=bare, text=True)

    assert "scripts/install-cuda" not in plan("install")  # that stage has no Python
    assert "scripts/install-cuda" in plan("build/libvisd-cuda.so")
    for source in tmp_path.rglob("*.[ch]*"):
        for name in re.findall(r'(?:#include |\.incbin \\)"([\w/.-]+\.\w+)', source.read_text()):
            assert (tmp_path / name).exists(), source


def test_valkey_has_room_beside_the_kept_answers() -> None:
    source = (ROOT / "sessions/service.c").read_text()
    kept = 1 << int(re.findall(r"MAX_STORED_REPLY_BYTES = \(size_t\)1 << (\d+)", source)[0])
    manifest = (DEPLOY / "kubernetes/base/valkey.yaml").read_text()
    assert int(re.findall(r"--maxmemory\s+- (\d+)gb", manifest)[0]) << 30 > kept


def test_the_dashboard_and_the_autoscaler_ask_for_real_metrics(
    blobs: Program, tmp_path: Path
) -> None:
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "1m") for p in panels for t in p["targets"]]
    adapter = (DEPLOY / "kubernetes/prometheus-adapter.yaml").read_text()
    template = adapter.split("metricsQuery: >-")[1]
    queries.append(template.replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'a="b"'))
    rules = tmp_path / "rules.json"
    records = [{"record": f"query:{i}", "expr": query} for i, query in enumerate(queries)]
    rules.write_text(json.dumps({"groups": [{"name": "all", "rules": records}]}))
    subprocess.run(["promtool", "check", "rules", rules], check=True)

    with serve(blobs) as daemon:
        served = set(re.findall(r"^\w+", daemon.get("/metrics").text, re.MULTILINE))
    assert set(re.findall(r"\b(?:visd|process)_\w+", " ".join(queries))) <= served
    scaled_by = re.findall(r"name: {as: (\w+)}", adapter)[0]
    assert f"{{name: {scaled_by}}}" in (DEPLOY / "kubernetes/base/scaling.yaml").read_text()
