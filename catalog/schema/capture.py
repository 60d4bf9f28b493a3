"""The files that the watcher, a library loaded into the user's program, writes about it.

They never outlive a command, so their format is free to change.
"""

import msgspec

Triple = tuple[int, int, int]


class SeenLaunch(msgspec.Struct, frozen=True, kw_only=True):
    """One call that launched a kernel, or recorded its launch into a graph."""

    grid: Triple
    block: Triple
    cluster: Triple = (1, 1, 1)
    shared_memory: int = 0
    cooperative: bool = False
    carveout: int = -1  # the share of L1 preferred as shared memory, in percent, or -1
    has_l2_window: bool = False
    prefers_a_cluster: bool = False
    in_graph: bool = False
    arguments: list[str] = []  # the bytes of each, in hexadecimal
    ordinal: int = 0  # among the calls for this kernel
    nanoseconds: int = 0  # not known for a launch in a graph


class SeenKernel(msgspec.Struct, frozen=True, kw_only=True):
    """All the launches of one kernel, and an even sample of them."""

    symbol: str
    launches: int
    nanoseconds: int  # time in which kernels overlap is shared out among them
    max_block: int
    longest: int = 0  # of its launches, in nanoseconds
    samples: list[SeenLaunch] = []


class SeenProcess(msgspec.Struct, frozen=True, kw_only=True):
    """One process that used the GPU."""

    gpu: str = ""
    capability: int = 0
    problem: str = ""  # what kept the watcher from its work
    updates_graphs: bool = False  # it may change a CUDA graph's launches after recording them
    uses_textures: bool = False
    dropped_records: int = 0  # of launches, which CUPTI lost
    untimed_records: int = 0  # of launches, which CUPTI gave without a name or a valid time
    graph_launches: int = 0
    graph_nanoseconds: int = 0
    kernels: list[SeenKernel] = []


class Region(msgspec.Struct, frozen=True, kw_only=True):
    """An allocation that a launch can reach, or a variable.

    For the region at position N, N.bin holds its bytes before the launch. N.after.bin holds them
    afterwards, if they changed.
    """

    base: int
    size: int
    variable: str = ""
    # Its first bytes point into the GPU's memory. The capture does not follow such pointers.
    holds_addresses: bool = False
    is_cut_short: bool = False  # more mapped memory adjoins it, which the size limit left unsaved


class CapturedLaunch(SeenLaunch, frozen=True, kw_only=True):
    """A launch that was saved with its memory, unless that was too large."""

    bytes: int = 0
    too_large: bool = False
    regions: list[Region] = []
