"""The broker that a run starts for itself, on loopback: `python -m agents.runtime.transports.broker PORT`.

It admits only clients with the password in its environment, which the run has made for itself and its own nodes.
"""

import asyncio
import hmac
import logging
import os
import sys
from dataclasses import dataclass

from amqtt.broker import Broker
from amqtt.plugins.base import BaseAuthPlugin
from amqtt.session import Session

from agents.runtime.processes import end_with_parent
from agents.runtime.transports.credentials import PASSWORD_VARIABLE


class RunPassword(BaseAuthPlugin):
    """The amqtt plugin that admits only clients with the run's password."""

    @dataclass
    class Config:
        """amqtt needs this class, also for a plugin with no settings."""

    async def authenticate(self, *, session: Session) -> bool:
        given = session.password
        return bool(given) and hmac.compare_digest(str(given).encode(), os.environ[PASSWORD_VARIABLE].encode())


async def serve(port: int) -> None:
    """Runs the broker on this loopback port until the process ends."""
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {f"{__name__}.{RunPassword.__name__}": {}},
    }
    await Broker(config).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    end_with_parent()
    logging.disable(logging.ERROR)
    asyncio.run(serve(int(sys.argv[1])))
