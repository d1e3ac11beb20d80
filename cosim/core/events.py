"""A row of the `events` table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunEvent:
    """Something that happened in a run. `target` and `index` name the table and the element, if there is one."""

    time_ms: int
    source: str
    kind: str
    target: str | None = None
    index: int | None = None
    detail: str = ""
