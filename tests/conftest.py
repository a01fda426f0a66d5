"""Fixtures for every test of the real binaries.

`visd` is the program as shipped. `blobs` is the same program with the stand-in engine of
tests/support, which needs no model. Each test has a home folder of its own, and a sanitizer
report from any process that it starts fails it.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("BUILD", "build")
SANITIZER_VARIABLES = ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


@dataclass(frozen=True)
class Program:
    """A binary and the environment to run it in. Arguments may be paths or numbers."""

    path: Path
    env: Mapping[str, str]

    def start(
        self, *arguments: object, env: Mapping[str, str] | None = None, **popen: Any
    ) -> "subprocess.Popen[str]":
        """Starts it in the background, by default with text pipes. The caller ends it."""
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **popen}
        command = [str(self.path), *map(str, arguments)]
        return subprocess.Popen(command, env={**self.env, **(env or {})}, **popen)

    def run(
        self,
        *arguments: object,
        status: int = 0,
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
        **popen: Any,
    ) -> "subprocess.CompletedProcess[str]":
        """Runs it to its end, and checks the exit status."""
        with self.start(*arguments, env=env, errors="replace", **popen) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if "blobs" in item.fixturenames and not {"model_folder", "browser"} & {*item.fixturenames}:
            item.add_marker("stand_in")


@pytest.fixture(scope="session")
def report_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("sanitizers")


def fail_on_reports(folder: Path) -> None:
    reports = []
    for path in folder.iterdir():
        reports.append(path.read_text(errors="replace"))
        path.unlink()
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.fixture(autouse=True)
def _reports_of_test(report_folder: Path) -> Iterator[None]:
    yield
    fail_on_reports(report_folder)


@pytest.fixture(autouse=True, scope="session")
def _reports_of_shared_daemons(report_folder: Path) -> Iterator[None]:
    yield
    fail_on_reports(report_folder)


@pytest.fixture(scope="session")
def clean_env(report_folder: Path) -> dict[str, str]:
    """The caller's environment without its settings for visd, and with reports sent to files."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("VISD_")}
    for name in SANITIZER_VARIABLES:
        env[name] = f"{env.get(name, '')}:log_path={report_folder}/report"
    return env


@pytest.fixture
def home_env(clean_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """An environment with an empty home folder, which reaches no hub unless a test sets one up."""
    env = {k: v for k, v in clean_env.items() if not k.startswith(("HF_", "XDG_"))}
    env = {k: v for k, v in env.items() if not k.lower().endswith("_proxy")}
    return {**env, "HOME": str(tmp_path_factory.mktemp("home")), "HF_HUB_OFFLINE": "1"}


@pytest.fixture
def visd(home_env: dict[str, str]) -> Program:
    """The real program. Give it `--model`, with `model_folder`, to run the network."""
    return Program(BUILD / "visd", home_env)


@pytest.fixture
def blobs(home_env: dict[str, str]) -> Program:
    """The program with the stand-in engine, for which any folder will do as a model."""
    return Program(BUILD / "visd-blobs", {**home_env, "VISD_MODEL": home_env["HOME"]})


@pytest.fixture(scope="session")
def model_folder(clean_env: dict[str, str]) -> Path:
    """The default model's real weights, pulled into the user's own cache."""
    return Path(Program(BUILD / "visd", clean_env).run("pull", timeout=900).stdout.strip())
