"""From PTX and controls to machine code, with its fingerprint and static figures."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from catalog.base import files, limits
from catalog.code import occupancy
from catalog.code.cubin import Cubin
from catalog.code.ptx import Function, Module, parse
from catalog.compilers import editor, ptxas
from catalog.compilers.compiler import Compiler
from catalog.compilers.flags import stage_flags
from catalog.compilers.output import Output
from catalog.schema.descriptions import Controls

Assembler = Callable[[Compiler, str, str, Sequence[str], bytes | None, float], Output]


@dataclass(frozen=True)
class Unit:
    """What a front end hands to ptxas in the user's own build."""

    ptx: str
    architecture: str
    ptxas_arguments: tuple[str, ...] = ()

    @property
    def module(self) -> Module:
        return parse(self.ptx)

    @property
    def relocatable(self) -> bool:
        return not {"-c", "--compile-only"}.isdisjoint(self.ptxas_arguments)


@dataclass(frozen=True)
class Choice:
    """What is asked of ptxas beyond the user's own build."""

    controls: Controls = field(default_factory=dict)
    block: int | None = None
    acf: bytes | None = None


@dataclass(frozen=True)
class Build:
    """A cubin, seen through one kernel or, with `entry` None, through all of them."""

    unit: Unit
    entry: Function | None
    choice: Choice
    cubin: bytes
    log: str
    seconds: float

    @cached_property
    def fingerprint(self) -> str:
        each = sorted(map(self.fingerprint_of, self.entries))
        return each[0] if self.entry else files.sha256(" ".join(each).encode())

    @property
    def entries(self) -> list[Function]:
        return [self.entry] if self.entry else list(self.unit.module.entries.values())

    @cached_property
    def figures(self) -> dict[str, float]:
        usages = list(map(self._usage, self.entries))
        return {
            "spills": sum(sum(usage.spill_bytes.values()) for usage in usages),
            "registers": max(usage.registers for usage in usages),
            "code-size": sum(self.elf.code_size(entry.name) for entry in self.entries),
            "compile-time": self.seconds,
        }

    @property
    def max_block(self) -> int:
        return min(self.max_blocks)

    @property
    def max_blocks(self) -> list[int]:
        return [
            min(
                occupancy.largest_block(self._usage(e).registers),
                self._bound(e) or occupancy.MAX_BLOCK,
            )
            for e in self.entries
        ]

    @cached_property
    def elf(self) -> Cubin:
        return Cubin(self.cubin)

    def fingerprint_of(self, entry: Function) -> str:
        usage = self._usage(entry)
        resources = (
            usage.registers,
            usage.stack_bytes,
            self._bound(entry),
            entry.directive("reqntid"),
        )
        return files.sha256(f"{self.elf.code_hash(entry.name)} {resources}".encode())

    def _usage(self, entry: Function) -> ptxas.Usage:
        return ptxas.usage(self.log, entry.name, [callee.name for callee in entry.callees])

    def _bound(self, entry: Function) -> int | None:
        if self.entry and entry.name != self.entry.name:
            return entry.block_bound
        return editor.declared_block(entry, self.choice.controls, self.choice.block)


def build(
    assembler: Compiler,
    unit: Unit,
    entry: Function | None,
    choice: Choice,
    timeout: float = limits.COMPILE_SECONDS,
    assemble: Assembler = ptxas.assemble,
) -> Build:
    module, started = unit.module, time.perf_counter()
    entries = [entry] if entry else list(module.entries.values())
    text = editor.edit(module, entries, choice.controls, choice.block, ptxas.ptx_version(assembler))
    arguments = [*unit.ptxas_arguments, *stage_flags(choice.controls, "ptxas")]
    output = assemble(assembler, text, unit.architecture, arguments, choice.acf, timeout)
    return Build(unit, entry, choice, output.checked(), output.log, time.perf_counter() - started)
