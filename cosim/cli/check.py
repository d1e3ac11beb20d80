"""`gridloop check`: lists the problems of a scenario or a study, or describes it."""

from argparse import Namespace

from cosim.cli.batch import checked_plan, cluster_of
from cosim.cli.command import Commands, add_command
from cosim.cli.options import add_scenario, chosen_scenario
from cosim.core.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "check",
        "list every problem of a scenario or a study, without running",
        main,
        ["cosim.simulation.build"],
    )
    add_scenario(parser)


def main(options: Namespace) -> int:
    import numpy as np

    from agents.config.base import show_seconds
    from cosim.batch.study import is_study
    from cosim.core.clock import show
    from cosim.core.elements import spans
    from cosim.grids.carriers import ordinary_load_rows
    from cosim.scenario.controller import OWN
    from cosim.simulation.notes import notes, without_hardware

    if is_study(options.scenario):
        return _check_study(options)
    with chosen_scenario(options, to_run=False) as resolved:
        scenario, grid, clock = resolved.scenario, resolved.grid, resolved.clock
    counts = ", ".join(
        f"{len(grid[t])} {t}"
        for t in ("bus", "line", "trafo", "load", "heat_pump", "sgen", "storage", "gen")
        if len(grid[t])
    )
    end, steps = ("forever", "steps of") if clock.endless else (show(clock.end_ms, clock.zone), f"{clock.steps:,} ×")
    span = f"{show(clock.start_ms, clock.zone)} to {end} ({clock.zone})"
    controller = scenario.controller
    print(f"{options.scenario}: no problems")
    print(f"  grid          {scenario.grid}: {counts}{', in three phases' if grid.phases else ''}")
    print(f"  time          {span}, {steps} {show_seconds(scenario.time.step)}")
    for file in resolved.files:
        print(f"  profile       {file.description}")
    for file in resolved.forecast_files:
        print(f"  forecast      {file.description}")
    if len(grid.heat_pump) and not any(entry.target == "weather" for entry in scenario.profiles):
        print("  weather       the default, a mean year in Potsdam with a cold spell in winter")
    for table, key in (("load", "load.p_mw"), ("sgen", "sgen.p_available_mw"), ("gen", "gen.p_mw")):
        rows = resolved.profiles.without_series(key)
        if len(
            rows := np.intersect1d(rows, ordinary_load_rows(resolved.grid_context.net, grid))
            if table == "load"
            else rows
        ):
            print(f"  no profile    {table} {spans(grid[table].index[rows])}: constant at the grid's own power")
    print(f"  disturbances  {', '.join(each.kind for each in scenario.disturbances) or 'none'}")
    print(f"  controller    {controller.kind}, {controller.agents} × {controller.transport}")
    if outside := [name for name in controller.placement if name != OWN and controller.transport != "inproc"]:
        print(f"  waits for     {', '.join(outside)}")
    for simulator in (each for each in scenario.simulators if each.fmu):
        print(f"  FMU           {simulator.name}: {simulator.fmu}, native code that only a run loads")
    if not scenario.network.perfect:
        given = scenario.network.model_dump(mode="json", exclude_defaults=True, exclude_unset=True)
        print(f"  network       {', '.join(f'{key} {value}' for key, value in given.items())}")
    for note in [*notes(resolved), *without_hardware(scenario)]:
        print(f"  note          {note}")
    return 0


def _check_study(options: Namespace) -> int:
    for name, key in (("seed", "seeds"), ("controller", "controller.kind"), ("transport", "controller.transport")):
        if getattr(options, name) is not None:
            raise InputError(f"--{name}: is for a scenario, and {options.scenario} is a study; use --set {key}=...")
    where = cluster_of(options.inventory) if options.inventory else {}
    plan = checked_plan(options.scenario, options)
    print(f"{options.scenario}: no problems")
    print(f"  runs          {plan.count:,}: {len(plan.cases):,} cases × {len(plan.cases[0].seeds):,} seeds")
    print(f"  varied        {', '.join(plan.cases[0].columns) or 'nothing'}")
    print(f"  controllers   {', '.join(plan.labels)}")
    print(f"  files         {', '.join(plan.contents) or 'none'}")
    if where:
        print(f"  scheduler     {where['scheduler']}")
    return 0
