"""A case as an initialised ANDES system. It leans on ANDES's inner interfaces, so the extra pins its minor version."""

import importlib.util
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from cosim.dynamics.case import Case
from cosim.grids.library import CACHE_VARIABLE
from cosim.grids.refusal import Refusal, refusing
from hil.spelling import suggest

_SCALED = {"PQ": ("p0", "q0"), "PV": ("p0",), "Slack": ("p0",)}
_OF_NO_EFFECT = ("Output", "Summary")


class Point(NamedTuple):
    """Factors on the case's load and generation, and on its machines' inertia."""

    loading: float = 1.0
    inertia: float = 1.0


def assemble(case: Case, points: Sequence[Point], events: bool = False) -> Any:
    """One unconnected copy of the case for each point, at rest. Raises Refusal with the cause and the remedy.

    ANDES evaluates all devices of a kind at once, so many copies cost little more than one.
    """
    import andes

    with refusing("ANDES cannot set it up", "mend it until ANDES itself runs it"), np.errstate(all="ignore"):
        system = andes.System(default_config=True, no_undill=True, no_output=True, config_option=case.options)
        models = {name: model for name in case.tables if (model := _model(system, name, events)) is not None}
        for number, point in enumerate(points):
            for name, model in models.items():
                for row in case.tables[name]:
                    system.add(name, _copy(row, model, point, f"@{number}" if len(points) > 1 else ""))
        if not system.SynGen.n:
            raise Refusal("it has no synchronous machine; add their data, such as GENROU or GENCLS")
        helpers = [finder.default_model for model in models.values() for finder in model.services_fnd.values()]
        _give_code(system, {model.class_name for model in models.values()}.union(filter(None, helpers)))
        if not system.setup():
            raise Refusal("a device refers to one that the case lacks; mend it until ANDES itself runs it")
        system.PFlow.config.report = 0
        if not system.PFlow.run():
            raise Refusal("it does not initialise: its power flow has no solution; lower its load")
        system.TDS.config.criteria = 0
        system.TDS.init()
        if not system.TDS.test_ok:
            worst = np.argsort(-np.nan_to_num(np.abs(system.dae.fg), nan=np.inf))[0]
            raise Refusal(
                f"it does not initialise: `{system.dae.xy_name[worst]}` is not at rest, by "
                f"{system.dae.fg[worst]:.3g}; check that device's limits and data, or lower the loading"
            )
    return system


def _model(system: Any, name: str, events: bool) -> Any:
    """None for one that is left out."""
    model = system.models.get(name, system.model_aliases.get(name))
    if model is None:
        raise Refusal(f"ANDES has no model {name!r:.40}; {suggest(name, list(system.models), 5)}")
    if name == "TimeSeries":
        raise Refusal("its TimeSeries would open other files; remove it, and use `profiles`")
    return None if name in _OF_NO_EFFECT or (model.group == "TimedEvent" and not events) else model


def _copy(row: dict[str, Any], model: Any, point: Point, mark: str) -> dict[str, Any]:
    row = dict(row)
    for key in row.keys() & _SCALED.get(model.class_name, ()):
        row[key] *= point.loading
    if model.group == "SynGen":
        row["M"] = row.get("M", model.M.default) * point.inertia
    if row.get("rand"):
        raise Refusal("its Alter draws random numbers that no seed decides; use `disturbances` in its place")
    if mark:
        for key in row.keys() & {"idx", "gen", *model.idx_params}:
            row[key] = f"{row[key]}{mark}"
    return row


def _give_code(system: Any, names: Iterable[str]) -> None:
    """ANDES would generate the code of all its models, which takes ten times as long as that of one case."""
    code = {name: _code(system.models[name].__class__) for name in names}
    system.codegen._expand_pycode(SimpleNamespace(**code))
    system.with_calls = True


@cache
def _code(kind: type) -> ModuleType:
    """It comes from the equations of ANDES's class, and has nothing of any case."""
    import andes

    root = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("gridloop"))
    kept = root / f"andes-{andes.__version__}" / f"{kind.__name__}.py"
    if kept.is_file():
        return _module(kept)
    with tempfile.TemporaryDirectory() as scratch:
        kind(system=None, config=None).prepare(quick=True, pycode_path=scratch)
        made = Path(scratch, kept.name)
        with suppress(OSError):  # Without a cache, it is only slower.
            kept.parent.mkdir(parents=True, exist_ok=True)
            (partial := kept.with_suffix(f".{os.getpid()}")).write_bytes(made.read_bytes())
            partial.replace(kept)
        return _module(made)


def _module(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_andes_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
