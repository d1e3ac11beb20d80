"""The AC optimal power flow of one step, device by device, solved by IPOPT. Taps stay where they are."""

from functools import lru_cache
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from agents.devices.battery import battery_room_mw
from agents.devices.generator import VM_RANGE_PU
from agents.devices.heat_pump import heat_prices_eur_per_k, thermal_response
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.objective import KWH_PER_MWH, OVERLOAD_EUR_PER_PU, SOURCE_EUR_PER_MVAH, VOLTAGE_EUR_PER_PU, at_tariff
from agents.grid.signals import PRICES, SCHEDULE
from agents.optimal.dispatchable_units import battery_range_mvar, dispatchable_units_of
from agents.optimal.horizon import peak_so_far_mw
from agents.powerflow.flow import PowerFlow
from agents.powerflow.interface import Flow
from agents.powerflow.voltage_dependence import zip_factor

KEPT_PROGRAMS = 8
HEATING = ("to_band", "to_setpoint", "to_top")
"""The parts of a heat pump's power: up to the bottom of the comfort band, on to the set-point, and beyond it."""
OPTIONS: dict[str, Any] = {"print_level": 0, "sb": "yes", "tol": 1e-8, "max_iter": 150, "bound_relax_factor": 1e-11}


class AcOpf:
    """The optimal power flow of a balanced grid. `branch_limit` says if a rating limits the current or the power."""

    def __init__(self, area: Area, branch_limit: str = "current") -> None:
        if branch_limit not in ("current", "power"):
            raise ValueError(f"branch_limit must be current or power, not {branch_limit!r}")
        self._program = lru_cache(KEPT_PROGRAMS)(lambda flow: _Program(area, flow, branch_limit == "current"))

    def solve(self, flow: Flow, point: Signals, storage_fixed: bool = False) -> dict[str, Floats] | None:
        """The operating point with optimal set-points, or None if IPOPT finds none.

        With `storage_fixed`, batteries, chargers and heat pumps keep their active powers in `point`.
        """
        return self._program(flow).solve(point, storage_fixed) if flow.size else None


