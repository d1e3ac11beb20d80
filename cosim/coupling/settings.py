"""The scenario's `simulators:`."""

from collections.abc import Iterator

from cosim.errors import Problem
from cosim.scenario.values import Settings
from cosim.site import Site


class SimulatorSettings(Settings):
    def check(self, site: Site) -> Iterator[Problem]:
        yield from ()
