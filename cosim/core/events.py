"""A row of the `events` table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunEvent:
    time_ms: int
    source: str
    kind: str
    target: str | None = None
    index: int | None = None
    detail: str = ""
