"""What a worker is asked, and what it answers."""

import msgspec


class Job(msgspec.Struct, frozen=True):
    scenario: str
    """As JSON, with the paths of the user's machine."""
    seed: int
    luggage: str
    """Names its set of files."""
    paths: list[str]
    folder: str
    """The study's own, which is the run's working folder."""
    metrics: list[str]
    tables: bool
    time_limit_s: float
    edition: dict[str, str]


class Done(msgspec.Struct, frozen=True):
    files: dict[str, bytes] = {}
    """The run's folder."""
    error: str = ""
    """Why there is no such folder."""
    stop: bool = False
    """Whether that is the worker's fault and not the run's, so that the study cannot go on."""
    needs_luggage: bool = False
