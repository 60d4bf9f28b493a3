"""A launch, checked against the kernel's parameters before it reaches a GPU."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from catalog.base import canonical, files, former_spellings
from catalog.base.errors import InputError
from catalog.code import occupancy
from catalog.code.ptx import Function
from catalog.compilers.machine_code import MachineCode
from catalog.controls.candidate import Candidate
from catalog.controls.context import LaunchFacts
from catalog.controls.rendering import Values
from catalog.schema.recipe import Recipe
from catalog.tuner.failures import CandidateError
from catalog.tuner.meters.gpu.arrays import Array, Inputs, Struct
from catalog.tuner.meters.gpu.binding import (
    Binding,
    Variables,
    bind,
    bind_arguments,
    find_overlap,
    float_positions,
    steady_bytes,
)
from catalog.tuner.parameters import Parameters, parameter_values
from catalog.tuner.tunables.harness import Harness

Shape = int | Sequence[int] | Callable[[Values], int | Sequence[int]]
Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Loadable:
    """All that the GPU's process needs to run one candidate."""

    cubin: bytes
    symbol: str
    grid: Triple
    block: Triple
    shared_memory: int
    binding: Binding
    cluster: Triple | None = None
    cooperative: bool = False
    carveout: int | None = None


@dataclass(frozen=True, eq=False)
class Launch(Harness[Loadable]):
    """A launch's shape and arguments. The shape may depend on the parameters."""

    grid: Shape
    block: Shape
    shared_memory: int | Callable[[Values], int]
    inputs: Inputs
    # Identifies the arrays' data, for resuming. It is empty for arrays from Python, whose data may
    # differ between runs.
    content: str = ""
    cluster: Shape | None = None
    cooperative: bool = False
    # These three describe the other launches of the program that this one was captured from.
    max_block: int = 0  # the threads in their largest block, which must still work
    varying_shapes: tuple[str, ...] = ()  # "grid" or "block", if those launches have others
    overlaps_elsewhere: bool = False  # one of those launches passes the same pointer twice
    former_content: str = ""  # `content`, as versions 0.1.0 and 0.2.0 spelt it
    carveout: int | None = None  # how much of L1 is preferred as shared memory, in percent

    needs_whole_file = False

    def facts(self, entry: Function, parameters: Parameters) -> LaunchFacts:
        baseline_values = parameter_values(Candidate(), parameters)
        # The search passes over any other values of the parameters that give too large a block.
        if (threads := self.threads(baseline_values)) > occupancy.MAX_BLOCK:
            raise InputError(
                f"A block has at most {occupancy.MAX_BLOCK} threads, not {threads}. "
                "Make it smaller."
            )
        one_change_each = [baseline_values]
        for parameter, options in parameters.items():
            one_change_each += [baseline_values | {parameter: option} for option in options]

        def steady(name: str, shape: Shape) -> Triple | None:
            """The grid or block, unless a parameter or the program's other launches change it."""
            shapes = {_triple(shape, values, name) for values in one_change_each}
            return shapes.pop() if len(shapes) == 1 and name not in self.varying_shapes else None

        overlap = find_overlap(self.inputs)
        if self.overlaps_elsewhere:
            overlap = overlap or "one of the program's launches passes the same pointer twice"
        return LaunchFacts(
            arguments=steady_bytes(self.inputs, bind_arguments(self.inputs, entry)),
            grid=steady("grid", self.grid),
            block=steady("block", self.block),
            overlap=overlap,
            float_arguments=float_positions(self.inputs),
        )

    def threads(self, values: Values) -> int:
        """The block size that the code must allow: this launch's, or its program's largest."""
        return max(math.prod(_triple(self.block, values, "block")), self.max_block)

    def identity(self, parameters: Parameters) -> str:
        """A hash of what a resumed search must not have changed: shapes, scalars and `content`."""
        facts = [self._baseline_shape(parameters), self.inputs.arguments, self.content]
        return files.sha256(canonical.encode(facts, _describe_argument).encode())

    def former_identities(self, parameters: Parameters) -> list[str]:
        """Each identity that a journal of 0.1.0 or 0.2.0 may know this launch by."""
        shape = self._baseline_shape(parameters)
        return former_spellings.launch_hashes(shape, self.inputs.arguments, self.former_content)

    def _baseline_shape(self, parameters: Parameters) -> tuple[Triple, Triple, int]:
        """The grid, block and shared memory for the baseline's parameters."""
        values = parameter_values(Candidate(), parameters)
        return (
            _triple(self.grid, values, "grid"),
            _triple(self.block, values, "block"),
            self._shared_bytes(values),
        )

    def _shared_bytes(self, values: Values) -> int:
        size = self.shared_memory(values) if callable(self.shared_memory) else self.shared_memory
        if not 0 <= size < 2**31:
            raise InputError("The shared memory is out of range. Give its size in bytes.")
        return int(size)

    def package(self, code: MachineCode, recipe: Recipe) -> Loadable:
        if code.entry is None:
            offer = "".join(f"\n  {entry.signature}" for entry in code.entries)
            raise InputError(f"The source has several kernels. Name one of:{offer}")
        linked = code.linked()
        allowed = occupancy.largest_block(linked.registers or 1)
        needed = self.threads(recipe.parameters)
        if allowed < needed:
            raise CandidateError(
                "unlaunchable",
                f"With the functions that it calls, it needs {linked.registers} registers, which "
                f"allows blocks of {allowed} threads, not {needed}.",
            )
        variables = Variables(linked.variables, linked.used) if code.linker else None
        binding = _cached_bind(self, code.entry, variables)
        return self.loadable(linked.cubin, code.entry.name, binding, recipe.parameters)

    def loadable(self, cubin: bytes, symbol: str, binding: Binding, values: Values) -> Loadable:
        """Put compiled code together with this launch's shape for some values of the parameters."""
        grid = _triple(self.grid, values, "grid")
        cluster = _triple(self.cluster, values, "cluster") if self.cluster else None
        if cluster and any(map(operator.mod, grid, cluster)):
            raise InputError(
                f"The grid {list(grid)} is no whole number of clusters of {list(cluster)}. "
                "Change one of them."
            )
        block = _triple(self.block, values, "block")
        shared = self._shared_bytes(values)
        return Loadable(
            cubin, symbol, grid, block, shared, binding, cluster, self.cooperative, self.carveout
        )


def _describe_argument(argument: object) -> object:
    if isinstance(argument, Array | Struct):
        return canonical.non_default_fields(argument)
    return None  # no kernel takes it, and binding will say so


@lru_cache(maxsize=64)
def _cached_bind(launch: Launch, entry: Function, linked: Variables | None) -> Binding:
    return bind(launch.inputs, entry, linked)


def _triple(shape: Shape, values: Values, name: str) -> Triple:
    """Work out a shape's three sizes for some values of the parameters. `name` is for errors."""
    evaluated: Any = shape(values) if callable(shape) else shape
    unchecked = evaluated if isinstance(evaluated, Sequence) else [evaluated]
    try:
        sizes = [operator.index(size) for size in unchecked]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or not all(0 < size < 2**31 for size in sizes):
        raise InputError(f"The {name} is {evaluated!r}. Give one to three positive whole numbers.")
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z
