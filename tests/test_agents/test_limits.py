import numpy as np
import pytest
from support import LV, MV, NOON, assert_matches_runpp, wide


def test_balance_cancels_the_exchange_while_the_batteries_can(simulate):
    result = simulate(time={"start": "2016-08-13 03:00", "duration": "5h"}, controller="balance")
    assert np.abs(wide(result, "ext_grid.p_mw")).max() < 1e-6
    assert np.abs(wide(result, "storage.p_mw")).sum(axis=1).min() > 1e-4


def test_an_overload_is_curtailed_to_the_limit_and_no_further(simulate):
    result = simulate(time={"start": "2016-08-13 08:00", "duration": "8h"}, controller="balance")
    curtailing = (wide(result, "sgen.p_available_mw") - wide(result, "sgen.p_mw")).sum(axis=1) > 1e-9
    assert curtailing.sum() > 4
    assert wide(result, "trafo.loading_percent")[curtailing] == pytest.approx(99.9, abs=0.05)
    assert wide(result, "storage.soc_percent")[curtailing] == pytest.approx(100)


@pytest.mark.parametrize("kind", ["balance", "objectnet"])
def test_a_voltage_is_held_by_reactive_power_before_any_curtailment(simulate, kind):
    keys = {"time": {"start": "2016-12-24 00:00", "duration": "2d"}}
    assert simulate(MV, **keys).summary["violation_share"] > 0
    result = simulate(MV, controller=kind, **keys)
    assert result.summary["violation_share"] == 0
    assert result.summary["energy_kwh"]["curtailed"] < 1e-6
    assert_matches_runpp(result, int(wide(result, "bus.vm_pu").max(axis=1).argmax()))


def test_a_band_that_reactive_power_cannot_hold_is_held_by_curtailment(simulate):
    objective = {"vm_pu": [0.9, 1.0251], "max_loading_percent": 60}
    result = simulate(LV, time={**NOON, "duration": "4h"}, controller="balance", objective=objective)
    assert result.summary["violation_share"] == 0
    assert result.summary["energy_kwh"]["curtailed"] > 10
