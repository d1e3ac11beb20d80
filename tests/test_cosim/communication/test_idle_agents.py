"""An idle agent is called only when something reaches it, and a period ends when all are idle."""

import pytest
from support import NOON

from cosim.simulation.control_links import ControlLinks

RELAY = """
from agents import Controller, Decision, Event

class Relay(Controller):
    '''A token goes from each agent to the next. The set-point depends on the round in which it comes.'''
    distributed, rounds, forecasts = True, 40, ()

    def __init__(self, area, idle=True):
        super().__init__(area)
        self.idle = idle

    def step(self, state, observation, inbox):
        number, now = self.area.number, observation.round
        has_token = bool(inbox) or now == number == 0
        return Decision(
            outbox={number + 1: {"token": 1}} if has_token and number + 1 < self.area.count else {},
            setpoints={"sgen.q_mvar": 1e-5 * (now + 1)} if has_token else {},
            events=[Event("called", "agent", number, str(now))],
            idle=self.idle,
        )
"""


@pytest.fixture
def relay(simulate, write):
    def run(idle=True, transport="inproc", **keys):
        kind = f"{write(RELAY, 'relay.py')}:Relay"
        controller = {"kind": kind, "agents": 3, "transport": transport, "params": {"idle": idle}}
        return simulate(controller=controller, time=NOON | {"duration": "1h"}, **keys)

    return run


def rounds_called(result):
    events = result.table("events").query("kind == 'called'")
    first = events[events.time == events.time.min()]
    return [[int(text) for text in first.detail[first["index"] == number]] for number in range(3)]


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ({}, [[0], [0, 1], [0, 2]]),
        ({"links": [{"between": ["agents", "agents"], "delay": "4500ms"}]}, [[0], [0, 5], [0, 10]]),
        ({"links": [{"between": [2, "devices"], "delay": "6500ms"}]}, [[0], [0, 1], [0, 2, 6]]),
    ],
)
def test_an_idle_agent_is_called_only_when_a_message_or_a_measurement_arrives(relay, monkeypatch, network, expected):
    phases, turns = [], ControlLinks.turns
    monkeypatch.setattr(ControlLinks, "turns", lambda self, phase: phases.append(phase) or turns(self, phase))
    assert rounds_called(relay(network=network)) == expected
    assert max(phases) == expected[-1][-1]


def test_an_early_end_changes_no_result_on_a_lossy_network(relay):
    network = {"loss": 0.2, "delay": "900ms", "jitter": "800ms", "duplicate": 0.2}
    early, full = relay(network=network), relay(idle=False, network=network)
    assert rounds_called(full) == [list(range(41))] * 3
    assert early.table("sgen").q_mvar.nunique() > 2
    assert early.table("sgen").equals(full.table("sgen"))


def test_a_node_learns_the_number_of_a_round_after_skipped_ones(relay):
    assert rounds_called(relay(transport="zmq")) == [[0], [0, 1], [0, 2]]


ALARM = """
from agents import Controller, Decision, Event

class Alarm(Controller):
    distributed, rounds, forecasts = True, 20, ()

    def step(self, state, observation, inbox):
        number, now = self.area.number, observation.round
        return Decision(events=[Event("called", "agent", number, str(now))], idle=True, wake_round=now + 8 * number)
"""


@pytest.mark.parametrize("transport", ["inproc", "zmq"])
def test_an_idle_agent_is_called_in_the_round_that_it_asks_for(simulate, write, transport):
    controller = {"kind": f"{write(ALARM, 'alarm.py')}:Alarm", "agents": 3, "transport": transport}
    assert rounds_called(simulate(controller=controller, time=NOON | {"duration": "30min"})) == [
        [0],
        [0, 8, 16],
        [0, 16],
    ]
