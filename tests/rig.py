"""A device for each driver, all in one armed run. None shares code with gridloop, and each keeps what it has held."""

import gc
import json
import multiprocessing
import os
import socket
import struct
import sys
from contextlib import ExitStack, closing, suppress

import psutil
from devices import Slave, ask, reading, writing
from lab import until
from paho.mqtt.client import CallbackAPIVersion, Client
from rig_c37118 import Concentrator
from rig_device import LIVE_W, POINT, POLL_S, RATED_W, SAFE_W, TIMEOUT_S, Device, TcpDevice
from rig_dnp3 import Dnp3ControlCentre, Dnp3Unit
from rig_iec104 import ControlCentre, RemoteTerminalUnit
from rig_ocpp import Charger
from sunspec2.file.client import FileClientDevice
from sunspec2.modbus.client import SunSpecModbusClientDeviceTCP

from cosim.cli import main
from hil.runtime import bench

PRELOADED = [
    *("cosim.cli.hil_view", "cosim.simulation.recovery", "cosim.report.page", "pandapower", "pyarrow.dataset"),
    *(f"hil.drivers.{name}" for name in ("dnp3.server", "iec104.outstation", "ocpp.driver", "opcua.server")),
    *("hil.drivers.sunspec.client", "asyncua.server.standard_address_space.standard_address_space"),
]
CONTROLLER = """
import os
from agents import Controller, Decision

class Obedient(Controller):
    '''It runs the code that appears in a file beside it.'''
    forecasts = ()

    def step(self, *_):
        if os.path.exists(path := __file__ + '.next'):
            exec(open(path).read())
        return Decision()
"""
DRIVER = """
import socket
from hil.driver import Driver, LinkLost

class Lines(Driver):
    link = None

    def open(self):
        self.link = socket.create_connection(('127.0.0.1', self.settings.params['port']), 1)

    def write(self, values):
        self.link.sendall(b'%d' % round(*values.values()))
        if self.link.recv(10) != b'ok':
            raise LinkLost('it has hung up')

    def close(self):
        if self.link:
            self.link.close()
"""


class ModbusDevice(Device):
    def __init__(self):
        super().__init__()
        self.slave = Slave(self.port)
        self.slave.mangle = self._answering
        self.entry = {"protocol": "modbus", "connect": self.address, "period": "100ms"}
        self.entry["points"] = [POINT | {"register": 0, "release": RATED_W / 1e6}]
        self.forget()

    def connect(self):
        self._on.enter_context(self.slave)

    def forget(self):
        self.slave.put(0, b"\0\0")
        super().forget()

    def setpoint(self):
        return int.from_bytes(self.slave.get(0))

    def _answering(self, frame):
        if frame[7] > 4:
            self.hold(self.setpoint())
        return [frame]


class Inverter(ModbusDevice):
    """Its registers are made and read by pysunspec2."""

    def __init__(self, folder, ratings, model, enable, timer):
        self._model, self._names = model, (enable, "WMaxLimPct", timer)
        controls = {"ID": model, enable: 0, timer: 0, "WMaxLimPct": 100, "WMaxLimPct_SF": 0}
        (path := folder / f"{model}.json").write_text(json.dumps({"models": [{"ID": 1}, *ratings, controls]}))
        self._map = FileClientDevice(str(path))
        self._map.scan()
        self._at_power_up = bytes(self._map.get_mb())
        super().__init__()
        self.entry |= {"protocol": "sunspec", "element": "sgen.0", "send": "p_mw", "measure": [], "points": [POINT]}

    def forget(self):
        self.slave.put(40_000, b"SunS" + self._at_power_up + b"\xff\xff\0\0")
        self.hold(None)

    def setpoint(self):
        self._map.set_mb(self.slave.get(40_002, len(self._at_power_up) // 2))
        enabled, percent, timer = (getattr(self._map.models[self._model][0], name).cvalue for name in self._names)
        watts = RATED_W * percent // 100
        return (
            None if not enabled else "safe, but only until its timer runs out" if timer and watts == SAFE_W else watts
        )


class Plc(Device):
    """It fetches its set-point from gridloop's server, and keeps the last one if the server is gone."""

    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "modbus", "listen": self.address, "points": [POINT | {"register": 0}]}

    def connect(self):
        self._repeat(self._poll)

    def _poll(self, stop):
        with socket.create_connection(("127.0.0.1", self.port), 5) as link:
            while not stop.wait(POLL_S):
                self._exchange(link)

    def _exchange(self, link):
        self.hold(struct.unpack(">BBh", ask(link, reading(0, 1)))[2])


class EmergencyStop(Plc):
    def __init__(self):
        super().__init__()
        self.entry["points"], self.silent = [{"command": "estop", "register": 0}], False

    def _exchange(self, link):
        if not self.silent:
            ask(link, writing(0, b"\0\0"))


class SunSpecController(Plc):
    def __init__(self):
        super().__init__()
        self.entry |= {"protocol": "sunspec", "element": "sgen.0", "send": "p_mw", "command": [], "models": 100}
        self.entry["points"] = [POINT]

    def _poll(self, stop):
        client = SunSpecModbusClientDeviceTCP(ipport=self.port, timeout=5)
        client.connect()
        try:
            client.scan(connect=False)
            while not stop.wait(POLL_S):
                (model := client.models[103][0]).read()
                self.hold(model.W.cvalue)
        finally:
            client.disconnect()


class MqttDevice(Device):
    def __init__(self, broker):
        super().__init__()
        self._broker, self._topic = broker, f"rig/{self.port}"
        self.entry = {"protocol": "mqtt", "broker": broker.address, "status_topic": f"{self._topic}/status"}
        self.entry["points"] = [POINT | {"topic": self._topic}]

    def connect(self):
        client = Client(CallbackAPIVersion.VERSION2)
        client.will_set(self.entry["status_topic"], "offline", 1, retain=True)
        client.on_message = lambda _, __, message: self.hold(round(float(message.payload)) if message.payload else None)
        client.connect("127.0.0.1", self._broker.port)
        client.subscribe(self._topic)
        client.publish(self.entry["status_topic"], "online", retain=True)
        # With no goodbye, so that the broker publishes the last will.
        self._on.enter_context(closing(client.socket()))
        self._repeat(lambda stop: [client.loop(POLL_S) for _ in iter(stop.is_set, True)])


class UdpDevice(Device):
    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "udp", "connect": self.address, "points": [POINT]}

    def connect(self):
        end = self._on.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        end.bind(("127.0.0.1", self.port))
        end.settimeout(POLL_S)
        self._repeat(lambda stop: [self._receive(end) for _ in iter(stop.is_set, True)])

    def _receive(self, end):
        self.hold(round(*struct.unpack("<d", end.recv(8))))


