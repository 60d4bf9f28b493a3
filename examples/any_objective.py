"""Minimise any Python function of a candidate: here, the size of a cubin. Needs nvcc, not a GPU."""

from pathlib import Path

from catalog import PtxasSearchSpace, tune

SOURCE = Path(__file__).parent / "spilling/ridge.cu"

result = tune(
    lambda candidate: len(candidate.compile(SOURCE, arch="sm_90", block=256)),
    PtxasSearchSpace(version="auto", variant="att"),
    budget=16,
)
print(result.baseline, "->", result.best, "with", result.recipe.controls)
