"""Hebbian behaviour from fixed weights."""

import json
from pathlib import Path

import hebbian
import numpy as np


def test_six_evolved_nodes_follow_only_what_was_driven_alike():
    """The genes are those that `benchmarks/classic/hebbian.py` prints."""
    genes = np.array(json.loads(Path(hebbian.__file__).with_name("hebbian.json").read_text()))
    fitness = hebbian.fitness(hebbian.correlations(np.array([genes, 0 * genes]), trials=40, seed=7))
    assert fitness[0] > 0.8
    assert abs(fitness[1]) < 0.2
