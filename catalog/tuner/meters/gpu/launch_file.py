"""From launch.toml to a launch."""

import ast
import math
import operator
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog.base import files, limits
from catalog.base.errors import InputError
from catalog.controls.candidate import Candidate
from catalog.controls.rendering import Values
from catalog.schema.launch import Argument, LaunchFile, Size
from catalog.tuner.meters.gpu.arrays import BFLOAT16, Inputs
from catalog.tuner.meters.gpu.launch import Launch
from catalog.tuner.parameters import checked_parameters, parameter_values

_C_TYPES = {
    "float": "float32",
    "int": "int32",
    "unsigned": "uint32",
    "uint": "uint32",
    "size_t": "uint64",
}
_TOO_BIG = "it does not fit in this machine's memory. Make it smaller."
_LARGEST_NUMBER = 2**64  # in the arithmetic of a size
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def to_launch(file: LaunchFile, folder: Path) -> Launch:
    inputs = Inputs(rtol=file.rtol, atol=file.atol)
    baseline = parameter_values(Candidate(), checked_parameters(file.parameters))
    for index, argument in enumerate(file.arguments):
        try:
            _add(inputs, argument, folder, baseline)
            if argument.expect:
                inputs.expect(index, _load(folder, argument.expect))
        except (InputError, MemoryError) as error:
            cause = _TOO_BIG if isinstance(error, MemoryError) else error
            raise InputError(
                f"Argument {argument.name or index} of the launch file: {cause}"
            ) from None
    named = (
        name for argument in file.arguments for name in (argument.file, argument.expect) if name
    )
    content = repr((file, [files.sha256_file(_path(folder, name)) for name in named]))
    return Launch(
        partial(_sizes, file.grid),
        partial(_sizes, file.block),
        partial(_size, file.shared_memory),
        inputs,
        content,
    )


def _add(inputs: Inputs, argument: Argument, folder: Path, values: Values) -> None:
    index, dtype = len(inputs.arguments), argument.type and _type_name(argument.type)
    if argument.value is not None:
        inputs.arguments.append(_scalar(argument.value, dtype))
    elif argument.file:
        loaded = _load(folder, argument.file)
        inputs.add(_converted(loaded, dtype) if dtype else loaded)
    else:
        shape = _sizes(argument.shape or 0, values)
        _check_shape(shape, str(dtype))
        inputs.add(_filled(argument, shape, str(dtype), seed=index))


def _scalar(value: float, dtype: str | None) -> object:
    if not dtype:
        return value  # it takes the type of the kernel's parameter
    converted = _converted(value, dtype)
    # To PTX, a bfloat16 parameter is 16 bits of no type.
    return converted.view(np.uint16)[()] if dtype == BFLOAT16 else converted[()]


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
        raise InputError(_TOO_BIG)


def _filled(argument: Argument, shape: list[int], dtype: str, seed: int) -> NDArray[Any]:
    if argument.fill in ("zero", "zeros") or (argument.fill is None and argument.range is None):
        return np.zeros(shape, dtype)
    if argument.range and not all(abs(end) <= sys.float_info.max for end in argument.range):
        raise InputError("its range must be two finite numbers. Change it.")
    chance = np.random.default_rng(seed)
    if "float" in dtype:
        low, high = map(float, argument.range or (-1, 1))
        values = chance.random(shape, np.float64 if dtype == "float64" else np.float32)
        values *= high - low
        values += low
        rounded = _converted(values, dtype)
        rounded[rounded == _converted(high, dtype)] = _converted(low, dtype)  # high is left out
        return rounded
    low, high = argument.range or (0, 2 if dtype == "bool" else 100)
    try:
        return chance.integers(int(low), int(high), shape, np.dtype(dtype))
    except ValueError:
        raise InputError(
            f"its range [{low}, {high}] is empty, or does not fit {dtype}. Change it."
        ) from None


def _converted(values: Any, dtype: str) -> NDArray[Any]:
    """Values in another type. Floats are rounded, but an integer type must hold them exactly."""
    with suppress(OverflowError, ValueError, TypeError), np.errstate(invalid="ignore"):
        wide = np.asarray(values, np.float32) if dtype == BFLOAT16 else values
        converted = np.asarray(wide, dtype)
        if "float" in dtype or np.array_equal(converted, values):
            return converted
    raise InputError(f"its value does not fit {dtype}. Change the value or the type.")


def _type_name(text: str) -> str:
    name = _C_TYPES.get(text.strip().lower(), text.strip().lower())
    try:
        if name == BFLOAT16 or (np.dtype(name).kind in "biuf" and "float8" not in name):
            return np.dtype(name).name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"{text!r} is not a type. Use one like float32, float16, bfloat16 or int32.")


def _path(folder: Path, name: str) -> Path:
    return folder / files.expand_user(name.replace("\\", "/"))


def _load(folder: Path, name: str) -> NDArray[Any]:
    path = _path(folder, name)
    try:
        with path.open("rb") as stream:
            values: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"cannot read {path} ({error}). Save it with numpy.save.") from None
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _sizes(sizes: Size | list[Size], values: Values) -> list[int]:
    return [_size(size, values) for size in (sizes if isinstance(sizes, list) else [sizes])]


def _size(size: Size, values: Values) -> int:
    """Work out a size from its arithmetic on the parameters, without executing the text."""

    def value(node: ast.expr) -> int:
        number = unchecked_value(node)
        if abs(number) > _LARGEST_NUMBER:
            raise ValueError
        return number

    def unchecked_value(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if isinstance(values.get(name), int):
                return int(values[name])
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(id="cdiv"), [total, part]):
                return -(-value(total) // value(part))
        raise SyntaxError

    try:
        return value(ast.parse(" ".join(str(size).split()), mode="eval").body)
    except (SyntaxError, ZeroDivisionError, RecursionError, ValueError, MemoryError):
        raise InputError(
            f"{size!r:.200} is not a size. Use whole numbers, the names under [parameters], "
            "+ - * / and cdiv(a, b)."
        ) from None
