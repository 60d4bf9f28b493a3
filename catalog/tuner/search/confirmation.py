"""Choose a finished search's winner, and measure its gain without bias.

The best of many noisy measurements is too good, so none that helped to choose the winner is
reported. The finalists are compared, the winner loses the settings that it does not need, and only
then is it measured against the baseline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from catalog.base.errors import TuningError
from catalog.controls.candidate import Setting
from catalog.schema.run import Trial
from catalog.tuner.failures import CandidateError
from catalog.tuner.objectives import figure
from catalog.tuner.search.loop import Search, candidate_of

LEAST_GAIN = 1.005  # a smaller speed-up is reported as no gain
# The speed-up that one setting must give to stay in the winner.
_SETTING_GAIN = 1.003
_FRAGILE_SETTING_GAIN = 1.005  # for a cache hint, or a control that rules out some launches
_WHOLE_FILE_SETTING_GAIN = 1.01  # for a control that also changes other kernels


@dataclass(frozen=True)
class Estimate:
    """A gain over a reference, with its 95% interval and the two medians."""

    speedup: float
    interval: tuple[float, float]
    baseline: float
    value: float

    @property
    def failed(self) -> bool:
        """Whether the candidate failed while it was being measured again."""
        return math.isnan(self.value)

    @property
    def slowdown(self) -> float:
        """How many times better the reference is."""
        return 1 / self.speedup

    def describe(self, objective: str) -> str:
        change = (
            f"{objective}: {figure(objective, self.baseline)} -> {figure(objective, self.value)}"
        )
        low, high = self.interval
        if low == high:  # a static figure
            return f"{change}."
        return f"{change}, {self.speedup:.3f}x (95% interval {low:.3f} to {high:.3f})."


class Winner(NamedTuple):
    """A search's winner, and what each of its settings gives. The baseline has no estimate."""

    trial: Trial
    gains: dict[Setting, float]
    estimate: Estimate | None


class _Finalist(NamedTuple):
    """One of a search's best trials, with its gain over the baseline."""

    trial: Trial
    estimate: Estimate


def settle(search: Search[Any]) -> Winner:
    """Choose, simplify and confirm a winner. Without a clear gain, the answer is the baseline."""
    chosen = _choose_among_finalists(search)
    softened = _prefer_gentler_settings(search, chosen)
    winner, gains = _drop_needless_settings(search, softened)
    if winner.candidate:
        confirmed = confirm(search, winner)
        if is_gain(search, confirmed):
            return Winner(winner, gains, confirmed)
    return Winner(search.baseline, {}, None)


def is_noisy(search: Search[Any]) -> bool:
    """Whether the first objective is one that this search measures, and so differs each time."""
    return search.objectives[0] in (*search.meter.objectives, "compile-time")


def is_gain(search: Search[Any], estimate: Estimate) -> bool:
    """Whether even the low end of an estimate's interval is a gain worth having."""
    return estimate.interval[0] > (LEAST_GAIN if is_noisy(search) else 1)


def _choose_among_finalists(search: Search[Any]) -> Trial:
    """Compare the best few with the baseline. Of those that do best, take the least restricting."""
    goal = search.objectives[0]
    effort = search.meter.effort
    ranked = search.ranked(goal, effort.finalists)
    safe = search.build_pool.map(search.tunable.made_safe, map(candidate_of, ranked))
    trials = []
    for trial in search.examine(list(dict.fromkeys(safe))):
        if trial.status == "ok" and trial.fingerprint != search.baseline.fingerprint:
            trials.append(trial)
    estimates = estimate_gains(
        search, "selection", search.baseline, trials, effort.selection_rounds
    )
    finalists = map(_Finalist, trials, estimates)
    better = [finalist for finalist in finalists if finalist.estimate.speedup > 1]
    if not better:
        return search.baseline
    if any(min(measured.baseline, measured.value) <= 0 for _, measured in better):
        # Ratios cannot rank values at or below zero.
        best_of = max if search.maximizes(goal) else min
        return best_of(better, key=lambda finalist: finalist.estimate.value).trial
    better.sort(key=lambda finalist: -finalist.estimate.speedup)
    margin = _SETTING_GAIN if is_noisy(search) else 1
    good_enough = better[0].estimate.speedup / margin
    equals = [finalist.trial for finalist in better if finalist.estimate.speedup >= good_enough]
    return min(equals, key=lambda trial: search.domain.restrictions(candidate_of(trial)))


