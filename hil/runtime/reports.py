"""The reports for the user after devices were made safe or released. They claim only what is confirmed."""

from collections.abc import Iterable, Sequence

from hil.driver import Driver
from hil.runtime.bench import Bench
from hil.runtime.device import Device


def safe_report(devices: Sequence[Device], failures: Iterable[str]) -> str:
    """The sentences on `devices`, whose safe values went out without an error, and then the `failures`."""
    return _sentences(
        ("Now on their safe values", [device for device in devices if device.driver.confirms]),
        ("Sent their safe values, with no confirmation", [device for device in devices if not device.driver.confirms]),
        failures=failures,
    )


def release_report(bench: Bench, failures: Iterable[str]) -> str:
    """The sentences for a bench after its `release`, which has returned `failures`."""
    devices = bench.devices
    able = [
        device
        for device in devices
        if type(device.driver).release is not Driver.release
        or any(p.release is not None for p in device.state.output_channels)
    ]
    unable = [device for device in devices if device.state.can_trip and device not in able]
    return _sentences(
        ("Handed back to their own control", [device for device in able if device in bench.released]),
        ("Left as they are, as none of their points has a `release` value", unable),
        failures=failures,
    )


def _sentences(*groups: tuple[str, Sequence[Device]], failures: Iterable[str]) -> str:
    listed = [f"{title}: {', '.join(device.name for device in devices)}" for title, devices in groups if devices]
    return "\n".join(f"{message}." for message in (*listed, *failures))
