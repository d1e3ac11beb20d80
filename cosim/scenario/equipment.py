"""The scenario's `add:` and `devices:` entries."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, WithJsonSchema, model_validator

from agents.config.base import AnyCase, resolve_class
from agents.config.suggestions import suggest
from cosim.core.values import Indices, IndicesOrNames, Names
from cosim.scenario.building import BUILDING_KEYS, BuildingSettings
from cosim.scenario.cars import OptionalCars
from cosim.scenario.limits import LIMIT_KEYS, LimitSettings

_ADDED_KEYS = {"e_mwh": ("battery",), "power_factor": ("load",), "profile": ("pv", "wind", "load", "charger")}
_ADDED_KEYS |= dict.fromkeys(BUILDING_KEYS, ("heat_pump",)) | {"cars": ("charger",)}

Phase = Annotated[Literal["a", "b", "c", "ab", "bc", "ca", "abc", "random"], AnyCase]
_KINDS = ("pv", "wind", "battery", "load", "charger", "heat_pump")
_KIND_SCHEMA = {"anyOf": [{"enum": list(_KINDS), "type": "string"}, {"type": "string", "pattern": ":"}]}


def _built_in_or_class(kind: str, info: ValidationInfo) -> str:
    """A class is not imported here, so that a stored scenario can be read without running its code."""
    if ":" in (kind := kind.strip()):
        return resolve_class(kind, info)
    if kind.lower() not in _KINDS:
        raise ValueError(f"there is no device kind {kind!r:.60}; {suggest(kind, _KINDS)}")
    return kind.lower()


class Addition(BuildingSettings):
    """New elements. They get the next free indices of their table, in the order of their buses."""

    kind: Annotated[str, AfterValidator(_built_in_or_class), WithJsonSchema(_KIND_SCHEMA)]
    """`pv` and `wind` join `sgen`, `battery` joins `storage`, and the others `load`. A `heat_pump` also joins the
    table of that name. `file.py:Class` or `module:Class` is [a kind of your own](adding-a-device.md)."""
    buses: IndicesOrNames | None = None
    """One at each of these buses, given by index or by name."""
    share: float | None = Field(None, gt=0, le=1)
    """Or one at this share of the buses that have a load."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Picks the buses of a `share`, whatever the scenario's seed. Entries with the same seed pick in the same order."""
    p_mw: float = Field(ge=0, le=1e5)
    """The rated power of each. A heat pump's is electrical. With 0, they keep their indices and do nothing."""
    e_mwh: float | None = Field(None, gt=0, le=1e6)
    """A battery's capacity. Default: two hours at its rated power."""
    power_factor: float | None = Field(None, gt=0, le=1)
    """A load's, inductive. Default: 0.93."""
    profile: str | None = None
    """A SimBench profile, or `none` for constant power. Default: PV3, WP4, H0-A, and HLS_A_11.0 for a charger."""
    cars: OptionalCars = None
    """`true` gives each charger a car in place of a profile, and makes it controllable. Keys change its habits."""
    phase: Phase | None = None
    """On a three-phase grid: from one phase to neutral, between two, on all that the bus has, or on a `random` one.
    Default: `random` up to 4.6 kVA on low voltage, else `abc`."""
    params: dict[str, Any] | None = None
    """The settings of a kind of your own."""

    @property
    def is_custom(self) -> bool:
        """Whether its kind is a user's class."""
        return self.kind not in _KINDS

    def as_loads(self) -> Self:
        """The entry for the loads that carry the power of a user's kind. They draw nothing of their own."""
        return self.model_copy(update={"kind": "load", "p_mw": 0.0, "profile": "none", "params": None})

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.buses is None) == (self.share is None):
            raise ValueError("give either `buses` or `share`")
        if self.params is not None and not self.is_custom:
            raise ValueError(f"a {self.kind} has no `params`; remove it")
        if self.cars is not None and self.profile is not None:
            raise ValueError("has both `cars` and a `profile`; keep one")
        if "p_mw" in (self.params or {}):
            raise ValueError("`p_mw` belongs beside `params`, and not in it")
        for key, kinds in _ADDED_KEYS.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                raise ValueError(f"a {self.kind} has no `{key}`; remove it")
        return self


