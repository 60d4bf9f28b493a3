"""What one search may choose from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import zip_longest

from catalog.controls.candidate import Axis, Candidate, Setting
from catalog.controls.conflicts import Conflicts
from catalog.schema.recipe import Scalar
from catalog.tuner.parameters import Parameters


@dataclass(frozen=True)
class Dimension:
    """One axis, with the values to try besides leaving it alone."""

    axis: Axis
    values: tuple[Scalar, ...]
    latent: bool = False  # it may do nothing alone, and something beside another control

    @property
    def settings(self) -> list[Setting]:
        return [Setting(self.axis, value) for value in self.values]


@dataclass
class Domain:
    """A search space as it was fitted to one kernel, together with the user's parameters."""

    dimensions: list[Dimension]
    conflicts: Conflicts = field(default_factory=Conflicts)
    can_work: Callable[[Candidate], bool] = lambda _: True
    reach_other_kernels: frozenset[Axis] = frozenset()
    pruned: dict[str, str] = field(default_factory=dict)  # why each control is not searched

    def settings(self) -> list[Setting]:
        """Every setting, one of each dimension in turn, so that a small budget still sees all."""
        rows = zip_longest(*(dimension.settings for dimension in self.dimensions))
        return [setting for row in rows for setting in row if setting]

    def combine(self, candidate: Candidate, *settings: Setting) -> Candidate:
        return self.conflicts.combine(candidate, *settings)


def parameter_dimensions(parameters: Parameters) -> list[Dimension]:
    return [
        Dimension(Axis("parameter", name), tuple(values[1:])) for name, values in parameters.items()
    ]
