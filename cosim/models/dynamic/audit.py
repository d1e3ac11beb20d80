"""Checks that ANDES builds a case as its rows say. By itself it would drop or replace values, and only log that."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from agents.config.suggestions import suggest
from cosim.grids.errors import GridFileError, shown
from cosim.models.dynamic.case import DynamicCase, Rows

_NEVER_READ = {
    "AC8B": ("VFEMAX", "VEMIN"),
    "ESAC1A": ("VRMAX", "VRMIN"),
    "REECA1": ("Iqh1", "Iql1"),
    "REGCA1": ("Iqmax", "Iqmin"),
    "WTDS": ("fn",),
}
"""Columns that ANDES writes, or once wrote, and that none of its equations reads."""
_FEEDBACK_GAINS = {"TF": ("KF",), "TF1": ("KF", "KF1")}
"""An exciter's time constant of rate feedback, and the names of the gain without which it has no effect."""
_SOURCES = ("SynGen", "RenGen", "DG")


def checked_rows(model: Any, rows: Rows) -> Rows:
    """The rows with their columns spelled as ANDES does. Raises GridFileError for a value that ANDES would not use."""
    name = model.class_name
    spelling = {key.lower(): key for key in model.params} | {key: key for key in model.params}
    checked = []
    for number, row in enumerate(rows, 1):
        device = f"{name} {shown(row.get('idx', number))}"
        given = {key: value for key, value in row.items() if key in spelling or key not in _NEVER_READ.get(name, ())}
        checked.append({spelling.get(key, spelling.get(str(key).lower(), key)): x for key, x in given.items()})
        for key, value in checked[-1].items():
            if key not in model.params:
                remedy = suggest(str(key), list(model.params), 5)
                raise GridFileError(f"{device} has a value {key!r:.40}, which ANDES's model lacks; {remedy}")
            if (needed := _requirement(model, key, value)) and not _has_no_effect(model, key, checked[-1]):
                default = model.params[key].default
                raise GridFileError(
                    f"{key} of {device} is {value:g}, which ANDES would replace by {default:g}; make it {needed}"
                )
    return checked


def check_devices(tables: Mapping[Any, Rows]) -> None:
    """Raises GridFileError if two devices share a name, or if a generator other than a slack has no dynamics."""
    names = Counter((model.group, row["idx"]) for model, rows in tables.items() for row in rows if "idx" in row)
    for (group, name), count in names.items():
        if count > 1:
            raise GridFileError(f"{count} devices of the group {group} have the idx {shown(name)}; give each its own")
    in_service = [(model, row) for model, rows in tables.items() for row in rows if row.get("u", 1)]
    modelled = {row.get("gen") for model, row in in_service if model.group in _SOURCES}
    for model, row in in_service:
        if model.class_name == "PV" and row.get("idx") not in modelled:
            raise GridFileError(
                f"the generator PV {shown(row.get('idx'))} at bus {shown(row.get('bus'))} has no machine in service, "
                "and would hold its voltage through any fault; add one, such as GENCLS, or make it a negative load"
            )


def base_frequency_hz(case: DynamicCase, machines: Rows) -> float:
    """The rated frequency, on which machines and settings must agree. ANDES writes 60 Hz wherever none is given."""
    of_machines, of_case = {row["fn"] for row in machines if "fn" in row}, case.setting("System.freq")
    given = of_machines | ({of_case} if of_case not in (None, 60) else set())
    if len(given) > 1:
        found = " and ".join(sorted(map(shown, given)))
        raise GridFileError(
            f"its machines' fn and its setting System.freq give {found} Hz; give all the grid's frequency"
        )
    return float(given.pop() if given else 60)


def unread_values(case: DynamicCase) -> Iterator[str]:
    """Notes for the user on values in the case that no equation of ANDES uses."""
    for name, keys in _NEVER_READ.items():
        if given := [key for key in keys if any(key in row for row in case.tables.get(name, ()))]:
            yield f"ANDES's {name} does not use its {' and '.join(given)}."


def _requirement(model: Any, key: str, value: Any) -> str | None:
    """What the value would have to be for ANDES to keep it, or None if it is that."""
    if key not in model.num_params or not isinstance(value, int | float):
        return None
    broken = {"non_zero": value == 0, "non_negative": value < 0, "non_positive": value > 0}
    words = {"non_zero": "other than 0", "non_negative": "positive", "non_positive": "negative"}
    return next((words[rule] for rule in broken if broken[rule] and model.params[key].get_property(rule)), None)


def _has_no_effect(model: Any, key: str, row: dict[str, Any]) -> bool:
    return model.group == "Calculation" or any(row.get(gain) == 0 for gain in _FEEDBACK_GAINS.get(key, ()))
