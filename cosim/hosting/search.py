"""The search for the capacity of one placement under one controller. It runs nothing itself.

A search is a generator: it yields the trial that it needs, and is sent that trial's daily results. Ratings are taken
from a geometric series, and a rating's number in that series is its `level`. A level is first estimated on a few
critical days. A *confirmation* is then a run of the whole period at that level.
"""

import itertools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from agents.grid.arrays import Floats
from cosim.hosting.trial import Day, Limit

MORE, MORE_LEVELS = 1.02, 4
"""A capacity is confirmed by a failure at `MORE` times its rating, which is `MORE_LEVELS` levels higher."""
FIRST_STRIDE = 24
CRITICAL_DAYS = 3
"""How many days are taken for each kind of limit at first, and how many a confirmation adds."""
SAMPLE_DAYS = 8
ESTIMATED_ROUNDS = 4
"""After this many confirmations, the search stops estimating on critical days, and uses only whole runs."""
HELD_EXCESS = 0.05
"""An element that comes this near to its limit on the day of the largest shortfall is named as its cause."""
SAME_EXCESS, ROUNDING_PERCENT = 1e-6, 1e-6

Days = Mapping[int, Day]
T = TypeVar("T")


class Request(NamedTuple):
    """A trial with devices of `p_mw` each, on these days, or with None on the whole period."""

    p_mw: float
    days: list[int] | None


Steps = Generator[Request, Days, T]


def rating_mw(level: int) -> float:
    """The rating of each device at a level. Level 0 is 1 kW."""
    return float(f"{0.001 * MORE ** (level / MORE_LEVELS):.6g}")


def level_of(p_mw: float) -> int:
    """The highest level whose rating is at most `p_mw`."""
    return math.floor(MORE_LEVELS * math.log(p_mw / 0.001, MORE))


def excess_of(days: Days) -> Floats:
    """The largest `Day.excess` of these days, for each kind of limit."""
    return np.max([day.excess for day in days.values()], axis=0)


def nearest_limit(days: Days) -> Limit:
    """The limit with the largest excess on these days."""
    return max(days.values(), key=lambda day: max(day.excess)).nearest


def shortfall_percent(days: Days, before: Days, weights: Mapping[int, float] | None = None) -> float:
    """The service that is lost beyond what was lost `before` anything was added, in percent of what is asked."""
    weights = weights or dict.fromkeys(days, 1.0)
    lost = sum(weight * (days[day].lost - before[day].lost) for day, weight in weights.items())
    asked = sum(weight * days[day].asked for day, weight in weights.items())
    return max(100 * lost / asked, 0.0) if asked > 0 else 0.0


