"""A launch, checked against the kernel's parameters before it reaches a GPU."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from catalog.base import files
from catalog.base.errors import InputError
from catalog.code import names, occupancy
from catalog.code.ptx import Function, Parameter
from catalog.compilers.machine_code import MachineCode
from catalog.controls.candidate import Candidate
from catalog.controls.rendering import Values
from catalog.schema.recipe import Recipe
from catalog.tuner.meters.gpu.arrays import Array, Inputs
from catalog.tuner.parameters import Parameters, parameter_values
from catalog.tuner.tunables.harness import Harness

Shape = int | Sequence[int] | Callable[[Values], int | Sequence[int]]
Triple = tuple[int, int, int]
Packed = bytes | tuple[int, int]  # a value, or a storage and an offset into it

_ELEMENT_TYPES = {  # what a pointer to a C++ type can be given
    r"float[234]?": ("float32", "complex64"),
    r"double[234]?": ("float64", "complex128"),
    r"__half2?": ("float16",),
    r"__nv_bfloat162?": ("bfloat16", "uint16"),
    r"(unsigned )?int": ("int32", "uint32"),
    r"(unsigned )?long( long)?": ("int64", "uint64"),
    r"(unsigned )?short": ("int16", "uint16"),
}


@dataclass(frozen=True)
class Loadable:
    """All that the GPU's process needs to run one candidate."""

    cubin: bytes
    symbol: str
    grid: Triple
    block: Triple
    shared_memory: int
    arguments: tuple[Packed, ...]
    loads_from: frozenset[int]  # storages, as far as the PTX shows
    stores_to: frozenset[int]


@dataclass(frozen=True, eq=False)
class Launch(Harness[Loadable]):
    """A launch's shape and arguments. The shape may depend on the parameters."""

    grid: Shape
    block: Shape
    shared_memory: int | Callable[[Values], int]
    inputs: Inputs
    content: str = ""  # what is known of the data, where it is the same on every run

    def threads(self, values: Values) -> int:
        threads = math.prod(_triple(self.block, values, "block"))
        if threads > occupancy.MAX_BLOCK:
            raise InputError(
                f"A block has at most {occupancy.MAX_BLOCK} threads, not {threads}. "
                "Make it smaller."
            )
        return threads

    def identity(self, parameters: Parameters) -> str:
        """What a resumed search must not have changed: shapes and scalars, and any `content`."""
        values = parameter_values(Candidate(), parameters)
        shape = (
            _triple(self.grid, values, "grid"),
            _triple(self.block, values, "block"),
            self._shared(values),
        )
        return files.sha256(repr((shape, self.inputs.arguments, self.content)).encode())

    def _shared(self, values: Values) -> int:
        size = self.shared_memory(values) if callable(self.shared_memory) else self.shared_memory
        if not 0 <= size < 2**31:
            raise InputError("The shared memory is out of range. Give its size in bytes.")
        return int(size)

    def package(self, code: MachineCode, recipe: Recipe) -> Loadable:
        if code.entry is None:
            offer = "".join(f"\n  {entry.signature}" for entry in code.entries)
            raise InputError(f"The source has several kernels. Name one of:{offer}")
        return Loadable(
            code.cubin,
            code.entry.name,
            _triple(self.grid, recipe.parameters, "grid"),
            _triple(self.block, recipe.parameters, "block"),
            self._shared(recipe.parameters),
            *_bind(self, code.entry),
        )


