"""Describe a captured launch as a launch file, with the types that the kernel's signature gives."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import tomlkit

from catalog.base import files
from catalog.code import names
from catalog.schema.capture import CapturedLaunch, SeenKernel, SeenLaunch
from catalog.schema.launch import LAUNCH_FILE, Argument, LaunchFile
from catalog.tuner.meters.gpu.arrays import POINTER_BYTES
from catalog.tuner.meters.gpu.number_types import DTYPE_BY_CPP, element_types, pointer_depth

_STEADY_SHARE = 0.75  # a value counts as varying unless this share of the launches have it
_WORD = 4  # bytes; each word of a struct varies or not by itself
_HEX_POINTER = 2 * POINTER_BYTES  # the hexadecimal digits of a pointer
_LARGEST_STRUCT = 64 * 1024  # bytes; the watcher does not look for pointers in a larger variable


def write_launch_file(
    folder: Path,
    launch: CapturedLaunch,
    kernel: SeenKernel,
    tolerance: tuple[float | None, float | None] = (None, None),
    written_type: str | None = None,
) -> None:
    """Write launch.toml beside a launch's arrays.

    `written_type` is for the arrays that the kernel writes, where their own type is not known.
    """
    signature = names.signature(kernel.symbol)
    describer = _Describer(folder, launch, kernel.samples, written_type)
    types = names.parameter_types(signature) or []
    if len(types) != len(launch.arguments):
        types = [""] * len(launch.arguments)
    varying_shapes: list[Literal["grid", "block"]] = []
    if _varies(launch.grid, [sample.grid for sample in kernel.samples]):
        varying_shapes.append("grid")
    if _varies(launch.block, [sample.block for sample in kernel.samples]):
        varying_shapes.append("block")
    rtol, atol = tolerance
    carveout = launch.carveout if 0 <= launch.carveout <= 100 else None
    file = LaunchFile(
        format=2 if carveout is None else 3,  # the oldest possible, so that older versions read it
        kernel=signature,
        grid=list(launch.grid),
        block=list(launch.block),
        shared_memory=launch.shared_memory,
        rtol=rtol,
        atol=atol,
        arguments=[describer.argument(index, cpp_type) for index, cpp_type in enumerate(types)],
        globals=dict(describer.variables()),
        cluster=list(launch.cluster) if math.prod(launch.cluster) > 1 else None,
        cooperative=launch.cooperative,
        max_block=kernel.max_block if kernel.max_block > math.prod(launch.block) else None,
        varies=varying_shapes,
        overlaps=describer.repeats_a_pointer(),
        captured=True,
        carveout=carveout,
    )
    files.write_bytes(folder / LAUNCH_FILE, _to_toml(file).encode())


class _Describer:
    """Turns the bytes of a captured launch into the arguments of a launch file.

    A region is an allocation or a variable that the watcher saved, and is known by its number.
    `samples` are the kernel's other launches, which show what varies.
    """

    def __init__(
        self,
        folder: Path,
        launch: CapturedLaunch,
        samples: Sequence[SeenLaunch],
        written_type: str | None,
    ) -> None:
        self._folder = folder
        self._launch = launch
        self._written_type = written_type
        self._samples = [
            sample for sample in samples if len(sample.arguments) == len(launch.arguments)
        ]
        self._described: set[int] = set()  # the regions that some pointer has introduced

    def argument(self, index: int, cpp_type: str) -> Argument:
        """Describe an argument as a pointer, as a typed scalar, or else as bytes and pointers."""
        data = bytes.fromhex(self._launch.arguments[index])
        in_samples = [bytes.fromhex(sample.arguments[index]) for sample in self._samples]
        dtype = DTYPE_BY_CPP.get(cpp_type)
        if len(data) == POINTER_BYTES and (pointer_depth(cpp_type) or not cpp_type):
            if pointer := self._pointer(data, cpp_type):
                return pointer
            if cpp_type and not any(data):
                return Argument(null=True)
        fields = list(self._fields(data, in_samples))
        if any(field.is_array for field in fields):
            return Argument(fields=fields)
        # A scalar that is narrower than 4 bytes, such as a `bool`, is written as its bytes.
        if dtype and len(data) >= _WORD and np.dtype(dtype).itemsize == len(data):
            value = np.frombuffer(data, dtype)[0].item()
            # TOML keeps neither a NaN's bits nor an integer past int64, so those stay as bytes.
            # So do infinities and huge floats, which is harmless: bytes are always exact.
            if math.isfinite(value) and value < 2**63:
                return Argument(type=dtype, value=value, varies=_varies(data, in_samples))
        return fields[0] if len(fields) == 1 else Argument(fields=fields)

    def repeats_a_pointer(self) -> bool:
        """Whether any launch has one address in two of the places where this one has pointers."""
        places = []  # each is an argument's position, and a slice of its hexadecimal text
        for index, text in enumerate(self._launch.arguments):
            for start in range(0, len(text) - _HEX_POINTER + 1, _HEX_POINTER):
                digits = slice(start, start + _HEX_POINTER)
                if self._region_of(bytes.fromhex(text[digits])) is not None:
                    places.append((index, digits))
        for sample in self._samples:
            words = [sample.arguments[index][digits] for index, digits in places]
            not_null = [word for word in words if word.strip("0")]
            if len(set(not_null)) < len(not_null):
                return True
        return False

    def variables(self) -> Iterator[tuple[str, Argument]]:
        """Yield each device variable's name and description."""
        for number, region in enumerate(self._launch.regions):
            if not region.variable:
                continue
            fields = []
            if region.size <= _LARGEST_STRUCT:
                fields = list(self._fields(files.read_bytes(self._folder / f"{number}.bin"), []))
            has_pointers = any(field.is_array for field in fields)
            variable = Argument(fields=fields) if has_pointers else self._saved_array(number, None)
            yield names.variable_name(region.variable), variable

    def _fields(self, data: bytes, in_samples: Sequence[bytes]) -> Iterator[Argument]:
        """A struct of unknown layout: its pointers, and runs of bytes that vary or do not."""
        parts: list[Argument] = []
        # A struct that holds a pointer has a size that is a multiple of a pointer's.
        may_hold_pointers = len(data) % POINTER_BYTES == 0
        for start in range(0, len(data), POINTER_BYTES):
            slot = data[start : start + POINTER_BYTES]
            pointer = self._pointer(slot, cpp_type="") if may_hold_pointers else None
            if pointer:
                parts.append(pointer)
                continue
            for offset in range(start, start + len(slot), _WORD):
                captured = data[offset : offset + _WORD]
                others = [sample[offset : offset + _WORD] for sample in in_samples]
                parts.append(Argument(bytes=captured.hex(), varies=_varies(captured, others)))
        for (is_array, varies), run in groupby(parts, lambda part: (part.is_array, part.varies)):
            if is_array:
                yield from run
            else:
                yield Argument(bytes="".join(str(part.bytes) for part in run), varies=varies)

    def _region_of(self, word: bytes) -> int | None:
        """The number of the allocation that eight bytes point into, if they do."""
        address = int.from_bytes(word, "little")
        regions = self._launch.regions
        holding = [
            number
            for number, region in enumerate(regions)
            if not region.variable and region.base <= address <= region.base + region.size
        ]
        # The end of one region may be the start of another, and then the later one is meant.
        return max(holding, key=lambda number: regions[number].base, default=None)

    def _pointer(self, word: bytes, cpp_type: str) -> Argument | None:
        """Describe eight bytes as a pointer, if they point into a saved region.

        The first pointer into a region gives its name and file. Later ones are `within` it.
        """
        number = self._region_of(word)
        if number is None:
            return None
        name = f"array{number}"
        offset = int.from_bytes(word, "little") - self._launch.regions[number].base
        dtype = next(iter(element_types(cpp_type)), None)
        if number in self._described:
            pointer = Argument(within=name, type=dtype or self._saved_array(number, None).type)
        else:
            pointer = msgspec.structs.replace(self._saved_array(number, dtype), name=name)
            self._described.add(number)
        elements, misalignment = divmod(offset, np.dtype(str(pointer.type)).itemsize)
        if misalignment:
            return msgspec.structs.replace(pointer, type="uint8", offset=offset)
        return msgspec.structs.replace(pointer, offset=elements)

    def _saved_array(self, number: int, dtype: str | None) -> Argument:
        """Describe a region by its files: its content before the launch, and any change."""
        after = f"{number}.after.bin"
        is_written = (self._folder / after).exists()
        if not is_written:
            return Argument(type=dtype or "uint8", file=f"{number}.bin")
        dtype = dtype or self._written_type or "uint8"
        return Argument(type=dtype, file=f"{number}.bin", after=after)


def _varies(captured: object, in_samples: Sequence[object]) -> bool:
    return in_samples.count(captured) < _STEADY_SHARE * len(in_samples)


def _to_toml(file: LaunchFile) -> str:
    """The file with a line for each argument and variable, as people write it."""

    def inline(value: object) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + " }"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return str(tomlkit.item(value).as_string())

    table = msgspec.to_builtins(file)
    arguments = table.pop("arguments", [])
    variables = table.pop("globals", {})
    lines = [f"{key} = {inline(value)}" for key, value in table.items()]
    lines += ["arguments = [", *(f"  {inline(item)}," for item in arguments), "]"]
    if variables:
        lines += ["", "[globals]"]
    for name, variable in variables.items():
        lines.append(f"{tomlkit.key(name).as_string()} = {inline(variable)}")
    return "\n".join(lines) + "\n"
