"""The console and visd.js in Chromium, whose camera shows a person who paces past a parked car."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pycocotools.mask
import pytest
from keyed import ANN, make_token, serve_keyed
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright
from serving import PATIENCE_S, Daemon, encode, ok, problem, serve, wait_for

import clips
from clips import CAR, PERSON, picture
from conftest import ROOT, Program

pytestmark = pytest.mark.xdist_group("browser")  # one worker, and so one launch

MARKUP = "<img src=x onerror=alert(1)> '$(id)'"
PARKED = (CAR, (80, 8, 32, 16))
VECTORS = [
    ([2, 3], "6", [6]),
    ([2, 3], "06", [0, 6]),
    ([2, 3], "0110000", [0, 1, 1, 1, 1, 1, 1]),
    ([3, 5], "519", [5, 1, 9]),
    ([50, 1], r"\16", [44, 6]),
    ([5, 4], "041O1O1O1", [0, 4, 1, 3, 2, 2, 3, 1, 4]),
    ([1080, 1920], r"XeY3\9\h0000`Ulk1", [108200, 300, 780, 300, 780, 300, 1962940]),
    ([1080, 1920], "PPYo1", [2073600]),
]


def walk(frames: range) -> list[clips.Pixels]:
    return [picture((PERSON, clips.walker_box(frame)), PARKED) for frame in frames]


@pytest.fixture(scope="module")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    film = tmp_path_factory.mktemp("camera") / "pacing.y4m"
    pacing = walk(range(40)) + walk(range(39, -1, -1))
    clips.encode(film, pacing, "-c:v", "wrapped_avframe", "-pix_fmt", "yuv420p", fps=15)
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={film}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A page that fails the test if it throws or breaks its content security policy."""
    permissions = ["camera", "clipboard-read", "clipboard-write"]
    with browser.new_context(permissions=permissions) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page = context.new_page()
        errors: list[str] = []
        page.on("pageerror", lambda error: errors.append(str(error.stack)))
        page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
        yield page
        assert [
            e for e in errors if not e.startswith(("Failed to load resource", "WebSocket"))
        ] == []


@pytest.fixture
def daemon(blobs: Program) -> Iterator[Daemon]:
    with serve(blobs) as daemon:
        yield daemon


def call(page: Page, function: str, argument: object = None) -> Any:
    """Runs a JavaScript function of the module visd.js and the argument."""
    return page.evaluate(f"async x => ({function})(await import('./visd.js'), x)", argument)


def rows(page: Page) -> Locator:
    return page.locator("#timeline .clipped")


def pixel(page: Page, x: int, y: int) -> list[int]:
    """The colour on the stage at a pixel of the clips' frame."""
    read = """(canvas, [x, y]) => [...canvas.getContext("2d")
        .getImageData(x * canvas.width, y * canvas.height, 1, 1).data.slice(0, 3)]"""
    return list(page.locator("#canvas").evaluate(read, [x / clips.WIDTH, y / clips.HEIGHT]))


def tinted(colour: tuple[int, int, int], tint: int) -> Any:
    return np.array(colour) * (1 - 97 / 255) + np.array(list(tint.to_bytes(3))) * 97 / 255


def point_at(page: Page, x: float, y: float) -> None:
    box = page.locator("#shapes").bounding_box()
    assert box
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])


def download(page: Page) -> list[clips.Result]:
    with page.expect_download() as started:
        page.click("#download")
    return clips.parse_lines(started.value.path().read_text())


def sessions(daemon: Daemon) -> list[str]:
    return [session["id"] for session in ok(daemon.get("/v1/sessions"))["sessions"]]


def test_every_file_is_embedded_under_the_policy(blobs: Program) -> None:
    folder = ROOT / "server/web"
    with serve(blobs) as daemon:
        for path in folder.rglob("*.*"):
            reply = daemon.get(f"/{path.relative_to(folder)}".removesuffix("index.html"))
            assert reply.content == path.read_bytes()
            assert reply.headers["Content-Security-Policy"].startswith("default-src 'self';")
        problem(daemon.get("/console/nothing.js"), 404, "route_not_found", "nothing.js")


