"""The tutorial, followed as it is written."""

import re
import runpy
import shlex

import pytest
from support import ROOT

from cosim.cli import main

PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")
NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


def words_and_numbers(line):
    words = tuple(NUMBER.sub("#", line).split())
    return words, [float(number.replace(",", "")) for number in NUMBER.findall(line)]


def test_each_command_prints_what_the_tutorial_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    for name, text in re.findall(r"Save this as `(\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.S):
        (tmp_path / name).write_text(text, "utf-8")
    commands = re.findall(r"```sh\n([^\n]*)\n```\n\n```text\n(.*?)```", PAGE, re.S)
    assert len(commands) == PAGE.count("```sh") > 0

    for command, shown in commands:
        program, *arguments = shlex.split(command)
        if program == "python":
            runpy.run_path(*arguments)
        else:
            assert (program, main(arguments)) == ("gridloop", 0)
        printed = dict(map(words_and_numbers, capsys.readouterr().out.splitlines()))
        for words, numbers in map(words_and_numbers, shown.splitlines()):
            assert printed.get(words) == pytest.approx(numbers, rel=0.005, abs=0.1), f"{command}: {' '.join(words)}"

    reports = re.findall(r"`(runs/\S+\.html)`", PAGE)
    assert reports and all((tmp_path / report).is_file() for report in reports)
