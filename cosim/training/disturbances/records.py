"""Reads meter or weather exports as days of values, with a series for each customer or site."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import ValidationError

from agents.config.base import lowered, show_seconds
from agents.config.suggestions import suggest
from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.clock import DAY_MS
from cosim.core.errors import InputError, Problem
from cosim.core.series import Series
from cosim.disturbances.learned_days import Slots
from cosim.scenario.loading import explain
from cosim.scenario.model import Time
from cosim.timeseries.binding import check_temperatures
from cosim.timeseries.readings import FileSeries, labels_in, read
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import quoted
from cosim.timeseries.zones import zone_named

TARGETS = ("load", "sgen", "weather")
STEPS_MS = (900_000, 1_800_000, 3_600_000)
MIN_DAYS, MIN_DAYS_IN_ALL = 28, 90
"""The fewest whole days of one series, and of all series together."""
MAX_VALUES = 20_000_000
NEGLIGIBLE = 0.02
"""Negative values down to this share of a series' peak, such as an inverter's standby power, count as 0."""
_UNUSED_KEYS = ("file", "index", "name", "quantity", "fill", "align")
_DEFAULT_ZONE = ZoneInfo(Time().zone)


@dataclass(frozen=True)
class Records:
    """The data of consecutive days."""

    target: str
    values: Floats
    """(days, series, slots) in MW, shares of a rating or °C. NaN where there is no value."""
    first_day: int
    """The first day, counted from the start of 1970."""
    is_power: bool
    """Whether the values are in MW."""
    zone: str | None
    """The zone of the days' clock, if the files give absolute times and no local clock."""
    notes: list[str]

    @property
    def days(self) -> Ints:
        return self.first_day + np.arange(len(self.values))

    @property
    def whole(self) -> Bools:
        """(days, series): whether no value is missing."""
        return ~np.isnan(self.values).any(axis=2)


def read_records(paths: Sequence[str], keys: Mapping[str, Any]) -> Records:
    """The series in these files. Raises InputError, also if there is too little data to learn from.

    `keys` are those of an entry of `profiles`, and `by`: the column that names the customer of each row.
    """
    keys = dict(keys)
    by = keys.pop("by", None)
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise InputError("a file is named twice; name each once")
    entries = [_settings(path, keys) for path in paths]
    parts, target = [part for entry in entries for part in _parts(entry, by)], entries[0].target
    if len(kinds := {unit.kind for _, data in parts for unit in data.units}) > 1:
        raise InputError(f"the data mix {' and '.join(sorted(kinds))}; choose with --set column=... or ignore=...")
    if kinds == {"share"} and target == "load":
        raise InputError("the data are shares, and not a customer's power; add --set unit=kW, and `scale` to convert")
    data_step_ms = max(data.step_ms for _, data in parts)
    step_ms = next(step for step in STEPS_MS if step >= data_step_ms)
    notes = [f"{Path(paths[0]).name} is read {parts[0][1].note}."]
    notes += dict.fromkeys(note for _, data in parts for note in data.notes)
    if any(data.step_ms != step_ms for _, data in parts):
        notes.append(f"The values are averaged over {show_seconds(step_ms / 1000)}.")

    zones = [data.zone or zone_named(entries[0].zone or "") for _, data in parts]
    pinned = next((zone or _DEFAULT_ZONE for zone in zones if not _is_local(zone, target)), None)
    if pinned:
        notes.append(f"The files show no local clock, so the model keeps to that of {pinned} in any scenario.")
    slots = [Slots(step_ms, pinned or zone or _DEFAULT_ZONE, target == "load") for zone in zones]
    first_day, names, values = _on_days(parts, slots)
    return _usable(
        Records(target, values, first_day, kinds == {"power"}, str(pinned) if pinned else None, notes), names
    )


def _settings(path: str, keys: Mapping[str, Any]) -> ProfileSettings:
    if unused := [key for key in keys if key in _UNUSED_KEYS]:
        raise InputError(f"--set {unused[0]}: has no meaning for --method disturbances; remove it")
    if (target := lowered(keys.get("target", TARGETS[0]))) not in TARGETS:
        raise InputError(f"--set target: cannot be {target!r:.60}; {suggest(target, TARGETS)}")
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        raise InputError(f"{path}: --method disturbances learns from data, and not from a scenario; name the exports")
    try:
        return ProfileSettings.model_validate({**keys, "target": target, "file": path})
    except ValidationError as error:
        raise InputError([Problem(each["loc"][:1], explain(each), "--set") for each in error.errors()]) from error