class _Program:
    """The nonlinear program of one switching state. Powers are in units of a tenth of the supply's rating."""

    def __init__(self, area: Area, flow: PowerFlow, by_current: bool) -> None:
        self._area, self._flow, self._unit = area, flow, area.grid.supply_mva / 10
        grid, network, objective, unit = area.grid, flow.network, area.objective, self._unit
        n, sources = network.size, len(network.source_node)
        energised, on = np.flatnonzero(network.bus_node < n), np.flatnonzero(network.on)
        rated = on[grid.circuit.percent[on].any(axis=1) & np.isfinite(grid.max_loading_percent[on])]
        priced = grid.ext_grid, grid.gen, grid.sgen
        kinks = np.vstack([table.cost_kinks.reshape(-1, 2) for table in priced])
        kinks_each = np.concatenate([np.full(len(table), table.cost_kinks.shape[1]) for table in priced])
        convex, concave = np.flatnonzero(kinks[:, 1] > 0), np.flatnonzero(kinks[:, 1] < 0)
        sizes = {"vm": n, "va": n, "source_p": sources, "source_q": sources, "bill": 1, "excess": len(energised)}
        sizes |= {"p": len(grid.sgen), "q": len(grid.sgen), "charge": len(grid.storage), "overload": len(rated)}
        self._sizes = sizes = sizes | {
            "discharge": len(grid.storage),
            "charger": len(grid.charger),
            "kink": len(convex),
            "storage_q": len(grid.storage),
            "peak_rise": int(objective.peak_eur_per_kw > 0),
            "deviation": int(objective.deviation_eur_per_kwh > 0),
            **dict.fromkeys(HEATING, len(grid.heat_pump)),
        }
        sizes |= {f"{name}_{side}": sources for name in "pq" for side in ("over", "under")}
        x = {name: ca.SX.sym(name, size) for name, size in sizes.items()}
        fixed_p, fixed_q, prices = ca.SX.sym("fixed_p", n), ca.SX.sym("fixed_q", n), ca.SX.sym("prices", 2)
        peak, heat_values = ca.SX.sym("peak"), ca.SX.sym("heat_values", len(HEATING) * len(grid.heat_pump))

        def pick(nodes: Ints) -> Any:
            return _matrix(np.arange(len(nodes)), nodes, np.ones(len(nodes)), len(nodes), n + 1)[:, :n]

        e, f = x["vm"] * ca.cos(x["va"]), x["vm"] * ca.sin(x["va"])

        def current(rows: Ints, columns: Ints, y: np.ndarray, count: int) -> tuple[Any, Any]:
            g, b = (_matrix(rows, columns, part, count, n) for part in (y.real, y.imag))
            return g @ e - b @ f, g @ f + b @ e

        rows, columns, y = network.entries()
        re, im = current(rows, columns, y / unit, n)
        sgen, storage, charger = (pick(flow.node[table]).T for table in ("sgen", "storage", "charger"))
        source = pick(network.source_node).T
        source_p, source_q = (x[f"source_{name}"] + x[f"{name}_over"] - x[f"{name}_under"] for name in "pq")
        p = fixed_p + sgen @ x["p"] - charger @ x["charger"]
        p += storage @ (x["discharge"] - x["charge"])
        p -= pick(flow.node["heat_pump"]).T @ sum(x[name] for name in HEATING)
        q = fixed_q + sgen @ x["q"] + storage @ x["storage_q"]
        if shares := network.shares:
            # As in the power flow, a power that a source balances at its own node does not depend on the voltage.
            is_free = np.arange(n) < [[network.pq + network.pv], [network.pq]]
            p *= zip_factor(ca.DM(shares.const_i_p * is_free[0]), ca.DM(shares.const_z_p * is_free[0]), x["vm"])
            q *= zip_factor(ca.DM(shares.const_i_q * is_free[1]), ca.DM(shares.const_z_q * is_free[1]), x["vm"])
        p, q = p + source @ source_p, q + source @ source_q
        storage_squared = (x["charge"] - x["discharge"]) ** 2 + x["storage_q"] ** 2
        ward = np.where(np.isnan(network.held_vm_pu[:n]), 0, np.inf)
        vm = pick(network.bus_node[energised]) @ x["vm"]
        exchange = ca.dot(np.append(at_tariff(grid.ext_grid), at_tariff(grid.gen)).astype(float), source_p)
        generated, kinked = ca.vertcat(source_p, x["p"]), np.arange(len(kinks_each)).repeat(kinks_each)

        def past(rows: Ints) -> Any:
            """How far the power is above each of these kinks of its cost."""
            return generated[kinked[rows].tolist(), 0] - kinks[rows, 0] / unit

        constraints: list[Any] = [
            (e * re + f * im - p, 0, 0),
            (f * re - e * im - q, -ward, ward),
            (vm - x["excess"], -np.inf, grid.bus.max_vm_pu[energised]),
            (vm + x["excess"], grid.bus.min_vm_pu[energised], np.inf),
            (x["p"] ** 2 + x["q"] ** 2, -np.inf, (grid.sgen.sn_mva / unit) ** 2 + 1e-9),
            (storage_squared, -np.inf, (grid.storage.rating_mva / unit) ** 2 + 1e-9),
            (x["bill"] - prices * exchange, 0, np.inf),
            (x["kink"] - past(convex), 0, np.inf),
        ]
        if sizes["peak_rise"]:
            # One step cannot weigh a lasting peak against a lasting cold, so comfort is never given up for the peak.
            imported = ca.sum1(source_p[: len(grid.ext_grid), 0]) - ca.sum1(x["to_band"])
            constraints.append((imported - x["peak_rise"] - peak, -np.inf, 0))
        schedule = ca.SX.sym("schedule", len(SCHEDULE) * sizes["deviation"])
        if sizes["deviation"]:
            error = ca.sum1(source_p[: len(grid.ext_grid), 0]) - schedule[0] / unit
            constraints.append((x["deviation"] - ca.vertcat(error * schedule[1], -error * schedule[2]), 0, np.inf))
        for end in range(2):
            y = network.y[rated, end] * grid.circuit.percent[rated, end, None] / 100
            re, im = current(np.arange(len(rated)).repeat(2), network.ends[rated].ravel(), y.ravel(), len(rated))
            squared = (re**2 + im**2) * (1 if by_current else (pick(network.ends[rated, end]) @ x["vm"]) ** 2)
            constraints.append((squared - (grid.max_loading_percent[rated] / 100 + x["overload"]) ** 2, -np.inf, 0))

        eta = grid.storage.efficiency
        stored = ca.dot(eta, x["charge"]) - ca.dot(1 / eta, x["discharge"]) + ca.sum1(x["charger"])
        throughput = ca.sum1(x["charge"] + x["discharge"])
        cost = np.nan_to_num(np.vstack([table.cost for table in priced]))
        total = x["bill"] + ca.dot(cost[:, 1], generated) + ca.dot(cost[:, 2] * unit, generated**2)
        # An optimum never lies on a concave kink, so only a convex one needs a variable to stay differentiable.
        total += ca.dot(kinks[convex, 1], x["kink"]) + ca.dot(kinks[concave, 1], ca.fmax(past(concave), 0))
        total += KWH_PER_MWH * (objective.wear_eur_per_kwh * throughput - objective.stored_eur_per_kwh * stored)
        total += 10 * (VOLTAGE_EUR_PER_PU * ca.sum1(x["excess"]) + OVERLOAD_EUR_PER_PU * ca.sum1(x["overload"]))
        total += SOURCE_EUR_PER_MVAH * ca.sum1(x["p_over"] + x["p_under"] + x["q_over"] + x["q_under"])
        total += KWH_PER_MWH * objective.peak_eur_per_kw * 3600 / area.period_s * ca.sum1(x["peak_rise"])
        total += KWH_PER_MWH * objective.deviation_eur_per_kwh * ca.sum1(x["deviation"])
        total -= ca.dot(heat_values, ca.vertcat(*(x[name] for name in HEATING)))
        parameters = ca.vertcat(fixed_p, fixed_q, prices, peak, heat_values, schedule)
        problem = {"x": ca.vertcat(*x.values()), "p": parameters, "f": total}
        problem["g"] = ca.densify(ca.vertcat(*(g for g, _, _ in constraints)))
        self._solver = ca.nlpsol("opf", "ipopt", problem, {"ipopt": OPTIONS, "print_time": False})
        self._sides = [np.concatenate([np.broadcast_to(c[k], c[0].numel()) for c in constraints]) for k in (1, 2)]

    def solve(self, point: Signals, storage_fixed: bool) -> dict[str, Floats] | None:
        network, unit, external = self._flow.network, self._unit, len(self._area.grid.ext_grid)
        idle = {key: 0 * point[key] for key in ("storage.p_mw", "storage.q_mvar", "gen.p_mw")}
        fixed = self._flow.injection({**point, **idle})[:-1] / unit
        prices = [KWH_PER_MWH * point[f"price.{side}_eur_per_kwh"] for side in ("import", "export")]
        heating_mw, heat_values = self._heating(point, storage_fixed)
        bounds = self._bounds(point, storage_fixed)
        bounds |= {name: (low, high) for name, (low, high) in zip(HEATING, heating_mw / unit, strict=True)}
        planned_mw = np.nan_to_num(point.get("expected.peak_mw", 0.0), posinf=0.0)
        peak = (max(peak_so_far_mw(point), float(planned_mw)) - heating_mw[0, 1].sum()) / unit
        schedule = [point[key] for key in SCHEDULE if self._sizes["deviation"]]
        parameters = np.concatenate([fixed.real, fixed.imag, *prices, [peak], *heat_values, *schedule])
        # Starting from the angles of a solved power flow, IPOPT need not find the transformers' phase shifts.
        empty = {key: np.zeros_like(values) for key, values in point.items() if key.endswith(("p_mw", "q_mvar"))}
        v = self._flow.solve(point)[1]
        if v is None and (v := self._flow.solve({**point, **empty})[1]) is None:
            return None
        start = {"vm": np.abs(v[:-1]), "va": np.angle(v[:-1]), "p": point["sgen.p_mw"] / unit}
        while True:
            low, high = (self._stacked({name: ends[k] for name, ends in bounds.items()}) for k in range(2))
            sides = {"lbx": low, "ubx": high, "lbg": self._sides[0], "ubg": self._sides[1]}
            found = self._solver(x0=self._stacked(start), p=parameters, **sides)["x"].full().ravel()
            if not self._solver.stats()["success"]:
                return None
            x = dict(zip(self._sizes, np.split(found, np.cumsum(list(self._sizes.values()))[:-1]), strict=True))
            both = np.minimum(x["charge"], x["discharge"]) > 1e-5
            if not both.any():
                break
            # A battery cannot charge and discharge at once: it keeps the larger of the two.
            for name, other in (("charge", "discharge"), ("discharge", "charge")):
                bounds[name] = 0, np.where(both & (x[name] <= x[other]), 0, bounds[name][1])
        vm = np.append(x["vm"], 1.0)[network.source_node]
        spare = point["sgen.p_available_mw"] - x["p"] * unit
        return {
            **point,
            "sgen.p_mw": point["sgen.p_available_mw"] - spare * (np.abs(spare) > 1e-7 * unit),
            "sgen.q_mvar": x["q"] * unit,
            "storage.p_mw": (x["charge"] - x["discharge"]) * unit,
            "storage.q_mvar": -x["storage_q"] * unit,
            "charger.p_mw": x["charger"] * unit,
            "heat_pump.p_mw": sum(x[name] for name in HEATING) * unit,
            "gen.p_mw": x["source_p"][external:] * unit,
            "gen.vm_pu": vm[external:],
            "ext_grid.vm_pu": vm[:external],
        }

    def _heating(self, point: Signals, fixed: bool) -> tuple[Floats, Floats]:
        """For each part of `HEATING`: its (2, heat pumps) lowest and highest power, and its value in EUR/MWh."""
        pumps, hours, outdoor_c = self._area.grid.heat_pump, self._area.period_s / 3600, point["heat_pump.outdoor_c"]
        kept, drift_c, k_per_mw = thermal_response(pumps, outdoor_c, hours)
        free = pumps.controllable & (not fixed)
        most_mw = (
            np.where(free, point["heat_pump.max_p_mw"], point["heat_pump.p_mw"]) * self._flow.supplied["heat_pump"]
        )
        rises_k = (
            np.array([pumps.min_temperature_c, pumps.setpoint_c]) - kept * point["heat_pump.temperature_c"] - drift_c
        )
        widths_mw = np.diff(np.vstack([(rises_k / k_per_mw).clip(0, most_mw), most_mw]), axis=0, prepend=0)
        charge, credit = heat_prices_eur_per_k(pumps, outdoor_c, *(point[key] for key in PRICES))
        eur_per_k = np.array([charge + pumps.discomfort_eur_per_k_h * hours, charge, credit])
        return np.stack([widths_mw * ~free, widths_mw], axis=1), eur_per_k * k_per_mw / hours

    def _stacked(self, values: dict[str, Any]) -> Floats:
        return np.concatenate([np.broadcast_to(values.get(name, 0.0), size) for name, size in self._sizes.items()])

    def _bounds(self, point: Signals, storage_fixed: bool) -> dict[str, tuple[Any, Any]]:
        grid, flow, network = self._area.grid, self._flow, self._flow.network

        def sources(column: str) -> np.ndarray:
            return np.append(getattr(grid.ext_grid, column), getattr(grid.gen, column))

        count, free, running = len(grid.sgen), sources("regulates"), network.source_node < network.size
        units = dispatchable_units_of(grid, {key: values[None] for key, values in point.items()})
        low_q, high_q = units.low_mvar[0, :count], units.high_mvar[0, :count]
        top = units.p_mw(np.ones(()), np.zeros(()).clip(units.low_mvar, units.high_mvar))[0, :count]
        p, q = (np.array([sources(f"min_{name}"), sources(f"max_{name}")]) for name in ("p_mw", "q_mvar"))
        # As in pandapower, the generators at an external grid's bus give all the reactive power there.
        external = np.arange(len(running)) < len(grid.ext_grid)
        gives_q = running & ~(external & np.isin(network.source_node, network.source_node[~external]))
        follows = np.flatnonzero(~grid.gen.slack)
        p[:, len(grid.ext_grid) + follows] = units.low_mw[0, count + follows], units.high_mw[0, count + follows]
        charge, discharge = battery_room_mw(grid, point, self._area.period_s / 3600)
        kept = storage_fixed | ~grid.storage.controllable
        batteries_mvar = battery_range_mvar(grid.storage, 0 * charge, point["storage.in_service"])
        cars, planned = (point["charger.min_p_mw"], point["charger.max_p_mw"]), point["storage.p_mw"]
        powers = {
            "p": np.array([np.minimum(units.low_mw[0, :count], top), top]) * flow.supplied["sgen"],
            "q": np.array([low_q, high_q]) * flow.supplied["sgen"],
            "source_p": np.where(running, p, 0),
            "source_q": np.where(gives_q, q, 0),
            "charge": np.where(kept, planned.clip(min=0), [0 * charge, charge]),
            "discharge": np.where(kept, (-planned).clip(min=0), [0 * discharge, discharge]),
            "storage_q": np.array(batteries_mvar),
            "charger": np.array([point["charger.p_mw"]] * 2 if storage_fixed else cars),
        }
        for name in ("charge", "discharge", "storage_q"):
            powers[name] = powers[name] * flow.supplied["storage"]
        powers["charger"] = np.where(flow.supplied["charger"], powers["charger"], powers["charger"][0])

        held, slacks = flow.held(point), network.pq + network.pv
        commanded = np.zeros(network.size + 1, bool)
        commanded[network.source_node[::-1]] = free[::-1]
        vm, va = np.tile([[0.3], [1.7]], network.size), np.tile([[-np.inf], [np.inf]], network.size)
        vm[:, network.pq :] = np.where(commanded[network.pq : -1], np.c_[list(VM_RANGE_PU)], np.abs(held))
        va[:, slacks:] = np.angle(held[network.pv :])
        others = {"vm": vm, "va": va, "bill": (-np.inf, np.inf)} | dict.fromkeys(
            ("excess", "overload", "kink", "peak_rise", "deviation"), (0, np.inf)
        )
        # A limit that cannot be held may be violated, at the penalty of the run's cost.
        for name, soft, limits in (("p", running & sources("slack"), p), ("q", gives_q, q)):
            for side, limit in zip(("under", "over"), limits, strict=True):
                others[f"{name}_{side}"] = 0, np.where(soft & np.isfinite(limit), np.inf, 0)
        ends: dict[str, Any] = {name: values / self._unit for name, values in powers.items()} | others
        return {name: (low, high) for name, (low, high) in ends.items()}


def _matrix(rows: Ints, columns: Ints, values: Floats, *shape: int) -> Any:
    return ca.DM(sparse.csc_matrix((values, (rows, columns)), shape=shape))
