"""Tune a Helion kernel. The first run writes softmax.json; later runs apply it."""

from pathlib import Path

import helion
import helion.language as hl
import torch
from triton.testing import do_bench

from catalog.frameworks import helion as tuner


@helion.kernel(config=helion.Config(block_sizes=[2], num_warps=8))
def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :].float(), dim=1).to(x.dtype)
    return out


def inputs():
    torch.manual_seed(0)
    return [torch.randn(16384, 4096, dtype=torch.bfloat16, device="cuda")]


if __name__ == "__main__":
    (x,) = inputs()
    if not Path("softmax.json").exists():
        result = tuner.tune(softmax, x)
        print(f"{result.speedup:.3f}x with {result.recipe.controls}")
        result.recipe.save("softmax.json")
    tuner.apply(softmax, "softmax.json")
    print(f"{do_bench(lambda: softmax(x)):.4f} ms")
