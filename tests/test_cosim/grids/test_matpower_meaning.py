"""Runs of MATPOWER cases, checked against the bus equations of MATPOWER's manual."""

import numpy as np
import pytest
from support import resolved, wide

from cosim.core.errors import InputError
from cosim.grids.matlab import case_fields

HOUR = {"duration": "1h", "step": "1h"}
# Neither the buses nor the transformers are in order, and all three voltage levels have shunts or charging.
CASE = """function mpc = grid
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
    1 3  0  0 0 0 1 1 0 220 1 1.1 0.9;
    3 1 20  5 1 4 1 1 0  30 1 1.1 0.9;
    2 1 40 10 0 6 1 1 0 110 1 1.1 0.9;
    4 1  0  0 0 0 1 1 0 220 1 1.1 0.9;
];
mpc.gen = [1 0 0 100 -100 1 100 1 200 0; 2 10 2 50 -50 1 100 1 30 4];
mpc.branch = [
    1 4 0.01 0.08 0    100 0 0 0    0 1 -360 360;
    1 3 0.01 0.08 0.04 100 0 0 1    0 1 -360 360;
    4 2 0.01 0.08 0.06 100 0 0 0.98 0 1 -360 360;
    2 3 0.02 0.20 0.10 100 0 0 1.02 0 1 -360 360;
];
mpc.gencost = [2 0 0 2 50 0 0 0; 1 0 0 2 4 140 30 400];
"""


def generation_mva(result, text=CASE):
    """The power that must enter each bus, beyond its load, for the run's voltages to solve the case."""
    case = case_fields(text)
    bus, row = case["bus"], {number: row for row, number in enumerate(case["bus"][:, 0])}
    v = wide(result, "bus.vm_pu")[0] * np.exp(1j * np.radians(wide(result, "bus.va_degree")[0]))
    current = v * (bus[:, 4] + 1j * bus[:, 5]) / 100
    for start, end, r, x, b, *_, ratio, _, status in case["branch"][:, :11]:
        inner, outer = v[row[start]] / (ratio or 1), v[row[end]]
        current[row[start]] += status * ((inner - outer) / (r + 1j * x) + 0.5j * b * inner) / (ratio or 1)
        current[row[end]] += status * ((outer - inner) / (r + 1j * x) + 0.5j * b * outer)
    return v * current.conj() * 100 + bus[:, 2] + 1j * bus[:, 3]


def test_shunts_and_transformer_charging_sit_at_the_voltage_of_their_own_bus(simulate, write):
    np.testing.assert_allclose(generation_mva(simulate(write(CASE, "grid.m")))[1:], [0, 10 + 2j, 0], atol=1e-4)


@pytest.mark.parametrize("link", ["", "mpc.dcline = [1 4 1 5 0 0 0 1 1 -50 50 -20 20 -20 20 0 0];"])
def test_a_transformers_charging_goes_out_with_it(simulate, write, link):
    outage = {"kind": "outage", "target": "trafo", "index": 2}
    result = simulate(write(CASE + link, "grid.m"), disturbances=[outage])
    without = CASE.replace("1.02 0 1", "1.02 0 0")
    np.testing.assert_allclose(generation_mva(result, without)[1:3], [0, 10 + 2j], atol=1e-4)
    assert (wide(result, "shunt.q_mvar") == 0).sum() == 2


@pytest.mark.parametrize("sent_mw", [15, -15])
def test_a_dc_line_carries_its_power_and_holds_its_voltages(simulate, write, sent_mw):
    link = f"mpc.dcline = [2 3 1 {sent_mw} 0 0 0 1.01 0.99 -50 50 -20 20 -20 20 0.5 0.02];"
    result = simulate(write(CASE + link, "grid.m"))
    received_mw = sent_mw - (0.5 + 0.02 * sent_mw)
    np.testing.assert_allclose(generation_mva(result)[1:3].real, [received_mw, 10 - sent_mw], atol=1e-4)
    np.testing.assert_allclose(wide(result, "bus.vm_pu")[0, 1:3], [0.99, 1.01])


def test_a_dc_line_to_a_missing_bus_is_refused(write):
    with pytest.raises(InputError, match=r"mpc\.dcline, row 1: tbus is 9"):
        resolved(write(CASE + "mpc.dcline = [2 9 1 5 0 0 0 1 1 -50 50 -20 20 -20 20 0 0];", "grid.m"))


def test_an_idle_dc_line_and_other_unused_content_are_listed(simulate, write):
    assert not resolved(write(CASE, "grid.m")).model.notes
    more = "mpc.dcline = [1 3 1 0 0 0 0 1 1 -50 50 -20 20 -20 20 0 0];\nmpc.reserves.req = 60;"
    path = write(CASE.replace("-360 360", "-30 30") + more, "other.m")
    (note,) = resolved(path).model.notes
    assert all(part in note for part in ("mpc.dcline, row 1", "angmin", "mpc.reserves"))
    np.testing.assert_allclose(generation_mva(simulate(path))[1], 0, atol=1e-4)


@pytest.mark.parametrize(("kind", "p_mw"), [("none", 10), ("local", 10), ("opf", 30)])
def test_a_generator_at_a_pq_bus_keeps_its_schedule_until_it_is_dispatched(simulate, write, kind, p_mw):
    result = simulate(write(CASE, "grid.m"), time=HOUR, controller={"kind": kind})
    assert wide(result, "sgen.p_mw").item() == pytest.approx(p_mw, abs=1e-3)
    assert result.summary["cost_eur"]["generation"] == pytest.approx(np.interp(p_mw, [4, 30], [140, 400]), abs=0.1)
    assert result.summary["energy_kwh"]["curtailed"] == 0


@pytest.mark.parametrize(("kind", "p_mw"), [("none", 10), ("local", 10), ("opf", 16)])
def test_a_dispatched_generator_keeps_its_least_power_though_its_schedule_is_lower(simulate, write, kind, p_mw):
    dear = CASE.replace("1 30 4]", "1 30 16]").replace("4 140 30 400", "0 0 30 3000")
    result = simulate(write(dear, "grid.m"), time=HOUR, controller={"kind": kind})
    assert wide(result, "sgen.p_mw").item() == pytest.approx(p_mw, abs=1e-3)
