"""A second body for a kernel, in which chosen arguments are constants.

A guard sends any launch with other values to the kernel's own body, so the kernel stays right for
every launch. The part of a key says what is folded, and the value is the number:

    ptx.specialize@3         parameter 3, counting from 0
    ptx.specialize@0+8       the member of parameter 0 that lies 8 bytes into it
    ptx.specialize@ntid.x    the size of the block, and with `nctaid` that of the grid
    ptx.specialize           a block of one dimension, with the size that the recipe names

The guard compares a float by its bits, so it tells 0.0 from -0.0.
"""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import ClassVar

from catalog.code.editing import KernelEditor, Splice, spliced
from catalog.code.ptx import Function, syntax
from catalog.code.ptx.arguments import ParameterLoad, parameter_loads
from catalog.code.ptx.syntax import Declaration, Directive, Operand
from catalog.controls.context import LaunchFacts, SearchContext
from catalog.controls.definition import Choices, Controls, Definition
from catalog.schema.space import Control, Value

_PART = re.compile(r"n(tid|ctaid)\.[xyz]|(0|[1-9][0-9]{0,3})(\+[1-9][0-9]{0,4})?")
_SHAPE_REGISTERS = {f"%{shape}.{axis}" for shape in ("ntid", "nctaid") for axis in "xyz"}
_ADDED_NAMES = {"%ciq_other", "%ciq_32", "%ciq_64", "$ciq_general"}
_LABEL_SUFFIX = "_ciq"
_MOST_ARGUMENTS = 24
_FLOAT_FORMATS = {4: "<f", 8: "<d"}  # by size in bytes
# By size in bytes, the magnitude from which a search does not fold an integer. Such a number is
# most likely the bits of a float, or an address, inside a struct. Read as integers,
# floats of ordinary size and GPU addresses lie above these round limits, and counts lie below.
# The limit for 2 bytes keeps out the bits of a `__half`, and a single byte is always folded.
_INTEGER_LIMITS = {1: 2**8, 2: 2**13, 4: 2**28, 8: 2**40}
_LARGEST_INTEGERS = {2 ** (8 * size - 1) - 1 for size in _INTEGER_LIMITS}  # signed, of each size


class Specialize(Definition, frozen=True, tag="specialize"):
    """Folds the numbers that a launch is known to have."""

    follows_values: ClassVar[bool] = True
    may_be_drawn: ClassVar[bool] = False

    def takes(self, part: str, value: object) -> bool:
        if not _PART.fullmatch(part):
            return False
        if type(value) is float:
            return math.isfinite(value) and not _is_shape(part)
        if type(value) is not int:
            return False
        if _is_shape(part):
            return 0 < value < 2**31
        return -(2**63) <= value < 2**63

    def advice_on_values(self, part: str | None) -> str:
        if part is None:
            return "To fold a number, name its part, as in ptx.specialize@3."
        if part.endswith("+0"):
            return f"For the first member, write @{part.removesuffix('+0')}."
        if not _PART.fullmatch(part):
            return f"Check it and the part @{part}, which should be like @3, @0+8 or @ntid.x."
        return "Give a size above 0." if _is_shape(part) else "Give an integer or a finite float."

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> str | None:
        if reason := _reason_against_copying(kernel.entry):
            return reason
        if part is None:
            if not kernel.block:
                return "it folds the size of the block, which is not known"
            part = "ntid.x"
            value = kernel.block
        copy = kernel.additions.setdefault(self.name, _GuardedCopy(kernel.entry))
        assert isinstance(copy, _GuardedCopy)
        if _is_shape(part):
            return copy.fold_shape(part, int(value))
        count = len(kernel.entry.parameters)
        if int(part.partition("+")[0]) >= count:
            return f"the kernel has {count} parameters, which are counted from 0"
        if isinstance(value, float):
            return copy.fold_float(part, value)
        return copy.fold_argument(part, int(value))

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if reason := super().reason_to_skip(search):
            return reason
        if search.launch is None:
            return "it needs a launch, whose values it folds"
        if not any(_foldable(search.entries[0], search.launch)):
            return "the kernel reads no number that is the same in most launches"
        return _reason_against_copying(search.entries[0])

    def choices(self, control: Control, search: SearchContext) -> Choices:
        assert search.launch is not None
        foldable = _foldable(search.entries[0], search.launch)
        return {f"{self.name}@{part}": (value,) for part, value in foldable}

    def openings(self, choices: Choices) -> list[Controls]:
        everything = {key: values[0] for key, values in choices.items()}
        shape = {
            key: value for key, value in everything.items() if _is_shape(key.partition("@")[2])
        }
        arguments = {key: value for key, value in everything.items() if key not in shape}
        # Folding a float may change a result's last bit, so the integers are also tried alone.
        integers = {key: value for key, value in everything.items() if isinstance(value, int)}
        groups: list[Controls] = [everything, arguments, shape]
        if integers not in groups:
            groups.append(integers)
        return [group for group in groups if group]

    def value_failing_guard(self, value: Value) -> Value | None:
        if value is True:  # the key with no part has no number to change
            return None
        # Negating changes the bits of every float, even 0.0. Adding 1 is lost on a large one.
        if isinstance(value, float):
            return -value
        # A number that its argument cannot hold would not be folded, and so would have no guard.
        return int(value) - 1 if value in _LARGEST_INTEGERS else int(value) + 1


