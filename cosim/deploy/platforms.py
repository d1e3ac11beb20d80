"""A host's platform, which decides which wheels it can install."""

from dataclasses import dataclass
from functools import cached_property

from packaging.tags import Tag, compatible_tags, cpython_tags


@dataclass(frozen=True)
class Platform:
    """A Linux host's CPython version, processor architecture (`machine`) and glibc version."""

    python: str
    machine: str
    glibc: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine} with glibc {self.glibc}"

    @property
    def minor(self) -> tuple[int, ...]:
        """The Python version as (major, minor)."""
        return tuple(map(int, self.python.split(".")[:2]))

    @property
    def names(self) -> list[str]:
        """The manylinux platform tags that the host accepts, the newest first."""
        levels = [f"manylinux_2_{minor}" for minor in range(int(self.glibc.split(".")[1]), 4, -1)]
        return [f"{level}_{self.machine}" for level in (*levels, "manylinux2014", "manylinux2010", "manylinux1")]

    @cached_property
    def tags(self) -> frozenset[Tag]:
        """All wheel tags that the host accepts."""
        abi = "cp{}{}".format(*self.minor)
        return frozenset([*cpython_tags(self.minor, [abi], self.names), *compatible_tags(self.minor, abi, self.names)])

    @property
    def markers(self) -> dict[str, str]:
        """The host's values of the environment markers in requirements (PEP 508)."""
        return {
            "implementation_name": "cpython",
            "implementation_version": self.python,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": self.python,
            "python_version": "{}.{}".format(*self.minor),
            "sys_platform": "linux",
        }
