"""`controller.timeout` ends a controller that hangs in the run's own process."""

import asyncio
import subprocess
import threading
import time

import pytest
from support import GRIDLOOP, scenario

import cosim

GRID, TIME = "pandapower:simple_four_bus_system", {"duration": "2h"}
HANGS = """
import threading, time
from agents import Controller, Decision

def sleep():
    time.sleep(100)

def spin():
    while True:
        pass

def deadlock():
    with (lock := threading.Lock()):
        lock.acquire(timeout=100)

def swallow():
    while True:
        try:
            time.sleep(0.1)
        except BaseException:
            pass

def give_up():
    try:
        time.sleep(100)
    except BaseException:
        pass

def slow():
    time.sleep(0.1)

class Hangs(Controller):
    def __init__(self, area, how, at):
        super().__init__(area)
        self.hang, self.at = globals()[how], at
        if at == "start":
            self.hang()

    def step(self, state, observation, inbox):
        count = int(state.get("count", 0))
        if self.at in (count, "always"):
            self.hang()
        return Decision({"count": count + 1})
"""


def hanging(write, how, at=3, timeout="300ms"):
    controller = {"kind": f"{write(HANGS, 'mine.py')}:Hangs", "timeout": timeout, "params": {"how": how, "at": at}}
    return scenario(GRID, time=TIME, controller=controller)


def in_a_notebook(run, *arguments, **keys):
    async def cell():
        return run(*arguments, **keys)

    return asyncio.run(cell())


@pytest.mark.parametrize("how", ["sleep", "spin", "deadlock", "swallow", "give_up"])
def test_a_hung_step_ends_the_run_which_names_the_place_and_keeps_its_steps(simulate, write, how):
    with pytest.raises(
        cosim.RunFailed, match=r"mine.py:Hangs did not answer within 0.3 s \(.*mine.py:\d+\)"
    ) as failure:
        simulate(hanging(write, how))
    result = failure.value.result
    assert (result.summary["steps"], len(result.table("price"))) == (3, 3)
    assert f"in {how}" in (result.folder / "traceback.txt").read_text()


def test_a_hung_constructor_ends_the_run(simulate, write):
    with pytest.raises(cosim.RunFailed, match="did not start within"):
        simulate(hanging(write, "sleep", "start"))


@pytest.mark.parametrize("how", ["sleep", "spin"])
def test_it_also_ends_outside_the_main_thread(simulate, write, how):
    before = set(threading.enumerate())
    with pytest.raises(cosim.RunFailed, match="did not answer within") as failure:
        in_a_notebook(simulate, hanging(write, how))
    assert failure.value.result.summary["steps"] == 3
    for thread in set(threading.enumerate()) - before if how == "spin" else ():
        thread.join(20)
        assert not thread.is_alive()


def test_it_ends_a_hardware_run(write, tmp_path):
    made = hanging(write, "sleep").model_copy(update={"time": scenario(time={"step": "20ms", "duration": "1s"}).time})
    with pytest.raises(cosim.RunFailed, match="did not answer within") as failure:
        cosim.run_hardware(made, tmp_path / "run", report=False)
    assert len(failure.value.result.table("pace")) == 3


def test_the_limit_is_for_each_answer_and_not_for_their_sum(simulate, write):
    assert simulate(hanging(write, "slow", "always", "600ms")).summary["status"] == "ok"


def test_time_at_a_breakpoint_does_not_count(write, tmp_path):
    write(HANGS.replace("def slow():\n    time.sleep(0.1)", "def slow():\n    breakpoint()\n    pass"), "mine.py")
    path = write(f"grid: {GRID}\ncontroller: {{kind: 'mine.py:Hangs', timeout: 1s, params: {{how: slow, at: 0}}}}")
    command = [*GRIDLOOP, "run", path, "--out", tmp_path / "run"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert "slow()" in process.stdout.readline()
        time.sleep(2.5)
        process.communicate("continue\n", timeout=120)
    assert process.returncode == 0
