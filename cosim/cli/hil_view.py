"""What a run in real time shows in the terminal. It is drawn from a thread, and only reads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.text import Text

from cosim.cli.hil_screen import HEADER, agent_section, device_section, fitted
from cosim.cli.terminal import PLAIN_PROGRESS_S, console
from cosim.core.clock import to_datetime
from cosim.hardware.realtime import RealTime
from hil.runtime.journal import Notice

REDRAW_S = 0.5
LAST_EVENTS = 5
err = console(stderr=True)


@contextmanager
def viewing(real_time: RealTime) -> Iterator[None]:
    """Shows the run's state on standard error: a live screen on a terminal, and log lines elsewhere."""
    err.print(f"Running into {real_time.run.folder}; Ctrl-C ends it safely.")
    ended = threading.Event()
    thread = threading.Thread(
        target=_draw if err.is_terminal else _log, args=(real_time, ended), daemon=True, name="view"
    )
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(2.0)


def _draw(real_time: RealTime, ended: threading.Event) -> None:
    with Live(console=err, auto_refresh=False) as live:
        while not ended.wait(REDRAW_S):
            live.update(_screen(real_time), refresh=True)
        live.update(_screen(real_time), refresh=True)


def _log(real_time: RealTime, ended: threading.Event) -> None:
    shown_s, due_s, last = 0.0, 0.0, False
    while not last:
        last = ended.wait(REDRAW_S)
        for wall_s, notice in real_time.bench.journal.recent.copy():
            if wall_s > shown_s:
                shown_s = wall_s
                err.print(_event(wall_s, notice))
        if time.monotonic() > due_s:
            due_s = time.monotonic() + PLAIN_PROGRESS_S
            err.print(_status(real_time))


def _status(real_time: RealTime) -> str:
    run = real_time.run
    clock, late = run.resolved.clock, real_time.pacer.late_ms.summary()
    total = "" if clock.endless else f" of {clock.steps:,}"
    agents = f"  agents' missed deadlines: {real_time.deadlines.missed}" if real_time.deadlines else ""
    return (
        f"{to_datetime(run.time_ms, clock.zone):%Y-%m-%d %H:%M:%S}  step {run.step + 1:,}{total}, "
        f"each {1000 * real_time.pacer.step_s:g} ms  late: p99 {late['p99'] or 0:g} ms, max {late['max'] or 0:g} ms  "
        f"missed: {real_time.pacer.missed}{agents}"
    )


def _event(wall_s: float, notice: Notice) -> str:
    message = ": ".join(filter(None, [notice.device, notice.kind, notice.detail]))
    return f"{time.strftime('%H:%M:%S', time.localtime(wall_s))}  {' '.join(message.split())}"


def _screen(real_time: RealTime) -> Group:
    """Each line is cut at the terminal's width, and the last line of the terminal stays free."""
    bench, agents = real_time.bench, real_time.deadlines
    armed = Text("ARMED", "bold red") if bench.armed else Text("not armed: nothing is written", "cyan")
    top = [*Text(_status(real_time)).wrap(err, err.width), armed, *([HEADER.copy()] if bench.devices else [])]
    bottom = (
        list(Text(f"To reset: gridloop hil reset {real_time.run.folder}", "bold red").wrap(err, err.width))
        if bench.tripped
        else []
    )
    events = list(bench.journal.recent.copy())[-max(min(LAST_EVENTS, err.height // 8), 1) :]
    bottom += [Text(_event(*each), "dim") for each in events]
    sections = [device_section(device) for device in bench.devices]
    if agents is not None:
        sections += [agent_section(number, misses, agents.period) for number, misses in agents.misses.items()]
    lines = [*top, *fitted(sections, err, err.height - 1 - len(top) - len(bottom)), *bottom]
    for line in lines:
        line.truncate(err.width, overflow="ellipsis")
    return Group(*lines)
