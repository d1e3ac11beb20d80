from argparse import Namespace

from cosim.cli import FAILED
from cosim.cli.hil_order import show_answer
from cosim.cli.hil_view import viewing
from cosim.cli.options import chosen_scenario, overrides
from cosim.cli.run import reported, show_results
from cosim.cli.terminal import err, out, print_table, progress_bar
from cosim.core.errors import InputError
from cosim.hardware.probe import survey
from cosim.hardware.realtime import run_hardware
from cosim.hardware.recovery import make_safe, release
from cosim.hardware.replay import replay
from cosim.results.folder import Result
from cosim.scenario.loading import load_scenario
from hil.tools.probe import PointProbe


def main(options: Namespace) -> int:
    return {"run": _run, "probe": _probe, "replay": _replay, "safe": _recover, "release": _recover}[options.action](
        options
    )


@reported
def _run(options: Namespace) -> int:
    with chosen_scenario(options) as scenario:
        result = run_hardware(scenario, options.out, arm=options.arm, watch=viewing)
    devices = result.summary["hardware"]["devices"]
    rows = [[d["name"], name, *(f"{x:.6g}" for x in span)] for d in devices for name, span in d["withheld"].items()]
    if rows:
        out.print("With --arm, these would have been written:")
        print_table(["device", "point", "least", "most", "last"], rows)
    return show_results([scenario], [result])


def _recover(options: Namespace) -> int:
    scenario = load_scenario(options.scenario, overrides(options))
    if not options.arm:
        raise InputError(f"Nothing was written. `hil {options.action}` writes to the devices, so it needs --arm.")
    return show_answer({"safe": make_safe, "release": release}[options.action](scenario))


def _probe(options: Namespace) -> int:
    surveys = survey(load_scenario(options.scenario, overrides(options)), options.wait)
    for each in surveys:
        plate = {name: value for name, value in vars(each.nameplate).items() if value > 0} if each.nameplate else {}
        out.print(each.name + "".join(f"  {name} {value:g}" for name, value in plate.items()))
        for problem in each.problems:
            out.print(f"  {problem}")
        if each.findings:
            print_table(["point", "on the wire", "raw", "value", ""], list(map(_row, each.findings)))
    return 0 if all(each.passed for each in surveys) else FAILED


def _row(finding: PointProbe) -> list[str]:
    point, raw = finding.point, finding.raw
    numbers = ["–", "–"] if raw is None else [f"{raw:.7g}", f"{point.value_of(raw):.7g}"]
    return [f"{point.role} {point.name}", finding.wire, *numbers, finding.verdict or ("" if raw is None else "ok")]


@reported
def _replay(options: Namespace) -> int:
    with progress_bar("replay") as show:
        again = replay(options.folder, options.out, progress=show)
    recorded = Result(options.folder).summary
    for note in again.summary["notes"]:
        out.print(f"Note: {note}")
    out.print(f"Report: {again.folder / 'report.html'}")
    if again.summary["digest"] != recorded["digest"]:
        err.print(
            f"The digest differs from the recorded one. To see where: gridloop compare {options.folder} {again.folder}"
        )
        return FAILED
    out.print(f"{recorded['steps']:,} steps, with the same digest: {recorded['digest']}")
    return 0
