"""Three replicas behind nginx, killed at random while their store is paused and restarted.

CHAOS_SEED and CHAOS_FRAMES make it another run, or a longer one.
"""

import http.client
import os
import random
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pytest
import requests
from listening import listen, unstamped
from proxying import proxy
from receiving import receive
from serving import (
    BLUE,
    GREEN,
    PATIENCE_S,
    RED,
    Daemon,
    Json,
    draw,
    encode,
    reserve_port,
    serve,
    untimed,
    wait_for,
)
from storing import Redis, redis

from conftest import Program

SEED, FRAMES = int(os.environ.get("CHAOS_SEED", 1)), int(os.environ.get("CHAOS_FRAMES", 8))
SESSIONS, CLIENTS, REPLICAS = 50, 10, 3
HISTORY = "--event-history-bytes", "256MiB"  # a long run's listeners may fall far behind
OPTIONS = {
    **{"size": 96, "keyframes": "all", "fps": 5, "lost_ms": 300},
    "zones": [{"name": "left", "points": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}],
    "lines": [{"name": "middle", "points": [[0.5, 0], [0.5, 1]]}],
}


def film(session: int) -> list[bytes]:
    """Three objects that pace to and fro, and are now and then out of sight."""
    chance = random.Random(SEED * 1000 + session)
    walks = [(chance.randrange(200), chance.randrange(2, 7)) for _ in range(3)]
    return [
        encode(
            draw(
                *[
                    (colour, (abs((start + step * frame) % 200 - 100), 32 * row + 2, 24, 28))
                    for row, colour in enumerate((RED, GREEN, BLUE))
                    for start, step in [walks[row]]
                    if (start + frame) % 11 > 2
                ]
            )
        )
        for frame in range(FRAMES)
    ]


def insist(ask: Callable[[], requests.Response]) -> requests.Response:
    """As a client should: asks again after a 503 or a lost connection."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            if (response := ask()).status_code != 503:
                return response
        time.sleep(0.1)
    raise TimeoutError


class Audience:
    """Plays every film into its session, and listens to all events, resuming where it was cut."""

    def __init__(self, daemon: Daemon, films: list[list[bytes]]) -> None:
        self.daemon, self.films = daemon, films
        self.results: dict[tuple[int, int], Json] = {}
        self.events: list[Json] = []
        with listen(daemon) as feed:
            feed.message()
            self.last_id = feed.last_id
        self.players = [daemon.pool.submit(self.play, client) for client in range(CLIENTS)]
        self.listener = daemon.pool.submit(self.listen)

    def play(self, client: int) -> None:
        sessions = range(client, SESSIONS, CLIENTS)
        for session in sessions:
            assert insist(partial(self.daemon.put, str(session), **OPTIONS)).ok
        for frame in range(FRAMES):
            for session in sessions:
                body = self.films[session][frame]
                response = insist(partial(self.daemon.send, str(session), body, frame=frame))
                assert response.status_code == 200, response.text
                self.results[session, frame] = untimed(response.json())
        for session in sessions:
            assert insist(partial(self.daemon.delete, str(session))).status_code in (204, 404)

    def listen(self) -> None:
        deadline, ended = time.monotonic() + PATIENCE_S, 0
        while ended < SESSIONS:
            assert time.monotonic() < deadline
            cuts = AssertionError, OSError, ValueError, http.client.HTTPException
            with suppress(*cuts), listen(self.daemon, after=self.last_id) as feed:
                while ended < SESSIONS and (event := feed.message()) is not None:
                    self.last_id = feed.last_id
                    if event:
                        self.events.append(event)
                        ended += event["type"] == "session_ended"
                        deadline = time.monotonic() + PATIENCE_S
                    elif time.monotonic() > deadline:
                        break
            time.sleep(0.05)

    def wait_until_done(self, share: float) -> None:
        wait_for(
            lambda: (
                len(self.results) >= share * SESSIONS * FRAMES
                or any(player.done() and player.exception() for player in self.players)
            )
        )

    def finish(self) -> None:
        for future in *self.players, self.listener:
            future.result()


def stories(events: Iterable[Json]) -> dict[str, list[Json]]:
    by_session = defaultdict(list)
    for event in events:
        by_session[event.get("session", "")].append(untimed(unstamped(event)))
    return by_session


def upset(store: Redis, fault: str, replica: Daemon) -> None:
    if fault == "pause":  # for so long that commits time out, and are then made all the same
        store.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: not replica.get("/readyz").ok)
        store.process.send_signal(signal.SIGCONT)
    else:
        store.kill()
        store.start()


@pytest.mark.parametrize("kind", ["redis", "folder"])
def test_nothing_is_lost_and_nothing_is_done_twice(
    blobs: Program, tmp_path: Path, kind: str
) -> None:
    films = [film(session) for session in range(SESSIONS)]
    with serve(blobs, *HISTORY) as daemon:
        unbroken = Audience(daemon, films)
        unbroken.finish()

    chance, rounds = random.Random(SEED), max(FRAMES // 8, 1)
    faults = [chance.choice("012") for _ in range(6 * rounds)]
    faults += ["pause", "restart"] * rounds * (kind == "redis")
    chance.shuffle(faults)
    with ExitStack() as stack:
        store = stack.enter_context(redis(tmp_path)) if kind == "redis" else None
        receiver = stack.enter_context(receive())
        flags = "--state", store.url if store else tmp_path, "--webhook", receiver.url, *HISTORY
        ports = [stack.enter_context(reserve_port()) for _ in range(REPLICAS)]

        def start(index: int, coming: list[str]) -> Daemon:
            status = -signal.SIGKILL if str(index) in coming else 0
            return stack.enter_context(serve(blobs, *flags, "--port", ports[index], status=status))

        replicas = [start(index, faults) for index in range(REPLICAS)]
        front = stack.enter_context(proxy([replica.url for replica in replicas], SEED % 2 == 0))
        shaken = Audience(front, films)
        for done, fault in enumerate(faults, 1):
            shaken.wait_until_done(done / (len(faults) + 1))
            if store and not fault.isdigit():
                upset(store, fault, replicas[0])
            else:
                replicas[int(fault)].process.kill()
                replicas[int(fault)].process.wait()
                replicas[int(fault)] = start(int(fault), faults[done:])
        shaken.finish()
        posted = {event["id"] for event in shaken.events if event["type"] != "frame"}
        wait_for(lambda: {event.get("id") for event in receiver.events} == posted)
        retried = front.log().count('"replica_statuses"')

    assert retried > 0  # or no fault met a request
    assert shaken.results == unbroken.results
    assert stories(shaken.events) == stories(unbroken.events)
    assert len({event["type"] for event in shaken.events}) == 7
    print(f"{len(faults)} faults, {len(shaken.results)} frames, {len(shaken.events)} events")
