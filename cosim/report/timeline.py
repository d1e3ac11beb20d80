"""The run over time: disturbances, voltages, loading, power, batteries and cost on one axis."""

import json
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.grid.arrays import Bools, Floats
from agents.grid.objective import COSTS
from agents.grid.phases import PHASES
from cosim.communication.counts import KINDS
from cosim.core.clock import DAY_MS
from cosim.report.downsample import Reducer
from cosim.report.gaps import Gaps
from cosim.report.style import BLUE, GREEN, GREY, ORANGE, PALETTE, PURPLE, RED, SKY, YELLOW, time_axis

MAX_BANDS, MAX_LIMITS = 3, 4
BRANCHES = {"trafo": "transformers", "trafo3w": "three-winding", "line": "lines"}
MIN_PRICE_SPAN_EUR_PER_KWH = 0.002
"""On a narrower axis, the rounding errors of a constant marginal cost would look like changes of price."""
COST_COLOURS = {"energy": BLUE, "generation": PURPLE, "wear": ORANGE, "taps": GREY, "stored": GREEN}
COST_COLOURS |= {"peak": "indigo", "comfort": "saddlebrown", "unserved": SKY, "penalty": RED}
PHASE_COLOURS = BLUE, ORANGE, GREEN
MAX_EVENT_ROWS = 16
NETWORK_SLICES = 120


