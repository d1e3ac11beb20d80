"""Arrays among a controller's `params`, each written as `{npy: FILE}`."""

from collections.abc import Callable
from typing import Any

import numpy as np

ARRAY = "npy"


def with_arrays(params: dict[str, Any], change: Callable[[str], Any]) -> dict[str, Any]:
    """A copy of the parameters in which each `{npy: FILE}`, at any depth, is replaced by `change(FILE)`."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            is_array = list(value) == [ARRAY] and isinstance(value[ARRAY], str)
            return change(value[ARRAY]) if is_array else with_arrays(value, change)
        return list(map(changed, value)) if isinstance(value, list) else value

    return {name: changed(value) for name, value in params.items()}


def read_array(path: str) -> np.ndarray:
    """The numbers in a .npy file. Nothing is unpickled. Raises ValueError."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}; check the path") from error
    except (ValueError, EOFError):
        array = None
    if array is None or array.dtype.kind not in "biufc":
        raise ValueError(f"{path} holds no array of numbers; write it with numpy.save")
    return np.array(array)
