"""The domain of a search: the settings that it may try, and what is known about them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from catalog.controls.candidate import Axis, Candidate, Setting
from catalog.controls.conflicts import Conflicts
from catalog.controls.definition import Withheld
from catalog.schema.recipe import Scalar
from catalog.tuner.parameters import Parameters

# A dimension that starts late has its first turn between the others' second and third rounds.
_LATE_START_ROUNDS = 1.5


@dataclass(frozen=True)
class Dimension:
    """One axis, with the values to try besides the baseline's."""

    axis: Axis
    values: tuple[Scalar, ...]
    latent: bool = False  # it may have an effect only together with another control
    # `Domain.settings` lists the values of all dimensions in rounds. These two say how many of
    # this one's values each round takes, and whether it sits out the first two rounds.
    values_per_round: int = 1
    starts_late: bool = False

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
    # The part of `pruned` that might have given a gain. The result's notes name these.
    withheld: dict[str, str] = field(default_factory=dict)
    openings: list[Candidate] = field(default_factory=list)  # groups of settings to try first
    reach_other_kernels: set[Axis] = field(default_factory=set)  # they affect the whole file
    restricting: set[Axis] = field(default_factory=set)  # they rule out some launches
    # Controls whose gain depends on the caches. They need a larger gain than others to be kept.
    fragile: set[Axis] = field(default_factory=set)
    # For some settings, a less restricting one that may give the same gain.
    gentler: dict[Setting, Setting] = field(default_factory=dict)

    def leave_out(self, name: str, reason: str) -> None:
        """Record why a control, or some of its values, will not be searched."""
        self.pruned[name] = str(reason)
        if isinstance(reason, Withheld):
            self.withheld[name] = str(reason)

    def settings(self) -> list[Setting]:
        """Every setting, in rounds that take the next values of each dimension.

        In this order, even a small budget tries something of every dimension.
        """
        rounds: defaultdict[float, list[Setting]] = defaultdict(list)
        for dimension in self.dimensions:
            first_round = _LATE_START_ROUNDS if dimension.starts_late else 0
            for index, setting in enumerate(dimension.settings):
                rounds[first_round + index // dimension.values_per_round].append(setting)
        ordered = []
        for number in sorted(rounds):
            ordered += rounds[number]
        return ordered

    def restrictions(self, candidate: Candidate) -> int:
        """Count a candidate's settings that rule out some launches or reach other kernels."""
        costly = self.restricting | self.reach_other_kernels
        return sum(setting.axis in costly for setting in candidate.settings)

    def combine(self, candidate: Candidate, *settings: Setting) -> Candidate:
        """Add settings to a candidate. Of two that conflict, the later one stays."""
        return self.conflicts.combine(candidate, *settings)


def parameter_dimensions(parameters: Parameters) -> list[Dimension]:
    """A dimension for each of the user's parameters, whose first value is the baseline's."""
    return [
        Dimension(Axis("parameter", name), tuple(values[1:])) for name, values in parameters.items()
    ]
