"""The broker that a run starts for itself, on loopback: `python -m agents.transports.broker PORT`."""

import asyncio
import logging
import sys

from amqtt.broker import Broker

from agents.transports.processes import end_with_parent


async def serve(port: int) -> None:
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    await Broker(config).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    end_with_parent()
    logging.disable(logging.ERROR)
    asyncio.run(serve(int(sys.argv[1])))
