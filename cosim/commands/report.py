from argparse import Namespace

from cosim.batch.results import StudyResult
from cosim.batch.store import MARK
from cosim.report.page import write_report
from cosim.report.study import write_study_report
from cosim.results.folder import Result


def main(options: Namespace) -> int:
    folder = options.folder
    is_study = (folder / "study.json").exists() or (folder / MARK).exists()
    print(f"Report: {write_study_report(StudyResult(folder)) if is_study else write_report(Result(folder))}")
    return 0
