import tempfile

import pandapower as pp
import psutil
import pytest

import cosim


@pytest.fixture(scope="session")
def three_buses(tmp_path_factory):
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 3, 0.4)
    pp.create_ext_grid(net, 0)
    pp.create_lines(net, buses[:-1], buses[1:], 0.1, "NAYY 4x150 SE")
    pp.create_loads(net, [1, 2], 0.01)
    pp.create_sgen(net, 2, 0.005, sn_mva=0.05)
    pp.create_storage(net, 2, 0, max_e_mwh=0.1, min_p_mw=-0.02, max_p_mw=0.02, sn_mva=0.02)
    pp.to_json(net, str(path := tmp_path_factory.mktemp("adapters") / "grid.json"))
    return path


@pytest.fixture
def with_adapters(three_buses, simulate, tmp_path, monkeypatch):
    """Runs an hour with these simulators, also if it fails, and asserts that no process or folder is left."""
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def run(*simulators, **keys):
        before, keys = (
            set(psutil.Process().children()),
            {"time": {"start": "2016-08-13 11:00", "duration": "1h"}} | keys,
        )
        try:
            result = simulate(three_buses, simulators=list(simulators), **keys)
        except cosim.RunFailed as failure:
            result = failure.result
        assert set(psutil.Process().children()) <= before and not list(temporary.iterdir())
        return result

    return run
