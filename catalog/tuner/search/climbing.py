"""The default strategy: each control alone, then combine those that pay, then climb."""

import math
import random
from itertools import accumulate, combinations, product

from catalog.schema.run import Trial
from catalog.tuner.search.domain import PARAMETER, Move, key_of, without
from catalog.tuner.search.loop import Search

_SMALL_GRID = 32  # of application parameters; a larger one is descended one parameter at a time
_HARMFUL = 0.05  # a move that costs this much alone is not tried in company
_PROGRESS = 0.002  # a smaller step may well be noise
_COMBINED = 8
_CLIMBS = 4
_SCATTER_SIZE, _PATIENCE = 96, 3


def climb(search: Search, seed: int) -> None:
    start = _best_parameters(search)
    effects = _each_alone(search, start)
    useful = {goal: _useful_moves(search, goal, start, effects) for goal in search.objectives}
    for goal, moves in useful.items():
        _combine(
            search,
            start,
            [m for m in moves if m in effects and _gains(search, goal, start, effects[m], 0)],
        )
        _ascend(search, goal, moves)
    for goal, moves in useful.items():
        _scatter(search, goal, moves, random.Random(seed))


def _best_parameters(search: Search) -> Trial:
    """Parameters come first: they change the kernel more than any control does."""
    goal = search.objectives[0]
    moves = _parameter_moves(search)
    axes = [[(), *(((n, v),) for n, v in moves if n == name)] for name in dict(moves)]
    if math.prod(map(len, axes)) <= _SMALL_GRID:
        search.evaluate(dict(sum(choice, ())) for choice in product(*axes))
    else:
        _ascend(search, goal, moves)
    return _best(search, goal)


def _each_alone(search: Search, start: Trial) -> dict[Move, Trial]:
    """One move for each kind of new code. The others have no effect of their own here."""
    moves = [move for move in search.domain.moves() if not move[0].startswith(PARAMETER)]
    candidates = {move: search.domain.apply(start.candidate, move) for move in moves}
    trials = {key_of(trial.candidate): trial for trial in search.evaluate(candidates.values())}
    seen, effects = {start.fingerprint}, {}
    for move, candidate in candidates.items():
        trial = trials.get(key_of(candidate))
        if trial and trial.status == "ok" and trial.fingerprint not in seen:
            seen.add(trial.fingerprint)
            effects[move] = trial
    return effects


def _useful_moves(
    search: Search, goal: str, start: Trial, effects: dict[Move, Trial]
) -> list[Move]:
    """Best first."""
    harmless = [
        move for move, trial in effects.items() if _gains(search, goal, start, trial, -_HARMFUL)
    ]
    harmless.sort(key=lambda move: search.cost(effects[move], goal))
    latent = [(d.name, value) for d in search.domain.dimensions if d.latent for value in d.values]
    return list(dict.fromkeys([*harmless, *latent, *_parameter_moves(search)]))


def _combine(search: Search, start: Trial, helpful: list[Move]) -> None:
    best_of_each = list(dict(reversed(helpful)).items())
    leaders = sorted(best_of_each, key=helpful.index)[:_COMBINED]
    chains = list(accumulate([move] for move in leaders))
    # In reverse, so that of two moves in conflict the better one stays.
    groups = [*chains, *combinations(leaders, 2)]
    search.evaluate(search.domain.apply(start.candidate, *reversed(group)) for group in groups)


def _ascend(search: Search, goal: str, moves: list[Move]) -> None:
    for _ in range(_CLIMBS):
        best = _best(search, goal)
        fewer = [without(best.candidate, name) for name in best.candidate]
        search.evaluate([*fewer, *(search.domain.apply(best.candidate, move) for move in moves)])
        if not _gains(search, goal, best, _best(search, goal), _PROGRESS):
            return


def _scatter(search: Search, goal: str, moves: list[Move], chance: random.Random) -> None:
    """Random steps from the leaders, for gains that no single move leads to."""
    everything, idle = search.domain.moves(), 0
    while everything and idle < _PATIENCE:
        leaders = search.ranked(goal, _COMBINED)

        def step() -> Move:
            if moves and chance.random() < 0.8:
                return moves[int(len(moves) * chance.random() ** 2)]  # the better, the likelier
            return chance.choice(everything)

        search.evaluate(
            search.domain.apply(
                chance.choice(leaders).candidate, *(step() for _ in range(chance.randint(1, 3)))
            )
            for _ in range(_SCATTER_SIZE)
        )
        idle = 0 if _gains(search, goal, leaders[0], _best(search, goal), _PROGRESS) else idle + 1


def _parameter_moves(search: Search) -> list[Move]:
    return [move for move in search.domain.moves() if move[0].startswith(PARAMETER)]


def _best(search: Search, goal: str) -> Trial:
    return search.ranked(goal, 1)[0]


def _gains(search: Search, goal: str, old: Trial, new: Trial, margin: float) -> bool:
    before = search.cost(old, goal)
    return search.cost(new, goal) < before - margin * abs(before)