def test_the_client_reads_masks_as_pycocotools_does(page: Page, daemon: Daemon) -> None:
    page.goto(daemon.url)
    for size, counts, runs in VECTORS:
        mask = {"size": size, "counts": counts}
        assert call(page, "(visd, mask) => visd.decodeRuns(mask)", mask) == runs
    for counts in ("", "5", "7", "6P", "7O", "6 "):
        attempt = "(visd, mask) => { try { visd.decodeRuns(mask) } catch (e) { return e.name } }"
        assert call(page, attempt, {"size": [2, 3], "counts": counts}) == "RangeError"

    # Noise has holes, islands and corners that touch. A small loop is not smoothed, so is exact.
    random = np.random.default_rng(1)
    inspect = """(visd, instance) => {
        const [height, width] = instance.mask.size, path = visd.outline(instance);
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        const inside = (_, i) =>
            +context.isPointInPath(path, i % width + 0.5, Math.floor(i / width) + 0.5, "evenodd");
        return [[...visd.decodeMask(instance.mask)], Array.from({length: height * width}, inside)];
    }"""
    for height, width in [(1, 1), (1, 6), (6, 1), *[(3, 3)] * 12, (40, 57)]:
        bits = np.asfortranarray(random.random((height, width)) < 0.7, np.uint8)
        coded = pycocotools.mask.encode(bits)
        mask = {"size": coded["size"], "counts": coded["counts"].decode()}
        box = pycocotools.mask.toBbox(coded).tolist()
        decoded, outlined = call(page, inspect, {"mask": mask, "box": box})
        assert decoded == bits.ravel().tolist()
        assert outlined == decoded or bits.size > 9


def test_the_client_has_the_overlays_colours(page: Page, daemon: Daemon) -> None:
    palette = re.search(
        r"palette\[\] = {(.*?)}", (ROOT / "proto/overlay_label.c").read_text(), re.S
    )
    assert palette
    colours = [f"#{digits}" for digits in re.findall(r"0x(\w{6})", palette[1])] * 2
    page.goto(daemon.url)
    ids = list(range(1, len(colours) + 1))
    assert call(page, "(visd, ids) => ids.map((id) => visd.colorOf(id))", ids) == colours


def test_an_image(page: Page, daemon: Daemon, tmp_path: Path) -> None:
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(daemon.url)
    damaged = page.evaluate_handle("""() => {
        const dragged = new DataTransfer();
        dragged.items.add(new File(["not a picture"], "damaged.png", {type: "image/png"}));
        return dragged;
    }""")
    page.dispatch_event("#welcome", "drop", {"dataTransfer": damaged})
    expect(page.get_by_role("alert")).to_contain_text("JPEG")
    expect(page.locator("#welcome")).to_be_visible()

    photo = tmp_path / f"{MARKUP}.png"
    photo.write_bytes(encode(picture((PERSON, (8, 40, 40, 48)))))
    page.set_input_files("#file", photo)
    expect(rows(page)).to_have_text(["person 1"])
    expect(page.get_by_role("heading", level=1)).to_have_text(photo.name)
    assert clips.is_near(pixel(page, 28, 64), tinted(PERSON, 0x22D3EE), 2)
    assert pixel(page, 100, 64) == [64, 64, 64]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("#timeline img")).not_to_have_js_property("naturalWidth", 0)

    classes = page.get_by_role("combobox", name="Classes")
    classes.fill("persn")
    classes.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text('"persn"')
    expect(rows(page)).to_have_text(["person 1"])
    classes.fill("dog, car")
    classes.press("Enter")
    expect(page.locator("#state")).to_have_text("Nothing found")

    page.get_by_role("button", name="Copy curl").click()
    wait_for(lambda: page.evaluate("navigator.clipboard.readText()"))
    script = page.evaluate("navigator.clipboard.readText()")
    output = subprocess.check_output(["/bin/sh", "-ec", script], cwd=tmp_path, env={}, text=True)
    session, result = clips.parse_lines(output)
    assert (sorted(session["options"]["classes"]), result["width"]) == (["car", "dog"], 128)

    page.get_by_role("button", name="Close").click()
    wait_for(lambda: sessions(daemon) == ["demo"])


