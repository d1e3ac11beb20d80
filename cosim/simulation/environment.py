"""The conditions of each step: loads, generation, prices and outages, from the profiles and the disturbances."""

from collections import defaultdict
from concurrent.futures import Executor, Future

import numpy as np

from agents.grid.arrays import Signals
from agents.grid.signals import CLOSED_PHASES, OPERATED, TEMPERATURE, UNCHARGED
from cosim.core.errors import InputError
from cosim.core.events import RunEvent
from cosim.core.step import Conditions, StepBlock
from cosim.disturbances.base import Block
from cosim.disturbances.schedule import schedules
from cosim.disturbances.stays import CARS
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.flexible_demand import Caps, OwnCars
from cosim.timeseries.schedule import scheduled

BLOCK_VALUES = 200_000
MAX_BLOCK_STEPS = 960
BLOCK_DEADLINE_S = 120.0
PROFILED = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "gen.p_mw", "ext_grid.vm_pu")
STATES = (
    "line.in_service",
    "trafo.in_service",
    "switch.closed",
    "sgen.in_service",
    "storage.in_service",
    "gen.in_service",
    "gen.vm_pu",
)
_IN_SOME_BLOCKS = ("hidden.", "forced.", "sensor.", "actuator.", "agent.", "worn.", "tariff.")


def bound_conditions(block: Block) -> None:
    """After the disturbances: keeps generation within its rating, and the export price at or below the import price."""
    values, grid = block.values, block.grid_context.grid
    buy, sell = (values[f"price.{side}_eur_per_kwh"] for side in ("import", "export"))
    np.minimum(sell, buy, out=sell)
    available_mw = block["sgen.p_available_mw"]
    np.minimum(available_mw, grid.sgen.max_p_mw, out=available_mw)
    values["gen.p_mw"] = np.minimum(values["gen.p_mw"], np.maximum(grid.gen.max_p_mw, grid.gen.p_mw))


