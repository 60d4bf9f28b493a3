"""How registers and shared memory limit the blocks that fit on a multiprocessor."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from catalog.base import limits
from catalog.base.errors import warn
from catalog.schema.versions import capability

MAX_BLOCK = 1024
_WARP = 32
_PARTITIONS = 4  # of a multiprocessor's register file. A warp takes all its registers from one
_PARTITION_REGISTERS = 16_384
_REGISTER_GRANULE = 8  # registers are handed to a thread in groups of this many
_MOST_REGISTERS = 255


class Multiprocessor(NamedTuple):
    """The most that can be resident on one multiprocessor."""

    threads: int
    blocks: int
    shared_kib: int


# By compute capability. A test compares these with the toolkit's own headers.
MULTIPROCESSORS = {
    35: Multiprocessor(2048, 16, 48),
    37: Multiprocessor(2048, 16, 112),
    **dict.fromkeys((50, 53, 60, 62), Multiprocessor(2048, 32, 64)),
    **dict.fromkeys((52, 61, 70, 72), Multiprocessor(2048, 32, 96)),
    75: Multiprocessor(1024, 16, 64),
    80: Multiprocessor(2048, 32, 164),
    **dict.fromkeys((86, 88), Multiprocessor(1536, 16, 100)),
    87: Multiprocessor(1536, 16, 164),
    **dict.fromkeys((89, 120, 121), Multiprocessor(1536, 24, 100)),
    **dict.fromkeys((90, 100, 103), Multiprocessor(2048, 32, 228)),
    **dict.fromkeys((101, 110), Multiprocessor(1536, 24, 228)),
    107: Multiprocessor(1024, 16, 228),
}


@cache
def multiprocessor(architecture: str) -> Multiprocessor:
    """The limits of an architecture. For an unknown one, the smallest, with a warning."""
    if known := MULTIPROCESSORS.get(capability(architecture)):
        return known
    smallest = min(MULTIPROCESSORS.values())
    warn(
        f"This ciq-catalog does not know how many threads {architecture} holds, and assumes "
        f"{smallest.threads}. Upgrade it to search every register budget."
    )
    return smallest


def largest_block(registers: int) -> int:
    """The most threads that a block can have when each uses this many registers."""
    return min(MAX_BLOCK, _warps_that_fit(registers) * _WARP)


def resident_blocks(
    architecture: str, block: int, registers: int = 1, shared_bytes: int = 0
) -> int:
    """How many blocks of this size fit on one multiprocessor at once."""
    limit = multiprocessor(architecture)
    warps = _divide_rounding_up(block, _WARP)
    reserved = limits.KIB if capability(architecture) >= 80 else 0  # by the driver, for each block
    return min(
        limit.blocks,
        limit.threads // (warps * _WARP),
        _warps_that_fit(registers) // warps,
        limit.shared_kib * limits.KIB // max(shared_bytes + reserved, 1),
    )


def own_shared_bytes(architecture: str, bytes_in_cubin: int, relocatable: bool) -> int:
    """A kernel's static shared memory, without the KiB that the driver reserves for each block.

    From sm_90 on, a cubin that is not relocatable includes that KiB in a kernel's figure.
    """
    if capability(architecture) >= 90 and not relocatable:
        return max(bytes_in_cubin - limits.KIB, 0)
    return bytes_in_cubin


def register_steps(block: int, architecture: str) -> dict[int, int]:
    """The largest register budget for each level of occupancy, with the blocks that then fit."""
    warps_per_block = _divide_rounding_up(block, _WARP)
    blocks_by_budget = {}
    for blocks in range(1, resident_blocks(architecture, block) + 1):
        warps_per_partition = _divide_rounding_up(blocks * warps_per_block, _PARTITIONS)
        registers = _PARTITION_REGISTERS // (warps_per_partition * _WARP)
        budget = min(registers - registers % _REGISTER_GRANULE, _MOST_REGISTERS)
        blocks_by_budget[budget] = blocks
    return blocks_by_budget


def share_of_threads(architecture: str, block: int, blocks: int) -> float:
    """Occupancy as it is usually given: the share of a multiprocessor's warps that are in use."""
    warps = blocks * _divide_rounding_up(block, _WARP)
    return warps * _WARP / multiprocessor(architecture).threads


def launch_limit(
    grid: Sequence[int], block: Sequence[int], multiprocessors: int | None
) -> str | None:
    """A sentence if a launch's shape leaves much of the GPU idle, which no compiler can mend."""
    threads = math.prod(block)
    blocks = math.prod(grid)
    if threads < _WARP and blocks > 1:
        return (
            f"Its blocks have {threads} threads, which leave part of a warp of {_WARP} idle. "
            "Larger blocks may gain more than any control."
        )
    if multiprocessors and blocks < multiprocessors:
        return (
            f"Its launch fills {blocks} of the GPU's {multiprocessors} multiprocessors. More "
            "blocks may gain more than any control."
        )
    return None


def _warps_that_fit(registers: int) -> int:
    """How many warps one multiprocessor has registers for, at this many for each thread."""
    allocated = _divide_rounding_up(max(registers, 1), _REGISTER_GRANULE) * _REGISTER_GRANULE
    return _PARTITION_REGISTERS // (allocated * _WARP) * _PARTITIONS


def _divide_rounding_up(value: int, divisor: int) -> int:
    return -(-value // divisor)
