"""One agent's part of the distributed optimal power flow of a control period.

A *wave* is a request that goes down the tree of areas, and the answers that come back up. Messages hold only boundary
values, their marginal costs, and sums or maxima over a subtree. The root gives each wave one of these tasks:

FLOW      The backward/forward sweep of the plan's power flow. A plan that holds all limits may be final.
TAPS      If a limit is exceeded, tap changers may move, and the power flow is solved again.
ITERATE   One iteration of ADMM: each area solves its subproblem after its children have solved theirs.
SEARCH    A sweep of the power flows that the line search needs.
FINISH    Each area takes the set-points that the root has picked.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from agents.admm import line_search
from agents.admm.boundary import BoundaryModel, V
from agents.admm.consensus import Consensus
from agents.admm.problem import AreaProblem, Objective, Solution
from agents.admm.subproblem import Iterate, Subproblem, scales
from agents.admm.taps import moved_taps
from agents.admm.waves import TIMEOUT_ROUNDS, Waves
from agents.coordination.tree import Tree
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import MAX_ROUNDS, Event, Message, Observation
from agents.safety.events import KIND, NO_SOLUTION, limit_events

FLOW, TAPS, ITERATE, SEARCH, FINISH = range(5)
PLAN_STANDS, NO_SETPOINTS = -1, -2
"""Arguments of FINISH in place of a candidate of the line search: keep the plan, or give no set-points."""
MAX_ITERATIONS = 150
ITERATIONS_WITHOUT_TIE = 10
"""The most iterations if no tie is coupled. They then only renew each area's linearisation."""
MAX_SWEEPS, MAX_TAP_MOVES, SEARCH_SWEEPS = 4, 8, 3
SWEEP_TOLERANCE_PU = 2e-5
EXCESS_PER_PU = 15.0
"""A bound on how far an error of the boundary voltages moves the excess of a limit."""
TOLERANCE = 1e-3
"""ADMM stops when the root mean square of its scaled residuals is below this."""
RELINEARISE = 5
"""After how many iterations an area linearises its power flow anew."""
NEAR = 0.1
"""A limit is near within this distance, in the unit of its excess: 0.01 pu of voltage, or 10 percentage points."""
CHARGING = "admm.charging_mw"
"""The key in the agent's state of the batteries' last set-points."""
NEW_TIE = "a branch between two areas has been closed, so the devices are left to their local rule"
T = TypeVar("T")


class Outcome(NamedTuple):
    """This area's result of one control period."""

    operating_point: dict[str, Floats] | None
    """The powers, voltages and taps of its own devices; None if the agents have found none."""
    events: list[Event]
    limit_is_near: bool
    """Whether the plan comes within NEAR of a limit anywhere in the feeder."""
    signals: dict[str, float]
    """For `Decision.estimates`. The root logs the number of iterations."""


class Progress(NamedTuple):
    """The result of one round."""

    outbox: dict[int, dict[str, Floats]]
    wake_round: int
    """For `Decision`, which is always `idle`."""
    outcome: Outcome | None
    """The period's result in the round in which it is reached, and None in all others."""


