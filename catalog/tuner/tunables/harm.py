"""What a candidate must not do to the rest of a program, unless the user allows it.

Each check compares a candidate's code with `untuned`: the same source and parameters, built with
no control chosen.
"""

from catalog.compilers.machine_code import MachineCode

OTHER_KERNELS, SMALLER_BLOCKS = ALLOWANCES = ("other-kernels", "smaller-blocks")
_WARP = 32


def lost_launch(
    code: MachineCode, untuned: MachineCode, block: int | None, may_shrink: bool
) -> str | None:
    """Why some launch that works without the candidate would fail with it."""
    before, tuned = untuned.input.module.by_signature, set(code.entries)
    for entry in code.input.module.entries.values():
        if entry.signature not in before or not code.elf.has_code(entry.name):
            continue
        allowed, now = untuned.max_block_of(before[entry.signature]), code.max_block_of(entry)
        # Of the tuned kernel we know the real block. Any other may be launched with its largest.
        is_promised = entry.block_bound or entry not in tuned
        if now < allowed and is_promised and not may_shrink:
            return f"{entry.signature} would take blocks of {now} threads, not {allowed}."
        if entry.synchronises_its_grid:
            sizes = [block] if block and entry in tuned else range(_WARP, now + 1, _WARP)
            for size in sizes:
                if code.resident_blocks(entry, size) < untuned.resident_blocks(
                    before[entry.signature], size
                ):
                    return f"{entry.signature} synchronises its grid, and fewer blocks would fit."
    return None


def changed_neighbours(code: MachineCode, untuned: MachineCode) -> list[str]:
    """The other kernels whose code differs. A search of a whole file has none."""
    return code.changed_since(untuned, besides=code.entries) if code.entry else []
