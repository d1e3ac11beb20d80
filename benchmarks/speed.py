"""gridloop's speed against other tools, each as a ratio measured in one run. Prints Markdown. Use an idle machine.

pip install '.[benchmarks]' && python benchmarks/speed.py [PART ...] [--grids GRID ...] [--cpu]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import batch
import numpy as np
import peers
import realtime
import scaling
from peers import Clock, fastest
from stock import stock_step_ms
from threadpoolctl import threadpool_limits

import cosim
from cosim.core.step import CommandBlock, Commands, StepBlock
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.environment import Environment

START = "2016-06-06"
AGREEMENT_PU = 1e-5
"""A peer that is further from our voltages has not done the same work."""


class Sample(NamedTuple):
    """A grid, and how many steps of 15 minutes each kind of work takes on it."""

    code: str
    flows: int
    recorded: int
    agents: int
    series: int
    stock: int


GRIDS = {
    "lv": Sample("1-LV-rural1--2-sw", 2688, 19_200, 672, 96, 48),
    "mv": Sample("1-MV-rural--2-sw", 2688, 9600, 672, 96, 48),
    "large": Sample("1-MVLV-rural-all-0-sw", 96, 672, 24, 48, 8),
    # Nothing was tuned on this one.
    "other": Sample("1-LV-urban6--2-sw", 2688, 9600, 672, 96, 48),
}
SMALL = ("lv", "mv")
RUN = """
import resource, sys, tempfile, cosim
time = {"start": sys.argv[2], "duration": sys.argv[3]}
with tempfile.TemporaryDirectory() as folder:
    cosim.run({"grid": sys.argv[1], "time": time, "controller": "local"}, folder, report=len(sys.argv) > 4)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""
# pandapower imports lightsim2grid, which would import Grid2Op only because this benchmark has installed it.
IMPORT = "import sys; sys.modules['grid2op'] = None; import pandapower"


class Row(NamedTuple):
    """A line of the table. Times are in seconds."""

    work: str
    grid: str
    ours: float
    peer: str
    theirs: float
    target: float

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        times = f"{ratio:,.{2 if ratio < 10 else 0}f}"
        verdict = f"{self.target:g}" if ratio >= self.target else f"{self.target:g}, missed"
        cells = self.work, self.grid, _time(self.ours), self.peer, _time(self.theirs), times, verdict
        return f"| {' | '.join(cells)} |"


def _time(seconds: float) -> str:
    unit, value = (
        ("s", seconds) if seconds >= 0.5 else ("ms", 1e3 * seconds) if seconds >= 1e-3 else ("µs", 1e6 * seconds)
    )
    return f"{value:.3g} {unit}"


