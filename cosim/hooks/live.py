"""A run's latest values as plain JSON on MQTT, for dashboards. Nothing that happens here changes the run."""

import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import msgspec
import numpy as np

from agents.runtime.transports.mqtt import CONNECT_S, Client
from cosim.core.names import safe_name
from cosim.core.step import Commands, Conditions, Outcome
from cosim.results.recorder import PRICES
from cosim.simulation.hooks import RunHook
from cosim.simulation.validation.access import live_broker

MAX_NUMBERS = 40_000
"""In one message. With its index, each takes under 48 bytes, so that it fits mosquitto's limit of 2 MB."""


class LiveHook(RunHook):
    """Publishes the recorded values. If some are lost, the run's notes say so."""

    def start(self, opened: ExitStack) -> None:
        resolved = self.run.resolved
        broker, settings = live_broker(resolved.scenario), resolved.scenario.live
        assert broker is not None and settings is not None
        self._resolved, self._every_s, self._due = resolved, settings.every, 0.0
        self._topic = f"{broker.prefix}/live/{safe_name(resolved.scenario.name)}"
        self._broker, self._connection_error, self._published, self._echoed = broker, "", False, threading.Event()
        self._client = Client(broker, [])
        # A broker does not say that its ACL discards a message, so a second client listens for the summary.
        self._listener = Client(broker, [f"{self._topic}/summary"], lambda topic, payload: self._echoed.set())
        if self._client.connected.wait(CONNECT_S):
            self._listener.tried.wait(CONNECT_S)
        opened.callback(self._close)

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        step, values = conditions.step, outcome.values
        clock, grid = self._resolved.clock, self._resolved.grid
        if time.monotonic() < self._due and step + 1 < clock.steps:
            return
        self._due, self._connection_error = (
            time.monotonic() + self._every_s,
            self._client.trouble or self._connection_error,
        )
        stamp = {"time": datetime.fromtimestamp((clock.start_ms + step * clock.step_ms) / 1000, UTC), "step": step}
        for table, columns in self._resolved.model.ports.recorded.items():
            most = MAX_NUMBERS // max(len(columns), 1)
            for rows in (slice(first, first + most) for first in range(0, len(grid[table].index), most)):
                index = grid[table].index[rows].tolist()
                by_index = {
                    name: dict(zip(index, values[f"{table}.{name}"][rows].tolist(), strict=True)) for name in columns
                }
                self._client.send(f"{self._topic}/{table}", msgspec.json.encode(stamp | by_index))
        loading = np.concatenate([values[f"{table}.loading_percent"] for table in ("line", "trafo", "trafo3w")])
        figures = {
            "min_vm_pu": np.fmin.reduce(values["bus.vm_pu"]),
            "max_vm_pu": np.fmax.reduce(values["bus.vm_pu"]),
            "max_loading_percent": np.fmax.reduce(loading, initial=np.nan),
            **{f"{table}_p_mw": values[f"{table}.p_mw"].sum() for table in ("ext_grid", "load", "sgen", "storage")},
            **{name: values[f"price.{name}"][0] for name in PRICES},
        }
        summary = stamp | {name: float(value) for name, value in figures.items()}
        self._client.send(f"{self._topic}/summary", msgspec.json.encode(summary))
        self._published = True

    def _close(self) -> None:
        self._client.close()
        discarded = self._published and not self._connection_error and not self._echoed.wait(CONNECT_S)
        self._listener.close()
        if discarded:
            self.run.notes.append(
                f"The live values may not have been published, as none came back from the broker {self._broker}; "
                f"check that its ACL lets the run write and read {self._topic}/#."
            )
        if self._connection_error:
            self.run.notes.append(f"Some live values were not published, as {self._connection_error}.")
