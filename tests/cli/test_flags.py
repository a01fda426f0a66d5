"""The command line: help, flags, variables and exit statuses."""

import os
import re
from pathlib import Path

import pytest

from conftest import ROOT, Program


def commands_of(program: Program) -> list[str]:
    listing = program.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def test_help_and_version_work_everywhere(visd: Program) -> None:
    commands = commands_of(visd)
    assert {"serve", "track", "pull", "eval"} <= set(commands)
    version = visd.run("--version").stdout
    assert re.fullmatch(r"visd \d+\.\d+\.\d+\n", version)
    for command in commands:
        shown = visd.run(command, "--help", env={"VISD_LOG_LEVEL": "nonsense"})
        assert shown.stdout.startswith(f"Usage: visd {command} ")
        assert f"visd {command}" in shown.stdout.split("Examples:\n")[1]
        assert shown.stderr == ""
        assert visd.run("help", command).stdout == shown.stdout
        assert visd.run(command, "--nonsense", "-h").stdout == shown.stdout
        assert visd.run(command, "--version").stdout == version


def test_every_flag_is_in_the_docs(visd: Program) -> None:
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    documented = set(re.findall(r"--[a-z-]+", docs))
    for command in commands_of(visd):
        flags = set(re.findall(r"^  (--[a-z-]+)", visd.run(command, "--help").stdout, re.MULTILINE))
        assert "--log-level" in flags
        assert flags <= documented, command


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("", "Usage: visd COMMAND"),
        ("paint", '"paint" is not a command'),
        ("--threads 2 serve", "flags follow the command"),
        ("eval", "DATASET is missing"),
        ("eval a b", '"b" is one argument too many'),
        ("serve a", '"a" is one argument too many'),
        ("eval a --thread 2", "there is no flag --thread "),
        ("eval a -t", "there is no flag -t "),
        ("pull --threads=2", "--threads belongs to another command"),
        ("track a --size 256", "write --set size=VALUE"),
        ("eval a --min-score=0.5", "write --set min_score=VALUE"),
        ("eval a --threads", "--threads: needs a value"),
        ("eval a --out --threads 2", "--out: needs a value"),
        ("eval a --out=", "--out: needs a value"),
        ("eval a --threads 0", '--threads: "0" is not a whole number from 1 to 1024'),
        ("eval a --threads -1", '"-1" is not a whole number'),
        ("eval a --threads 1.5", '"1.5" is not a whole number'),
        ("eval a --threads 2x", '"2x" is not a whole number'),
        ("eval a --threads nan", '"nan" is not a whole number'),
        ("eval a --threads 4294967297", '"4294967297" is not a whole number'),
        ("eval a --device gpu", '--device: "gpu" is not one of auto|cpu|cuda[:N]'),
        ("eval a --device cuda:-1", '--device: "-1" is not the number of a GPU from 0 to 255'),
        ("eval a --precision fp", '"fp" is not one of auto|fp32|bf16'),
        ("serve --max-json-bytes 1TB", '"1TB" is not a size'),
        ("serve --max-json-bytes 9999GiB", '"9999GiB" is not a size'),
        ("eval a" + " --set size=32" * 65, "more than 64 values"),
    ],
)
def test_a_wrong_call_names_its_cause(visd: Program, call: str, message: str) -> None:
    shown = visd.run(*call.split(), status=2)
    assert message in shown.stderr
    assert shown.stdout == ""


def test_a_flag_beats_its_variable(visd: Program, tmp_path: Path) -> None:
    first, second = tmp_path / "first", tmp_path / "-second"
    first.mkdir()
    second.mkdir()
    env = {"VISD_MODEL": str(first)}
    assert visd.run("pull", env=env).stdout == f"{first}\n"
    assert visd.run("pull", "--model", second, env=env).stdout == f"{second}\n"
    assert visd.run("pull", f"--model={second}", env=env).stdout == f"{second}\n"
    assert visd.run("pull", "--", "-second", env=env, cwd=tmp_path).stdout == f"{second}\n"


def test_a_bad_variable_is_named_only_where_it_counts(visd: Program, tmp_path: Path) -> None:
    env = {"VISD_LOG_LEVEL": "loud"}
    assert 'VISD_LOG_LEVEL: "loud"' in visd.run("pull", tmp_path, env=env, status=2).stderr
    visd.run("pull", tmp_path, "--log-level", "error", env=env)
    visd.run("pull", tmp_path, env={"VISD_LOG_LEVEL": "", "VISD_THREADS": "many"})


def test_a_variable_may_keep_its_line_end(visd: Program, tmp_path: Path) -> None:
    env = {"VISD_MODEL": f"{tmp_path}\r", "VISD_LOG_LEVEL": "error\r\n", "VISD_LOG_FORMAT": "\r"}
    assert visd.run("pull", env=env).stdout == f"{tmp_path}\n"


def test_a_daemon_needs_no_standard_output(blobs: Program) -> None:
    call = ("serve", "--port", 0, "--state", "memory")
    with blobs.start(*call, preexec_fn=lambda: os.closerange(0, 2)) as process:
        assert process.stderr
        assert any("ready" in line for line in process.stderr)
        process.terminate()
        assert process.wait(30) == 0


def test_lost_output_is_a_failure(visd: Program) -> None:
    assert "standard output" in visd.run("--help", preexec_fn=lambda: os.close(1), status=1).stderr
    with open("/dev/full", "w") as full:
        assert "No space left" in visd.run("--help", stdout=full, status=1).stderr