def _parts(settings: ProfileSettings, by: Any) -> Iterator[tuple[str, FileSeries]]:
    """What a file holds, whole or for each label in the column `by`, with that label."""
    try:
        for label in labels_in(settings, str(by), "by") if by is not None else [""]:
            where = {**(settings.where or {}), str(by): [label]} if label else settings.where
            data = read(settings.model_copy(update={"where": where}), _DEFAULT_ZONE, ())
            if settings.target == "weather":
                check_temperatures(data)
            if data.step_ms > STEPS_MS[-1]:
                cause = f"a value every {show_seconds(data.step_ms / 1000)} does not show the course of a day"
                raise InputError(f"{Path(settings.file).name}: {cause}; export hours, or shorter intervals")
            yield label, data
    except OSError as error:
        raise InputError(f"{settings.file} cannot be read: {error.strerror}; check the path") from error
    except InputError as error:
        keys = {problem.key for problem in error.problems} - {(), ("file",)}
        hints = [Problem((), "Give such keys as --set KEY=VALUE.")] if keys else []
        if ("unit",) in keys and not settings.column:
            hints.append(Problem((), "Each column of numbers is read, unless `column` or `ignore` says otherwise."))
        if by is None and keys & {("combine",), ("where",)}:
            hints.append(Problem((), "If a column names each row's customer, add --set by=COLUMN."))
        raise InputError([*(replace(problem, key=()) for problem in error.problems), *hints]) from error


def _is_local(zone: tzinfo | None, target: str) -> bool:
    """Whether a file's clock is that of its place. For the sun and the weather, a fixed offset other than UTC is."""
    if "/" in str(zone) and not str(zone).startswith("Etc/"):
        return True
    return target != "load" and zone is not None and bool(zone.utcoffset(None))


def _on_days(parts: Sequence[tuple[str, FileSeries]], clocks: Sequence[Slots]) -> tuple[int, list[str], Floats]:
    """The first day, each series' name, and the (days, series, slots) values.

    A column continues an earlier one of the same name if the two overlap by less than a day, as monthly exports do.
    """
    a_day, step_ms = clocks[0].a_day, clocks[0].step_ms
    first = min(int(data.edges_ms[0]) for _, data in parts) // DAY_MS - 1
    days = max(int(data.edges_ms[-1]) for _, data in parts) // DAY_MS + 2 - first
    names: list[str] = []
    series: list[Floats] = []
    for (label, data), clock in zip(parts, clocks, strict=True):
        edges_ms, numbers = clock.covering(int(data.edges_ms[0]), int(data.edges_ms[-1]))
        # Intervals without values, before and after the data, make the incomplete slots at both ends unknown.
        own_edges_ms = np.r_[data.edges_ms[0] - step_ms, data.edges_ms, data.edges_ms[-1] + step_ms]
        for header, column in zip(data.headers, data.values.T, strict=True):
            column = np.pad(column, 1, constant_values=np.nan)
            both = np.column_stack([np.nan_to_num(column), np.isnan(column)])
            mean, missing = Series(own_edges_ms, both, smooth=False).means(edges_ms).T
            name, values = f"{label} {header}".strip(), np.full(days * a_day, np.nan)
            values[numbers - first * a_day] = np.where(missing < 1e-6, mean, np.nan)
            same = (each for known, each in zip(names, series, strict=True) if known == name)
            if (earlier := next((each for each in same if np.isfinite(each + values).sum() <= a_day), None)) is None:
                names.append(name)
                series.append(values)
            else:
                np.copyto(earlier, values, where=np.isnan(earlier))
            if len(series) * len(values) > MAX_VALUES:
                raise InputError(f"the data have more than the limit of {MAX_VALUES:,} values; use fewer customers")
    return first, names, np.array(series).reshape(len(series), days, a_day).transpose(1, 0, 2)


def _usable(records: Records, names: list[str]) -> Records:
    """The records without series that are too short or constant. Raises InputError if too little is left."""
    whole_days, named = records.whole.sum(axis=0), np.array(names)
    if whole_days.max() < MIN_DAYS:
        raise InputError(
            f"too little data: no series has more than {whole_days.max()} whole days, and training needs {MIN_DAYS}; "
            "export a longer period, or use `profiles` with `load_noise` or `clouds`"
        )
    low, peak = (pick.reduce(records.values, axis=(0, 2)) for pick in (np.fmin, np.fmax))
    short, constant = whole_days < MIN_DAYS, ~(peak - low > 1e-6 * np.abs(peak))
    kept, notes = ~short & ~constant, list(records.notes)
    for cause, left in ((f"fewer than {MIN_DAYS} whole days", short), ("a constant value", constant & ~short)):
        if left.any():
            notes.append(f"Left out for {cause}: {quoted(named[left].tolist())}.")
    if (total := whole_days[kept].sum()) < MIN_DAYS_IN_ALL:
        raise InputError(
            f"too little data: the series that vary have {total} whole days together, and training needs "
            f"{MIN_DAYS_IN_ALL}; export a longer period, or more customers"
        )
    values = records.values[:, kept]
    notes.insert(1, f"Each of these is one customer or site: {quoted(named[kept].tolist(), 6)}.")
    if records.target != "weather":
        if (negative := kept & (low < -NEGLIGIBLE * peak)).any():
            raise InputError(
                f"{quoted(named[negative].tolist())} has negative values, as a net meter has; choose the consumption "
                "or the generation alone with --set column=..., where=... or ignore=..., or turn the sign with scale=-1"
            )
        if (low[kept] < 0).any():
            notes.append("Small negative values count as 0.")
        values = values.clip(min=0)
    return replace(records, values=values, notes=notes)
