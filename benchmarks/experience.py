"""What `experience` recovers after a change of context, how soon, and how fast it selects.

    python benchmarks/experience.py --keep build/experience [--only PART...]

Finished runs are kept in `--keep`; empty it after changing the code.

    recovered = (fixed − x) / (fixed − told), in cost from the change on, summed over a row's cases

`fixed` are the shipped agents on the grid's data. `told` are the same, given the true plant and tariff at the change.
For `soon`, what each method has after some periods is frozen, and run from the change on for two days. The periods
count from when the change first shows, which for batteries is when they next move by 1 % of their charge.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from experience_cases import DAY, Case
from threadpoolctl import threadpool_limits

from agents.experience.agent import Experience
from agents.experience.catalogue import Catalogue
from agents.experience.context import UNITS
from agents.experience.context_estimator import METHODS, noise_model_of, weights_of
from agents.experience.loop import instantiate
from agents.learning.experience.synthetic_data import TASKS, errors
from cosim.experience import repository

_WEEKS = {"LV": (36, 20, 8, 12, 28, 44, 40, 16), "MV": (28, 16, 24, 20, 48, 32, 44, 36)}
_GRIDS = {"LV": ("LV-semiurb5", "LV-urban6", "LV-rural3"), "MV": ("MV-semiurb", "MV-comm")}
TEST = {level: list(zip(cycle(_GRIDS[level]), weeks)) for level, weeks in _WEEKS.items()}
"""If the loop is changed because of a figure on these, take other grids or other weeks that are divisible by 4."""
VALIDATION = {"LV": [("LV-semiurb4", 10), ("LV-semiurb4", 26)], "MV": [("MV-rural", 50), ("MV-rural", 34)]}
# Each row's kind of change, its level, and how many of that level's cases it has.
ROWS = [
    *(("capacity", "LV", 8), ("capacity", "MV", 4), ("capacity, noisy charge", "LV", 4)),
    *(("efficiency", "LV", 8), ("efficiency", "MV", 4)),
    *(("impedance", "LV", 4), ("impedance", "MV", 8), ("impedance, no loss sensors", "MV", 8)),
    *(("switching", "LV", 8), ("switching", "MV", 8)),
    *(("tariff", "LV", 8), ("tariff, reported", "LV", 4), ("nothing", "LV", 4), ("nothing", "MV", 4)),
]
WITH_LEAST_SQUARES = {(kind, "LV") for kind in ("capacity", "capacity, noisy charge", "efficiency")}
WITH_LEAST_SQUARES |= {(kind, "MV") for kind in ("impedance", "impedance, no loss sensors")}
LEVELS = {"capacity": "LV", "efficiency": "LV", "impedance": "MV", "switching": "LV", "tariff": "LV"}
"""Where each kind of change is raced against fine-tuning."""
RACES = list(LEVELS)
STOPS, TUNING_STOPS = [1, 2, 3, 4, 8, 20, 48, 96], [4, 8, 20, 48]
LATE_STOPS = [480, 960]
"""For fine-tuning under a tariff, which takes a day to be seen."""
RATES, PENALTIES = (3e-4, 1e-3, 3e-3, 1e-2), {"LV": (0.0,), "MV": (0.01, 0.1)}
FROZEN, AIM = 2 * DAY, 0.8
case_of = lru_cache(2)(Case)
keep = Path()


def kept(function: Callable[..., Any]) -> Callable[..., Any]:
    def from_disk(*arguments: Any) -> Any:
        if not (path := keep / f"{function.__name__} {' '.join(map(str, arguments))}.json").exists():
            path.write_text(json.dumps(function(*arguments)))
        return json.loads(path.read_text())

    return from_disk


def table(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


@cache
def shipped() -> dict[str, Any]:
    return repository.read(["shipped"]).packed()


def _end(case: Case) -> int:
    """A run goes on for three days after the change. A tariff takes a day to be seen, and gets six."""
    return case.at + DAY * (6 if case.kind == "tariff" else 3)


@kept
def yardsticks(kind: str, grid: str, week: int) -> list[list[float]]:
    """Each step's cost from the change on, under `fixed` and under `told`."""
    case = case_of(kind, grid, week)
    steps, plants = _end(case), (None, case.truth)
    return [case.run(case.replaced(case.objectnet(x)), steps, x is not None)[case.at :].tolist() for x in plants]


