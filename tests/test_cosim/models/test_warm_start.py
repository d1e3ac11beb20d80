"""A warm start reads the grid from the cache, gives the same run folder, and is never stale."""

import json
import os
import subprocess
import sys

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest
from support import LV

import cosim
from cosim.core.cache import cache_root, private_folder
from cosim.models import array_cache
from cosim.models.steady_state import opening
from cosim.simulation import build

RUN = """
import json, sys, cosim
cosim.run(json.loads(sys.argv[1]), sys.argv[2], report=False)
slow = {"pandapower", "simbench", "matplotlib", "numba", "scipy.signal", "scipy.stats"}
print(json.dumps(sorted(slow & set(sys.modules))))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache of arrays, beside the other content of the usual cache."""
    (root := tmp_path / "cache").mkdir()
    for kept in cache_root().glob("*"):
        if not kept.name.startswith("arrays"):
            (root / kept.name).symlink_to(kept)
    monkeypatch.setenv("GRIDLOOP_CACHE", str(root))
    return private_folder("arrays")


@pytest.fixture
def start(folder, monkeypatch):
    """Resolves a scenario as a new process would. Returns it, and whether pandapower had to open the grid."""
    opened, open_grid = [], opening.open_grid
    monkeypatch.setattr(opening, "open_grid", lambda *given: opened.append(given) or open_grid(*given))

    def resolve(grid, **keys):
        opened.clear()
        build._last_opened.clear()
        return build.resolve_scenario(cosim.Scenario(grid=str(grid), **keys)), bool(opened)

    return resolve


@pytest.fixture
def grid_file(tmp_path):
    pp.to_json(pandapower.networks.simple_four_bus_system(), path := tmp_path / "four.json")
    return path


def test_a_warm_run_needs_no_pandapower_and_writes_the_same_folder(folder, tmp_path):
    keys = {
        "grid": LV,
        "time": {"start": "2016-06-06 10:00", "duration": "2h"},
        "controller": "local",
        "add": [
            {"kind": "pv", "buses": ["LV1.101 Bus 5"], "p_mw": 0.05, "profile": "PV1"},
            {"kind": "heat_pump", "share": 0.2, "p_mw": 0.004},
        ],
        "disturbances": [
            {"kind": "clouds"},
            {"kind": "outage", "target": "line", "name": "LV1.101 Line 3", "at": "1h"},
        ],
    }
    runs = []
    for name in ("cold", "warm"):
        command = [sys.executable, "-c", RUN, json.dumps(keys), tmp_path / name]
        imported = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)
        files = {path.relative_to(tmp_path / name): path.read_bytes() for path in (tmp_path / name).rglob("*.*")}
        summary = json.loads(files.pop(next(path for path in files if path.name == "summary.json")))
        runs.append((imported, files, summary | {"timing": None}))
    (cold_imports, *cold), (warm_imports, *warm) = runs
    assert ("pandapower" in cold_imports, warm_imports) == (True, [])
    assert warm == cold
    assert len(pp.from_json(tmp_path / "warm" / "grid.json").sgen) == 9


def test_a_changed_file_is_read_again_even_with_the_same_size_and_time(start, grid_file):
    assert [start(grid_file)[1] for _ in range(2)] == [True, False]
    before = grid_file.stat()
    grid_file.write_text(grid_file.read_text().replace("0.03,", "0.04,"))
    os.utime(grid_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start(grid_file)[0].profiles.constant["load.p_mw"].tolist() == [0.04, 0.04]


@pytest.mark.parametrize(
    "keys",
    [
        {"add": [{"kind": "battery", "buses": [2], "p_mw": 0.01}]},
        {"devices": [{"target": "bus", "max_vm_pu": 1.02}]},
        {"objective": {"vm_pu": [0.9, 1.1]}},
        {"objective": {"max_loading_percent": 70}},
    ],
)
def test_each_change_of_the_grid_has_its_own_entry(start, grid_file, keys):
    plain, _ = start(grid_file)
    (cold, was_opened), (warm, was_opened_again) = start(grid_file, **keys), start(grid_file, **keys)
    assert (was_opened, was_opened_again) == (True, False)
    assert repr(warm.grid) == repr(cold.grid) != repr(plain.grid)
    assert warm.model.net_json() == pp.to_json(cold.net).encode() != plain.model.net_json()


def test_new_code_or_a_new_library_opens_the_grid_again(start, grid_file, tmp_path, monkeypatch):
    start(grid_file)
    monkeypatch.setattr(array_cache, "library_versions", lambda: {"pandapower": "9"})
    assert [start(grid_file)[1] for _ in range(2)] == [True, False]
    (source := tmp_path / "module.py").write_text("x = 1")
    monkeypatch.setattr(array_cache, "PACKAGES", [tmp_path])
    monkeypatch.setattr(array_cache, "_SOURCES", array_cache._sources_hash())
    assert [start(grid_file)[1] for _ in range(2)] == [True, False]
    source.write_text("x = 2")
    # This process has imported the old code, and so stores nothing more.
    assert [start(grid_file, objective={"vm_pu": [0.9, 1.1]})[1] for _ in range(2)] == [True, True]
    monkeypatch.setattr(array_cache, "_SOURCES", array_cache._sources_hash())
    assert start(grid_file)[1]


def test_a_file_that_changes_under_a_warm_run_is_refused(start, grid_file):
    start(grid_file)
    warm, _ = start(grid_file)
    grid_file.write_text(grid_file.read_text().replace("0.03,", "0.04,"))
    with pytest.raises(cosim.InputError, match="has changed while in use"):
        warm.model.net_json()


def test_a_problem_is_reported_at_each_start(start, grid_file):
    for _ in range(2):
        with pytest.raises(cosim.InputError, match="no bus 40"):
            start(grid_file, add=[{"kind": "battery", "buses": [40], "p_mw": 0.01}])


def test_a_damaged_entry_is_made_again(start, grid_file, folder):
    cold, _ = start(grid_file)
    (entry,) = folder.glob("*.arrays")
    entry.write_bytes(entry.read_bytes().replace(np.float64(0.03).tobytes(), np.float64(0.04).tobytes()))
    again, was_opened = start(grid_file)
    assert (was_opened, repr(again.grid), start(grid_file)[1]) == (True, repr(cold.grid), False)


def test_a_folder_that_others_can_open_is_not_used(start, grid_file, folder):
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o755)
    assert ([start(grid_file)[1] for _ in range(2)], list(folder.iterdir())) == ([True, True], [])


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 2500), ("MAX_ENTRIES", 2)])
def test_the_entries_that_were_used_longest_ago_are_removed(folder, monkeypatch, limit, value):
    monkeypatch.setattr(array_cache, limit, value)
    made = []
    for key in "abacab":
        for entry in folder.iterdir():  # File times are too coarse to order what follows so quickly.
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        array_cache.cached(key, np.ndarray, lambda key=key: made.append(key) or np.zeros(128))
    assert ("".join(made), len(list(folder.iterdir()))) == ("abcb", 4)
