"""From a finished search to a figure that can be believed.

The best of many noisy measurements is too good, so none that helped to choose the winner is
reported. Finalists race, the winner is stripped, and only then is it measured against the baseline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from catalog.schema.run import Trial
from catalog.tuner.evaluation import CandidateError, figure
from catalog.tuner.search.domain import without
from catalog.tuner.search.loop import Search

LEAST_GAIN = 1.005
_MATTERS = 1.002
_MATTERS_TO_NEIGHBOURS = 1.01  # a control that also changes other kernels must give more


@dataclass(frozen=True)
class Estimate:
    speedup: float
    interval: tuple[float, float]
    baseline: float
    value: float

    @property
    def failed(self) -> bool:
        return math.isnan(self.value)

    def describe(self, objective: str) -> str:
        change = (
            f"{objective}: {figure(objective, self.baseline)} -> {figure(objective, self.value)}"
        )
        low, high = self.interval
        if low == high:  # a static figure
            return f"{change}."
        return f"{change}, {self.speedup:.3f}x (95% interval {low:.3f} to {high:.3f})."


def is_noisy(search: Search) -> bool:
    return search.objectives[0] in (*search.meter.objectives, "compile-time")


def is_gain(search: Search, estimate: Estimate) -> bool:
    return estimate.interval[0] > (LEAST_GAIN if is_noisy(search) else 1)


def choose_winner(search: Search) -> Trial:
    leaders = search.ranked(search.objectives[0], search.meter.effort.finalists)
    finalists = [trial for trial in leaders if trial.fingerprint != search.baseline.fingerprint]
    if not finalists:
        return search.baseline
    estimates = against(
        search, "selection", search.baseline, finalists, search.meter.effort.selection_rounds
    )
    better = [pair for pair in zip(estimates, finalists, strict=True) if pair[0].speedup > 1]
    if not better:
        return search.baseline
    if all(min(each.baseline, each.value) > 0 for each, _ in better):
        return max(better, key=lambda pair: pair[0].speedup)[1]
    # Ratios cannot rank values at or below zero.
    choose = max if search.maximizes(search.objectives[0]) else min
    return choose(better, key=lambda pair: pair[0].value)[1]


def strip(search: Search, winner: Trial) -> tuple[Trial, dict[str, float]]:
    """Drop what does not matter, one part at a time. Also returns what each other gives."""
    while winner.candidate:
        names = sorted(winner.candidate)
        lesser = dict(
            zip(names, search.examine([without(winner.candidate, n) for n in names]), strict=True)
        )
        working = {name: trial for name, trial in lesser.items() if trial.status == "ok"}
        if same := [trial for trial in working.values() if trial.fingerprint == winner.fingerprint]:
            winner = same[0]
            continue
        estimates = against(
            search,
            "stripping",
            winner,
            list(working.values()),
            search.meter.effort.selection_rounds,
        )
        gives = {
            name: 1 / estimate.speedup for name, estimate in zip(working, estimates, strict=True)
        }
        needless = [name for name in gives if gives[name] <= _threshold(search, name)]
        if not needless:
            return winner, gives
        winner = working[min(needless, key=gives.__getitem__)]
    return winner, {}


def confirm(search: Search, trial: Trial) -> Estimate:
    return against(
        search, "confirmation", search.baseline, [trial], search.meter.effort.confirmation_rounds
    )[0]


def against(
    search: Search, purpose: str, reference: Trial, trials: Sequence[Trial], rounds: int
) -> list[Estimate]:
    objective = search.objectives[0]
    if not trials:
        return []
    try:
        rows = (
            search.compare(purpose, [reference, *trials], rounds)
            if is_noisy(search)
            else [[trial.values[objective]] for trial in (reference, *trials)]
        )
    except CandidateError:
        if len(trials) > 1:  # find out which of them it was
            return [against(search, purpose, reference, [trial], rounds)[0] for trial in trials]
        return [_FAILED]
    return [estimate(rows[0], row, search.maximizes(objective)) for row in rows[1:]]


def estimate(baseline: Sequence[float], values: Sequence[float], maximize: bool) -> Estimate:
    """The median of paired gains, and the sign test's 95% interval: no distribution is assumed."""
    pairs = zip(values, baseline, strict=True) if maximize else zip(baseline, values, strict=True)
    gains = sorted(gain(*pair) for pair in pairs)
    count, outside = len(gains), 0
    while sum(math.comb(count, k) for k in range(outside + 2)) <= 0.025 * 2**count:
        outside += 1
    return Estimate(
        median(gains), (gains[outside], gains[-1 - outside]), median(baseline), median(values)
    )


def gain(before: float, after: float) -> float:
    """`before / after`. Where that has no meaning, as at zero, 1 plus the relative improvement."""
    if before > 0 and after > 0:
        return before / after
    change = abs(before - after) / (max(abs(before), abs(after)) or 1)
    return 1 + change if after <= before else 1 / (1 + change)


def pareto_front(search: Search) -> list[Trial]:
    costs = {
        tuple(search.cost(trial, objective) for objective in search.objectives): trial
        for trial in reversed(search.ranked(search.objectives[0], len(search.trials)))
    }
    front: list[tuple[float, ...]] = []
    for point in sorted(costs):  # in this order, only an earlier point can beat a later one
        if not any(all(a <= b for a, b in zip(kept, point, strict=True)) for kept in front):
            front.append(point)
    return [costs[point] for point in front]


def _threshold(search: Search, name: str) -> float:
    if not is_noisy(search):
        return 1
    return _MATTERS_TO_NEIGHBOURS if name in search.domain.spill_over else _MATTERS


# A candidate that passed once and fails when it is run again.
_FAILED = Estimate(math.ulp(1), (0, 0), math.nan, math.nan)
