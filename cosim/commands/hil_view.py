"""What a run in real time shows in the terminal. It is drawn from a thread, and only reads."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from cosim.clock import to_datetime
from cosim.commands.terminal import PLAIN_PROGRESS_S, err
from cosim.hardware.realtime import RealTime
from hil.device import Device
from hil.journal import Notice

REDRAW_S = 0.5
LAST_EVENTS = 5


@contextmanager
def viewing(run: RealTime) -> Iterator[None]:
    err.print(f"Running into {run.folder}; Ctrl-C ends it safely.")
    ended = threading.Event()
    thread = threading.Thread(target=_draw if err.is_terminal else _log, args=(run, ended), daemon=True, name="view")
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(2.0)


def _draw(run: RealTime, ended: threading.Event) -> None:
    with Live(console=err, auto_refresh=False) as live:
        while not ended.wait(REDRAW_S):
            live.update(_screen(run), refresh=True)
        live.update(_screen(run), refresh=True)


def _log(run: RealTime, ended: threading.Event) -> None:
    shown_s, due_s, last = 0.0, 0.0, False
    while not last:
        last = ended.wait(REDRAW_S)
        for wall_s, notice in run.bench.journal.recent.copy():
            if wall_s > shown_s:
                shown_s = wall_s
                err.print(_event(wall_s, notice))
        if time.monotonic() > due_s:
            due_s = time.monotonic() + PLAIN_PROGRESS_S
            err.print(_status(run))


def _status(run: RealTime) -> str:
    clock, late = run.world.clock, run.pacer.late_ms.summary()
    return (
        f"{to_datetime(run.time_ms, clock.zone):%Y-%m-%d %H:%M:%S}  step {run.step + 1:,} of {clock.steps:,}, "
        f"each {1000 * run.pacer.step_s:g} ms  late: p99 {late['p99'] or 0:g} ms, max {late['max'] or 0:g} ms  "
        f"missed: {run.pacer.missed}"
    )


def _event(wall_s: float, notice: Notice) -> str:
    words = ": ".join(filter(None, [notice.device, notice.kind, notice.detail]))
    return f"{time.strftime('%H:%M:%S', time.localtime(wall_s))}  {' '.join(words.split())}"


def _screen(run: RealTime) -> Group:
    numbers = (Column(name, justify="right") for name in ("at the device", "age, s"))
    table = Table("device", "point", *numbers, "state", box=box.SIMPLE_HEAD, pad_edge=False)
    room = max(err.height - LAST_EVENTS - 9 - len(run.bench.devices), 0) // max(len(run.bench.devices), 1)
    for device in run.bench.devices:
        _add_device(table, device, room)
    armed = Text("ARMED", "bold red") if run.bench.armed else Text("not armed: nothing is written", "cyan")
    lines = [Text(_status(run)), armed, *[table] * bool(run.bench.devices)]
    if run.bench.tripped:
        lines.append(Text(f"To reset: gridloop hil reset {run.folder}", "bold red"))
    lines += [Text(_event(*each), "dim") for each in list(run.bench.journal.recent.copy())[-LAST_EVENTS:]]
    return Group(*lines)  # type: ignore[arg-type]


def _add_device(table: Table, device: Device, room: int) -> None:
    panel, now_s, trip = device.panel, time.monotonic(), device.round_trip_ms.summary()["p50"]
    fine = "ok" if trip is None else f"ok, round trip {trip:g} ms"
    state = Text(f"TRIPPED: {panel.tripped}", "bold red") if panel.tripped else Text(device.trouble, "yellow")
    table.add_row(Text(device.name, "bold"), "", "", "", state if state.plain else Text(fine, "green"))
    sent = "served" if panel.settings.serves else "written" if device.writes else "would be written"
    for point in panel.settings.wired[:room]:
        if point.send:
            value, age, state = panel.outlets[point].value, "", Text(sent, "dim")
        else:
            value, at_s = (inlet := panel.inlets[point]).reading
            age = f"{now_s - at_s:.2f}" if at_s > -math.inf else "never"
            state = Text("stale", "yellow") if panel.is_stale(inlet, now_s) else Text("fresh", "dim")
        table.add_row("", Text(f"{point.role} {point.name}"), "–" if math.isnan(value) else f"{value:.6g}", age, state)
