"""The benchmark's kernels: for each, its grid, its block and its arguments."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
chance = np.random.default_rng(0)
i32 = np.int32


def floats(count, low=-1.0, high=1.0, dtype=np.float32):
    return chance.random(count, dtype) * dtype(high - low) + dtype(low)


def integers(count, high, dtype=np.int32):
    return chance.integers(0, high, count, dtype)


def zeros(count, dtype=np.float32):
    return np.zeros(count, dtype)


def nearby(centres, reach, count):
    """Indices within `reach` of each centre, as a mesh or a cell list would give."""
    return ((centres + integers(len(centres), 2 * reach) - reach) % count).astype(i32)


def spmv(rows=1 << 19):
    lengths = integers(rows, 40) + 12
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(i32)
    columns = nearby(np.repeat(np.arange(rows), lengths), 4096, rows)
    return (rows // 32,), (256,), [zeros(rows), starts, columns, floats(len(columns)), floats(rows)]


def lennard_jones(n=1 << 18, count=64):
    neighbours = nearby(np.tile(np.arange(n), count), 256, n)
    return (n // 128,), (128,), [zeros(4 * n), floats(4 * n), neighbours, i32(count), i32(n)]


def sgemm(n=2048):
    return (16, 16), (256,), [zeros(n * n), floats(n * n), floats(n * n), i32(n)]


def nbody(n=33792):
    return (n // 128,), (128,), [zeros(4 * n), floats(4 * n), i32(n)]


def stencil(n=256):
    return (8, 32, 8), (32, 8), [zeros(n**3), floats(n**3), i32(n)]


def chacha(n=1 << 24):
    text, key = integers(n, 2**32, np.uint32), integers(16, 2**32, np.uint32)
    return (n // 4096,), (256,), [zeros(n, np.uint32), text, key]


def layernorm(n=1 << 25):
    return (n // 4096,), (256,), [zeros(n), floats(n), floats(4096), floats(4096)]


def transpose(n=5120):
    return (160, 160), (32, 8), [zeros(n * n), floats(n * n), i32(n)]


def options(n=1 << 22):
    terms = [floats(n, 1, top, np.float64) for top in (30, 100, 10)]
    return (n // 256,), (256,), [zeros(n, np.float64), zeros(n, np.float64), *terms]


def convolution(n=4096):
    return (128, 128), (32, 8), [zeros(n * n), floats((n + 8) ** 2), floats(81), i32(n)]


def boltzmann(n=128):
    return (n, n), (n,), [zeros(27 * n**3), floats(27 * n**3, 0.01, 0.05), i32(n)]


def attention(n=128 * 512 * 32):
    return (4, 128), (128,), [zeros(n), floats(n), floats(n), floats(n), i32(512)]


def cub_radix_sort(n=2048 * 4096):
    return (4096,), (128,), [zeros(n, np.uint32), integers(n, 2**32, np.uint32)]


def cub_merge_sort(n=2816 * 4096):
    return (4096,), (256,), [zeros(n), floats(n)]


def cub_scan(n=3840 * 8192):
    return (8192,), (256,), [zeros(n, i32), integers(n, 100)]


LAUNCHES = {path.stem: globals()[path.stem] for path in sorted(FOLDER.glob("*.cu"))}