class Environment:
    """Computes the conditions of a run, a block of steps at a time.

    Blocks do not depend on the run's length, so neither does rounding.
    """

    def __init__(self, resolved: ResolvedScenario, background: Executor | None = None) -> None:
        """With `background`, each block is made there while the one before it is in use."""
        self._background, self._block_end = background, 0
        self._prefetched: Future[tuple[Signals, list[RunEvent]]] | None = None
        self._resolved, grid, scenario = resolved, resolved.grid, resolved.scenario
        # A three-phase grid has so many results for each bus that they, too, limit a block.
        elements = len(grid.load) + len(grid.sgen) + (2 * len(grid.bus) if grid.phases else 1)
        self.block_steps = int(np.clip(BLOCK_VALUES // elements, 8, MAX_BLOCK_STEPS))
        self._schedules = schedules(scenario.disturbances, scenario.seed, resolved.grid_context)
        self._cars = OwnCars(resolved.model.cars, scenario.seed, resolved.grid_context)
        self._caps = Caps(resolved.grid_context, resolved.dims)
        self._next_block_start = 0
        self.has_weather = bool(len(resolved.grid.heat_pump) or resolved.grid.custom)
        """Without it, the outdoor temperature is NaN, which saves its interpolation."""
        self._values: Signals = {}
        self._events: dict[int, list[RunEvent]] = {}

    def next_block(self) -> tuple[Signals, list[RunEvent]]:
        """(block_steps, elements) for each key, and the events. The last block reaches past the run's end."""
        resolved = self._resolved
        edges = resolved.clock.edges_ms(self._next_block_start, self.block_steps)
        self._next_block_start += self.block_steps
        values = {key: resolved.profiles.sample(key, edges) for key in PROFILED} | resolved.profiles.prices(edges)
        values[TEMPERATURE] = np.full((self.block_steps, 1), np.nan)
        if self.has_weather:
            values[TEMPERATURE] = resolved.profiles.sample(TEMPERATURE, edges)
        if resolved.has_schedule:
            values |= scheduled(resolved.profiles, edges)
        for key in STATES:
            table, column = key.split(".")
            initial = getattr(resolved.grid[table], column).astype(float)
            values[key] = np.broadcast_to(initial, (self.block_steps, len(initial)))
        for key in OPERATED:
            values[key] = np.broadcast_to(0.0, (self.block_steps, len(resolved.grid[key.partition(".")[0]])))
        for key in CLOSED_PHASES if resolved.grid.phases else ():
            closed = np.ones(len(resolved.grid[key.partition(".")[0]]))
            values[key] = np.broadcast_to(closed, (self.block_steps, len(closed)))
        values |= {f"charger.{column}": np.zeros((self.block_steps, len(resolved.grid.charger))) for column in CARS}
        block = Block(resolved.grid_context, edges, values)
        if resolved.cars_can_lack:
            block.extra(UNCHARGED, "load")
        self._caps.prepare(block)
        events = [event for schedule in self._schedules for event in schedule.apply(block)]
        self._cars.apply(block)
        self._caps.apply(block)
        bound_conditions(block)
        for array in values.values():
            array.flags.writeable = False
        return values, sorted(events, key=lambda event: event.time_ms)

    def conditions(self, step: int) -> Conditions:
        """The conditions of one step. Steps must be asked for in order."""
        row = self._row_of(step)
        values = self._first_row.copy()
        for key, rows in self._varying:
            values[key] = rows[row]
        return Conditions(step, values, self._events.get(step, []))

    def block(self, first: int, most: int) -> StepBlock:
        """The conditions of 1 to `most` steps from `first` on. Calls of this and of `conditions` may alternate."""
        row = self._row_of(first)
        count = min(most, self.block_steps - row)
        events = {step: events for step, events in self._events.items() if first <= step < first + count}
        return StepBlock(first, count, {key: rows[row : row + count] for key, rows in self._values.items()}, events)

    def _row_of(self, step: int) -> int:
        """The step's row in the present block. At the end of that block, the next one takes its place."""
        if step >= self._block_end:
            clock = self._resolved.clock
            self._values, events = self._prefetched.result(BLOCK_DEADLINE_S) if self._prefetched else self.next_block()
            self._first_row = {key: rows[0] for key, rows in self._values.items()}
            self._varying = [(key, rows) for key, rows in self._values.items() if rows.size and rows.strides[0]]
            self._block_end += self.block_steps
            if self._background is not None and self._block_end < clock.steps:
                self._prefetched = self._background.submit(self.next_block)
            self._events = defaultdict(list)
            for event in events:
                self._events[max((event.time_ms - clock.start_ms) // clock.step_ms, 0)].append(event)
        return step % self.block_steps


def whole_run(resolved: ResolvedScenario) -> dict[str, np.ndarray]:
    """The conditions of the whole run: (steps, elements) for each key that every block has."""
    if resolved.scenario.simulators:
        raise InputError(
            "this needs the whole run ahead, which `simulators` cannot give; use `profiles` in their place"
        )
    environment = Environment(resolved)
    environment.has_weather = True
    blocks = [environment.next_block()[0] for _ in range(0, resolved.clock.steps, environment.block_steps)]
    keys = [key for key in blocks[0] if not key.startswith(_IN_SOME_BLOCKS) and key not in OPERATED]
    return {key: np.vstack([block[key] for block in blocks])[: resolved.clock.steps] for key in keys}


def true_future(resolved: ResolvedScenario) -> dict[str, np.ndarray]:
    """A row for each control period: the mean of powers and prices, and the states as the period begins."""
    firsts = np.arange(0, resolved.clock.steps, resolved.period_steps)
    lengths = np.diff(firsts, append=resolved.clock.steps)
    future = {"time_s": (resolved.clock.start_ms + firsts * resolved.clock.step_ms) / 1000}
    for key, values in whole_run(resolved).items():
        if key in STATES + CLOSED_PHASES or key in ("charger.left_mwh", "charger.departure_h"):
            future[key] = values[firsts]
        elif key == "charger.deferrable_mwh":
            future[key] = values[firsts + lengths - 1]
        elif key.endswith(".cap_mw"):
            future[key] = np.minimum.reduceat(values, firsts)
        else:
            future[key] = np.add.reduceat(values, firsts) / lengths[:, None]
    return future