class Timeline:
    """The figure of a steady-state run: one panel for each quantity, on a shared time axis."""

    def __init__(self, reducer: Reducer, layout: Mapping[str, Any], gaps: Gaps, limits: Mapping[str, Any]) -> None:
        """`limits` has the highest allowed loading in percent for each table of branches: one number, or one each."""
        self._reducer, self._layout, self._gaps, self._limits = reducer, layout, gaps, limits
        self._days = reducer.edges_ms / DAY_MS + mdates.date2num(np.datetime64(0, "ms"))

    def draw(self, events: pd.DataFrame, zone: ZoneInfo) -> Figure:
        """The figure, with the run's table of `events` in its top panel and times in `zone`."""
        lanes = self._lanes(events)
        panels = [self._voltages, self._loading, self._power, self._charge, self._indoors, self._prices, self._cost]
        if not self._layout["storage"]:
            panels.remove(self._charge)
        if not self._reducer.over("heat_pump", "temperature_c").exists:
            panels.remove(self._indoors)
        if self._reducer.phase_columns("bus", "vm_pu"):
            panels[1:2] = self._unbalance, self._loading, self._phase_loading, self._neutral
        if "network" in self._reducer.tables:
            panels.insert(0, self._network)
        heights = [
            0.35 + 0.2 * max(len(lanes), 1),
            *[1.6] * len(panels),
        ]
        figure = Figure(figsize=(11.5, sum(heights) + 0.42 * len(heights) + 0.5))
        margins = {
            "left": 0.115,
            "right": 0.985,
            "top": 1 - 0.3 / figure.get_figheight(),
            "bottom": 0.6 / figure.get_figheight(),
        }
        axes = figure.subplots(
            len(heights), sharex=True, height_ratios=heights, gridspec_kw={"hspace": 0.33, **margins}
        )
        self._marks(axes[0], lanes)
        for ax, panel in zip(axes[1:], panels, strict=True):
            panel(ax)
            self._shade(ax, named=panel == self._voltages)
            if ax.get_legend_handles_labels()[0]:
                ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=8, borderaxespad=0, columnspacing=1.0)
        time_axis(axes[-1], self._days[[0, -1]], zone)
        axes[0].tick_params(labelbottom=False)
        return figure

    def _line(self, ax: Axes, values: Floats, **style: Any) -> None:
        ax.plot(self._days, np.append(values, values[-1]), drawstyle="steps-post", **style)

    def _band(self, ax: Axes, low: Floats, high: Floats, **style: Any) -> None:
        ax.fill_between(np.repeat(self._days, 2)[1:-1], np.repeat(low, 2), np.repeat(high, 2), **style)

    def _shade(self, ax: Axes, named: bool) -> None:
        """Shades the times at which the power flow had no solution, or load was cut off."""
        gaps = self._gaps
        for label, flags, colour in (("no solution", gaps.diverged, RED), ("load cut off", gaps.cut_off, GREY)):
            if flags.any():
                style: dict[str, Any] = {
                    "color": colour,
                    "alpha": 0.25,
                    "linewidth": 1,
                    "label": label if named else None,
                }
                ax.broken_barh(_spans(self._days, flags), (0, 1), transform=ax.get_xaxis_transform(), **style)

    def _lanes(self, events: pd.DataFrame) -> dict[str, Floats]:
        """For each kind of event, how many are under way in each of a fixed number of slices of the run."""
        start, end = self._reducer.edges_ms[[0, -1]]
        lanes: dict[str, Floats] = {}
        times = events.time.to_numpy("datetime64[ms]").astype(np.int64)
        for time_ms, source, kind, detail in zip(times, events.source, events.kind, events.detail, strict=True):
            if source == "diagnosis" or (source == "network" and kind in ("fallback", "resumed")):
                continue
            lasts_s = json.loads(detail).get("duration_s") if source == "disturbance" else 0
            span = np.array([time_ms, end if lasts_s is None else time_ms + 1000 * lasts_s])
            first, last = ((span - start) / (end - start) * 1500).clip(0, 1499).astype(int)
            lanes.setdefault(kind.rpartition(":")[2][:18], np.zeros(1500))[first : last + 1] += 1
        if len(lanes) > MAX_EVENT_ROWS:
            others = [lanes.pop(kind) for kind in list(lanes)[MAX_EVENT_ROWS - 1 :]]
            lanes[f"{len(others)} other kinds"] = np.sum(others, axis=0)
        buckets = np.searchsorted(self._reducer.edges_ms, np.linspace(start, end, 1500, endpoint=False), "right") - 1
        for name, table, column in (("fallback", "network", "areas_fallen_back"), ("violation", "cost", "violation")):
            if table in self._reducer.tables and (high := np.nan_to_num(self._reducer.over(table, column).high)).any():
                lanes[name] = high[buckets]
        return lanes

    def _marks(self, ax: Axes, lanes: Mapping[str, Floats]) -> None:
        times = np.linspace(self._days[0], self._days[-1], 1501)
        colours = (BLUE, SKY, GREEN, PURPLE, ORANGE)
        for row, (name, active) in enumerate(lanes.items()):
            colour = RED if name in ("violation", "diverged") else colours[row % len(colours)]
            ax.broken_barh(_spans(times, active > 0), (row - 0.32, 0.64), color=colour, linewidth=0.4)
        ax.set(
            title="Disturbances and events" if lanes else "No disturbances or events",
            ylim=(max(len(lanes), 1) - 0.5, -0.5),
        )
        ax.set_yticks(range(len(lanes)), list(lanes))
        ax.grid(False, axis="y")

    def _network(self, ax: Axes) -> None:
        """Plots lost and late messages in percent of all sent. Steps are grouped, as one step has few messages."""
        firsts = np.arange(0, len(self._days) - 1, -(-(len(self._days) - 1) // NETWORK_SLICES))
        edges = np.append(self._days[firsts], self._days[-1])

        def count(kind: str, name: str) -> Floats:
            return np.add.reduceat(self._reducer.over("network", f"{kind}_{name}").sum, firsts)

        sent, below = np.maximum(sum(count(kind, "sent") for kind in KINDS), 1), np.zeros(len(firsts))
        layers = [
            ("set-points lost", RED, count("setpoints", "lost")),
            ("measurements lost", ORANGE, count("measurements", "lost")),
            ("between agents, lost", BLUE, count("messages", "lost")),
            ("late", "#aab1b8", sum(count(kind, "late") for kind in KINDS)),
        ]
        for label, colour, counts in layers:
            if np.any(counts):
                above = below + 100 * counts / sent
                ax.stairs(above, edges, baseline=below, fill=True, color=colour, label=label)
                below = above
        ax.set(title="Messages lost or late", ylabel="% of all sent", ylim=(0, None))

    def _voltages(self, ax: Axes) -> None:
        bands = np.array(self._layout["band_pu"])
        common = [band for band, _ in Counter(map(tuple, bands.tolist())).most_common(MAX_BANDS)]
        if columns := self._reducer.phase_columns("bus", "vm_pu"):
            self._phase_voltages(ax, columns, common)
            return
        groups = [(bands == band).all(axis=1) for band in common]
        labels = [
            f"{group.sum()} of {len(bands)} buses, band {a:g} to {b:g}"
            for group, (a, b) in zip(groups, common, strict=True)
        ]
        if (rest := ~np.any(groups, axis=0)).any():
            groups, labels = [*groups, rest], [*labels, "others"]
        envelopes = [self._reducer.new() for _ in groups]
        for bucket, values in self._reducer.blocks("bus", "vm_pu"):
            for envelope, group in zip(envelopes, groups, strict=True):
                envelope.add(bucket, values[:, group])
        for number, (envelope, label) in enumerate(zip(envelopes, labels, strict=True)):
            self._band(ax, envelope.low, envelope.high, color=PALETTE[number], alpha=0.6, linewidth=0.7, label=label)
            for limit in common[number] if number < len(common) else ():
                ax.axhline(limit, color=PALETTE[number], linestyle="--", linewidth=0.9)
        ax.set(title="Voltage, lowest to highest", ylabel="pu")

    def _phase_voltages(self, ax: Axes, columns: list[str], bands: list[tuple[float, ...]]) -> None:
        for phase, column, colour in zip(PHASES, columns, PHASE_COLOURS, strict=True):
            envelope = self._reducer.over("bus", column)
            self._band(ax, envelope.low, envelope.high, color=colour, alpha=0.1, linewidth=0)
            self._line(ax, envelope.low, color=colour, linewidth=1.0, label=f"phase {phase}")
            self._line(ax, envelope.high, color=colour, linewidth=1.0)
        for number, limit in enumerate(np.unique(bands)):
            ax.axhline(limit, color=RED, linestyle="--", linewidth=0.9, label=None if number else "limits")
        ax.set(title="Voltage, lowest to highest", ylabel="pu")

    def _unbalance(self, ax: Axes) -> None:
        self._line(ax, self._reducer.over("bus", "unbalance_percent").high, color=PURPLE)
        if (limit := self._layout.get("max_unbalance_percent")) is not None:
            ax.axhline(limit, color=RED, linestyle="--", linewidth=0.9, label="limit")
        ax.set(title="Highest voltage unbalance", ylabel="%", ylim=(0, None))

    def _phase_loading(self, ax: Axes) -> None:
        for number, (phase, colour) in enumerate(zip(PHASES, PHASE_COLOURS, strict=True)):
            columns = {table: self._reducer.phase_columns(table, "loading_percent")[number] for table in BRANCHES}
            highest = np.fmax.reduce([self._reducer.over(table, column).high for table, column in columns.items()])
            self._line(ax, highest, color=colour, linewidth=1.0, label=f"phase {phase}")
        ax.set(title="Highest loading of each phase", ylabel="%", ylim=(0, None))

    def _neutral(self, ax: Axes) -> None:
        for table, colour in (("trafo", PURPLE), ("line", SKY)):
            if (envelope := self._reducer.over(table, "i_n_ka")).exists:
                self._line(ax, 1000 * envelope.high, color=colour, label=BRANCHES[table])
        ax.set(title="Highest current in a neutral", ylabel="A", ylim=(0, None))

    def _loading(self, ax: Axes) -> None:
        """Plots the highest loading for each branch table and limit. With many limits, it is relative to each."""
        limits = {table: np.array(self._limits[table], float) for table in BRANCHES if table in self._reducer.tables}
        groups = [(table, limit) for table, own in limits.items() for limit in np.unique(own).tolist()]
        relative = len(groups) > MAX_LIMITS
        if relative:
            groups = [(table, 100.0) for table in limits]
        shared = {limit for _, limit in groups}
        for (table, limit), colour in zip(groups, (PURPLE, BLUE, GREEN, ORANGE), strict=False):
            scale = 100 / limits[table] if relative else np.where(limits[table] == limit, 1.0, np.nan)
            envelope = self._reducer.over(table, "loading_percent", partial(np.multiply, scale))
            label = BRANCHES[table] if len(shared) == 1 else f"{BRANCHES[table]} with a limit of {limit:g} %"
            self._line(ax, envelope.high, color=colour, label=label)
            if len(shared) > 1:
                ax.axhline(limit, color=colour, linestyle="--", linewidth=0.9)
        if len(shared) == 1:
            ax.axhline(shared.pop(), color=RED, linestyle="--", linewidth=0.9, label="limit")
        ax.set(title="Highest loading", ylabel="% of its own limit" if relative else "%", ylim=(0, None))

    def _power(self, ax: Axes) -> None:
        total = self._reducer.total
        series = {
            "load": (total("load", "p_mw"), GREY),
            "heat pumps (in load)": (total("heat_pump", "p_mw"), "saddlebrown"),
            "inverters": (total("sgen", "p_mw"), ORANGE),
            "generators": (total("gen", "p_mw"), PURPLE),
            "batteries, charging": (total("storage", "p_mw"), GREEN),
            "import": (total("ext_grid", "p_mw"), BLUE),
        }
        shown = {label: (envelope.mean, colour) for label, (envelope, colour) in series.items() if envelope.exists}
        unit, scale = ("MW", 1) if any(np.nanmax(np.abs(mean)) > 2 for mean, _ in shown.values()) else ("kW", 1000)
        for label, (mean, colour) in shown.items():
            self._line(ax, mean * scale, color=colour, label=label)
        if "inverters" in shown:
            available = total("sgen", "p_available_mw").mean
            self._band(
                ax,
                shown["inverters"][0] * scale,
                available * scale,
                color=RED,
                linewidth=0,
                label="curtailed or cut off" if self._gaps.dead_buses.any() else "curtailed",
            )
        # A limit far from every curve would flatten them all.
        reach = 2 * np.abs(ax.get_ylim()).max()
        near = [limit for limit in self._layout.get("exchange_limits_mw", ()) if abs(limit * scale) <= reach]
        for number, limit in enumerate(near):
            ax.axhline(
                limit * scale, color=BLUE, linestyle="--", linewidth=0.9, label=None if number else "exchange limit"
            )
        ax.set(title="Power", ylabel=unit)

    def _charge(self, ax: Axes) -> None:
        sizes = np.array(self._layout["max_e_mwh"])
        each = self._reducer.over("storage", "soc_percent")
        together = self._reducer.over("storage", "soc_percent", lambda soc: (soc @ sizes / sizes.sum())[:, None])
        self._band(ax, each.low, each.high, color=GREEN, alpha=0.25, linewidth=0, label="emptiest to fullest")
        self._line(ax, together.mean, color=GREEN, label="all together")
        ax.set(title="Battery charge", ylabel="%", ylim=(-3, 103))

    def _indoors(self, ax: Axes) -> None:
        indoors = self._reducer.over("heat_pump", "temperature_c")
        self._band(ax, indoors.low, indoors.high, color=ORANGE, alpha=0.25, linewidth=0, label="coldest to warmest")
        self._line(ax, indoors.mean, color=ORANGE, label="mean")
        ax.set(title="Indoor temperature", ylabel="°C")

    def _prices(self, ax: Axes) -> None:
        for side, colour in (("import", BLUE), ("export", ORANGE)):
            self._line(ax, self._reducer.over("price", f"{side}_eur_per_kwh").mean, color=colour, label=side)
        if (value := self._reducer.over("storage", "value_eur_per_kwh")).exists:
            self._line(ax, value.mean, color=GREEN, label="value of stored energy")
        low, high = ax.get_ylim()
        margin = max(MIN_PRICE_SPAN_EUR_PER_KWH - (high - low), 0) / 2
        ax.set(title="Prices", ylabel="EUR/kWh", ylim=(low - margin, high + margin))

    def _cost(self, ax: Axes) -> None:
        columns = self._reducer.columns("cost")
        recorded = [part for part in COSTS if f"{part}_eur" in columns]
        parts = {part: np.append(0, self._reducer.over("cost", f"{part}_eur").sum.cumsum()) for part in recorded}
        for part, values in parts.items():
            if values.any():
                ax.plot(self._days, values, color=COST_COLOURS.get(part, YELLOW), label=part)
        ax.plot(self._days, sum(parts.values()), color="black", linewidth=1.6, label="total")
        ax.set(title="Cost so far", ylabel="EUR")


def _spans(edges: Floats, flags: Bools) -> list[tuple[float, float]]:
    """The start and the length of each run of flagged intervals."""
    bounds = edges[np.flatnonzero(np.diff(flags, prepend=False, append=False))].reshape(-1, 2)
    return [(first, last - first) for first, last in bounds]
