"""The `local` inverter against EPRI's OpenDER, an independent model of IEEE 1547-2018. Powers are shares of the rating.

They differ in two ways. Below 20 % of rated power the standard (5.2) asks for less reactive power, which is all that
OpenDER gives by default, while ours keeps all of it. And ours does not trip above 1.10 pu.
"""

import itertools

import numpy as np
import opender
import pandapower as pp
import pandas as pd
import pytest
from support import wide

SN_MVA = 0.1
SOURCE_PU = np.linspace(0.89, 1.11, 45)
AVAILABLE = 0.0, 0.03, 0.06, 0.1, 0.15, 0.21, 0.5, 0.85, 0.92, 1.0
TOLERANCE = 2e-5
"""How close to the curves a step's equilibrium with the grid is solved."""


@pytest.fixture(scope="module")
def ours(simulate, tmp_path_factory):
    """One inverter behind a cable, so that it moves its own voltage, at each source voltage and available power."""
    folder, net = tmp_path_factory.mktemp("opender"), pp.create_empty_network()
    source, end = pp.create_buses(net, 2, vn_kv=0.4)
    pp.create_ext_grid(net, source)
    pp.create_line(net, source, end, 0.05, "NAYY 4x150 SE")
    pp.create_sgen(net, end, SN_MVA, sn_mva=SN_MVA)
    pp.to_json(net, str(folder / "grid.json"))
    sweep = pd.DataFrame(itertools.product(AVAILABLE, SOURCE_PU), columns=["available", "source"])
    sweep.index = pd.date_range("2016-08-01", periods=len(sweep), freq="15min", name="time")
    sweep.to_csv(folder / "sweep.csv")
    file = {"file": str(folder / "sweep.csv"), "unit": "pu"}
    result = simulate(
        folder / "grid.json",
        time={"start": "2016-08-01 00:00", "duration": f"{15 * len(sweep)}min", "step": "15min"},
        profiles=[
            {"target": "sgen", "column": "available", **file},
            {"target": "ext_grid", "column": "source", **file},
        ],
        controller={"kind": "local"},
    )
    available, p, q = (wide(result, f"sgen.{key}")[:, 0] / SN_MVA for key in ("p_available_mw", "p_mw", "q_mvar"))
    steps = pd.DataFrame({"vm_pu": wide(result, "bus.vm_pu")[:, end], "available": available, "p": p, "q": q})
    assert steps.notna().all(axis=None)
    return steps


def settled(steps, **settings):
    """OpenDER's `p`, `q` and `status` at each step's voltage and available power, from its category B defaults."""
    der = opender.DER_PV(QV_MODE_ENABLE=True, PV_MODE_ENABLE=True, **settings)
    assert der.der_file.NP_NORMAL_OP_CAT == "CAT_B"
    rows = []
    for step in steps.itertuples():
        der.update_der_input(v_pu=step.vm_pu, p_dc_pu=step.available, f=60)
        # Each call lasts over a day, far longer than any of its lags and delays.
        before, after = [der.run() for _ in range(3)][1:]
        assert after == pytest.approx(before, abs=1e-6)
        rows.append((der.p_out_pu, der.q_out_pu, der.der_status))
    return pd.DataFrame(rows, steps.index, ["p", "q", "status"])


@pytest.fixture(scope="module")
def untripped(ours):
    return ours[ours.vm_pu < 1.1]


def assert_close(actual, wanted):
    assert len(actual) > 10
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=TOLERANCE)


def test_the_sweep_meets_every_part_of_both_curves_at_every_power_and_the_rating(ours):
    for _, level in ours.groupby("available"):
        assert np.histogram(level.vm_pu, [0.88, 0.92, 0.98, 1.02, 1.06, 1.08, 1.1, 1.12])[0].min() >= 2
    at_rating = ours[np.hypot(ours.p, ours.q) > 1 - TOLERANCE]
    assert at_rating.q.min() < -0.2 < 0.4 < at_rating.q.max()


def test_active_power_agrees_everywhere_and_reactive_power_from_a_fifth_of_the_rating(untripped):
    theirs, enough = settled(untripped), untripped.p >= 0.2
    assert_close(untripped.p, theirs.p)
    assert_close(untripped.q[enough], theirs.q[enough])


def test_below_a_fifth_we_keep_the_reactive_power_that_the_standard_lets_an_inverter_give_up(untripped):
    low = untripped[untripped.p < 0.2]
    theirs = settled(low)
    required = np.where(theirs.p < 0.05, 0, 0.44 * theirs.p / 0.2)
    assert_close(low.q.clip(-required, required), theirs.q)
    assert (low.q - theirs.q).abs().max() == pytest.approx(0.44)


def test_everything_agrees_with_an_inverter_that_keeps_its_reactive_power_at_night(untripped):
    theirs = settled(untripped, NP_Q_CAPABILITY_LOW_P="SAME")
    assert_close(untripped[["p", "q"]], theirs[["p", "q"]])


def test_above_110_percent_opender_trips_and_we_go_on_absorbing(ours):
    high = ours[ours.vm_pu > 1.1]
    theirs = settled(high, NP_Q_CAPABILITY_LOW_P="SAME")
    assert set(theirs.status) == {"Trip"}
    assert_close(theirs[["p", "q"]], 0)
    assert_close(high.p, 0)
    assert_close(high.q, -0.44)
