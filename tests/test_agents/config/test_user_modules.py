"""A controller runs with the user's modules as they are now, and as the run has them."""

import os
import sys

import pytest
from ports import free_port
from support import NOON, wide

import cosim
from agents.interface.registry import load_function, module_checksums

CONTROLLER = """
from agents import Controller, Decision
from tuning import gains

class Mine(Controller):
    def step(self, state, observation, inbox):
        return Decision(setpoints={"storage.p_mw": gains.POWER})
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    """Earlier tests' folders leave the search path, as they have modules of the same names."""
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not each.startswith(str(tmp_path.parent))])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in ("tuning", "tuning.gains", "levels", "mine"):
        sys.modules.pop(name, None)


def project(folder, power):
    """The value is two imports away. An edit keeps the size and the time, by which Python judges its compiled copy."""
    (folder / "tuning").mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text(CONTROLLER + "def power():\n    return gains.POWER\n")
    (folder / "tuning/gains.py").write_text("from levels import POWER\n")
    (folder / "levels.py").write_text(f"POWER = {power}\n")
    os.utime(folder / "levels.py", (1e9, 1e9))
    return folder / "mine.py"


@pytest.mark.parametrize("form", ["file", "module"])
def test_an_edited_module_is_imported_again(tmp_path, form):
    for power in (1, 2):
        path = project(tmp_path, power)
        sys.path += [str(tmp_path)] if form == "module" else []
        reference = f"{path}:power" if form == "file" else "mine:power"
        assert load_function(reference)() == power
        assert load_function(reference) is load_function(reference)
    assert set(module_checksums(reference)) == {"mine.py", "tuning/gains.py", "levels.py"}


def test_two_files_each_get_the_modules_beside_them(tmp_path):
    paths = {power: project(tmp_path / str(power), power) for power in (1, 2)}
    assert [load_function(f"{paths[power]}:power")() for power in (1, 2, 1)] == [1, 2, 1]


def test_a_module_in_a_folder_that_the_file_adds_to_the_path_counts(tmp_path, write):
    source = f"import sys\nsys.path.append({str(tmp_path / 'lib')!r})\nimport mine\npower = mine.power\n"
    for power in (1, 2):
        project(tmp_path / "lib", power)
        assert load_function(f"{write(source, 'outer.py')}:power")() == power


def test_a_node_refuses_an_older_module_and_takes_the_new_one_without_a_restart(simulate, processes, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    processes.node(address, "--controller", f"{project(tmp_path / 'node', 0.001)}:Mine")
    controller = {"kind": f"{project(tmp_path / 'run', 0.001)}:Mine", "transport": "zmq", "listen": address}

    def power():
        return wide(simulate(time=NOON | {"duration": "15min"}, controller=controller), "storage.p_mw")

    assert power() == pytest.approx(0.001)
    project(tmp_path / "run", 0.002)
    with pytest.raises(cosim.RunFailed, match=r"its node has another version of levels\.py than the run"):
        power()
    project(tmp_path / "node", 0.002)
    assert power() == pytest.approx(0.002)


def test_a_run_folder_tells_of_a_changed_import(simulate, tmp_path):
    project(tmp_path, 0.001)
    sys.path.append(str(tmp_path))
    first = simulate(time=NOON | {"duration": "15min"}, controller={"kind": "mine:Mine"})
    project(tmp_path, 0.002)
    again = simulate(cosim.load_scenario(first.folder / "scenario.yaml"))
    assert "A module that mine:Mine imports has changed since the run." in again.summary["notes"]
