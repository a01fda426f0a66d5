"""Real nginx on deploy/nginx.conf, with only its addresses changed."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from serving import PATIENCE_S, Daemon, reserve_port, wait_for

from conftest import ROOT


class Proxy(Daemon):
    """Takes the same requests as a daemon."""

    def __init__(self, process: "subprocess.Popen[str]", log: IO[str], port: int) -> None:
        self.process, self._log = process, log
        self.url = f"http://127.0.0.1:{port}"
        self.pool = ThreadPoolExecutor(32)


def substitute(pattern: str, replacement: str, text: str) -> str:
    text, count = re.subn(pattern, replacement, text)
    assert count == 1, pattern
    return text


def configure(port: int, replica_urls: Sequence[str], hashing: bool) -> str:
    servers = "".join(rf"server {url.removeprefix('http://')}\1" for url in replica_urls)
    text = (ROOT / "deploy/nginx.conf").read_text()
    text = substitute(r"(?: *server visd-\d:8080(.*\n))+", servers, text)
    text = substitute("listen 8080", f"listen 127.0.0.1:{port}", text)
    return text if hashing else substitute(r"hash \$session consistent;", "", text)


@contextmanager
def proxy(replica_urls: Sequence[str], hashing: bool = True) -> Iterator[Proxy]:
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert nginx, "scripts/install-packages test installs nginx"
    with reserve_port() as port, tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "nginx.conf")
        config.write_text(configure(port, replica_urls, hashing))
        alone = "daemon off; master_process off;"
        command = [nginx, "-p", folder, "-e", "stderr", "-c", str(config), "-g", alone]
        with (
            Path(folder, "log").open("a") as log,
            subprocess.Popen(command, stdout=log, stderr=log, text=True) as process,
        ):
            try:
                front = Proxy(process, log, port)

                def listens() -> bool:
                    assert process.poll() is None, front.log()
                    with socket.socket() as probe:
                        return probe.connect_ex(("127.0.0.1", port)) == 0

                wait_for(listens)
                yield front
            finally:
                process.terminate()
                process.wait(PATIENCE_S)
