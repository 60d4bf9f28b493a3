"""Options on a compiler's command line. A flag reaches every kernel of its file."""

from collections import Counter
from typing import ClassVar

from catalog.code.ptx import Function
from catalog.compilers.ptxas import PtxasInput
from catalog.controls.context import SearchContext
from catalog.controls.definition import Choices, Definition
from catalog.schema.space import Control

_FEWEST_CASES = 4  # of a switch that could become a jump table
_LEVEL_OPTIONS = ("-O", "--opt-level", "--Ofast-compile")  # prefixes: -O matches -O2 and -Ofc


class Flag(Definition, frozen=True, tag="flag"):
    """An option that needs no special care."""

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if self.stages == ("frontend",) and not search.has_frontend:
            return "there is no front end to give it to"
        if self.stages == ("frontend",) and search.frontend_is_slow:
            return "the front end takes too long to run again"
        return super().reason_to_skip(search)

    def choices(self, control: Control, search: SearchContext) -> Choices:
        values = self.distinct_values(control)
        # The compiler's default is worth trying only where the user's flags may have changed it.
        if control.stage == "ptxas" and self._may_be_set(search.baseline.input):
            defaults = [
                finding.value for finding in control.evidence if finding.outcome == "default"
            ]
            # Each of these gave the default code, so any one will do.
            if defaults and defaults[-1] in control.values:
                values += (defaults[-1],)
        return {self.name: values}

    def _may_be_set(self, ptxas_input: PtxasInput) -> bool:
        """Whether the user gives ptxas this option, or a level of optimisation that may set it."""
        if ptxas_input.has_option(f"--{self.name}", f"-{self.short or self.name}"):
            return True
        return any(argument.startswith(_LEVEL_OPTIONS) for argument in ptxas_input.arguments)


class JumpTableFlag(Flag, frozen=True, tag="jump-table-flag"):
    """An option that matters only to a kernel with a `switch`."""

    depends_on_kernel: ClassVar[bool] = True

    def reason_to_skip(self, search: SearchContext) -> str | None:
        reason = super().reason_to_skip(search)
        if not reason and not any(map(_has_switch, search.entries)):
            return "the kernel has no switch"
        return reason


def _has_switch(entry: Function) -> bool:
    """Whether it has a jump table, or compares one register with several constants."""
    for function in (entry, *entry.callees):
        comparisons = Counter[str]()
        for instruction in function.instructions:
            if instruction.opcode == "brx":
                return True
            if instruction.opcode == "setp" and {"eq", "ne"} & set(instruction.qualifiers):
                match instruction.operands:
                    case [_, register, other, *_] if not other.names:
                        comparisons[register.text] += 1
        if max(comparisons.values(), default=0) >= _FEWEST_CASES:
            return True
    return False
