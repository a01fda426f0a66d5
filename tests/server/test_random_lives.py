"""Sessions lead random lives on two daemons, and must agree with a model that has no queue and no
store: frames in flight in any order, retries, restarts, changes, deletions, expiry and crashes.

LIVES_SEED and LIVES_STEPS make it another run, or a longer one.
"""

import os
import random
import signal
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from listening import listen
from serving import BLUE, GREEN, RED, Daemon, Json, draw, encode, head, ok, read_reply, serve

from conftest import Program

SEED, STEPS = int(os.environ.get("LIVES_SEED", 1)), int(os.environ.get("LIVES_STEPS", 200))
NAMES = "a", "b"
COLOURS = {"person": RED, "car": GREEN, "dog": BLUE}
CHOICES: dict[str, list[object]] = {
    "fps": [2, 5],  # at which every frame is a key frame
    "lost_ms": [0, 450, 2000],
    "classes": [list(COLOURS), ["person", "dog"], ["car"]],
    "tracker": ["match", "iou", "rovis"],
    "keyframes": ["all", "auto"],
}


@cache
def picture(labels: tuple[str, ...]) -> bytes:
    """Each label has a row of its own, and keeps still."""
    rows = enumerate(COLOURS.items())
    return encode(draw(*[(c, (8, 32 * row + 4, 40, 24)) for row, (n, c) in rows if n in labels]))


class Frame(NamedTuple):
    labels: tuple[str, ...]
    frame: int | None = None
    restart: int | None = None
    after: int | None = None


@dataclass
class Track:
    id: int
    unseen_ms: float = 0
    lost: bool = False


@dataclass
class Session:
    options: Json
    last_frame: int = -1
    frames: int = 0
    tokens: list[int] = field(default_factory=list)
    done: list[tuple[Frame, Json]] = field(default_factory=list)  # since the last restart
    tracks: dict[str, Track] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)


