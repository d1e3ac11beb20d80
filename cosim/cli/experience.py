"""`gridloop experience`: fills, lists and adds to a repository of controllers, and trains the context estimator."""

from __future__ import annotations

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cosim.cli.batch import RESUME_HINT, SHOWN_FAILURES
from cosim.cli.command import FAILED, Commands, add_actions, add_command
from cosim.cli.options import add_set, settings
from cosim.cli.terminal import print_table, progress_bar, say, warn
from cosim.core.errors import InputError, RunFailed, StudyStopped

if TYPE_CHECKING:
    from cosim.experience.entry import Entry

RANGES = {"capacity": (0.3, 1.0), "efficiency": (0.65, 0.95), "impedance": (1.0, 2.5)}
COUNT, CONTROLLERS = 16, "objectnet,balance,local"
_BOUNDS = {"workers": (1, 10_000), "count": (1, 5_000), "updates": (10, 10**7), "seed": (0, 2**31)}
_LIMITS = {"capacity": (0.01, 1), "efficiency": (0.1, 1), "impedance": (0.1, 100)}


def register(commands: Commands) -> None:
    actions = add_actions(commands, "experience", "fill, list or add to a repository of models and controllers")
    fill = add_command(
        actions, "fill", "try controllers over ranges of contexts, and store the best of each; or go on with that", main
    )
    fill.add_argument("source", metavar="SCENARIO|STUDY", help="a file, or the name of an example")
    add = add_command(actions, "add", "run a scenario, and store its controller for its context", main)
    add.add_argument("source", metavar="SCENARIO", help="a file, or the name of an example")
    add.add_argument("--controller", metavar="KIND", help="a built-in kind, file.py:Class or module:Class")
    for each in (fill, add):
        each.add_argument("--out", type=Path, required=True, metavar="DIR", help="a repository, or a new folder")
        add_set(each)
    where = fill.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="on this machine (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, as tls://HOST:PORT")
    fill.add_argument("--tls", metavar="FILE", help="the cluster's certificate and key, from `gridloop keys`")
    fill.add_argument("--retry", action="store_true", help="do the failed runs again")
    ranges = fill.add_argument_group("for a scenario; a study has its own")
    for name, (low, high) in RANGES.items():
        ranges.add_argument(f"--{name}", type=float, nargs=2, metavar=("LOW", "HIGH"), help=f"default: {low} {high}")
    ranges.add_argument("--count", type=int, metavar="N", help=f"how many contexts (default: {COUNT})")
    ranges.add_argument("--controllers", metavar="KIND,...", help=f"the candidates (default: {CONTROLLERS})")

    listing = add_command(actions, "list", "show a repository's entries, and name the damaged ones", main)
    listing.add_argument("folder", nargs="?", default="shipped", metavar="DIR", help="default: the shipped one")
    listing.add_argument("--json", action="store_true", help="print the whole entries")

    train = add_command(actions, "train", "train the networks that estimate a context", main)
    train.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new .json file")
    train.add_argument("--updates", type=int, metavar="N", help="of each network (default: 3000)")
    train.add_argument("--seed", type=int, default=0, metavar="N", help="of all random draws (default: 0)")


def main(options: Namespace) -> int:
    for name, (least, most) in _BOUNDS.items():
        if (value := getattr(options, name, None)) is not None and not least <= value <= most:
            raise InputError(f"--{name} {value}: must be from {least} to {most:,}")
    return {"fill": _fill, "add": _add, "list": _list, "train": _train}[options.action](options)


def _fill(options: Namespace) -> int:
    from cosim.batch.plan import plan_study
    from cosim.batch.study import is_study, load_study
    from cosim.training.populate import fill, study_over

    if not is_study(options.source):
        ranges = {name: getattr(options, name) or default for name, default in RANGES.items()}
        for name, (low, high) in ranges.items():
            if not _LIMITS[name][0] <= low <= high <= _LIMITS[name][1]:
                raise InputError(
                    "--{} {:g} {:g}: give the lower end first, both from {} to {}".format(
                        name, low, high, *_LIMITS[name]
                    )
                )
        kinds = list(dict.fromkeys(filter(None, map(str.strip, (options.controllers or "").split(",")))))
        study = study_over(
            options.source, ranges, options.count or COUNT, kinds or CONTROLLERS.split(","), settings(options.set)
        )
    elif given := [name for name in (*RANGES, "count", "controllers") if getattr(options, name) is not None]:
        raise InputError(
            f"--{given[0]}: {options.source} is a study, which has its own `sample` and `vary`; leave this out"
        )
    else:
        study = load_study(options.source, settings(options.set))
    with progress_bar("checking", quiet_s=5) as show:
        plan = plan_study(study, show)
    try:
        with progress_bar("runs") as show:
            filled = fill(
                plan,
                options.out,
                show,
                **{key: getattr(options, key) for key in ("workers", "scheduler", "tls", "retry")},
            )
    except StudyStopped as error:
        warn(f"Filling the repository stopped, as {error}. {RESUME_HINT}")
        return FAILED
    except KeyboardInterrupt:
        warn(RESUME_HINT)
        raise
    say(
        f"{options.out}: {len(filled.entries):,} contexts, {filled.new:,} of them new. Best: {_counted(filled.entries)}"
    )
    say(f"Report: {filled.report}")
    for failure in filled.failures[:SHOWN_FAILURES]:
        warn(f"Failed: {failure}")
    return FAILED if filled.failures else 0


def _add(options: Namespace) -> int:
    from cosim.simulation.loading import load_resolved
    from cosim.training.populate import add

    chosen = {"controller.kind": options.controller} if options.controller else {}
    resolved = load_resolved(options.source, settings(options.set) | chosen)
    try:
        with progress_bar("run") as show:
            entry, new = add(resolved, options.out, show)
    except RunFailed as failure:
        warn(f"Nothing was added, as the run failed {failure}")
        return FAILED
    _show([entry])
    say(f"{'Added to' if new else 'Replaced in'} {options.out}.")
    return 0


def _list(options: Namespace) -> int:
    from agents.experience.context import UNITS
    from cosim.experience import repository

    contents = repository.read([options.folder])
    entries = sorted(contents.entries.values(), key=lambda entry: [entry.context[name] for name in UNITS])
    if options.json:
        print("[\n" + ",\n".join(json.dumps(entry.to_json()) for entry in entries) + "\n]")
    else:
        _show(entries)
        say(f"Entries: {len(entries):,} ({_counted(entries)})")
    for line in contents.skipped:
        warn(line)
    return 0


def _show(entries: Iterable[Entry]) -> None:
    from agents.experience.context import UNITS

    rows = [
        [e.name, *(f"{e.context[name]:.2f}" for name in UNITS), e.controller.label, f"{e.score.eur_per_day:,.2f}"]
        for e in entries
    ]
    print_table(["entry", *UNITS, "controller", "EUR a day"], rows)


def _counted(entries: Iterable[Entry]) -> str:
    counts = Counter(entry.controller.label for entry in entries)
    return ", ".join(f"{count:,} × {label}" for label, count in counts.most_common()) or "nothing"


def _train(options: Namespace) -> int:
    from cosim.training.context_estimator import train

    with progress_bar("training") as show:
        train(options.out, options.seed, options.updates, show)
    say(f"Model: {options.out}")
    return 0
