"""gridloop as a simulator in a user's own mosaik script. By command: `python -m cosim.coupling.simulator HOST:PORT`."""

import sys
from typing import TYPE_CHECKING, Any

import mosaik_api_v3

from cosim.core.errors import InputError
from cosim.core.quantities import READABLE, TABLES, WRITABLE, columns_of

if TYPE_CHECKING:
    from cosim.coupling.embedded_run import EmbeddedRun


class GridLoop(mosaik_api_v3.Simulator):
    """The mosaik simulator. It has one entity `Grid`, whose children are its elements, such as `bus.4`, and `price`."""

    def __init__(self) -> None:
        models: dict[str, Any] = {"Grid": {"public": True, "params": [], "attrs": []}}
        for table in TABLES:
            ports = {"non-trigger": columns_of(table, WRITABLE), "persistent": columns_of(table, READABLE)}
            models[table] = {"public": False, "params": [], **ports}
        super().__init__({"type": "time-based", "models": models, "extra_methods": ["until", "step_size"]})
        self._run: EmbeddedRun | None = None
        self._created = False

    def init(self, sid: str, time_resolution: float = 1.0, **params: Any) -> Any:
        """Takes `scenario`, and as `cosim.load_scenario` and `cosim.run` do, `overrides`, `out` and `report`."""
        if "scenario" not in params or params.keys() - {"scenario", "overrides", "out", "report"}:
            raise InputError(f"{sid} was given {list(params)}; give it scenario, and any of overrides, out and report")
        self._params: dict[str, Any] = params | {"time_resolution_s": time_resolution}
        return self.meta

    def until(self) -> int:
        """The scenario's end, in the world's time."""
        return self._loaded().until

    def step_size(self) -> int:
        """The scenario's step, in the world's time."""
        return self._loaded().step_ticks

    def create(self, num: int, model: str, **params: Any) -> list[Any]:
        if self._created or num != 1:
            raise InputError("a GridLoop has one Grid; start another GridLoop for another")
        self._created = True
        return [{"eid": "grid", "type": model, "children": self._loaded().elements()}]

    def setup_done(self) -> None:
        self._loaded().open()

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        self._loaded().step(inputs)
        return time + self.step_size()

    def get_data(self, outputs: Any) -> Any:
        read = self._loaded().read
        return {entity: {column: read(entity, column) for column in columns} for entity, columns in outputs.items()}

    def finalize(self) -> None:
        if self._run is not None:
            self._run.stop()

    def _loaded(self) -> "EmbeddedRun":
        # mosaik gives a simulator 10 s to connect and 10 s for `init`, which the imports and a large grid can exceed.
        if self._run is None:
            from cosim.coupling.embedded_run import EmbeddedRun

            self._run = EmbeddedRun(**self._params)
        return self._run


if __name__ == "__main__":
    sys.exit(mosaik_api_v3.start_simulation(GridLoop(), "gridloop's grid and agents", configure_logging=False))
