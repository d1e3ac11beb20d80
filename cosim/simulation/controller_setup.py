"""What a scenario's controller is made from: its class, its parameters and its model."""

from pathlib import Path
from typing import Any

from agents.experience.agent import Experience
from agents.experience.context_estimator import weights_of
from agents.generators import model as for_machines
from agents.interface.controller import Controller, ControllerError
from agents.interface.model_file import MAX_MODEL_BYTES, ModelError, open_weights
from agents.interface.registry import BUILT_IN, NotInstalled, controller_class
from agents.objectnet.model import open_model, shipped_model
from agents.reconfigure import proposal
from cosim.core.names import SHIPPED
from cosim.experience import repository
from cosim.scenario.array_params import read_array, with_arrays
from cosim.scenario.controller import OWN, ControllerSettings

OBJECTNETS, TUNED = ("objectnet", "neural_mpc"), ("pss", "dhp", "ctrnn")
LEARNED = (*OBJECTNETS, *TUNED, proposal.KIND)


def experience_of(settings: ControllerSettings) -> repository.Contents | None:
    """The repository of an `experience` controller, or of a subclass. None for others. Raises InputError."""
    if settings.kind != "experience" and (settings.kind in BUILT_IN or only_on_nodes(settings)):
        return None
    kind = controller_class(settings.kind)
    return repository.read(settings.repository or [SHIPPED], kind.own) if issubclass(kind, Experience) else None


def context_estimator_of(settings: ControllerSettings) -> bytes | None:
    """The checked content of the `model` file of `experience`, or None for the shipped one. Raises ModelError."""
    content = read_model(settings.model) if settings.model else None
    weights_of(content)
    return content


def params_of(settings: ControllerSettings) -> dict[str, Any]:
    """The keyword arguments that each agent is made with."""
    params = with_arrays(settings.params, read_array)
    if contents := experience_of(settings):
        return params | {"repository": contents.packed(), "model": context_estimator_of(settings)}
    return params | ({"model": model_of(settings)} if settings.kind in LEARNED else {})


def model_of(settings: ControllerSettings) -> bytes:
    """The content of the model file of a controller in `LEARNED`: the scenario's, or else the shipped one."""
    if settings.model:
        return read_model(settings.model)
    if settings.kind in OBJECTNETS:
        return shipped_model()
    if settings.kind == proposal.KIND:
        return proposal.shipped_model()
    return for_machines.shipped_model("dhp-exciter" if settings.params.get("governor") is False else settings.kind)


def recipe_of(settings: ControllerSettings) -> dict[str, Any]:
    """The training recipe that is stored in the controller's model. Raises ModelError if the model cannot be run."""
    if settings.kind in OBJECTNETS:
        return open_model(model_of(settings)).recipe
    if settings.kind == proposal.KIND:
        return proposal.open_model(model_of(settings)).recipe
    model = open_weights(model_of(settings), settings.kind)
    model.shaped(controller_class(settings.kind).shapes, for_machines.OPTIONAL)  # type: ignore[attr-defined]
    return model.recipe


def read_model(path: str) -> bytes:
    """The content of a model file. Raises ModelError if it is too large or cannot be read."""
    try:
        if Path(path).stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"it is larger than the limit of {MAX_MODEL_BYTES // 2**20} MiB")
        return Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}") from error


def only_on_nodes(settings: ControllerSettings) -> bool:
    """Whether the controller's class is not installed here, and only remote nodes have to run it."""
    if settings.kind in BUILT_IN or settings.transport == "inproc" or OWN in settings.placement:
        return False
    try:
        controller_class(settings.kind)
    except ControllerError as error:
        return isinstance(error.__cause__, NotInstalled)
    return False


def declared_class(settings: ControllerSettings) -> type[Controller]:
    """The class that declares what the controller needs. For one that only nodes have, the interface's defaults."""
    return Controller if only_on_nodes(settings) else controller_class(settings.kind)
