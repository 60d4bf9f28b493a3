"""What one search may choose from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import msgspec

from catalog.base.errors import InputError
from catalog.schema.descriptions import descriptions, spell, split_key
from catalog.schema.recipe import Recipe, Scalar
from catalog.schema.run import Candidate
from catalog.schema.space import Control, SearchSpace, Value

Move = tuple[str, Scalar]
Parameters = Mapping[str, Sequence[Scalar]]
Values = Mapping[str, Scalar]  # one for each parameter

PARAMETER, PTXAS, ACF = "parameter:", "ptxas", "acf"


@dataclass(frozen=True)
class Dimension:
    name: str
    values: tuple[Scalar, ...]  # besides leaving it alone
    latent: bool = False  # may do nothing alone, and something beside another control


@dataclass
class Domain:
    dimensions: list[Dimension]
    conflicts: set[frozenset[Move]] = field(default_factory=set)
    can_work: Callable[[Candidate], bool] = lambda _: True
    spill_over: frozenset[str] = frozenset()  # controls that would also change other kernels
    pruned: dict[str, str] = field(default_factory=dict)  # control: why it is not searched

    def moves(self) -> list[Move]:
        """One value of each dimension in turn, so that a small budget still sees them all."""
        columns = ([(d.name, value) for value in d.values] for d in self.dimensions)
        return [move for row in zip_longest(*columns) for move in row if move]

    def apply(self, candidate: Candidate, *moves: Move) -> Candidate:
        """Make the moves, each displacing what it conflicts with."""
        for move in moves:
            candidate = dict(
                [kept for kept in candidate.items() if not self._clash(kept, move)] + [move]
            )
        return candidate

    def _clash(self, first: Move, second: Move) -> bool:
        (name, pointer), (other, other_pointer) = split_key(first[0]), split_key(second[0])
        if None not in (pointer, other_pointer) and pointer != other_pointer:
            return False
        known = descriptions()
        if all(each in known and known[each].caps_registers for each in (name, other)):
            return True
        return frozenset({(name, first[1]), (other, second[1])}) in self.conflicts


def conflicts_of(*spaces: SearchSpace) -> set[frozenset[Move]]:
    return {
        frozenset(zip(conflict.controls, values, strict=True))
        for space in spaces
        for conflict in space.conflicts
        for values in conflict.values
    }


def distinct_values(control: Control, with_default: bool = False) -> tuple[Value, ...]:
    """One value for each kind of code that probing saw.

    The compiler's default is worth trying only where the user's own flags may have left it.
    """
    if descriptions()[control.name].caps_registers:
        return control.values  # which caps are alike depends on the kernel alone
    outcomes = {finding.value: finding.outcome for finding in control.evidence}
    defaults = [value for value in control.values if outcomes.get(value) == "default"]
    distinct = [value for value in control.values if outcomes.get(value, "changed") == "changed"]
    return (*distinct, *(defaults[-1:] if with_default else ()))


def parameter_dimensions(parameters: Parameters) -> list[Dimension]:
    """A parameter's first value is the baseline's."""
    for name, values in parameters.items():
        is_list = isinstance(values, Sequence) and not isinstance(values, str) and len(values)
        if not is_list or not all(isinstance(value, Scalar) for value in values):
            raise InputError(
                f"The parameter {name} needs a list of numbers or strings, as in [64, 128]."
            )
    return [Dimension(PARAMETER + name, tuple(values[1:])) for name, values in parameters.items()]


def parameters_of(candidate: Candidate, parameters: Parameters) -> dict[str, Scalar]:
    return {name: candidate.get(PARAMETER + name, values[0]) for name, values in parameters.items()}


def controls_of(candidate: Candidate) -> dict[str, Value]:
    chosen = {
        k: v for k, v in candidate.items() if not k.startswith(PARAMETER) and k not in (PTXAS, ACF)
    }
    return {key: value for key, value in sorted(chosen.items()) if not isinstance(value, float)}


def candidate_of(recipe: Recipe, baseline: Recipe) -> Candidate:
    candidate: Candidate = dict(recipe.controls)
    candidate |= {
        PARAMETER + n: v for n, v in recipe.parameters.items() if baseline.parameters.get(n) != v
    }
    if recipe.backend and recipe.backend != baseline.backend:
        candidate[PTXAS] = recipe.backend.version
    return candidate | ({ACF: recipe.acf_sha256} if recipe.acf_sha256 else {})


def without(candidate: Candidate, name: str) -> Candidate:
    return {key: value for key, value in candidate.items() if key != name}


def key_of(candidate: Candidate) -> bytes:
    return msgspec.json.encode(candidate, order="sorted")


def label(moves: Iterable[Move]) -> str:
    words = [f"{name.removeprefix(PARAMETER)}={spell(value)}" for name, value in sorted(moves)]
    return " ".join(words) or "baseline"
