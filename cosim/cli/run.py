"""`gridloop run`: simulates a scenario, and prints its main figures."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cosim.cli.command import FAILED, Commands, add_command
from cosim.cli.options import add_run_folder, add_scenario, chosen_scenario, overrides
from cosim.cli.terminal import print_table, progress_bar, say, warn
from cosim.cli.view import add_view, console_of
from cosim.core.errors import RunFailed

if TYPE_CHECKING:
    from cosim.operation.link import Console
    from cosim.scenario.model import Scenario
    from cosim.simulation.build import ResolvedScenario
    from cosim.simulation.result import Result

LISTED_VIOLATIONS = 8


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", "simulate a scenario", main, ["cosim.running.runner"])
    add_scenario(parser)
    add_run_folder(parser)
    parser.add_argument("--against", default="", metavar="KIND,...", help="also run these controllers, and compare")
    add_view(parser)


def reported(command: Callable[[Namespace], int]) -> Callable[[Namespace], int]:
    """Decorates a command, so that it says where the finished steps are if its run stops early."""

    def guarded(options: Namespace) -> int:
        try:
            return command(options)
        except RunFailed as failure:
            warn(f"The run failed {failure}\n{_kept(failure.result)}")
            return FAILED
        except KeyboardInterrupt as interrupt:
            if interrupt.args:
                warn(_kept(interrupt.args[0]))
            raise

    return guarded


@reported
def main(options: Namespace) -> int:
    with console_of(options) as console:
        with chosen_scenario(options) as resolved:
            baselines = _baselines(options)
            results = [_run(resolved, options.out, console=console, paused=options.paused)]
        results += [_run(baseline, results[0].folder / "against" / _label(baseline.given)) for baseline in baselines]
        if baselines:
            from cosim.report.page import write_report

            write_report(results[0])  # Now the others can be overlaid on it.
        return show_results([each.given for each in (resolved, *baselines)], results)


def _baselines(options: Namespace) -> list[ResolvedScenario]:
    from cosim.simulation.loading import load_resolved

    shared = {
        key: value
        for key, value in overrides(options).items()
        if not key.startswith(("controller.model", "controller.params"))
    }
    return [
        load_resolved(
            options.scenario,
            shared | {"controller.kind": kind, "controller.transport": "inproc", "expect": {}, "live": None},
        )
        for kind in dict.fromkeys(filter(None, map(str.strip, options.against.split(","))))
    ]


def show_results(scenarios: Sequence[Scenario], results: Sequence[Result]) -> int:
    """Prints the runs' main figures. Returns the exit code, which is FAILED if the first missed an expectation."""
    from cosim.results.compare import headlines
    from cosim.results.worst_violations import HEADER, worst_violations

    print_table(["", *map(_label, scenarios)], headlines(results))
    for scenario, result in zip(scenarios, results, strict=True):
        if (worst := worst_violations(result, LISTED_VIOLATIONS)).rows:
            say(f"{_label(scenario)}: {worst.caption}" if len(results) > 1 else worst.caption)
            print_table(HEADER, worst.rows)
    for note in note_lines(list(map(_label, scenarios)), results):
        say(note)
    for result in results:
        say(f"Report: {result.folder / 'report.html'}")
    for miss in results[0].missed:
        warn(f"Missed an expectation: {miss}")
    return FAILED if results[0].missed else 0


def note_lines(labels: Sequence[str], results: Sequence[Result]) -> Iterator[str]:
    """The runs' notes, each once. A note that only some of the runs have names them by their labels."""
    runs_of: dict[str, list[str]] = {}
    for label, result in zip(labels, results, strict=True):
        for note in dict.fromkeys(result.summary["notes"]):
            runs_of.setdefault(note, []).append(label)
    for note, runs in runs_of.items():
        yield f"Note: {note}" if len(runs) == len(results) else f"Note ({', '.join(runs)}): {note}"


def _label(scenario: Scenario) -> str:
    return scenario.controller.kind.rpartition(":")[2]


def _run(
    resolved: ResolvedScenario, folder: Path | None, console: Console | None = None, paused: bool = False
) -> Result:
    from cosim.running.runner import run_resolved
    from cosim.simulation.breakpoints import breakpoint_in

    if breakpoint_in(resolved.scenario.controller):  # A progress bar would hide the debugger's prompt.
        return run_resolved(resolved, folder, console=console, paused=paused)
    with progress_bar(_label(resolved.given)) as show:
        return run_resolved(resolved, folder, progress=show, console=console, paused=paused)


def _kept(result: Result) -> str:
    notes = "".join(f"\nNote: {note}" for note in result.summary["notes"])
    return f"The {result.summary['steps']} finished steps are in {result.folder}{notes}"
