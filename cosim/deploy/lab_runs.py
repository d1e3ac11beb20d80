"""Runs and studies on a lab that is up."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from agents.config.base import lowered
from agents.config.suggestions import suggest
from cosim.core.errors import InputError, Problem
from cosim.deploy.lab import Lab
from cosim.scenario.controller import ANY, OWN
from cosim.scenario.loading import Override, open_document
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.loading import load_resolved

PORT_WAIT_S = 10.0
"""How long a run waits for its port. It is longer than `status` holds that port."""


def lab_scenario(
    source: str | Path,
    lab: Lab,
    overrides: Mapping[str, Any] | None = None,
    say: Callable[[str], None] = print,
    real_time: bool = False,
) -> ResolvedScenario:
    """The scenario with its agents on the lab's hosts. Its areas, and so its results, stay as they are."""
    changes, hosts = dict(overrides or {}), [host.name for host in lab.deployed("agent")]
    if not lab.inventory.having("agent"):
        raise InputError(f"{lab.path}: no host has the role agent; add it to some, and run: {lab.up}")
    if not hosts:
        raise InputError(f"{lab.path}: no agent is up; run: {lab.up}")
    if lowered(changes.get("controller.transport")) == "inproc":
        raise InputError("--inventory: the transport inproc uses no other machine; leave one of the two out")

    def given(**values: Any) -> dict[str, Override]:
        return {f"controller.{key}": Override(value, "--inventory", lab.folder) for key, value in values.items()}

    transport = _transport(source, changes)
    if transport == "mqtt":
        if not lab.deployed("broker"):
            raise InputError(f"{lab.path}: MQTT needs a broker that is up; give a host that role, and run: {lab.up}")
        changes |= given(transport=transport, broker=lab.url("broker"), listen=None)
    else:
        changes |= given(transport=transport, listen=f"{lab.listen}:{lab.port('run')}")
    changes |= given(key=str(lab.run_key), nodes=ANY)

    scenario = load_resolved(source, changes, real_time=real_time).scenario
    controller = scenario.controller
    areas = [area.model_dump() for area in controller.areas or ()] or [{} for _ in range(controller.agents or 1)]
    named = [area["node"] for area in areas if area.get("node") not in (None, OWN)]
    if problems := list(_check_names(named, hosts, lab)):
        raise InputError([scenario._document.locate(problem) for problem in problems])
    free = [name for name in hosts if name not in named]
    free, short = free[: max(len(free) - named.count(ANY), 0)], 0
    for area in areas:
        if area.get("node") is None:
            short += not free
            area["node"] = free.pop(0) if free else OWN
    if absent := [host.name for host in lab.inventory.having("agent") if host.name not in hosts]:
        say(f"Note: {', '.join(absent)} did not come up, and takes no part; run: {lab.up}")
    if short:
        say(f"Note: the lab has no host left for {short} of the {len(areas)} areas, which this machine runs itself.")
    return load_resolved(source, changes | given(areas=areas, nodes=None), real_time=real_time)


def _transport(source: str | Path, changes: Mapping[str, Any]) -> Any:
    data = open_document(source)[0].data
    block = changes.get("controller", data.get("controller") if isinstance(data, dict) else None)
    chosen = lowered(changes.get("controller.transport", block.get("transport") if isinstance(block, dict) else None))
    return "zmq" if chosen in (None, "inproc") else chosen


def _check_names(named: list[str], hosts: list[str], lab: Lab) -> Iterator[Problem]:
    key = ("controller", "areas")
    for name in dict.fromkeys(name for name in named if name != ANY):
        if name not in hosts:
            yield Problem(key, f"{lab.path} has no agent {name} that is up; {suggest(name, hosts)}")
        elif named.count(name) > 1:
            yield Problem(key, f"{name} is given {named.count(name)} areas, but a host runs one; name another")
    if ANY in named and len(named) > len(hosts):
        yield Problem(key, f"{len(named)} areas need a host, and {lab.path} has {len(hosts)}; make some `{OWN}`")


@contextmanager
def using(lab: Lab, scenario: Scenario) -> Iterator[None]:
    """Holds the lock of the ZeroMQ port during a run, so that `status` and `up` do not open that port."""
    with ExitStack() as stack:
        if scenario.controller.transport == "zmq":
            busy = (
                "another run, or an `up`, is using the agents over ZeroMQ; wait until it ends, or use --transport mqtt"
            )
            stack.enter_context(lab.exclusively("run", PORT_WAIT_S, busy))
        yield


def lab_cluster(lab: Lab) -> dict[str, Any]:
    """The arguments `scheduler` and `tls` of `run_study` for the lab's workers. Raises InputError."""
    if not lab.inventory.having("worker"):
        raise InputError(f"{lab.path}: no host has the role worker; add it, and run: {lab.up}")
    if not (lab.deployed("scheduler") and lab.deployed("worker")):
        raise InputError(f"{lab.path}: the scheduler and its workers are not up; run: {lab.up}")
    return {"scheduler": lab.url("scheduler"), "tls": lab.cluster_key}
