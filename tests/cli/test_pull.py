"""`visd pull` against a mock hub, and once against the real one."""

import hashlib
import os
import pty
import socket
import ssl
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from mock_hub import COMMIT, FILES, HASHES, WEIGHTS, Hub, serve

from conftest import Program

MODEL = "acme/tiny"
ENTRY = "models--acme--tiny"
SECRET = "hf_notARealToken"


@pytest.fixture
def hub() -> Iterator[Hub]:
    hub = Hub()
    hub.flowing.set()
    with serve(hub) as port, serve(hub) as cdn_port:
        hub.url, hub.cdn_url = f"http://127.0.0.1:{port}", f"http://localhost:{cdn_port}"
        yield hub


@pytest.fixture
def cache(tmp_path: Path) -> Path:
    return tmp_path / "hub"


@pytest.fixture
def online(visd: Program, hub: Hub, cache: Path) -> Program:
    settings = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "HF_HOME": str(cache.parent)}
    return Program(visd.path, {**visd.env, **settings})


def pull(program: Program, model: str = MODEL, **env: str) -> Path:
    folder = Path(program.run("pull", model, env=env).stdout.rstrip("\n"))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == FILES
    return folder


def refusal(program: Program, model: str = MODEL, **env: str) -> str:
    return program.run("pull", model, env=env, status=1).stderr


def leave_draft(cache: Path, contents: bytes) -> None:
    blobs = cache / ENTRY / "blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{HASHES['model.safetensors']}.incomplete").write_bytes(contents)