class _GuardedCopy:
    """A copy of a kernel's body with constants folded in, run only when the launch has them.

    The copy and its check go between the kernel's declarations and its original body. All threads
    of a launch take the same side, so a barrier in either body is reached by all.
    """

    def __init__(self, entry: Function) -> None:
        self._entry = entry
        self._integer_loads = _integer_loads(entry)
        self._shape_reads = _shape_reads(entry)
        # By position in the PTX text, and by offset into the argument, since one vector load may
        # read several members.
        self._folds: dict[tuple[int, int], Splice] = {}
        self._checks: dict[str, str] = {}  # by part

    def fold_argument(self, part: str, value: int) -> str | None:
        """Follow each load of an argument with a move of the constant, or say why not."""
        loads = self._integer_loads.get(part)
        if not loads:
            is_float = part in _float_loads(self._entry)
            advice = f", but a float: write {value}.0" if is_float else ""
            return f"the kernel loads no integer from parameter {part}{advice}"
        bits = 8 * loads[0].size
        if not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
            return f"{value} is no signed integer of {bits} bits, which parameter {part} is"
        self._fold(part, loads, value)
        return None

    def fold_float(self, part: str, value: float) -> str | None:
        """Follow each load of a float argument with a move of its constant bits, or say why not."""
        loads = _float_loads(self._entry).get(part)
        if not loads:
            return f"the kernel loads no float from parameter {part}"
        try:
            packed = struct.pack(_FLOAT_FORMATS[loads[0].size], value)
        except OverflowError:
            return f"{value} is too large for the float that parameter {part} is"
        self._fold(part, loads, int.from_bytes(packed, "little", signed=True))
        return None

    def _fold(self, part: str, loads: Sequence[ParameterLoad], value: int) -> None:
        """Record the constant after each load, and the check that a launch has that value."""
        first = loads[0]
        bits = 8 * first.size
        for load in loads:
            self._folds[load.instruction.end, load.offset] = self._constant_after(load, value)
        width = max(bits, 32)
        address = f"{self._entry.parameters[first.index].name}+{first.offset}"
        self._checks[part] = (
            f"ld.param.s{bits} %ciq_{width}, [{address}]; {_comparison(width, value)}"
        )

    def fold_shape(self, part: str, value: int) -> str | None:
        """Put the constant in place of each read of a special register, or say why not."""
        reads = self._shape_reads.get(part)
        if not reads:
            return f"the kernel never reads %{part}"
        for read in reads:
            self._folds[read.start, 0] = Splice(read.start, read.end, str(value))
        self._checks[part] = f"mov.u32 %ciq_32, %{part}; {_comparison(32, value)}"
        return None

    def splices(self, changes: Sequence[Splice]) -> Iterable[Splice]:
        """The insertion of the checks and the copy. The copy gets the other `changes` too."""
        if not self._checks:
            return []
        entry = self._entry
        start = _end_of_declarations(entry)
        # The order of the folds and checks reaches the machine code, and so recipes' fingerprints.
        folds = [self._folds[place] for place in sorted(self._folds)]
        span = (start, entry.body[1])
        body = spliced(entry.module.text, [*changes, *folds, *self._new_labels(span)], span)
        parts_in_order = dict.fromkeys(
            [*self._integer_loads, *self._shape_reads, *_float_loads(entry)]
        )
        lines = [
            "{",
            ".reg .pred %ciq_other; .reg .b32 %ciq_32; .reg .b64 %ciq_64;",
            "mov.pred %ciq_other, 0;",
            *(self._checks[part] for part in parts_in_order if part in self._checks),
            "@%ciq_other bra.uni $ciq_general;",
            "}",
            f"{{{body}\nret;\n}}",
            "$ciq_general:",
        ]
        return [Splice(start, start, "\n" + "\n".join(lines) + "\n")]

    def _constant_after(self, load: ParameterLoad, value: int) -> Splice:
        """The insertion, after a load, of a move that overwrites its register with a constant."""
        bits = 8 * load.size
        unsigned = value % 2**bits
        declared = self._entry.declarations_of(load.register)
        is_float = load.kind == "f" or any(register.kind == "f" for register in declared)
        if is_float:  # an integer `cvt` cannot write to a float register
            move = f"mov.b{bits} {load.register}, {unsigned};"
        elif load.kind == "s":  # like `ld`, and unlike `mov`, `cvt` can fill a wider register
            move = f"cvt.s{bits}.s{bits} {load.register}, {value};"
        else:
            move = f"cvt.u{bits}.u{bits} {load.register}, {unsigned};"
        guard = f"@{load.instruction.guard} " if load.instruction.guard else ""
        return Splice(load.instruction.end, load.instruction.end, f" {guard}{move}")

    def _new_labels(self, span: tuple[int, int]) -> Iterator[Splice]:
        """The renamings that keep the copy's labels apart from the original body's."""
        for word in syntax.find_names(self._entry.module.code, *span):
            if word[0] in self._entry.labels:
                yield Splice(word.end(), word.end(), _LABEL_SUFFIX)


