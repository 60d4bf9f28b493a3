"""What one search may choose from."""

from collections.abc import Callable
from dataclasses import dataclass, field

from catalog.controls.candidate import Axis, Candidate, Setting
from catalog.controls.conflicts import Conflicts
from catalog.controls.definition import Withheld
from catalog.schema.recipe import Scalar
from catalog.tuner.parameters import Parameters


@dataclass(frozen=True)
class Dimension:
    """One axis, with the values to try besides leaving it alone."""

    axis: Axis
    values: tuple[Scalar, ...]
    latent: bool = False  # it may do nothing alone, and something beside another control
    pace: int = 1  # how many of its values are tried for each one of another dimension's
    is_late: bool = False  # it waits until the others' first values have been tried

    @property
    def settings(self) -> list[Setting]:
        return [Setting(self.axis, value) for value in self.values]


@dataclass
class Domain:
    """A search space as it was fitted to one kernel, together with the user's parameters."""

    dimensions: list[Dimension]
    conflicts: Conflicts = field(default_factory=Conflicts)
    can_work: Callable[[Candidate], bool] = lambda _: True
    pruned: dict[str, str] = field(default_factory=dict)  # why each control is not searched
    withheld: dict[str, str] = field(default_factory=dict)  # those of them that might have paid
    openings: list[Candidate] = field(default_factory=list)  # groups of settings to try first
    reach_other_kernels: set[Axis] = field(default_factory=set)
    restricting: set[Axis] = field(default_factory=set)  # they narrow the launches that are right
    fragile: set[Axis] = field(default_factory=set)  # a small gain of theirs seldom lasts
    gentler: dict[Setting, Setting] = field(default_factory=dict)  # what may do as well as each

    def leave_out(self, name: str, reason: str) -> None:
        self.pruned[name] = str(reason)
        if isinstance(reason, Withheld):
            self.withheld[name] = str(reason)

    def settings(self) -> list[Setting]:
        """Every setting, the likeliest first, so that a small budget still sees each dimension."""
        turns = [
            (number // dimension.pace + 1.5 * dimension.is_late, setting)
            for dimension in self.dimensions
            for number, setting in enumerate(dimension.settings)
        ]
        return [setting for _, setting in sorted(turns, key=lambda turn: turn[0])]

    def restrictions(self, candidate: Candidate) -> int:
        """How many of a candidate's settings cost something other than its own kernel's code."""
        costly = self.restricting | self.reach_other_kernels
        return sum(setting.axis in costly for setting in candidate.settings)

    def combine(self, candidate: Candidate, *settings: Setting) -> Candidate:
        return self.conflicts.combine(candidate, *settings)


def parameter_dimensions(parameters: Parameters) -> list[Dimension]:
    return [
        Dimension(Axis("parameter", name), tuple(values[1:])) for name, values in parameters.items()
    ]
