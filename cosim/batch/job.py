"""What a worker is asked, and what it answers."""

import platform
from collections.abc import Iterable

import msgspec

from cosim.batch.input_bundle import software_versions


class Job(msgspec.Struct, frozen=True):
    """One run of a study, as a worker gets it."""

    scenario: str
    """As JSON, with the paths of the user's machine."""
    seed: int
    bundle_id: str
    """A hash that identifies the job's input files, under which a worker caches them."""
    paths: list[str]
    folder: str
    """The folder of the study file, which is the run's working folder."""
    metrics: list[str]
    tables: bool
    time_limit_s: float
    software_versions: dict[str, str]
    """The versions of gridloop and its libraries on the user's machine."""
    task: str = ""
    """`module:function`, which takes the place of the one run. It is called with the resolved scenario, a scratch
    folder and `task_input`, and returns the files of the result."""
    task_input: bytes = b""

    def check_versions(self, names: Iterable[str]) -> "JobResult | None":
        """The answer that stops the study, if this machine has another version of one of these libraries."""
        here, wanted = software_versions(), self.software_versions
        differing = [
            f"{name} {here.get(name, 'missing')}, not {wanted[name]}"
            for name in sorted(names)
            if name in wanted and here.get(name) != wanted[name]
        ]
        error = f"the worker on {platform.node()} has {'; '.join(differing)}; install the same there"
        return JobResult(error=error, stop=True) if differing else None


class JobResult(msgspec.Struct, frozen=True):
    """A worker's answer to a job. With `needs_bundle`, the job must be sent again with its files."""

    files: dict[str, bytes] = {}
    """The run's folder. The study adds its `scenario.yaml`."""
    error: str = ""
    """Why there is no such folder."""
    stop: bool = False
    """Whether that is the worker's fault and not the run's, so that the study cannot go on."""
    needs_bundle: bool = False
