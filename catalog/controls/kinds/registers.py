"""Controls that set a kernel's register budget, outright or through the blocks that must fit.

A search tries only the budgets at which occupancy steps for the real block size.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from catalog.code import occupancy
from catalog.code.editing import KernelEditor
from catalog.code.ptx import Function
from catalog.controls.context import SearchContext
from catalog.controls.definition import Choices, Controls, Definition
from catalog.controls.spelling import EXAMPLE_BLOCK, Spelling
from catalog.schema.space import Control, Value

_OVERRIDE = "override-directive-values"
# When registers are plentiful, ptxas may take this many more than a kernel needs. So a timed
# search tries budgets down to this far below the baseline's, or to half of it if that is lower.
_SLACK_REGISTERS = 48
_WGMMA_SPARE_REGISTERS = 26  # what ptxas asks for beyond the accumulators


class _RegisterBudget(Definition, frozen=True):
    """A control that decides how many registers each thread may use."""

    caps_registers: ClassVar[bool] = True
    depends_on_kernel: ClassVar[bool] = True
    counts_blocks: ClassVar[bool] = False  # whether its value is resident blocks, or registers

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if reason := super().reason_to_skip(search):
            return reason
        if any(entry.manages_its_registers for entry in search.entries):
            return "the kernel manages its own registers"
        if not self.edits_ptx and (search.can_edit_ptx or search.edits_follow):
            return "a PTX control does the same for this kernel alone"
        return None

    def choices(self, control: Control, search: SearchContext) -> Choices:
        blocks = search.blocks
        if not blocks:
            bounds = [entry.block_bound or 0 for entry in search.entries]
            if all(bounds):
                blocks = [max(bounds)]
        values = []
        if blocks:
            for block in blocks:
                values += self._occupancy_steps(block, search)
        else:  # any block that the baseline allows may be the real one
            for budget in map(int, control.values):
                if _is_usable(budget, search.baseline.max_block, search):
                    values.append(budget)
        return {self.name: tuple(dict.fromkeys(values))}

    def suits(self, value: Value, block: int, search: SearchContext) -> bool:
        return value in self._occupancy_steps(block, search)

    def _occupancy_steps(self, block: int, search: SearchContext) -> list[int]:
        """The values at which occupancy changes for a block size, the likeliest to pay first.

        Those nearest to the baseline's registers lead. If the baseline spills, all larger budgets
        come before the others.
        """
        registers = search.baseline.figures["registers"]
        baseline_spills = search.baseline.figures["spills"] > 0
        blocks_by_budget = occupancy.register_steps(block, search.baseline.input.architecture)
        budgets = [budget for budget in blocks_by_budget if _is_usable(budget, block, search)]
        if search.is_timed:  # far below the compiler's choice, a kernel only spills
            lowest = min(registers / 2, registers - _SLACK_REGISTERS)
            budgets = [budget for budget in budgets if budget >= lowest]
        budgets.sort(key=lambda budget: abs(budget - registers))
        if baseline_spills:
            budgets.sort(key=lambda budget: budget <= registers)
        if self.counts_blocks:
            return [blocks_by_budget[budget] for budget in budgets]
        return budgets


class RegisterCap(_RegisterBudget, frozen=True, tag="register-cap"):
    """The `.maxnreg` directive."""

    def spellings(self, value: str) -> list[Spelling]:
        return [Spelling("ptx", f".maxnreg {value}"), Spelling("source", f"__maxnreg__({value})")]

    def limits(self) -> list[str]:
        restriction = "In CUDA C++ it needs CUDA 12.4, and cannot stand beside __launch_bounds__."
        return [*super().limits(), restriction]

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> None:
        kernel.limit_registers("maxnreg", max(int(value), _fewest_registers(kernel.entry)))

    def in_source(self, kernel: KernelEditor, value: Value) -> dict[str, str]:
        in_cuda = f"__maxnreg__({value})"
        if bound := kernel.block_bound:  # CUDA C++ does not take both
            blocks = occupancy.resident_blocks(kernel.architecture, bound, int(value))
            in_cuda = f"__launch_bounds__({bound}, {blocks})"
        return {"cuda": in_cuda, "triton": f"maxnreg={value}"}


class ResidentBlocks(_RegisterBudget, frozen=True, tag="resident-blocks"):
    """The `.minnctapersm` directive, which means nothing without a bound on the block."""

    counts_blocks: ClassVar[bool] = True
    declares_block: ClassVar[bool] = True
    launch_bound: ClassVar[int | None] = 2

    def spellings(self, value: str) -> list[Spelling]:
        return [
            Spelling("ptx", f".minnctapersm {value}"),
            Spelling("source", f"__launch_bounds__({EXAMPLE_BLOCK}, {value})"),
        ]

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> None:
        block = kernel.declare_block()
        registers = _fewest_registers(kernel.entry)
        # ptxas ignores, with a warning, a number of blocks that cannot fit.
        most_blocks = occupancy.resident_blocks(kernel.architecture, block, registers)
        kernel.limit_registers("minnctapersm", max(1, min(int(value), most_blocks)))

    def in_source(self, kernel: KernelEditor, value: Value) -> dict[str, str]:
        return {"cuda": f"__launch_bounds__({kernel.declare_block()}, {value})"}

    def gentler(self, value: Value, search: SearchContext) -> Controls:
        if len(search.blocks) != 1 or search.entries[0].block_bound:
            return {}
        steps = occupancy.register_steps(search.blocks[0], search.baseline.input.architecture)
        budgets = [budget for budget, blocks in steps.items() if blocks == value]
        return {"ptx.maxnreg": budgets[0]} if budgets else {}


class RegisterCapFlag(_RegisterBudget, frozen=True, tag="register-cap-flag"):
    """A budget for a whole file, which ptxas silently ignores where a kernel has directives."""

    def limits(self) -> list[str]:
        restriction = (
            f"A kernel's own budget or launch bounds can win over it without --{_OVERRIDE}."
        )
        return [*super().limits(), restriction]

    def companions(self, entries: Sequence[Function] | None) -> Controls:
        has_directives = entries is None or any(entry.directives for entry in entries)
        return {_OVERRIDE: True} if has_directives else {}


class ResidentBlocksFlag(RegisterCapFlag, frozen=True, tag="resident-blocks-flag"):
    """Resident blocks for a whole file. Which values fit depends on each kernel's bounds."""

    counts_blocks: ClassVar[bool] = True
    may_be_drawn: ClassVar[bool] = False

    def reason_to_skip(self, search: SearchContext) -> str | None:
        reason = super().reason_to_skip(search)
        if not reason and not all(entry.block_bound for entry in search.entries):
            return "it needs launch bounds on every kernel"
        return reason


