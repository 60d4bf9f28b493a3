"""One side of a comparison. `--json` prints these, so keys are only ever added."""

import msgspec

from catalog.advisories.matching import Match
from catalog.code import occupancy

_WARP = 32


class KernelFigures(msgspec.Struct, frozen=True, kw_only=True):
    """One kernel as built for one architecture. None means that a figure could not be told."""

    symbol: str
    architecture: str
    file: str
    registers: int | None
    spill_stores: int | None  # this and the next four are in bytes
    spill_loads: int | None
    stack: int | None
    shared: int
    code_size: int
    occupancy: int | None  # in percent of a multiprocessor's warps
    callees_spills: int = 0  # stores and loads of the functions that it calls
    callees_stack: int = 0  # of those that `stack` leaves out: recursive, indirect or unlinked

    def total(self, figure: str) -> int | None:
        """Return a figure by its name. Spills and stack include those of the kernel's callees."""
        if figure == "spills":
            if self.spill_stores is None or self.spill_loads is None:
                return None
            return self.spill_stores + self.spill_loads + self.callees_spills
        if figure == "stack" and self.stack is not None:
            return self.stack + self.callees_stack
        value: int | None = getattr(self, figure)
        return value


class Refusal(msgspec.Struct, frozen=True):
    """A flag or an architecture that a compiler does not take, with the compiler's own words."""

    flag: str
    message: str


class Failure(msgspec.Struct, frozen=True):
    """A compile that failed, with the compiler's first error."""

    file: str
    architecture: str
    reason: str


class Side(msgspec.Struct, kw_only=True):
    """All the kernels of one binary, or of some sources under one compiler."""

    name: str
    kernels: list[KernelFigures] = []
    advisories: list[Match] = []
    advisories_date: str
    refusals: list[Refusal] = []
    failures: list[Failure] = []
    gaps: list[str] = []  # what could not be read in a binary
    unread: list[str] = []  # the reason for each gap that may hide kernels, without its file
    notes: list[str] = []
    # For a binary: by file and architecture, the ids of the advisories that surely apply there.
    sure_advisories: dict[tuple[str, str], set[str]] = {}
    # The lines of `gaps` that name a compiler which the advisories do not know. Such a line fails
    # their gate only if the old side lacks it.
    gaps_naming_a_compiler: set[str] = set()
    is_known_to_advisories: bool = True  # False for any other unknown compiler, which always fails
    lacks_a_catalog: bool = False  # it is a saved audit, for which a catalog could not be read

    def sure_advisories_of(self, kernel: KernelFigures) -> set[str]:
        return self.sure_advisories.get((kernel.file, kernel.architecture), set())


def occupancy_percent(
    architecture: str, registers: int | None, shared_bytes: int, block: int | None
) -> int | None:
    """The occupancy with blocks of this many threads, or else the highest for any size of block."""
    if registers is None:
        return None
    sizes = [block] if block else range(_WARP, occupancy.MAX_BLOCK + 1, _WARP)
    highest = 0.0
    for size in sizes:
        resident = occupancy.resident_blocks(architecture, size, registers, shared_bytes)
        highest = max(highest, occupancy.share_of_threads(architecture, size, resident))
    return round(highest * 100)
