"""Runs a kernel's blocks from last to first, so that it starts on what is still in the L2 cache.

The kernel before it has usually ended on the last of the data. Each block is given the index of its
mirror image in the grid, and CUDA promises no order, so a kernel with no race computes the same.
The edit is refused wherever the PTX shows that the order may matter:

- An instruction can wait for, or signal, another block, or is an atomic on global memory.
- A loop ends on a value that it loads, so that it could wait for another block's store.
- The kernel has clusters, or asks where or when it runs.
- A store sends a value that depends on an axis of the block's index to a place that does not.
- It writes an array, and reads that array anywhere but at the block's own written addresses.

Other races, such as blocks whose computed addresses collide, are beyond what the PTX shows.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from catalog.code.editing import KernelEditor
from catalog.code.ptx import Function, effects
from catalog.code.ptx.arguments import Access, global_accesses
from catalog.code.ptx.dependence import dependents_in, derived_from, names_in, other_arrays
from catalog.code.ptx.effects import Effect
from catalog.code.ptx.flow import flow_of
from catalog.code.ptx.polling import may_poll
from catalog.code.ptx.syntax import Instruction, Operand
from catalog.compilers.ptxas import PtxasInput
from catalog.controls.context import SearchContext
from catalog.controls.definition import LEFT_TO_THE_PROGRAM, Definition
from catalog.controls.kinds.caching import OWN_POLICY_OPTIONS
from catalog.controls.spelling import Spelling
from catalog.schema.space import Value

_BLOCK_INDEX = "%ctaid"
_MIRRORED_REGISTERS = {f"{_BLOCK_INDEX}.{axis}": f"%ciq_mirrored_{axis}" for axis in "xyz"}
_32_BIT_TYPES = {"u32", "s32", "b32"}
# The special registers that mean the same in whichever order the blocks run.
_HARMLESS_REGISTERS = {
    _BLOCK_INDEX,
    *("%tid", "%ntid", "%nctaid", "%laneid", "%dynamic_smem_size", "%total_smem_size"),
    *(f"%lanemask_{relation}" for relation in ("eq", "le", "lt", "ge", "gt")),
}
_CLUSTER_DIRECTIVES = (".reqnctapercluster", ".explicitcluster", ".maxclusterrank")


class BlockOrder(Definition, frozen=True, tag="block-order"):
    """Mirrors the index of each block."""

    depends_on_caches: ClassVar[bool] = True
    may_be_drawn: ClassVar[bool] = False
    reverses_blocks: ClassVar[bool] = True

    def spellings(self, value: str) -> list[Spelling]:
        return [Spelling("source", "gridDim.x - 1 - blockIdx.x")]

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> str | None:
        if reason := _reason_against(kernel.entry):
            return reason
        reads = _index_reads(kernel.entry)
        for read in reads:
            kernel.replace_operand(read, _MIRRORED_REGISTERS[read.text])
        for index in sorted({read.text for read in reads}):
            mirrored = _MIRRORED_REGISTERS[index]
            count = index.replace(_BLOCK_INDEX, "%nctaid")
            kernel.add_prologue(
                f".reg .b32 {mirrored}; {{ .reg .b32 %ciq_index; mov.u32 %ciq_index, {index}; "
                f"mov.u32 {mirrored}, {count}; sub.u32 {mirrored}, {mirrored}, %ciq_index; "
                f"sub.u32 {mirrored}, {mirrored}, 1; }}"
            )
        return None

    def obstacle(self, ptxas_input: PtxasInput, entries: Sequence[Function]) -> str | None:
        if ptxas_input.has_option(*OWN_POLICY_OPTIONS["ld"]):
            return "with the build's own -dlcm or -flcm, a plain load may wait for another block"
        return None

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if reason := super().reason_to_skip(search):
            return reason
        if not search.is_timed:
            return "the order of blocks changes only speed"
        if search.launch is not None:  # a launch that is replayed alone follows no other kernel
            return LEFT_TO_THE_PROGRAM
        return _reason_against(search.entries[0])


@lru_cache(maxsize=64)
def _reason_against(kernel: Function) -> str | None:
    """Why the order of a kernel's blocks might matter, or why it cannot be changed."""
    header = kernel.module.code[slice(*kernel.header)]
    if any(directive in header for directive in _CLUSTER_DIRECTIVES):
        return "the kernel runs in clusters"
    for function in (kernel, *kernel.callees):
        if reason := _reason_order_may_matter(function):
            return reason
        if function is not kernel and _BLOCK_INDEX in function.names:
            return "a function that it calls reads the index of the block"
    if not kernel.names.isdisjoint(_MIRRORED_REGISTERS.values()):
        return "its blocks are reversed already"
    index_users = [
        instruction
        for instruction in kernel.instructions
        if _BLOCK_INDEX in names_in(instruction.operands)
    ]
    if not index_users or len(index_users) != len(_index_reads(kernel)):
        return "it does not read the index of its block, or reads it in an unusual way"
    varying_by_axis = _registers_that_vary_by_axis(kernel)
    if any(_blocks_store_to_one_place(kernel, varying) for varying in varying_by_axis):
        return "its blocks may store different values to one place, where the last one would win"
    if _updates_an_array_elsewhere(kernel, set().union(*varying_by_axis)):
        return "it reads an array at one place and writes it at another, where a block may read"
    return None


