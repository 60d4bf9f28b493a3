"""What ptxas made of some PTX: the cubin, its fingerprint and its static figures."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from catalog.base import files
from catalog.code import occupancy
from catalog.code.cubin import Cubin
from catalog.code.ptx import Function
from catalog.compilers.compiler import Compiler
from catalog.compilers.linking import Linked, Linker
from catalog.compilers.ptxas import PtxasInput, Resources, UsageLog

_USUAL_BLOCK = 128  # for an estimate of occupancy where the real block size is not known


def kernel_fingerprint(
    code_hash: str, registers: int, stack_bytes: int, bound: int | None, required: int | None
) -> str:
    """The hash by which a recipe knows its kernel. Stored recipes depend on the exact text.

    `bound` is the largest block that the launch bounds allow, and `required` is the `.reqntid`.
    """
    return files.sha256(f"{code_hash} {(registers, stack_bytes, bound, required)}".encode())


def module_fingerprint(kernel_fingerprints: Iterable[str]) -> str:
    """The fingerprint of several kernels together, whatever their order."""
    return files.sha256(" ".join(sorted(kernel_fingerprints)).encode())


@dataclass(frozen=True)
class MachineCode:
    """A cubin, and the kernel in it that is of interest. With `entry` None, all of them are."""

    input: PtxasInput  # before any edit
    entry: Function | None
    cubin: bytes
    log: str
    seconds: float
    assembler: Compiler
    edited_ptx: str
    flags: tuple[str, ...]  # given to ptxas besides the input's own arguments
    acf: bytes | None
    edited_bounds: Mapping[str, int | None]  # the launch bounds of the kernels that were edited
    linker: Linker | None = None  # for relocatable code that is to be run

    @property
    def entries(self) -> list[Function]:
        return [self.entry] if self.entry else list(self.input.module.entries.values())

    @cached_property
    def elf(self) -> Cubin:
        return Cubin(self.cubin)

    def linked(self, whole: bool = False) -> Linked:
        """The code as a GPU can load it: the chosen kernel's, or that of all its kernels."""
        if self.linker is None:
            return Linked(self.cubin)
        kernel = self.entry.name if self.entry and not whole else None
        return self.linker.link(self.cubin, kernel)

    @cached_property
    def fingerprint(self) -> str:
        if self.entry:
            return self.fingerprint_of(self.entry)
        return module_fingerprint(map(self.fingerprint_of, self.entries))

    @cached_property
    def figures(self) -> dict[str, float]:
        """The static objectives by name, over the chosen kernel or all of them."""
        usages = list(map(self.usage, self.entries))
        return {
            "spills": sum(usage.spill_bytes for usage in usages),
            "registers": max(usage.registers for usage in usages),
            "code-size": sum(self.elf.code_size(entry.name) for entry in self.entries),
            "compile-time": self.seconds,
        }

    @property
    def max_block(self) -> int:
        """The most threads in a block that its kernels can all be launched with."""
        return min(map(self.max_block_of, self.entries))

    def fingerprint_of(self, entry: Function) -> str:
        usage = self.usage(entry)
        required = entry.directive("reqntid")
        resources = (usage.registers, usage.stack_bytes, self._block_bound(entry), required)
        return kernel_fingerprint(self.elf.code_hash(entry.name), *resources)

    def usage(self, entry: Function) -> Resources:
        return self._usage_log.usage(entry.name, [callee.name for callee in entry.callees])

    def max_block_of(self, entry: Function) -> int:
        """The most threads in a block that one kernel's registers and launch bounds allow."""
        by_registers = occupancy.largest_block(self.usage(entry).registers)
        return min(by_registers, self._block_bound(entry) or occupancy.MAX_BLOCK)

    def resident_blocks(self, entry: Function, block: int) -> int:
        """How many blocks fit on a multiprocessor, dynamic shared memory aside."""
        registers = self.usage(entry).registers
        shared_bytes = occupancy.own_shared_bytes(
            self.input.architecture, self.elf.shared_bytes(entry.name), self.input.relocatable
        )
        return occupancy.resident_blocks(self.input.architecture, block, registers, shared_bytes)

    def occupancy(self, block: int | None) -> float:
        """The lowest occupancy among its kernels, from 0 to 1."""
        shares = []
        for entry in self.entries:
            threads = block or entry.block_bound or _USUAL_BLOCK
            blocks = self.resident_blocks(entry, threads)
            shares.append(occupancy.share_of_threads(self.input.architecture, threads, blocks))
        return min(shares)

    def changed_since(self, before: "MachineCode", besides: Collection[Function]) -> list[str]:
        """The signatures of the other kernels and linkable functions whose code differs."""
        tuned = {entry.signature for entry in besides}
        old = before._fingerprints
        return [
            signature
            for signature, fingerprint in self._fingerprints.items()
            if signature not in tuned and old.get(signature) != fingerprint
        ]

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        """The fingerprint of each kernel, and the code's hash of each linkable function."""
        by_signature = {}
        for function in self.input.module.functions.values():
            is_linkable = self.input.relocatable and not function.is_private
            if function.is_entry and self.elf.has_code(function.name):
                by_signature[function.signature] = self.fingerprint_of(function)
            elif is_linkable and self.elf.has_code(function.name):
                by_signature[function.signature] = self.elf.code_hash(function.name)
        return by_signature

    @cached_property
    def _usage_log(self) -> UsageLog:
        return UsageLog(self.log)

    def _block_bound(self, entry: Function) -> int | None:
        return self.edited_bounds.get(entry.name, entry.block_bound)
