"""A kernel's arguments as host memory. Arrays that share memory still do."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from catalog.base.errors import InputError

Bytes = NDArray[np.uint8]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16).name  # importing ml_dtypes teaches NumPy this name


@dataclass(frozen=True)
class Array:
    """Where an argument lies in one of the storages, and how its bytes are read."""

    storage: int
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def numbers(self, data: Bytes) -> NDArray[Any]:
        return _widened(
            np.ndarray(self.shape, _stored_as(self.dtype), data, self.offset, self.strides)
        )


@dataclass
class Inputs:
    """A launch's arguments, the memory behind them, and how close its output must be."""

    arguments: list[Any] = field(default_factory=list)  # an Array, or a scalar as it was given
    storages: list[Bytes] = field(default_factory=list)
    expected: dict[int, NDArray[Any]] = field(default_factory=dict)  # by argument
    scratch: set[int] = field(default_factory=set)  # storages whose content means nothing
    rtol: float | None = None
    atol: float | None = None

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def is_exact(self) -> bool:
        return not self.has_tolerance and not self.expected

    def arrays_in(self, storage: int) -> dict[int, Array]:
        arrays = {i: a for i, a in enumerate(self.arguments) if isinstance(a, Array)}
        return {index: array for index, array in arrays.items() if array.storage == storage}

    def expect(self, index: int, values: Any) -> None:
        """Say what an argument must hold after the kernel has run."""
        array = self.arguments[index] if index in range(len(self.arguments)) else None
        numbers = to_numbers(values)
        if not isinstance(array, Array) or numbers.size != math.prod(array.shape):
            raise InputError(
                f"The reference gives {numbers.size:,} values for argument {index}, which is no "
                "array of that size. Positions count from 0."
            )
        self.expected[index] = numbers

    def add(self, values: NDArray[Any]) -> None:
        """Append an array that shares no memory."""
        values = np.ascontiguousarray(values)
        array = Array(len(self.storages), 0, values.dtype.name, values.shape, values.strides)
        self.arguments.append(array)
        self.storages.append(values.reshape(-1).view(np.uint8))


def to_inputs(arguments: Sequence[Any]) -> Inputs:
    """Make a kernel's inputs from NumPy, CuPy or torch values, which are never written to."""
    inputs, seen = Inputs(), dict[object, int]()
    for argument in arguments:
        library = type(argument).__module__.partition(".")[0]
        if isinstance(argument, np.ndarray):
            key, read, offset, dtype, strides = _from_numpy(argument)
        elif hasattr(argument, "untyped_storage"):
            key, read, offset, dtype, strides = _from_torch(argument)
        elif library == "cupy":
            key, read, offset, dtype, strides = _from_cupy(argument)
        else:
            inputs.arguments.append(argument)
            continue
        if key not in seen:
            seen[key] = len(inputs.storages)
            inputs.storages.append(read())
        inputs.arguments.append(Array(seen[key], offset, dtype, tuple(argument.shape), strides))
    return inputs


def to_numbers(values: Any) -> NDArray[Any]:
    inputs = to_inputs([values])
    if not inputs.storages:
        return np.asarray(values)
    numbers: NDArray[Any] = inputs.arguments[0].numbers(inputs.storages[0])
    return numbers


def flat_numbers(data: Bytes, dtype: str) -> NDArray[Any]:
    stored = _stored_as(dtype)
    return _widened(data[: len(data) // stored.itemsize * stored.itemsize].view(stored))


def _stored_as(dtype: str) -> np.dtype[Any]:
    """The type in which to read an array. An 8-bit float or a structure is read as bytes."""
    with suppress(TypeError):
        if dtype == BFLOAT16 or (np.dtype(dtype).kind in "biufc" and "float8" not in dtype):
            return np.dtype(dtype)
    return np.dtype(np.uint8)


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    """NumPy does not count bfloat16 among its floats, so it is compared as float32."""
    return values.astype(np.float32) if values.dtype.name == BFLOAT16 else values


# What identifies an array's storage, a way to read that, and the array's offset, type and strides.
_Found = tuple[object, Any, int, str, tuple[int, ...]]


def _from_numpy(array: NDArray[Any]) -> _Found:
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if array.dtype.hasobject or not array.dtype.isnative or not root.flags.forc:
        raise InputError(
            "An array must hold plain numbers in one piece. Pass np.ascontiguousarray(it)."
        )
    offset = array.ctypes.data - root.ctypes.data
    return id(root), lambda: root.ravel("K").view(np.uint8), offset, array.dtype.name, array.strides


def _from_torch(tensor: Any) -> _Found:
    import torch

    storage, size = tensor.untyped_storage(), tensor.element_size()
    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
    dtype, strides = (
        str(tensor.dtype).removeprefix("torch."),
        tuple(s * size for s in tensor.stride()),
    )
    key = str(tensor.device), storage.data_ptr()
    return (
        key,
        lambda: whole.to("cpu", copy=True).numpy(),
        tensor.storage_offset() * size,
        dtype,
        strides,
    )


def _from_cupy(array: Any) -> _Found:
    root = array if array.base is None else array.base
    offset = array.data.ptr - root.data.ptr
    return (
        ("cupy", root.data.ptr),
        lambda: root.get(order="A").ravel("K").view(np.uint8),
        offset,
        array.dtype.name,
        array.strides,
    )
