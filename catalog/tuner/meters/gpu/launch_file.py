"""From launch.toml to a launch."""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog.base import files, limits
from catalog.base.errors import InputError
from catalog.schema.launch import Argument, LaunchFile, Size
from catalog.tuner.meters.gpu.arrays import BFLOAT16, Inputs
from catalog.tuner.meters.gpu.launch import Launch
from catalog.tuner.search.domain import Values, parameters_of

_C_TYPES = {
    "float": "float32",
    "int": "int32",
    "unsigned": "uint32",
    "uint": "uint32",
    "size_t": "uint64",
}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def to_launch(file: LaunchFile, folder: Path) -> Launch:
    inputs = Inputs(rtol=file.rtol, atol=file.atol)
    baseline = parameters_of({}, file.parameters)
    for index, argument in enumerate(file.arguments):
        try:
            _add(inputs, argument, folder, baseline)
            if argument.expect:
                inputs.expect(index, _load(folder, argument.expect))
        except InputError as error:
            raise InputError(
                f"Argument {argument.name or index} of the launch file: {error}"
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
        inputs.arguments.append(_converted(argument.value, dtype)[()] if dtype else argument.value)
    elif argument.file:
        loaded = _load(folder, argument.file)
        inputs.add(_converted(loaded, dtype) if dtype else loaded, dtype)
    else:
        shape = _sizes(argument.shape or 0, values)
        if min(shape) <= 0 or math.prod(shape) > limits.ARRAY_ELEMENTS:
            raise InputError(
                f"its shape {shape} must have 1 to {limits.ARRAY_ELEMENTS:,} elements."
            )
        inputs.add(_filled(argument, shape, str(dtype), seed=index), dtype)


def _filled(argument: Argument, shape: list[int], dtype: str, seed: int) -> NDArray[Any]:
    if argument.fill in ("zero", "zeros") or (argument.fill is None and argument.range is None):
        return np.zeros(shape, np.uint16 if dtype == BFLOAT16 else dtype)
    chance = np.random.default_rng(seed)
    if "float" in dtype:
        low, high = argument.range or (-1, 1)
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
    if dtype == BFLOAT16:
        floats = np.asarray(values, np.float32)
        bits = np.where(np.isnan(floats), np.float32("nan"), floats).view(np.uint32)
        return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)  # to nearest even
    try:
        converted = np.asarray(values, dtype)
    except OverflowError:
        converted = None
    if converted is None or ("float" not in dtype and not np.array_equal(converted, values)):
        raise InputError(f"its value does not fit {dtype}. Change the value or the type.")
    return converted


def _type_name(text: str) -> str:
    name = _C_TYPES.get(text.strip().lower(), text.strip().lower())
    try:
        if name == BFLOAT16 or np.dtype(name).kind in "biuf":
            return name if name == BFLOAT16 else np.dtype(name).name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"{text!r} is not a type. Use one like float32, float16, bfloat16 or int32.")


def _path(folder: Path, name: str) -> Path:
    return folder / Path(name.replace("\\", "/")).expanduser()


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
    """Whole-number arithmetic on the parameters. It is interpreted here, never executed."""

    def value(node: ast.expr) -> int:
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
            f"{size!r} is not a size. Use whole numbers, the names under [parameters], "
            "+ - * / and cdiv(a, b)."
        ) from None
