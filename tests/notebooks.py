"""Runs notebooks in a real Jupyter kernel of this Python."""

import tempfile
from contextlib import contextmanager

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

CELL_TIMEOUT_S = 600


@contextmanager
def kernel_manager():
    """With no folder of kernels, Jupyter takes the Python that runs the tests. It talks over local sockets."""
    with tempfile.TemporaryDirectory() as sockets:
        manager = KernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), transport="ipc", ip=f"{sockets}/kernel"
        )
        try:
            yield manager
        finally:
            if manager.has_kernel:
                manager.shutdown_kernel(now=True)


def executed(notebook, folder):
    """The notebook with its outputs, after it has run with `folder` as its working folder."""
    with kernel_manager() as manager:
        client = NotebookClient(notebook, manager, timeout=CELL_TIMEOUT_S, startup_timeout=300)
        client.km.client_class = "jupyter_client.asynchronous.AsyncKernelClient"
        return client.execute(cwd=str(folder), cleanup_kc=True)
