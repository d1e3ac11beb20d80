"""DNP3 masters and outstations of opendnp3, the C++ stack, which shares no code with gridloop or dnp3py."""

import queue
from contextlib import ExitStack

import opendnp3 as dnp
from rig_device import POINT, SAFE_W, Device

MASTER, OUTSTATION = 1, 10
RETRY = dnp.ChannelRetry(dnp.TimeDuration.Milliseconds(50), dnp.TimeDuration.Milliseconds(50))
QUIET = dnp.LogLevels(0)


class _Values(dnp.ISOEHandler):
    def __init__(self, take):
        super().__init__()
        self._take = take

    def BeginFragment(self, info):
        pass

    def EndFragment(self, info):
        pass

    def Process(self, info, values):
        for each in values:
            self._take(info.gv.name, each.index, each.value.value, each.value.flags.value, each.value.time.value)


class Master(ExitStack):
    """It does its own start-up: an integrity poll, after which it enables unsolicited responses.

    `got` has (variation, index, value, flags, time in ms) of each object.
    """

    def __init__(self, port, tls=None, take=None):
        super().__init__()
        self.got, manager = [], dnp.DNP3Manager(1)
        self.callback(manager.Shutdown)
        self._values, self._application = _Values(take or (lambda *row: self.got.append(row))), dnp.IMasterApplication()
        route = "master", QUIET, RETRY, [dnp.IPEndpoint("127.0.0.1", port)], "127.0.0.1"
        channel = manager.AddTLSClient(*route, tls, None) if tls else manager.AddTCPClient(*route, None)
        config = dnp.MasterStackConfig()
        config.link.LocalAddr, config.link.RemoteAddr = MASTER, OUTSTATION
        config.master.responseTimeout = dnp.TimeDuration.Seconds(20)
        self.stack = channel.AddMaster("master", self._values, self._application, config)
        self.stack.Enable()

    def scan(self, *headers):
        self.stack.Scan(headers, self._values)

    def operate(self, command, index, select=True):
        """The name of the command's status."""
        results = queue.SimpleQueue()
        send = self.stack.SelectAndOperate if select else self.stack.DirectOperate
        send(command, index, lambda result: results.put([each.status.name for each in result.to_list()]))
        return results.get(timeout=30)[0]

    def last(self, variations, index):
        """The value and the flags of the latest object whose variation's name begins with one of `variations`."""
        return next((row[2:4] for row in self.got[::-1] if row[0].startswith(variations) and row[1] == index), None)


class _Controls(dnp.ICommandHandler):
    def __init__(self, owner):
        super().__init__()
        self._owner = owner

    def Begin(self):
        pass

    def End(self):
        pass

    def Select(self, command, index):
        return dnp.CommandStatus.LOCAL if index in self._owner.locked else dnp.CommandStatus.SUCCESS

    def Operate(self, command, index, updates, how):
        if isinstance(command, dnp.ControlRelayOutputBlock):
            value = f"{command.opType.name} {command.tcc.name}"
            status = dnp.BinaryOutputStatus(value in ("LATCH_ON NUL", "PULSE_ON CLOSE"))
        else:
            value, status = command.value, dnp.AnalogOutputStatus(command.value)
        self._owner.take(how.name, index, value)
        updates.Update(status, index)
        return dnp.CommandStatus.SUCCESS


class Outstation(ExitStack):
    """It has `size` points of each type, whose default variations are whole numbers. `operated` has its commands."""

    def __init__(self, port, size=4, tls=None, take=None):
        super().__init__()
        self.operated, self.locked, manager = [], set(), dnp.DNP3Manager(1)
        self.take = take or (lambda *row: self.operated.append(row))
        self.callback(manager.Shutdown)
        self._controls, self._application = _Controls(self), dnp.IOutstationApplication()
        route = "outstation", QUIET, dnp.ServerAcceptMode.CloseExisting, dnp.IPEndpoint("127.0.0.1", port)
        channel = manager.AddTLSServer(*route, tls, None) if tls else manager.AddTCPServer(*route, None)
        config = dnp.OutstationStackConfig(dnp.DatabaseConfig(size))
        config.link.LocalAddr, config.link.RemoteAddr = OUTSTATION, MASTER
        config.outstation.eventBufferConfig = dnp.EventBufferConfig.AllTypes(1000)
        config.outstation.params.allowUnsolicited = True
        self.stack = channel.AddOutstation("outstation", self._controls, self._application, config)
        self.stack.Enable()

    def put(self, *values):
        """Each of `values` is a measurement and its index."""
        builder = dnp.UpdateBuilder()
        for value, index in values:
            builder.Update(value, index)
        self.stack.Apply(builder.Build())


class Dnp3ControlCentre(Device):
    """It gets its set-point as an analog input of gridloop's outstation."""

    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "dnp3", "listen": self.address, "points": [POINT | {"release": SAFE_W / 1e6}]}

    def connect(self):
        self._on.enter_context(Master(self.port, take=lambda _, __, watts, *more: self.hold(round(watts))))


class Dnp3Unit(Device):
    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "dnp3", "connect": self.address, "period": "200ms"}
        self.entry["points"] = [POINT | {"address": 0, "release": SAFE_W / 1e6}]

    def connect(self):
        self._on.enter_context(Outstation(self.port, take=lambda _, __, watts: self.hold(round(watts))))
