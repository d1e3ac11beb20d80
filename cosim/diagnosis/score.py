"""Scores the diagnoser: its alarms against the injected faults, and its warnings against the true violations."""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from agents.diagnosis.channels import KEYS
from agents.grid.arrays import Signals
from agents.grid.objective import Excess
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.core.events import RunEvent
from cosim.core.step import Conditions
from cosim.diagnosis.faults import Fault, injected_faults, is_visible, locates, names_cause
from cosim.simulation.build import ResolvedScenario

IN_TIME_STEPS = 4
"""A fault counts as detected if its alarm comes at most this many steps after it became visible."""
LEAD_MS = HOUR_MS // 2
Span = list[int]
"""A first step, and the step after the last."""


class DiagnosisScore:
    """Collects a run's faults, alarms, warnings and violations step by step."""

    def __init__(self, resolved: ResolvedScenario) -> None:
        self._resolved, self._grid_context, self._clock = resolved, resolved.grid_context, resolved.clock
        self.faults: list[Fault] = []
        self._recent: list[Fault] = []
        self.alarms: list[dict[str, Any]] = []
        self._open: dict[tuple[object, ...], tuple[dict[str, Any], list[Fault]]] = {}
        self.warnings: list[Span] = []
        self.violations: list[Span] = []
        self.calibrated_at: int | None = None
        self._lag = round(resolved.metering.delay_s * 1000) // resolved.clock.step_ms
        self._truth: deque[tuple[Signals, Signals]] = deque([({}, {})], self._lag + 2)
        """The conditions of the last steps, each with the outcome of the step before it."""
        self._steps = 0

    def add_step(self, conditions: Conditions, previous: Signals, seen: Signals, findings: Sequence[RunEvent]) -> None:
        """Adds a step's injected faults and the diagnoser's `findings`.

        `previous` is the true outcome of the step before, and `seen` has the readings that the diagnoser judged.
        """
        step = conditions.step
        if any(event.kind == "calibrated" for event in findings):
            self.calibrated_at = step
        calibrated = self.calibrated_at is not None
        new = [
            each
            for event in conditions.events
            for each in injected_faults(event, self._grid_context, calibrated, previous)
            if each.quantity is None or self._is_read(each)
        ]
        self.faults += new
        self._recent = [fault for fault in self._recent if step - self._lag <= fault.end + IN_TIME_STEPS] + new
        self._truth.append((conditions.values, previous))
        (before, _), (present, outcome) = self._truth[0], self._truth[1]
        for fault in self._recent if seen else ():
            if fault.visible is None and is_visible(
                fault, step - self._lag, self._grid_context, seen, present, before, outcome
            ):
                fault.visible = step
        for event in findings:
            self._add_finding(step, event)
        self._steps = step + 1

    def _is_read(self, fault: Fault) -> bool:
        """Whether the faulty sensor exists under the metering, and is one that the diagnoser reads."""
        key = f"{fault.target}.{fault.quantity}"
        return key in KEYS and bool(self._resolved.metering.measures(key, np.array(fault.index)))

    def outcome(self, step: int, values: Signals) -> None:
        """Adds a step's violation of voltage or loading, or its divergence. Those under an hour apart count as one."""
        grid = self._resolved.grid
        excess = replace(Excess.of(grid, values), source_mva=np.zeros(0))
        if excess.violated(grid) or np.isnan(values["bus.vm_pu"]).all():
            if self.violations and (step - self.violations[-1][1]) * self._clock.step_ms < HOUR_MS:
                self.violations[-1][1] = step + 1
            else:
                self.violations.append([step, step + 1])

    def _add_finding(self, step: int, event: RunEvent) -> None:
        if event.kind == "warning":
            self.warnings.append([step, self._clock.steps])
        elif event.kind == "warning_over":
            self.warnings[-1][1] = step
        elif event.kind in ("alarm", "clear"):
            detail = json.loads(event.detail)
            identity = event.target, event.index, detail["cause"], detail.get("quantity")
            if event.kind == "clear":
                alarm, faults = self._open.pop(identity)
                alarm["end"] = step
                for fault in faults:
                    fault.cleared = step
                return
            there = [
                fault for fault in self._recent if fault.start <= step and locates(event, fault, self._grid_context)
            ]
            for fault in there:
                if fault.placed is None:
                    fault.placed, fault.cause = step, detail["cause"]
            faults = [fault for fault in there if names_cause(detail, fault)]
            for fault in faults:
                fault.alarms += 1
                if fault.found is None:
                    fault.found, fault.cause = step, detail["cause"]
            alarm = {"start": step, "end": None, "target": event.target, "index": event.index, "false": not faults}
            self.alarms.append(alarm := alarm | detail)
            self._open[identity] = alarm, faults

    def summary(self) -> dict[str, Any]:
        """The summary's `diagnosis`. A rate with no cases is None.

        A fault that became visible only in the run's last steps, and was not found, is not counted.
        """
        seen = [each for each in self.faults if each.counted and each.visible is not None]
        seen = [each for each in seen if each.found is not None or (each.visible or 0) + IN_TIME_STEPS < self._steps]
        delays = [delay for each in seen if (delay := delay_of(each)) is not None]
        false = sum(alarm["false"] for alarm in self.alarms)
        weeks = (self._steps - (self.calibrated_at or self._steps)) * self._clock.step_ms / (7 * DAY_MS)
        return {
            "calibrated": self.calibrated_at is not None,
            "faults": len(seen),
            "detection_rate": _share(sum(delay <= IN_TIME_STEPS for delay in delays), len(seen)),
            "delay_steps": _share(sum(delays), len(delays)),
            "alarms": len(self.alarms),
            "false_alarms": false,
            "false_alarms_per_week": _share(false, weeks),
            **score_warnings(self.warnings, self.violations, self._clock.step_ms, self._steps),
        }

    def details(self) -> dict[str, Any]:
        """The faults, alarms, warnings and violations for `diagnosis.json`. Times are step numbers."""
        faults = [
            {key: value for key, value in asdict(each).items() if key != "before"} | {"delay": delay_of(each)}
            for each in self.faults
        ]
        spans = {"warnings": self.warnings, "violations": self.violations}
        return {"calibrated_at": self.calibrated_at, "faults": faults, "alarms": self.alarms, **spans}


def delay_of(fault: Fault) -> int | None:
    """The steps from when a fault became visible to its alarm. None if it was not found."""
    return (
        None if fault.found is None else max(fault.found - (fault.found if fault.visible is None else fault.visible), 0)
    )


def score_warnings(warnings: Sequence[Span], violations: Sequence[Span], step_ms: int, steps: int) -> dict[str, Any]:
    """Counts the violations and the warnings, the share of violations that were predicted, and the false warnings.

    A violation was predicted if a warning was active half an hour before it began. A warning is false if no violation
    begins while it lasts, or in the half hour after. One that is raised during a violation is neither true nor false,
    and neither is one that the run's end cuts off.
    """
    lead = -(-LEAD_MS // step_ms)
    warned, violated = np.zeros((2, steps + lead + 1), bool)
    for flags, spans in ((warned, warnings), (violated, violations)):
        for first, end in spans:
            flags[first:end] = True
    onsets = [first for first, _ in violations if first > lead]
    came = [(violated[first : end + lead].any(), end) for first, end in warnings if not violated[first]]
    judged = [true for true, end in came if true or end + lead <= steps]
    return {
        "violations": len(onsets),
        "warned_rate": _share(int(sum(warned[first - lead] for first in onsets)), len(onsets)),
        "warnings": len(judged),
        "false_warnings": int(len(judged) - sum(judged)),
    }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
