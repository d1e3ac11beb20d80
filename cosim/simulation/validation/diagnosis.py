"""What a scenario's `diagnosis:` needs of the rest of it."""

from collections.abc import Iterator

from agents.config.base import show_seconds
from agents.diagnosis.model import Parts, open_parts, shipped_model
from agents.diagnosis.recalibration import steps_needed
from agents.interface.model_file import ModelError
from cosim.core.elements import missing_elements
from cosim.core.errors import Problem
from cosim.grids.context import GridContext
from cosim.models.base import GridModel
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.simulation.controller_setup import read_model


def parts_of(settings: DiagnosisSettings) -> Parts:
    """The diagnoser's model: the scenario's, or else the shipped one. Raises ModelError."""
    return open_parts(read_model(settings.model) if settings.model else shipped_model())


def check_diagnosis(settings: DiagnosisSettings, model: GridModel, grid_context: GridContext) -> Iterator[Problem]:
    """The problems that keep diagnosis from working on this grid and in a run of this length."""
    if model.machines is not None:
        yield Problem((), f"does not work on {grid_context.model_title}; remove it, or use a steady-state grid")
        return
    if grid_context.grid.phases:
        yield Problem((), f"does not work on {grid_context.model_title}; remove it, or use a balanced grid")
        return
    if custom := ", ".join(grid_context.grid.custom):
        yield Problem((), f"does not know of {custom}, whose power it would take for a fault; remove one of the two")
        return
    step_s, steps = grid_context.clock.step_ms / 1000, grid_context.clock.steps
    if steps <= (needed := steps_needed(settings.calibration, step_s)) + 1:
        yield Problem(
            (),
            f"calibrates itself on {needed} healthy steps ({show_seconds(needed * step_s)}), and the run has only "
            f"{steps}; lengthen the run, or shorten diagnosis.calibration",
        )
    for number, state in enumerate(settings.switching_states):
        for problem in missing_elements("switch", grid_context.grid.switch.index, state) if state else ():
            yield Problem(("switching_states", number), problem.message.replace("choose another target", "remove it"))
    try:
        parts_of(settings) if settings.model else None
    except ModelError as error:
        yield Problem(("model",), f"{settings.model}: {error}")
