"""Which controls pay on attention and matrix kernels: the measurements behind the `att` variant.

Needs a GPU, PyTorch and Triton. For each kernel it tunes with the default variant, and then
measures every control alone against the baseline, interleaved.
"""

import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import triton

from catalog.controls.candidate import Candidate
from catalog.controls.registry import split_key
from catalog.frameworks.triton import tune
from catalog.jobs.job import STRATEGIES
from catalog.tuner.search import confirmation
from catalog.tuner.search.climbing import climb

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import triton_attention
import triton_matmul

alone = defaultdict(list)  # control: its confirmed gains


def climb_and_confirm_each(search, seed):
    singles = search.evaluate(Candidate([each]) for each in search.domain.settings()).values()
    distinct = [
        t for t in singles if t.status == "ok" and t.fingerprint != search.baseline.fingerprint
    ]
    best = {}
    for trial in distinct:
        estimate = confirmation.confirm(search, trial)
        name = split_key(next(iter(trial.candidate)))[0]
        if confirmation.is_gain(search, estimate):
            best[name] = max(best.get(name, 0), estimate.speedup)
    for name, gain in best.items():
        alone[name].append(gain)
    climb(search, seed)


def cases():
    kernel, (a, b) = triton_matmul.matmul_kernel.fn, triton_matmul.inputs()
    c = a.new_empty(4096, 4096)
    for config in [*triton_matmul.CONFIGS, triton.Config({"BM": 128, "BN": 128, "BK": 32}, 4, 4)]:
        tile = config.kwargs
        launch = kernel[4096 // tile["BM"], 4096 // tile["BN"]]
        call = partial(launch, a, b, c, 4096, 4096, 4096, **config.all_kwargs())
        yield f"matmul {list(tile.values())}", kernel, call
    for features, *tile in [(64, 128, 64, 8), (64, 64, 64, 4), (64, 128, 64, 4), (128, 128, 64, 8)]:
        q, k, v = (each[:16].clone() for each in triton_attention.inputs(features))
        call = partial(triton_attention.attention, q, k, v, *tile)
        yield f"attention {features} {tile}", triton_attention.attention_kernel, call


if __name__ == "__main__":
    STRATEGIES["each"] = climb_and_confirm_each
    for label, kernel, call in cases():
        result = tune(kernel, call, strategy="each", budget=250)
        failed = [trial.detail[-200:] for trial in result.trials if trial.status != "ok"]
        gives = {name: round(gain, 3) for name, gain in result.contributions.items()}
        print(
            f"{label}: {result.speedup:.3f}x {gives}; {len(failed)} failed", *failed[:1], flush=True
        )
    for name, gains in alone.items():
        print(f"{name}: pays alone on {len(gains)} kernels, at best {max(gains):.3f}x")
