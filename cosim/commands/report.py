from argparse import Namespace

from cosim.report.page import write_report
from cosim.results.folder import Result


def main(options: Namespace) -> int:
    print(f"Report: {write_report(Result(options.folder))}")
    return 0