class OwnDevice(TcpDevice):
    PASSWORD = "not-for-other-users"

    def __init__(self, folder):
        super().__init__()
        (path := folder / "lines.py").write_text(DRIVER)
        params = {"port": self.port, "password": self.PASSWORD}
        self.entry = {"protocol": f"{path}:Lines", "params": params, "points": [POINT]}

    def _serve(self, link, stop):
        with link:
            link.settimeout(POLL_S)
            while not stop.is_set():
                with suppress(TimeoutError):
                    if not (number := link.recv(20)):
                        return
                    self.hold(int(number))
                    link.sendall(b"ok")


def _command(arguments, log):
    """As a shell starts it: in a process group of its own."""
    os.setpgid(0, 0)
    gc.freeze()  # As the command does after its imports.
    bench.CONNECT_S = 30.0  # The start waits for all devices, also on a loaded machine.
    for output in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), output)
    sys.exit(main(arguments))


class Rig(ExitStack):
    def __init__(self, folder, grid, broker):
        super().__init__()
        self.folder, self.out, self.scenario, self._grid = folder, folder / "run", folder / "rig.yaml", grid
        old = [{"ID": 120, "WRtg": RATED_W, "WRtg_SF": 0}, {"ID": 121, "WMax": RATED_W, "WMax_SF": 0}]
        new = [{"ID": 702, "WMaxRtg": RATED_W, "W_SF": 0}]
        self.devices = {
            "modbus-client": ModbusDevice(),
            "modbus-server": Plc(),
            "sunspec-100": Inverter(folder, old, 123, "WMaxLim_Ena", "WMaxLimPct_RvrtTms"),
            "sunspec-700": Inverter(folder, new, 704, "WMaxLimPctEna", "WMaxLimPctRvrtTms"),
            "sunspec-served": SunSpecController(),
            "mqtt": MqttDevice(broker),
            "udp": UdpDevice(),
            "own": OwnDevice(folder),
            "ocpp": Charger(),
            "iec104-outstation": ControlCentre(),
            "iec104-master": RemoteTerminalUnit(),
            "dnp3-outstation": Dnp3ControlCentre(),
            "dnp3-master": Dnp3Unit(),
            "c37118": Concentrator(),
        }
        self.estop = EmergencyStop()
        for device in (*self.devices.values(), self.estop):
            device.connect()
            self.callback(device.disconnect)

    def add(self, name, device):
        self.devices[name] = device
        device.connect()
        self.callback(device.disconnect)

    def start(self, *options, duration="10min", step="100ms"):
        (controller := self.folder / "obedient.py").write_text(CONTROLLER)
        devices = self.devices | {"estop": self.estop}
        hardware = [{"name": name, "timeout": f"{TIMEOUT_S}s", **device.entry} for name, device in devices.items()]
        keys = {"grid": str(self._grid), "controller": f"{controller}:Obedient", "hardware": hardware}
        self.scenario.write_text(json.dumps(keys | {"time": {"step": step, "duration": duration}}))
        # Forked from a process that has the libraries loaded, which saves seconds on each run.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        arguments = ["hil", "run", str(self.scenario), "--out", str(self.out), *options]
        self.run = context.Process(target=_command, args=(arguments, self.folder / "terminal.log"))
        self.run.start()
        self.callback(self._clear_up)

    def drive(self, **span):
        """Starts an armed run, and returns when every device has held a live set-point."""
        self.start("--arm", **span)
        self.wait(lambda: all(LIVE_W in device.history for device in self.devices.values()), "live set-points")
        (self.watchdog,) = (
            each for each in psutil.Process(self.run.pid).children() if "hil.runtime.watchdog" in each.cmdline()
        )
        self.callback(lambda: self.watchdog.kill() if is_alive(self.watchdog) else None)

    def in_controller(self, code):
        (new := self.folder / "new").write_text(code)
        new.replace(self.folder / "obedient.py.next")

    @property
    def held(self):
        return {name: device.held for name, device in self.devices.items()}

    @property
    def terminal(self):
        return (self.folder / "terminal.log").read_text()

    def all_at(self, watts):
        return dict.fromkeys(self.devices, watts)

    def wait(self, condition, what):
        try:
            until(condition, 60, what)
        except AssertionError as error:
            raise AssertionError(f"{error}; the devices hold {self.held}\n{self.terminal}") from None

    def wait_for_the_end(self):
        self.wait(lambda: not self.run.is_alive() and not is_alive(self.watchdog), "the end of run and watchdog")

    def _clear_up(self):
        self.run.kill()
        self.run.join(10)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
