"""From scenarios to a trained model. This needs the `train` extra."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from agents.learning.export import export
from agents.learning.feeder import History
from agents.learning.training import Point, train
from agents.objectnet.agent import PRICES
from cosim.clock import show, to_datetime
from cosim.environment import Environment
from cosim.errors import InputError
from cosim.forecast import error_factors, slots_of
from cosim.report.curve import draw_curve
from cosim.scenario.model import Scenario
from cosim.world import World, build_world

MAX_BUSES = 2000
DEFAULT_UPDATES = 12_000


def is_test_week(week: np.ndarray) -> np.ndarray:
    """ISO weeks that no model trains on, or is chosen by."""
    return week % 4 == 0


def is_validation_week(week: np.ndarray) -> np.ndarray:
    return week % 8 == 2


def train_model(
    scenarios: Sequence[Scenario],
    out: Path,
    method: str = "dhp",
    seed: int = 0,
    updates: int | None = None,
    minutes: float | None = None,
    watch: Callable[[float, Sequence[Point]], None] = lambda progress, curve: None,
) -> list[Point]:
    """Writes the model to `out` and its learning curve beside it, as SVG."""
    if out.exists():
        raise InputError(f"{out}: exists already, and is never overwritten; choose another --out")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}; choose another --out") from error
    worlds = [whole_span(scenario) for scenario in scenarios]
    histories = [history_of(world) for world in worlds]
    began = time.monotonic()
    with threadpool_limits(1):
        most = updates or (np.inf if minutes else DEFAULT_UPDATES)
        actor, curve = train(histories, method, seed, most, minutes or np.inf, watch)
    recipe = {
        "method": method,
        "seed": seed,
        "updates": curve[-1].update,
        "minutes": round((time.monotonic() - began) / 60, 1),
        "period_s": histories[0].area.period_s,
        "weeks": sorted({week for w, h in zip(worlds, histories, strict=True) for week in _weeks_used(w, h)}),
        "scenarios": [
            scenario.model_dump(mode="json", exclude_none=True, exclude={"controller"}) for scenario in scenarios
        ],
        "curve": [asdict(point) for point in curve[1:]],
        "versions": {name: version(name) for name in ("gridloop", "torch", "simbench")},
    }
    out.write_bytes(export(actor, recipe))
    draw_curve(curve, out.with_suffix(".svg"))
    return curve


def whole_span(scenario: Scenario) -> World:
    """The scenario over all that its profiles cover, one step a decision."""
    world = build_world(scenario)
    grid, name = world.grid, scenario.name
    if world.span_ms is None:
        raise InputError(f"{name}: has no profiles to learn from; use a SimBench grid")
    if not (grid.storage.controllable.any() or grid.sgen.controllable.any()):
        raise InputError(f"{name}: has no battery or inverter to control")
    if len(grid.bus) > MAX_BUSES or (grid.gen.in_service & ~grid.gen.slack).any():
        raise InputError(f"{name}: training takes feeders of up to {MAX_BUSES:,} buses without generators")
    step_ms, (first, last) = world.forecast_step_ms, world.span_ms
    first += (world.clock.start_ms - first) % step_ms
    span = {
        "start": to_datetime(first, world.clock.zone),
        "duration": (last - first) // step_ms * step_ms / 1000,
        "step": step_ms / 1000,
    }
    one_agent = {"kind": "objectnet", "agents": 1, "period": None, "model": None, "params": {}}
    changes = {
        "time": scenario.time.model_copy(update=span),
        "controller": scenario.controller.model_copy(update=one_agent),
    }
    return build_world(scenario.model_copy(update=changes))


def history_of(world: World) -> History:
    clock, environment = world.clock, Environment(world)
    keys = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "ext_grid.vm_pu", *PRICES)
    blocks, calm = [], []
    for first in range(0, clock.steps, environment.block_steps):
        values, _ = environment.next_block()
        blocks.append({key: values[key].astype(np.float32) for key in keys})
        edges = clock.edges_ms(first, environment.block_steps)
        calm.append([world.profiles.sample(key, edges).sum(axis=1) for key in ("load.p_mw", "sgen.p_available_mw")])
    series = {key: np.vstack([block[key] for block in blocks])[: clock.steps] for key in keys}
    relative = series.pop("ext_grid.vm_pu") / world.grid.ext_grid.vm_pu
    series["upstream"] = relative[:, :1] if relative.shape[1] else np.ones((clock.steps, 1), np.float32)

    times, slots = clock.edges_ms(0, clock.steps)[:-1], slots_of(world)
    week = clock.local(times).isocalendar().week.to_numpy(int)

    def clear(allowed: np.ndarray) -> np.ndarray:
        """The steps whose next step's forecast, too, stays among the allowed ones."""
        ahead = np.cumsum(np.concatenate([[0], allowed, np.zeros(slots + 1)]))
        return ahead[slots + 1 : slots + 1 + len(allowed)] - ahead[: len(allowed)] == slots + 1

    training = clear(~is_test_week(week) & ~is_validation_week(week))
    if not training.any():
        span = f"{show(clock.start_ms, clock.zone)} to {show(clock.end_ms, clock.zone)}"
        raise InputError(
            f"{world.scenario.name}: its profiles ({span}) have no full forecast horizon outside the weeks that "
            "are kept for testing and validation; give it longer profiles"
        )
    return History(
        area=world.areas()[0],
        time_s=times / 1000,
        series=series,
        calm_mw=np.hstack(calm).T[: clock.steps],
        day=clock.local_day(times),
        forecast_factor=error_factors(world, times),
        slots=slots,
        training=training,
        validation=clear(is_validation_week(week)),
    )


def _weeks_used(world: World, history: History) -> set[str]:
    used = history.time_s[history.training | history.validation]
    calendar = world.clock.local((used * 1000).astype(np.int64)).isocalendar().drop_duplicates(["year", "week"])
    return {f"{year}-W{week:02}" for year, week in zip(calendar.year, calendar.week, strict=True)}
