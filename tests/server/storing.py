"""A real Redis for replicas to share. Set REDIS_SERVER to run another, such as valkey-server."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from serving import PATIENCE_S, reserve_port, wait_for

STORE_PASSWORD = "open@sesame"


class Redis:
    """It keeps its data as docs/state.md asks, so it can be killed and started again."""

    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port
        self.url = f"redis://:{quote(STORE_PASSWORD)}@127.0.0.1:{port}"
        self.start()

    def start(self) -> None:
        settings = {
            **{"bind": "127.0.0.1", "port": self.port, "requirepass": STORE_PASSWORD},
            **{"dir": self.folder, "logfile": "redis.log"},
            **{"save": "", "appendonly": "yes", "appendfsync": "always"},
        }
        words = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen([os.environ.get("REDIS_SERVER", "redis-server"), *words])

        def answers() -> bool:
            assert self.process.poll() is None, (self.folder / "redis.log").read_text()
            with suppress(ConnectionError):
                return self.ask("PING") == "+PONG"
            return False

        wait_for(answers)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, command: str) -> str:
        """The first line of the answer."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_S) as connection:
            connection.sendall(f"AUTH {STORE_PASSWORD}\r\n{command}\r\n".encode())
            with connection.makefile() as lines:
                lines.readline()
                return lines.readline().strip()


@contextmanager
def redis(folder: Path) -> Iterator[Redis]:
    with reserve_port() as port:
        server = Redis(folder, port)
        try:
            yield server
        finally:
            server.kill()
