"""Probes all of a scenario's devices at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from cosim.core.errors import InputError
from cosim.hardware.wiring import wiring_of
from cosim.simulation.build import ResolvedScenario
from hil.driver import DeviceError
from hil.runtime.device_state import DeviceWiring
from hil.runtime.emulator import emulating
from hil.safety.locks import locking
from hil.tools.probe import DeviceProbe, probe


def wirings_of(resolved: ResolvedScenario) -> list[DeviceWiring]:
    """The wiring of each device of a scenario. Raises InputError if it has no hardware."""
    if not resolved.scenario.hardware:
        raise InputError("the scenario has no `hardware`; add a device, as in the example lab-bench")
    return [wiring_of(device, resolved.grid_context) for device in resolved.scenario.hardware]


def probe_devices(resolved: ResolvedScenario, wait_s: float) -> list[DeviceProbe]:
    """Reads every point of every device once. A device that sends by itself gets `wait_s` seconds to do so."""
    wirings = wirings_of(resolved)
    with ExitStack() as stack:
        try:
            for device in resolved.scenario.hardware:
                stack.enter_context(locking(device.name, device.holds))
            stack.enter_context(emulating([wiring for wiring in wirings if wiring.settings.emulate]))
        except DeviceError as error:
            raise InputError(str(error)) from error
        threads = stack.enter_context(ThreadPoolExecutor(len(wirings)))
        return list(threads.map(lambda wiring: probe(wiring, wait_s), wirings))