class DistributedOpf:
    """The distributed optimal power flow, for an agent with an area-only model."""

    def __init__(
        self, area: Area, objective: Objective, *, always: bool, iterations: int = MAX_ITERATIONS, first_round: int = 0
    ) -> None:
        """With `always`, ADMM also runs if the plan holds all limits. The plan is ready by the round `first_round`."""
        assert area.feeder is not None
        self.area, self.objective, self.always, self.iterations = area, objective, always, iterations
        self.model, self.tree = BoundaryModel(area), Tree(area.feeder.parents.tolist())
        waves = iterations + 2 * MAX_SWEEPS + SEARCH_SWEEPS + 2
        self.rounds = min(first_round + 2 * self.tree.height * waves + 3 * TIMEOUT_ROUNDS, MAX_ROUNDS) * (
            area.count > 1
        )
        """The most rounds that a control period takes."""
        self._cache: dict[str, tuple[Hashable, Any]] = {}

    def step(
        self, state: dict[str, Floats], plan: Signals, observation: Observation, inbox: Sequence[Message]
    ) -> Progress:
        """One round. Call it from the round in which the period's `plan` is ready, with the same plan each time.

        `plan` is the area's state with its planned set-points, as `make_safe` takes it. `state` is changed in place.
        """
        waves = Waves(self.tree, self.area.number, state, observation)
        agent = _Round(self, state, plan, observation, waves)
        request = waves.receive(inbox)
        if waves.is_root and not waves.wave:
            request = agent.root_request(FLOW, 0)
        while True:
            if request is not None:
                waves.ask(agent.requests(request))
            if (answers := waves.answers()) is None:
                break
            answer = agent.answer(answers)
            if not waves.is_root:
                waves.answer(answer)
                break
            if (request := agent.next_request(answer)) is None:
                break
        return Progress(waves.close(), waves.wake_round, agent.outcome)

    def cached(self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, cached under `name` for as long as `key` stays the same."""
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = key, compute()
        return self._cache[name][1]


class _Round:
    """An agent's work in one round. In the state, under `admm.`, it keeps:

    task       The present wave's task, its argument, and whether the area's tie is energised.
    boundary   The boundary values of the plan. `searched` has those of the line search's points.
    iterate    ADMM's variables, and `linearised` those at which the power flow is linearised.
    excess     At the root, the plan's worst excess.
    taps       The tap positions.
    counts     How often taps have moved in this period, and how many iterations are done.
    settled    The boundary values of the last set-points, and `rise` the voltage rise along the area's tie.
    """

    def __init__(
        self, opf: DistributedOpf, state: dict[str, Floats], plan: Signals, observation: Observation, waves: Waves
    ) -> None:
        self._opf, self._state, self._plan, self._observation, self._waves = opf, state, plan, observation, waves
        self.outcome: Outcome | None = None
        if waves.begins:
            nothing = np.tile([0.0, 0.0, 1.0], (len(opf.model.ties), 1))
            state["admm.boundary"] = state.setdefault("admm.settled", nothing)
            state["admm.taps"], state["admm.counts"] = plan["trafo.tap_pos"], np.zeros(2)

    @property
    def _problem(self) -> AreaProblem:
        opf, plan = self._opf, {**self._plan, "trafo.tap_pos": self._state["admm.taps"]}
        flags = bool(self._state["admm.task"][2]), self._waves.is_root
        key = np.concatenate([*plan.values(), flags]).tobytes()
        return opf.cached("problem", key, lambda: AreaProblem(opf.model, plan, opf.objective, *flags))

    def root_request(self, task: int, argument: int) -> Floats:
        """The request with which the root begins a wave. An area that has lost its parent uses its measured voltage."""
        if task == FINISH:
            return np.array([task, argument, self._state["admm.excess"] > -NEAR], float)
        vm_pu, model = 1.0, self._opf.model
        if model.source is not None:
            measured = self._observation["bus.vm_pu"][self._opf.area.rows["bus"] == model.near_row[0]][0]
            vm_pu = np.nan_to_num(measured - self._state.get("admm.rise", 0.0), nan=self._state["admm.settled"][0, V])
        return np.array([task, argument, *[vm_pu] * {FLOW: 1, SEARCH: line_search.SOLVED}.get(task, 0)], float)

    def requests(self, request: Floats) -> list[Floats]:
        """Takes this area's request, and returns its children's."""
        state, (task, argument), values = self._state, map(int, request[:2]), request[2:]
        energised, rows = state["admm.task"][2] if task != FLOW else not np.isnan(values[0]), self._opf.model.trafo_rows
        if task == FLOW and len(values) > 1:
            state["admm.taps"] = np.where(np.arange(len(state["admm.taps"])) == rows[0], values[1], state["admm.taps"])
            values = values[:1]
        before = state["admm.task"][0] if task == SEARCH else None
        state["admm.task"] = np.array([task, argument, energised], float)
        children = len(self._opf.model.ties) - 1
        sent: Any = np.zeros((children, 0))
        if task in (FLOW, SEARCH):
            key = "admm.boundary" if task == FLOW else "admm.searched"
            if task == SEARCH and before != SEARCH:
                state[key] = np.tile(self._iterate("admm.iterate").boundary, (line_search.SOLVED, 1, 1))
            boundary = state[key].reshape(len(values), -1, 3).copy()
            boundary[:, 0, V] = np.where(np.isnan(values), 1.0, values)
            if children:
                boundary = self._boundaries(self._solutions(task, boundary))
                sent = self._problem.sent_down(boundary)
            if task == FLOW:  # If a tie is a transformer, the child takes its tap position from the parent.
                sent = [
                    np.append(vm_pu, state["admm.taps"][row] if row >= 0 else ())
                    for vm_pu, row in zip(sent, rows[1:], strict=True)
                ]
            state[key] = boundary.reshape(state[key].shape)
        elif task == ITERATE:
            if not argument:
                self._begin_admm()
            consensus = Consensus(state)
            consensus.take_request(values)
            sent = consensus.requests()
        elif task == FINISH:
            self.outcome, sent = self._finish(argument, bool(values[0])), [values] * children
        return [np.append(request[:2], each) for each in sent]

    def answer(self, answers: Mapping[int, Floats]) -> Floats:
        """This area's answer in the present wave, from those of its children."""
        task, argument = map(int, self._state["admm.task"][:2])
        if task == FLOW:
            return self._answer_flow(answers)
        if task == TAPS:
            return self._answer_taps(answers)
        if task == ITERATE:
            return self._answer_iteration(answers, argument)
        return self._answer_search(answers, argument) if task == SEARCH else np.zeros(0)

    def next_request(self, answer: Floats) -> Floats | None:
        """At the root, the next wave's request from the feeder's answer. None ends the period."""
        opf, state, waves = self._opf, self._state, self._waves
        task, count = int(state["admm.task"][0]), int(state["admm.task"][1]) + 1
        # Lost messages make waves take longer, and the line search must still fit into the period.
        waves_left = (opf.rounds - self._observation.round) / waves.slowest if waves.slowest else np.inf
        if task == FLOW:
            excess, error_pu, new_ties, taps = answer[:4]
            state["admm.excess"] = np.array(excess)
            if new_ties:
                return self.root_request(FINISH, NO_SETPOINTS)
            if excess + EXCESS_PER_PU * error_pu < 0 and not opf.always:
                return self.root_request(FINISH, PLAN_STANDS)
            if error_pu > SWEEP_TOLERANCE_PU and count < MAX_SWEEPS:
                return self.root_request(FLOW, count)
            moves_taps = taps and excess > 0 and state["admm.counts"][0] < MAX_TAP_MOVES
            return self.root_request(TAPS if moves_taps and waves_left > 4 * MAX_SWEEPS else ITERATE, 0)
        if task == TAPS:
            state["admm.counts"] = state["admm.counts"] + [1, 0]
            return self.root_request(FLOW if answer[2] else ITERATE, 0)
        if task == ITERATE:
            squares, ties, step = answer[:3]
            converged = squares <= TOLERANCE**2 * ties if ties else step < TOLERANCE or count >= ITERATIONS_WITHOUT_TIE
            if converged or count >= opf.iterations or waves_left < SEARCH_SWEEPS + 2:
                return self.root_request(SEARCH, 0 if ties else SEARCH_SWEEPS - 1)
            return self.root_request(ITERATE, count)
        if task == SEARCH:
            if count < SEARCH_SWEEPS:
                return self.root_request(SEARCH, count)
            return self.root_request(FINISH, int(answer[2 * line_search.SOLVED :].argmin()))
        return None

    def _points(self) -> Floats:
        problem, x = self._problem, self._iterate("admm.iterate").x
        return self._opf.cached("points", (problem, x.tobytes()), lambda: line_search.solved_points(problem, x))

    def _solutions(self, task: int, given: Floats) -> list[Solution]:
        problem = self._problem
        points = [problem.controls.planned] if task == FLOW else self._points()
        first = problem.solve(points[0], given[0])
        return [first, *(problem.solve(x, each, first.v) for x, each in zip(points[1:], given[1:], strict=True))]

    @staticmethod
    def _boundaries(solutions: list[Solution]) -> Floats:
        return np.nan_to_num([each.boundary for each in solutions])

    def _answer_flow(self, answers: Mapping[int, Floats]) -> Floats:
        """The subtree's worst excess; its sums of voltage errors, new ties and tap changers; and the tie's P and Q."""
        problem, given = self._problem, self._state["admm.boundary"].copy()
        excess, sums = -np.inf, np.zeros(3)
        for place, answer in answers.items():
            excess, sums, given[1 + place, :V] = max(excess, answer[0]), sums + answer[1:4], answer[4:]
        (solution,) = self._solutions(FLOW, given[None])
        self._state["admm.boundary"] = boundary = np.nan_to_num(solution.boundary)
        own = np.inf
        if solution.v is not None:
            limits = problem.flow.limits
            near = problem.flow.excess(solution.s, solution.v) + limits.margin
            own = near.max(initial=-np.inf, where=problem.movable_limits if limits.regulated.any() else True)
        error_pu = np.abs(boundary - given)[1:, V] @ problem.closed[1:]
        sums += error_pu, problem.model.has_new_tie(self._plan), problem.flow.grid.trafo.controllable.sum()
        return np.concatenate([[max(excess, own)], sums, boundary[0, :V]])

    def _answer_taps(self, answers: Mapping[int, Floats]) -> Floats:
        """The subtree's worst overvoltage and undervoltage, how many of its taps have moved, and the tie's tap."""
        problem, before = self._problem, self._state["admm.taps"]
        rows = problem.model.trafo_rows
        below, moves, taps, worst = np.full((len(rows) - 1, 2), -np.inf), 0.0, before.copy(), np.full(2, -np.inf)
        for place, answer in answers.items():
            below[place], moves = answer[:2], moves + answer[2]
        s, v, _ = problem.solve(problem.controls.planned, self._state["admm.boundary"])
        if v is not None:
            taps, worst = moved_taps(problem, problem.flow.excess(s, v), below)
        moves += np.count_nonzero(taps != before)
        for place, answer in answers.items():
            if rows[1 + place] >= 0:
                taps[rows[1 + place]] = answer[3]
        self._state["admm.taps"] = taps
        return np.array([*worst, moves, taps[rows[0]] if rows[0] >= 0 else 0.0])

    def _begin_admm(self) -> None:
        problem, boundary = self._problem, self._state["admm.boundary"]
        self._store_iterate("admm.iterate", Iterate.first(problem, boundary))
        Consensus.begin(self._state, boundary, scales(problem))

    def _answer_iteration(self, answers: Mapping[int, Floats], done: int) -> Floats:
        """The subtree's sums of squared residuals, of ties and of squared steps; then the tie's consensus values."""
        state, opf, problem, consensus = self._state, self._opf, self._problem, Consensus(self._state)
        coupled, sums = problem.coupled.copy(), np.zeros(3)
        coupled[1:] &= np.array([place in answers for place in range(len(coupled) - 1)], bool)
        for place, answer in answers.items():
            sums += answer[:3]
            consensus.take_answer(1 + place, answer[3:])
        before = self._iterate("admm.iterate")
        if done % RELINEARISE == 0 or done < 3 or not coupled.any():
            state["admm.linearised"] = state["admm.iterate"]
        at = self._iterate("admm.linearised")
        key = problem, state["admm.linearised"].tobytes(), coupled.tobytes()
        subproblem = opf.cached("subproblem", key, lambda: Subproblem(problem, at, coupled))
        targets, penalties = consensus.targets(coupled, averages=opf.tree.depths[opf.area.number] % 2 == 0)
        if subproblem.solvable:
            after = subproblem.solve(targets, penalties)
        else:
            after = at._replace(x=(at.x + line_search.idle_point(problem, at.x)) / 2)
            self._store_iterate("admm.linearised", after)
        self._store_iterate("admm.iterate", after)
        squares = consensus.update(after.boundary, targets, penalties, scales(problem), done)
        step = np.abs((after.x - before.x) * problem.controls.injection).sum() / scales(problem)[0]
        state["admm.counts"] = np.array([state["admm.counts"][0], done + 1])
        return np.concatenate([sums + np.array([squares, coupled[1:].sum(), step]), consensus.answer()])

    def _answer_search(self, answers: Mapping[int, Floats], sweep: int) -> Floats:
        """The tie's P and Q at each point. In the last sweep, also the subtree's sum of merits for each candidate."""
        given, powers = self._state["admm.searched"].copy(), 2 * line_search.SOLVED
        for place, answer in answers.items():
            given[:, 1 + place, :V] = answer[:powers].reshape(-1, 2)
        solutions = self._solutions(SEARCH, given)
        self._state["admm.searched"] = boundary = self._boundaries(solutions)
        if sweep < SEARCH_SWEEPS - 1:
            return boundary[:, 0, :V].ravel()
        merits = line_search.merits(self._problem, self._points(), solutions)
        return np.append(boundary[:, 0, :V], sum((answer[powers:] for answer in answers.values()), merits))

    def _finish(self, candidate: int, limit_is_near: bool) -> Outcome:
        state, problem, model = self._state, self._problem, self._opf.model
        Consensus.end(state, state["admm.boundary"] if candidate >= 0 else None)
        if candidate == NO_SETPOINTS:
            return Outcome(None, [Event(KIND, detail=NEW_TIE)] if self._waves.is_root else [], False, {})
        x, boundary = problem.controls.planned, state["admm.boundary"]
        if candidate != PLAN_STANDS:
            weights, points = line_search.WEIGHTS[candidate], self._points()
            x = problem.controls.feasible(points[0] + weights @ (points - points[0]))
            boundary = np.tensordot(weights, state["admm.searched"], 1)
        s, v, _ = problem.solve(x, boundary)
        state["admm.settled"], events = boundary, []
        if v is None:
            events = [Event(KIND, detail=NO_SOLUTION)]
        else:
            events = limit_events(model.area, problem.flow.limits, problem.flow.excess(s, v))
            state["admm.rise"] = np.nan_to_num(
                np.abs(v[problem.flow.network.bus_node[model.near_row[0]]]) - boundary[0, V]
            )
        point = problem.controls.setpoints(x)
        point["ext_grid.vm_pu"] = point["ext_grid.vm_pu"][: len(self._opf.area.own.ext_grid)]
        if problem.flow.grid.trafo.controllable.any():
            point["trafo.tap_pos"] = state["admm.taps"]
        state[CHARGING] = point["storage.p_mw"]
        signals = {"admm.iterations": float(state["admm.counts"][1])} if self._waves.is_root else {}
        return Outcome(point, events, limit_is_near, signals)

    def _store_iterate(self, key: str, iterate: Iterate) -> None:
        self._state[key] = np.concatenate([each.ravel() for each in iterate])

    def _iterate(self, key: str) -> Iterate:
        values, controls = self._state[key], len(self._problem.controls.planned)
        end = controls + 3 * len(self._opf.model.ties)
        return Iterate(values[:controls], values[controls:end].reshape(-1, 3), values[end:])
