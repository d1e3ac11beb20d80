"""The settings of both ends of a link, for every driver, as the contract suite uses them."""

from devices import serial_pair, settings
from ports import free_port

from hil.driver import Nameplate
from hil.points import mirrored

OUT, IN = "sgen.1.q_mvar", "sgen.1.p_mw"
PLATE = Nameplate(max_w=10_000, max_var=5_000)
CLIENTS = [
    "tcp client",
    "rtu client",
    "sunspec client",
    "mqtt",
    "udp",
    "own",
    "ocpp",
    "iec104 client",
    "dnp3 client",
    "opcua client",
]
SERVERS = ["tcp server", "rtu server", "sunspec served", "iec104 server", "dnp3 server", "opcua server"]
STREAMS = ["c37118"]
"""Servers that only send."""
NUMBERED = ["iec104", "dnp3"]
"""The protocols whose cases are "PROTOCOL client" and "PROTOCOL server", and whose points take an `address`."""
WITH_POINTS = [case for case in CLIENTS + SERVERS if "sunspec" not in case and case != "ocpp"]
OWN = """
from pathlib import Path

from hil.driver import DeviceError, Driver, LinkLost


class Files(Driver):
    def path(self, point):
        return Path(self.settings.params["folder"], point.address)

    def read(self):
        if Path(self.settings.params["folder"], "unplugged").exists():
            raise LinkLost("it is unplugged")
        try:
            return {point: float(self.path(point).read_text()) for point in self.incoming if self.path(point).exists()}
        except ValueError as error:
            raise DeviceError("a file holds no number") from error

    def write(self, values):
        for point, raw in values.items():
            self.path(point).with_suffix(".new").write_text(str(raw))
            self.path(point).with_suffix(".new").replace(self.path(point))
"""


def loopback():
    return f"127.0.0.1:{free_port()}"


def both_ends(case, request, points, **keys):
    """Each of `points` gets only the keys that its protocol requires. SunSpec takes the quantities of sgen.1."""

    def placed(place):
        return [{**point, **place(number)} for number, point in enumerate(points)]

    if case.startswith(("tcp", "rtu")):
        keys["points"] = placed(lambda number: {"register": 10 * number})
    if case.startswith("rtu"):
        near, far, _ = serial_pair(request.getfixturevalue("processes"))
        ours = settings(serial=near, role=case.split()[1], **keys)
        other = {"serial": far, "role": "client" if ours.serves else "server", "rewrite": ours.serves}
        return ours, ours.model_copy(update={**other, "points": list(map(mirrored, ours.points))})
    if case == "own":
        folder, source = request.getfixturevalue("tmp_path"), request.getfixturevalue("write")(OWN, "files.py")
        keys |= {"params": {"folder": str(folder)}, "points": placed(lambda number: {"address": f"point{number}"})}
        ours = settings(f"{source}:Files", **keys)
        return ours, ours.model_copy(update={"points": list(map(mirrored, ours.points))})
    if case.startswith("sunspec"):
        role, end = ("command", "listen") if case in SERVERS else ("measure", "connect")
        sent = [point for point in points if "send" in point]
        keys |= {end: loopback(), role: ["p_mw"] if len(sent) < len(points) else [], "points": sent}
        ours = settings("sunspec", element="sgen.1", send="q_mvar", **keys)
    elif case == "mqtt":
        topic = f"lab/{request.getfixturevalue('tmp_path').name}"
        keys["points"] = placed(lambda number: {"topic": f"{topic}/{number}"})
        ours = settings("mqtt", broker=request.getfixturevalue("broker").address, **keys)
    elif (protocol := case.split()[0]) in NUMBERED:
        keys["points"] = placed(lambda number: {"address": number + 1})
        ours = settings(protocol, **{"listen" if case in SERVERS else "connect": loopback()}, **keys)
    elif case in STREAMS:
        keys.pop("period", None)
        ours = settings(case, listen=loopback(), points=points, **keys)
    elif case.startswith("opcua"):
        keys["points"] = points if case in SERVERS else placed(lambda number: {"node": f"ns=3;i={number + 1}"})
        ours = settings("opcua", **{"listen" if case in SERVERS else "connect": loopback()}, **keys)
    elif case == "ocpp":
        ours = settings("ocpp", listen=loopback(), station="CP1", points=points, **keys)
    elif case == "udp":
        ours = settings("udp", listen=loopback(), connect=loopback(), points=points, **keys)
    else:
        ours = settings(**{"listen" if case in SERVERS else "connect": loopback()}, **keys)
    return ours, ours.counterpart()
