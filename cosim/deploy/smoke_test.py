"""Tries a new install before any service is switched to it: `python -m cosim.deploy.smoke_test ROLES [CLASS]...`."""

import sys
from importlib import import_module

from agents.interface.controller import ControllerError
from agents.interface.registry import controller_class, format_exception

_NEEDED = {
    "agent": (
        "agents.runtime.node",
        "agents.runtime.transports.zeromq",
        "agents.runtime.transports.mqtt",
        "onnxruntime",
    ),
    "broker": (),
    "scheduler": ("cosim.deploy.cluster", "cosim.batch.cluster"),
    "worker": ("cosim.deploy.cluster", "cosim.batch.cluster", "cosim.batch.run_case"),
}


def main(roles: str, *controllers: str) -> str | None:
    """Imports what the comma-separated `roles` and the controllers need. Returns the error's text, or None."""
    try:
        for module in ("supervisor.supervisord", "cosim.cli", *(m for role in roles.split(",") for m in _NEEDED[role])):
            import_module(module)
        for kind in controllers:
            controller_class(kind)
    except Exception as error:
        return " ".join((str(error) if isinstance(error, ControllerError) else format_exception(error)).split())
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
