"""A running FMU, with one set of calls for FMI 2 and 3. It loads native code, so give it a process of its own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fmpy

from cosim.fmi.archive import FmuError
from cosim.fmi.description import Description
from cosim.fmi.variables import Variable

_STATUSES = ("ok", "warning", "discard", "error", "fatal", "pending")
_PROBLEMS = ("logStatusWarning", "logStatusDiscard", "logStatusError", "logStatusFatal")


class Instance:
    """One instance of the FMU that is unpacked in `folder`. Each method may raise FmuError."""

    def __init__(self, description: Description, folder: Path) -> None:
        self._description, self._last_error = description, ""
        self._arrays: dict[int, list[Any]] = {}
        """The values of each array that has been set, as it can only be set whole."""
        self._running = False
        with self._explained():
            self._fmu = fmpy.instantiate_fmu(
                str(folder.resolve()), description.parsed, "CoSimulation", logger=self._log
            )
            # Some FMUs are silent even on errors, unless they are asked.
            if wanted := [each.name for each in description.parsed.logCategories if each.name in _PROBLEMS]:
                self._fmu.setDebugLogging(True, wanted)

    @contextmanager
    def initialization(self, start_s: float, stop_s: float | None) -> Iterator[None]:
        """FMI's initialization mode, in which the first inputs are set."""
        experiment = {"tolerance": self._description.tolerance, "startTime": start_s, "stopTime": stop_s}
        with self._explained():
            if self._description.version == 2:
                self._fmu.setupExperiment(**experiment)
                self._fmu.enterInitializationMode()
            else:
                self._fmu.enterInitializationMode(**experiment)
            yield
            self._fmu.exitInitializationMode()
        self._running = True

    def get(self, variables: Iterable[Variable]) -> dict[str, Any]:
        """The value of each scalar or element, by its name."""
        values, scalars = {}, defaultdict[str, list[Variable]](list)
        for variable in variables:
            if variable.element is None:
                scalars[variable.type].append(variable)
            else:
                values[variable.name] = self._array(variable)[variable.element]
        for kind, same in scalars.items():
            found = self._call(f"get{kind}", [variable.reference for variable in same])
            values.update(zip((variable.name for variable in same), found, strict=True))
        return values

    def set(self, given: Iterable[tuple[Variable, list[Any]]]) -> None:
        """Each variable comes with one value, or a whole array with all of its values."""
        scalars = defaultdict[str, dict[int, Any]](dict)
        for variable, values in given:
            if not variable.shape:
                (scalars[variable.type][variable.reference],) = values
                continue
            if variable.element is not None:
                whole = self._arrays.get(variable.reference) or self._array(variable)
                (whole[variable.element],), values = values, whole
            self._arrays[variable.reference] = values
            self._call(f"set{variable.type}", [variable.reference], values)
        for kind, by_reference in scalars.items():
            self._call(f"set{kind}", list(by_reference), list(by_reference.values()))

    def advance(self, from_s: float, span_s: float, steps: int) -> None:
        """Simulates `span_s` in equal communication steps."""
        with self._explained():
            for number in range(steps):
                answer = self._fmu.doStep(time_s := from_s + number * span_s / steps, span_s / steps)
                if answer and answer[1]:
                    raise FmuError(f"the FMU ended its simulation in the step from {time_s:g} s")

    def close(self) -> None:
        """Lets the FMU finish its own files. One that has failed may not be called again."""
        if self._running:
            with self._explained():
                self._fmu.terminate()
                # FMPy's `freeInstance` also unloads the library, which crashes FMUs that have started threads.
                getattr(self._fmu, f"fmi{self._description.version}FreeInstance")(self._fmu.component)

    def _array(self, variable: Variable) -> list[Any]:
        return self._call(f"get{variable.type}", [variable.reference], math.prod(variable.shape))

    def _call(self, function: str, *arguments: Any) -> Any:
        with self._explained():
            return getattr(self._fmu, function)(*arguments)

    def _log(self, *arguments: Any) -> None:
        """The FMU's logger. In both versions its last arguments are the status, the category and the message."""
        status, _, message = arguments[-3:]
        text = (message or b"").decode(errors="replace").strip()
        print(f"[{_STATUSES[status] if status in range(len(_STATUSES)) else status}] {text}")
        if status > 1:
            self._last_error = text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FmuError:
            raise
        except Exception as error:  # FMPy raises a plain Exception for a library that does not load.
            self._running = False
            said = f"; the FMU says: {self._last_error:.500}" if self._last_error else ""
            raise FmuError(f"{str(error).rstrip('.')}{said}") from error
