"""The evolution strategy CMA-ES, which minimises a cost without its gradient."""

from collections.abc import Callable

import numpy as np
from cmaes import CMA

from agents.grid.arrays import Floats

MAX_DRAWS = 200


def evolve(
    costs: Callable[[Floats, int], Floats],
    start: Floats,
    sigma: float,
    population: int,
    generations: int,
    seed: int,
    admit: Callable[[Floats], bool] = lambda genes: True,
) -> tuple[Floats, Floats]:
    """Minimises `costs` by CMA-ES, from the genes `start` with the step size `sigma`.

    `costs` takes (population, genes) and the generation's number. Only what `admit` passes is tried. Returns the best
    genes that were tried, and the mean of the last generation, which is the better estimate if costs are noisy.
    """
    search = CMA(start, sigma, population_size=population, seed=seed)
    best, least = start, np.inf

    def draw() -> Floats:
        return next(filter(admit, (search.ask() for _ in range(MAX_DRAWS))), best)

    for generation in range(generations):
        genes = np.array([draw() for _ in range(population)])
        values = np.nan_to_num(costs(genes, generation), nan=1e30)
        search.tell(list(zip(genes, values.tolist(), strict=True)))
        if values.min() < least:
            best, least = genes[values.argmin()], values.min()
    return best, search.mean
