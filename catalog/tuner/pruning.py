"""Fit a search space to one kernel: leave out what cannot work for it, before compiling."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from catalog.code import occupancy
from catalog.compilers.build import Build
from catalog.compilers.editor import DECLARE_BLOCK, HINTS
from catalog.schema.descriptions import Controls, descriptions
from catalog.schema.space import Control, Value
from catalog.tuner.search.domain import Dimension, distinct_values

OVERRIDE = "override-directive-values"
_SPILL_TO_SHARED = "ptx.enable_smem_spilling"
_REGISTER_FLAGS = ("maxrregcount", "minnctapersm")
_CACHE_FLAGS = ("def-load-cache", "def-store-cache")
_SWITCH_CASES = 4
_WGMMA_SPARE_REGISTERS = 26  # what ptxas asks for beyond the accumulators


@dataclass
class Fit:
    baseline: Build
    blocks: Sequence[int]  # every block size that the search may launch; empty if unknown
    flags_only: bool
    is_timed: bool
    has_frontend: bool

    def reason_against(self, control: Control) -> str | None:
        name, entries = control.name, self.baseline.entries
        if name == OVERRIDE:
            return "added wherever a register flag needs it"
        if control.stage == "frontend" and not self.has_frontend:
            return "there is no front end to give it to"
        if name == "jump-table-density" and not self._has_switch:
            return "the kernel has no switch"
        if control.stage == "ptx" and self._only_flags:
            return "no flag can carry it" if self.flags_only else "no single kernel is chosen"
        if descriptions()[name].caps_registers and self._has("setmaxnreg"):
            return "the kernel manages its own registers"
        several = len(self.baseline.unit.module.entries) > 1
        if not self._only_flags and (name in _REGISTER_FLAGS or (several and name in _CACHE_FLAGS)):
            return "a PTX control does the same for this kernel alone"
        if name in (*HINTS, *_CACHE_FLAGS) and not self.is_timed:
            return "cache hints change only speed"
        if name in HINTS and not any(a.operation == HINTS[name][0] for a in entries[0].accesses):
            return "the kernel has no such plain global access"
        if name in DECLARE_BLOCK and not self.blocks and not entries[0].block_bound:
            return "it needs the block size: give --block"
        if name == "minnctapersm" and not all(entry.block_bound for entry in entries):
            return "it needs launch bounds on every kernel"
        if name == _SPILL_TO_SHARED and self._cannot_spill_to_shared:
            return "dynamic shared memory, relocatable code, debugging and setmaxnreg rule it out"
        return None

    def dimensions(self, control: Control) -> Iterator[Dimension]:
        name = control.name
        if descriptions()[name].caps_registers:
            yield Dimension(name, self._caps(control))
            return
        own_choice = any(
            name in flag or flag.startswith("-O") for flag in self.baseline.unit.ptxas_arguments
        )
        values = distinct_values(control, own_choice and control.stage == "ptxas")
        yield Dimension(name, values, latent=name in (_SPILL_TO_SHARED, "register-usage-level"))
        pointers = self.baseline.entries[0].pointers(HINTS[name][0]) if name in HINTS else []
        if len(pointers) > 1:
            yield from (Dimension(f"{name}@{pointer}", values) for pointer in pointers)

    def can_work(self, controls: Controls, block: int | None) -> bool:
        """Where the block size is searched too, a cap must be a step of this candidate's."""
        return all(
            value in self._steps(name, block)
            for name, value in controls.items()
            if block and name in descriptions() and descriptions()[name].caps_registers
        )

    def _caps(self, control: Control) -> tuple[Value, ...]:
        bounds = [entry.block_bound for entry in self.baseline.entries]
        blocks = self.blocks or ([max(filter(None, bounds))] if all(bounds) else [])
        if blocks:
            return tuple(
                dict.fromkeys(v for block in blocks for v in self._steps(control.name, block))
            )
        # Any block that the baseline allows may be the real one.
        allowed = self.baseline.max_block
        return tuple(
            v
            for v in control.values
            if self._floor <= int(v) and occupancy.largest_block(int(v)) >= allowed
        )

    def _steps(self, name: str, block: int) -> list[int]:
        """Nearest to the baseline's registers first; if that spills, the larger ones before all."""
        steps = occupancy.register_steps(block, self.baseline.unit.architecture)
        budgets = sorted((b for b in steps if b >= self._floor), key=self._distance)
        return [steps[budget] for budget in budgets] if name.endswith("minnctapersm") else budgets

    @property
    def _only_flags(self) -> bool:
        return self.flags_only or self.baseline.entry is None

    def _distance(self, budget: int) -> tuple[bool, float]:
        registers, spills = (self.baseline.figures[name] for name in ("registers", "spills"))
        return spills > 0 and budget <= registers, abs(budget - registers)

    @cached_property
    def _floor(self) -> int:
        """A wgmma needs all its accumulators in registers at once."""
        code = "".join(entry.code for entry in self.baseline.entries)
        counts = [
            text.count(",") + 1 for text in re.findall(r"wgmma\.mma_async\S*\s*\{([^}]*)\}", code)
        ]
        return max(counts) + _WGMMA_SPARE_REGISTERS if counts else 0

    @property
    def _cannot_spill_to_shared(self) -> bool:
        unit = self.baseline.unit
        debug = not {"-g", "--device-debug"}.isdisjoint(unit.ptxas_arguments)
        dynamic = self.baseline.entries[0].uses_dynamic_shared_memory
        return dynamic or debug or unit.relocatable or self._has("setmaxnreg")

    @property
    def _has_switch(self) -> bool:
        """Without a jump table, a switch compares one register with several constants."""
        functions = [f for entry in self.baseline.entries for f in (entry, *entry.callees)]
        pattern = r"setp\.(?:eq|ne)\.\w+\s+[^,]+,\s*([%\w]+),\s*-?\d"
        counts = [n for f in functions for n in Counter(re.findall(pattern, f.code)).values()]
        return max(counts, default=0) >= _SWITCH_CASES or self._has("brx.idx")

    def _has(self, instruction: str) -> bool:
        return any(instruction in entry.code for entry in self.baseline.entries)