def _rising(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    voltages, shares = zip(*points, strict=True)
    if list(voltages) != sorted(set(voltages)) or not all(0 < vm < 2 for vm in voltages):
        raise ValueError("the points must be [voltage in pu, share of the rating], with rising voltages")
    if list(shares) != sorted(shares, reverse=True) or not all(abs(share) <= 1 for share in shares):
        raise ValueError("the shares must be between -1 and 1, and must not rise with the voltage")
    return points


Curve = Annotated[list[tuple[float, float]], Field(min_length=1, max_length=32), AfterValidator(_rising)]
DEVICE_KEYS: dict[str, tuple[str, ...]] = {
    "sgen": ("controllable", "sn_mva", "q_share", "volt_var", "volt_watt", "profile", "scaling", "phase"),
    "storage": (
        *("controllable", "max_p_mw", "sn_mva", "q_share"),
        *("max_e_mwh", "min_e_mwh", "efficiency", "soc_percent", "scaling", "phase"),
    ),
    "load": ("controllable", "profile", "scaling", "phase"),
    "heat_pump": ("controllable", *BUILDING_KEYS),
    "gen": ("controllable", "profile", "scaling"),
    "trafo": ("controllable", "tap_pos", "vm_pu"),
}
DEVICE_KEYS |= {target: (*DEVICE_KEYS.get(target, ()), *keys) for target, keys in LIMIT_KEYS.items()}


class ElementSettings(LimitSettings, BuildingSettings):
    """Ratings, limits and behaviour of elements, added ones too. Later entries win."""

    target: Annotated[
        Literal["sgen", "storage", "load", "heat_pump", "gen", "bus", "line", "trafo", "trafo3w", "ext_grid"], AnyCase
    ]
    """The table."""
    index: Indices | None = None
    """The elements. Default: all."""
    name: Names | None = None
    """Or the elements by their names."""
    controllable: bool | None = None
    """If false, it acts as under `none`. Default: true, but the grid's own for a `gen`, and false for the cars at a
    `load` and for a `trafo` with no stored tap controller."""
    scaling: float | None = Field(None, ge=0, le=1e6)
    """The factor on the element's own `p_mw` and `q_mvar`. It replaces the grid's `scaling`."""
    sn_mva: float | None = Field(None, gt=0)
    """The apparent power of an inverter or a battery. A battery's default is its `max_p_mw`."""
    q_share: float | None = Field(None, ge=0, le=1)
    """The most reactive power of either, as a share of that rating. Default: the grid's own limits, else 0.44."""
    volt_var: Curve | None = None
    """An inverter's local curve, as points [pu, share of the rating]. `[[1, 0]]` turns it off."""
    volt_watt: Curve | None = None
    """The same for its limit of active power. `[[1, 1]]` turns it off."""
    max_p_mw: float | None = None
    """A battery's power, either way, or the most that an external grid may import."""
    max_e_mwh: float | None = Field(None, gt=0)
    """A battery's capacity."""
    min_e_mwh: float | None = Field(None, ge=0)
    """The energy that always stays in it."""
    efficiency: float | None = Field(None, gt=0, le=1)
    """A battery's, each way. Default: 0.95."""
    soc_percent: float | None = Field(None, ge=0, le=100)
    """A battery's charge at the start. Default: the grid's own, else 50."""
    profile: str | None = None
    """The SimBench profile that scales a `load`, `sgen` or `gen`, or `none`. A `gen` may follow a load's."""
    phase: Phase | None = None
    """The connection of a `load`, `sgen` or `storage` on a three-phase grid, as in `add`. Default: the grid's own."""
    tap_pos: int | None = None
    """A transformer's tap position at the start."""
    vm_pu: float | None = Field(None, gt=0.5, lt=1.5)
    """Where a controllable transformer's local rule keeps its low-voltage side. Default: the grid's own, else 1."""

    @property
    def given(self) -> dict[str, object]:
        return {
            key: value
            for key, value in vars(self).items()
            if value is not None and key not in ("target", "index", "name")
        }

    @model_validator(mode="after")
    def _fits_its_target(self) -> Self:
        if wrong := [key for key in self.given if key not in DEVICE_KEYS[self.target]]:
            raise ValueError(f"a {self.target} has no `{wrong[0]}`; it takes {', '.join(DEVICE_KEYS[self.target])}")
        if self.target == "storage" and self.max_p_mw is not None and self.max_p_mw <= 0:
            raise ValueError("a battery's `max_p_mw` must be greater than 0")
        return self
