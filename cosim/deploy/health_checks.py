"""Asks each service, over its own protocol and with the run's keys, whether it answers."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any

from filelock import Timeout

from agents.runtime.protocol.frames import VERSION, Beat, Bye, Hello, decode, encode
from agents.runtime.protocol.node_pool import name_of
from agents.runtime.transports import TransportError
from agents.runtime.transports.credentials import broker_access, read_key
from agents.runtime.transports.link import Link
from agents.runtime.transports.mqtt import MqttMessage, RunLink
from agents.runtime.transports.zeromq import Router
from cosim.deploy.lab import Lab
from cosim.deploy.services import BROKER, MQTT, SCHEDULER, WORKER, ZMQ

RETRY_S, REPLY_TIMEOUT_S = 0.25, 3.0
_PROBE = "probe"


@dataclass(frozen=True)
class Finding:
    """The result of one service's health check. `round_trip_s` is None unless it answered."""

    round_trip_s: float | None = None
    trouble: str = ""
    """Why the service is down; empty if it is not."""
    skip_reason: str = ""
    """Why the service could not be checked, such as that its broker is down."""


Findings = dict[tuple[str, str], Finding]
"""By host and service."""


def probe(lab: Lab, wanted: Collection[tuple[str, str]], wait_s: float) -> Findings:
    """Checks each (host, service) in `wanted` for up to `wait_s`. Returns as soon as all have answered."""

    def hosts(service: str) -> list[str]:
        return [host for host, name in wanted if name == service]

    # Unlike an executor, this does not wait for its threads when it is interrupted.
    with ThreadPool(3) as pool:
        jobs = [
            pool.apply_async(_zeromq, (lab, hosts(ZMQ), wait_s)),
            pool.apply_async(_mqtt, (lab, hosts(BROKER), hosts(MQTT), wait_s)),
            pool.apply_async(_dask, (lab, hosts(SCHEDULER), hosts(WORKER), wait_s)),
        ]
        return {key: finding for job in jobs for key, finding in job.get().items()}


def _all(hosts: Collection[str], service: str, finding: Finding) -> Findings:
    return {(host, service): finding for host in hosts}


def _zeromq(lab: Lab, hosts: list[str], wait_s: float) -> Findings:
    if not hosts:
        return {}
    key, port = read_key(lab.run_key), lab.port("run")
    assert key is not None
    try:
        with lab.lock("run").acquire(1), closing(Router(lab.listen, port, key.secret, key.peers)) as link:
            silent = f"does not reach this machine's port {port}; open that port, or set the inventory's `address`"
            return _all(hosts, ZMQ, Finding(trouble=silent)) | _agents(link, hosts, ZMQ, time.monotonic() + wait_s)
    except Timeout:
        return _all(hosts, ZMQ, Finding(skip_reason="a run is using the port"))
    except TransportError:
        busy = f"cannot be checked, as port {port} of this machine is in use; free it, or change `ports.run`"
        return _all(hosts, ZMQ, Finding(trouble=busy))


def _mqtt(lab: Lab, brokers: list[str], hosts: list[str], wait_s: float) -> Findings:
    found = _all(hosts, MQTT, Finding(skip_reason="the broker is down"))
    if not (brokers or hosts) or (url := lab.url(BROKER)) is None:
        return found
    deadline_s = time.monotonic() + wait_s
    # It subscribes to every run, as a node that is in a run sends no Hello.
    with closing(RunLink(broker_access(url, read_key(lab.run_key)), "+")) as link:
        connected, began = link.connected.wait(wait_s if brokers else REPLY_TIMEOUT_S), time.monotonic()
        if not connected or not _echoes(link):
            trouble = f"does not answer: {link.trouble or url}; open its port, or set the host's `address`"
            return found | _all(brokers, BROKER, Finding(trouble=trouble))
        found = _all(brokers, BROKER, Finding(time.monotonic() - began))
        silent = Finding(trouble="does not reach the broker; check the broker's `address` and firewall")
        return found | _all(hosts, MQTT, silent) | _agents(link, hosts, MQTT, deadline_s)


def _echoes(link: RunLink) -> bool:
    """Whether the broker sends a message back. Its topic is one that no run listens to."""
    peer, deadline_s = f"{_PROBE}/00000000", time.monotonic() + REPLY_TIMEOUT_S
    link.publish(MqttMessage(f"gridloop/run/{_PROBE}/{peer}", b""))
    while (left_s := deadline_s - time.monotonic()) > 0:
        if link.receive(left_s) == (peer, b""):
            return True
    return False


def _agents(link: Link, hosts: list[str], service: str, deadline_s: float) -> Findings:
    """Checks each node with a heartbeat of an unknown session. A node answers that with a Bye, and is not disturbed."""
    found: Findings = {}
    asked: dict[str, float] = {}
    while len(found) < len(hosts) and time.monotonic() < deadline_s:
        if (got := link.receive(0.05)) is None or (name := name_of(got[0])) not in hosts or (name, service) in found:
            continue
        try:
            peer, frame, now_s = got[0], decode(got[1]), time.monotonic()
        except ValueError:
            continue
        if isinstance(frame, Hello) and frame.version != VERSION:
            versions = f"speaks version {frame.version} of the protocol, and this machine version {VERSION}"
            found[name, service] = Finding(trouble=f"{versions}; run `up`")
        elif isinstance(frame, Bye) and frame.session == f"{_PROBE}-{asked.get(peer)}":
            found[name, service] = Finding(now_s - asked[peer])
        elif now_s - asked.get(peer, -REPLY_TIMEOUT_S) >= REPLY_TIMEOUT_S / 2:
            asked[peer] = now_s
            link.send(peer, encode(Beat(_PROBE, f"{_PROBE}-{now_s}", 0)))
    return found


def _dask(lab: Lab, schedulers: list[str], workers: list[str], wait_s: float) -> Findings:
    found = _all(workers, WORKER, Finding(skip_reason="the scheduler is down"))
    if not (schedulers or workers) or (url := lab.url(SCHEDULER)) is None:
        return found
    from distributed.core import rpc

    from cosim.deploy.cluster import security

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    no_answer = Finding(trouble=f"does not answer at {url}; open its port, or set the host's `address`")
    found |= _all(schedulers, SCHEDULER, no_answer)
    silent = Finding(trouble="has not joined; it and the scheduler must each reach the other, on any port")

    async def timed(question: Any) -> Finding:
        began = time.monotonic()
        await asyncio.wait_for(question, REPLY_TIMEOUT_S)
        return Finding(time.monotonic() - began)

    async def ask() -> None:
        access = security(str(lab.cluster_key)).get_connection_args("client")
        async with rpc(url, connection_args=access, timeout=REPLY_TIMEOUT_S) as scheduler:
            joined = (await asyncio.wait_for(scheduler.identity(n_workers=-1), REPLY_TIMEOUT_S))["workers"]
            found.update(_all(schedulers, SCHEDULER, await timed(scheduler.identity(n_workers=0))))
            found.update(_all([host for host in workers if found[host, WORKER].skip_reason], WORKER, silent))
            for address, about in joined.items():
                if found.get((about["name"], WORKER)) is silent:
                    question = scheduler.broadcast(msg={"op": "identity"}, workers=[address])
                    with suppress(OSError):
                        found[about["name"], WORKER] = await timed(question)

    deadline_s = time.monotonic() + wait_s
    while True:
        with suppress(OSError):
            asyncio.run(ask())
        if not any(finding.trouble for finding in found.values()) or time.monotonic() > deadline_s:
            return found
        time.sleep(RETRY_S)