def download_in_python(program: Program, **env: str) -> list[Path]:
    script = f"""from huggingface_hub import hf_hub_download
for name in {list(FILES)}: print(hf_hub_download("{MODEL}", name))"""
    env = {**program.env, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1", **env}
    paths = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    return [Path(line) for line in paths.splitlines()]


def test_huggingface_hub_finds_what_visd_pulled(online: Program, cache: Path) -> None:
    folder = pull(online)
    assert folder == cache / ENTRY / "snapshots" / COMMIT
    assert {path.name for path in (cache / ENTRY / "blobs").iterdir()} == set(HASHES.values())
    assert download_in_python(online, HF_HUB_OFFLINE="1") == [folder / name for name in FILES]


def test_visd_finds_what_huggingface_hub_pulled(online: Program) -> None:
    config, _ = download_in_python(online)
    assert pull(online, HF_HUB_OFFLINE="1") == config.parent


@pytest.mark.parametrize("revision", ["", "@v1.0", "@refs/pr/3", f"@{COMMIT}"])
def test_a_cached_model_needs_no_network(online: Program, hub: Hub, revision: str) -> None:
    folder = pull(online, MODEL + revision)
    asked = (revision[1:] or "main").replace("/", "%2F")
    assert hub.requests[0].path == f"/{MODEL}/resolve/{asked}/config.json"
    hub.requests.clear()
    assert pull(online, MODEL + revision) == folder
    assert hub.requests == []


@pytest.mark.parametrize(
    ("env", "place"),
    [
        ({"HF_HOME": ""}, ".cache/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"HF_HOME": "~/a b", "XDG_CACHE_HOME": "~/x"}, "a b/hub"),
        ({"HF_HUB_CACHE": "~/models", "HUGGINGFACE_HUB_CACHE": "~/old"}, "models"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
    ],
)
def test_variables_place_the_cache(online: Program, env: dict[str, str], place: str) -> None:
    assert pull(online, **env) == Path(online.env["HOME"], place, ENTRY, "snapshots", COMMIT)


def test_a_deleted_blob_is_fetched_again(online: Program) -> None:
    (pull(online) / "model.safetensors").resolve().unlink()
    pull(online)


def test_a_broken_download_resumes(online: Program, hub: Hub) -> None:
    hub.cuts = [1000, 2000, 0, 500]
    assert "model.safetensors" in refusal(online)
    pull(online)
    assert hub.downloads() == [None, "bytes=1000-", "bytes=3000-", "bytes=3000-", "bytes=3500-"]


@pytest.mark.parametrize(
    ("draft", "ranges", "requests"),
    [(WEIGHTS, True, 1), (b"wrong", True, 2), (WEIGHTS + b"!", True, 2), (WEIGHTS[:9], False, 2)],
    ids=["whole", "damaged", "too long", "server cannot resume"],
)
def test_any_leftover_ends_in_a_sound_file(
    online: Program, hub: Hub, cache: Path, draft: bytes, ranges: bool, requests: int
) -> None:
    leave_draft(cache, draft)
    hub.ranges = ranges
    pull(online)
    assert len(hub.downloads()) == requests


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_not_kept(online: Program, hub: Hub, cache: Path, name: str) -> None:
    hub.files[name] = FILES[name][:-1] + b"?"
    assert f"{name}: the download is damaged" in refusal(online)
    assert not list(cache.glob(f"{ENTRY}/blobs/{HASHES[name]}*"))
    hub.files[name] = FILES[name]
    pull(online)


def test_the_default_model_is_pinned(online: Program, hub: Hub) -> None:
    assert "not 830f5e2eeaada8c8" in refusal(online, "detr-r50")
    assert "/resolve/1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b/" in hub.requests[0].path
    assert hub.downloads() == []


def test_two_pulls_share_one_download(online: Program, hub: Hub) -> None:
    def read_until(process: "subprocess.Popen[str]", words: str) -> None:
        assert process.stderr
        assert any(words in line for line in process.stderr)

    hub.flowing.clear()
    with online.start("pull", MODEL) as first:
        read_until(first, "downloading model.safetensors")
        with online.start("pull", MODEL) as second:
            read_until(second, "waiting for another process")
            hub.flowing.set()
            assert first.communicate()[0] == second.communicate()[0] == f"{pull(online)}\n"
    assert hub.downloads() == [None]


def test_the_token_goes_to_the_hub_alone(online: Program, hub: Hub) -> None:
    hub.token = SECRET
    assert "HF_TOKEN" in refusal(online)
    shown = online.run("pull", MODEL, "--log-level=debug", env={"HF_TOKEN": SECRET + "\r\n"})
    assert SECRET not in shown.stdout + shown.stderr
    to_cdn = [request for request in hub.requests if request.path.startswith("/cdn/")]
    assert [SECRET in str(request) for request in to_cdn] == [False]


def test_an_endpoint_without_a_scheme_is_https(online: Program, hub: Hub) -> None:
    refusal(online, HF_ENDPOINT=hub.url.removeprefix("http://"), HF_TOKEN=SECRET)
    assert hub.requests == []


def test_a_redirect_stays_with_http(online: Program, hub: Hub) -> None:
    hub.cdn_url = hub.cdn_url.replace("http", "ftp")
    assert 'Protocol "ftp"' in refusal(online)


def test_a_token_cannot_add_a_header(online: Program, hub: Hub) -> None:
    message = refusal(online, HF_TOKEN=f"{SECRET}\r\nX-Other: 1")
    assert "HF_TOKEN" in message
    assert SECRET not in message
    assert hub.requests == []


def test_a_proxy_is_used(online: Program, hub: Hub) -> None:
    pull(online, HF_ENDPOINT=hub.cdn_url + "/", http_proxy=hub.url)
    assert hub.requests[0].path == f"{hub.cdn_url}/{MODEL}/resolve/main/config.json"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority(online: Program, hub: Hub, tmp_path: Path, variable: str) -> None:
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=localhost"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serve(hub, tls) as port:
        env = {"HF_ENDPOINT": f"https://localhost:{port}"}
        env |= {"SSL_CERT_FILE": "", "CURL_CA_BUNDLE": "", "REQUESTS_CA_BUNDLE": ""}
        assert "certificate" in refusal(online, **env)
        pull(online, **env | {variable: str(tmp_path / "cert")})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("acme/absent", "the hub has no such model"),
        ("acme/tiny@absent", "the hub has no such model"),
        ("detr-r5", "is not detr-r50, a folder, or a hub id"),
        ("./acme/tiny", "is not detr-r50, a folder, or a hub id"),
        ("acme/..", "is not detr-r50, a folder, or a hub id"),
        ("acme/tiny@../../x", "is not a hub id and a revision"),
        ("acme/tiny@", "is not a hub id and a revision"),
        (__file__, "is a file; name the folder"),
    ],
)
def test_a_bad_model_is_named(online: Program, cache: Path, model: str, message: str) -> None:
    assert message in refusal(online, model)
    assert not cache.exists()


def test_a_hub_out_of_reach_is_named(online: Program, hub: Hub, cache: Path) -> None:
    assert "HF_HUB_OFFLINE is set" in refusal(online, HF_HUB_OFFLINE="true")
    assert hub.requests == []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        message = refusal(
            online, HF_ENDPOINT=f"http://me:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}"
        )
    assert "Failed to connect" in message
    assert SECRET not in message
    hub.failure = 429
    assert "limiting requests (429); try again" in refusal(online)
    hub.failure = 0
    hub.hashes["config.json"] = "../../elsewhere"
    assert "check HF_ENDPOINT" in refusal(online)
    assert not cache.exists()


def test_progress_shows_only_on_a_terminal(online: Program, tmp_path: Path) -> None:
    assert "\r" not in online.run("pull", MODEL, env={"HF_HOME": str(tmp_path / "other")}).stderr
    screen, terminal = pty.openpty()
    online.run("pull", MODEL, stderr=terminal)
    assert b"\rmodel.safetensors " in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


def test_the_real_weights(model_folder: Path) -> None:
    with (model_folder / "model.safetensors").open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()
    assert digest == "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
