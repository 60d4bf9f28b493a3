"""Non-coherent loads (`ld.global.nc`) through the pointer arguments that a kernel only reads.

ptxas may move such a load past any store, and the GPU may serve it from a stale cache. So a load
is marked only if nothing can write its memory while the kernel runs. The proof has three steps:

1. A write from outside the kernel would be a race, since the kernel has no instruction with which
   it could wait for the writer. It makes no call, and every instruction is understood.
2. Each of the kernel's own writes goes to its block's memory or through a pointer argument, and
   no address is stored, so none can come back out of memory.
3. Every origin of the load's address is a pointer argument that none of those writes uses.

That different pointer arguments reach different memory is the user's promise.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple

from catalog.code.editing import KernelEditor
from catalog.code.ptx import Function, effects
from catalog.code.ptx.arguments import global_accesses
from catalog.code.ptx.effects import Effect
from catalog.code.ptx.flow import Origin, Source, flow_of
from catalog.code.ptx.syntax import Instruction
from catalog.compilers.ptxas import PtxasInput
from catalog.controls.context import NO_ALIAS, SearchContext
from catalog.controls.definition import Choices, Controls, Definition, Withheld
from catalog.controls.kinds.caching import NOT_WITH_READ_ONLY_LOADS, OWN_POLICY_OPTIONS
from catalog.controls.spelling import Spelling
from catalog.schema.space import Value

_NOT_WITH_NC = {"weak", *NOT_WITH_READ_ONLY_LOADS}  # PTX has no such combination


class ReadOnly(Definition, frozen=True, tag="read-only"):
    """Reads through the read-only cache wherever the promise makes that safe."""

    assumes: ClassVar[str | None] = NO_ALIAS
    follows_values: ClassVar[bool] = True
    may_be_drawn: ClassVar[bool] = False

    def spellings(self, value: str) -> list[Spelling]:
        return [Spelling("ptx", "ld.global.nc"), Spelling("source", "__ldg(pointer)")]

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> str | None:
        proof = _prove(kernel.entry)
        if proof.refusal:
            return proof.refusal
        loads = [load for load in proof.loads if _NOT_WITH_NC.isdisjoint(kernel.qualifiers(load))]
        for load in loads:
            kernel.qualify(load, self.name, "nc")
        return None if loads else "a non-coherent load cannot have the chosen cache operator"

    def obstacle(self, ptxas_input: PtxasInput, entries: Sequence[Function]) -> str | None:
        if ptxas_input.has_option(*OWN_POLICY_OPTIONS["ld"]):
            return "with the build's own -dlcm or -flcm, a plain load may poll memory"
        return None

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if reason := super().reason_to_skip(search):
            return reason
        if not search.is_timed:
            return "read-only loads change only speed"
        if search.launch and search.launch.overlap:
            return Withheld(f"{search.launch.overlap}, against --assume {NO_ALIAS}")
        return _prove(search.entries[0]).refusal

    def openings(self, choices: Choices) -> list[Controls]:
        return [{self.name: True}]


class _Proof(NamedTuple):
    """The loads that may be marked, or else the reason why there are none."""

    loads: Sequence[Instruction] = ()
    refusal: str | None = None


@lru_cache(maxsize=64)
def _prove(kernel: Function) -> _Proof:
    """Find the loads that pass the three steps of the module's proof."""
    if kernel.unreadable_text:
        return _Proof(refusal=f"`{kernel.unreadable_text}` is not understood")
    if waiting := next(filter(effects.may_synchronise, kernel.instructions), None):
        spelling = ".".join([waiting.opcode, *waiting.qualifiers])
        return _Proof(refusal=f"with `{spelling}`, the kernel may wait for a writer, or be one")

    flow = flow_of(kernel)
    written: set[Origin] = set()
    for instruction in kernel.instructions:
        if effects.effect_of(instruction) not in (Effect.STORES, Effect.UPDATES):
            continue
        operands = effects.address_and_stored_values(instruction)
        if operands is None:
            return _Proof(refusal="the kernel has a store whose address is not understood")
        address, values = operands
        if any(flow.is_made_from_an_address(flow.origins(value)) for value in values):
            return _Proof(refusal="the kernel stores an address, which could be written through")
        if not effects.is_private_to_block(instruction):
            # A register that is assigned only from itself has no origin, and may hold anything.
            written |= flow.origins(address) or {Source.UNKNOWN}
    if not written <= flow.pointer_parameters | {Source.BLOCK_MEMORY}:
        return _Proof(refusal="the kernel writes to memory that is not one pointer argument's own")

    only_read = flow.pointer_parameters - written
    loads = []
    for access in global_accesses(kernel, "ld"):
        load = access.instruction
        can_be_marked = "nc" not in load.qualifiers and _NOT_WITH_NC.isdisjoint(load.qualifiers)
        if can_be_marked and access.origins and access.origins <= only_read:
            loads.append(load)
    if not loads:
        return _Proof(refusal="no plain load goes through a pointer that the kernel only reads")
    return _Proof(loads)
