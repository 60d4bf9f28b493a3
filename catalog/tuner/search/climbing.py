"""The default strategy: a few bold openings, each control alone, combinations, and a climb."""

import math
import random
from itertools import combinations, product
from typing import Any

from catalog.controls.candidate import Axis, Candidate, Setting
from catalog.schema.run import Trial
from catalog.tuner.search.loop import Search, candidate_of

_SMALL_GRID = 32  # of application parameters; a larger one is descended one parameter at a time
_HARMFUL = 0.05  # a setting that costs this much alone is not tried in company
_PROGRESS = 0.002  # a smaller step may well be noise
_COMBINED = 8
_CLIMBS = 4
_SCATTER_SIZE, _PATIENCE = 96, 3
_PROMISING, _DECISIVE = 0.01, 0.08  # gains of an opening: to search on top of it, and only there


def climb(search: Search[Any], seed: int) -> None:
    goal, plain = search.objectives[0], _best_parameters(search)
    _try_openings(search, plain)
    opened, starts = _best(search, goal), [plain]
    if _gains(search, goal, plain, opened, _PROMISING):
        starts = [opened] if _gains(search, goal, plain, opened, _DECISIVE) else [opened, plain]
    useful = [_explore(search, start) for start in starts]
    for goal, settings in useful[0].items():
        _scatter(search, goal, settings, random.Random(seed))


def _explore(search: Search[Any], start: Trial) -> dict[str, list[Setting]]:
    """Search from one candidate, and return the settings that were of use for each objective."""
    effects = _each_alone(search, start)
    useful = {goal: _useful_settings(search, goal, start, effects) for goal in search.objectives}
    for goal, settings in useful.items():
        tried_alone = [setting for setting in settings if setting in effects]
        helpful = [each for each in tried_alone if _gains(search, goal, start, effects[each], 0)]
        _combine(search, start, helpful)
        _try_openings(search, _best(search, goal))
        _ascend(search, goal, settings)
    return useful


def _try_openings(search: Search[Any], start: Trial) -> None:
    domain = search.domain
    search.evaluate(domain.combine(candidate_of(start), *each.settings) for each in domain.openings)


def _best_parameters(search: Search[Any]) -> Trial:
    """Settle the parameters first: they change the kernel more than any control does."""
    goal, settings = search.objectives[0], _parameter_settings(search)
    grid: dict[Axis, list[Setting | None]] = {}
    for setting in settings:
        grid.setdefault(setting.axis, [None]).append(setting)  # None is the baseline's value
    if math.prod(map(len, grid.values())) <= _SMALL_GRID:
        search.evaluate(Candidate(filter(None, point)) for point in product(*grid.values()))
    else:
        _ascend(search, goal, settings)
    return _best(search, goal)


def _each_alone(search: Search[Any], start: Trial) -> dict[Setting, Trial]:
    """Try every setting by itself, and return one for each kind of new code that came of it."""
    candidates = {}
    for setting in search.domain.settings():
        if setting.axis.kind != "parameter":
            candidates[setting] = search.domain.combine(candidate_of(start), setting)
    trials = search.evaluate(candidates.values())
    seen, effects = {start.fingerprint}, {}
    for setting, candidate in candidates.items():
        trial = trials.get(candidate)
        if trial and trial.status == "ok" and trial.fingerprint not in seen:
            seen.add(trial.fingerprint)
            effects[setting] = trial
    return effects


def _useful_settings(
    search: Search[Any], goal: str, start: Trial, effects: dict[Setting, Trial]
) -> list[Setting]:
    """The settings that are worth trying in company, the most promising first."""
    useful = [
        each for each, trial in effects.items() if _gains(search, goal, start, trial, -_HARMFUL)
    ]
    useful.sort(key=lambda setting: search.cost(effects[setting], goal))
    for dimension in search.domain.dimensions:
        if dimension.latent:
            useful += dimension.settings
    return list(dict.fromkeys(useful + _parameter_settings(search)))


def _combine(search: Search[Any], start: Trial, helpful: list[Setting]) -> None:
    """Try the leading settings in pairs, and all together as far as each one."""
    best_on_axis: dict[Axis, Setting] = {}
    for setting in helpful:
        best_on_axis.setdefault(setting.axis, setting)
    leaders = list(best_on_axis.values())[:_COMBINED]
    chains = [leaders[: count + 1] for count in range(len(leaders))]
    groups = [*chains, *map(list, combinations(leaders, 2))]
    # In reverse, so that of two settings in conflict the better one stays.
    search.evaluate(
        search.domain.combine(candidate_of(start), *reversed(group)) for group in groups
    )


def _ascend(search: Search[Any], goal: str, settings: list[Setting]) -> None:
    """Add or drop one setting of the best candidate, for as long as that gains."""
    for _ in range(_CLIMBS):
        best = _best(search, goal)
        here = candidate_of(best)
        fewer = [here.without(setting.axis) for setting in here.settings]
        more = [search.domain.combine(here, setting) for setting in settings]
        search.evaluate(fewer + more)
        if not _gains(search, goal, best, _best(search, goal), _PROGRESS):
            return


def _scatter(search: Search[Any], goal: str, useful: list[Setting], chance: random.Random) -> None:
    """Take random steps from the leaders, for gains that no single setting leads to."""
    everything, idle = search.domain.settings(), 0

    def draw_setting() -> Setting:
        if useful and chance.random() < 0.8:
            return useful[int(len(useful) * chance.random() ** 2)]  # the better, the likelier
        return chance.choice(everything)

    def step_from(leaders: list[Trial]) -> Candidate:
        origin = candidate_of(chance.choice(leaders))
        steps = [draw_setting() for _ in range(chance.randint(1, 3))]
        return search.domain.combine(origin, *steps)

    while everything and idle < _PATIENCE:
        leaders = search.ranked(goal, _COMBINED)
        search.evaluate([step_from(leaders) for _ in range(_SCATTER_SIZE)])
        has_gained = _gains(search, goal, leaders[0], _best(search, goal), _PROGRESS)
        idle = 0 if has_gained else idle + 1


def _parameter_settings(search: Search[Any]) -> list[Setting]:
    return [setting for setting in search.domain.settings() if setting.axis.kind == "parameter"]


def _best(search: Search[Any], goal: str) -> Trial:
    return search.ranked(goal, 1)[0]


def _gains(search: Search[Any], goal: str, old: Trial, new: Trial, margin: float) -> bool:
    """Whether `new` is better than `old` by more than a share `margin` of it."""
    before = search.cost(old, goal)
    return search.cost(new, goal) < before - margin * abs(before)
