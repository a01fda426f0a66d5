"""Fails the allocations and the store's writes of each kind of request, in turn (see faults.c).

A request then gets its clean reply, or an error and changes nothing, or loses its connection and is
done or not done. Under ASan a leak fails the test too. It tries a seeded sample of the faults;
`make faults` tries all, and with FAULTS_TRACE=1 the sanitizer's report says where each one was.
"""

import base64
import ctypes
import http.client
import json
import mmap
import os
import random
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pytest
from serving import GREEN, PATIENCE_S, RED, Daemon, Pixels, draw, encode, serve, wait_for
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

import clips
from conftest import Program

KINDS = MEMORY, STORE_MEMORY, STORE_WRITE = 1, 2, 3
Fault = tuple[int, int, bool]  # a kind, how many of it are spared, and whether all later ones fail
EXHAUSTIVE = "FAULTS_ALL" in os.environ
FAULTS_A_RETRY = 8 if EXHAUSTIVE else 2  # the others are retried by the request with the next fault

SESSION, NUTS, BOLTS = "/v1/sessions/a", "/v1/classes/nut", "/v1/classes/bolt"
OPTIONS = {
    **{"size": 96, "keyframes": "auto", "lost_ms": 0, "unknown": True},
    "zones": [{"name": "the left of the yard", "points": [[0, 0], [0.3, 0], [0.3, 1], [0, 1]]}],
    "lines": [{"name": "door", "points": [[0.30000000000000004, 1], [0.3, 0]]}],
}
MAGENTA = (255, 0, 255)
PASSING = re.compile(
    r'"timing_ms":\{.*?\}|"(epoch|expires_at|file_name)":".*?"|"(example_id|image_id|id)":\d+'
)


def scene(x: int, car: bool = True) -> Pixels:
    """A person, a nut, a bolt, and perhaps a car."""
    parts = (MAGENTA, (4, 68, 24, 24)), (MAGENTA, (36, 76, 48, 12))
    return draw((RED, (x, 8, 32, 48)), *parts, *[(GREEN, (96, 64, 24, 24))] * car)


# The third ends a track, and takes the person over the line and out of the zone.
FIRST, MOVED, CHANGED = (encode(picture) for picture in (scene(12), scene(13), scene(32, False)))


class Plan(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_int) for name in ("kind", "spared", "lasts")],
        ("seen", ctypes.c_int * (1 + len(KINDS))),
    )


class Reply(NamedTuple):
    status: int  # 0 if the connection was lost first
    body: str = ""  # without what differs from run to run
    location: str | None = None


def reply_of(status: int, body: bytes, location: str | None = None) -> Reply:
    return Reply(status, PASSING.sub('"_":0', body.decode("latin-1")), location)


class Client:
    """Keeps its connection, which makes thousands of requests cheap."""

    def __init__(self, daemon: Daemon, folder: Path) -> None:
        self.address = daemon.url.removeprefix("http://")
        self.connection = http.client.HTTPConnection(self.address, timeout=PATIENCE_S)
        self.store = sqlite3.connect(f"file:{folder}/sessions.db?mode=ro", uri=True)
        self.since = 0

    def close(self) -> None:
        self.connection.close()
        self.store.close()

    def ask(self, method: str, path: str, body: bytes = b"") -> Reply:
        try:
            self.connection.request(method, path, body)
            with self.connection.getresponse() as response:
                return reply_of(response.status, response.read(), response.getheader("Location"))
        except (ConnectionError, http.client.HTTPException):
            self.connection.close()
            return Reply(0)

    def do(self, method: str, path: str, body: bytes = b"") -> str:
        reply = self.ask(method, path, body)
        assert 200 <= reply.status < 300, reply
        return reply.body

    def send_over_socket(self, parameters: str, picture: bytes) -> Reply:
        try:
            with connect(f"ws://{self.address}{SESSION}/ws", proxy=None) as link:
                link.send(parameters)
                link.send(picture)
                answer = link.recv(PATIENCE_S, decode=False)
                return reply_of(json.loads(answer).get("status", 200), answer)
        except InvalidStatus as refusal:
            return reply_of(refusal.response.status_code, bytes(refusal.response.body))
        except (ConnectionError, EOFError, WebSocketException):
            return Reply(0)

    def start_afresh(self, **options: object) -> None:
        wait_for(lambda: self.ask("DELETE", SESSION).status in (204, 404))  # an upload may linger
        self.do("PUT", SESSION, json.dumps(OPTIONS | options).encode())
        self.do("POST", f"{SESSION}/frames?frame=0", FIRST)

    def teach_bolts(self, examples: int) -> None:
        self.ask("DELETE", BOLTS)
        for _ in range(examples):
            self.do("POST", f"{BOLTS}/examples?box=36,76,48,12", FIRST)

    def forget_last_bolt(self) -> None:
        self.connection.request("GET", f"{BOLTS}/examples")
        last = json.load(self.connection.getresponse())["images"][-1]
        self.do("DELETE", f"{BOLTS}/examples/{last['id']}")

    def pass_over_events(self) -> None:
        (self.since,) = self.store.execute("SELECT latest FROM totals").fetchone()

    def look(self) -> dict[str, object]:
        """All that a request can change. Events are read as they were committed."""
        events = "SELECT body FROM journal WHERE lane = 0 AND serial > ?"
        return {
            "state": self.ask("GET", f"{SESSION}/state"),
            "classes": self.do("GET", "/v1/classes"),
            "events": self.store.execute(events, (self.since,)).fetchall(),
        }


