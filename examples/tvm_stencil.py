"""Tune the CUDA that TVM generates, for fewer registers, and build with the recipe.

TVM compiles only where there is an NVIDIA driver. tvm_stencil_timed.py tunes for time.
"""

import tvm
from tvm import te

from catalog.frameworks import tvm as tuner

TARGET = tvm.target.Target({"kind": "cuda", "arch": "sm_90"}, host="c")


def build(n=1 << 20, taps=64):
    signal, weights = (
        te.placeholder((n + taps,), name="signal"),
        te.placeholder((taps,), name="weights"),
    )
    out = te.compute(
        (n,), lambda i: sum(signal[i + k] * weights[k] for k in range(taps)), name="out"
    )
    schedule = tvm.s_tir.Schedule(te.create_prim_func([signal, weights, out]))
    (loop,) = schedule.get_loops(schedule.get_sblock("out"))
    for part, axis in zip(
        schedule.split(loop, [None, 256]), ("blockIdx.x", "threadIdx.x"), strict=True
    ):
        schedule.bind(part, axis)
    with TARGET:
        return tvm.compile(schedule.mod, TARGET)


if __name__ == "__main__":
    result = tuner.tune(build, block=256, objectives=["registers"], budget=12)
    print(result.baseline, "->", result.best, "with", result.recipe.controls)
    with tuner.apply(result.recipe, strict=True):
        module = build()
