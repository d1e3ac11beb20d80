"""The child process that runs an FMU as a mosaik simulator."""

import sys
from pathlib import Path
from typing import Any

import mosaik_api_v3

from agents.runtime.processes import end_with_parent
from cosim.coupling.adapter import Adapter
from cosim.fmi.archive import unpack
from cosim.fmi.description import describe
from cosim.fmi.instance import Instance


class FmuAdapter(Adapter):
    """A mosaik simulator that steps an FMU.

    The inputs that arrive at a time apply to the period that ends then, as the grid's results describe that period.
    In FMI's terms this is a Gauss-Seidel co-simulation, in which the FMU steps after the simulators that feed it.
    """

    _instance: Instance | None = None

    def start(self) -> None:
        own = self.plan.own
        description = describe(own["fmu"])
        unpack(own["fmu"], Path(own["folder"]))
        self._instance, variables = Instance(description, Path(own["folder"])), description.variables
        self._inputs = {name: variables.input(name) for name in self.plan.inputs}
        self._wanted = [variables.output(name) for name in self.plan.outputs]
        for name, value in own["params"].items():
            variable = variables.parameter(name)
            self._instance.set([(variable, variable.start_values(value))])

    def exchange(self, time_ms: int, inputs: dict[str, Any]) -> dict[str, Any]:
        assert self._instance is not None
        plan, instance, start_s = self.plan, self._instance, self.plan.own["start_s"]
        if time_ms == 0:
            with instance.initialization(start_s, plan.duration_ms and start_s + plan.duration_ms / 1000):
                self._set(instance, inputs)
        else:
            self._set(instance, inputs)
            instance.advance(start_s + (time_ms - plan.period_ms) / 1000, plan.period_ms / 1000, plan.own["steps"])
        # Multiplying by 1 turns a Boolean into a number.
        return {name: value * 1 for name, value in instance.get(self._wanted).items()}

    def finalize(self) -> None:
        if self._instance is not None:
            self._instance.close()

    def _set(self, instance: Instance, inputs: dict[str, Any]) -> None:
        instance.set((self._inputs[name], [self._inputs[name].converted(value)]) for name, value in inputs.items())


if __name__ == "__main__":
    end_with_parent()
    sys.exit(mosaik_api_v3.start_simulation(FmuAdapter(), configure_logging=False))
