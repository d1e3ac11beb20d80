"""Each disturbance keeps the promise of its parameters, at any step length."""

import json

import numpy as np
import pytest
from scipy import stats
from support import LV, MV, world

from cosim.environment import Environment

steps = pytest.mark.parametrize("step", ["15min", "5min"])


def course(disturbances, days=120, step="15min", grid=LV, **keys):
    """Each key's (steps, elements), and the events."""
    time = {"start": "2016-04-01", "duration": f"{days}d", "step": step}
    made = world(grid, time=time, disturbances=disturbances, **keys)
    environment, blocks, events = Environment(made), [], []
    for _ in range(0, made.clock.steps, environment.block_steps):
        values, new = environment.next_block()
        blocks.append(values)
        events += new
    return {key: np.vstack([block[key] for block in blocks])[: made.clock.steps] for key in blocks[0]}, events


def ratio(key, disturbance, **keys):
    """Disturbed over undisturbed; NaN where the latter is zero."""
    (disturbed, events), (calm, _) = course([disturbance], **keys), course([], **keys)
    return disturbed[key] / np.where(np.abs(calm[key]) > 1e-9, calm[key], np.nan), events


@steps
def test_load_noise_has_its_sigma_and_its_memory(step):
    factor, events = ratio("load.p_mw", {"kind": "load_noise", "sigma": 0.2, "tau": "2h"}, step=step)
    factor = factor[:, ~np.isnan(factor).any(axis=0)]
    lag = 120 // int(step[:-3])
    assert factor.mean() == pytest.approx(1, abs=0.01)
    assert factor.std() == pytest.approx(0.2, rel=0.03)
    assert np.corrcoef(np.log(factor[lag:]).ravel(), np.log(factor[:-lag]).ravel())[0, 1] == pytest.approx(
        1 / np.e, abs=0.03
    )
    assert abs(np.corrcoef(factor[:, 0], factor[:, 1])[0, 1]) < 0.1
    assert [event.kind for event in events] == ["load_noise"]


@steps
def test_clouds_have_their_rate_duration_and_depth(step):
    clouds = {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": 0.7}
    factor, events = ratio("sgen.p_available_mw", clouds, step=step)
    minutes = [json.loads(event.detail)["duration_s"] / 60 for event in events]
    assert len(events) == pytest.approx(720, abs=3.3 * 720**0.5)
    assert stats.kstest(minutes, "uniform", (15, 45)).pvalue > 0.001
    # Campbell's theorem gives the mean of a product over a Poisson process.
    assert np.nanmean(factor) == pytest.approx(np.exp(-0.7 * 6 * 37.5 / 1440), abs=0.02)


def test_a_cloud_shades_only_pv_and_only_while_it_lasts():
    cloud = {"kind": "clouds", "at": "12h", "duration": "20min", "depth": 0.6}
    factor, _ = ratio("sgen.p_available_mw", cloud, grid=MV, days=1)
    is_pv = world(MV).net.sgen.type.isin(["PV", "PV_MV", "lv_RES"]).to_numpy()
    assert 0 < is_pv.sum() < len(is_pv)
    np.testing.assert_allclose(np.nanmean(factor[47:51, is_pv], axis=1), [1, 0.4, 0.8, 1])
    assert np.nanmin(factor[:, ~is_pv]) == 1