@dataclass
class Case:
    act: Callable[[Client], Reply]
    shows: str = ""  # what its clean reply has, if it is the case that it is meant to be
    prepare: Callable[[Client], object] = Client.start_afresh
    may_lag: str = ""  # a part of `look` that the next frame puts right
    in_steps: bool = False  # it may be left partly done, for a retry to finish
    sample: tuple[int, ...] = (MEMORY, MEMORY, *KINDS)  # the kinds of fault that a quick run tries


def asking(method: str, path: str, body: bytes = b"") -> Callable[[Client], Reply]:
    return lambda client: client.ask(method, path, body)


def with_bolts(examples: int, less_one: bool = False) -> Callable[[Client], None]:
    def prepare(client: Client) -> None:
        client.teach_bolts(examples)
        client.start_afresh()
        if less_one:
            client.forget_last_bolt()

    return prepare


def list_cases(exported: bytes) -> dict[str, Case]:
    changed = asking("POST", f"{SESSION}/frames?frame=9", CHANGED)
    picture = {"name": "image", "datatype": "BYTES", "shape": [1]}
    inference = {"inputs": [picture | {"data": [base64.b64encode(FIRST).decode()]}]}
    return {
        "create": Case(
            asking("PUT", SESSION, json.dumps(OPTIONS).encode()),
            prepare=lambda client: client.ask("DELETE", SESSION),
        ),
        "change": Case(asking("PUT", SESSION, b'{"classes": ["traffic light", "nut"]}')),
        "frame": Case(changed, "line_crossed"),
        "frame with queries and polygons": Case(
            changed, "polygons", lambda client: client.start_afresh(tracker="rovis", mask="polygon")
        ),
        "carried frame": Case(
            asking("POST", f"{SESSION}/frames?frame=1", MOVED), '"keyframe":false'
        ),
        "restart": Case(asking("POST", f"{SESSION}/frames?frame=0&restart=b", FIRST), "[1,2,3,4]"),
        "retry": Case(asking("POST", f"{SESSION}/frames?frame=0", FIRST), "zone_entered"),
        "socket": Case(
            lambda client: client.send_over_socket('{"frame": 9}', CHANGED), "line_crossed"
        ),
        "import": Case(asking("PUT", f"{SESSION}/state", exported), '"last_frame":9'),
        "delete": Case(asking("DELETE", SESSION)),
        "session": Case(asking("GET", SESSION)),
        "tracks": Case(asking("GET", f"{SESSION}/tracks")),
        "export": Case(asking("GET", f"{SESSION}/state"), "LABL"),
        "thumbnail": Case(asking("GET", f"{SESSION}/tracks/1/thumbnail"), "JFIF"),
        "list": Case(asking("GET", "/v1/sessions"), '"a"'),
        "image": Case(asking("POST", "/v1/segment?size=96&classes=nut,car", FIRST), '"nut"'),
        "inference": Case(
            asking("POST", "/v2/models/visd/infer", json.dumps(inference).encode()), '"nut"'
        ),
        "classes": Case(asking("GET", "/v1/classes"), '"nut"'),
        "examples": Case(asking("GET", f"{NUTS}/examples")),
    }


# A class is fitted for each of these, which takes long under a sanitizer.
TEACHING_CASES = {
    "teach": Case(
        asking("POST", f"{BOLTS}/examples?box=36,76,48,12", FIRST), prepare=with_bolts(0)
    ),
    "name": Case(
        asking("POST", f"{BOLTS}/examples", b'{"session": "a", "track_id": 4}'),
        prepare=with_bolts(0),
        may_lag="state",
    ),
    "forget": Case(asking("DELETE", BOLTS), prepare=with_bolts(2), in_steps=True),
    "frame after a change of classes": Case(
        asking("POST", f"{SESSION}/frames?frame=1", MOVED),
        '"bolt"',
        with_bolts(2, less_one=True),
    ),
}