@lru_cache(maxsize=64)
def _bind(
    launch: Launch, entry: Function
) -> tuple[tuple[Packed, ...], frozenset[int], frozenset[int]]:
    """A launch's arguments packed for a kernel, and the storages that it reads and writes."""
    arguments = launch.inputs.arguments
    if len(arguments) != len(entry.parameters):
        raise InputError(
            f"{entry.signature} takes {len(entry.parameters)} arguments, and {len(arguments)} were "
            "given. Give one for each parameter, in order."
        )
    types = names.parameter_types(entry.signature) or []
    if len(types) != len(arguments):
        # All that an `extern "C"` kernel tells: an address that comes from one parameter alone.
        pointers = {min(access.pointers) for access in entry.accesses if len(access.pointers) == 1}
        types = [
            "void*" if i in pointers and not p.is_aggregate else ""
            for i, p in enumerate(entry.parameters)
        ]
    packed = []
    for index, row in enumerate(zip(arguments, entry.parameters, types, strict=True)):
        try:
            packed.append(_pack(*row))
        except InputError as error:
            raise InputError(
                f"Argument {index} of {entry.signature} (counting from 0) {error}"
            ) from None
    loads, stores = (
        frozenset(
            arguments[i].storage
            for i in entry.pointers(operation)
            if isinstance(arguments[i], Array)
        )
        for operation in ("ld", "st")
    )
    return tuple(packed), loads, stores


def _pack(argument: Any, parameter: Parameter, cpp_type: str) -> Packed:
    is_pointer = "*" in cpp_type.rpartition(">")[2]
    if isinstance(argument, Array) or argument is None:
        if parameter.size != 8 or parameter.kind == "f" or (cpp_type and not is_pointer):
            raise InputError(
                f"is an array, and the kernel takes a value of {parameter.size} bytes. "
                "Give a scalar."
            )
        if argument is not None and cpp_type.rpartition(">")[2].count("*") > 1:
            raise InputError(
                f"is an array, and the kernel takes {cpp_type}: a table of addresses on the GPU, "
                "which a launch cannot describe. Tune it in its program, with --run."
            )
        if argument is not None:
            _check_elements(argument.dtype, cpp_type)
        return bytes(8) if argument is None else (argument.storage, argument.offset)
    if is_pointer:
        raise InputError(f"is {argument!r}, and the kernel takes a pointer. Give an array.")
    data = (
        argument
        if isinstance(argument, bytes)
        else _scalar(argument, parameter, cpp_type).tobytes()
    )
    if len(data) != parameter.size:
        raise InputError(
            f"has {len(data)} bytes, and the kernel takes {parameter.size}. Give it that type."
        )
    return data


def _scalar(value: Any, parameter: Parameter, cpp_type: str) -> np.generic:
    """Encode a scalar. A Python number takes the parameter's type; a NumPy one must have it."""
    is_float = isinstance(value, float | np.floating)
    is_untyped = parameter.kind == "b" and (not cpp_type or parameter.is_aggregate)
    wants_float = (
        is_float if is_untyped else parameter.kind == "f" or cpp_type in ("float", "double")
    )
    if is_float != wants_float and (is_float or isinstance(value, np.integer)):
        raise InputError(
            f"is {value!r}, and the kernel takes {'a float' if wants_float else 'an integer'}. "
            "Change it."
        )
    if isinstance(value, np.generic):
        return value
    if not isinstance(value, int | float) or parameter.size not in (
        (2, 4, 8) if wants_float else (1, 2, 4, 8)
    ):
        raise InputError(f"is {value!r}. Give a NumPy scalar, or bytes, of {parameter.size} bytes.")
    try:
        number: np.generic = np.dtype(
            f"{'f' if wants_float else 'i' if value < 0 else 'u'}{parameter.size}"
        ).type(value)
    except OverflowError:
        raise InputError(
            f"is {value}, which does not fit in {parameter.size} bytes. Change it."
        ) from None
    return number


def _check_elements(dtype: str, cpp_type: str) -> None:
    element = re.sub(r"\b(const|volatile|restrict|__restrict)\b|\*", "", cpp_type).strip()
    for pattern, allowed in _ELEMENT_TYPES.items():
        if re.fullmatch(pattern, element) and dtype not in allowed:
            raise InputError(
                f"holds {dtype}, and the kernel takes {cpp_type}. Give it as {allowed[0]}."
            )


def _triple(shape: Shape, values: Values, name: str) -> Triple:
    given: Any = shape(values) if callable(shape) else shape
    try:
        sizes = [
            operator.index(size) for size in (given if isinstance(given, Sequence) else [given])
        ]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or not all(0 < size < 2**31 for size in sizes):
        raise InputError(f"The {name} is {given!r}. Give one to three positive whole numbers.")
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z
