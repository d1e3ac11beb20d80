"""A Dask cluster as the workers of a study. Dask runs what it is sent, so it is on loopback or under mutual TLS."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import dask
from distributed import Client, Future, KilledWorker, Security, get_worker

from agents.runtime.transports.credentials import check_bare, is_loopback
from cosim.batch.job import Job, JobResult
from cosim.batch.worker import START_S, perform
from cosim.core.errors import InputError, StudyStopped

CONNECT_S = 15


def check_scheduler(address: str, tls: str | Path | None) -> str:
    """A Dask scheduler's address with its scheme. Raises InputError if it is malformed or would not be safe."""
    try:
        check_bare(address)
    except ValueError as error:
        raise InputError(f"--scheduler: {error}") from None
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


class ClusterWorkers:
    """The `Workers` of a Dask cluster."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._keys = (f"gridloop-{client.id[-12:]}-{number}" for number in count())

    def threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise StudyStopped(f"the scheduler is gone ({error})") from error

    def submit(self, job: Job, contents: dict[str, bytes] | None) -> Future:
        return self._client.submit(_on_worker, job, contents, key=next(self._keys))

    def result(self, future: Future) -> JobResult:
        try:
            return future.result(START_S)
        except KilledWorker:
            return JobResult(error="each worker that took it was lost")
        except Exception as error:
            raise StudyStopped(f"the cluster failed: {type(error).__name__}: {error}") from error


def _on_worker(job: Job, contents: dict[str, bytes] | None) -> JobResult:
    worker = get_worker()
    return perform(job, contents, worker.local_directory, str(worker.name))


@contextmanager
def cluster_workers(scheduler: str, tls: str | Path | None) -> Iterator[ClusterWorkers]:
    """Connects to a scheduler. Raises InputError."""
    security = Security(require_encryption=True, tls_ca_file=str(tls), tls_client_cert=str(tls)) if tls else None
    try:
        client = Client(scheduler, security=security, timeout=CONNECT_S, set_as_default=False)
    except (OSError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise InputError(
            f"--scheduler {scheduler}: cannot be reached, or refuses this certificate ({cause})"
        ) from error
    with client:
        yield ClusterWorkers(client)
