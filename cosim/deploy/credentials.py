"""Creates and withdraws a lab's keys, so that they match its inventory."""

from collections.abc import Collection
from pathlib import Path

from agents.runtime.transports.credentials import RUN
from cosim.deploy.lab import Lab
from cosim.keys.keyring import CLUSTER, make_keys, renew_authority


def update_keys(lab: Lab, folder: Path, replaced: Collection[str]) -> bool:
    """Writes the lab's missing keys into `folder`. Returns whether any key was withdrawn.

    The keys that a host in `replaced` held are generated again. So are those of a role that a host has lost.
    """
    inventory, holders = lab.inventory, lab.state.holders
    agents = [host.name for host in inventory.having("agent")]
    now = {
        "cluster": [host.name for host in inventory.hosts if host.in_cluster],
        "broker": [host.name for host in inventory.having("broker")],
    }
    withdrawn = {what for what, names in holders.items() if any(n in replaced or n not in now[what] for n in names)}
    gone = [path for path in folder.glob("*.key") if path.stem in replaced or path.stem not in (RUN, *agents)]
    for path in gone + [folder / CLUSTER] * ("cluster" in withdrawn):
        path.unlink(missing_ok=True)
    if "broker" in withdrawn and folder.exists():
        renew_authority(folder)
    viewers = [None, *(host for host in inventory.hosts if host.name in lab.state.hosts)]
    make_keys(folder, agents, sorted({address for host in viewers if (address := lab.address("broker", host))}))
    lab.state.holders = now
    return bool(gone or withdrawn)
