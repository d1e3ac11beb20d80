from hil.points import DeviceSettings


class ModbusSettings(DeviceSettings):
    pass
