"""Tune a causal attention kernel. The first run writes attention.json; later runs apply it."""

from pathlib import Path

import torch
import triton
import triton.language as tl

from catalog.frameworks import triton as tuner


@triton.jit
def attention_kernel(q, k, v, out, length, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1) * length * D
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM  # the longest rows start first
    rows, features = first + tl.arange(0, BM), tl.arange(0, D)
    query = tl.load(q + head + rows[:, None] * D + features[None, :])
    peak = tl.full((BM,), -float("inf"), tl.float32)
    mass, total = tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)
    for start in range(0, first + BM, BN):
        columns = start + tl.arange(0, BN)
        keys = tl.load(k + head + columns[None, :] * D + features[:, None])
        scores = tl.dot(query, keys) * (1.44269504 / D**0.5)
        scores = tl.where(rows[:, None] >= columns[None, :], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + head + columns[:, None] * D + features[None, :])
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        mass, peak = mass * fade + tl.sum(weights, 1), higher
    result = (total / mass[:, None]).to(out.dtype.element_ty)
    tl.store(out + head + rows[:, None] * D + features[None, :], result)


def attention(q, k, v, rows=128, columns=64, warps=8):
    """For [heads, length, features], with a length that is a multiple of 128."""
    heads, length, features = q.shape
    out = torch.empty_like(q)
    grid = (length // rows, heads)
    attention_kernel[grid](q, k, v, out, length, features, rows, columns, num_warps=warps)
    return out


def inputs(features=64):
    torch.manual_seed(0)
    return [torch.randn(64, 4096, features, dtype=torch.float16, device="cuda") for _ in range(3)]


if __name__ == "__main__":
    q, k, v = inputs()
    if not Path("attention.json").exists():
        # Also try every other installed ptxas.
        options = {"variant": "att", "ptxas_versions": ["all"]}
        result = tuner.tune(attention_kernel, lambda: attention(q, k, v), **options)
        print(f"{result.speedup:.3f}x with {result.recipe.controls}")
        result.recipe.save("attention.json")
    tuner.apply(attention_kernel, "attention.json")
    print(f"{triton.testing.do_bench(lambda: attention(q, k, v)):.4f} ms")
