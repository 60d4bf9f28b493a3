"""Tune an autotuned Triton matmul. The first run writes matmul.json; later runs apply it."""

from pathlib import Path

import torch
import triton
import triton.language as tl

from catalog.frameworks import triton as tuner

CONFIGS = [
    triton.Config({"BM": 128, "BN": 128, "BK": 64}, num_warps=8, num_stages=3),
    triton.Config({"BM": 128, "BN": 256, "BK": 64}, num_warps=8, num_stages=3),
    triton.Config({"BM": 64, "BN": 128, "BK": 64}, num_warps=4, num_stages=4),
]


@triton.autotune(CONFIGS, key=["M", "N", "K"])
@triton.jit
def matmul_kernel(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        inner = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * N + columns), total)
    tl.store(c + rows * N + columns, total.to(c.dtype.element_ty))


def matmul(a, b):
    """For sizes that are multiples of 256."""
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul_kernel[lambda tile: (m // tile["BM"], n // tile["BN"])](a, b, c, m, n, k)
    return c


def inputs():
    torch.manual_seed(0)
    return [torch.randn(4096, 4096, dtype=torch.float16, device="cuda") for _ in range(2)]


if __name__ == "__main__":
    a, b = inputs()
    if not Path("matmul.json").exists():
        result = tuner.tune(matmul_kernel, lambda: matmul(a, b))
        print(f"{result.speedup:.3f}x with {result.recipe.controls}")
        result.recipe.save("matmul.json")
    tuner.apply(matmul_kernel, "matmul.json")
    print(f"{triton.testing.do_bench(lambda: matmul(a, b)):.4f} ms")
