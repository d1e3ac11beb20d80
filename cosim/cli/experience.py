import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable

from agents.experience.context import UNITS
from cosim.cli import FAILED
from cosim.cli.terminal import err, out, print_table, progress_bar
from cosim.core.errors import InputError, RunFailed, StudyStopped
from cosim.experience import repository
from cosim.experience.arguments import CONTROLLERS, COUNT, RANGES
from cosim.experience.entry import Entry

_BOUNDS = {"workers": (1, 10_000), "count": (1, 5_000), "updates": (10, 10**7), "seed": (0, 2**31)}
_LIMITS = {"capacity": (0.01, 1), "efficiency": (0.1, 1), "impedance": (0.1, 100)}


def main(options: Namespace) -> int:
    for name, (least, most) in _BOUNDS.items():
        if (value := getattr(options, name, None)) is not None and not least <= value <= most:
            raise InputError(f"--{name} {value}: must be from {least} to {most:,}")
    return {"fill": _fill, "add": _add, "list": _list, "train": _train}[options.action](options)


def _fill(options: Namespace) -> int:
    from cosim.batch.plan import plan_study
    from cosim.batch.study import is_study, load_study
    from cosim.cli.batch import AGAIN, SHOWN_FAILURES
    from cosim.cli.options import settings
    from cosim.experience.populate import fill, study_over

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
        err.print(f"The filling stopped, as {error}. {AGAIN}")
        return FAILED
    except KeyboardInterrupt:
        err.print(AGAIN)
        raise
    out.print(
        f"{options.out}: {len(filled.entries):,} contexts, {filled.new:,} of them new. Best: {_counted(filled.entries)}"
    )
    out.print(f"Report: {filled.report}")
    for failure in filled.failures[:SHOWN_FAILURES]:
        err.print(f"Failed: {failure}")
    return FAILED if filled.failures else 0


def _add(options: Namespace) -> int:
    from cosim.cli.options import settings
    from cosim.experience.populate import add
    from cosim.scenario.loading import load_scenario

    chosen = {"controller.kind": options.controller} if options.controller else {}
    scenario = load_scenario(options.source, settings(options.set) | chosen)
    try:
        with progress_bar("run") as show:
            entry, new = add(scenario, options.out, show)
    except RunFailed as failure:
        err.print(f"Nothing was added, as the run failed {failure}")
        return FAILED
    _show([entry])
    out.print(f"{'Added to' if new else 'Renewed in'} {options.out}.")
    return 0


def _list(options: Namespace) -> int:
    contents = repository.read([options.folder])
    entries = sorted(contents.entries.values(), key=lambda entry: [entry.context[name] for name in UNITS])
    if options.json:
        print("[\n" + ",\n".join(json.dumps(entry.sealed()) for entry in entries) + "\n]")
    else:
        _show(entries)
        out.print(f"Entries: {len(entries):,} ({_counted(entries)})")
    for line in contents.skipped:
        err.print(line)
    return 0


def _show(entries: Iterable[Entry]) -> None:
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
    out.print(f"Model: {options.out}")
    return 0
