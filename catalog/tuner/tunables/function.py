"""The candidates for an objective that is a Python function, and that compiles them itself."""

from dataclasses import dataclass, field

import msgspec

from catalog.base import files
from catalog.controls import rendering
from catalog.controls.candidate import Axis, Candidate, settings_of
from catalog.controls.conflicts import Conflicts
from catalog.controls.definition import Definition
from catalog.controls.registry import definitions
from catalog.controls.space import SearchSpace
from catalog.schema.recipe import Origin, Recipe, Tool
from catalog.schema.versions import FRONTENDS
from catalog.tuner.domain import Dimension, Domain, parameter_dimensions
from catalog.tuner.parameters import Parameters, parameter_values
from catalog.tuner.tunables.tunable import Prepared, Tunable


@dataclass(frozen=True)
class Compilation:
    """One call of `Candidate.compile` or `Candidate.edit` by an objective."""

    kernel: str | None  # the signature, where one kernel was chosen
    block: int | None
    fingerprint: str  # of the code; empty if the PTX was only edited


@dataclass
class CandidateUsage:
    """How an objective used the baseline candidate.

    A control is searched only if it can reach the objective's compiler that way: one that reads
    only `flags` would never see an edit of PTX.
    """

    reads_flags: bool = False
    reads_controls: bool = False
    compilations: list[Compilation] = field(default_factory=list)
    named_compilers: set[Tool] = field(default_factory=set)  # what `compiler=` led to

    def reaches_compiler(self, definition: Definition) -> bool:
        """Whether a control would take effect, if every candidate is used in this way."""
        if definition.assumes:  # a search of a function has no option by which to promise it
            return False
        if definition.declares_block and any(not call.block for call in self.compilations):
            return False
        if self.reads_controls or self.compilations:
            return True
        return self.reads_flags and not definition.edits_ptx


@dataclass
class FunctionTunable(Tunable[Candidate]):
    """Offers the controls of a space as candidates, and compiles nothing."""

    space: SearchSpace
    origin: Origin | None
    parameters: Parameters
    usage: CandidateUsage = field(default_factory=CandidateUsage)
    flags_only: bool = False

    def prepare(self, candidate: Candidate) -> Prepared[Candidate]:
        recipe = self.recipe(candidate)
        complete = Candidate(
            settings_of(recipe.controls, recipe.parameters), self.space.compiler_of_candidates
        )
        fingerprint = files.sha256(msgspec.json.encode(candidate.record, order="sorted"))
        return Prepared(fingerprint, {}, complete)

    def domain(self) -> Domain:
        offered = []
        for control in self.space.controls:
            definition = definitions()[control.name]
            if self.flags_only and definition.edits_ptx:
                continue
            if self.usage.reaches_compiler(definition):
                values = definition.distinct_values(control)
                offered.append(Dimension(Axis("control", control.name), values).settings)
        dimensions = [each for each in parameter_dimensions(self.parameters) if each.values]
        for settings in self.space.without_advised(offered, architecture=None):
            safe_values = tuple(setting.value for setting in settings)
            dimensions.append(Dimension(settings[0].axis, safe_values))
        return Domain(dimensions, Conflicts(self.space))

    def recipe(self, candidate: Candidate) -> Recipe:
        tool = Tool(self.space.compiler, self.space.compiler_build)
        named = [used for used in self.usage.named_compilers if used.name == tool.name]
        if len(named) == 1:  # the recipe is for the compiler that it was measured with
            tool = named[0]
        is_frontend = tool.name in FRONTENDS
        controls = self.space.candidate(candidate.controls).controls
        # PTX controls must later be written into the very kernel, and block, that were compiled.
        targets = {(call.kernel, call.block) for call in self.usage.compilations}
        has_one_target = len(targets) == 1 and rendering.ptx_controls(controls)
        kernel, block = targets.pop() if has_one_target else (None, None)
        return Recipe(
            kernel=kernel,
            controls=controls,
            parameters=parameter_values(candidate, self.parameters),
            frontend=tool if is_frontend else None,
            backend=None if is_frontend else tool,
            block=block,
            search_space=self.origin,
        )
