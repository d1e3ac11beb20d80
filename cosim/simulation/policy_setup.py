"""What the controller `policy` is made from, and whether its network fits the scenario."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from agents.config.base import show_seconds
from agents.grid.areas import Area
from agents.grid.signals import PEAK
from agents.interface.model_file import ModelError
from agents.policy.encoding import Encoding
from agents.policy.learner import LearnerAgent
from agents.policy.model import PolicyDescription, PolicyModel, TrainedArea, elements_of, open_policy
from agents.policy.safety import NEEDS_ONE_AREA
from cosim.core.elements import spans
from cosim.core.errors import Problem
from cosim.core.ports import Ports
from cosim.scenario.controller import ControllerSettings
from cosim.simulation.controller_setup import read_model
from cosim.simulation.learner_encoding import encoding_for

POLICY = "policy"
GIVEN_BY_THE_RUN = ("model", "encoding")
"""The arguments of `Policy` that are not the scenario's `params`."""
_MODEL = ("controller", "model")


def policy_of(settings: ControllerSettings) -> PolicyModel:
    """The network in the controller's model file. Raises ModelError."""
    return open_policy(read_model(settings.model or ""))


def trained_areas(settings: ControllerSettings) -> int | None:
    """For how many areas the model file has networks. None if it cannot be used."""
    try:
        return policy_of(settings).areas
    except ModelError:
        return None


def policy_params(settings: ControllerSettings, area: Area, ports: Ports, forecast_intervals: int) -> dict[str, Any]:
    """The values of the arguments in `GIVEN_BY_THE_RUN`: the model file's content, and the encoding."""
    content = read_model(settings.model or "")
    return {"model": content, "encoding": asdict(_encoding(open_policy(content), area, ports, forecast_intervals))}


def check_policy_file(settings: ControllerSettings) -> Iterator[Problem]:
    """The problems with the model file and the parameters, which need no grid."""
    if not isinstance(settings.params.get("safety", False), bool):
        yield Problem(("controller", "params", "safety"), "must be true or false")
    if settings.model is None:
        yield Problem(("controller", "kind"), "policy needs a network; add `model`, the ONNX file of your learner")
        return
    try:
        policy_of(settings)
    except ModelError as error:
        yield Problem(_MODEL, f"{settings.model}: {error}")


def check_policy_fits(
    settings: ControllerSettings, areas: Sequence[Area], ports: Ports, forecast_intervals: int
) -> Iterator[Problem]:
    """The problems of running the network on these areas."""
    model = policy_of(settings)
    encoding = _encoding(model, areas[0], ports, forecast_intervals)
    if settings.params.get("safety", encoding.safety) and len(areas) > 1 and areas[0].metering.partial:
        yield Problem(("metering",), NEEDS_ONE_AREA)
    try:
        if about := model.about:
            if problem := _other_timing(about, areas[0], forecast_intervals) or _other_areas(about, areas):
                yield problem
                return
            for trained, area in zip(about.areas, areas, strict=True):
                _check_elements(about, trained, area)
            _check_observed(encoding, ports)
        for area in areas:
            agent = LearnerAgent(area, encoding)
            if about:
                _check_acted_on(about.areas[area.number], TrainedArea.of(agent))
            if agent.actions.size or not about:
                model.check_vectors(agent)
    except ModelError as error:
        yield Problem(_MODEL, f"{settings.model}: {error}")


def _encoding(model: PolicyModel, area: Area, ports: Ports, forecast_intervals: int) -> Encoding:
    """The file's encoding. A plain ONNX file has the default one of `GridEnv`."""
    return model.about.encoding if model.about else encoding_for(area, ports, forecast_intervals)


def _other_timing(about: PolicyDescription, area: Area, forecast_intervals: int) -> Problem | None:
    if about.period_s != area.period_s:
        trained, here = show_seconds(about.period_s), show_seconds(area.period_s)
        message = f"the policy was trained with a control period of {trained}, not {here}; set `period: {trained}`"
        return Problem(("controller", "period"), message)
    if about.encoding.named("forecast.") and about.encoding.forecast_intervals != forecast_intervals:
        trained = show_seconds(about.encoding.forecast_intervals * area.forecast_step_s)
        return Problem(("forecast", "horizon"), f"the policy was trained with a horizon of {trained}; set that")
    return None


def _other_areas(about: PolicyDescription, areas: Sequence[Area]) -> Problem | None:
    if len(about.areas) == len(areas):
        return None
    message = f"the policy has networks for {len(about.areas)} areas, not {len(areas)}; use the areas of its training"
    return Problem(("controller", "agents"), message)


def _check_elements(about: PolicyDescription, trained: TrainedArea, area: Area) -> None:
    found = elements_of(area)
    for table in {**trained.elements, **found}:
        then, now = (each.get(table, (0, "")) for each in (trained.elements, found))
        if then != now:
            where = f"area {area.number}" if area.count > 1 else "the grid"
            difference = f"{then[0]} rows, and here it has {now[0]}" if then[0] != now[0] else "other indices or buses"
            raise ModelError(
                f"it was trained on another grid or other devices ({about.grid:.100}): there, the table `{table}` of "
                f"{where} had {difference}; use that grid with the same `add`, `devices` and areas, or train it again"
            )


def _check_observed(encoding: Encoding, ports: Ports) -> None:
    for key in (*encoding.measured, *encoding.named("missing.")):
        if key not in ports.present + ports.carried + ports.previous:
            remedy = "set `objective.peak_eur_per_kw`" if key == PEAK else "use the scenario of its training"
            raise ModelError(f"it observes {key:.60}, which this scenario does not have; {remedy}")


def _check_acted_on(trained: TrainedArea, found: TrainedArea) -> None:
    for key in {**trained.acted_on, **found.acted_on}:
        then, now = (each.acted_on.get(key, []) for each in (trained, found))
        if then != now:
            raise ModelError(
                f"it was trained to set {key} of {spans(then) or 'no element'}, but here {spans(now) or 'none'} can be "
                "set; make the same elements controllable under `devices`, or train it again"
            )