class Trials:
    """One daemon, and the faults that it has met."""

    def __init__(self, client: Client, plan: Plan) -> None:
        self.client, self.plan = client, plan
        self.chance = random.Random(1)
        self.tried: Counter[str] = Counter()  # by case
        self.failures: Counter[int] = Counter()  # by kind of fault

    def prepare(self, case: Case) -> None:
        case.prepare(self.client)
        self.client.pass_over_events()

    def act(self, case: Case, kind: int, spared: int, lasts: bool) -> Reply:
        self.plan.spared, self.plan.lasts, self.plan.seen = spared, lasts, (0,) * (1 + len(KINDS))
        self.plan.kind = kind
        reply = case.act(self.client)
        self.plan.kind = 0
        return reply

    def count(self, case: Case) -> tuple[Reply, list[Fault]]:
        """The clean reply, and the faults to try."""
        reply = self.act(case, 0, 0, False)
        seen = list(self.plan.seen)
        if EXHAUSTIVE:
            chances = [(kind, spared) for kind in KINDS for spared in range(seen[kind])]
            return reply, [(*each, lasts) for lasts in (False, True) for each in chances]
        kinds = [kind for kind in case.sample if seen[kind]]
        return reply, [(kind, self.chance.randrange(seen[kind]), False) for kind in kinds]

    def try_case(self, name: str, case: Case) -> None:
        client = self.client

        def look() -> dict[str, object]:
            return client.look() | {case.may_lag: None}

        def go_on() -> Reply:
            reply = client.ask("POST", f"{SESSION}/frames?frame=10", CHANGED)
            return reply._replace(body=reply.body.partition('"events"')[0])

        self.prepare(case)
        before, (clean, faults), after = look(), self.count(case), look()
        assert (clean.status // 100, case.shows in clean.body) == (2, True), (name, clean)
        changes = before != after
        next_frame = go_on() if changes else None
        is_prepared = not changes
        for left, fault in zip(reversed(range(len(faults))), faults, strict=True):
            if not is_prepared:
                self.prepare(case)
            reply, now = self.act(case, *fault), look()
            is_prepared = not changes
            with self.noting(name, fault, reply, failed=reply != clean):
                assert reply == clean or reply.status in (0, 503)
                if reply != clean and (reply.status != 0 or now != after or not changes):
                    assert now == before or case.in_steps
                    if now == before and left % FAULTS_A_RETRY != 0:
                        is_prepared = True
                        continue
                    assert case.act(client) == clean
                    now = look()
                assert now == after
                assert not changes or go_on() == next_frame

    def try_upload(self, video: bytes) -> None:
        """Its results are the first of the clean ones, and the session has just those frames."""
        case = Case(asking("POST", f"{SESSION}/video", video), sample=(MEMORY, *KINDS) * 2)
        self.prepare(case)
        whole, faults = self.count(case)
        *clean, done = whole.body.splitlines()
        assert json.loads(done) == {"done": True, "frames": 2}
        results = clean
        for fault in faults:
            if results:
                self.prepare(case)
            reply, results = self.act(case, *fault), clean
            with self.noting("upload", fault, reply, failed=reply != whole):
                if reply.status != 0:
                    *results, last = reply.body.splitlines()
                    ending = json.loads(last)
                    assert last == done or ending["status"] == 503
                    assert results == clean[: ending.get("frames", 0)]
                    assert json.loads(self.client.do("GET", SESSION))["frames"] == 1 + len(results)

    @contextmanager
    def noting(self, name: str, fault: Fault, reply: Reply, failed: bool) -> Iterator[None]:
        self.tried[name] += 1
        self.failures[fault[0]] += failed
        try:
            yield
        except AssertionError as error:
            error.add_note(f"{name}, with the fault {fault}: {reply}")
            raise


@pytest.fixture
def trials(blobs: Program, tmp_path: Path) -> Iterator[Trials]:
    path = tmp_path / "plan"
    path.write_bytes(bytes(Plan()))
    with (
        path.open("r+b") as file,
        serve(blobs, "--state", tmp_path, env={"FAULTS_FILE": str(path)}) as daemon,
        closing(Client(daemon, tmp_path)) as client,
    ):
        trials = Trials(client, Plan.from_buffer(mmap.mmap(file.fileno(), 0)))
        yield trials
        print(f"\n{trials.tried.total()} faults: {dict(trials.tried)}")
        client.ask("DELETE", SESSION)
        wait_for(lambda: "\nvisd_flight_bytes 0\n" in daemon.get("/metrics").text)
    assert all(trials.failures[kind] for kind in KINDS)  # or that kind is no longer met


def test_a_fault_leaves_a_session_whole(trials: Trials, tmp_path: Path) -> None:
    client = trials.client
    client.do("POST", f"{NUTS}/examples?box=4,68,24,24", FIRST)
    client.start_afresh()
    client.do("POST", f"{SESSION}/frames?frame=9", CHANGED)
    for name, case in list_cases(client.do("GET", f"{SESSION}/state").encode("latin-1")).items():
        trials.try_case(name, case)
    video = clips.encode(tmp_path / "clip.mp4", [scene(x) for x in (13, 32)], fps=25)
    trials.try_upload(video.read_bytes())


def test_a_fault_leaves_taught_classes_whole(trials: Trials) -> None:
    for name, case in TEACHING_CASES.items():
        trials.try_case(name, replace(case, sample=KINDS))
