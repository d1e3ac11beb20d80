"""`objectnet` with `safety: neighbours`: an agent that has only its own area's model, and no coordinator.

A control period begins with these stages, each one exchange along the tree in which the areas feed each other:

    up                                            down
    the area's partial sums                       the feeder-wide inputs of the network
    after each pass but the last: the pooled sum  its total, and the field at the far end of each tie

Each agent then plans its own devices, and the distributed optimal power flow corrects plans that exceed a limit.
"""

from collections.abc import Sequence

import numpy as np

from agents.admm.area_state import MEASUREMENT_ROUNDS, area_state
from agents.admm.commands import area_commands
from agents.admm.distributed_opf import DistributedOpf
from agents.admm.objectives import correction_cost, cost_constants
from agents.coordination.exchange import KEY, Exchange, Place
from agents.coordination.tree import Tree
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.state import default_state
from agents.interface.controller import Controller, ControllerError, Decision, Message, Observation, State
from agents.objectnet.area_policy import PLANNED, AreaPolicy
from agents.objectnet.constants import FeederConstants
from agents.objectnet.passes import AreaPasses

_PLAN = "plan."


def feeder_constants(whole: Area) -> dict[str, Floats | float]:
    """What each agent is told of the feeder. Raises ControllerError for a grid that the agents cannot plan."""
    if len(whole.grid.gen):
        raise ControllerError(
            "the grid has generators (`gen`), whose merit order needs the data of all areas; "
            "remove `safety: neighbours`, or use admm"
        )
    return {**FeederConstants.of(whole).as_arrays(), **cost_constants(whole)}


class NeighbourAgent(Controller):
    """The agent of one area of a radial grid. It talks only to the area that feeds it, and to those that it feeds."""

    def __init__(self, area: Area, policy: AreaPolicy) -> None:
        super().__init__(area)
        self._policy, self._passes, self._unmeasured = policy, AreaPasses(policy), default_state(area.own)
        assert area.feeder is not None
        self._place = Place(Tree(area.feeder.parents.tolist()), area.number)
        # A direct model plans each kind of device from the sums of those before it, which takes more stages.
        self._stages = policy.model.passes + (0 if policy.model.corrects_rule else len(PLANNED))
        planned_round = MEASUREMENT_ROUNDS + self._place.rounds(self._stages, self._stages)
        self._opf = DistributedOpf(area, correction_cost, always=False, first_round=planned_round)
        self.rounds, self.forecasts = self._opf.rounds, policy.forecasts

    def initial_state(self) -> dict[str, Floats]:
        return {"memory": self._policy.initial_memory()}

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        state = dict(state)
        if (own := area_state(self.area, self._unmeasured, state, observation)) is None:
            return Decision(state)
        outbox: dict[int, dict[str, Floats]] = {}
        if state.get("planned_s") != observation.time_s or any(KEY in message.data for message in inbox):
            exchange = Exchange(self._place, state, observation, inbox)
            self._plan(state, own, observation, exchange)
            outbox = exchange.close()
            if not exchange.done:
                return Decision(state, outbox, idle=True, wake_round=exchange.wake_round)

        plan = own | {key.removeprefix(_PLAN): values for key, values in state.items() if key.startswith(_PLAN)}
        sent, wake_round, outcome = self._opf.step(state, plan, observation, inbox)
        outbox |= {receiver: outbox.get(receiver, {}) | data for receiver, data in sent.items()}
        if outcome is None:
            return Decision(state, outbox, idle=True, wake_round=wake_round)
        estimates = self._policy.estimates(state["outputs"]) | outcome.signals
        setpoints = area_commands(self.area, plan, outcome)
        return Decision(state, outbox, setpoints, outcome.events, estimates, idle=True, wake_round=wake_round)

    def _plan(self, state: dict[str, Floats], own: Signals, observation: Observation, exchange: Exchange) -> None:
        """Goes through the stages as far as the messages allow. After the last, the plan is in `state`.

        Each result has the sums of PLANNED, the pooled field and the feeder's vector, as far as they are known. An area
        that has missed a stage can thus still plan from the last.
        """
        policy, passes = self._policy, self._policy.model.passes
        if exchange.wants_part:
            exchange.offer(policy.partial_sums(own, observation))
            state["planned_mw"] = np.zeros(len(PLANNED))
        while True:
            if gathered := exchange.gathered():
                if gathered.stage:
                    parts = self._parts(state["result"])
                    parts[int(gathered.stage < passes)] = gathered.sums
                else:
                    feeder = policy.feeder(gathered.sums, state["memory"], observation)
                    parts = [np.zeros(len(PLANNED)), np.zeros(policy.model.hidden), feeder]
                exchange.announce(np.concatenate(parts), last=gathered.stage == self._stages - 1)
            if not (result := exchange.result()):
                return
            state["result"] = result.values
            planned_mw, pooled, feeder = self._parts(result.values)
            for number in range(result.stage, passes if result.last else min(result.stage + 1, passes)):
                if number:
                    # No message crosses an open branch, so the area's own field stands for that at its far end.
                    done = self._passes.next(state, pooled, self._passes.mirrored(state) | result.payloads)
                else:
                    done = self._passes.first(state, policy.inputs(own, feeder, observation))
                state["outputs"], state["feeder_outputs"] = done.outputs, done.feeder_outputs
            if exchange.stage < passes and not result.last:
                borders = self._passes.borders(done)
                exchange.offer(done.pooled, {other: borders[other] for other in self.area.neighbours})
                continue
            elsewhere_mw = tuple(planned_mw - state["planned_mw"])
            plan = policy.plan(own, feeder, state["outputs"], state["feeder_outputs"], observation, elsewhere_mw)
            if result.last:
                for key in [key for key in state if key.startswith(_PLAN)]:
                    del state[key]
                state |= {_PLAN + key: values for key, values in plan.items() if values is not own.get(key)}
                state["memory"] = policy.next_memory(feeder, state["feeder_outputs"])
                state["planned_s"] = np.array(observation.time_s)
                return
            state["planned_mw"] = np.array([plan[key].sum() for key in PLANNED])
            exchange.offer(state["planned_mw"])

    def _parts(self, result: Floats) -> list[Floats]:
        return np.split(result, [len(PLANNED), len(PLANNED) + self._policy.model.hidden])
