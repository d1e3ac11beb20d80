"""`gridloop experience train`: the networks that estimate a context, trained on synthetic elements."""

from collections.abc import Callable
from pathlib import Path

from cosim.training.driver import training_into


def train(out: Path, seed: int, updates: int | None, progress: Callable[[int, int], None]) -> None:
    """Writes the weights to the new file `out`. `progress` gets how many networks are done, and of how many."""
    with training_into(out) as save:
        from agents.learning.experience import training

        save(training.train(seed, updates or training.UPDATES, progress).encode())
