"""The registry of built-in controllers, and the loading of a user's class or function by name."""

import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any, TypeVar

from agents.config.importing import import_current
from agents.config.user_modules import source_checksum, source_files
from agents.interface.controller import Controller, ControllerError

BUILT_IN = {
    "none": "agents.baselines.passive:NoControl",
    "local": "agents.baselines.passive:Local",
    "balance": "agents.baselines.balance:Balance",
    "consensus": "agents.baselines.consensus:Consensus",
    "opf": "agents.optimal.opf:Opf",
    "admm": "agents.admm.controller:Admm",
    "mpc": "agents.optimal.mpc:Mpc",
    "tracking": "agents.tracking.controller:Tracking",
    "oracle": "agents.optimal.oracle:Oracle",
    "neural_mpc": "agents.learning.objectnet.neural_mpc:NeuralMpc",
    "objectnet": "agents.objectnet.agent:ObjectNetAgent",
    "policy": "agents.policy.controller:Policy",
    "experience": "agents.experience.agent:Experience",
    "reconfigure": "agents.reconfigure.controller:Reconfigure",
    "avr": "agents.baselines.passive:Local",
    "pss": "agents.generators.pss:Pss",
    "dhp": "agents.generators.dhp:Dhp",
    "ctrnn": "agents.generators.ctrnn:Ctrnn",
}
FOR_MACHINES = ("avr", "pss", "dhp", "ctrnn")
"""The kinds that control the machines of a dynamic grid."""
SWITCHING_KINDS = ("reconfigure",)
"""The kinds that can command switches."""

T = TypeVar("T")


class NotInstalled(ValueError):
    """The file or the module of a class is not on this machine."""


def controller_class(kind: str) -> type[Controller]:
    """The class of a built-in kind, `file.py:Class` or `module:Class`. Never pass a kind that came over the network."""
    try:
        return load_class(BUILT_IN.get(kind, kind), Controller)  # type: ignore[type-abstract]
    except ValueError as error:
        raise ControllerError(str(error)) from error


def _module_of(reference: str) -> tuple[ModuleType, str, str]:
    where, _, name = reference.rpartition(":")
    if not where:
        raise ValueError(f"{reference!r:.60} names nothing to import; write file.py:NAME or module:NAME")
    if where.endswith(".py") and not Path(where).is_file():
        raise NotInstalled(f"there is no file {where}; paths are relative to the file that names them")
    try:
        return import_current(reference), where, name
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}.")
        raise (NotInstalled if absent else ValueError)(
            f"importing {where} failed: {format_exception(error)}"
        ) from error


def load_function(reference: str) -> Callable[..., Any]:
    """Import `file.py:function` or `module:function`. Raises ValueError with the cause."""
    module, where, name = _module_of(reference)
    if not callable(found := getattr(module, name, None)):
        raise ValueError(f"{where} has no function named {name}")
    return found


def load_class(reference: str, base: type[T]) -> type[T]:
    """Import `file.py:Class` or `module:Class`. Raises ValueError with the cause."""
    module, where, name = _module_of(reference)
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        classes = [k for k, v in vars(module).items() if isinstance(v, type) and base in v.__mro__[1:]]
        have = f"it has {', '.join(classes)}" if classes else f"derive it from {base.__name__}"
        raise ValueError(f"{where} has no {base.__name__} class named {name}; {have}")
    return found


def format_exception(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own code that it passed."""
    place = "" if isinstance(error, SyntaxError) else place_in(traceback.extract_tb(error.__traceback__))
    try:
        return f"{type(error).__name__}: {error}{place}"
    except Exception:  # Its own `__str__` has failed.
        return f"{type(error).__name__}{place}"


def place_in(frames: traceback.StackSummary) -> str:
    """The last file and line of a stack that is in the user's own code, in brackets after a space."""
    package = Path(__file__).parents[1]
    own_paths = (str(package), str(package.with_name("cosim")), "<")
    libraries = (sys.prefix, sys.base_prefix) if sys.prefix != "/" else ()
    user_frames = [frame for frame in frames if not frame.filename.startswith(own_paths + libraries)] or frames
    return f" ({user_frames[-1].filename}:{user_frames[-1].lineno})" if user_frames else ""


def wire_name(kind: str) -> str:
    """A kind without its folder, which differs from one machine to the next."""
    where, _, name = kind.rpartition(":")
    return f"{PureWindowsPath(where).name}:{name}" if where.endswith(".py") else kind


def fingerprint(reference: str) -> str:
    """A hash of the file that defines a class or function of the user's. Empty if this machine does not have it."""
    try:
        path = sys.modules[load_function(reference).__module__].__file__
        return source_checksum(Path(path)) if path else ""
    except (ValueError, OSError, AttributeError, KeyError):
        return ""


def module_checksums(kind: str, names: Iterable[str] = ()) -> dict[str, str]:
    """The checksum of each of the user's files that a controller needs, as `source_files` finds them here."""
    files = {} if kind in BUILT_IN else source_files(kind, names)
    return {name: source_checksum(path) for name, path in files.items()}
