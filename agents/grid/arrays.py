"""Names for the array types that gridloop passes around."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray
Complexes: TypeAlias = np.ndarray
Ints: TypeAlias = np.ndarray
Bools: TypeAlias = np.ndarray

Signals: TypeAlias = Mapping[str, np.ndarray]
"""Arrays keyed by element and quantity, such as "bus.vm_pu", in the order of the element's table."""

Array: TypeAlias = Any
"""A NumPy array or a torch tensor, in equations that both running and training use."""
