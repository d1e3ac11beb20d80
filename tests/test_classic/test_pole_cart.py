"""The context estimator on the pole-cart."""

import numpy as np
from pole_cart import after_jumps, log_errors, pole_carts


def test_the_pole_and_its_mass_are_found_within_5_percent_in_ten_steps_after_each_jump():
    off = after_jumps(log_errors(pole_carts(np.random.default_rng(5), 40)))
    assert off[:, 0].max() > 0.5 and off[:, 9:].max() < 0.05
