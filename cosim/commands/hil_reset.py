import time
from argparse import Namespace

from cosim.errors import InputError
from cosim.hardware import RESET_FILE

WAIT_S = 5.0


def main(options: Namespace) -> int:
    folder, deadline_s = options.folder, time.monotonic() + WAIT_S
    if (folder / "scenario.yaml").exists() and not (folder / "summary.json").exists():
        (request := folder / RESET_FILE).touch()
        while request.exists() and time.monotonic() < deadline_s:
            time.sleep(0.05)
        if not request.exists():
            print("The run has taken the reset. A device whose cause is still there stays tripped.")
            return 0
        request.unlink(missing_ok=True)
    raise InputError(f"{folder}: no run is under way there; name the folder that `gridloop hil run` printed")
