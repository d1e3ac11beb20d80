"""Learning with fixed weights. The genes are those that `benchmarks/classic/landmark.py --evolve` prints."""

import json

import landmark
import numpy as np

GENES = np.array(json.loads(landmark.GENES_FILE.read_text()))
LIVES = landmark.draw(lives=100, trials=10, seed=7)


def test_the_evolved_network_uses_the_light_rightly_under_both_rules_and_only_by_its_memory():
    correct = landmark.correct(GENES, LIVES)
    assert landmark.by_rule(correct).min() >= 0.8
    assert correct[:, 0].mean() < 0.65
    assert landmark.by_rule(landmark.correct(GENES, LIVES, forget=True)).mean() < 0.65
    # Evolution's own integration is far coarser than SciPy's.
    assert (landmark.scores_of(GENES, LIVES)[0] == correct).mean() > 0.9
