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


# These are written as most people write kernels: sizes are arguments, and nothing is __restrict__.


def matmul(n=1536):
    return (n // 16,) * 2, (16, 16), [zeros(n * n), floats(n * n), floats(n * n), *[i32(n)] * 3]


def blur(width=3840, height=2160, radius=3):
    arrays = [zeros(width * height), floats(width * height), floats((2 * radius + 1) ** 2)]
    return (width // 32, height // 8), (32, 8), [*arrays, i32(width), i32(height), i32(radius)]


def softmax(rows=1 << 15, columns=1000):
    arrays = [zeros(rows * columns), floats(rows * columns)]
    return (rows // 8,), (256,), [*arrays, i32(rows), i32(columns)]


def kmeans(n=1 << 20, clusters=32, dimensions=16):
    arrays = [zeros(n, i32), floats(n * dimensions), floats(clusters * dimensions)]
    return (n // 256,), (256,), [*arrays, i32(n), i32(clusters), i32(dimensions)]


def pooling(maps=2048, side=112):
    arrays = [zeros(maps * 55 * 55), floats(maps * side * side)]
    return (4096,), (256,), [*arrays, *map(i32, (maps, side, side, 3, 2))]


def maxwell(n=256):
    fields = [floats(n**3) for _ in range(6)]
    return (n // 32, n // 8, n), (32, 8), [*fields, np.float32(0.01), *[i32(n)] * 3]


def tridiagonal(size=128, systems=1 << 17):
    n = size * systems
    arrays = [zeros(n), zeros(n), floats(n), floats(n, 3, 4), floats(n), floats(n)]
    return (systems // 128,), (128,), [*arrays, i32(size), i32(systems)]


def kinetics(n=1 << 19):
    arrays = [zeros(24 * n, np.float64), floats(24 * n, 0, 1, np.float64)]
    return (n // 128,), (128,), [*arrays, floats(n, 900, 2500, np.float64), i32(n)]


LAUNCHES = {path.stem: globals()[path.stem] for path in sorted(FOLDER.glob("*.cu"))}
