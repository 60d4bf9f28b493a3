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
from catalog.controls.context import SearchContext
from catalog.schema.documents import spell
from catalog.schema.space import Control, Safety, Stage, Value

Controls = Mapping[str, Value]  # by key: a control's name, or NAME@INDEX for one pointer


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
    latent: bool = False
    moves_fusion: bool = False
    att: bool = False

    caps_registers: ClassVar[bool] = False  # a candidate has at most one such control
    declares_block: ClassVar[bool] = False  # it writes the block size into the launch bounds
    per_pointer: ClassVar[bool] = False  # it may be chosen for one pointer parameter alone
    depends_on_caches: ClassVar[bool] = False  # what it gains depends on what ran before
    is_sampled: ClassVar[bool] = True  # it is safe to draw for a kernel that we have not seen

    @property
    def edits_ptx(self) -> bool:
        """Whether it is written into one kernel's PTX. Any other control reaches a whole file."""
        return "ptx" in self.stages

    @property
    def is_switch(self) -> bool:
        return not self.values

    @property
    def tried_values(self) -> tuple[Value, ...]:
        return self.values or (True,)

    def fits(self, value: object) -> bool:
        if self.range and type(value) is int:
            return self.range[0] <= value <= self.range[1]
        # The types are compared too, since in Python True == 1.
        return any(type(value) is type(known) and value == known for known in self.tried_values)

    # Rendering

    def flag(self, value: Value) -> str:
        return f"--{self.name}" if self.is_switch else f"--{self.name}={spell(value)}"

    def write(self, kernel: KernelEditor, value: Value, pointer: int | None) -> None:
        """Make the control's changes to one kernel's PTX. A flag makes none."""

    def companions(self, entries: Sequence[Function] | None) -> Controls:
        """The controls that it needs to take effect on these kernels, or with None on any."""
        return {}

    def obstacle(self, given: PtxasInput, entries: Sequence[Function]) -> str | None:
        """Why it cannot, or must not, be applied to these kernels at all."""
        return None

    # Searching

    def reason_to_skip(self, search: SearchContext) -> str | None:
        """Why a search should leave it out. Subclasses ask this class first."""
        if self.edits_ptx and not search.can_edit_ptx:
            return "no flag can carry it" if search.flags_only else "no single kernel is chosen"
        if reason := self.obstacle(search.baseline.input, search.entries):
            return reason
        if (self.caps_registers or self.declares_block) and search.may_break_the_link:
            return "under -rdc, a function in another file may need more registers than it leaves"
        if self.declares_block and not search.blocks and not search.entries[0].block_bound:
            return "it needs the block size: give --block"
        if self.declares_block and search.promised_block:
            return (
                f"the source promises blocks of {search.promised_block} threads: give "
                "--allow smaller-blocks"
            )
        return None

    def choices(self, control: Control, search: SearchContext) -> dict[str, tuple[Value, ...]]:
        """The values worth trying, likeliest first, under each key that it is searched by."""
        return {self.name: self.distinct_values(control)}

    def suits(self, value: Value, block: int, search: SearchContext) -> bool:
        """Whether one of its choices makes sense for a candidate with this block size."""
        return True

    def distinct_values(self, control: Control) -> tuple[Value, ...]:
        """One value for each kind of new code that probing saw."""
        outcomes = {finding.value: finding.outcome for finding in control.evidence}
        return tuple(
            value for value in control.values if outcomes.get(value, "changed") == "changed"
        )
