"""Turn a parsed launch.toml into a `Launch`, with its arrays in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from catalog.base import canonical, files, former_spellings
from catalog.base.errors import InputError, warn
from catalog.base.keywords import suggestion
from catalog.controls.candidate import Candidate
from catalog.schema.launch import Argument, LaunchFile
from catalog.tuner.meters.gpu import contents
from catalog.tuner.meters.gpu.arrays import POINTER_BYTES, Array, Inputs, Place, Struct, Varying
from catalog.tuner.meters.gpu.launch import Launch
from catalog.tuner.meters.gpu.sizes import evaluate_size, evaluate_sizes
from catalog.tuner.parameters import checked_parameters, parameter_values


def to_launch(file: LaunchFile, folder: Path) -> Launch:
    """Load or fill the arrays of a launch file, whose file names are relative to `folder`."""
    reader = _Reader(file, folder)
    for index, argument in enumerate(file.arguments):
        with _naming_in_errors(f"Argument {argument.name or index}"):
            reader.add_argument(argument)
    for name, variable in file.globals.items():
        with _naming_in_errors(f"Variable {name}"):
            reader.add_variable(name, variable)
    hashes = [files.sha256_file(path) for path in reader.paths]
    return Launch(
        partial(evaluate_sizes, file.grid),
        partial(evaluate_sizes, file.block),
        partial(evaluate_size, file.shared_memory),
        reader.inputs,
        content=canonical.encode([file, hashes]),
        former_content=former_spellings.launch_file(file, hashes),
        cluster=None if file.cluster is None else partial(evaluate_sizes, file.cluster),
        cooperative=file.cooperative,
        carveout=file.carveout,
        max_block=file.max_block or 0,
        varying_shapes=tuple(file.varies),
        overlaps_elsewhere=file.overlaps,
    )


@contextmanager
def _naming_in_errors(part: str) -> Iterator[None]:
    """Begin any error from the block with the part of the launch file that it concerns."""
    try:
        yield
    except (InputError, MemoryError) as error:
        cause = contents.TOO_BIG if isinstance(error, MemoryError) else error
        raise InputError(f"{part} of the launch file: {cause}") from None


class _Reader:
    """Builds `inputs` from a launch file, one argument or variable at a time."""

    def __init__(self, file: LaunchFile, folder: Path) -> None:
        self.inputs = Inputs(rtol=file.rtol, atol=file.atol, captured={} if file.captured else None)
        self.paths: list[Path] = []  # of the files that were read
        self._folder = folder
        self._parameters = checked_parameters(file.parameters)
        self._values = parameter_values(Candidate(), self._parameters)
        self._arrays_by_name: dict[str, Array] = {}

    def add_argument(self, argument: Argument) -> None:
        index = len(self.inputs.arguments)
        value: object
        if argument.is_array:
            value = self._array(argument, f"argument {index}", seed=index)
        elif argument.null:
            value = None
        elif argument.value is not None and not isinstance(argument.value, list):
            dtype = argument.type and contents.type_name(argument.type)
            value = contents.scalar(argument.value, dtype)
        else:
            value = self._struct(argument, f"argument {index}")
        self.inputs.arguments.append(value)
        if argument.varies:
            self.inputs.varying.add(index)
        self._load_reference(argument, index)

    def add_variable(self, name: str, variable: Argument) -> None:
        """Add a device variable. With a `shape` or a `file` it is an array, and not a pointer."""
        place = f"variable {name}"
        if variable.within or variable.offset:
            raise InputError("a variable that holds a pointer is written as `fields = [{ ... }]`.")
        if variable.is_array:
            array = self._array(variable, place)
        else:
            struct = self._struct(variable, place)
            array = self.inputs.store(np.zeros(struct.size, np.uint8))
            # The zeros only hold its place: `Memory` fills them in once it knows the addresses.
            self.inputs.structs[array.storage] = struct
            array = self._view(array, variable.type or "uint8", offset=0)
        self.inputs.others[place] = array
        self.inputs.variables[name] = array.storage
        self._load_reference(variable, place)

    def _struct(self, argument: Argument, place: str) -> Struct:
        """Any kind of argument, as the bytes and pointers that a struct would hold for it."""
        if argument.is_array:
            array = self.inputs.others[place] = self._array(argument, place)
            self._load_reference(argument, place)
            return Struct((array,), POINTER_BYTES)
        if argument.null:
            return Struct((bytes(POINTER_BYTES),), POINTER_BYTES)
        if argument.fields is not None:
            places: list[str] = []
            for position, field in enumerate(argument.fields):
                # Arrays are stored under their place, so no two fields may have the same one.
                by_name = f"{place}.{field.name}"
                is_unique = field.name and not field.name.isdigit() and by_name not in places
                places.append(by_name if is_unique else f"{place}.{position}")
            return Struct.laid_out(list(map(self._struct, argument.fields, places)))
        piece_type = Varying if argument.varies else bytes
        if argument.bytes is not None:
            try:
                return Struct((piece_type.fromhex(argument.bytes),))
            except ValueError:
                raise InputError('write `bytes` in hexadecimal, as in "0000803f".') from None
        if argument.type is None:
            raise InputError(f"the value of {place} needs a `type`, such as int32.")
        values = contents.converted(argument.value, contents.type_name(argument.type))
        return Struct((piece_type(values.tobytes()),), values.itemsize)

    def _array(self, argument: Argument, place: str, seed: int | None = None) -> Array:
        """The array that a pointer argument points to, from its `offset` on."""
        if argument.within is None:
            whole = self._new_array(argument, seed)
        elif argument.within in self._arrays_by_name:
            whole = self._arrays_by_name[argument.within]
        else:
            advice = (
                suggestion(argument.within, self._arrays_by_name)
                if self._arrays_by_name
                else "Name one."
            )
            raise InputError(f"no earlier array has the name {argument.within!r}. {advice}")
        if argument.name:
            self._arrays_by_name.setdefault(argument.name, whole)
        if argument.after:
            self._load_captured_output(whole, argument.after)
        if argument.within is None and not argument.offset:
            return whole
        if argument.within is None:
            self.inputs.others[f"the array of {place}"] = whole  # so that all of it is compared
        offset = evaluate_size(argument.offset, self._values)
        return self._view(whole, argument.type or whole.dtype, offset)

    def _new_array(self, argument: Argument, seed: int | None) -> Array:
        """Fill or load an array, in a storage of its own."""
        dtype = argument.type and contents.type_name(argument.type)
        if argument.file is None:
            # Seeds that no argument's position can have, for fields and variables.
            seed = 2**16 + len(self.inputs.storages) if seed is None else seed
            shape = evaluate_sizes(argument.shape or 0, self._values)
            self._warn_if_it_would_grow(argument, shape)
            return self.inputs.store(contents.filled(argument, shape, str(dtype), seed))
        if contents.is_raw(self._register_file(argument.file)):
            memory = self.inputs.store(contents.load_memory(self._folder, argument.file))
            return self._view(memory, dtype or "uint8", offset=0)
        loaded = contents.load(self._folder, argument.file)
        return self.inputs.store(contents.converted(loaded, dtype) if dtype else loaded)

    def _warn_if_it_would_grow(self, argument: Argument, shape: list[int]) -> None:
        """Warn if a parameter asks for a larger array than the one that all candidates share."""
        for name, options in self._parameters.items():
            for option in options:
                with suppress(InputError):  # this value gives no shape at all
                    other = evaluate_sizes(argument.shape or 0, self._values | {name: option})
                    if math.prod(other) > math.prod(shape):
                        warn(
                            f"Every candidate gets an array of shape {shape}, although "
                            f"{name}={option} asks for {other}. Write the largest shape."
                        )
                        return

    def _view(self, whole: Array, type_text: str, offset: int) -> Array:
        """View an array's storage as one row of some type, from the element `offset` on."""
        dtype = np.dtype(contents.type_name(type_text))
        count = len(self.inputs.storages[whole.storage]) // dtype.itemsize
        if not 0 <= offset <= count:
            raise InputError(f"its offset must be 0 to {count:,}, and counts elements. Change it.")
        start = offset * dtype.itemsize
        return Array(whole.storage, start, dtype.name, (count - offset,), (dtype.itemsize,))

    def _load_captured_output(self, array: Array, name: str) -> None:
        path = self._register_file(name)
        memory = contents.load_memory(self._folder, name)
        if len(memory) != len(self.inputs.storages[array.storage]):
            raise InputError(f"{path} does not have the array's size. Capture it again.")
        if self.inputs.captured is None:
            raise InputError("`after` goes with `captured = true`. For a reference, use `expect`.")
        self.inputs.captured[array.storage] = memory

    def _load_reference(self, argument: Argument, place: Place) -> None:
        if argument.expect:
            self._register_file(argument.expect)
            self.inputs.expect(place, contents.load(self._folder, argument.expect))

    def _register_file(self, name: str) -> Path:
        """Return a file's path, and make its content part of the launch's identity."""
        self.paths.append(contents.path_of(self._folder, name))
        return self.paths[-1]
