"""How registers limit the blocks that fit on a multiprocessor."""

from catalog.schema.versions import capability

MAX_BLOCK = 1024
_WARP = 32
_PARTITIONS = 4  # a warp takes all its registers from one of these
_PARTITION_REGISTERS = 16_384
_GRANULE = 8
_MOST_REGISTERS = 255


def largest_block(registers: int) -> int:
    allocated = _ceiling(max(registers, 1), _GRANULE) * _GRANULE
    warps = _PARTITION_REGISTERS // (allocated * _WARP) * _PARTITIONS
    return min(MAX_BLOCK, warps * _WARP)


def register_steps(block: int, architecture: str) -> dict[int, int]:
    """For each register budget at which occupancy steps, the blocks that then fit."""
    threads, blocks = _resident_limits(capability(architecture))
    warps, steps = _ceiling(block, _WARP), {}
    for count in range(1, min(blocks, threads // (warps * _WARP)) + 1):
        budget = _PARTITION_REGISTERS // (_ceiling(count * warps, _PARTITIONS) * _WARP)
        steps[min(budget // _GRANULE * _GRANULE, _MOST_REGISTERS)] = count
    return steps


def _resident_limits(number: int) -> tuple[int, int]:
    """Threads and blocks, from the CUDA programming guide's table of capabilities."""
    if number == 75:
        return 1024, 16
    if number < 75 or number in (80, 90, 100, 103):
        return 2048, 32
    return 1536, 16 if number < 89 else 24


def _ceiling(value: int, divisor: int) -> int:
    return -(-value // divisor)
