"""Model 124's `ChaGriSet`, which lets a battery charge from the grid. A run allows that, and then restores it."""

import hashlib

import platformdirs

from hil.driver import DeviceError
from hil.drivers.sunspec.models import ModelBlock
from hil.drivers.sunspec.remote import RemoteDevice
from hil.drivers.sunspec.settings import SunSpecSettings

FIELD = "ChaGriSet"


class GridCharging:
    """Allows charging from the grid. A file records that, so that another process can undo it if the run is killed."""

    def __init__(self, remote: RemoteDevice, block: ModelBlock, settings: SunSpecSettings) -> None:
        self._remote, self._block, self._symbols = remote, block, block.fields[FIELD].symbols
        device = "\n".join([*settings.holds, str(settings.unit), remote.identity("SN")])
        name = hashlib.sha256(device.encode()).hexdigest()[:24]
        self._record = platformdirs.user_state_path("gridloop") / "grid-charging" / name

    def allow(self) -> None:
        if self._block.get(FIELD) != self._symbols["PV"]:
            return
        try:
            self._record.parent.mkdir(parents=True, exist_ok=True)
            self._record.touch()
        except OSError as error:
            raise DeviceError(
                f"cannot record in {self._record.parent} that {FIELD} must be restored: {error.strerror}; "
                "make that folder writable, or allow charging from the grid in the device"
            ) from error
        self._remote.store(self._block, {FIELD: self._symbols["GRID"]})

    def original(self) -> dict[str, float]:
        """What must be written to undo `allow`."""
        return {FIELD: self._symbols["PV"]} if self._record.exists() else {}

    def forget(self) -> None:
        """To be called once the device has shown the original value."""
        self._record.unlink(missing_ok=True)
