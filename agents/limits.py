"""The safety step: changes a plan as little as it must to hold the voltage band and the loading limit.

It solves the plan on the controller's own model of the grid. It moves taps first, then relieves each broken
limit with reactive power, then batteries and chargers, then curtailment. The devices that matter most to a
limit do the most.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from agents.areas import Area
from agents.arrays import Complexes, Floats, Ints, Signals
from agents.picture import battery_room_mw
from agents.power.circuit import components
from agents.power.flow import PowerFlow

VOLTAGE_MARGIN_PU = 2e-4
LOADING_MARGIN_PU = 1e-3
MAX_PASSES = 12
NEW_LIMITS_A_PASS = 200
WEAKEST_SHARE = 0.1
"""A device with less effect on a limit than this share of the strongest of its kind is left alone."""
WEAKEST_EFFECT = 2e-3
"""So is one that would move it by less than this many pu, were it as large as the whole supply."""
LEVER_TABLES = ("sgen", "storage", "charger", "sgen")


class Levers:
    """Inverters' reactive power, then batteries and chargers, then inverters' active power, as injections.

    Most plans break no limit, so how far each lever can move is worked out only when it is asked for.
    """

    def __init__(self, area: Area, flow: PowerFlow, plan: Signals) -> None:
        self._grid, self._flow, self._plan = area.grid, flow, plan
        sgen, running = area.grid.sgen, plan["sgen.in_service"]
        self.free = free = sgen.controllable & (running > 0)
        wanted_q = np.where(free, plan["sgen.q_mvar"], sgen.q_mvar * running)
        p, q = sgen.deliver(np.where(free, plan["sgen.p_mw"], plan["sgen.p_available_mw"]), wanted_q)
        self._room = charge, discharge = battery_room_mw(area.grid, plan, area.period_s / 3600)
        least, most = plan["charger.min_p_mw"], plan["charger.max_p_mw"]
        cars = plan.get("charger.p_mw", most).clip(least, most) if len(most) else most
        storage = np.minimum(np.maximum(-plan["storage.p_mw"], -charge), discharge)
        self.planned = np.concatenate([q, storage, -cars, p])
        a, b = len(q), len(q) + len(storage) + len(cars)
        self.kinds = slice(0, a), slice(a, b), slice(b, None)
        self.weakest = WEAKEST_EFFECT / area.grid.supply_mva

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        sgen, free, (charge, discharge) = self._grid.sgen, self.free, self._room
        q, p = self.planned[self.kinds[0]], self.planned[self.kinds[2]]
        # Reactive power that would itself cost active power is left for curtailment to decide.
        reach = np.minimum(sgen.max_q_mvar, np.sqrt((sgen.sn_mva**2 - p**2).clip(min=0)))
        least, most = self._plan["charger.min_p_mw"], self._plan["charger.max_p_mw"]
        return (
            np.concatenate([np.where(free, -reach, q), -charge, -most, np.where(free, p.clip(max=0), p)]),
            np.concatenate([np.where(free, reach, q), discharge, -least, p]),
        )

    @cached_property
    def size(self) -> Floats:
        grid, p = self._grid, self.planned[self.kinds[2]]
        return np.concatenate([grid.sgen.sn_mva, grid.storage.max_p_mw, self._plan["charger.plug_mw"], p.clip(min=0)])

    @cached_property
    def _node(self) -> Ints:
        return np.concatenate([self._flow.node[table] for table in LEVER_TABLES])

    def setpoints(self, x: Floats) -> dict[str, Floats]:
        reactive, battery, active = self.kinds
        drawn, count = -x[battery], len(self._grid.storage)
        return {
            "sgen.q_mvar": x[reactive],
            "storage.p_mw": drawn[:count],
            "charger.p_mw": drawn[count:],
            "sgen.p_mw": x[active],
        }

    def effect(self, gradients: Complexes) -> Floats:
        """(limits, levers), from the limits' gradients by node."""
        gradients = gradients[:, self._node]
        effect = gradients.real.copy()
        effect[:, self.kinds[0]] = gradients.imag[:, self.kinds[0]]
        return effect

    def relieve(self, x: Floats, kind: slice, row: Floats, need: float) -> float:
        """Move one kind of lever in `x` to lower a limit's excess by `need`. Returns what is still needed."""
        if need <= 0 or not len(effect := np.abs(row[kind])):
            return need
        low, high = self.bounds
        room = np.where(row[kind] > 0, x[kind] - low[kind], high[kind] - x[kind]).clip(min=0)
        pace = self.size[kind] * (effect - max(WEAKEST_SHARE * effect.max(), self.weakest)).clip(min=0)
        used = np.flatnonzero((pace > 0) & (room > 0))
        if not len(used):
            return need
        # All move at their own pace until they run out of room: relief is piecewise linear in time.
        used = used[np.argsort(room[used] / pace[used])]
        effect, room, pace = effect[used], room[used], pace[used]
        stops, rate = room / pace, effect * pace
        relief = np.cumsum(effect * room) + stops * (rate.sum() - np.cumsum(rate))
        time = np.interp(need, np.append(0, relief), np.append(0, stops))
        x[kind][used] -= np.sign(row[kind][used]) * np.minimum(room, pace * time)
        return max(need - relief[-1], 0.0)


def make_safe(area: Area, flows: Callable[[Signals], PowerFlow], plan: Signals) -> dict[str, Floats]:
    """The whole safety step. `plan` is a picture of the whole grid with its set-points."""
    taps = {"trafo.tap_pos": _moved_taps(area, flows, plan)} if area.grid.trafo.controllable.any() else {}
    plan = {**plan, **taps}
    return as_limits(hold_limits(area, flows(plan), plan), plan) | taps


