"""Optuna's samplers as a strategy: TPE for one objective, NSGA-II for several."""

from catalog.base.errors import missing_extra
from catalog.schema.run import Candidate
from catalog.tuner.search.domain import key_of
from catalog.tuner.search.loop import Search

_BATCH = 16  # fixed, so that a resumed search asks the same questions on any machine
_PATIENCE = 10  # batches with nothing new in them, after which the space counts as exhausted


def optuna_search(search: Search, seed: int) -> None:
    try:
        import optuna
    except ImportError:
        raise missing_extra("optuna", "The optuna strategy") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    goals, dimensions = search.objectives, search.domain.dimensions
    sampler = (
        optuna.samplers.NSGAIISampler(seed=seed, population_size=2 * _BATCH)
        if len(goals) > 1
        else optuna.samplers.TPESampler(seed=seed, constant_liar=True)
    )
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * len(goals))
    # Start beside the baseline: a random choice for every control at once is nearly always bad.
    untouched = {dimension.name: 0 for dimension in dimensions}
    for changed in ({}, *({dimension.name: 1} for dimension in dimensions)):
        study.enqueue_trial(untouched | changed)

    def candidate(trial: optuna.Trial) -> Candidate:
        picks = {d: trial.suggest_categorical(d.name, range(len(d.values) + 1)) for d in dimensions}
        return search.domain.apply({}, *((d.name, d.values[i - 1]) for d, i in picks.items() if i))

    idle = 0
    while idle < _PATIENCE:
        asked, before = [study.ask() for _ in range(_BATCH)], len(search.trials)
        candidates = list(map(candidate, asked))
        results = {key_of(trial.candidate): trial for trial in search.evaluate(candidates)}
        for question, chosen in zip(asked, candidates, strict=True):
            result = results.get(key_of(chosen))
            if result and result.status == "ok":
                study.tell(question, [search.cost(result, goal) for goal in goals])
            else:
                study.tell(question, state=optuna.trial.TrialState.PRUNED)
        idle = idle + 1 if len(search.trials) == before else 0