def test_a_video(page: Page, daemon: Daemon, tmp_path: Path) -> None:
    page.goto(daemon.url)
    video = clips.encode(tmp_path / "walk.mp4", walk(range(0, 40, 2)), *clips.H264, fps=30)
    page.set_input_files("#file", video)
    expect(page.locator("#state")).to_have_text("Done: 20 frames")
    expect(page.locator("#clock")).to_have_text("0:00.6 / 0:00.6")
    results = download(page)
    assert [result["frame"] for result in results] == list(range(20))

    # The picture and the mask move together.
    walker = next(i["track_id"] for i in results[0]["instances"] if i["label"] == "person")
    tint = tinted(PERSON, [0x22D3EE, 0xFF5C8A][walker - 1])

    def is_walker_at(box: list[int]) -> bool:
        left, right = box[0], box[0] + box[2]
        seen = [pixel(page, x, 60) for x in (left - 2, left + 2, right - 2, right + 2)]
        return clips.is_near(seen, [[64] * 3, tint, tint, [64] * 3], 30)

    for frame in (7, 0, 14):
        page.get_by_label("Frame", exact=True).fill(str(frame))
        wait_for(partial(is_walker_at, clips.walker_box(2 * frame)))

    # A line from top to bottom, by keyboard alone. The video runs again to count it.
    page.locator("#canvas").click(force=True)
    for key in ["l", *["ArrowUp"] * 10, "Space", *["ArrowDown"] * 20, "Space"]:
        page.keyboard.press(key)
    expect(page.locator("#counters li")).to_have_text(["0 in · 1 out"])
    expect(page.locator("#activity")).to_have_text(f"person {walker} crossed line 1, going out")
    expect(page.locator("#curl")).to_contain_text('"points":[[0.5,0],[0.5,1]]')
    script = page.locator("#curl").text_content()
    assert script and "-T walk.mp4" in script
    output = subprocess.check_output(["/bin/sh", "-ec", script], cwd=tmp_path, env={}, text=True)
    assert clips.parse_lines(output)[-1] == {"done": True, "frames": 20}

    # One that the browser cannot play, and that breaks off.
    whole = clips.encode(tmp_path / "whole.avi", walk(range(40)), "-c:v", "mjpeg").read_bytes()
    (tmp_path / "cut.avi").write_bytes(whole[: len(whole) * 2 // 3])
    page.set_input_files("#file", tmp_path / "cut.avi")
    expect(page.locator("#state")).to_have_text("Stopped")
    expect(page.get_by_role("alert")).to_be_visible()
    assert 10 < len(download(page)) < 40


def test_the_camera(page: Page, blobs: Program) -> None:
    with serve(blobs) as daemon:
        page.goto(daemon.url)
        page.keyboard.press("c")
        expect(page.locator("#state")).to_have_text("Live")
        expect(page.locator("#in-view")).to_have_text("2")
        expect(page.locator("#rate")).to_have_text(re.compile(r"^\d+\.\d$"))
        expect(page.locator("#latency")).to_have_text(re.compile(r"^\d+ ms$"))

        page.get_by_role("button", name="Draw a zone").click()
        for x, y in [(0.5, 0.1), (0.95, 0.1), (0.95, 0.5), (0.5, 0.5), (0.5, 0.1)]:
            point_at(page, x, y)
            page.mouse.down()
            page.mouse.up()
        expect(page.locator("#counters li")).to_have_text(["1 inside"])
        page.mouse.down()  # on the first corner
        point_at(page, 0.3, 0.1)
        page.mouse.up()
        expect(page.locator("#curl")).to_contain_text(re.compile(r'"points":\[\[0\.(29|3)'))
        page.get_by_label("Name of the zone").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#shapes text")).to_have_text(MARKUP)
        (session,) = sessions(daemon)
        (zone,) = ok(daemon.get(f"/v1/sessions/{session}"))["options"]["zones"]
        assert zone["name"] == MARKUP
        corners = [(0.3, 0.1), (0.95, 0.1), (0.95, 0.5), (0.5, 0.5)]
        assert clips.is_near(zone["points"], corners, 0.01)

    expect(page.locator("#state")).to_have_text("Reconnecting")
    with serve(blobs, "--port", urlsplit(daemon.url).port) as daemon:  # which has lost the session
        expect(page.locator("#state")).to_have_text("Live")
        assert ok(daemon.get(f"/v1/sessions/{session}"))["options"]["zones"] == [zone]
        page.context.clear_permissions()
        page.reload()
        page.get_by_role("button", name="Use the camera").click()
        expect(page.get_by_role("alert")).to_contain_text("may not use the camera")
        wait_for(lambda: sessions(daemon) == [])


def test_the_wall(page: Page, daemon: Daemon) -> None:
    page.goto(f"{daemon.url}/#/wall")
    expect(page.get_by_role("heading", name="No sessions yet")).to_be_visible()
    names = [f"camera-{number:02}" for number in range(13)]
    for name in names:
        daemon.create(name)
    expect(page.locator("#tiles h2")).to_have_text(names[:12])

    frame = encode(picture((CAR, (16, 40, 64, 48))))

    def feed_until(condition: Locator, count: int, *fed: str) -> None:
        wait_for(lambda: [daemon.track(name, frame) for name in fed] and condition.count() == count)

    daemon.track(names[11], frame)
    expect(page.locator("#tiles").get_by_role("img", name="car")).to_have_count(1)  # idle
    feed_until(page.locator("#tiles canvas"), 8, *names[:8])  # more than a browser's connections
    expect(page.locator("#tiles li").first).to_contain_text("1 car")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#tiles h2")).to_have_text(names[12:])

    page.get_by_role("link", name=names[12]).press("Enter")
    feed_until(page.get_by_role("img", name="The session's preview"), 1, names[12])
    feed_until(rows(page).filter(has_text="car 1"), 1, names[12])
    assert clips.is_near(pixel(page, 48, 64), tinted(CAR, 0x22D3EE), 12)
    page.get_by_role("link", name="Wall").click()
    expect(page.locator("#wall")).to_be_visible()
    page.go_back()
    expect(page.locator("#studio")).to_be_visible()
    expect(rows(page)).to_have_text(["car 1"])  # only watched, so it was not ended
    daemon.delete(names[12])
    expect(page.locator("#state")).to_have_text("Ended")


def test_the_console_with_a_key_and_with_a_token(
    page: Page, blobs: Program, tmp_path: Path
) -> None:
    urls: list[str] = []
    page.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))

    def sign_in(secret: str) -> None:
        page.get_by_label("Key", exact=True).fill(secret)
        page.get_by_role("button", name="Sign in").click()

    def watches_door() -> None:
        preview = page.get_by_role("img", name="The session's preview")
        live = page.locator("#state", has_text="Live")
        wait_for(lambda: ann.track("door", frame) and preview.count() and live.count())
        wait_for(lambda: page.locator("#timeline img").evaluate("image => image.naturalWidth"))

    with serve_keyed(blobs, tmp_path) as daemon:
        ann, frame = daemon.using(ANN), encode(picture(PARKED))
        ann.create("door")
        page.goto(daemon.url)
        sign_in(ANN + "x")
        expect(page.locator("#refusal")).to_contain_text("wrong")
        sign_in(ANN)
        page.click("#camera")
        expect(rows(page)).to_have_count(2)
        expect(page.locator("#curl")).to_contain_text("$VISD_API_KEY")
        page.get_by_role("link", name="Wall").click()
        page.get_by_role("link", name="door").click()
        watches_door()
        page.click("#sign-out")
        expect(page.locator("#sign-in")).to_be_visible()

        page.goto(f"{daemon.url}/#token={make_token(ann, 'door', read_only=True)}")
        watches_door()
        assert page.url.endswith("#/sessions/door")
        expect(page.locator("#options")).to_be_hidden()
        expect(page.locator("#problem")).to_be_hidden()
        assert any("/ws?token=" in url for url in urls)
        assert not any(ANN in url for url in urls)
        page.close()