def _is_shape(part: str) -> bool:
    """Whether a part is a size of the block or the grid, such as `ntid.x`, and no argument."""
    return part.startswith(("ntid.", "nctaid."))


def _comparison(width: int, value: int) -> str:
    """The PTX that sets `%ciq_other` if the scratch register differs from a value."""
    return f"setp.ne.or.s{width} %ciq_other, %ciq_{width}, {value}, %ciq_other;"


def _end_of_declarations(entry: Function) -> int:
    """Where the declarations at the head of a body end. Both bodies share those."""
    end = entry.body[0]
    for statement in entry.statements:
        if not isinstance(statement, Declaration | Directive):
            break
        end = statement.end
    return end


@lru_cache(maxsize=64)
def _reason_against_copying(entry: Function) -> str | None:
    """Why a second body might not do what the first does."""
    if entry.unreadable_text:
        return f"`{entry.unreadable_text}` is not understood"
    start = _end_of_declarations(entry)
    for statement in entry.statements:
        if isinstance(statement, Declaration) and statement.start >= start:
            for symbol in statement.symbols:
                takes_up_memory = symbol.space not in ("reg", "param")
                if takes_up_memory:
                    return f"a second body would need a second {symbol.name}, as under -G"
        is_target_list = isinstance(statement, Directive) and statement.name == "branchtargets"
        # `N<5>` stands for the labels N0 to N4, which leaves no word to add a suffix to.
        if is_target_list and "<" in entry.module.code[statement.start : statement.end]:
            return "a range of branch targets cannot be renamed for a second body"
    for instruction in entry.instructions:
        if instruction.opcode == "st" and instruction.space == "param":
            address = instruction.operands[0].names if instruction.operands else []
            declared = [symbol for name in address for symbol in entry.declarations_of(name)]
            is_argument_of_a_call = any(symbol.space == "param" for symbol in declared)
            if not is_argument_of_a_call:
                return "the kernel may write to its own parameters"

    module = entry.module
    parameters = {parameter.name for parameter in entry.parameters}
    new_names = _ADDED_NAMES | {label + _LABEL_SUFFIX for label in entry.labels}
    if taken := new_names & (entry.names | parameters):
        return f"the name {min(taken)} is taken, as in a kernel that is specialised already"
    # Labels are renamed wherever their word stands, so that word must mean nothing else.
    other_words = parameters | {instruction.opcode for instruction in entry.instructions}
    for label in sorted(entry.labels):
        is_in_module = label in module.symbols or label in module.functions
        if is_in_module or label in other_words or entry.declarations_of(label):
            return f"the name {label} means both a label and something else"
    return None


