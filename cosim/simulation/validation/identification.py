"""What a scenario's `identification:` needs of its model."""

from collections.abc import Iterator

from agents.identification.columns import DYNAMIC, STEADY, Columns
from agents.identification.tlrn import MAX_INPUTS
from agents.interface.model_file import ModelError, WeightsFile, open_weights
from cosim.core.errors import Problem
from cosim.grids.context import GridContext
from cosim.models.base import GridModel
from cosim.scenario.identification import IdentificationSettings
from cosim.simulation.controller_setup import read_model


def plant_of(settings: IdentificationSettings) -> WeightsFile:
    """Raises ModelError."""
    return open_weights(read_model(settings.model), "plant")


def columns_of(model: GridModel) -> Columns:
    return STEADY if model.machines is None else DYNAMIC


def column_keys(columns: Columns, part: str, grid_context: GridContext) -> list[str]:
    """The key of each column of "y", "u" or "x" on this grid."""
    return [key for key in columns[part] for _ in range(len(grid_context.table(key.partition(".")[0])))]


def check_identification(
    settings: IdentificationSettings, model: GridModel, grid_context: GridContext
) -> Iterator[Problem]:
    """The problems that keep this model from learning on this grid."""
    try:
        plant, columns = plant_of(settings), columns_of(model)
        found, sizes = plant.recipe["found"], [len(plant.weights[name]) for name in ("y_unit", "u_unit", "varies")]
        wanted = [len(column_keys(columns, part, grid_context)) for part in "yux"]
        if tuple(found["columns"]["y"]) != columns["y"] or sizes != wanted:
            raise ModelError("it was learned on another grid, or with other devices; identify it on this one")
        if abs(found["step_s"] * 1000 - grid_context.clock.step_ms) > 0.01:
            raise ModelError(f"it was learned at a step of {found['step_s']:g} s; give the scenario that `time.step`")
        if (inputs := len(plant.weights["first"])) > MAX_INPUTS:
            raise ModelError(f"it has {inputs} inputs, and at most {MAX_INPUTS} can learn online; use a smaller grid")
        if "whitening" not in plant.weights:
            raise ModelError("it is from release 0.3.0 or older, and cannot learn online; identify it again")
    except ModelError as error:
        # `open_weights` takes the name of the method to be that of the model's kind.
        yield Problem(("model",), f"{settings.model}: {error}".replace("--method plant", "--method identify"))
    except (KeyError, TypeError):
        yield Problem(
            ("model",), f"{settings.model}: it is incomplete; make it with `gridloop train --method identify`"
        )
