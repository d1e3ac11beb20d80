"""Orders from a second terminal to a run under way. Each is a file in the run's folder, and so is its answer."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from cosim.core.atomic import write_whole
from cosim.core.errors import InputError

RESET, ESTOP, STOP = ORDERS = "reset", "estop", "stop"
"""In the order in which a run takes them, so that a reset never undoes a stop that came with it."""
TAKE_S, ANSWER_S = 5.0, 60.0
POLL_S = 0.05


class OrderReply(msgspec.Struct):
    """The outcome of an order or a recovery command, with its `text` for the user."""

    done: bool
    """Whether the order has had all its effect."""
    text: str


def give(folder: Path, order: str) -> OrderReply:
    """Gives an order to the run in `folder`, and waits for its reply. Raises InputError if no run takes it."""
    if not (folder / "scenario.yaml").exists() or (folder / "summary.json").exists():
        raise InputError(f"{folder}: no run is under way there; name the folder that `gridloop hil run` printed")
    request, reply, began_s = folder / order, _reply(folder, order), time.monotonic()
    reply.unlink(missing_ok=True)
    request.touch()
    while not reply.exists() and time.monotonic() - began_s < (TAKE_S if request.exists() else ANSWER_S):
        time.sleep(POLL_S)
    with suppress(FileNotFoundError):
        answer = msgspec.json.decode(reply.read_bytes(), type=OrderReply)
        reply.unlink()
        return answer
    if not request.exists():
        return OrderReply(
            False, f"The run has taken the order, but has not answered in {ANSWER_S:g} s. Check the devices."
        )
    if order == RESET:
        request.unlink(missing_ok=True)
    # An order to stop stays, for a run that is only slow.
    raise InputError(
        f"{folder}: no run has taken the order within {TAKE_S:g} s. If the run hangs, end it with kill -9, and its "
        f"watchdog writes the safe values. If it is gone, use: gridloop hil safe {folder / 'scenario.yaml'} --arm"
    )


def take(folder: Path, order: str) -> bool:
    """The run's side: whether this order has been given since the last call."""
    try:
        (folder / order).unlink()
    except OSError:
        return False
    return True


def answer(folder: Path, order: str, done: bool, text: str) -> None:
    """The run's side: writes the reply to an order."""
    with suppress(OSError):  # A full disk must not keep the run from the next order.
        write_whole(_reply(folder, order), msgspec.json.encode(OrderReply(done, text)))


def _reply(folder: Path, order: str) -> Path:
    return folder / f"{order}.answer"
