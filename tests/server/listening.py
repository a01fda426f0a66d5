"""A reader of server-sent events."""

import http.client
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from serving import Daemon, Json, head


class Feed:
    """Reads only when it is asked to, and keeps `last_id` as a browser does."""

    def __init__(self, connection: socket.socket) -> None:
        self.reply = http.client.HTTPResponse(connection)
        self.reply.begin()
        assert self.reply.status == 200, self.reply.read()
        assert self.reply.headers["Content-Type"] == "text/event-stream"
        self.last_id = ""

    def message(self) -> Json | None:
        """The next event, {} for a message without one, or None at the end."""
        fields: dict[str, str] = {}
        while (line := self.reply.readline().decode()) != "\n":
            if not line:
                assert not fields
                return None
            name, value = line.removesuffix("\n").split(": ", 1)
            assert name in ("", "id", "event", "data")
            assert name not in fields
            fields[name] = value
        self.last_id = fields.get("id", self.last_id)
        event: Json = json.loads(fields.get("data", "{}"))
        if event:
            assert (event["type"], event.get("id")) == (fields["event"], fields.get("id"))
        return event

    def __iter__(self) -> Iterator[Json]:
        return filter(None, iter(self.message, None))

    def take(self, count: int) -> list[Json]:
        return [event for _, event in zip(range(count), self, strict=False)]


@contextmanager
def listen(daemon: Daemon, session: str = "", after: str = "", **query: str) -> Iterator[Feed]:
    path = f"/v1/sessions/{session}/events" if session else "/v1/events"
    headers = [f"Last-Event-ID: {after}"] if after else []
    headers += [f"{name}: {value}" for name, value in daemon.headers.items()]
    with daemon.connect(head("GET", f"{path}?{urlencode(query)}", *headers)) as connection:
        feed = Feed(connection)
        with feed.reply:
            yield feed


def kinds(events: list[Json]) -> list[str]:
    return [event["type"] for event in events]


def unstamped(event: Json) -> Json:
    return {k: v for k, v in event.items() if k not in ("id", "time")}
