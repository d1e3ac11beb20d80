"""A case as an initialised ANDES system. It uses ANDES's internal interfaces, so its minor version is pinned."""

import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from agents.config.suggestions import suggest
from cosim.core.cache import cache_root, read_cached, write_cached
from cosim.grids.errors import GridFileError, wrap_errors
from cosim.models.dynamic import audit, powerflow
from cosim.models.dynamic.case import DynamicCase, Rows
from cosim.models.dynamic.corrections import code_name, correct_limits, corrected

_SCALED = {"PQ": ("p0", "q0"), "PV": ("p0",), "Slack": ("p0",)}
_OF_NO_EFFECT = ("Output", "Summary")


class LoadingPoint(NamedTuple):
    """Factors on the case's load and generation, and on its machines' inertia."""

    loading: float = 1.0
    inertia: float = 1.0


def assemble(case: DynamicCase, points: Sequence[LoadingPoint], events: bool = False) -> Any:
    """An ANDES system in steady state, with one unconnected copy of the case for each point. Raises GridFileError.

    ANDES evaluates all devices of a kind at once, so many copies cost little more than one.
    """
    import andes

    with wrap_errors("ANDES cannot set it up", "correct it until ANDES itself runs it"), np.errstate(all="ignore"):
        system = andes.System(default_config=True, no_undill=True, no_output=True, config_option=case.options)
        correct_limits(system)
        tables = _tables(system, case, events)
        _set_defaults(system, case, [row for model, rows in tables.items() if model.group == "SynGen" for row in rows])
        for number, point in enumerate(points):
            for model, rows in tables.items():
                for row in rows:
                    system.add(model.class_name, _copy(row, model, point, f"@{number}" if len(points) > 1 else ""))
        if not system.SynGen.n:
            raise GridFileError("it has no synchronous machine; add their data, such as GENROU or GENCLS")
        audit.check_devices(tables)
        helpers = [finder.default_model for model in tables for finder in model.services_fnd.values()]
        _load_generated_code(system, {model.class_name for model in tables}.union(filter(None, helpers)))
        if not system.setup():
            raise GridFileError("a device refers to one that the case lacks; correct it until ANDES itself runs it")
        powerflow.solve(system, case.hold_q_limits)
        system.TDS.config.criteria = 0
        system.TDS.init()
        # A state that starts beyond its limit has only now been moved to it.
        system.TDS.fg_update(system.exist.pflow_tds)
        if not (system.TDS.test_ok and system.TDS.test_init()):
            worst = np.argsort(-np.nan_to_num(np.abs(system.dae.fg), nan=np.inf))[0]
            raise GridFileError(
                f"it does not initialise: `{system.dae.xy_name[worst]}` is not at rest, by "
                f"{system.dae.fg[worst]:.3g}; check that device's limits and data, or lower the loading"
            )
    return system


def _tables(system: Any, case: DynamicCase, events: bool) -> dict[Any, Rows]:
    """The rows of each of the system's models that takes part."""
    tables: dict[Any, Rows] = {}
    for name, rows in case.tables.items():
        if (model := _model(system, name, events)) is not None:
            tables[model] = tables.get(model, []) + audit.checked_rows(model, rows)
    return tables


def _set_defaults(system: Any, case: DynamicCase, machines: Rows) -> None:
    """Overrides two defaults of ANDES: 60 Hz for each device, and raising an upper limit to fit the initial state."""
    f_hz = audit.base_frequency_hz(case, machines)
    for name, model in system.models.items():
        if "fn" in model.num_params:
            model.fn.default = f_hz
        model.config.adjust_upper = int(case.setting(f"{name}.adjust_upper") or 0)


def _model(system: Any, name: str, events: bool) -> Any:
    """ANDES's model of this name, or None if it is left out of the simulation."""
    model = system.models.get(name, system.model_aliases.get(name))
    if model is None:
        raise GridFileError(f"ANDES has no model {name!r:.40}; {suggest(name, list(system.models), 5)}")
    if name == "TimeSeries":
        raise GridFileError("its TimeSeries would open other files; remove it, and use `profiles`")
    return None if name in _OF_NO_EFFECT or (model.group == "TimedEvent" and not events) else model


def _copy(row: dict[str, Any], model: Any, point: LoadingPoint, mark: str) -> dict[str, Any]:
    row = dict(row)
    for key in row.keys() & _SCALED.get(model.class_name, ()):
        row[key] *= point.loading
    if model.group == "SynGen":
        row["M"] = row.get("M", model.M.default) * point.inertia
    if row.get("rand"):
        raise GridFileError("its Alter draws random numbers that no seed decides; use `disturbances` in its place")
    if mark:
        for key in row.keys() & {"idx", "gen", *model.idx_params}:
            row[key] = f"{row[key]}{mark}"
    return row


def _load_generated_code(system: Any, names: Iterable[str]) -> None:
    """Loads the code of these models only. ANDES would generate that of all, which takes ten times as long."""
    code = {name: _code(system.models[name].__class__) for name in names}
    system.codegen._expand_pycode(SimpleNamespace(**code))
    system.with_calls = True


@cache
def _code(kind: type) -> ModuleType:
    """The code that ANDES generates from the equations of one of its model classes. It contains no case data."""
    import andes

    kept = cache_root() / f"andes-{andes.__version__}" / f"{code_name(kind.__name__)}.py"
    if (source := read_cached(kept)) is None:
        with tempfile.TemporaryDirectory() as scratch:
            corrected(kind(system=None, config=None)).prepare(quick=True, pycode_path=scratch)
            source = Path(scratch, f"{kind.__name__}.py").read_bytes()
        write_cached(kept, source)
    # From the bytes that were checked, so that no stale or damaged .pyc file stands in for them.
    module = ModuleType(f"_andes_{kept.stem}")
    exec(compile(source, kept, "exec"), vars(module))
    return module