def _prefer_gentler_settings(search: Search[Any], winner: Trial) -> Trial:
    """Exchange each of the winner's settings for a less restricting one that does as well."""
    rounds = search.meter.effort.selection_rounds
    domain = search.domain
    searched = set(domain.settings())
    for setting in candidate_of(winner).settings:
        if domain.gentler.get(setting) not in searched:
            continue
        rest = candidate_of(winner).without(setting.axis)
        (gentler,) = search.examine([domain.combine(rest, domain.gentler[setting])])
        if gentler.status != "ok":
            continue
        (measured,) = estimate_gains(search, "softening", winner, [gentler], rounds)
        if measured.slowdown <= _gain_to_stay(search, setting):
            winner = gentler
    return winner


def _drop_needless_settings(
    search: Search[Any], winner: Trial
) -> tuple[Trial, dict[Setting, float]]:
    """Drop the winner's settings that do not matter.

    Returns what is left, and for each of its settings the gain over the winner without it.
    """
    rounds = search.meter.effort.selection_rounds
    while winner.candidate:
        trial_without = _try_without_each_setting(search, winner)
        trials = list(trial_without.values())
        same_code = [trial for trial in trials if trial.fingerprint == winner.fingerprint]
        if same_code:
            winner = same_code[0]
            continue
        estimates = estimate_gains(search, "stripping", winner, trials, rounds)
        gains = {}
        needless = []
        for setting, measured in zip(trial_without, estimates, strict=True):
            gains[setting] = measured.slowdown
            if measured.slowdown <= _gain_to_stay(search, setting):
                needless.append(setting)
        if not needless:
            return winner, gains
        needless.sort(key=gains.__getitem__)
        winner = _without_many(search, winner, needless) or trial_without[needless[0]]
    return winner, {}


def _try_without_each_setting(search: Search[Any], winner: Trial) -> dict[Setting, Trial]:
    """For each of the winner's settings, the trial that lacks it, unless that one fails."""
    whole = candidate_of(winner)
    settings = sorted(whole.settings, key=lambda setting: setting.axis.key)
    trials = search.examine([whole.without(setting.axis) for setting in settings])
    pairs = zip(settings, trials, strict=True)
    return {setting: trial for setting, trial in pairs if trial.status == "ok"}


