"""A federation of gridloop, HELICS's own broker, and a federate that uses HELICS's own library."""

import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from lab import until
from ports import free_port
from support import assert_matches_runpp, resolved, wide

import cosim

BROKER = Path(find_spec("helics").origin).parent / "install/bin/helics_broker"
OTHER = """
import json, sys, time, helics as h

core, port, fault = sys.argv[1:]
keys = {"name": "other", "core_type": core, "broker_address": "127.0.0.1", "broker_port": int(port), "period": 300}
federate = h.helicsCreateValueFederateFromConfig(json.dumps(keys | {"uninterruptible": True}))
kinds = {"p": "double", "s": "complex", "v": "vector", "late": "double", "text": "string"}
out = {key: h.helicsFederateRegisterTypePublication(federate, key, kind, "") for key, kind in kinds.items()}
voltage, seen = h.helicsFederateRegisterSubscription(federate, "feeder/v", ""), []
h.helicsFederateEnterExecutingMode(federate)
for time_s in range(0, 3600, 300):
    if time_s == 1500:
        exec(fault)
    h.helicsPublicationPublishDouble(out["p"], 1000 + time_s)
    h.helicsPublicationPublishComplex(out["s"], complex(3, -time_s / 900))
    h.helicsPublicationPublishVector(out["v"], [9, time_s])
    h.helicsPublicationPublishString(out["text"], "high")
    if time_s == 1200:
        h.helicsPublicationPublishDouble(out["late"], 0.004)
    granted_s = h.helicsFederateRequestTime(federate, time_s + 300)
    if h.helicsInputIsUpdated(voltage):
        seen.append([granted_s, h.helicsInputGetDouble(voltage)])
h.helicsFederateDisconnect(federate)
print(json.dumps(seen))
"""
POWER = {"attribute": "other/p", "to": "load.1.p_mw", "scale": 1e-6}
VOLTAGE = {"attribute": "feeder/v", "from": "bus.2.vm_pu", "scale": 400}


@pytest.fixture
def federation(processes, write):
    """Starts the broker and the other federate. Returns gridloop's entry, and those two processes."""

    def start(core="zmq", fault="", **keys):
        port, _ = free_port(), free_port()  # A ZeroMQ broker also takes the next port.
        broker = processes.start(BROKER, "-f2", f"--coretype={core}", f"--port={port}", "--local_interface=127.0.0.1")
        other = processes.start(sys.executable, write(OTHER, "other.py"), core, port, fault)
        helics = f"tcp://127.0.0.1:{port}" if core == "zmq" else {"broker": f"127.0.0.1:{port}", "core": core}
        return {"name": "others", "helics": helics, "inputs": [VOLTAGE], "outputs": [POWER]} | keys, broker, other

    return start


@pytest.mark.parametrize("core", ["zmq", "tcp_ss"])
def test_each_step_takes_the_values_of_its_start_and_publishes_its_results(with_adapters, federation, core):
    outputs = [
        POWER,
        {"attribute": "other/s[imag]", "to": "load.1.q_mvar", "scale": 1e-3},
        {"attribute": "other/v[1]", "to": "load.0.q_mvar", "scale": 1e-6},
        {"attribute": "other/late", "to": "load.0.p_mw", "default": 0.002},
    ]
    entry, broker, other = federation(core, outputs=outputs)
    result = with_adapters(entry)
    assert result.summary["status"] == "ok", result.summary["error"]
    assert (other.wait(30), broker.wait(30)) == (0, 0)
    np.testing.assert_allclose(wide(result, "load.p_mw").T * 1e3, [[2, 2, 4, 4], [1, 1.9, 2.8, 3.7]])
    np.testing.assert_allclose(wide(result, "load.q_mvar").T * 1e3, [[0, 0.9, 1.8, 2.7], [0, -1, -2, -3]])
    expected = [[900 * step + 300, 400 * vm_pu] for step, vm_pu in enumerate(wide(result, "bus.vm_pu")[:, 2])]
    assert json.loads(other.log.read_text().splitlines()[-1]) == expected
    assert_matches_runpp(result, 3)


@pytest.mark.parametrize(
    ("keys", "steps", "message"),
    [
        ({"fault": "h.helicsFederateGlobalError(federate, 7, 'no licence')"}, 2, "no licence"),
        ({"fault": "time.sleep(600)", "timeout": "5s"}, 2, "gave no answer within its `timeout` of 5s"),
        ({"outputs": [POWER | {"attribute": "other/q"}]}, 0, "no federate publishes other/q"),
        ({"outputs": [POWER | {"attribute": "other/late"}]}, 0, "gave no value for other/late"),
        ({"outputs": [POWER | {"attribute": "other/s"}]}, 0, 'name one part of it, such as "other/s[real]"'),
        ({"outputs": [POWER | {"attribute": "other/text"}]}, 0, "other/text is 'high', and not a number"),
    ],
    ids=["error", "hang", "unknown key", "unset", "complex", "text"],
)
def test_a_failure_is_named_and_ends_the_federation(with_adapters, federation, keys, steps, message):
    entry, broker, _ = federation(**keys)
    summary = with_adapters(entry).summary
    assert (summary["status"], summary["steps"]) == ("failed", steps)
    assert "simulator others" in summary["error"] and message in summary["error"]
    until(lambda: broker.poll() is not None, 30, "the broker's end")


def test_a_broker_that_is_not_there_ends_the_run(with_adapters):
    port, _ = free_port(), free_port()
    summary = with_adapters({"name": "others", "helics": f"127.0.0.1:{port}", "timeout": "3s"}).summary
    assert f"it needs a broker of the core type zmq at 127.0.0.1:{port}" in summary["error"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"helics": "lab.invalid:23404"}, "set `plain: true`"),
        ({"helics": "localhost"}, "write HOST:PORT"),
        ({"params": {"a": 1}}, "`params` has no meaning with `helics`"),
        ({"step": "1min"}, "are for an `fmu`"),
    ],
)
def test_check_finds_bad_settings_without_a_federation(three_buses, keys, message):
    with pytest.raises((cosim.InputError, ValueError), match=re.escape(message)):
        resolved(three_buses, simulators=[{"name": "others", "helics": "127.0.0.1:23404"} | keys])
