"""`gridloop report`: writes the HTML page of a run, a study, a hosting capacity or a diagnosis again."""

from argparse import Namespace
from pathlib import Path

from cosim.cli.command import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "report", "write a run's or a study's page again", main, ["cosim.report.page"])
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder with the results")


def main(options: Namespace) -> int:
    print(f"Report: {_write(options.folder)}")
    return 0


def _write(folder: Path) -> Path:
    """Each kind of folder imports only its own code, as the others' takes longer than a report."""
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
