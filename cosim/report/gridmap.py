"""The grid, drawn with its areas and each bus's worst voltage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from agents.grid.arrays import Bools, Floats
from agents.grid.signals import by_phase
from cosim.report.run_data import RunData
from cosim.report.style import GREY, PALETTE

LABELLED_BUSES = 40
RASTER_BUSES = 600
FULL_SCALE_PU = 0.3


def worst_voltages(run: RunData) -> tuple[Floats, Bools]:
    """Each bus's voltage in pu that came nearest to a limit or went furthest past it, and whether it was ever dead."""
    bands, recorded = np.array(run.layout["band_pu"]), run.recorded
    keys = [key for key in by_phase("bus.vm_pu") if recorded.width(key)] or ["bus.vm_pu"]
    (low, high), cut_off = np.full((2, len(bands)), np.nan), np.zeros(len(bands), bool)
    for _, block in recorded.blocks(["bus.vm_pu", *keys], 0, run.steps):
        for key in keys:
            low, high = np.fmin(low, np.fmin.reduce(block[key])), np.fmax(high, np.fmax.reduce(block[key]))
        dead = np.isnan(block["bus.vm_pu"])
        cut_off |= dead[~dead.all(axis=1)].any(axis=0)
    return np.choose(high - bands[:, 1] > bands[:, 0] - low, [low, high]), cut_off


def _labelled_height(xy: Floats) -> float:
    """The figure's height in inches, with room for the labels of buses that lie above one another."""
    apart = np.abs(xy[:, None] - xy) / np.where((span := np.ptp(xy, axis=0)) > 0, span, 1)
    stacked = apart[..., 1][(apart[..., 0] < 0.03) & (apart[..., 1] > 0)]
    return float(np.clip(0.75 / stacked.min(initial=1), 4.4, 11))


def draw_grid(layout: Mapping[str, Any], worst: Floats, cut_off: Bools) -> Figure:
    """The map of the grid, coloured by `worst_voltages`. `cut_off` marks buses that had no supply in some step."""
    xy, area, bands = (np.array(layout[key]) for key in ("xy", "area", "band_pu"))
    edges, many = np.array(layout["edges"], int).reshape(-1, 2), len(xy) > RASTER_BUSES
    size = float(np.clip(9000 / len(xy), 3, 150))
    figure = Figure(figsize=(11.5, _labelled_height(xy) if len(xy) <= LABELLED_BUSES else 6.5), dpi=150)
    ax = figure.add_axes((0.01, 0.09, 0.89, 0.89))
    ax.set_axis_off()

    colours = np.array(PALETTE)[area % len(PALETTE)]
    inside = edges[area[edges[:, 0]] == area[edges[:, 1]]]
    if area.any():
        width = 2.2 * np.sqrt(size)
        halo = {"alpha": 0.22, "linewidths": width, "capstyle": "round", "rasterized": many}
        stubs = np.repeat(xy[:, None], 2, axis=1)
        for number in np.unique(area):
            path = np.concatenate([xy[inside[area[inside[:, 0]] == number]], stubs[area == number]])
            gaps = np.concatenate([path, np.full((len(path), 1, 2), np.nan)], axis=1).reshape(-1, 2)
            ax.add_collection(LineCollection([gaps], colors=colours[area == number][0], **halo))
    ax.add_collection(LineCollection(list(xy[edges]), colors=GREY, linewidths=0.4 if many else 1, rasterized=many))

    x, y = xy.T
    reach = np.clip(np.nanmax(np.abs(np.append(worst, 1) - 1)), 0.01, FULL_SCALE_PU)
    outside = (worst > bands[:, 1] + 1e-4) | (worst < bands[:, 0] - 1e-4)
    ax.scatter(x, y, s=size, color="#cccccc", zorder=3, rasterized=many, linewidths=0)
    dots = ax.scatter(
        x,
        y,
        s=size,
        c=worst,
        cmap="coolwarm",
        norm=Normalize(1 - reach, 1 + reach),
        zorder=4,
        rasterized=many,
        edgecolors=np.where(outside, "black", "white").tolist(),
        linewidths=np.where(outside, 1.0, 0.4) * np.sqrt(size) / 7,
    )
    ax.scatter(
        x[layout["ext_grid"]],
        y[layout["ext_grid"]],
        s=max(3 * size, 90),
        marker="s",
        facecolors="none",
        edgecolors="black",
        zorder=5,
    )
    ax.scatter(x[cut_off], y[cut_off], s=size / 2, marker="x", color="black", zorder=5, rasterized=many)
    figure.colorbar(dots, figure.add_axes((0.92, 0.15, 0.013, 0.75)), label="worst voltage, pu")
    if len(xy) <= LABELLED_BUSES:
        for row, index in enumerate(layout["index"]):
            devices = " ".join(
                name for name, key in (("PV", "sgen"), ("bat", "storage"), ("gen", "gen")) if row in layout.get(key, ())
            )
            place = {"textcoords": "offset points", "ha": "center", "fontsize": 7.5, "zorder": 6}
            ax.annotate(f"{index} {devices}".strip(), xy[row], (0, 13), **place)  # type: ignore[arg-type]
            ax.annotate("dead" if np.isnan(worst[row]) else f"{worst[row]:.3f}", xy[row], (0, -19), **place)  # type: ignore[arg-type]
    ax.margins(0.04, 0.1)

    keys = [
        Line2D(
            [],
            [],
            marker="s",
            linestyle="",
            color="black",
            fillstyle="none",
            markersize=9,
            label="external grid",
        )
    ]
    keys *= bool(layout["ext_grid"])
    if outside.any():
        keys.append(Line2D([], [], marker="o", linestyle="", color="black", fillstyle="none", label="left its band"))
    if cut_off.any():
        keys.append(Line2D([], [], marker="x", linestyle="", color="black", label="had no supply in some steps"))
    if 0 < area.max() < len(PALETTE):
        keys += [
            Line2D([], [], color=PALETTE[k], alpha=0.3, linewidth=9, label=f"area {k}") for k in range(area.max() + 1)
        ]
    if keys:
        figure.legend(handles=keys, loc="lower left", ncols=9)
    return figure
