"""`gridloop report`: writes the HTML page of a run, a study, a hosting capacity or a diagnosis again."""

from argparse import Namespace
from pathlib import Path

from cosim.cli.command import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "report", "write a run's or a study's page again", main, ["cosim.report.page"])
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder with the results")


def main(options: Namespace) -> int:
    from cosim.batch.report.page import write_study_report
    from cosim.batch.results import StudyResult
    from cosim.batch.store import MARK
    from cosim.diagnosis.diagnosis_log import FILE
    from cosim.hosting.report import write_hosting_report
    from cosim.hosting.results import TABLE, HostingResult
    from cosim.report.diagnosis import write_diagnosis_report
    from cosim.report.page import write_report
    from cosim.simulation.result import Result

    folder = options.folder
    is_study = (folder / "study.json").exists() or (folder / MARK).exists()
    if not (folder / "summary.json").exists() and (folder / FILE).exists():
        page = write_diagnosis_report(folder)
    elif (folder / TABLE).exists():
        page = write_hosting_report(HostingResult(folder))
    else:
        page = write_study_report(StudyResult(folder)) if is_study else write_report(Result(folder))
    print(f"Report: {page}")
    return 0
