"""An OPC UA client and an OPC UA server for the table of endings. Both run in one node-opcua process."""

from ports import free_port
from rig_device import POINT, Device

NO_SETPOINT = -1


def serve(peer):
    assert peer.ask("serve", free_port(), {"power": [NO_SETPOINT, "Int32"]}) is None
    return peer


class _Reporting(Device):
    """Its history is what the process prints under a name."""

    def __init__(self, peer, name=None):
        super().__init__()
        self._peer, self._name = peer, name or str(self.port)
        self._taken = len(peer.printed(self._name))

    @property
    def history(self):
        for value, _, status in self._peer.printed(self._name)[self._taken :]:
            self._taken, watts = self._taken + 1, None if value in (None, NO_SETPOINT) else round(value)
            if status == "Good" and watts != self._history[-1]:
                self._history.append(watts)
        return self._history

    @history.setter
    def history(self, first):
        self._history = first


class Subscriber(_Reporting):
    def __init__(self, peer):
        super().__init__(peer)
        self.entry = {"protocol": "opcua", "listen": self.address, "points": [POINT]}

    def connect(self):
        self._peer.ask("follow", self._name, f"opc.tcp://{self.address}", "ns=2;s=sgen.0.p_mw")
        self._on.callback(self._peer.ask, "leave", self._name)


class Controller(_Reporting):
    def __init__(self, peer):
        peer.ask("set", "power", NO_SETPOINT, "Int32")
        super().__init__(peer, "power")
        self.entry = {"protocol": "opcua", "connect": self.address, "period": "100ms"}
        self.entry["points"] = [POINT | {"node": "ns=2;s=power"}]

    def connect(self):
        self._peer.ask("plug", self.port)
        self._on.callback(self._peer.ask, "unplug", self.port)

    def forget(self):
        self._peer.ask("set", "power", NO_SETPOINT, "Int32")