class Model:
    """One name's sessions, as docs/sessions.md tells them."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.absence = "session_not_found"
        self.events: list[tuple[str, object]] = []

    def put(self, options: Json) -> None:
        self.session = self.session or Session({"fps": 25, "lost_ms": 2000, "classes": COLOURS})
        self.session.options |= options

    def end(self, reason: str) -> None:
        if self.session:
            self.events += [("track_ended", track.id) for track in self.session.tracks.values()]
            self.events.append(("session_ended", reason))
            self.absence = "session_expired" if reason == "expired" else "session_not_found"
        self.session = None

    def describe(self) -> Json:
        if not (session := self.session):
            return {"code": self.absence}
        last_frame = session.last_frame if session.frames else None
        counts = {"tracks": session.counts}
        return {"last_frame": last_frame, "frames": session.frames, "counts": counts}

    def send(self, sent: Frame) -> Json:
        if not (session := self.session):
            return {"code": self.absence}
        if sent.restart in session.tokens[-8:-1]:
            return {"code": "stale_restart", "last_frame": session.last_frame}
        restarts = sent.restart is not None and sent.restart not in session.tokens[-1:]
        if sent.restart is not None and restarts:
            session.tokens.append(sent.restart)
            session.last_frame, session.done = -1, []
        number = session.last_frame + 1 if sent.frame is None else sent.frame
        if number <= session.last_frame:
            for earlier, result in session.done[-8:]:
                if (earlier.frame, earlier.labels) == (number, sent.labels):
                    return result
            return {"code": "frame_order", "last_frame": session.last_frame}
        elapsed_ms = (number - session.last_frame) * 1000 / session.options["fps"]
        result = {"frame": number, **self.track(session, sent.labels, elapsed_ms, restarts)}
        session.last_frame, session.frames = number, session.frames + 1
        session.done.append((sent._replace(frame=number), result))
        return result

    def track(
        self, session: Session, labels: tuple[str, ...], elapsed_ms: float, restarts: bool
    ) -> Json:
        lost_ms, wanted = session.options["lost_ms"], session.options["classes"]
        started, ended = [], []
        for label, track in list(session.tracks.items()):
            patience_ms = max(lost_ms, 1000) if label in labels and not track.lost else lost_ms
            track.unseen_ms += elapsed_ms
            track.lost = label not in labels
            if restarts or label not in wanted or track.unseen_ms > patience_ms:
                ended.append(session.tracks.pop(label).id)
        seen = [label for label in labels if label in wanted]
        for label in seen:
            if label not in session.tracks:
                session.counts[label] += 1
                session.tracks[label] = Track(session.counts.total())
                started.append(session.counts.total())
            session.tracks[label].unseen_ms = 0
        self.events += [("track_started", each) for each in started]
        self.events += [("track_ended", each) for each in ended]
        listed = {label: session.tracks[label].id for label in seen}
        return {"started": started, "ended": ended, "instances": listed}


def check(answer: Json, expected: Json) -> None:
    if "instances" in answer:
        answer = answer | {"instances": {i["label"]: i["track_id"] for i in answer["instances"]}}
    assert {name: answer.get(name) for name in expected} == expected, answer


class World:
    """Each public method is one kind of step."""

    def __init__(self, blobs: Program, folder: Path, stack: ExitStack) -> None:
        self.blobs, self.folder, self.stack = blobs, folder, stack
        self.chance = random.Random(SEED)
        self.daemons = [self._start(), self._start()]
        self.boots = 0

    def _start(self) -> Daemon:
        """None is stopped but by SIGKILL."""
        flags = "--state", self.folder, "--after-timeout-s=60"
        daemon = self.stack.enter_context(serve(self.blobs, *flags, status=-signal.SIGKILL))
        self.stack.callback(daemon.process.wait)
        self.stack.callback(daemon.process.kill)
        return daemon

    @property
    def daemon(self) -> Daemon:
        return self.chance.choice(self.daemons)

    def _labels(self) -> tuple[str, ...]:
        return tuple(label for label in COLOURS if self.chance.random() < 0.7)

    def _post(self, name: str, frame: Frame) -> bytes:
        query = urlencode({k: v for k, v in frame._asdict().items() if isinstance(v, int)})
        body = picture(frame.labels)
        target = f"/v1/sessions/{name}/frames?{query}"
        return head("POST", target, f"Content-Length: {len(body)}") + body

    def _send(self, name: str, model: Model, frame: Frame) -> Json:
        answer: Json = self.daemon.exchange(self._post(name, frame)).json()
        check(answer, model.send(frame))
        return answer

    def _chain(self, model: Model) -> list[Frame]:
        """Frames that each follow the one before, and that may begin with a restart."""
        restarts = self.chance.random() < 0.2
        self.boots += restarts
        last = model.session.last_frame if model.session and not restarts else -1
        chain: list[Frame] = []
        for _ in range(self.chance.randint(2, 6)):
            last += self.chance.choice([1, 1, 2, 4])
            after = chain[-1].frame if chain else None
            chain.append(Frame(self._labels(), last, self.boots if restarts else None, after))
        return chain

    def put(self, name: str, model: Model) -> None:
        names = self.chance.sample(list(CHOICES), 2) + ["fps"] * (not model.session)
        options = {each: self.chance.choice(CHOICES[each]) for each in names}
        ok(self.daemon.put(name, size=96, **options), 200 if model.session else 201)
        model.put(options)

    def frame(self, name: str, model: Model) -> None:
        """It may have no number, an old one, a new token or an old one."""
        last = model.session.last_frame if model.session else 0
        number = self.chance.choice([None, last + 1, last + 3, max(last - 2, 0)])
        tokens = model.session.tokens if model.session else []
        self.boots += 1
        token = self.chance.choice([None] * 12 + [self.boots, *tokens[-3:]])
        self._send(name, model, Frame(self._labels(), number, token))

    def retry(self, name: str, model: Model) -> None:
        if model.session and model.session.done:
            frame, _ = self.chance.choice(model.session.done[-10:])
            self._send(name, model, frame)

    def burst(self, name: str, model: Model) -> None:
        """A chain is sent in any order, to either daemon, and some of it twice."""
        chain = self._chain(model)
        sent = [*chain, *self.chance.sample(chain, 2)]
        self.chance.shuffle(sent)
        connections = [self.daemon.connect(self._post(name, frame)) for frame in sent]
        expected = {frame: model.send(frame) for frame in chain}
        for frame, connection in zip(sent, connections, strict=True):
            with connection:
                check(read_reply(connection).json(), expected[frame])

    def crash(self, name: str, model: Model) -> None:
        """A daemon dies somewhere in a chain. Sent again, that repeats what was answered."""
        chain, victim = self._chain(model), self.daemons.pop(0)
        connections = [victim.connect(self._post(name, frame)) for frame in chain]
        time.sleep(self.chance.uniform(0, 0.004))
        victim.process.kill()
        self.daemons.append(self._start())
        for frame, connection in zip(chain, connections, strict=True):
            first = None
            with connection, suppress(ConnectionError, HTTPException):
                first = read_reply(connection).json()
            assert first in (self._send(name, model, frame), None)

    def delete(self, name: str, model: Model) -> None:
        assert self.daemon.delete(name).ok == bool(model.session)
        model.end("deleted")

    def expire(self, name: str, model: Model) -> None:
        """As if its time had passed, just now or so long ago that the daemons may sweep it."""
        moment_ms = int(1000 * time.time()) - self.chance.choice([1, 5000])
        with closing(sqlite3.connect(self.folder / "sessions.db", timeout=60)) as store, store:
            store.execute("UPDATE sessions SET expires_at = ? WHERE id = ?", (moment_ms, name))
        model.end("expired")


def test_sessions_agree_with_a_model(blobs: Program, tmp_path: Path) -> None:
    shares = {World.put: 16, World.frame: 38, World.retry: 14, World.burst: 22}
    shares |= {World.delete: 4, World.expire: 4, World.crash: 2}
    steps = [step for step, share in shares.items() for _ in range(share * STEPS // 100)]
    models = {name: Model() for name in NAMES}
    with ExitStack() as stack:
        world = World(blobs, tmp_path, stack)
        with listen(world.daemon) as feed:
            feed.message()
            start = feed.last_id
        world.chance.shuffle(steps)
        for step in steps:
            name, model = world.chance.choice(list(models.items()))
            if not model.session and world.chance.random() < 0.5:
                world.put(name, model)
            print(name, step.__name__)
            step(world, name, model)
            check(world.daemon.get(f"/v1/sessions/{name}").json(), model.describe())

        for name, model in models.items():
            world.put(name, model)
            world.delete(name, model)
        world.daemon.create("last")
        world.daemon.delete("last")
        events: dict[str, list[tuple[str, object]]] = {name: [] for name in NAMES}
        types = "track_started,track_ended,session_ended"
        with listen(world.daemon, after=start, types=types) as feed:
            for event in feed:
                if event["session"] == "last":
                    break
                about = event.get("track_id") or event["reason"]
                events[event["session"]].append((event["type"], about))
        assert events == {name: model.events for name, model in models.items()}
