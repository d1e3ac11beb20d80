"""Starts the engine's process for a script, and waits for it with a deadline."""

import subprocess
import sys

import msgspec

from cosim.grids.errors import GridFileError
from cosim.grids.opendss.circuit import CompiledCircuit, Failure
from cosim.grids.opendss.script import Script

DEADLINE_S = 120.0


def compile_script(script: Script) -> CompiledCircuit:
    """The script's circuit. Raises GridFileError with OpenDSS's message, and the line that caused it."""
    command = [sys.executable, "-P", "-B", "-m", "cosim.grids.opendss.engine"]
    try:
        done = subprocess.run(
            command, input=msgspec.msgpack.encode(script.commands), capture_output=True, timeout=DEADLINE_S, check=True
        )
        answer = msgspec.msgpack.decode(done.stdout, type=CompiledCircuit | Failure)
    except subprocess.TimeoutExpired:
        remedy = "remove its `Solve` commands, or lower `MaxIterations`"
        raise GridFileError(f"OpenDSS has not read it within {DEADLINE_S:g} s; {remedy}") from None
    except subprocess.CalledProcessError as error:
        cause = (error.stderr.decode(errors="replace").strip().splitlines() or [f"status {error.returncode}"])[-1]
        raise GridFileError(f"OpenDSS has stopped on it ({cause[:160]}); correct it until OpenDSS solves it") from None
    except msgspec.DecodeError:
        raise GridFileError("OpenDSS has printed an error; correct it until OpenDSS solves it") from None
    if isinstance(answer, Failure):
        place = f"{script.places[answer.command]}: OpenDSS says: " if answer.command >= 0 else ""
        raise GridFileError(place + " ".join(answer.message.split())[:300])
    return answer
