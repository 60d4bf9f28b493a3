"""Let Optuna shrink a kernel's cubin. Needs nvcc and the `optuna` extra, and no GPU."""

from pathlib import Path

import optuna

from catalog import Candidate, PtxasSearchSpace

SOURCE = Path(__file__).parent / "spilling/ridge.cu"
space = PtxasSearchSpace(version="auto", variant="att").load()


def size(candidate: Candidate) -> int:
    return len(candidate.compile(SOURCE, arch="sm_90", block=256))


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(lambda trial: size(space.suggest(trial)), n_trials=16)

best = space.candidate(study.best_params)
print(f"{size(space.candidate({}))} bytes -> {size(best)} bytes with {best.controls}")
