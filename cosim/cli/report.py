"""`gridloop report`: writes the HTML page of a run, a study, a hosting capacity or a diagnosis again."""

from argparse import Namespace
from pathlib import Path

from cosim.cli.command import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "report", "write a run's or a study's page again", main, ["cosim.report.page"])
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder with the results")
    parser.add_argument("--figures", action="store_true", help="also write a run's plots as PDF and PNG, for a paper")


def main(options: Namespace) -> int:
    print(f"Report: {write_page_of(options.folder)}")
    if options.figures:
        print(f"Figures: {_figures(options.folder)}")
    return 0


def _figures(folder: Path) -> Path:
    """The report of a study or of a hosting capacity has written its figures already."""
    from cosim.report.run_plots import RunPlots
    from cosim.simulation.result import Result

    is_run = (folder / "layout.json").exists() or not (folder / "figures").exists()
    return RunPlots(Result(folder)).write() if is_run else folder / "figures"


def write_page_of(folder: Path) -> Path:
    """Writes `report.html`. Each kind of folder imports only its own code, as the others' takes longer than that."""
    from cosim.batch.store import MARK

    if not (folder / "summary.json").exists():
        from cosim.diagnosis.diagnosis_log import FILE
        from cosim.report.diagnosis import write_diagnosis_report

        if (folder / FILE).exists():
            return write_diagnosis_report(folder)
    if not (folder / "layout.json").exists():
        from cosim.hosting.report import write_hosting_report
        from cosim.hosting.results import TABLE, HostingResult

        if (folder / TABLE).exists():
            return write_hosting_report(HostingResult(folder))
    if (folder / "study.json").exists() or (folder / MARK).exists():
        from cosim.batch.report.page import write_study_report
        from cosim.batch.results import StudyResult

        return write_study_report(StudyResult(folder))
    from cosim.report.page import write_report
    from cosim.simulation.result import Result

    return write_report(Result(folder))