@lru_cache(maxsize=64)
def _integer_loads(entry: Function) -> dict[str, list[ParameterLoad]]:
    """The loads of each integer argument, by its place, such as `3` or `0+8`.

    Where one place is loaded in several sizes, only the loads of the first size are listed.
    """
    by_part: dict[str, list[ParameterLoad]] = {}
    for load in parameter_loads(entry):
        if (
            load.kind == "f"
            or load.size not in _INTEGER_LIMITS
            or not _can_take_a_constant(entry, load)
        ):
            continue
        loads = by_part.setdefault(_part_of(load), [])
        if not loads or loads[0].size == load.size:
            loads.append(load)
    return by_part


@lru_cache(maxsize=64)
def _float_loads(entry: Function) -> dict[str, list[ParameterLoad]]:
    """The loads of each argument that may be a float, by its place, as in `_integer_loads`.

    Newer front ends load a float as plain bits.
    """
    by_part: dict[str, list[ParameterLoad]] = {}
    for load in parameter_loads(entry):
        sizes = {register.size for register in entry.declarations_of(load.register)}
        if load.kind in ("f", "b") and load.size in _FLOAT_FORMATS and sizes == {load.size}:
            loads = by_part.setdefault(_part_of(load), [])
            if not loads or loads[0].size == load.size:
                loads.append(load)
    return by_part


def _part_of(load: ParameterLoad) -> str:
    return f"{load.index}+{load.offset}" if load.offset else str(load.index)


def _can_take_a_constant(entry: Function, load: ParameterLoad) -> bool:
    """Whether one move can fill a load's register, whichever of its declarations is in scope."""
    declared = entry.declarations_of(load.register)
    if any(register.kind == "f" for register in declared):
        return all(register.size == load.size for register in declared)
    return bool(declared)


@lru_cache(maxsize=64)
def _shape_reads(entry: Function) -> dict[str, list[Operand]]:
    """The operands that read each size of the block or the grid, by its part, such as `ntid.x`."""
    by_part: dict[str, list[Operand]] = {}
    for instruction in entry.instructions:
        if instruction.opcode in ("mov", "cvt"):
            for operand in instruction.operands[1:]:
                if operand.text in _SHAPE_REGISTERS and not entry.declarations_of(operand.names[0]):
                    by_part.setdefault(operand.text.removeprefix("%"), []).append(operand)
    return by_part


def _foldable(entry: Function, launch: LaunchFacts) -> Iterator[tuple[str, int | float]]:
    """Yield the name and value of each argument or launch dimension that could become a constant.

    These are the numbers that the kernel reads and that are the same in most of its launches.
    """
    arguments: dict[str, int | float] = {}
    for part, (load, *_) in _integer_loads(entry).items():
        value = launch.integer(load.index, load.offset, load.size)
        if value is not None and abs(value) < _INTEGER_LIMITS[load.size]:
            arguments[part] = value
    for part, (load, *_) in _float_loads(entry).items():
        is_float = load.kind == "f" or load.index in launch.float_arguments
        content = launch.content(load.index, load.offset, load.size)
        if is_float and content:
            number = _shortest_float(content)
            if number is not None:
                arguments.setdefault(part, number)
    yield from islice(arguments.items(), _MOST_ARGUMENTS)
    for part in sorted(_shape_reads(entry)):
        register, _, axis = part.partition(".")
        shape = launch.block if register == "ntid" else launch.grid
        if shape:
            yield part, shape["xyz".index(axis)]


def _shortest_float(content: bytes) -> float | None:
    """The number with the fewest digits that has these bits, or None if JSON cannot hold it."""
    layout = _FLOAT_FORMATS[len(content)]
    exact: float = struct.unpack(layout, content)[0]
    if not math.isfinite(exact):
        return None
    for digits in range(1, 10):  # nine tell any two 32-bit floats apart
        rounded = float(f"{exact:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack(layout, rounded) == content:
                return rounded
    return exact
