"""A Dask scheduler or worker under mutual TLS, with no dashboard and no HTTP port.

python -m cosim.deploy.cluster scheduler|worker tls://HOST:PORT --tls cluster.pem
"""

import argparse
import asyncio
import os
import signal
from contextlib import suppress

import dask
from dask.system import CPU_COUNT
from distributed import Scheduler, Security, Worker

CLOSE_S = 5
SETTINGS: dict[str, object] = {
    "distributed.scheduler.allowed-failures": 5,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Dask's own logs would make the memory grow with the study.
    "distributed.admin.low-level-log-length": 10,
    "distributed.admin.system-monitor.log-length": 10,
}


def security(file: str) -> Security:
    """Dask's settings for mutual TLS. `file` has a key and its self-signed certificate, the only one trusted."""
    own = {f"tls_{role}_cert": file for role in ("client", "scheduler", "worker")}
    return Security(require_encryption=True, tls_ca_file=file, **own)


class _WithoutHttp:
    """Dask opens an HTTP port even with no dashboard. This one is on loopback, and closed before it can serve."""

    def start_http_server(self, routes: object, dashboard_address: object, *_: object, **__: object) -> None:
        super().start_http_server([], "127.0.0.1:0")  # type: ignore[misc]
        self.http_server.stop()  # type: ignore[attr-defined]


class _Scheduler(_WithoutHttp, Scheduler):
    pass


class _Worker(_WithoutHttp, Worker):
    pass


async def serve(options: argparse.Namespace) -> None:
    """Runs the scheduler or the worker until SIGTERM, and then ends the process."""
    server: Scheduler | Worker
    if options.role == "scheduler":
        server = _Scheduler(host=options.address, security=security(options.tls), dashboard=False)
    else:
        server = _Worker(
            options.address,
            security=security(options.tls),
            name=options.name,
            nthreads=options.threads or CPU_COUNT,
            memory_limit=0,
            local_directory=options.folder,
        )

    async def live() -> None:
        await server
        await server.finished()

    task = asyncio.create_task(live())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
    with suppress(TimeoutError):
        await asyncio.wait_for(server.close(), CLOSE_S)
    # A thread that waits for a run would keep the process. The run's own process ends with this one.
    os._exit(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["scheduler", "worker"])
    parser.add_argument("address", help="where the scheduler listens")
    parser.add_argument("--tls", required=True, metavar="FILE", help="cluster.pem from `gridloop keys`")
    parser.add_argument("--name")
    parser.add_argument("--threads", type=int, help="runs at a time (default: one a core)")
    parser.add_argument("--folder", help="for a worker's scratch files")
    with dask.config.set(SETTINGS):
        asyncio.run(serve(parser.parse_args()))
