"""An MQTT client, and the links of runs and nodes. Their frames go at QoS 0: the protocol repeats what is lost."""

import asyncio
import logging
import math
import queue
import re
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import aiomqtt

from agents.runtime.transports.credentials import NAME, Broker
from agents.runtime.transports.link import Link

RETRY_S = 0.3
CONNECT_S = 5.0
KEEPALIVE_S = 10
WILL_KEEPALIVE_S = 4
"""A broker publishes the last will of a client that has been silent for 1.5 times as long."""
BACKLOG = 10_000
_LOGIN_ERRORS = re.compile("not authori[sz]ed|bad user ?name|certificate|wrong version number", re.IGNORECASE)
_QUIET = logging.Logger("aiomqtt", logging.CRITICAL)


class SubscriptionRefused(Exception):
    """The broker refused a subscription. The exception's text is the topic."""


class MqttMessage(NamedTuple):
    """A message to publish."""

    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


class Client(Link):
    """An MQTT client in a thread of its own. Addresses are topics."""

    limits_size = True
    _trouble_while_connected = ""
    """The `trouble` while it is connected."""

    def __init__(
        self,
        broker: Broker,
        topics: Sequence[str],
        on_message: Callable[[str, bytes], None] | None = None,
        *,
        retained: Callable[[str, bytes], None] | None = None,
        will: MqttMessage | None = None,
        reconnects: bool = True,
    ) -> None:
        """What comes on `topics` is given to `on_message` in that thread, or else kept for `receive`.

        A message that the broker had retained goes only to `retained`. The broker publishes `will` if the connection
        ends without `close`.
        """
        super().__init__()
        self._broker, self._topics, self._on_message = broker, topics, on_message or self._enqueue
        self._retained, self._will, self._reconnects = retained, will, reconnects
        self.connected, self.tried = threading.Event(), threading.Event()
        """`tried` is set once the first attempt to connect and subscribe has succeeded or failed."""
        self.trouble = f"the broker {broker} has not answered"
        self._was_connected = False
        self._inbox: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._outbox: asyncio.Queue[MqttMessage | None] = asyncio.Queue()
        self._loop = asyncio.SelectorEventLoop()
        self._task = self._loop.create_task(self._stay_connected())
        self._thread = threading.Thread(target=self._run, daemon=True, name="mqtt")
        self._thread.start()

    def send(self, address: str, data: bytes) -> None:
        self.publish(MqttMessage(address, data))

    def publish(self, message: MqttMessage) -> None:
        """Does not wait. Without a connection the message is dropped, so that it cannot arrive much later."""
        if self.connected.is_set() and self._outbox.qsize() < BACKLOG:
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    def receive(self, timeout_s: float) -> tuple[str, bytes] | None:
        try:
            return self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, None)
        self._thread.join(CONNECT_S if self.connected.is_set() else 0)
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(1.0)
        if not self._thread.is_alive():
            self._loop.close()

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def _enqueue(self, topic: str, data: bytes) -> None:
        if self._inbox.qsize() < BACKLOG:
            self._inbox.put((topic, data))

    async def _stay_connected(self) -> None:
        while True:
            try:
                return await self._run_connection()
            except SubscriptionRefused as error:
                self._fail(f"refused the subscription to {error}; allow it in the broker's ACL", refused=True)
            except (aiomqtt.MqttError, OSError) as error:
                refused = bool(_LOGIN_ERRORS.search(str(error)))
                cause = "it went away" if self.connected.is_set() else str(error)
                self._fail(f"{'refused the login' if refused else 'cannot be reached'} ({cause})", refused)
            if not self._reconnects:
                return None
            await asyncio.sleep(RETRY_S)

    def _fail(self, what: str, refused: bool) -> None:
        trouble = f"the broker {self._broker} {what}"
        if self.connected.is_set() or (not self._was_connected and trouble != self.trouble):
            self.events.append(("broker_lost", trouble))
        self.trouble, self.fatal = trouble, refused and not self._was_connected
        self.connected.clear()
        self.tried.set()

    async def _run_connection(self) -> None:
        broker, on_message, retained = self._broker, self._on_message, self._retained

        class AtOnce(asyncio.Queue[aiomqtt.Message]):
            """Hands each message on as it is read, which saves a task and three turns of the loop."""

            def put_nowait(self, message: aiomqtt.Message) -> None:
                if take := retained if message.retain else on_message:
                    take(message.topic.value, bytes(message.payload))

        async with aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.username or None,
            password=broker.password or None,
            identifier=f"gridloop{secrets.token_hex(7)}",
            tls_context=broker.tls_context(),
            timeout=CONNECT_S,
            keepalive=WILL_KEEPALIVE_S if self._will else KEEPALIVE_S,
            will=aiomqtt.Will(*self._will) if self._will else None,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_QUIET,
            queue_type=AtOnce,
        ) as client:
            # Nothing is sent until the broker has confirmed the subscriptions, so no answer can come too early.
            for topic in self._topics:
                if any(getattr(code, "is_failure", True) for code in await client.subscribe(topic)):
                    raise SubscriptionRefused(topic)
            if self._was_connected:
                self.events.append(("broker_back", f"the broker {broker} is back"))
            self.trouble, self.fatal, self._was_connected = self._trouble_while_connected, False, True
            self.connected.set()
            self.tried.set()
            tasks = [asyncio.create_task(self._read(client)), asyncio.create_task(self._write(client))]
            try:
                for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    task.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self, client: aiomqtt.Client) -> None:
        """Raises when the connection is lost."""
        await anext(client.messages)

    async def _write(self, client: aiomqtt.Client) -> None:
        """Publishes the queued messages, all that are waiting at once."""
        while True:
            items = [await self._outbox.get(), *(self._outbox.get_nowait() for _ in range(self._outbox.qsize()))]
            sending = [client.publish(*item, timeout=CONNECT_S if item.qos else math.inf) for item in items if item]
            await (sending[0] if len(sending) == 1 else asyncio.gather(*sending))
            if None in items:
                return


class RunLink(Client):
    """A run's link. It subscribes to the offers of idle nodes, and to the frames for this run."""

    def __init__(self, broker: Broker, run: str) -> None:
        # mosquitto grants a subscription that its ACL forbids, and then sends nothing.
        self._trouble_while_connected = (
            f"no node was heard on {broker}; its ACL must allow the run and the nodes on {broker.prefix}/"
        )
        super().__init__(broker, [f"{broker.prefix}/run/{run}/+/+", f"{broker.prefix}/idle/+/+"])

    def send(self, address: str, data: bytes) -> None:
        super().send(f"{self._broker.prefix}/node/{address}", data)

    def _enqueue(self, topic: str, data: bytes) -> None:
        if peer := re.search(rf"/({NAME}/[0-9a-f]{{8,32}})\Z", topic):
            self._trouble_while_connected = self.trouble = ""
            super()._enqueue(peer[1], data)
        else:
            self.dropped += 1


class NodeLink(Client):
    """A node's link. It subscribes to the frames for this peer, NAME/BOOT."""

    def __init__(self, broker: Broker, peer: str) -> None:
        self._peer = peer
        super().__init__(broker, [f"{broker.prefix}/node/{peer}"])

    def send(self, address: str, data: bytes) -> None:
        if not address or re.fullmatch(NAME, address):
            super().send(f"{self._broker.prefix}/{f'run/{address}' if address else 'idle'}/{self._peer}", data)
