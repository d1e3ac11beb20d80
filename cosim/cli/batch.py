"""`gridloop batch`: runs a study, and prints its overview."""

from __future__ import annotations

import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosim.cli.command import FAILED, Commands, add_command, at_least
from cosim.cli.options import add_set, settings
from cosim.cli.terminal import print_table, progress_bar, say, warn
from cosim.core.errors import InputError, StudyStopped

if TYPE_CHECKING:
    from cosim.batch.plan import Plan
    from cosim.batch.results import StudyResult

RESUME_HINT = "Finished runs are kept; the same command goes on from there."
SHOWN_FAILURES, SHOWN_NOTES = 3, 20


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "batch",
        "run a study of many scenarios and seeds, or what is left of it",
        main,
        ["cosim.batch.driver"],
    )
    parser.add_argument("study", metavar="STUDY", help="a file, or the name of an example")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or this study's")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=at_least(int, 1), metavar="N", help="on this machine (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, as tls://HOST:PORT")
    where.add_argument("--inventory", metavar="FILE", help="the workers of this deployed lab")
    parser.add_argument("--tls", metavar="FILE", help="the cluster's certificate and key, from `gridloop keys`")
    parser.add_argument("--retry", action="store_true", help="do the failed runs again")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write the expectations as JUnit XML")
    add_set(parser)


def checked_plan(source: str, options: Namespace) -> Plan:
    """Loads a study with its `--set` values, and checks every case. Raises InputError."""
    from cosim.batch.plan import plan_study
    from cosim.batch.study import load_study

    with progress_bar("checking", quiet_s=5) as show:
        return plan_study(load_study(source, settings(options.set)), show)


def cluster_of(inventory: str) -> dict[str, Any]:
    """The arguments `scheduler` and `tls` of `run_study`, for the lab of this inventory file."""
    from cosim.deploy.lab import Lab
    from cosim.deploy.lab_runs import lab_cluster

    return lab_cluster(Lab(inventory))


def main(options: Namespace) -> int:
    from cosim.batch.driver import run_study
    from cosim.batch.expectations import junit

    if options.junit and not options.junit.parent.is_dir() and options.junit.parent != options.out:
        raise InputError(f"--junit {options.junit}: there is no folder {options.junit.parent}")
    where = {"workers": options.workers, "scheduler": options.scheduler, "tls": options.tls}
    if options.inventory:
        if options.tls:
            raise InputError("--tls: a lab has its own certificate; leave this out with --inventory")
        where = cluster_of(options.inventory)
        # Dask warns even of another patch release of Python. Each worker checks what can change a result.
        warnings.filterwarnings("ignore", "Mismatched versions found")
    plan = checked_plan(options.study, options)
    try:
        with progress_bar("runs") as show:

            def progress(done: int, total: int) -> None:
                show(done, total, f"{plan.count - total + done:,} of {plan.count:,}")

            result = run_study(plan, options.out, retry=options.retry, progress=progress, **where)
    except StudyStopped as error:
        warn(f"The study stopped, as {error}. {RESUME_HINT}")
        return FAILED
    except InputError as error:
        if options.inventory and str(error).startswith("--scheduler "):
            cause = str(error).removeprefix("--")
            raise InputError(
                f"{options.inventory}: {cause}; see: gridloop deploy status {options.inventory}"
            ) from error
        raise
    except KeyboardInterrupt:
        warn(RESUME_HINT)
        raise
    _show(result)
    if options.junit:
        options.junit.write_bytes(junit(result.about["name"], result.verdicts))
    return 0 if all(verdict.passed for verdict in result.verdicts) else FAILED


def _show(result: StudyResult) -> None:
    from cosim.batch.expectations import runs_that_missed
    from cosim.batch.tables import Tables

    tables = Tables(result)
    overview, extremes = tables.overview(), tables.extremes_overview()
    print_table(list(overview), overview.to_numpy().tolist())
    if len(extremes):
        say("The worst value of any step of any run:")
        print_table(list(extremes), extremes.to_numpy().tolist())
    for note in result.notes[:SHOWN_NOTES]:
        say(f"Note: {note}")
    if more := len(result.notes[SHOWN_NOTES:]):
        say(f"The report has {more:,} more notes.")
    if others := result.about["other_runs"]:
        say(f"Note: {others:,} runs in this folder had other settings, files or code. They are kept, but not counted.")
    say(f"Report: {result.folder / 'report.html'}")
    say(f"Each row of results.csv has the command that runs it alone, such as: {result.command(tables.rows.run[0])}")
    for row in tables.rows[tables.rows.status == "failed"].head(SHOWN_FAILURES).itertuples():
        warn(f"Failed: {row.label}, seed {row.seed}: {row.error}\n  {result.command(row.run)}")
    for row in runs_that_missed(tables.rows).head(SHOWN_FAILURES).itertuples():
        warn(f"Missed an expectation: {row.label}, seed {row.seed}: {row.missed}\n  {result.command(row.run)}")
    for verdict in result.verdicts:
        if not verdict.passed:
            warn(f"Missed: {verdict.name}; {verdict.found}")
