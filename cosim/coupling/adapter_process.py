"""The run's side of an FMU or a HELICS federation: starts the adapter's process, and tells it what to do."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import msgspec

from agents.runtime.processes import ChildProcess, stop
from cosim.core.clock import Clock
from cosim.coupling.adapter import Plan
from cosim.coupling.peer import PeerError, Timeout
from cosim.coupling.subprocess_simulator import SubprocessSimulator
from cosim.scenario.simulators import SimulatorSettings, host_and_port, wired_outputs


def adapted(settings: SimulatorSettings, every: Sequence[SimulatorSettings], clock: Clock) -> SimulatorSettings:
    """Turns an entry with `fmu` or `helics` into a mosaik simulator, whose `params` are the adapter's plan.

    Any other entry is returned unchanged.
    """
    own: dict[str, Any]
    if settings.fmu is not None:
        from cosim.fmi.description import describe  # It needs an optional extra.

        description = describe(settings.fmu)
        period_ms, steps = description.timing(settings.step, clock.step_ms)
        start_s = description.start_s if settings.start_time is None else settings.start_time
        own = {"fmu": settings.fmu, "params": settings.params, "steps": steps, "start_s": start_s}
    elif settings.helics is not None:
        period_ms, (host, port) = clock.step_ms, host_and_port(settings.helics.broker)
        from_grid = [wire.attribute for wire in settings.inputs if wire.quantity]
        own = settings.helics.model_dump() | {"host": host, "port": port, "from_grid": from_grid}
        own["timeout_ms"] = round(settings.timeout * 1000)
    else:
        return settings
    inputs = [wire.attribute for wire in settings.inputs]
    outputs = list(dict.fromkeys(attribute for _, attribute, _ in wired_outputs(settings.name, every)))
    duration_ms = None if clock.endless else clock.steps * clock.step_ms
    plan = Plan(settings.name, inputs, outputs, period_ms, duration_ms, own)
    unit_s = 0.001 if period_ms % 1000 else 1.0
    return settings.model_copy(update={"params": msgspec.to_builtins(plan), "time_resolution": unit_s})


class AdapterProcess(SubprocessSimulator):
    """The `Peer` for one of gridloop's adapters. It has a temporary folder, which is always removed at the end."""

    def __init__(self, settings: SimulatorSettings, timeout: Timeout, log: Path) -> None:
        super().__init__(settings, timeout, log)
        self._folder = TemporaryDirectory(prefix="gridloop-", ignore_cleanup_errors=True)

    async def call(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if method == "init":
            kwargs = kwargs | {"own": kwargs["own"] | {"folder": self._folder.name}}
        try:
            return await super().call(method, args, kwargs)
        except PeerError as error:
            if (helics := self._settings.helics) and method == "create" and self._busy:
                needs = f"a broker of the core type {helics.core} at {helics.broker}, and all its other federates"
                raise PeerError(f"{error}; it needs {needs}") from error
            if not self._busy and self._log.stat().st_size:
                raise PeerError(f"{error}; see {self._log.name}") from error
            raise

    def close(self) -> None:
        with self._folder:
            if self._child is not None and self._busy:
                stop([self._child])  # A federate that waits must still tell its federation.
            try:
                super().close()
            finally:
                if self._child is not None:
                    self._child.release()

    def _launch(self, address: str, log: IO[bytes]) -> ChildProcess:
        module = "cosim.coupling.fmu_adapter" if self._settings.fmu else "cosim.coupling.helics_adapter"
        # The log must hold what was printed just before a crash.
        environment = {"PYTHONUNBUFFERED": "1"}
        return ChildProcess.python(
            module, address, environment=environment, cwd=self._settings.folder, stdout=log, stderr=log
        )
