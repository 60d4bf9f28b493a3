"""Tune a cuTile kernel's hints for the smallest code, and apply them. Needs tileiras, not a GPU.

cutile_matmul_timed.py tunes for time.
"""

import cuda.tile as ct
from cuda.tile.compilation import ArrayConstraint, CallingConvention, KernelSignature

from catalog.frameworks import cutile as tuner


@ct.kernel
def matmul(a, b, out):
    total = ct.zeros((128, 64), ct.float32)
    for k in range(ct.num_tiles(a, 1, (128, 32))):
        left, right = ct.load(a, (ct.bid(0), k), (128, 32)), ct.load(b, (k, ct.bid(1)), (32, 64))
        total = ct.mma(left, right, total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total.astype(out.dtype))


MATRIX = ArrayConstraint(
    ct.float16,
    2,
    index_dtype=ct.int32,
    stride_lower_bound_incl=0,
    alias_groups=(),
    may_alias_internally=False,
    stride_constant=(None, 1),
    stride_divisible_by=(8, 1),
    base_addr_divisible_by=16,
)
SIGNATURE = KernelSignature([MATRIX] * 3, CallingConvention.cutile_python_v1(), "matmul")

if __name__ == "__main__":
    result = tuner.tune(matmul, SIGNATURE, arch="sm_100", budget=12)
    print(result.baseline, "->", result.best, "with", result.recipe.parameters)
    tuned = tuner.apply(matmul, result.recipe, arch="sm_100", strict=True)  # launch this one
