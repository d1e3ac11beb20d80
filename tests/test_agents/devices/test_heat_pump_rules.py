"""The heat pump's rules on torch tensors, as training needs them."""

from dataclasses import fields, replace

import numpy as np
import pytest
from support import resolved

from agents.devices import heat_pump


def test_torch_gives_the_same_powers_and_the_exact_gradient():
    torch = pytest.importorskip("torch")
    pumps = resolved(add=[{"kind": "heat_pump", "share": 1, "p_mw": 0.004}]).grid.heat_pump
    tensors = replace(pumps, **{each.name: torch.tensor(getattr(pumps, each.name)) for each in fields(pumps)})
    state = np.linspace(18, 24, len(pumps)), np.linspace(15, -15, len(pumps)), pumps.sn_mva
    as_tensors = [torch.tensor(values) for values in state]
    powers = torch.stack(heat_pump.power_range_mw(tensors, *as_tensors, 0.25))
    np.testing.assert_allclose(powers.numpy(), heat_pump.power_range_mw(pumps, *state, 0.25), atol=1e-12)
    p_mw = powers[1].requires_grad_()
    heat_pump.temperature_after_c(tensors, *as_tensors[:2], p_mw, 0.25).sum().backward()
    np.testing.assert_allclose(p_mw.grad.numpy(), heat_pump.thermal_response(pumps, state[1], 0.25)[2])