def _reason_order_may_matter(function: Function) -> str | None:
    """Why one function's own instructions might depend on the order of the blocks."""
    if function.unreadable_text:
        return f"`{function.unreadable_text}` is not understood"
    parameter_names = {parameter.name for parameter in function.parameters}
    for instruction in function.instructions:
        is_reduction = instruction.opcode == "red" and not effects.is_private_to_block(instruction)
        may_synchronise = is_reduction or effects.may_synchronise(instruction)
        if may_synchronise and not _calls_a_known_function(instruction, function):
            spelling = ".".join([instruction.opcode, *instruction.qualifiers])
            return f"with `{spelling}`, its blocks may wait for each other or depend on their order"
        for name in names_in(instruction.operands):
            is_declared = name in parameter_names or function.declarations_of(name)
            if name.startswith("%") and not is_declared and name not in _HARMLESS_REGISTERS:
                return f"it reads {name}, which may depend on the order of the blocks"
    if may_poll(function):
        return "a loop ends on a value that it loads, and so could wait for another block"
    return None


def _calls_a_known_function(instruction: Instruction, caller: Function) -> bool:
    """Whether it calls, by name, a function of this module that stores only to its own memory.

    The callee's atomics and calls are checked when that function itself is examined.
    """
    if instruction.opcode != "call":
        return False
    for operand in instruction.operands:
        if callee := caller.module.functions.get(operand.text):
            stores = [store for store in callee.instructions if store.opcode == "st"]
            return all(map(effects.is_private_to_block, stores))
    return False


def _index_reads(kernel: Function) -> list[Operand]:
    """The operands with which a `mov` or `cvt` reads the block's index as 32 bits."""
    if kernel.declarations_of(_BLOCK_INDEX):  # a register of that name would hide the real one
        return []
    reads = []
    for instruction in kernel.instructions:
        operands = instruction.operands
        is_copy = instruction.opcode in ("mov", "cvt") and len(operands) == 2
        source_type = instruction.qualifiers[-1] if instruction.qualifiers else None
        if is_copy and operands[1].text in _MIRRORED_REGISTERS and source_type in _32_BIT_TYPES:
            reads.append(operands[1])
    return reads


def _blocks_store_to_one_place(kernel: Function, varying: set[str]) -> bool:
    """Whether a store may send a `varying` value to an address that does not vary."""
    for instruction in kernel.instructions:
        is_store = effects.effect_of(instruction) is Effect.STORES
        if not is_store or effects.is_private_to_block(instruction):
            continue
        operands = effects.address_and_stored_values(instruction)
        if operands is None:
            return True
        address, values = operands
        address_varies = not varying.isdisjoint(address.names)
        value_varies = not varying.isdisjoint(names_in(values))
        if value_varies and not address_varies:
            return True
    return False


def _updates_an_array_elsewhere(kernel: Function, varying: set[str]) -> bool:
    """Whether it writes an array, and reads it at an address that another block may write.

    So `a[i] = a[i + n]` counts, and `a[i] += x` does not if `i` is among the `varying` registers.
    """
    pointers = flow_of(kernel).pointer_parameters
    others = other_arrays(kernel)

    def arrays_of(access: Access) -> set[tuple[str, int]]:
        arrays = {("parameter", index) for index in access.parameters if index in pointers}
        for index, pointing_into_it in enumerate(others):
            if not pointing_into_it.isdisjoint(access.address.names):
                arrays.add(("other", index))
        return arrays

    written_addresses = defaultdict(set)
    for store in global_accesses(kernel, "st"):
        for array in arrays_of(store):
            written_addresses[array].add(store.address.text)
    for load in global_accesses(kernel, "ld"):
        is_shared_by_blocks = varying.isdisjoint(load.address.names)
        for array in arrays_of(load) & written_addresses.keys():
            if is_shared_by_blocks or load.address.text not in written_addresses[array]:
                return True
    return False


def _registers_that_vary_by_axis(kernel: Function) -> list[set[str]]:
    """For each axis of the block's index that the kernel reads, the registers derived from it."""
    copies: dict[str, list[str]] = defaultdict(list)
    for instruction in kernel.instructions:
        for operand in instruction.operands[1:]:
            if operand.text in _MIRRORED_REGISTERS:
                copies[operand.text] += effects.written_registers(instruction)
    dependents = dependents_in(kernel)
    return [derived_from(registers, dependents) for registers in copies.values()]