class OverrideFlag(Definition, frozen=True, tag="override-flag"):
    """The flag that lets a file's register budget win over a kernel's own directives."""

    may_be_drawn: ClassVar[bool] = False

    def reason_to_skip(self, search: SearchContext) -> str | None:
        return "added wherever a register flag needs it"


def _is_usable(budget: int, block: int, search: SearchContext) -> bool:
    """Whether the kernel compiles within a register budget, and can still be launched."""
    if budget < max(map(_fewest_registers, search.entries)):
        return False
    if occupancy.largest_block(budget) < max(block, search.promised_block or 0):
        return False
    if search.synchronises_its_grid:  # all of its blocks must be resident at once
        architecture = search.baseline.input.architecture
        registers = int(search.baseline.figures["registers"])
        baseline_blocks = occupancy.resident_blocks(architecture, block, registers)
        return occupancy.resident_blocks(architecture, block, budget) >= baseline_blocks
    return True


@lru_cache(maxsize=1024)
def _fewest_registers(entry: Function) -> int:
    """The fewest registers that a kernel compiles with. A wgmma needs all its accumulators."""
    if "wgmma" not in entry.names:
        return 0
    counts = []
    for instruction in entry.instructions:
        is_multiply = instruction.opcode == "wgmma" and "mma_async" in instruction.qualifiers
        if is_multiply and instruction.operands:
            accumulators = instruction.operands[0]
            counts.append(len(accumulators.names))
    return max(counts) + _WGMMA_SPARE_REGISTERS if counts else 0