@dataclass(frozen=True)
class Screening:
    """The starting point of all searches, from two runs of the whole period: without new devices, and with some."""

    critical: list[int]
    """The days on which the new devices bring the grid nearest to a limit."""
    sample: dict[int, float]
    """Days from light to heavy stress, each with the number of days for which it stands."""
    p_mw: float
    """A first guess of the rating at the limit."""

    @classmethod
    def of(cls, before: Days, probe: Days, probe_mw: float) -> "Screening":
        """`probe` is the run with new devices of `probe_mw` each."""
        days = np.array(sorted(probe))
        excess = np.nan_to_num([probe[day].excess for day in days], posinf=1e6, neginf=-1e6)
        start = np.nan_to_num(excess_of(before), posinf=1e6, neginf=-1e6)
        rise = excess.max(axis=0) - start
        # The share of the probe at which each kind of limit would be reached, if the grid were linear.
        shares = np.where(rise > SAME_EXCESS, -start / rise.clip(min=SAME_EXCESS), np.inf)
        order = np.argsort(shares, kind="stable")
        ranked = [days[np.argsort(-excess[:, kind], kind="stable")] for kind in order]
        near = [ranking for ranking, kind in zip(ranked, order, strict=True) if shares[kind] <= 3 * abs(shares.min())]
        critical = sorted({int(day) for ranking in near for day in ranking[:CRITICAL_DAYS]})
        # Most of a shortfall comes from a few days, so the strata are narrow where the stress is high.
        edges = np.unique((np.linspace(0, 1, SAMPLE_DAYS + 1) ** 2 * len(days)).round().astype(int))
        strata = np.split(ranked[0], edges[1:-1])
        sample = {int(stratum[len(stratum) // 2]): float(len(stratum)) for stratum in strata}
        return cls(critical, sample, probe_mw * float(shares.min().clip(0.05, 20)))


@dataclass(frozen=True)
class Capacity:
    """The result of a search."""

    p_mw: float
    """The rating of each device."""
    binding: Limit
    """The limit that is exceeded at a 2 % higher rating."""
    days: Days
    """The whole period at `p_mw`."""
    critical: Sequence[int] = ()
    whole_runs: int = 0


class Search:
    """Finds a rating that keeps all limits over the whole period, where 2 % more does not."""

    def __init__(self, before: Days, screening: Screening, max_shortfall_percent: float, levels: range) -> None:
        """`before` is the whole period without new devices, and `levels` are those that may be tried."""
        self._before, self._screening, self._bound, self._levels = before, screening, max_shortfall_percent, levels
        self._critical = set(screening.critical)
        self._single: dict[int, dict[int, Day]] = {}
        self._whole: dict[int, Days] = {}
        """By level, the results of runs of the whole period. `_single` has those of days that were run alone."""
        self._correction = 1.0
        """The true shortfall divided by the sample's, at the last confirmation."""

    def run(self) -> Steps[Capacity]:
        if excess_of(self._before).max() > 0:
            return Capacity(0.0, nearest_limit(self._before), self._before)
        bottom, top = self._levels[0], self._levels[-1]
        level = int(np.clip(level_of(self._screening.p_mw), bottom, top))
        # `low` has passed over the whole period, and `high` has failed.
        low: int | None = None
        high: int | None = None
        for round_ in itertools.count():
            if round_ < ESTIMATED_ROUNDS:
                judge = self._on_critical_days if self._saves_time else self._on_whole_period
                level = yield from self._highest_passing(judge, level, MORE_LEVELS if round_ else FIRST_STRIDE)
            elif low is not None and high is not None:
                level = (low + high) // 2
            else:
                level += (MORE_LEVELS << (round_ - ESTIMATED_ROUNDS + 1)) * (-1 if low is None else 1)
            level = min(level, top if high is None else high - MORE_LEVELS)
            level = max(level, bottom if low is None else low + MORE_LEVELS)

            if (yield from self._on_whole_period(level)).max() <= 0:
                low, high = level, high if high is None or high > level else None
            else:
                high = level
            yield from self._learn_from(level)
            if low is None and level <= bottom:
                return self._capacity(None, self._binding(self._whole[level]))
            if low is not None and (binding := (yield from self._failure_above(low))):
                return self._capacity(low, binding)
            if low is not None and low >= top:
                return self._capacity(low, Limit("none"))
        raise AssertionError

    @property
    def _saves_time(self) -> bool:
        """Whether the critical days are so few that it is worth running them on their own."""
        return 2 * len(self._critical) < len(self._before)

    def _capacity(self, level: int | None, binding: Limit) -> Capacity:
        p_mw, days = (0.0, self._before) if level is None else (rating_mw(level), self._whole[level])
        return Capacity(p_mw, binding, days, sorted(self._critical), len(self._whole))

    def _highest_passing(self, judge: Callable[[int], Steps[Floats]], level: int, stride: int) -> Steps[int]:
        """A level that keeps all limits by `judge`, while the next one does not; or else the end of the range."""
        found: dict[bool, tuple[int, Floats]] = {}
        widths = [math.inf, math.inf]
        while True:
            excess = yield from judge(level)
            found[passes := bool(excess.max() <= 0)] = level, excess
            if len(found) == 1:
                if level >= self._levels[-1] if passes else level <= self._levels[0]:
                    return level
                level = int(np.clip(level + (stride if passes else -stride), self._levels[0], self._levels[-1]))
                stride *= 2
                continue
            low, high = found[True][0], found[False][0]
            if high - low == 1:
                return low
            # Interpolation is slow where a controller holds the grid at its limit, and bisection then takes over.
            level = _crossing(*found[True], *found[False]) if 2 * (high - low) <= widths[-2] else (low + high) // 2
            level, widths = int(np.clip(level, low + 1, high - 1)), [widths[-1], high - low]

    def _on_whole_period(self, level: int) -> Steps[Floats]:
        """The excess of each kind of limit, and then that of the shortfall."""
        if level not in self._whole:
            self._whole[level] = yield Request(rating_mw(level), None)
        return self._excess(self._whole[level], shortfall_percent(self._whole[level], self._before))

    def _on_critical_days(self, level: int) -> Steps[Floats]:
        """An estimate of `_on_whole_period`."""
        days = yield from self._days(level, sorted(self._critical))
        shortfall = shortfall_percent(days, self._before)
        # The critical days have the largest shortfall, so the other days matter only if these exceed the bound.
        if shortfall > self._bound + ROUNDING_PERCENT:
            shortfall = self._correction * (yield from self._sampled_shortfall(level))
        return self._excess(days, shortfall)

    def _excess(self, days: Days, shortfall: float) -> Floats:
        return np.append(excess_of(days), (shortfall - self._bound - ROUNDING_PERCENT) / 100)

    def _sampled_shortfall(self, level: int) -> Steps[float]:
        sample = dict.fromkeys(self._critical, 1.0) | self._screening.sample
        return shortfall_percent((yield from self._days(level, sorted(sample))), self._before, sample)

    def _days(self, level: int, wanted: list[int]) -> Steps[Days]:
        known = self._single.setdefault(level, {})
        if missing := [day for day in wanted if day not in known]:
            known |= yield Request(rating_mw(level), missing)
        return {day: known[day] for day in wanted}

    def _learn_from(self, level: int) -> Steps[None]:
        """Adds the days that a confirmation has shown to be critical, and corrects the estimate of the shortfall."""
        whole = self._whole[level]
        worst = sorted(whole, key=lambda day: -max(whole[day].excess))[:CRITICAL_DAYS]
        self._critical.update(day for day in worst if max(whole[day].excess) > 0)
        if self._saves_time and (true := shortfall_percent(whole, self._before)) > self._bound / 2 + ROUNDING_PERCENT:
            if true > self._bound:
                self._critical.add(self._most_lost(whole))
            if (sampled := (yield from self._sampled_shortfall(level))) > ROUNDING_PERCENT:
                self._correction = true / sampled

    def _failure_above(self, level: int) -> Steps[Limit | None]:
        """The limit that is exceeded at 2 % more than a confirmed level, if that is known without another whole run."""
        above = level + MORE_LEVELS
        if above in self._whole:
            return self._binding(self._whole[above]) if (yield from self._on_whole_period(above)).max() > 0 else None
        single = self._single.get(level, {})
        # Single days prove a violation only if they reproduce the whole run, which shows that no state carries over.
        repeats = all(
            np.allclose(day.excess, self._whole[level][number].excess, rtol=0, atol=SAME_EXCESS)
            for number, day in single.items()
        )
        if single and repeats:
            days = yield from self._days(above, sorted(single))
            return nearest_limit(days) if excess_of(days).max() > 0 else None
        return None

    def _binding(self, whole: Days) -> Limit:
        if excess_of(whole).max() > 0:
            return nearest_limit(whole)
        day = whole[self._most_lost(whole)]
        held = day.nearest if max(day.excess) > -HELD_EXCESS else Limit("none")
        worst = shortfall_percent(whole, self._before)
        return Limit("shortfall_percent", held.target, held.index, self._bound, worst, held.time_ms)

    def _most_lost(self, whole: Days) -> int:
        return max(whole, key=lambda day: whole[day].lost - self._before[day].lost)


def _crossing(low: int, below: Floats, high: int, above: Floats) -> int:
    """The level at which the first limit is reached, by linear interpolation between a pass and a failure."""
    passed = above > 0
    if not np.isfinite([*above[passed], *below[passed]]).all():
        return (low + high) // 2
    share = float((below[passed] / (below[passed] - above[passed])).min())
    return level_of(rating_mw(low) + share * (rating_mw(high) - rating_mw(low)))