@kept
def adapted(kind: str, grid: str, week: int, method: str) -> dict[str, Any]:
    """A whole run of `experience`, with what it had in place at each of the STOPS."""
    case = case_of(kind, grid, week)
    agent, had, events, step = Experience(case.resolved.areas()[0], shipped(), discerner=method), [], [], -case.at
    state, storage = agent.initial_state(), case.resolved.grid.storage
    shown = np.inf if kind.startswith(("capacity", "efficiency")) else 0

    def decide(observation: Any) -> Any:
        nonlocal state, step, shown
        if 0 < step <= shown and np.abs(observation["storage.p_mw"]).sum() / 4 > 0.01 * storage.max_e_mwh.sum():
            shown = step - 1
        state = (decision := agent.step(state, observation, [])).state
        events.extend([step, each.kind, each.detail] for each in decision.events)
        had.extend([[state["word.installed"].tolist(), state["prices"].tolist()]] * (step - shown in STOPS))
        step += 1
        return decision

    cost = case.run(decide, _end(case))[case.at :].sum()
    return {"cost": cost, "had": had, "events": events, "shown": shown}


def recovery() -> None:
    columns = "Change", "Cases", "`told`, EUR", "`fixed` loses, EUR", "Recovered, %", "Worst case", "By least squares"
    table("recovery", *columns, "Installs a case")
    for kind, level, count in ROWS:
        cases = [(kind, *place) for place in TEST[level][:count]]
        fixed, told = np.array([[sum(costs) for costs in yardsticks(*case)] for case in cases]).T
        runs = [
            [adapted(*case, method) for case in cases]
            for method in METHODS[: 1 + ((kind, level) in WITH_LEAST_SQUARES)]
        ]
        won, lost = fixed - [[run["cost"] for run in each] for each in runs], fixed - told
        # Of a loss under a thousandth of the cost, a share would be mostly chance.
        if (matters := lost > 1e-3 * np.abs(told)).any() and lost.sum() > 1e-3 * np.abs(told).sum():
            shares = [f"{100 * each.sum() / lost.sum():.0f}" for each in won]
            worst = f"{100 * (won[0] / np.where(matters, lost, np.nan))[matters].min():.0f}"
        else:
            shares, worst = [f"{each.sum():+,.1f} EUR" for each in won], "–"
        installs = np.mean([sum(step >= 0 and what == "install" for step, what, _ in run["events"]) for run in runs[0]])
        figures = f"{told.sum():,.0f}", f"{lost.sum():,.1f}", shares[0], worst, [*shares, "–"][1], f"{installs:.1f}"
        row(f"{kind}, {level}", count, *figures)


def _frozen(case: Case, fitted: Any, log: Any = None) -> float:
    return float(case.run(case.replaced(fitted, log), case.at + FROZEN)[case.at :].sum())


@kept
def frozen_experience(kind: str, grid: str, week: int) -> list[float]:
    case, stock = case_of(kind, grid, week), Catalogue(shipped())

    @cache
    def cost(text: str) -> float:
        installed, log = map(np.array, json.loads(text))
        return _frozen(case, instantiate(stock, case.resolved.areas()[0], installed), log)

    had = adapted(kind, grid, week, METHODS[0])["had"]
    return [cost(json.dumps([installed, log if installed[-1] else []])) for installed, log in had]


@kept
def frozen_online(kind: str, grid: str, week: int, rate: float, penalty: float, stops: list[int]) -> list[float]:
    from experience_online import Tuning, fine_tuned

    case = case_of(kind, grid, week)
    return [_frozen(case, fitted) for fitted in fine_tuned(case, Tuning(rate, penalty), stops)]


def curve(cases: list[tuple[str, str, int]], costs: Callable[..., list[float]], *arguments: Any) -> np.ndarray:
    """The share that is recovered at each stop."""
    fixed, told = sum(np.array(yardsticks(*case))[:, :FROZEN].sum(axis=1) for case in cases)
    return (fixed - sum(np.array(costs(*case, *arguments)) for case in cases)) / (fixed - told)


def first_at_aim(shares: np.ndarray, stops: list[int]) -> float:
    """When it first gets there, between two stops by a straight line, even if it falls back later."""
    if not (reached := np.flatnonzero(shares >= AIM)).size:
        return np.inf
    k = reached[0]
    return float(np.interp(AIM, np.append(0, shares)[k : k + 2], np.append(0, stops)[k : k + 2]))