def _moved_taps(area: Area, flows: Callable[[Signals], PowerFlow], plan: Signals) -> Floats:
    """Each set of parallel transformers moves for as long as that lessens the voltages' excess."""
    trafo, taps = area.grid.trafo, plan["trafo.tap_pos"]

    def excess(positions: Floats) -> tuple[float, Floats]:
        point = {**plan, "trafo.tap_pos": positions}
        v = (flow := flows(point)).solve(point)[1]
        if v is None:
            return np.inf, np.zeros(len(area.grid.bus))
        high, low = np.append(
            excess_pu(area, flow, v)[: 2 * flow.network.size].reshape(2, -1).clip(min=0), [[0], [0]], 1
        )
        return high.sum() + low.sum(), (high - low)[flow.network.bus_node]

    least, beyond = excess(taps)
    if not 0 < least < np.inf:
        return taps
    network = flows(plan).network
    lines = network.ends[: len(area.grid.line)]
    level = components(network.size + 1, lines[network.on[: len(lines)]])[network.bus_node]
    fed = level[area.grid.bus.rows(trafo.to_bus)]
    for group in dict.fromkeys(fed[trafo.controllable].tolist()):
        # Its own voltage level says which way to go; if that is fine, the levels below it do.
        while way := np.sign(beyond[level == group].sum() or beyond.sum()):
            move = -way * np.sign(trafo.lift_pu) * (trafo.controllable & (fed == group))
            moved = np.where(move, (taps + move).clip(trafo.tap_min, trafo.tap_max), taps)
            if (tried := excess(moved))[0] > least - VOLTAGE_MARGIN_PU / 4:
                break
            taps, (least, beyond) = moved, tried
    return taps


def hold_limits(area: Area, flow: PowerFlow, plan: Signals) -> dict[str, Floats]:
    """The plan's powers, corrected, with its taps where they are."""
    levers, voltages = Levers(area, flow, plan), 2 * flow.network.size
    x, v, watched = levers.planned, None, np.zeros(0, np.int64)
    for _ in range(MAX_PASSES):
        _, v = flow.solve({**plan, **levers.setpoints(x)}, v)
        if v is None:
            break
        excess = excess_pu(area, flow, v)
        if not len(watched) and not (excess > 0).any():
            break
        broken = peaks(flow, excess)
        watched = np.concatenate([watched, broken[~np.isin(broken, watched)][:NEW_LIMITS_A_PASS]])
        effect = levers.effect(np.array([gradient(flow, v, limit) for limit in watched.tolist()]))
        # Each pass starts again from the plan, so that what an earlier one overdid is given back.
        before, x = x, levers.planned.copy()
        for limit, row in zip(watched.tolist(), effect, strict=True):
            need = excess[limit] + row @ (x - before)
            for kind in levers.kinds if limit < voltages else levers.kinds[1:]:
                need = levers.relieve(x, kind, row, need)
        tolerance = np.where(watched < voltages, VOLTAGE_MARGIN_PU, LOADING_MARGIN_PU) / 4
        if (np.abs(effect @ (x - before)) < tolerance).all():
            break
    return levers.setpoints(x)


def excess_pu(area: Area, flow: PowerFlow, v: Complexes) -> Floats:
    """By how much each limit, less its margin, is broken: nodes too high, too low, then branches."""
    (low, high), vm = flow.band_pu, np.abs(v[:-1])
    loading = np.where(flow.network.on, flow.loading_percent(v), 0)
    overload = (loading - area.objective.max_loading_percent) / 100 + LOADING_MARGIN_PU
    return np.concatenate([vm - (high - VOLTAGE_MARGIN_PU), low + VOLTAGE_MARGIN_PU - vm, overload])


def peaks(flow: PowerFlow, excess: Floats) -> Ints:
    """The broken limits, worst first, without the voltages that have a worse one next to them."""
    broken = excess > 0
    if broken.any():
        ends = flow.network.ends[flow.network.on]
        for a, b in (ends.T, ends.T + flow.network.size):
            broken[a[excess[a] < excess[b]]] = False
            broken[b[excess[b] < excess[a]]] = False
    limits = np.flatnonzero(broken)
    return limits[np.argsort(-excess[limits], kind="stable")]


def gradient(flow: PowerFlow, v: Complexes, limit: int) -> Complexes:
    """∂excess/∂P + j·∂excess/∂Q at each node, with all other currents held: dv = Z·conj(ds / v)."""
    network = flow.network
    weight = np.zeros(len(v), complex)
    if limit < 2 * network.size:
        node = limit % network.size
        weight[node] = (1 if limit < network.size else -1) * v[node].conj() / abs(v[node])
    else:
        branch = limit - 2 * network.size
        i, percent = network.y[branch] @ v[network.ends[branch]], flow.grid.circuit.percent[branch]
        end = np.argmax(np.abs(i) * percent)
        turn = np.exp(-1j * np.angle(i[end])) * percent[end] / 100
        weight[network.ends[branch]] = turn * network.y[branch, end]
    by_node = np.zeros(len(v), complex)
    by_node[: network.pq] = flow.zbus.z_transposed.solve(weight[: network.pq]) / v[: network.pq].conj()
    return by_node


def as_limits(setpoints: Signals, picture: Signals) -> dict[str, Floats]:
    """An inverter that is not curtailed gets no limit, so that it can follow the sun until the next step."""
    curtailed = setpoints["sgen.p_mw"] < picture["sgen.p_available_mw"]
    return {**setpoints, "sgen.p_mw": np.where(curtailed, setpoints["sgen.p_mw"], np.inf)}
