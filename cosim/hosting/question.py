"""The inputs of a hosting study: its scenario, controllers and placements. All are checked before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from agents.config.suggestions import suggest
from cosim.batch.plan import ON_THIS_MACHINE, controller_label
from cosim.core.clock import DAY_MS, to_datetime, to_ms
from cosim.core.errors import InputError
from cosim.hosting.kinds import KINDS, HostedKind, addition
from cosim.models.equipment import buses_for_share
from cosim.scenario.equipment import Addition
from cosim.scenario.loading import Source, explain
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.loading import load_resolved

DEFAULT_SHARE = 0.5
MAX_PLACEMENTS = 10_000


@dataclass(frozen=True)
class Question:
    """A checked hosting study."""

    add: str
    """A key of `KINDS`."""
    scenarios: dict[str, dict[str, Any]]
    """For each controller, by its label, the scenario without the new devices as plain data."""
    placements: list[dict[str, Any]]
    """The keys of each placement's `add` entry, other than its kind and its rating."""
    max_shortfall_percent: float
    unit_mw: float
    """The rating by which a capacity is also given as a number of devices."""
    resolved: ResolvedScenario
    """The first controller's scenario with the first placement."""

    @property
    def kind(self) -> HostedKind:
        return KINDS[self.add]

    @property
    def devices(self) -> int:
        """The number of new devices, which is the same in each placement."""
        return len(self.placements[0]["buses"])

    def with_devices(self, scenario: dict[str, Any], placement: int, p_mw: float) -> dict[str, Any]:
        """A copy of `scenario` with a placement as the last entry of `add`."""
        return scenario | {"add": [*scenario["add"], addition(self.add, self.placements[placement], p_mw)]}


def checked_question(
    source: Source,
    add: str | Mapping[str, Any],
    controllers: Sequence[Any],
    placements: int,
    max_shortfall_percent: float | None,
    overrides: Mapping[str, Any],
) -> Question:
    """The arguments are those of `hosting_capacity`. Raises InputError."""
    kind, given = _kind_and_keys(add)
    bound = KINDS[kind].max_shortfall_percent if max_shortfall_percent is None else max_shortfall_percent
    if not isinstance(bound, int | float) or not 0 <= bound < 100:
        raise InputError(f"the shortfall's bound is {bound!r:.60}; give a percentage from 0 to below 100")
    if type(placements) is not int or not 1 <= placements <= MAX_PLACEMENTS:
        raise InputError(f"the number of placements is {placements!r:.60}; give one from 1 to {MAX_PLACEMENTS:,}")
    try:
        entry = Addition.model_validate(addition(kind, given, KINDS[kind].unit_mw))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, ('add', *each['loc'])))}: {explain(each)}" for each in error.errors())
        raise InputError("\n".join(problems)) from None

    def with_entry(scenario: Scenario) -> Scenario:
        return scenario.model_copy(update={"add": [*scenario.add, entry]})

    scenarios: dict[str, dict[str, Any]] = {}
    every = []
    for controller in controllers or [None]:
        key = "controller" if isinstance(controller, Mapping) else "controller.kind"
        chosen = {} if controller is None else {key: controller}
        changes = {**overrides, **chosen, **ON_THIS_MACHINE, "controller.transport": "inproc"}
        every.append(resolved := _whole_period(load_resolved(source, changes, with_entry)))
        data = resolved.scenario.model_dump(mode="json", exclude_none=True)
        for area in data["controller"].get("areas", ()):
            area.pop("node", None)
        label = controller_label(resolved.scenario.controller.kind, controller)
        if label in scenarios:
            raise InputError(f"the controller {label} is given twice; keep one")
        # The scenario's own expectations are those of the grid without the new devices.
        scenarios[label] = data | {"add": data["add"][:-1], "expect": {}}

    first = every[0]
    seeds = [(first.scenario.seed * MAX_PLACEMENTS + number) % 2**63 for number in range(placements)]
    given.pop("share", None)
    if first.grid.phases:
        # Otherwise the rating would decide how a device is connected, and a larger one could do less harm.
        given.setdefault("phase", "abc")
    if entry.buses:
        placed = [given | {"buses": entry.buses, "seed": seeds[0]}]
    else:
        drawn = [buses_for_share(first.net, entry.model_copy(update={"seed": seed})).tolist() for seed in seeds]
        placed = [given | {"buses": buses, "seed": seed} for buses, seed in zip(drawn, seeds, strict=True)]
    unit_mw = (entry.cars and entry.cars.unit_mw) or KINDS[kind].unit_mw
    return Question(kind, scenarios, placed, float(bound), unit_mw, first)


def _kind_and_keys(add: str | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    given = dict(add) if isinstance(add, Mapping) else {"kind": add}
    if (kind := str(given.pop("kind", None)).strip().lower().replace("-", "_")) not in KINDS:
        raise InputError(f"add: there is no hosting capacity for {kind!r:.60}; {suggest(kind, KINDS)}")
    for key, cause in (("p_mw", "the search finds it"), ("seed", "each placement has its own, from the scenario's")):
        if key in given:
            raise InputError(f"add.{key}: {cause}; remove it")
    return kind, given if "buses" in given else {"share": DEFAULT_SHARE} | given


def _whole_period(resolved: ResolvedScenario) -> ResolvedScenario:
    """The scenario with a default duration of one year in place of one day, or of as much as its files cover."""
    given, clock = resolved.given, resolved.clock
    if given.dynamics is not None or resolved.model.machines is not None:
        raise InputError(f"{given.grid}: is a dynamic grid; find the hosting capacity on a steady-state one")
    is_constant = resolved.span_ms is None and not len(resolved.grid.heat_pump) and not resolved.model.cars
    if given.time.duration is not None or is_constant:
        return resolved
    start = to_datetime(clock.start_ms, clock.zone)
    leap_day = (start.month, start.day) == (2, 29)
    end_ms = clock.start_ms + 365 * DAY_MS if leap_day else to_ms(start.replace(year=start.year + 1), clock.zone)
    if (span := resolved.span_ms) and clock.start_ms < span[1] and not all(file.fills for file in resolved.files):
        end_ms = min(end_ms, span[1])
    steps = max((end_ms - clock.start_ms) // clock.step_ms, 1)
    time = given.time.model_copy(update={"start": start, "duration": steps * clock.step_ms / 1000})
    return resolve_scenario(given.model_copy(update={"time": time}))
