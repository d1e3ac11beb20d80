"""The kernel's cache is never stale, and a start that finds it needs no compiler."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from agents.devices import battery, charger, heat_pump
from cosim.kernel import machine_code, sources
from cosim.kernel.stages import TYPES, run_stages
from cosim.kernel.workspace import Columns, Workspace


def test_the_fingerprint_changes_with_every_rule_constant_and_record_that_goes_into_the_kernel(monkeypatch):
    seen = [sources.fingerprint(run_stages, TYPES)]
    monkeypatch.setattr(heat_pump, "shedding_eur_per_mwh", None)
    assert sources.fingerprint(run_stages, TYPES) == seen[0]
    for owner, name, value in [
        (heat_pump, "APPROACH_K", 6.0),
        (charger, "uncharged_mwh", lambda deferred_mwh, deferrable_mwh: 0.0),
        (heat_pump.cop, "__code__", battery.within_limits_mw.__code__),
        (sources, "processor", lambda: ("another", "CPU", "")),
    ]:
        monkeypatch.setattr(owner, name, value)
        seen.append(sources.fingerprint(run_stages, TYPES))
    seen.append(sources.fingerprint(run_stages, TYPES | {"load.bus": np.dtype(np.int64)}))
    assert len(set(seen)) == 6


def test_a_warm_start_imports_no_compiler_and_says_nothing():
    code = "import sys; sys.modules['numba'] = None; import cosim.kernel.machine_code as m; m.compiled_stages()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Empty caches, and the list of the compiler's calls."""
    calls = []
    monkeypatch.setenv("GRIDLOOP_CACHE", str(tmp_path / "user"))
    monkeypatch.setattr(machine_code, "BESIDE_THE_SOURCE", tmp_path / "install")
    monkeypatch.setattr(machine_code, "_compile", lambda key, kernel: (calls.append(key), time.sleep(0.2), b"code")[2])
    return calls


def test_workers_that_start_together_compile_once_and_a_damaged_file_is_made_again(compilations, tmp_path):
    together = threading.Barrier(3, timeout=30)
    with ThreadPoolExecutor(3) as pool:
        codes = list(pool.map(lambda _: (together.wait(), machine_code.object_code())[1], range(3)))
    assert (codes, len(compilations)) == ([b"code"] * 3, 1)
    for path in tmp_path.rglob("*.o"):
        path.write_bytes(b"co")
    assert (machine_code.object_code(), len(compilations)) == (b"code", 2)


@pytest.mark.parametrize("blocked", [["install"], ["user"], ["install", "user"]], ids="+".join)
def test_a_folder_that_cannot_be_written_does_not_stop_a_run(compilations, tmp_path, blocked, capsys):
    for name in blocked:
        (tmp_path / name).write_text("A file in its place stops even the superuser.")
    assert [machine_code.object_code(), machine_code.object_code()] == [b"code"] * 2
    assert len(compilations) == len(blocked)
    assert ("set GRIDLOOP_CACHE" in capsys.readouterr().err) == (len(blocked) == 2)


def test_an_array_of_the_wrong_type_or_size_never_reaches_the_machine_code():
    arrays, columns = Workspace(TYPES), Columns(TYPES, {"load.p_mw": 3}, "given.")
    for wrong in (np.zeros(3, np.float32), np.zeros(6)[::2]):
        with pytest.raises(TypeError, match="contiguous rows of float64"):
            arrays.bind({"given.load.p_mw": wrong})
    with pytest.raises(ValueError, match=r"shape \(5, 3\)"):
        arrays.bind_block(columns, {"load.p_mw": np.zeros((4, 3))}, 5)
