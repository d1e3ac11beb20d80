"""`gridloop deploy up`: takes all hosts through each step together, and goes on without those that fail."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

from agents.config.suggestions import suggest
from cosim.core.errors import InputError
from cosim.deploy.credentials import update_keys
from cosim.deploy.health_checks import probe
from cosim.deploy.host_rollout import HostRollout
from cosim.deploy.lab import Lab
from cosim.deploy.services import BROKER, SCHEDULER
from cosim.deploy.session import HostError

MAX_PARALLEL_HOSTS = 32
Step = Callable[[HostRollout], None]


def up(lab: Lab, say: Callable[[str], None], dry_run: bool, replace: Sequence[str], wait_s: float) -> list[HostRollout]:
    """Brings every host to what the inventory says, and returns each host's rollout with its `failure`, if any.

    `say` gets a line for each change. The hosts in `replace` get new keys. Services have `wait_s` to answer.
    """
    names = [host.name for host in lab.inventory.hosts]
    for name in replace:
        if name not in names:
            raise InputError(f"--replace-keys {name}: {lab.path} has no such host; {suggest(name, names)}")
    rollouts = [HostRollout(lab, host, say, dry_run) for host in lab.inventory.hosts]
    hubs = [rollout for rollout in rollouts if {BROKER, SCHEDULER} & set(rollout.host.roles)]
    with ExitStack() as stack:
        keys = lab.keys
        if dry_run:
            keys = Path(stack.enter_context(tempfile.TemporaryDirectory()), "keys")
            with suppress(FileNotFoundError):
                shutil.copytree(lab.keys, keys)
        else:
            stack.enter_context(lab.changing())
        for rollout in rollouts:
            stack.callback(rollout.close)
        ports, lab.state.ports = lab.state.ports, lab.inventory.ports.model_dump()

        _on_all_hosts(rollouts, HostRollout.check)
        try:
            withdrawn = update_keys(lab, keys, replace)
        except (ValueError, OSError) as error:
            raise InputError(f"{lab.keys}: {error}; delete this folder to give the whole lab new keys") from error
        if not dry_run:
            stack.callback(lab.save)
            # A run must find the ports that are in use, which are the old ones if no host takes up the new.
            stack.callback(lambda: all(rollout.failure for rollout in rollouts) and lab.state.ports.update(ports))
            lab.save()
        _on_all_hosts(rollouts, HostRollout.install)
        # The others would be refused by a broker or a scheduler that does not know their keys yet.
        for group in (hubs, [rollout for rollout in rollouts if rollout not in hubs]):
            _on_all_hosts(group, lambda rollout: rollout.switch(keys))
        if not dry_run:
            wanted = [
                (rollout.host.name, each.name)
                for rollout in rollouts
                if not rollout.failure
                for each in rollout.services
            ]
            findings = probe(lab, wanted, wait_s)
            _on_all_hosts(rollouts, lambda rollout: rollout.verify(findings))
    for rollout in hubs:
        if rollout.failure and withdrawn:
            rollout.failure += ". Until `up` succeeds there, it still admits the old keys"
    for name in sorted(lab.state.hosts.keys() - names):
        if lab.state.hosts[name].roles:
            say(f"{name}: note: has left the inventory; to stop it, run: gridloop deploy down {lab.path} --host {name}")
    return rollouts


def _on_all_hosts(rollouts: Sequence[HostRollout], step: Step) -> None:
    """Takes the step on all hosts that have not failed, in parallel. One that fails does not stop the others."""

    def attempt(rollout: HostRollout) -> None:
        try:
            step(rollout)
        except HostError as error:
            rollout.fail(str(error))
        except OSError as error:
            rollout.fail(f"on this machine, {error}; fix that, and try again")
        except Exception as error:
            rollout.failure = f"gridloop itself failed ({error!r}); please report this"

    # Unlike an executor, this pool does not wait for its threads when it is interrupted.
    with ThreadPool(MAX_PARALLEL_HOSTS) as pool:
        pool.map(attempt, [rollout for rollout in rollouts if not rollout.failure], chunksize=1)
