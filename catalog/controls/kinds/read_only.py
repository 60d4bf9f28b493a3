"""Non-coherent loads (`ld.global.nc`) through the pointer arguments that a kernel only reads.

ptxas may then move those loads past any store. That is right only if no other argument points into
the same memory, which is the user's promise. All the rest is proved from the PTX, and any doubt
leaves a load as it is.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from catalog.code.editing import KernelEditor
from catalog.code.ptx import Access, Function, names_in, reached_from
from catalog.compilers.ptxas import PtxasInput
from catalog.controls.context import NO_ALIAS, SearchContext
from catalog.controls.definition import Choices, Controls, Definition, Withheld
from catalog.schema.space import Value

_NOT_WITH_NC = {"nc", "weak", "lu", "cv"}
_WAITS_FOR_OTHERS = r"griddepcontrol|\bld\s*\.(acquire|volatile|relaxed|mmio)(?![\w.:]*\.shared)"
_ONLY_READS = re.compile(r"(ldu?|ldmatrix|prefetchu?|wmma\.load|cp\.async\.c[ag]|tex|tld4)\.")
_PRIVATE_SPACE = re.compile(r"\.(local|shared|param)\b")


class ReadOnly(Definition, frozen=True, tag="read-only"):
    """Reads through the read-only cache wherever the promise makes that safe."""

    assumes: ClassVar[str | None] = NO_ALIAS
    is_sampled: ClassVar[bool] = False

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> None:
        for access in _read_only_loads(kernel.entry):
            if _NOT_WITH_NC.isdisjoint(kernel.qualifiers(access)):
                kernel.qualify(access, self.name, "nc")

    def obstacle(self, given: PtxasInput, entries: Sequence[Function]) -> str | None:
        if any(entry.reaches(_WAITS_FOR_OTHERS) for entry in entries):
            return "the kernel may wait for data that something else is writing"
        return None

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if reason := super().reason_to_skip(search):
            return reason
        if not search.is_timed:
            return "read-only loads change only speed"
        if search.launch and search.launch.overlap:
            return Withheld(f"{search.launch.overlap}, against --assume {NO_ALIAS}")
        if not _read_only_loads(search.entries[0]):
            return "no plain load goes through a pointer that the kernel provably only reads"
        return None

    def openings(self, choices: Choices) -> list[Controls]:
        return [{self.name: True}]


@lru_cache(maxsize=256)
def _read_only_loads(entry: Function) -> list[Access]:
    if entry.reaches(_WAITS_FOR_OTHERS):
        return []
    pointers: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for load in entry.parameter_loads:
        if load.size == 8:
            pointers[load.index, load.offset].append(load.register)
    known = {register for registers in pointers.values() for register in registers}

    uses = _Uses(entry)
    # An address that comes out of memory or a call could be any argument's.
    unknown = reached_from(uses.loaded - known, entry.address_flows)
    if uses.callee_writes or not unknown.isdisjoint(uses.written_through):
        return []
    safe, unsafe = set[str](), unknown
    for registers in pointers.values():
        is_written = not reached_from(registers, uses.flows).isdisjoint(
            uses.written_through | uses.stored
        )
        (unsafe if is_written else safe).update(reached_from(registers, entry.address_flows))
    safe -= unsafe
    return [
        access
        for access in entry.accesses
        if access.operation == "ld"
        and access.address in safe
        and _NOT_WITH_NC.isdisjoint(access.qualifiers)
    ]


class _Uses:
    """What a kernel does with its registers. An instruction that we do not know may write."""

    def __init__(self, entry: Function) -> None:
        self.flows: defaultdict[str, list[str]] = defaultdict(list)  # through any computation
        self.loaded: set[str] = set()  # 64-bit values from memory
        self.written_through: set[str] = set()
        self.stored: set[str] = set()
        self.callee_writes = entry.calls_other_files or any(
            _may_write(*instruction)
            for callee in entry.callees
            for instruction in callee.instructions
        )
        for opcode, operands in entry.instructions:
            before, bracket, _ = operands.partition("[")
            if not bracket:
                self._compute(opcode, operands)
                continue
            if re.search(r"\.[bsu](64|128)$", opcode):
                self.loaded.update(names_in(before))
            if _may_write(opcode, operands):
                self.written_through.update(names_in(" ".join(re.findall(r"\[[^\]]*", operands))))
            # A callee that writes nothing can be given any pointer.
            if not _ONLY_READS.match(opcode) and not opcode.startswith("st.param"):
                self.stored.update(names_in(operands.rpartition("]")[2]))

    def _compute(self, opcode: str, operands: str) -> None:
        targets, sources = re.split(r",(?![^{]*\})|$", operands, maxsplit=1)
        if not opcode.startswith("setp"):
            for name in names_in(sources):
                self.flows[name] += names_in(targets)


def _may_write(opcode: str, operands: str) -> bool:
    """Whether an instruction may write global memory."""
    is_private = _PRIVATE_SPACE.search(opcode) and ".global" not in opcode
    return "[" in operands and not is_private and not _ONLY_READS.match(opcode)
