from hil.points import DeviceSettings


class SunSpecSettings(DeviceSettings):
    pass
