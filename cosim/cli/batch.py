import warnings
from argparse import Namespace
from typing import Any

from cosim.batch.driver import run_study
from cosim.batch.expectations import junit, runs_that_missed
from cosim.batch.plan import Plan, plan_study
from cosim.batch.results import StudyResult
from cosim.batch.study import load_study
from cosim.batch.tables import Tables
from cosim.cli import FAILED
from cosim.cli.options import settings
from cosim.cli.terminal import err, out, print_table, progress_bar
from cosim.core.errors import InputError, StudyStopped

AGAIN = "Finished runs are kept; the same command goes on from there."
SHOWN_FAILURES, SHOWN_NOTES = 3, 20


def checked(source: str, options: Namespace) -> Plan:
    with progress_bar("checking", quiet_s=5) as show:
        return plan_study(load_study(source, settings(options.set)), show)


def cluster_of(inventory: str) -> dict[str, Any]:
    from cosim.deploy.lab import Lab
    from cosim.deploy.lab_runs import lab_cluster

    return lab_cluster(Lab(inventory))


def main(options: Namespace) -> int:
    if options.junit and not options.junit.parent.is_dir() and options.junit.parent != options.out:
        raise InputError(f"--junit {options.junit}: there is no folder {options.junit.parent}")
    where = {"workers": options.workers, "scheduler": options.scheduler, "tls": options.tls}
    if options.inventory:
        if options.tls:
            raise InputError("--tls: a lab has its own certificate; leave this out with --inventory")
        where = cluster_of(options.inventory)
        # Dask warns even of another patch release of Python. Each worker checks what can change a result.
        warnings.filterwarnings("ignore", "Mismatched versions found")
    plan = checked(options.study, options)
    try:
        with progress_bar("runs") as show:

            def progress(done: int, total: int) -> None:
                show(done, total, f"{plan.count - total + done:,} of {plan.count:,}")

            result = run_study(plan, options.out, retry=options.retry, progress=progress, **where)
    except StudyStopped as error:
        err.print(f"The study stopped, as {error}. {AGAIN}")
        return FAILED
    except InputError as error:
        if options.inventory and str(error).startswith("--scheduler "):
            cause = str(error).removeprefix("--")
            raise InputError(
                f"{options.inventory}: {cause}; see: gridloop deploy status {options.inventory}"
            ) from error
        raise
    except KeyboardInterrupt:
        err.print(AGAIN)
        raise
    _show(result)
    if options.junit:
        options.junit.write_bytes(junit(result.about["name"], result.verdicts))
    return 0 if all(verdict.passed for verdict in result.verdicts) else FAILED


def _show(result: StudyResult) -> None:
    tables = Tables(result)
    overview, extremes = tables.overview(), tables.extremes_overview()
    print_table(list(overview), overview.to_numpy().tolist())
    if len(extremes):
        out.print("The worst value of any step of any run:")
        print_table(list(extremes), extremes.to_numpy().tolist())
    for note in result.notes[:SHOWN_NOTES]:
        out.print(f"Note: {note}")
    if more := len(result.notes[SHOWN_NOTES:]):
        out.print(f"The report has {more:,} more notes.")
    if others := result.about["other_runs"]:
        out.print(
            f"Note: {others:,} runs in this folder had other settings, files or code. They are kept, but not counted."
        )
    out.print(f"Report: {result.folder / 'report.html'}")
    out.print(
        f"Each row of results.csv has the command that runs it alone, such as: {result.command(tables.rows.run[0])}"
    )
    for row in tables.rows[tables.rows.status == "failed"].head(SHOWN_FAILURES).itertuples():
        err.print(f"Failed: {row.label}, seed {row.seed}: {row.error}\n  {result.command(row.run)}")
    for row in runs_that_missed(tables.rows).head(SHOWN_FAILURES).itertuples():
        err.print(f"Missed an expectation: {row.label}, seed {row.seed}: {row.missed}\n  {result.command(row.run)}")
    for verdict in result.verdicts:
        if not verdict.passed:
            err.print(f"Missed: {verdict.name}; {verdict.found}")