def _without_many(search: Search[Any], winner: Trial, needless: list[Setting]) -> Trial | None:
    """The winner without all or half of its needless settings, if it does as well that way.

    Dropping many at once saves a round of builds for each. It must be measured, though, since two
    settings may each be needless only while the other is there.
    """
    candidates = []
    for count in (len(needless), len(needless) // 2):
        if count > 1:
            axes = [setting.axis for setting in needless[:count]]
            candidates.append(candidate_of(winner).without(*axes))
    trials = [trial for trial in search.examine(candidates) if trial.status == "ok"]
    rounds = search.meter.effort.selection_rounds
    estimates = estimate_gains(search, "stripping", winner, trials, rounds)
    # Together they may cost no more than the most that any one of them must gain to stay.
    bearable = max(_gain_to_stay(search, setting) for setting in needless)
    for trial, measured in zip(trials, estimates, strict=True):
        if measured.slowdown <= bearable:
            return trial
    return None


def confirm(search: Search[Any], trial: Trial) -> Estimate:
    """Measure a trial against the baseline, with samples that had no part in choosing it."""
    rounds = search.meter.effort.confirmation_rounds
    return estimate_gains(search, "confirmation", search.baseline, [trial], rounds)[0]


def estimate_gains(
    search: Search[Any], purpose: str, reference: Trial, trials: Sequence[Trial], rounds: int
) -> list[Estimate]:
    """Estimate each trial's gain over a reference, from samples taken in turns."""
    objective = search.objectives[0]
    if not trials:
        return []
    try:
        if is_noisy(search):
            rows = search.compare(purpose, [reference, *trials], rounds)
        else:
            rows = [[trial.values[objective]] for trial in (reference, *trials)]
    except CandidateError as error:
        if error.is_machine_fault:
            raise TuningError(f"{error}\nRun the same command to resume.") from None
        if len(trials) > 1:  # find out which of them it was
            return [
                estimate_gains(search, purpose, reference, [trial], rounds)[0] for trial in trials
            ]
        return [_FAILED]
    return [estimate(rows[0], row, search.maximizes(objective)) for row in rows[1:]]


def estimate(baseline: Sequence[float], values: Sequence[float], maximize: bool) -> Estimate:
    """The median of paired gains, and the sign test's 95% interval: no distribution is assumed."""
    gains = []
    for before, after in zip(baseline, values, strict=True):
        gains.append(gain(after, before) if maximize else gain(before, after))
    gains.sort()
    outside = _outside_each_end(len(gains))
    interval = gains[outside], gains[-1 - outside]
    return Estimate(median(gains), interval, median(baseline), median(values))


def _outside_each_end(count: int) -> int:
    """How many of `count` sorted samples lie beyond each end of their median's 95% interval."""

    def chance_of_at_most(heads: int) -> float:
        """For `count` tosses of a fair coin: each sample is as likely above the median as below."""
        return sum(math.comb(count, k) for k in range(heads + 1)) / (1 << count)

    outside = 0
    while chance_of_at_most(outside + 1) <= 0.025:
        outside += 1
    return outside


def gain(before: float, after: float) -> float:
    """How many times smaller `after` is than `before`.

    A ratio means nothing at zero and below, so there the gain is 1 plus the relative improvement.
    """
    if before > 0 and after > 0:
        return before / after
    change = abs(before - after) / (max(abs(before), abs(after)) or 1)
    return 1 + change if after <= before else 1 / (1 + change)


def pareto_front(search: Search[Any]) -> list[Trial]:
    """The trials that no other beats on every objective."""
    trial_by_costs: dict[tuple[float, ...], Trial] = {}
    for trial in search.ranked(search.objectives[0], len(search.trials)):
        costs = tuple(search.cost(trial, objective) for objective in search.objectives)
        trial_by_costs.setdefault(costs, trial)  # of equals, the simplest comes first
    front: list[tuple[float, ...]] = []
    for costs in sorted(trial_by_costs):  # in this order, only an earlier one can beat a later one
        if not any(_is_nowhere_worse(kept, costs) for kept in front):
            front.append(costs)
    return [trial_by_costs[costs] for costs in front]


def _is_nowhere_worse(costs: Sequence[float], others: Sequence[float]) -> bool:
    return all(cost <= other for cost, other in zip(costs, others, strict=True))


def _gain_to_stay(search: Search[Any], setting: Setting) -> float:
    """The gain that a setting must give to stay in the winner."""
    if not is_noisy(search):
        return 1
    if setting.axis in search.domain.reach_other_kernels:
        return _WHOLE_FILE_SETTING_GAIN
    is_fragile = setting.axis in search.domain.fragile | search.domain.restricting
    return _FRAGILE_SETTING_GAIN if is_fragile else _SETTING_GAIN


# For a candidate that passed once and then failed. Its speed-up is not 0, since `slowdown` divides
# by it.
_FAILED = Estimate(speedup=math.ulp(1), interval=(0, 0), baseline=math.nan, value=math.nan)
