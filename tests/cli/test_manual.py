"""The man page and bash's completion, against --help."""

import re
import subprocess

from conftest import Program


def complete(visd: Program, line: str) -> list[str]:
    script = """source /dev/stdin; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _visd visd "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, "bash", *line.split(" ")]
    source = visd.run("--completion").stdout
    return subprocess.check_output(command, input=source, text=True).split()


def test_both_have_every_flag_of_every_command(visd: Program) -> None:
    sections = visd.run("--man-page").stdout.split('.SS "visd ')[1:]
    commands = [section.split()[0] for section in sections]
    assert complete(visd, "visd ") == [*commands, "--help", "--version"]
    for command, section in zip(commands, sections, strict=True):
        flags = re.findall(r"^  (--[a-z-]+)", visd.run(command, "--help").stdout, re.MULTILINE)
        assert re.findall(r"\.TP\n\\fB([a-z-]+)", section.replace("\\-", "-")) == flags
        assert complete(visd, f"visd {command} --") == ["--help", *flags]


def test_completion_offers_choices_and_leaves_files_to_the_shell(visd: Program) -> None:
    assert complete(visd, "visd se") == ["serve"]
    assert complete(visd, "visd serve --log-format ") == ["text", "json"]
    assert complete(visd, "visd serve --allow-remote --ho") == ["--host"]
    assert complete(visd, "visd serve --api-keys ") == complete(visd, "visd track ") == []
