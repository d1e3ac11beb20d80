"""Runs from a Jupyter kernel and from a script, and a debugger on a terminal."""

import os
import re
import shlex
import subprocess
import sys

import pexpect
import pytest
from notebooks import kernel_manager
from support import GRIDLOOP, ROOT

import cosim
from agents import Controller, Decision

SETUP = """
import cosim, pandapower.networks
from agents import Controller, Decision
keys = {"grid": pandapower.networks.simple_four_bus_system(), "time": {"duration": "30min"}}
"""
CELL = """
class Mine(Controller):
    def step(self, state, observation, inbox):
        return Decision(setpoints={"sgen.p_mw": LIMIT})
results.append(cosim.run(keys | {"controller": Mine}, "run", report=False))
results[-1]
"""
OWN_PLOT = "axes = results[-1].table('sgen').p_mw.plot()"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell in one kernel, types `answers` at its prompts, and returns its outputs."""
    with kernel_manager() as manager:
        manager.start_kernel(cwd=str(tmp_path_factory.mktemp("kernel")))
        (client := manager.client()).start_channels()
        client.wait_for_ready(300)

        def run(source, answers=()):
            outputs, answers = [], iter(answers)
            reply = client.execute_interactive(
                source,
                timeout=300,
                allow_stdin=True,
                output_hook=lambda message: outputs.append(message["content"]),
                stdin_hook=lambda message: client.input(next(answers)),
            )
            assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
            return [each.get("data") or each["text"] for each in outputs if "data" in each or "text" in each]

        run(SETUP + "results, LIMIT = [], 0.001")
        yield run
        client.stop_channels()


def test_a_cell_runs_again_with_a_changed_class_and_each_result_keeps_its_own_run(cell):
    for source in (CELL, CELL, CELL.replace("LIMIT", "2 * LIMIT")):
        assert "Total cost" in cell(source)[-1]["text/html"]
    printed = cell("print([(each.folder.name, float(each.table('sgen').p_mw.max())) for each in results[-3:]])")
    assert re.fullmatch(r"\[\('run-earlier-\d', 0.001\), \('run-earlier-\d', 0.001\), \('run', 0.002\)\]\n", printed[0])
    for source in ("results[-1].plot('sgen.p_mw')", "figure = results[-1].plot('sgen.p_mw')", OWN_PLOT):
        assert ["image/png" in each for each in cell(source)] == [True]


def test_a_breakpoint_opens_the_notebooks_debugger(cell):
    source = CELL.replace("        return", "        breakpoint()\n        return")
    outputs = cell(source, ["p observation['load.p_mw'].sum() * 1000", "continue", "continue"])
    assert "60.0" in "".join(each for each in outputs if isinstance(each, str)) and "(ok)" in outputs[-1]["text/plain"]


def test_the_examples_of_the_how_to_page_run(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/python.md").read_text(), re.S))
    script = f"print('started')\n{source}\nassert study.table().digest[1] == result.summary['digest']"
    done = subprocess.run([sys.executable, write(script, "job.py")], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    assert (done.stdout + done.stderr).count(b"started") == 1, "the workers must not run the script"
    assert b"Study study (runs: 2 ok)" in done.stdout and b"Note" not in done.stdout


def test_a_breakpoint_works_on_a_terminal_with_the_command_of_the_docs(write, tmp_path):
    page = (ROOT / "docs/controllers.md").read_text()
    source = next(each for each in re.findall(r"```python\n(.*?)```", page, re.S) if "class PeakShaver" in each)
    write(source.replace("        rating =", "        breakpoint()\n        rating ="), "mine.py")
    command = shlex.split(re.search(r"^gridloop (run .* mine.py:PeakShaver.*)$", page, re.M)[1])
    arguments = [*GRIDLOOP[1:], *command, "--set", "time.duration=30min", "--out", "run"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONBREAKPOINT"} | {"TERM": "xterm"}
    with pexpect.spawn(
        GRIDLOOP[0], arguments, cwd=tmp_path, env=environment, timeout=120, encoding="utf-8"
    ) as terminal:
        for typed, shown in (("p self.threshold * 2", "0.7"), ("continue", "mine.py"), ("continue", "Total cost")):
            terminal.expect_exact("(Pdb) ")
            terminal.sendline(typed)
            terminal.expect_exact(shown)
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
    assert "starts a debugger, so the agents ran in" in " ".join(cosim.Result(tmp_path / "run").summary["notes"])


class HidesItsBreakpoint(Controller):
    def step(self, state, observation, inbox):
        stop = breakpoint
        stop()
        return Decision()


def test_a_breakpoint_in_a_process_with_no_terminal_fails_at_once_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    keys = {"grid": "pandapower:case4gs", "controller": {"kind": HidesItsBreakpoint, "transport": "zmq"}}
    with pytest.raises(cosim.RunFailed, match="no terminal in this process; add --transport inproc"):
        cosim.run(keys, tmp_path, report=False)
