"""`gridloop hil`: runs with real devices, and operates such a run from a second terminal."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from cosim.cli.command import FAILED, Commands, add_actions, add_command, at_least
from cosim.cli.options import add_run_folder, add_scenario, chosen_scenario, overrides
from cosim.cli.run import reported, show_results
from cosim.cli.terminal import print_table, progress_bar, say, warn
from cosim.cli.view import add_view, console_of
from cosim.core.errors import InputError

if TYPE_CHECKING:
    from cosim.hardware.orders import OrderReply
    from cosim.simulation.result import Result
    from hil.tools.probe import PointProbe


def register(commands: Commands) -> None:
    actions = add_actions(commands, "hil", "run with real devices, in real time")
    preload = ["cosim.hardware.realtime"]
    run = add_command(actions, "run", "simulate a scenario in real time, with its hardware", _run, preload)
    add_scenario(run)
    add_run_folder(run)
    add_view(run)

    probe = add_command(actions, "probe", "read every point once, and write nothing", _probe, preload)
    add_scenario(probe, lab=False)
    probe.add_argument(
        "--wait", type=at_least(float, 0), default=5, metavar="S", help="for devices that send by themselves"
    )

    points = add_command(actions, "points", "write a device's point list as CSV, for the other side", _points)
    add_scenario(points, lab=False)
    points.add_argument("--device", metavar="NAME", help="which one, if the scenario has several")
    points.add_argument("--out", type=Path, metavar="FILE", help="a new file; default: the standard output")

    replay = add_command(actions, "replay", "repeat a run from its folder, without the hardware", _replay, preload)
    replay.add_argument("folder", type=Path, metavar="DIR", help="the recorded run's folder")
    add_run_folder(replay)

    for name, summary in (
        ("reset", "let the tripped devices of a run under way follow it again"),
        ("stop", "end a run under way, with its devices on their safe values"),
        ("estop", "trip all devices of a run under way, until a reset"),
    ):
        add_command(actions, name, summary, _order).add_argument(
            "folder", type=Path, metavar="DIR", help="the run's folder"
        )

    safe = add_command(
        actions, "safe", "put a scenario's devices on their safe values, without a run", _recover, preload
    )
    release = add_command(actions, "release", "hand a scenario's devices back to their own control", _recover, preload)
    for each in (safe, release):
        add_scenario(each, lab=False)
    for each in (run, safe, release):
        each.add_argument("--arm", action="store_true", help="write to the devices; this can move real power")


@reported
def _run(options: Namespace) -> int:
    from cosim.cli.hil_view import viewing
    from cosim.hardware.realtime import run_resolved_hardware

    with console_of(options) as console:
        with chosen_scenario(options) as resolved:
            result = run_resolved_hardware(
                resolved, options.out, arm=options.arm, watch=viewing, console=console, paused=options.paused
            )
        _show_withheld(result)
        return show_results([resolved.given], [result])


def _show_withheld(result: Result) -> None:
    devices = result.summary["hardware"]["devices"]
    rows = [[d["name"], name, *(f"{x:.6g}" for x in span)] for d in devices for name, span in d["withheld"].items()]
    if rows:
        say("With --arm, these would have been written:")
        print_table(["device", "point", "least", "most", "last"], rows)


def _recover(options: Namespace) -> int:
    from cosim.hardware.recovery import make_safe, release
    from cosim.simulation.loading import load_resolved

    resolved = load_resolved(options.scenario, overrides(options), real_time=True)
    if not options.arm:
        raise InputError(f"Nothing was written. `hil {options.action}` writes to the devices, so it needs --arm.")
    return _show_reply({"safe": make_safe, "release": release}[options.action](resolved))


def _probe(options: Namespace) -> int:
    from cosim.hardware.probe import probe_devices
    from cosim.simulation.loading import load_resolved

    probes = probe_devices(load_resolved(options.scenario, overrides(options), real_time=True), options.wait)
    for each in probes:
        plate = {name: value for name, value in vars(each.nameplate).items() if value > 0} if each.nameplate else {}
        say(each.name + "".join(f"  {name} {value:g}" for name, value in plate.items()))
        for problem in each.problems:
            say(f"  {problem}")
        if each.findings:
            print_table(["point", "on the wire", "raw", "value", ""], list(map(_row, each.findings)))
    return 0 if all(each.passed for each in probes) else FAILED


def _points(options: Namespace) -> int:
    from cosim.hardware.point_export import export_points, points_of
    from cosim.simulation.loading import load_resolved
    from cosim.simulation.point_lists.files import point_list_text

    points = points_of(load_resolved(options.scenario, overrides(options), real_time=True).scenario, options.device)
    if options.out is None:
        print(point_list_text(points), end="")
    else:
        export_points(points, options.out)
        say(f"{len(points):,} points: {options.out}")
    return 0


def _row(finding: PointProbe) -> list[str]:
    point, raw = finding.point, finding.raw
    numbers = ["–", "–"] if raw is None else [f"{raw:.7g}", f"{point.value_of(raw):.7g}"]
    return [f"{point.role} {point.name}", finding.wire, *numbers, finding.verdict or ("" if raw is None else "ok")]


@reported
def _replay(options: Namespace) -> int:
    from cosim.hardware.replay import extent_of, replay
    from cosim.simulation.result import Result

    with progress_bar("replay") as show:
        again = replay(options.folder, options.out, progress=show)
    recorded = extent_of(Result(options.folder))
    for note in again.summary["notes"]:
        say(f"Note: {note}")
    say(f"Report: {again.folder / 'report.html'}")
    if again.summary["digest"] != recorded.digest:
        warn(
            f"The digest differs from the recorded one. To see where: gridloop compare {options.folder} {again.folder}"
        )
        return FAILED
    say(f"{recorded.steps:,} steps, with the same digest: {recorded.digest}")
    return 0


def _order(options: Namespace) -> int:
    from cosim.hardware.orders import give

    return _show_reply(give(options.folder, options.action))


def _show_reply(reply: OrderReply) -> int:
    print(reply.text, file=sys.stdout if reply.done else sys.stderr)
    return 0 if reply.done else FAILED
