"""The numbers that a launch file describes: filled arrays, converted values and files."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog.base import files, limits
from catalog.base.errors import InputError
from catalog.schema.launch import Argument, Number
from catalog.tuner.meters.gpu.arrays import BFLOAT16, Bytes
from catalog.tuner.meters.gpu.number_types import DTYPE_BY_LAUNCH_ALIAS

TOO_BIG = "it does not fit in this machine's memory. Make it smaller."
_RAW_SUFFIX = ".bin"


def scalar(value: Number, dtype: str | None) -> object:
    """A scalar argument of a launch file, as a NumPy scalar if it has a type."""
    if not dtype:
        return value  # it takes the type of the kernel's parameter
    typed = converted(value, dtype)
    # To PTX, a bfloat16 parameter is 16 bits of no type. `[()]` makes a scalar of a 0-d array.
    return typed.view(np.uint16)[()] if dtype == BFLOAT16 else typed[()]


def _check_shape(shape: list[int], dtype: str) -> None:
    if len(shape) > limits.ARRAY_DIMENSIONS:
        raise InputError(
            f"its shape has more than {limits.ARRAY_DIMENSIONS} dimensions. Merge some."
        )
    if min(shape) <= 0 or math.prod(shape) > limits.ARRAY_ELEMENTS:
        raise InputError(f"its shape {shape} must have 1 to {limits.ARRAY_ELEMENTS:,} elements.")
    # The system may promise memory that it does not have, and kill us when we use it.
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if math.prod(shape) * np.dtype(dtype).itemsize > memory:
        raise InputError(TOO_BIG)


def filled(argument: Argument, shape: list[int], dtype: str, seed: int) -> NDArray[Any]:
    """A new array, filled as an argument's `fill` and `range` say."""
    _check_shape(shape, dtype)
    if isinstance(argument.fill, Number):
        return np.full(shape, converted(argument.fill, dtype))
    if argument.fill in ("zero", "zeros") or (argument.fill is None and argument.range is None):
        return np.zeros(shape, dtype)
    if argument.range and not all(abs(end) <= sys.float_info.max for end in argument.range):
        raise InputError("its range must be two finite numbers. Change it.")
    generator = np.random.default_rng(seed)
    if "float" in dtype:
        low, high = map(float, argument.range or (-1, 1))
        values = generator.random(shape, np.float64 if dtype == "float64" else np.float32)
        values *= high - low
        values += low
        rounded = converted(values, dtype)
        # The range excludes its upper end, which rounding may have reached.
        rounded[rounded == converted(high, dtype)] = converted(low, dtype)
        return rounded
    low, high = argument.range or (0, 2 if dtype == "bool" else 100)
    try:
        return generator.integers(int(low), int(high), shape, np.dtype(dtype))
    except ValueError:
        raise InputError(
            f"its range [{low}, {high}] is empty, or does not fit {dtype}. Change it."
        ) from None


def converted(values: Any, dtype: str) -> NDArray[Any]:
    """Convert values to a type. Floats are rounded, but an integer type must hold them exactly."""
    with suppress(OverflowError, ValueError, TypeError), np.errstate(invalid="ignore"):
        wide = np.asarray(values, np.float32) if dtype == BFLOAT16 else values
        typed = np.asarray(wide, dtype)
        if "float" in dtype or np.array_equal(typed, values):
            return typed
    raise InputError(f"its value does not fit {dtype}. Change the value or the type.")


def type_name(text: str) -> str:
    """NumPy's name for the type that a launch file calls `text`."""
    spelling = text.strip().lower()
    name = DTYPE_BY_LAUNCH_ALIAS.get(spelling, spelling)
    try:
        if name == BFLOAT16 or (np.dtype(name).kind in "biuf" and "float8" not in name):
            return np.dtype(name).name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"{text!r} is not a type. Use one like float32, float16, bfloat16 or int32.")


def path_of(folder: Path, name: str) -> Path:
    """The path that a launch file in `folder` means by `name`, with either kind of slash."""
    return folder / files.expand_user(name.replace("\\", "/"))


def load(folder: Path, name: str) -> NDArray[Any]:
    """Read a `.npy` file, in this machine's byte order."""
    path = path_of(folder, name)
    try:
        with path.open("rb") as stream:
            values: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise InputError(
            f"cannot read {path} ({error}). Save it with numpy.save, or raw as a .bin file."
        ) from None
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def is_raw(path: Path) -> bool:
    """Whether a file holds memory as it is, and not an array that NumPy saved."""
    magic = np.lib.format.MAGIC_PREFIX
    if path.suffix != _RAW_SUFFIX or not path.is_file():
        return False
    return not next(files.read_chunks(path), b"").startswith(magic)


def load_memory(folder: Path, name: str) -> Bytes:
    """The bytes of a raw file, which stay on the disk until they are used, or of a `.npy` file."""
    path = path_of(folder, name)
    if not is_raw(path):
        return np.ascontiguousarray(load(folder, name)).reshape(-1).view(np.uint8)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Capture it again.")
    return np.asarray(np.memmap(path, np.uint8, mode="r"))
