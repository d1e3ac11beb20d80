"""Puts a scenario's devices on their safe values, or hands them back to their own control, without a run."""

from cosim.core.errors import InputError
from cosim.hardware.orders import OrderReply
from cosim.hardware.probe import wirings_of
from cosim.simulation.build import ResolvedScenario
from hil.driver import DeviceError
from hil.runtime.bench import Bench
from hil.runtime.reports import release_report, safe_report


def make_safe(resolved: ResolvedScenario) -> OrderReply:
    """Writes or serves the safe values of all devices of a scenario, as `gridloop hil safe` does."""
    failures = (bench := _armed_bench(resolved)).make_safe()
    return OrderReply(not failures, safe_report([device for device in bench.devices if device.made_safe], failures))


def release(resolved: ResolvedScenario) -> OrderReply:
    """Hands all devices of a scenario back to their own control, as `gridloop hil release` does."""
    failures = (bench := _armed_bench(resolved)).release()
    return OrderReply(not failures, release_report(bench, failures))


def _armed_bench(resolved: ResolvedScenario) -> Bench:
    try:
        bench = Bench(wirings_of(resolved), step_s=0.0, armed=True)
    except DeviceError as error:
        raise InputError(str(error)) from error
    if not any(state.can_trip for state in bench.states):
        raise InputError("no device of the scenario is written to, or is served a `safe` value; nothing was done")
    return bench
