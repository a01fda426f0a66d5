"""Runs visd for the benchmarks. Its VISD_* variables are passed on, so they choose the model."""

import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("BUILD", "build")
VISD = Path(os.environ.get("VISD", BUILD / "visd"))

Json = dict[str, Any]


class RefusedError(Exception):
    """visd would not start, or answered with an error."""


def run_visd(*arguments: object) -> str:
    command = [str(VISD), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def precisions_offered() -> list[str]:
    return str(re.findall(r"--precision auto\|(\S+)", run_visd("serve", "--help"))[0]).split("|")


class Usage:
    """What a running process has used, as the kernel tells it."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}")

    def _read_mib(self, field: str) -> float:
        status = (self._folder / "status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024

    def memory_mib(self) -> float:
        return self._read_mib("VmRSS")

    def peak_mib(self) -> float:
        return self._read_mib("VmHWM")

    def descriptors(self) -> int:
        return len(os.listdir(self._folder / "fd"))

    def cpu_seconds(self) -> float:
        user, system = (self._folder / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Daemon:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self.usage = url, Usage(pid)
        self.ready_s = 0.0

    def ask(self, method: str, path: str, body: bytes | None = None) -> Json:
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            answer: Json = json.loads(response.read() or "{}")
        if response.status >= 400:
            raise RefusedError(answer["detail"])
        return answer

    def accepts(self, method: str, path: str, body: bytes | None = None) -> bool:
        try:
            self.ask(method, path, body)
        except (RefusedError, ConnectionError):
            return False
        return True


@contextmanager
def serve(precision: str, state: Path | str, *more: str) -> Iterator[Daemon]:
    """A daemon that is ready. It logs its own reason for not starting."""
    flags = ["--port=0", f"--precision={precision}", f"--state={state}", "--log-level=warning"]
    flags += more
    start = time.perf_counter()
    with subprocess.Popen([VISD, "serve", *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            daemon = Daemon(process.stdout.readline().strip(), process.pid)
            while not (daemon.url and daemon.accepts("GET", "/readyz")):
                if process.poll() is not None:
                    raise RefusedError(f"visd did not start in {precision}")
                time.sleep(0.01)
            daemon.ready_s = time.perf_counter() - start
            yield daemon
        finally:
            process.terminate()
