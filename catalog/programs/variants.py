"""The recipes of one kernel among which only its program can choose.

A replay finds its own data in the L2 cache, where the program leaves other kernels' data. So a
replay misjudges cache hints, in both directions, and cannot judge the order of blocks at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from catalog.controls import rendering
from catalog.controls.candidate import Candidate, settings_of
from catalog.controls.definition import Controls, Definition
from catalog.controls.registry import definitions, describe
from catalog.schema.recipe import Recipe
from catalog.schema.run import Trial
from catalog.tuner.failures import CandidateError
from catalog.tuner.search.confirmation import LEAST_GAIN
from catalog.tuner.search.loop import candidate_of
from catalog.tuner.tunables import harm
from catalog.tuner.tunables.advice import Advice
from catalog.tuner.tunables.kernel_builder import KernelBuilder


@dataclass(eq=False)
class TunedKernel:
    """A kernel whose search has ended. `chosen` starts as that search's winner."""

    name: str
    signature: str
    source: Path
    kernels_of_file: list[str]  # the signature of each kernel of its file that ran, itself included
    chosen: Recipe  # it may have no controls
    # Recipes with other cache hints. A position means the same hint for every kernel, and holds
    # None if this kernel cannot take that hint or has it already.
    rivals: list[Recipe | None] = field(default_factory=list)
    backwards_maker: "VariantMaker | None" = None  # set if its blocks are to be tried in reverse
    ran_backwards: bool = False  # in the earlier recipe that is being confirmed


class VariantMaker:
    """Makes recipes that differ from a search's winner in cache hints or in the order of blocks."""

    def __init__(self, builder: KernelBuilder, advice: Advice) -> None:
        self._builder = builder
        self._advice = advice

    def without_hints(self, winner: Recipe, trials: Sequence[Trial]) -> Recipe:
        """The simplest of the fastest candidates whose gain does not depend on the caches."""
        if not _depends_on_caches(winner.controls):
            return winner
        unhinted_trials = [
            trial
            for trial in trials
            if trial.status == "ok" and not _depends_on_caches(candidate_of(trial).controls)
        ]
        fastest = min(trial.values["time"] for trial in unhinted_trials)
        close = [trial for trial in unhinted_trials if trial.values["time"] <= fastest * LEAST_GAIN]
        simplest = candidate_of(min(close, key=lambda trial: len(trial.candidate)))
        return self._builder.recipe(simplest, self._builder.code(simplest))

    def with_each_hint(self, unhinted: Recipe) -> list[Recipe | None]:
        """What `adding` gives for each hint that controls.toml wants tried in the program."""
        hints = [control for control in _tried_in_programs() if not control.reverses_blocks]
        return [self.adding(unhinted, _program_values([hint])) for hint in hints]

    def backwards(self, recipe: Recipe) -> Recipe | None:
        """The same recipe, with the kernel's blocks in reverse order."""
        reversing = [control for control in _tried_in_programs() if control.reverses_blocks]
        return self.adding(recipe, _program_values(reversing))

    def untuned(self) -> Recipe:
        """The recipe that has only the file's flags, if there are any."""
        return self._builder.recipe(Candidate(), self._builder.baseline)

    def adding(self, recipe: Recipe, more: Controls) -> Recipe | None:
        """A recipe with more controls. None if they are not offered, do nothing, or do harm."""
        builder = self._builder
        file_flags = builder.file_flags or {}  # the builder adds these itself
        controls = {key: value for key, value in recipe.controls.items() if key not in file_flags}
        candidate = Candidate(settings_of({**controls, **more}, {}))
        if not more or not self._can_apply(more) or self._advice.against(candidate):
            return None
        try:
            code = builder.code(candidate)
        except CandidateError:
            return None
        would_fail_to_launch = code.max_block < (recipe.block or 0) or harm.lost_launch(
            code, builder.baseline, recipe.block, may_shrink=False
        )
        if code.fingerprint == recipe.fingerprint or would_fail_to_launch:
            return None
        return builder.recipe(candidate, code)

    def _can_apply(self, controls: Controls) -> bool:
        """Whether ptxas's space has all these controls, and they can be written into the kernel."""
        baseline = self._builder.baseline
        is_offered = all(key.partition("@")[0] in self._builder.spaces[0] for key in controls)
        unhindered = rendering.without_obstacles(controls, baseline.input, baseline.entries)
        if not is_offered or unhindered != controls:
            return False
        architecture = baseline.input.architecture
        (editor,) = rendering.edit_kernels(controls, baseline.entries, architecture, None)
        return not editor.left_out


def hints_of(recipe: Recipe) -> Controls:
    """Those of a recipe's PTX controls that depend on the caches, less the order of blocks."""
    hints = {}
    for key, value in rendering.ptx_controls(recipe.controls).items():
        definition = describe(key, value)
        if definition.depends_on_caches and not definition.reverses_blocks:
            hints[key] = value
    return hints


def runs_backwards(recipe: Recipe) -> bool:
    return any(describe(*choice).reverses_blocks for choice in recipe.controls.items())


def _depends_on_caches(controls: Controls) -> bool:
    return any(describe(*choice).depends_on_caches for choice in controls.items())


def _tried_in_programs() -> list[Definition]:
    return [control for control in definitions().values() if control.in_program is not None]


def _program_values(tried: Sequence[Definition]) -> Controls:
    """Some controls, each with the value that controls.toml wants tried in the program."""
    return {control.name: control.in_program for control in tried if control.in_program is not None}
