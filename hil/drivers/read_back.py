"""Waits for a device to show that it holds its safe values."""

import time
from collections.abc import Callable

from hil.driver import DeviceError
from hil.points import Point

PAUSE_S = 0.05


def wait_until_safe(differing: Callable[[], dict[Point, float]], timeout_s: float) -> None:
    """Polls the device until it holds all its safe values.

    `differing` reads the raw numbers that differ from the safe ones. Raises DeviceError if any still differs after
    `timeout_s`.
    """
    deadline_s = time.monotonic() + timeout_s
    while wrong := differing():
        if time.monotonic() > deadline_s:
            point, raw = wrong.popitem()
            raise DeviceError(f"{point.title} reads back as {point.value_of(raw):.6g}, not as its safe value")
        time.sleep(PAUSE_S)
