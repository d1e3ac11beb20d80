"""Compares runs: their main figures, and the largest differences between their tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cosim.results.columns import OTHER_TABLES
from cosim.results.folder import RunFolder, flatten
from cosim.scenario import realtime
from cosim.scenario.figures import THREE_PHASE_NUMBERS

HEADLINES = {
    "cost_eur.total": ("Total cost, EUR", "{:,.2f}"),
    "cost_eur.energy": ("  energy", "{:,.2f}"),
    "cost_eur.peak": ("  peak import", "{:,.2f}"),
    "cost_eur.deviation": ("  deviation from the schedule", "{:,.2f}"),
    "cost_eur.generation": ("  generation", "{:,.2f}"),
    "cost_eur.wear": ("  battery wear", "{:,.2f}"),
    "cost_eur.taps": ("  tap moves", "{:,.2f}"),
    "cost_eur.switching": ("  switching", "{:,.2f}"),
    "cost_eur.stored": ("  stored energy", "{:,.2f}"),
    "cost_eur.comfort": ("  discomfort", "{:,.2f}"),
    "cost_eur.unserved": ("  unserved energy", "{:,.2f}"),
    "cost_eur.penalty": ("  penalties", "{:,.2f}"),
    "violation_share": ("Steps in violation", "{:.2%}"),
    "vm_pu.min": ("Lowest voltage, pu", "{:.4f}"),
    "vm_pu.max": ("Highest voltage, pu", "{:.4f}"),
    "unbalance_percent.max": ("Highest voltage unbalance, %", "{:.2f}"),
    "loading_percent.max": ("Highest loading, %", "{:.1f}"),
    "violation.source_mva": ("Source limit exceeded, MW or Mvar", "{:,.3f}"),
    "en50160.passed": ("EN 50160 voltage met", "{}"),
    "ansi_c84.passed": ("ANSI C84.1 Range A met", "{}"),
    "energy_kwh.import": ("Import, kWh", "{:,.1f}"),
    "energy_kwh.export": ("Export, kWh", "{:,.1f}"),
    "energy_kwh.losses": ("Losses, kWh", "{:,.1f}"),
    "energy_kwh.curtailed": ("Curtailed, kWh", "{:,.1f}"),
    "energy_kwh.uncharged": ("Lacking in cars, kWh", "{:,.1f}"),
    "energy_kwh.deviation": ("Off the schedule, kWh", "{:,.2f}"),
    "network.sent": ("Messages sent", "{:,}"),
    "network.lost": ("  lost", "{:,}"),
    "network.late": ("  late", "{:,}"),
    "network.bytes": ("  bytes", "{:,}"),
    "network.fallback_share": ("Steps with a fallback", "{:.2%}"),
    "network.dropped_frames": ("Malformed frames", "{:,}"),
    "switch_operations": ("Switching operations", "{:,}"),
    "identification.error": ("Error of the learned plant", "{:.4f}"),
    "identification.error_without_learning": ("  without learning", "{:.4f}"),
    "steps": ("Steps", "{:,}"),
    "steps_diverged": ("Steps diverged", "{:,}"),
    "steps_cut_off": ("Steps with load cut off", "{:,}"),
    "timing.step_ms": ("Wall time a step, ms", "{:.2f}"),
    "timing.late_ms.p99": ("Late, p99, ms", "{:.2f}"),
    "timing.late_ms.max": ("Late, at most, ms", "{:.2f}"),
    "timing.missed": ("Steps overrun", "{:,}"),
    "timing.agents_missed": ("Decisions missed", "{:,}"),
    "hardware.stale_share": ("Steps with a stale point", "{:.2%}"),
    "hardware.errors": ("Link errors", "{:,}"),
    "hardware.dropped": ("Frames dropped or refused", "{:,}"),
    "hardware.trips": ("Trips", "{:,}"),
    "digest": ("Digest", "{:.12}"),
}
DYNAMIC_HEADLINES = {
    "dynamics.swing_hz2_s": ("Swing, Hz²·s", "{:.4g}"),
    "dynamics.voltage_error_pu2_s": ("Voltage error, pu²·s", "{:.4g}"),
    "dynamics.nadir_hz": ("Frequency nadir, Hz", "{:.3f}"),
    "dynamics.settling_s": ("Settling time, s", "{:.2f}"),
    "dynamics.mode_hz": ("Dominant mode, Hz", "{:.3f}"),
    "dynamics.damping_percent": ("  its damping, %", "{:.1f}"),
    "dynamics.angle_spread_degree": ("Rotors apart at most, °", "{:.1f}"),
    "dynamics.synchronism_lost": ("Synchronism lost", "{}"),
    "dynamics.lost_at_s": ("  at, s", "{:.2f}"),
}
DIAGNOSIS_HEADLINES = {
    "diagnosis.faults": ("Visible faults", "{:,}"),
    "diagnosis.detection_rate": ("  named in time", "{:.0%}"),
    "diagnosis.delay_steps": ("  mean delay, steps", "{:.1f}"),
    "diagnosis.alarms": ("Alarms", "{:,}"),
    "diagnosis.false_alarms": ("  false", "{:,}"),
    "diagnosis.violations": ("Violations that began", "{:,}"),
    "diagnosis.warned_rate": ("  warned of 30 min ahead", "{:.0%}"),
    "diagnosis.warnings": ("Warnings", "{:,}"),
    "diagnosis.false_warnings": ("  false", "{:,}"),
}
_OF_STEADY_STATES = ("cost_eur.", "energy_kwh.", "en50160.", "violation_share", "violation.", "loading_percent.")
_ONLY_IF_ANY: tuple[str, ...] = ("cost_eur.generation", "cost_eur.taps", "cost_eur.unserved", "steps_diverged")
_ONLY_IF_ANY += ("cost_eur.peak", "dynamics.lost_at_s", "violation.source_mva", "steps_cut_off")
_ONLY_IF_ANY += (
    "cost_eur.comfort",
    "cost_eur.switching",
    "switch_operations",
    "energy_kwh.uncharged",
    "cost_eur.deviation",
    "energy_kwh.deviation",
)
_ONLY_IF_ANY += tuple(key for key in HEADLINES if key.startswith(("network.", "identification.")))


def shown(form: str, value: object) -> str:
    """A figure as text in the format `form`: a dash for None, and yes or no for a boolean."""
    return "–" if value is None else ("no", "yes")[value] if isinstance(value, bool) else form.format(value)


def headlines(results: Sequence[RunFolder]) -> list[list[str]]:
    """Rows of a label, then each run's figure."""
    summaries = [flatten(result.summary) for result in results]
    dynamic = ["dynamics" in result.summary for result in results]
    rows = {key: row for key, row in HEADLINES.items() if not (all(dynamic) and key.startswith(_OF_STEADY_STATES))}
    rows |= DIAGNOSIS_HEADLINES if any("diagnosis" in result.summary for result in results) else {}
    return [
        [label, *(shown(form, summary.get(key)) for summary in summaries)]
        for key, (label, form) in ((DYNAMIC_HEADLINES if any(dynamic) else {}) | rows).items()
        if key not in _ONLY_IF_ANY or any(summary.get(key) for summary in summaries)
        if key not in (*realtime.NUMBERS, *THREE_PHASE_NUMBERS) or any(key in summary for summary in summaries)
    ]


@dataclass(frozen=True)
class Difference:
    """The largest absolute difference between two runs in one `table.column`, with its time and element."""

    key: str
    size: float
    """Infinite where only one of the two runs has a value."""
    time: pd.Timestamp
    index: int | None


def largest_differences(first: RunFolder, second: RunFolder) -> list[Difference]:
    """For each column that differs, its largest difference among the times and elements that both runs have."""
    found = []
    for name in sorted(set(first.tables).intersection(second.tables).difference(OTHER_TABLES)):
        a, b = first.table(name), second.table(name)
        keys = [key for key in ("time", "index") if key in a]
        a, b = a.set_index(keys).align(b.set_index(keys), join="inner")
        for column in a.columns if len(a) else ():
            x, y = a[column].to_numpy(float), b[column].to_numpy(float)
            gap = np.where(np.isnan(x) != np.isnan(y), np.inf, np.nan_to_num(np.abs(x - y)))
            if gap.max() > 0:
                at = a.index[gap.argmax()]
                time, index = at if isinstance(at, tuple) else (at, None)
                found.append(Difference(f"{name}.{column}", float(gap.max()), time, index))
    return found
