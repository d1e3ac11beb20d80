import pandapower as pp
import pytest
from browser import chromium

MARKUP = '</script><img src=x onerror="window.injected=1">'


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def village(tmp_path_factory):
    """A grid file with two feeders. Line 1 supplies buses 3 and 4, and its name is markup."""
    net = pp.create_empty_network()
    for number, (x, y) in enumerate([(0, 0), (2, 0), (4, 2), (4, -2), (6, -2)]):
        pp.create_bus(net, 0.4 if number else 20, name=f"Bus {number}", geodata=(x, y))
    pp.create_ext_grid(net, 0)
    pp.create_transformer(net, 0, 1, "0.25 MVA 20/0.4 kV", name="Substation")
    for ends, name in (((1, 2), "North"), ((1, 3), MARKUP), ((3, 4), "Farm lane")):
        pp.create_line(net, *ends, 0.1, "NAYY 4x150 SE", name=name)
        pp.create_load(net, ends[1], 0.01)
    pp.create_switch(net, 1, 0, "l", name="North breaker")
    pp.create_sgen(net, 2, 0.02, sn_mva=0.03, name="Roof")
    pp.to_json(net, str(path := tmp_path_factory.mktemp("grid") / "village.json"))
    return path
