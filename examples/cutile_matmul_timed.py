"""Tune cuTile's matmul for time on a GPU. The first run writes tiles.json; later runs apply it."""

from pathlib import Path

import cuda.tile as ct
import torch
from cuda.tile.compilation import CallingConvention, KernelSignature
from cutile_matmul import matmul
from triton.testing import do_bench

from catalog.frameworks import cutile as tuner


def inputs():
    torch.manual_seed(0)
    return [torch.randn(4096, 4096, dtype=torch.float16, device="cuda") for _ in range(2)]


def multiply(kernel, a, b):
    out = a.new_empty(len(a), b.shape[1])
    grid = (ct.cdiv(len(a), 128), ct.cdiv(b.shape[1], 64))
    ct.launch(torch.cuda.current_stream(), grid, kernel, (a, b, out))
    return out


def milliseconds(kernel):
    """Runs in a worker process, so it makes its own tensors. An exception rejects the candidate."""
    a, b = inputs()
    torch.testing.assert_close(multiply(kernel, a, b), a @ b, rtol=0.01, atol=0.1)
    return do_bench(lambda: multiply(kernel, a, b), warmup=5, rep=20, return_mode="median")


if __name__ == "__main__":
    if not Path("tiles.json").exists():
        a, b = inputs()
        convention = CallingConvention.cutile_python_v1()
        signature = KernelSignature.from_kernel_args(matmul, (a, b, a.clone()), convention)
        result = tuner.tune(matmul, signature, milliseconds, budget=30)
        print(f"{result.speedup:.3f}x with {result.recipe.parameters | result.recipe.controls}")
        result.recipe.save("tiles.json")
    print(f"{milliseconds(tuner.apply(matmul, 'tiles.json')):.4f} ms")