class OnGrid:
    """The rows of one grid."""

    def __init__(self, sample: Sample, clock: Clock) -> None:
        self._sample, self._clock, self._name = sample, clock, f"`{sample.code}`"

    def _scenario(self, steps: int, controller: Any) -> cosim.Scenario:
        time = {"start": START, "duration": f"{15 * steps}min"}
        return cosim.Scenario(grid=f"simbench:{self._sample.code}", time=time, controller=controller)

    @cached_property
    def _uncontrolled(self) -> tuple[ResolvedScenario, list[tuple[StepBlock, CommandBlock]]]:
        """A run under `none`, with all its conditions and set-points made in advance, as the peers get theirs."""
        resolved = resolve_scenario(self._scenario(self._sample.flows, "none"))
        environment, grid, blocks, first = Environment(resolved), resolved.grid, [], 0
        own = {"storage.p_mw": grid.storage.p_mw, "sgen.q_mvar": grid.sgen.q_mvar, "trafo.tap_pos": grid.trafo.tap_pos}
        own["sgen.p_mw"] = np.full(len(grid.sgen), np.inf)
        while first < resolved.clock.steps:
            block = environment.block(first, resolved.clock.steps - first)
            setpoints = {key: np.broadcast_to(row, (block.count, len(row))) for key, row in own.items()}
            blocks.append((block, CommandBlock(setpoints, {})))
            first += block.count
        return resolved, blocks

    @cached_property
    def _solved(self) -> dict[str, np.ndarray]:
        resolved, blocks = self._uncontrolled
        physics: Any = resolved.physics()
        outcomes = [physics.advance_block(*block).values for block in blocks]
        return {key: np.vstack([each[key] for each in outcomes]) for key in (*peers.INPUTS, "bus.vm_pu")}

    def _peer(self, peer: Any, steps: int) -> peers.Timed:
        net, buses = peers.bus_branch_net(self._uncontrolled[0].net)
        timed = peer(net, {key: self._solved[key][:steps] for key in peers.INPUTS}, self._clock)
        apart_pu = np.abs(timed.vm_pu[:, buses] - self._solved["bus.vm_pu"][:steps]).max()
        assert apart_pu < AGREEMENT_PU, f"{peer.__name__} is {apart_pu:.1e} pu from our voltages"
        return timed

    @cached_property
    def _stock_s(self) -> float:
        return stock_step_ms(self._sample.code, self._sample.stock, self._clock) / 1000

    def _step_s(self, steps: int, controller: Any) -> float:
        """A step of a whole run with all tables written: its time less that of a run of one step."""

        def run(count: int) -> None:
            with tempfile.TemporaryDirectory() as folder:
                cosim.run(self._scenario(count, controller), folder, report=False)

        set_up_s = fastest(partial(run, 1), self._clock, 2)
        return (fastest(partial(run, steps), self._clock, 2) - set_up_s) / (steps - 1)

    def flow(self) -> Iterator[Row]:
        (resolved, blocks), steps, times = self._uncontrolled, self._sample.flows, []

        def solve(physics: Any, metrics: Any) -> None:
            for block in blocks:
                metrics.book(physics.advance_block(*block).values)

        for _ in range(5):
            physics, metrics = resolved.physics(), resolved.metrics()
            physics.advance(blocks[0][0].conditions(0), Commands())  # It factorises the grid.
            times.append(fastest(partial(solve, physics, metrics), self._clock, 1) / steps)
        work = "Power flow, loading and cost under `none`"
        for name, peer in (("lightsim2grid", peers.lightsim2grid), ("power-grid-model", peers.power_grid_model)):
            timed = self._peer(peer, steps)
            yield Row(work, self._name, min(times), f"{name} (`{timed.way}`)", timed.step_s, 2)

    def local(self) -> Iterator[Row]:
        work, ours = "`local`, all recorded", self._step_s(self._sample.recorded, "local")
        yield Row(work, self._name, ours, "the stock study", self._stock_s, 300)
        timed = self._peer(peers.pandapower_series, self._sample.series)
        yield Row(work, self._name, ours, f"pandapower's time series ({timed.way})", timed.step_s, 10)

    def gym(self) -> Iterator[Row]:
        from cosim.gym import GridEnv

        if self._sample not in (GRIDS[name] for name in SMALL):
            return
        env, steps, times = GridEnv(self._scenario(672, "none")), 500, []
        env.action_space.seed(0)
        actions = [0.2 * env.action_space.sample() for _ in range(steps)]
        for _ in range(3):
            env.reset(seed=0)
            times.append(fastest(lambda: [env.step(action)[1] for action in actions], self._clock, 1) / steps)
        yield Row("`GridEnv`", self._name, min(times), "Grid2Op on 14 substations", _grid2op_s(self._clock), 3)

    def agents(self) -> Iterator[Row]:
        ours = self._step_s(self._sample.agents, {"kind": "objectnet", "agents": 3, "transport": "inproc"})
        yield Row("Three `objectnet` agents in process", self._name, ours, "the stock study", self._stock_s, 15)

    def zeromq(self) -> Iterator[Row]:
        scenario = self._scenario(self._sample.agents, {"kind": "objectnet", "agents": 3, "transport": "zmq"})
        with tempfile.TemporaryDirectory() as folder:
            ours = cosim.run(scenario, folder, report=False).summary["timing"]["step_ms"] / 1000
        yield Row("Three `objectnet` agents over ZeroMQ", self._name, ours, "the stock study", self._stock_s, 8)

    def start(self) -> Iterator[Row]:
        run = partial(_python, RUN, f"simbench:{self._sample.code}", START, "1d")
        ours = fastest(run, self._clock)
        yield Row("A warm one-day run", self._name, ours, "`import pandapower`", _import_s(self._clock), 1)


@cache
def _grid2op_s(clock: Clock) -> float:
    return peers.grid2op_step_s(500, clock)


@cache
def _import_s(clock: Clock) -> float:
    return fastest(partial(_python, IMPORT), clock)


def _python(*arguments: str) -> bytes:
    # The shell forks, so that the child's peak memory does not start at this process's size.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=3600).stdout


def workers() -> None:
    one_s, two_s = (batch.study(2000, count, "7d")[0] for count in (1, 2))
    print(Row("2,000 runs of a week on two workers", f"`{GRIDS['lv'].code}`", two_s, "one worker", one_s, 1.8))


def memory() -> None:
    print("\n| Grid | 36 days | 360 days | 360 days take, with start and report |\n|---|---|---|---|")
    for code in (GRIDS[name].code for name in SMALL):
        short, began = float(_python(RUN, f"simbench:{code}", "2016-01-01", "36d", "report")), time.perf_counter()
        long = float(_python(RUN, f"simbench:{code}", "2016-01-01", "360d", "report"))
        print(f"| `{code}` | {short:.0f} MB | {long:.0f} MB | {time.perf_counter() - began:.1f} s |")


def cpu_time() -> float:
    """That of this process and of its finished children."""
    return time.process_time() + sum(os.times()[2:4])


def main() -> None:
    by_grid = ["flow", "local", "gym", "agents", "zeromq", "start"]
    every = [*by_grid, "workers", "realtime", "memory", "controllers", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(every)} (default: all)")
    parser.add_argument("--grids", nargs="+", choices=GRIDS, default=list(GRIDS))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="only these controllers and commands")
    parser.add_argument("--cpu", action="store_true", help="CPU time where it can stand in, for a busy machine")
    options = parser.parse_args()
    parts, clock = options.parts or every, cpu_time if options.cpu else time.perf_counter
    if unknown := set(parts) - set(every):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if set(parts) & {*by_grid, "workers"}:
        print("| Work | Grid | gridloop | Against | Its time | Times faster | Target |\n" + "|---" * 7 + "|")
    grids = [OnGrid(GRIDS[name], clock) for name in options.grids]
    with threadpool_limits(1):
        for row in (row for part in by_grid if part in parts for grid in grids for row in getattr(grid, part)()):
            print(row)
        others = {
            "workers": workers,
            "realtime": partial(realtime.table, [2]),
            "memory": memory,
            "controllers": partial(scaling.controllers, clock, options.only),
            "commands": partial(scaling.commands, clock, options.only),
        }
        for part in (part for part in others if part in parts):
            others[part]()


if __name__ == "__main__":
    main()
