"""The libraries that affect a result. A run's summary has their versions, and a study's run names depend on them."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version

REQUIRED = (
    # Arithmetic
    "numpy",
    "scipy",
    "pandas",
    "numba",
    "llvmlite",
    # Grids and power flow
    "pandapower",
    "simbench",
    "lightsim2grid",
    "networkx",
    # Controllers and their solvers
    "onnxruntime",
    "daqp",
    "clarabel",
    "highspy",
    "casadi",
    # The order of a step's stages
    "mosaik",
    "mosaik-api-v3",
    # Readers of grid files and time series, and time zones
    "nemreader",
    "openpyxl",
    "pvlib",
    "pyarrow",
    "python-dateutil",
    "pytz",
    "tzdata",
)
OPTIONAL = ("torch", "andes", "kvxopt", "sympy")
"""Only some installs have these, and only some runs use them. Each is imported by this name."""


@cache
def library_versions() -> dict[str, str]:
    """The version of each of these libraries that is installed."""
    return {name: found for name in (*REQUIRED, *OPTIONAL) if (found := _installed_version(name))}


def _installed_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
