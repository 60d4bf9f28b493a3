"""Write the Tile IR probe corpus. Needs cuda-tile: `.venv-frameworks/bin/python` has it."""

from pathlib import Path

import cuda.tile as ct
from cuda.tile.compilation import ArrayConstraint, CallingConvention, KernelSignature, export_kernel

PACKAGE = Path(__file__).parent.parent / "catalog"
OLDEST_BYTECODE = "13.1"  # so that every tileiras reads it


@ct.kernel
def tiny(source, target):
    ct.store(target, (0, 0), ct.load(source, (0, 0), (1, 32)))


@ct.kernel
def matmul_softmax(a, b, out):
    total = ct.zeros((64, 64), ct.float32)
    for k in range(ct.num_tiles(a, 1, (64, 32))):
        left = ct.load(a, (ct.bid(0), k), (64, 32))
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, 64)), total)
    weights = ct.exp(total - ct.max(total, 1, keepdims=True))
    weights /= ct.sum(weights, 1, keepdims=True)
    ct.store(out, (ct.bid(0), ct.bid(1)), weights.astype(out.dtype))


def export(kernel, arrays: int, name: str, symbol: str) -> None:
    matrix = ArrayConstraint(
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
    signature = KernelSignature([matrix] * arrays, CallingConvention.cutile_python_v1(), symbol)
    export_kernel(
        kernel,
        [signature],
        PACKAGE / name,
        gpu_code="sm_100",
        output_format="tileir_bytecode",
        bytecode_version=OLDEST_BYTECODE,
        debug_info="none",
    )


if __name__ == "__main__":
    export(tiny, 2, "compilers/tiny.tilebc", "tiny")
    export(matmul_softmax, 3, "builders/corpus/kernels.tilebc", "matmul_softmax")
