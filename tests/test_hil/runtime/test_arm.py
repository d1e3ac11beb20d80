"""`gridloop node` on an emulated Raspberry Pi 4."""

import tomllib
from pathlib import Path

import arm
import numpy as np
import pytest
from lab import call, until
from ports import free_port
from support import ROOT, wide

TOLERANCE = 1e-7
"""In MW, Mvar and pu. The network works in float32, which leaves a set-point of 30 kW uncertain by some 1e-8 MW."""


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    return arm.python(tmp_path_factory.mktemp("pi"))


def test_a_node_asks_for_the_same_versions_as_a_run():
    wanted = {line for line in arm.REQUIREMENTS.read_text().splitlines() if not line.startswith("#")}
    assert wanted <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


def test_the_emulated_node_is_aarch64_and_has_what_mqtt_needs(pi):
    python, environment = pi
    code = "import platform, agents.runtime.transports.mqtt; print(platform.machine())"
    assert call(*python, "-c", code, env=environment) == "aarch64\n"


def test_a_node_on_arm_acts_as_the_host_does_within_rounding(pi, simulate, processes):
    python, environment = pi
    address = f"127.0.0.1:{free_port()}"
    node = processes.start(*python, "-m", "cosim", "node", "--connect", address, "--name", "pi", env=environment)
    until(lambda: "waiting for a run" in node.log.read_text() or node.poll() is not None, 60)
    assert node.poll() is None, node.log.read_text()

    controller = {"kind": "objectnet", "areas": [{"node": "pi"}], "listen": address}
    keys = {"time": {"start": "2016-08-13 09:00", "duration": "6h"}, "disturbances": [{"kind": "load_noise"}]}
    there, here = (simulate(controller=controller | {"transport": way}, **keys) for way in ("zmq", "inproc"))

    loaded = Path(f"/proc/{node.pid}/maps").read_text().splitlines()
    assert any("onnxruntime_pybind11_state" in line and "aarch64" in line for line in loaded)
    for key in ("storage.p_mw", "sgen.q_mvar"):
        assert np.ptp(wide(here, key), axis=0).max() > 1e-3, "an idle agent would prove nothing"
    for key in ("storage.p_mw", "sgen.p_mw", "sgen.q_mvar", "bus.vm_pu"):
        np.testing.assert_allclose(wide(there, key), wide(here, key), rtol=0, atol=TOLERANCE, equal_nan=False)
