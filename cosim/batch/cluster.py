"""The Dask cluster of a study. Dask runs what it is sent, so it is on loopback or under mutual TLS."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security

from agents.transports.access import is_loopback
from cosim.batch.dask_settings import SETTINGS
from cosim.batch.worker import end_processes
from cosim.errors import InputError

CONNECT_S = 15
_LOCAL = SETTINGS | {
    "distributed.admin.log-length": 10,
    "distributed.diagnostics.computations.max-history": 1,
    "distributed.diagnostics.computations.nframes": 0,
    "distributed.scheduler.dashboard.tasks.task-stream-length": 10,
    "logging.distributed": "critical",
}


def check_scheduler(address: str, tls: str | Path | None) -> str:
    """The address with its scheme."""
    try:
        parts = urlsplit(address if "://" in address else f"{'tls' if tls else 'tcp'}://{address}")
        if parts.scheme not in ("tcp", "tls") or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise InputError(f"--scheduler {address}: is not an address; write it like tls://hub.lab:8786") from None
    if parts.scheme == "tcp" and (tls or not is_loopback(parts.hostname)):
        raise InputError(f"--scheduler {address}: would not be encrypted; use tls://, with --tls FILE")
    if tls and not Path(tls).is_file():
        raise InputError(f"--tls {tls}: there is no such file; `gridloop keys` makes cluster.pem")
    if parts.scheme == "tls" and not tls and not dask.config.get("distributed.comm.tls.client.cert", None):
        raise InputError(f"--scheduler {address}: needs --tls FILE, or the certificates in Dask's own configuration")
    return parts.geturl()


@contextmanager
def open_client(workers: int | None, scheduler: str | None, tls: str | Path | None, runs: int) -> Iterator[Client]:
    with ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(dask.config.set(_LOCAL))
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            # Each worker does its runs in a process of its own anyway, so here it need only be a thread.
            cluster = LocalCluster(
                n_workers=min(workers or CPU_COUNT, runs),
                threads_per_worker=1,
                processes=False,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                local_directory=folder,
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
            stack.callback(end_processes, folder)
            yield stack.enter_context(Client(cluster, set_as_default=False))
            return
        security = Security(require_encryption=True, tls_ca_file=str(tls), tls_client_cert=str(tls)) if tls else None
        try:
            client = Client(scheduler, security=security, timeout=CONNECT_S, set_as_default=False)
        except (OSError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise InputError(
                f"--scheduler {scheduler}: cannot be reached, or refuses this certificate ({cause})"
            ) from error
        yield stack.enter_context(client)
