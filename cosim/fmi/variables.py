"""An FMU's variables, and the values that each can take."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agents.config.suggestions import suggest
from cosim.fmi.archive import FmuError

_REALS = ("Real", "Float32", "Float64")
_NOT_NUMBERS = ("String", "Binary", "Clock")
_ELEMENT = re.compile(r"(.+)\[(\d{1,9}(?:, ?\d{1,9})*)\]")


@dataclass(frozen=True)
class Variable:
    """A scalar, an array of FMI 3, or one element of such an array."""

    name: str
    reference: int
    type: str
    """As in the name of its FMI function, such as `Real` or `Int32`."""
    causality: str
    takes_start: bool
    takes_input: bool
    unit: str
    limits: tuple[float, float]
    items: Mapping[str, int]
    """The values of an enumeration, by name."""
    shape: tuple[int, ...]
    element: int | None = None
    """The place of one element in the flattened array."""

    def converted(self, value: Any) -> Any:
        """One value in the variable's type. Raises FmuError if that would change it."""
        if self.type == "String":
            if isinstance(value, str):
                return value
            raise self._refused(value, "text; put it in quotes")
        if self.items:
            value = self.items.get(value, value) if isinstance(value, str) else value
            if value not in list(self.items.values()):
                raise self._refused(value, f"one of {', '.join(self.items)}")
        if not isinstance(value, int | float) or not abs(value) < 1e308:
            raise self._refused(value, "true or false" if self.type == "Boolean" else "a finite number")
        if self.type in _REALS:
            return float(value)
        if self.type == "Boolean":
            if value in (0, 1):
                return bool(value)
            raise self._refused(value, "true or false, or 1 or 0")
        bounds = np.iinfo("int32" if self.type == "Integer" else self.type.lower())
        if not math.isclose(value, round(value), rel_tol=1e-12) or not bounds.min <= round(value) <= bounds.max:
            raise self._refused(value, f"a whole number from {bounds.min} to {bounds.max}")
        return round(value)

    def start_values(self, value: Any) -> list[Any]:
        """A parameter's value as a flat list. Raises FmuError if it does not fit the type, the shape or the limits."""
        given, shape = np.array(value, object), self.shape if self.element is None else ()
        if given.shape != shape:
            raise self._refused(value, f"a list of {' × '.join(map(str, shape))} values" if shape else "one value")
        values, (low, high) = [self.converted(each) for each in given.flat], self.limits
        if self.type != "String" and not all(low <= each <= high for each in values):
            raise self._refused(value, f"values from {low:g} to {high:g} {self.unit}".strip())
        return values

    def _refused(self, value: Any, wanted: str) -> FmuError:
        return FmuError(f"{self.name} cannot be {value!r:.60}; it takes {wanted}")


class Variables:
    """The variables of one FMU. Each look-up raises FmuError, with what there is instead."""

    def __init__(self, description: Any) -> None:
        """`description` is FMPy's `ModelDescription`."""
        whole = "Integer" if description.fmiVersion == "2.0" else "Int64"
        self._by_name = {
            name: _variable(name, each, whole if each.type == "Enumeration" else each.type)
            for each in description.modelVariables
            for name in (each.name, *(alias.name for alias in each.aliases))
        }

    def output(self, name: str) -> Variable:
        """A number that can be read: an output, or any other variable that the FMU shows."""
        return _one_number(self._find(name, "output"))

    def input(self, name: str) -> Variable:
        if not (variable := self._find(name, "input")).takes_input:
            remedy = "give it under `params`" if variable.takes_start else self._choices(name, "input")
            raise FmuError(f"{name} is no input or tunable parameter of the FMU; {remedy}")
        return _one_number(variable)

    def parameter(self, name: str) -> Variable:
        """A variable whose start value can be set."""
        variable = self._find(name, "parameter")
        if variable.causality == "structuralParameter" or variable.type in ("Binary", "Clock"):
            raise FmuError(f"gridloop sets no structural parameter, binary or clock; set {name} before the export")
        if not variable.takes_start:
            raise FmuError(f"{name} is constant or calculated by the FMU; {self._choices(name, 'parameter')}")
        return variable

    def _find(self, name: str, causality: str) -> Variable:
        if name in self._by_name:
            return self._by_name[name]
        match = _ELEMENT.fullmatch(name)
        if not match or (array := self._by_name.get(match[1])) is None or not array.shape:
            raise FmuError(f"the FMU has no variable {name!r:.60}; {self._choices(name, causality)}")
        try:
            place = np.ravel_multi_index([int(index) - 1 for index in match[2].split(",")], array.shape)
        except ValueError:
            size = " × ".join(map(str, array.shape))
            raise FmuError(f"there is no {name}; {array.name} has {size} elements, which count from 1") from None
        return replace(array, name=name, element=int(place))

    def _choices(self, name: str, causality: str) -> str:
        names = [each.name for each in self._by_name.values() if each.causality == causality]
        return suggest(name, names) if names else f"it has no {causality}"


def _one_number(variable: Variable) -> Variable:
    if variable.type in _NOT_NUMBERS:
        raise FmuError(f"{variable.name} is of type {variable.type}, and a wire carries only numbers")
    if variable.shape and variable.element is None:
        first = ",".join("1" * len(variable.shape))
        raise FmuError(f'{variable.name} is an array; name one element, such as "{variable.name}[{first}]"')
    return variable


def _variable(name: str, found: Any, kind: str) -> Variable:
    def declared(key: str) -> Any:
        return getattr(found, key) or getattr(found.declaredType, key, None)

    is_input, is_parameter = found.causality == "input", found.causality == "parameter"
    return Variable(
        name,
        found.valueReference,
        kind,
        found.causality,
        takes_start=is_input or (found.variability != "constant" and found.initial in ("exact", "approx")),
        takes_input=is_input or (is_parameter and found.variability == "tunable"),
        unit=declared("unit") or "",
        limits=(float(declared("min") or "-inf"), float(declared("max") or "inf")),
        items={item.name: int(item.value) for item in getattr(found.declaredType, "items", ())},
        shape=found.shape,
    )
