"""Reinforcement by a gated dipole."""

import pytest
from shuttle_box import ACTIONS, live


def test_the_dipole_teaches_to_avoid_and_to_escape_and_avoiding_needs_its_on_channel():
    taught, by_relief, untaught = (live(100, 300, 7, on, off) for on, off in ((1, 1), (0, 1), (0, 0)))
    assert taught.avoids > 0.75
    assert taught.escapes > 0.9
    assert by_relief.escapes > 0.9
    assert (by_relief.avoids, *untaught) == pytest.approx([1 / ACTIONS] * 3, abs=0.06)
