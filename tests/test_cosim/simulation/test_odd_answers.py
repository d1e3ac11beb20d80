"""Whatever a controller returns, the run either goes on or fails as a controller error with its steps kept."""

import numpy as np
import pytest
from support import LV, NOON, resolved

import cosim
from agents import Decision, Event, Observation
from agents.interface.controller import ControllerError
from agents.runtime.host import AgentHost, check_answer
from agents.runtime.protocol.frames import Reply, Setup, Turn, decode_answer, encode
from cosim.report.page import write_report

ODD = """
import asyncio
import numpy as np
from agents import Controller, Decision, Event

class Unprintable(Exception):
    def __str__(self):
        raise ValueError

def fail(error):
    raise error

class Odd(Controller):
    def step(self, state, observation, inbox):
        count = int(state.get("count", 0))
        return Decision({"count": count + 1}, **(dict(ANSWER) if count == 3 else {}))
"""


def odd(write, answer):
    return {"time": NOON, "controller": f"{write(ODD.replace('ANSWER', answer), 'odd.py')}:Odd"}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("events=[Event('a', 'bus', 2**70)]", "index must be a whole number"),
        ("events=[Event('a', 'bus', -2**63)]", "index must be a whole number"),
        ("events=[Event('a', 'bus', 1.5)]", "index must be a whole number"),
        ("events=[Event('a', 'bus', np.nan)]", "index must be a whole number"),
        ("events=[Event('a', 'bus', [1, 2])]", "index must be a whole number"),
        (r"events=[Event('a', detail='\udc80')]", "detail is not valid Unicode"),
        ("events=[Event('a' * 2_000_000)]", "kind is past the limit"),
        ("events=['a']", "must be an Event"),
        ("events=Event('a')", "must be a list"),
        ("setpoints={'storage.p_mw': 2**70}", "is not a number"),
        (r"setpoints={'\udc80': 1}", "is not a set-point"),
        (r"events=fail(ValueError('\udc80'))", "ValueError"),
        ("events=fail(Unprintable())", "Unprintable"),
        ("events=fail(asyncio.CancelledError())", "CancelledError"),
    ],
)
def test_an_answer_that_cannot_be_stored_is_a_controller_error(simulate, write, answer, words):
    with pytest.raises(cosim.RunFailed, match=f"the controller failed: .*{words}") as failure:
        simulate(**odd(write, answer))
    assert failure.value.result.summary["steps"] == len(failure.value.result.table("price")) == 3


def test_odd_values_that_can_be_stored_reach_the_tables_and_the_report(simulate, write):
    events = (
        r"[Event('$\\x{', 0, 2**53, '\0<b>'), Event('', [], np.uint8(3), None), Event('\nΣü', index=2.0), Event(5)]"
    )
    huge = "{'storage.p_mw': np.inf, 'sgen.q_mvar': -np.inf, 'sgen.p_mw': -1e308, 'trafo.tap_pos': 1e308}"
    result = simulate(
        LV, **odd(write, f"events={events}, setpoints={huge}, estimates={{'storage.value_eur_per_kwh': np.inf}}")
    )
    said = result.table("events").query("source == 'agent'")
    assert (said.kind.tolist(), said["index"].tolist()[:3]) == (["$\\x{", "", "\nΣü", "5"], [2**53, 3, 2])
    assert "&lt;b&gt;" in write_report(result).read_text("utf-8")


def test_an_event_from_a_node_in_another_language_is_checked_too():
    with pytest.raises(ControllerError, match="index must be a whole number"):
        check_answer(decode_answer(encode(Reply(events=[Event("a", "bus", 2**64 - 1)]))), None)


def test_a_state_that_is_changed_in_place_is_checked_and_copied(monkeypatch):
    host, turn, counts = AgentHost(), Turn(Observation(0.0, 0, {}, {}, {}), []), np.zeros(2)
    host.handle(Setup("none", resolved().areas()[0], {}))

    def keeping(value):
        monkeypatch.setattr(host.controller, "step", lambda state, *_: Decision(state.update(kept=value) or state))
        return host.handle(turn)

    assert isinstance(keeping(counts), Reply)
    counts += 1
    assert (host.state["kept"].tolist(), host.state["kept"].flags.writeable) == ([0, 0], False)
    assert "the state 'kept'" in keeping("text").reason