def tried(kind: str) -> dict[tuple[float, float], np.ndarray]:
    """The curve of each rate and penalty of fine-tuning, on the validation cases."""
    cases = [(kind, *place) for place in VALIDATION[LEVELS[kind]]]
    settings = [(rate, penalty) for penalty in PENALTIES[LEVELS[kind]] for rate in RATES]
    return {each: curve(cases, frozen_online, *each, TUNING_STOPS) for each in settings}


def tuned(kind: str, rates: tuple[float, ...] = RATES) -> tuple[float, float]:
    """The settings that reach the aim soonest after this kind of change, or else come nearest."""
    curves = {settings: shares for settings, shares in tried(kind).items() if settings[0] in rates}
    return min(curves, key=lambda settings: (first_at_aim(curves[settings], TUNING_STOPS), -curves[settings].max()))


def one_rate() -> float:
    """A learner is not told what has changed. This rate recovers most in the end, over all kinds of change."""
    return max(RATES, key=lambda rate: sum(tried(kind)[tuned(kind, (rate,))][-1] for kind in LEVELS))


def tuning() -> None:
    table("tuning: % recovered by fine-tuning", "Change", "Rate", "Penalty", *(f"{n} periods" for n in TUNING_STOPS))
    for kind in LEVELS:
        for settings, shares in tried(kind).items():
            row(kind, *settings, *(f"{100 * share:.0f}" for share in shares))


def soon() -> None:
    head = list(map(str, STOPS + LATE_STOPS))
    table("soon: % recovered after so many periods", "Change", "Method", *head, "At 80 %", "Times later")
    for kind in RACES:
        cases, stops = [(kind, *place) for place in TEST[LEVELS[kind]]], STOPS[3:] + LATE_STOPS * (kind == "tariff")
        ours = curve(cases, frozen_experience)
        # `experience` changes in jumps, so it gets there at a stop and not before.
        early = min((n for n, share in zip(STOPS, ours, strict=False) if share >= AIM), default=np.inf)
        row(kind, "`experience`", *(f"{100 * share:.0f}" for share in ours), *"––", f"{early:g}", "")
        for name, settings in {"one rate": tuned(kind, (one_rate(),)), "best rate": tuned(kind)}.items():
            late = first_at_aim(theirs := curve(cases, frozen_online, *settings, stops), stops)
            shares = [*"–––", *(f"{100 * share:.0f}" for share in theirs), *"––"][: len(head)]
            ratio = f"{late / early:.1f}" if late < np.inf else f"over {stops[-1] / early:.0f}"
            row("", f"fine-tuning, {name} ({settings[0]:g})", *shares, f"{late:.3g}", ratio)


def networks() -> None:
    """On elements with a seed that training never had."""
    table("networks: the mean error of a coordinate", "Subject", "Network", "Least squares")
    for name, task in TASKS.items():
        data = task.draw(np.random.default_rng(2016), 1000)
        found = (errors(task.subject, noise_model_of(weights_of(), name, method), data) for method in METHODS)
        row(name, *(f"{np.abs(each).mean():.4f}" for each in found))


def selection() -> None:
    """Entries and queries are spread evenly over all eight coordinates, which is the hardest for a tree."""
    rng, known = np.random.default_rng(0), shipped()
    low, high = known["contexts"].min(axis=0), known["contexts"].max(axis=0)
    queries, stocks = rng.uniform(low, high, (500, len(UNITS))), {}
    for count in (100, 1000, 10_000):
        contexts, uses = rng.uniform(low, high, (count, len(UNITS))), rng.integers(2, size=count)
        stocks[count] = Catalogue(known | {"names": list(map(str, range(count))), "contexts": contexts, "uses": uses})
    times = dict.fromkeys(stocks, np.inf)
    for count, stock in [*stocks.items()] * 15:
        began = time.perf_counter()
        for query in queries:
            stock.select(query)
        times[count] = min(times[count], (time.perf_counter() - began) / len(queries))
    table("selection", "Entries", "µs", "Times as long")
    for count, seconds in times.items():
        row(f"{count:,}", f"{1e6 * seconds:.0f}", f"{seconds / times[100]:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (selection, networks, recovery, tuning, soon)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, default=Path("build/experience"))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--changes", nargs="+", choices=[*RACES, "nothing"], help="only the rows of these")
    options = parser.parse_args()
    (keep := options.keep).mkdir(parents=True, exist_ok=True)
    if options.changes:
        ROWS = [each for each in ROWS if each[0].split(",")[0] in options.changes]
        RACES = [kind for kind in RACES if kind in options.changes]
    with threadpool_limits(1):
        for part in options.only:
            parts[part]()
