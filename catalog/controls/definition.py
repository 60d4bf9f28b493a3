"""The base class of every kind of control.

An instance is one entry of controls.toml. No module outside `kinds/` tests a control's name: it
asks the control's definition instead.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec

from catalog.code.editing import KernelEditor
from catalog.code.ptx import Function
from catalog.compilers.ptxas import PtxasInput
from catalog.controls.context import ASSUMPTIONS, SearchContext
from catalog.controls.spelling import Spelling, flag_spellings
from catalog.schema.documents import spell
from catalog.schema.space import Control, Safety, Stage, Value

# By key: a control's name, or NAME@PART for one part of a kernel, such as a pointer parameter.
Controls = Mapping[str, Value]
Choices = dict[str, tuple[Value, ...]]  # by key, the values that a search may try
# The reason to skip a control whose gain cannot be seen by replaying one launch.
LEFT_TO_THE_PROGRAM = "it pays only beside other kernels, where tune-program tries it"


class Withheld(str):
    """A reason to skip a control that might well pay. A search's result lists such reasons."""


class Definition(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"
):
    """What this package knows about one control. The head of controls.toml explains the fields."""

    name: str
    stages: tuple[Stage, ...]
    safety: Safety = "exact"
    text: str
    values: tuple[Value, ...] = ()
    range: tuple[int, int] | None = None
    needs: dict[str, Value] = {}
    refused_beside: dict[str, dict[str, tuple[str, ...]]] = {}
    probe_kernel: str | None = None
    latent: bool = False
    moves_fusion: bool = False
    att: bool = False
    in_program: Value | None = None
    recorded_as: str | None = None
    short: str | None = None
    meanings: dict[str, str] = {}
    meaning: str | None = None

    caps_registers: ClassVar[bool] = False  # a candidate has at most one such control
    declares_block: ClassVar[bool] = False  # it writes the block size into the launch bounds
    launch_bound: ClassVar[int | None] = None  # its place in __launch_bounds__, counted from 1
    assumes: ClassVar[str | None] = None  # what the user must promise for it to be right
    # Values that gave the same code when probed may differ on a real kernel, so all are searched.
    depends_on_kernel: ClassVar[bool] = False
    depends_on_caches: ClassVar[bool] = False  # what it gains depends on what ran before
    reverses_blocks: ClassVar[bool] = False  # it runs the blocks from last to first
    follows_values: ClassVar[bool] = False  # it needs the PTX's data flow to place its edits
    may_be_drawn: ClassVar[bool] = True  # by `SearchSpace.sample`, which sees no kernel

    @property
    def edits_ptx(self) -> bool:
        """Whether it is written into one kernel's PTX. Any other control reaches a whole file."""
        return "ptx" in self.stages

    @property
    def is_switch(self) -> bool:
        return not self.values

    @property
    def tried_values(self) -> tuple[Value, ...]:
        """The values that probing tries. A switch has only True."""
        return self.values or (True,)

    def fits(self, value: object) -> bool:
        """Whether the control can have this value for a whole kernel or file."""
        if self.range and type(value) is int:
            lowest, highest = self.range
            return lowest <= value <= highest
        # The types are compared too, since in Python True == 1.
        return any(type(value) is type(known) and value == known for known in self.tried_values)

    def takes(self, part: str, value: object) -> bool:
        """Whether the control can have this value for one part of a kernel, as in NAME@PART."""
        return False

    def advice_on_values(self, part: str | None) -> str:
        """The next step for a user whose value `fits` or `takes` has refused."""
        if part is not None:
            return f"Check it and the part @{part}, or tune again."
        if self.range:
            return f"Give a whole number from {self.range[0]} to {self.range[1]}, or tune again."
        return f"Choose from {', '.join(map(spell, self.tried_values))}, or tune again."

    # Explaining. Here a value is text as it is typed, and that of a switch is empty.

    @property
    def typed_values(self) -> list[str]:
        """The values that are searched, and any others that controls.toml explains.

        If it explains every searched value, they come in the order of its `meanings`.
        """
        if self.is_switch:
            return [""]
        searched = [spell(value) for value in self.values]
        if set(searched) <= self.meanings.keys():
            return list(self.meanings)
        return list(dict.fromkeys([*searched, *self.meanings]))

    def meaning_of(self, value: str) -> str | None:
        """What a value does, in a sentence, if controls.toml says."""
        if value in self.meanings:
            return self.meanings[value]
        if self.meaning and value.isdigit():
            return self.meaning.format(value)
        return None

    def spellings(self, value: str) -> list[Spelling]:
        """Each way to write the control by hand. A kind that edits PTX overrides this."""
        if self.edits_ptx:
            return []
        return flag_spellings(self.name, self.short, value, "ptxas" in self.stages)

    def oldest_target(self, value: str) -> int:
        """The compute capability from which PTX allows a value, or 0 if it always has."""
        return 0

    def limits(self) -> list[str]:
        """What to know before using it, in sentences. Subclasses add to these."""
        sentences = []
        if self.range:
            sentences.append(f"A search may choose from {self.range[0]} to {self.range[1]}.")
        if not self.edits_ptx:
            sentences.append("It reaches every kernel of the file.")
        if self.needs:
            sentences.append(f"It does nothing without an option such as {', '.join(self.needs)}.")
        for value, others in self.refused_beside.items():
            for name, refused in others.items():
                sentences.append(
                    f"At {value}, it is refused beside {name} at {' or '.join(refused)}."
                )
        if self.caps_registers:
            sentences.append("A kernel has one register budget, so use no other control of it.")
        if self.declares_block:
            sentences.append("A block larger than the declared size can no longer be launched.")
        if self.assumes:
            sentences.append(f"It is right only if {ASSUMPTIONS[self.assumes]}.")
        if self.safety == "numeric":
            sentences.append("It can change rounding, so only the fastmath variant searches it.")
        if self.moves_fusion:
            sentences.append(
                "It can change which multiplies and adds are fused, and so a last bit."
            )
        return sentences

    # Rendering

    def flag(self, value: Value) -> str:
        """The command-line flag that sets a value."""
        return f"--{self.name}" if self.is_switch else f"--{self.name}={spell(value)}"

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> str | None:
        """Make the control's changes to one kernel's PTX. A flag has none to make.

        An edit that finds nothing to change, or cannot be proved right, leaves the kernel as it
        is and returns the reason.
        """
        return None

    def in_source(self, kernel: KernelEditor, value: Value) -> dict[str, str]:
        """The source code that has the same effect, by language: `cuda` or `triton`."""
        return {}

    def companions(self, entries: Sequence[Function] | None) -> Controls:
        """The other controls that it needs to take effect. None for `entries` means any kernel."""
        return {}

    def obstacle(self, ptxas_input: PtxasInput, entries: Sequence[Function]) -> str | None:
        """Why it cannot, or must not, be applied to these kernels at all."""
        return None

    # Searching

    def reason_to_skip(self, search: SearchContext) -> str | None:
        """Why a search should leave the control out, or None. Subclasses add their own reasons."""
        if self.edits_ptx and not search.can_edit_ptx:
            return "no flag can carry it" if search.flags_only else "no single kernel is chosen"
        if not self.edits_ptx and search.flags_are_fixed:
            return "the file's flags were chosen for all its kernels"
        if self.assumes and self.assumes not in search.assumed:
            return f"it needs your promise: give --assume {self.assumes}"
        if reason := self.obstacle(search.baseline.input, search.entries):
            return reason
        if (self.caps_registers or self.declares_block) and search.may_break_the_link:
            return "under -rdc, a function in another file may need more registers than it leaves"
        if self.declares_block and not search.blocks and not search.entries[0].block_bound:
            return "it needs the block size: give --block"
        if self.declares_block and search.promised_block:
            return Withheld(
                f"the source promises blocks of {search.promised_block} threads: give "
                "--allow smaller-blocks"
            )
        return None

    def choices(self, control: Control, search: SearchContext) -> Choices:
        """The values worth trying, likeliest first, under each key that it is searched by."""
        return {self.name: self.distinct_values(control)}

    def openings(self, choices: Choices) -> list[Controls]:
        """Combinations of its choices that a search tries first, alone and with other controls."""
        return []

    def gentler(self, value: Value, search: SearchContext) -> Controls:
        """Another control that may give the same gain, and that restricts the kernel less."""
        return {}

    def value_failing_guard(self, value: Value) -> Value | None:
        """A value for which the tuned launch fails the control's run-time guard, if it has one."""
        return None

    def suits(self, value: Value, block: int, search: SearchContext) -> bool:
        """Whether one of its choices makes sense for a candidate with this block size."""
        return True

    def distinct_values(self, control: Control) -> tuple[Value, ...]:
        """The values worth trying: those for which probing saw code that no other had given."""
        if self.depends_on_kernel:
            return control.values
        outcomes = {finding.value: finding.outcome for finding in control.evidence}
        return tuple(
            value for value in control.values if outcomes.get(value, "changed") == "changed"
        )
