"""Tune TVM's stencil for time on a GPU. The first run writes stencil.json; later runs apply it."""

from pathlib import Path

import torch
from tvm_stencil import build

from catalog.frameworks import tvm as tuner

N, TAPS = 1 << 24, 64


def inputs():
    torch.manual_seed(0)
    return [torch.randn(size, device="cuda") for size in (N + TAPS, TAPS)]


def stencil(module, signal, weights):
    out = signal.new_empty(N)
    module(signal, weights, out)
    return out


def tune(**options):
    args = [torch.zeros(N), *inputs()]  # the generated kernel takes them in alphabetical order
    return tuner.tune(lambda: build(N, TAPS), grid=N // 256, block=256, args=args, **options)


if __name__ == "__main__":
    if not Path("stencil.json").exists():
        result = tune()
        print(f"{result.speedup:.3f}x with {result.recipe.controls}")
        result.recipe.save("stencil.json")
    with tuner.apply("stencil.json"):
        module = build(N, TAPS)
    print(stencil(module, *inputs()))
