"""Brain-like stochastic search beside branch exchange and exhaustive search, on random loadings and outages.

    python benchmarks/reconfigure.py [--problems N] [--model FILE] [--validation]

None of the three grids is among those of the shipped network's training. `--validation` takes the training's grids in
their place, with other problems.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandapower.networks as pn
from threadpoolctl import threadpool_limits

import cosim
from agents.grid.objective import KWH_PER_MWH, VOLTAGE_EUR_PER_PU
from agents.powerflow.models import flows_of
from agents.reconfigure.problem import Problem
from agents.reconfigure.proposal import open_model, shipped_model
from agents.reconfigure.search import bliss, branch_exchange
from agents.reconfigure.tree import Tree
from cosim.simulation.build import resolve_scenario
from cosim.simulation.loading import load_resolved
from cosim.training.reconfigure import RandomProblems

GRIDS = {
    "case33bw": {"grid": "pandapower:case33bw"},
    "Oberrhein": {"grid": "pandapower:mv_oberrhein"},
    "1-MV-rural": {"grid": "simbench:1-MV-rural--2-sw", "time": {"duration": "360d", "step": "5h"}},
}
EQUAL = 1e-6
"""Costs within this share of each other count as equal."""


def adjacent_exchange(problem: Problem) -> np.ndarray:
    """The cheapest form of branch exchange: each open point moves one edge at a time, for as long as that gains."""
    graph, best, improved = problem.graph, problem.graph.nearest_tree(), True
    while improved:
        improved = False
        for close in np.flatnonzero(~best).tolist():
            tree, start = Tree(graph, best), best
            loop = tree.loops[tree.open == close][0] * graph.free[tree.edge]
            for side in (1, -1):
                for edge in tree.edge[loop == side][::-1]:
                    if problem.cost(trial := tree.exchanged(close, edge)) >= problem.cost(best):
                        break
                    best = trial
            improved |= best is not start
    return best


class Exhaustive:
    """All 50,751 radial states of case33bw, by a backward-forward sweep that shares no code with the search."""

    def __init__(self) -> None:
        net = pn.case33bw()
        ends, self._load_bus = net.line[["from_bus", "to_bus"]].to_numpy(int), net.load.bus.to_numpy(int)
        z_pu = (net.line.r_ohm_per_km + 1j * net.line.x_ohm_per_km).to_numpy() / 12.66**2
        opened = np.array(list(itertools.combinations(range(37), 5)))
        closed = np.ones((len(opened), 37), bool)
        np.put_along_axis(closed, opened, False, axis=1)
        reached, by_line = np.tile(np.arange(33)[:, None] == 0, len(closed)), closed.T.copy()
        for _, (line, (a, b)) in itertools.product(range(32), enumerate(ends)):
            reached[[a, b]] |= by_line[line] & (reached[a] | reached[b])
        self.closed = closed[reached.all(axis=0)]
        # For each state, its lines in an order in which each one starts at a bus that is already supplied.
        rows, supplied, order = np.arange(len(self.closed)), np.tile(np.arange(33) == 0, (len(self.closed), 1)), []
        for _ in range(32):
            line = (self.closed & (supplied[:, ends[:, 0]] != supplied[:, ends[:, 1]])).argmax(axis=1)
            forward = supplied[rows, ends[line, 0]]
            order.append((ends[line, 1 - forward], ends[line, 1 * forward], z_pu[line]))
            supplied[rows, order[-1][1]] = True
        self._order = order
        assert len(self.closed) == 50_751

    def best(self, problem: Problem, failed: np.ndarray) -> tuple[float, np.ndarray]:
        """The least cost of a state that supplies all load, and its open lines. It is infinite if there is none."""
        usable = np.flatnonzero(~self.closed[:, failed].any(axis=1))
        if not len(usable):
            return np.inf, usable
        count, load = len(usable), np.zeros(33, complex)
        load[self._load_bus] = problem.point["load.p_mw"] + 1j * problem.point["load.q_mvar"]
        first = 33 * np.arange(count)
        order = [(first + a[usable], first + b[usable], z[usable]) for a, b, z in self._order]
        v, load = np.ones(33 * count, complex), np.tile(load, count)
        with np.errstate(all="ignore"):
            for _ in range(25):
                before, current = v.copy(), (load / v).conj()
                for parent, child, _ in order[::-1]:
                    current[parent] += current[child]
                for parent, child, z_pu in order:
                    v[child] = v[parent] - z_pu * current[child]
            losses_mw = sum(z_pu.real * np.abs(current[child]) ** 2 for _, child, z_pu in order)
        excess_pu = (0.9 - np.abs(v)).clip(min=0).reshape(count, 33).sum(axis=1)
        prices, operations = problem.prices, (self.closed[usable] != problem.graph.present).sum(axis=1)
        cost = KWH_PER_MWH * prices.loss_eur_per_kwh * losses_mw + prices.operation_eur_per_h * operations
        cost += VOLTAGE_EUR_PER_PU * problem.graph.elements.grid.supply_mva * excess_pu
        cost = np.where(np.abs(v - before).reshape(count, 33).max(axis=1) < 1e-4, cost, np.inf)
        return float(cost.min()), np.flatnonzero(~self.closed[usable[cost.argmin()]])


def fresh(problem: Problem) -> Problem:
    """The same problem with no power flow solved or cached."""
    return Problem(problem.graph, flows_of(problem.graph.elements.grid), problem.point, problem.prices)


def compare(name: str, problems: list[Problem], methods: dict[str, Callable[[Problem], np.ndarray]]) -> None:
    """Prints a table with a row for each method. The first is the reference."""
    figures = np.zeros((3, len(methods), len(problems)))
    for (row, method), (column, given) in itertools.product(enumerate(methods.values()), enumerate(problems)):
        problem, began = fresh(given), time.process_time()
        cost = problem.cost(method(problem))
        figures[:, row, column] = cost, problem.power_flows, 1000 * (time.process_time() - began)
    costs, flows, ms = figures
    solvable = np.isfinite(costs).any(axis=0)
    found, least = costs[:, solvable], costs.min(axis=0)[solvable]
    print(f"\n{name}: {len(problems)} problems, of which {(~solvable).sum()} have no state with a solution")
    print(f"{'':34}{'best':>7}{'excess':>9}{'better':>8}{'worse':>7}{'at most':>9}{'flows':>7}{'ratio':>7}{'ms':>7}")
    for row, method in enumerate(methods):
        best, excess = (found[row] <= least * (1 + EQUAL)).mean(), (found[row] / least - 1).clip(max=1).mean()
        better, worse = (found[row] < found[0] * (1 - EQUAL)).sum(), (found[row] > found[0] * (1 + EQUAL)).sum()
        behind = np.fmax(found[row] / found[0] - 1, 0).max()
        effort = f"{flows[row].mean():7.1f}{flows[row].sum() / flows[0].sum():7.3f}{ms[row].mean():7.1f}"
        print(f"{method:34}{best:7.1%}{excess:9.3%}{better:8}{worse:7}{behind:9.2%}{effort}")


def against_exhaustive(source: RandomProblems, methods: dict[str, Callable], random: np.random.Generator) -> None:
    """case33bw as it is, and then at a random loading with each line failed in turn."""
    exhaustive, own = Exhaustive(), source.normal.present
    net = pn.case33bw()
    point = source.point(random) | {f"load.{key}": net.load[key].to_numpy(float) for key in ("p_mw", "q_mvar")}
    problem = source.problem(point, own, [])
    print(f"\ncase33bw as it is: exhaustive search opens {exhaustive.best(problem, np.zeros(0, int))[1]}")
    for name, method in methods.items():
        state = method(each := fresh(problem))
        loss_kw = each.solved(state).running_eur_per_h / each.prices.loss_eur_per_kwh
        opened = np.flatnonzero(~each.graph.positions(state))
        print(f"{name:34}opens {opened}, {loss_kw:.2f} kW, {each.power_flows} flows")

    problems = [source.problem(source.point(random), own, [line]) for line in range(1, 37)]
    least = np.array([exhaustive.best(each, np.array([line]))[0] for line, each in enumerate(problems, 1)])
    print(f"\nEach of 36 lines failed: exhaustive search restores all load after {np.isfinite(least).sum()}")
    for name, method in methods.items():
        solved = [(each := fresh(given), method(each)) for given in problems]
        costs = np.array([each.cost(state) for each, state in solved])
        restored = np.isfinite(costs) & [each.solved(state).unserved_mw == 0 for each, state in solved]
        optimal = (costs <= least * (1 + 1e-4)) & np.isfinite(least)
        print(f"{name:34}restores all after {restored[np.isfinite(least)].sum()} of those, optimal in {optimal.sum()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=60)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    network, draws = (
        open_model(options.model.read_bytes() if options.model else shipped_model()),
        np.random.default_rng(1),
    )
    methods = {
        "branch exchange": branch_exchange,
        "  adjacent edges only": adjacent_exchange,
        "BLiSS": lambda problem: bliss(problem, network, draws),
        "  with equally likely proposals": lambda problem: bliss(
            problem, lambda x: np.zeros(len(x["wire"]) // 2), draws
        ),
        "  with no proposals": lambda problem: bliss(problem, network, draws, sharpness=()),
    }
    if options.validation:
        grids = {path.stem: load_resolved(path) for path in sorted(Path(__file__).with_suffix("").glob("*.yaml"))}
    else:
        grids = {name: resolve_scenario(cosim.Scenario(**keys)) for name, keys in GRIDS.items()}
    print("best: the share of problems in which no method is cheaper. excess: the mean cost above the cheapest, each")
    print("counted up to 100 %. better to ratio: against branch exchange. flows, ms (CPU): for one problem.")
    for name, resolved in grids.items():
        source, random = RandomProblems(resolved), np.random.default_rng(2026)
        compare(name, [source(random) for _ in range(options.problems)], methods)
        if name == "case33bw":
            against_exhaustive(source, methods, random)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