def test_the_client_renews_its_token(page: Page, blobs: Program, tmp_path: Path) -> None:
    script = """async ({ track }, tokens) => {
        const video = document.createElement("video"), ids = new Set();
        video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
        await video.play();
        const run = async (auth, isDone) => {
            for await (const { result } of track(video, { session: "a", auth })) {
                result.instances.forEach(({ track_id }) => ids.add(track_id));
                if (isDone()) return ids.size;
            }
        };
        const refusal = (token) => run(token, () => true).catch(({ code }) => code);
        let asked = 0;
        const renew = () => asked++ === 0 ? briefToken() : tokens.lasting;
        return [await run(renew, () => asked > 1) > 0, await refusal(tokens.watching)];
    }"""
    with serve_keyed(blobs, tmp_path) as daemon:
        ann = daemon.using(ANN)
        ann.create("a")
        page.expose_function("briefToken", lambda: make_token(ann, "a", ttl_s=1))
        page.goto(daemon.url)
        tokens = {"lasting": make_token(ann, "a"), "watching": make_token(ann, "a", read_only=True)}
        assert call(page, script, tokens) == [True, "read_only"]


def test_the_example_page(page: Page, blobs: Program) -> None:
    handler = partial(SimpleHTTPRequestHandler, directory=str(ROOT / "examples"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        origin = f"http://127.0.0.1:{site.server_port}"
        with serve(blobs, "--cors-origin", origin) as daemon:
            page.goto(f"{origin}/webcam.html?port={urlsplit(daemon.url).port}")
            expect(page.locator("p")).to_have_text("People in view: 1")
            page.close()
        site.shutdown()


def test_the_gallery_groups_unknown_tracks_and_names_them(page: Page, daemon: Daemon) -> None:
    nuts = [((255, 0, 255), (x, 8, 16, 16)) for x in (8, 40)]
    daemon.create("bench", unknown=True)
    daemon.track("bench", encode(picture(*nuts, PARKED)))
    page.goto(f"{daemon.url}/#/sessions/bench")
    pictures = page.locator("#gallery li .strip button")
    expect(pictures).to_have_count(2)
    expect(page.locator("#gallery li")).to_have_count(1)

    page.get_by_placeholder("What is this?").fill("car")
    page.get_by_role("button", name="Teach").click()
    expect(page.locator("#problem")).to_contain_text("model's own labels")
    pictures.last.click()
    page.get_by_placeholder("What is this?").fill(MARKUP)
    page.get_by_role("button", name="Teach").click()
    expect(page.locator("#taught li")).to_have_text(f"{MARKUP}1 example")
    result = daemon.track("bench", encode(picture(*nuts, PARKED)))
    assert sorted(i["label"] for i in result["instances"]) == [MARKUP, MARKUP, "car"]
    expect(pictures).to_have_count(0)

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Forget").click()
    expect(page.locator("#taught li")).to_have_count(0)
