"""A daemon with keys: ann and bob may do everything, and ann has a read-only key too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from serving import Daemon, ok, serve

from conftest import Program

ANN, ANN_READS, BOB = "ann-0123456789abcdef", "ann-reads-0123456789", "bob-0123456789abcdef"
LINES = f"ann {ANN}\nann {ANN_READS} read-only\nbob {BOB}\n"


def write_keys(folder: Path, lines: str = LINES) -> Path:
    path = folder / "keys"
    path.touch(0o600)
    path.write_text(lines, newline="")
    return path


@contextmanager
def serve_keyed(
    program: Program,
    folder: Path,
    *flags: object,
    lines: str = LINES,
    env: Mapping[str, str] | None = None,
) -> Iterator[Daemon]:
    """The daemon that it yields sends no key."""
    with serve(program, "--api-keys", write_keys(folder, lines), *flags, env=env) as daemon:
        yield daemon


def make_token(daemon: Daemon, session: str, **wishes: object) -> str:
    return str(ok(daemon.request("POST", f"/v1/sessions/{session}/token", json=wishes))["token"])
