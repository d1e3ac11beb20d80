from argparse import Namespace

from cosim.clock import show
from cosim.commands.options import overrides
from cosim.scenario.loading import load_scenario
from cosim.scenario.values import show_seconds
from cosim.world import build_world


def main(options: Namespace) -> int:
    world = build_world(load_scenario(options.scenario, overrides(options)))
    scenario, grid, clock = world.scenario, world.grid, world.clock
    counts = ", ".join(
        f"{len(grid[t])} {t}" for t in ("bus", "line", "trafo", "load", "sgen", "storage", "gen") if len(grid[t])
    )
    span = f"{show(clock.start_ms, clock.zone)} to {show(clock.end_ms, clock.zone)} ({clock.zone})"
    controller = scenario.controller
    print(f"{options.scenario}: no problems")
    print(f"  grid          {scenario.grid}: {counts}")
    print(f"  time          {span}, {clock.steps:,} × {show_seconds(scenario.time.step)}")
    print(f"  disturbances  {', '.join(each.kind for each in scenario.disturbances) or 'none'}")
    print(f"  controller    {controller.kind}, {controller.agents} × {controller.transport}")
    return 0
