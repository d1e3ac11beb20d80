"""An IEC 60870-5-104 master that shares no code with gridloop or hat-drivers."""

from contextlib import ExitStack

import c104
from lab import until


class C104Master(ExitStack):
    """c104's client. It learns the monitored points from what it is sent, and takes only one type an address."""

    def __init__(self, port):
        super().__init__()
        self.client, self.messages = c104.Client(50, 500), []
        self._requests, self._confirmations = [], []
        self.link = self.client.add_connection("127.0.0.1", port, c104.Init.MUTED)
        self.station = self.link.add_station(1)

        def learn(client: c104.Client, station: c104.Station, io_address: int, point_type: c104.Type) -> None:
            station.add_point(io_address, point_type).on_receive(note)

        def note(
            point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage
        ) -> c104.ResponseState:
            self.messages.append((point.io_address, message.type, message.cot))
            return c104.ResponseState.SUCCESS

        def sent(connection: c104.Connection, data: bytes) -> None:
            if data[6:]:
                self._requests.append(data[6:])

        def received(connection: c104.Connection, data: bytes) -> None:
            if data[6:] and data[8] & 0x3F in (7, 44, 45, 46, 47):
                self._confirmations.append(not data[8] & 0x40)

        self.link.on_send_raw(sent)
        self.link.on_receive_raw(received)
        self.client.on_new_point(learn)
        self.client.start()
        self.callback(self.client.stop)
        # Left to itself, c104 sometimes fails to start the data transfer.
        until(lambda: self.link.state == c104.ConnectionState.OPEN_MUTED and self.link.unmute(), 20, "the connection")
        until(lambda: self.link.state == c104.ConnectionState.OPEN, 20, "the connection")

    def __getitem__(self, address):
        return until(lambda: self.station.get_point(address), 10, f"point {address}")

    def command(self, address, kind, value, mode=c104.CommandMode.DIRECT):
        self.station.remove_point(address)
        (point := self.station.add_point(address, kind, command_mode=mode)).value = value
        frames = 1 if mode == c104.CommandMode.DIRECT else 2
        while True:
            before = len(self._requests)
            is_positive = self.confirms(lambda: point.transmit(c104.Cot.ACTIVATION), frames)
            if not is_positive or len(self._requests) == before + frames:
                return is_positive

    def interrogate(self):
        return self.confirms(lambda: self.link.interrogation(1))

    def confirms(self, request, frames=1):
        """Whether the last answer is positive. c104 itself sometimes misses an answer that comes at once."""
        least = len(self._requests)
        least += frames if request() else 1
        until(lambda: least <= len(self._requests) == len(self._confirmations), 20, "the confirmation")
        return self._confirmations[-1]
