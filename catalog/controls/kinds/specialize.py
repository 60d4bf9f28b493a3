"""A second body for a kernel, in which chosen integers are constants.

A guard sends any launch with other values to the kernel's own body, so the kernel stays right for
every launch. The part of a key says what is folded, and the value is the integer:

    ptx.specialize@3         parameter 3, counting from 0
    ptx.specialize@0+8       the member of parameter 0 that lies 8 bytes into it
    ptx.specialize@ntid.x    the size of the block, and with `nctaid` that of the grid
    ptx.specialize           a block of one dimension, with the size that the recipe names
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import ClassVar

from catalog.code.editing import KernelEditor, Splice, spliced
from catalog.code.ptx import Function, ParameterLoad
from catalog.controls.context import LaunchFacts, SearchContext
from catalog.controls.definition import Choices, Controls, Definition
from catalog.schema.space import Control, Value

_PART = re.compile(r"n(tid|ctaid)\.[xyz]|(0|[1-9][0-9]{0,3})(\+[1-9][0-9]{0,4})?")
_SHAPE_REGISTER = re.compile(r"%(n(?:tid|ctaid)\.[xyz])\b")
_DECLARATIONS = re.compile(r"(?:\s*\.(?:reg|local|shared|pragma)\b[^;]*;|\s*\.loc\b.*)*")
_LABEL = re.compile(r"(?<![\w$.%:])([A-Za-z_$][\w$]*)\s*:(?!:)")
_WORD = re.compile(r"(?<![\w$.%:])[A-Za-z_$][\w$]*(?![\w$.]|::)")
_MOST_ARGUMENTS = 24
# By size. Larger numbers are most likely the bits of a float or an address, inside a struct.
_LARGEST = {1: 2**8, 2: 2**13, 4: 2**28, 8: 2**40}


class Specialize(Definition, frozen=True, tag="specialize"):
    """Folds the integers that a launch is known to have."""

    is_sampled: ClassVar[bool] = False

    def takes(self, part: str, value: object) -> bool:
        if not _PART.fullmatch(part) or type(value) is not int:
            return False
        return 0 < value < 2**31 if part.startswith("n") else -(2**63) <= value < 2**63

    def write(self, kernel: KernelEditor, value: Value, part: str | None) -> None:
        copy = kernel.additions.setdefault(self.name, _GuardedCopy(kernel.entry))
        assert isinstance(copy, _GuardedCopy)
        if part:
            copy.constants[part] = int(value)
        elif kernel.block:
            copy.constants["ntid.x"] = kernel.block

    def reason_to_skip(self, search: SearchContext) -> str | None:
        if reason := super().reason_to_skip(search):
            return reason
        if search.launch is None:
            return "it needs a launch, whose values it folds"
        if not any(_foldable(search.entries[0], search.launch)):
            return "the kernel reads no integer that is the same in most launches"
        return None

    def choices(self, control: Control, search: SearchContext) -> Choices:
        assert search.launch is not None
        found = _foldable(search.entries[0], search.launch)
        return {f"{self.name}@{part}": (value,) for part, value in found}

    def openings(self, choices: Choices) -> list[Controls]:
        everything = {key: values[0] for key, values in choices.items()}
        shape = {key: value for key, value in everything.items() if "@n" in key}
        arguments = {key: value for key, value in everything.items() if key not in shape}
        return [each for each in (everything, arguments, shape) if each]

    def missing_value(self, value: Value) -> Value | None:
        return int(value) + 1


class _GuardedCopy:
    """A copy of a kernel's body with constants folded in, run only when the launch has them.

    The copy and its check go between the kernel's declarations and its original body.
    """

    def __init__(self, entry: Function) -> None:
        self.constants: dict[str, int] = {}
        self._entry = entry
        declarations = _DECLARATIONS.match(entry.module.code, *entry.body)
        self._span = (declarations.end() if declarations else entry.body[0], entry.body[1])

    def splices(self, changes: Sequence[Splice]) -> Iterable[Splice]:
        folds, tests = [], {}
        for part, fold, test in (*self._fold_arguments(), *self._fold_shape()):
            folds.append(fold)
            tests[part] = test
        if not tests:
            return []
        body = spliced(self._entry.module.text, [*changes, *folds, *self._new_labels()], self._span)
        lines = [
            "{",
            ".reg .pred %ciq_other; .reg .b32 %ciq_32; .reg .b64 %ciq_64;",
            "mov.pred %ciq_other, 0;",
            *tests.values(),
            "@%ciq_other bra.uni $ciq_general;",
            "}",
            f"{{{body}\nret;\n}}",
            "$ciq_general:",
        ]
        return [Splice(self._span[0], self._span[0], "\n" + "\n".join(lines) + "\n")]

    def _fold_arguments(self) -> Iterator[tuple[str, Splice, str]]:
        for part, load in _integer_loads(self._entry):
            value, bits = self.constants.get(part), 8 * load.size
            if value is None or not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
                continue
            # Like `ld`, and unlike `mov`, `cvt` can fill a register that is wider than its type.
            kind, number = ("s", value) if load.kind == "s" else ("u", value % 2**bits)
            fold = f" cvt.{kind}{bits}.{kind}{bits} {load.register}, {number};"
            width, parameter = max(bits, 32), self._entry.parameters[load.index].name
            read = f"ld.param.s{bits} %ciq_{width}, [{parameter}+{load.offset}];"
            yield part, Splice(load.end, load.end, fold), f"{read} {_test(width, value)}"

    def _fold_shape(self) -> Iterator[tuple[str, Splice, str]]:
        for match in _SHAPE_REGISTER.finditer(self._entry.module.code, *self._span):
            if (value := self.constants.get(match[1])) is not None:
                test = f"mov.u32 %ciq_32, {match[0]}; {_test(32, value)}"
                yield match[1], Splice(*match.span(), str(value)), test

    def _new_labels(self) -> Iterator[Splice]:
        code = self._entry.module.code
        labels = set(_LABEL.findall(code, *self._span))
        for word in _WORD.finditer(code, *self._span):
            if word[0] in labels:
                yield Splice(*word.span(), f"{word[0]}_ciq")


def _test(width: int, value: int) -> str:
    return f"setp.ne.or.s{width} %ciq_other, %ciq_{width}, {value}, %ciq_other;"


def _integer_loads(entry: Function) -> Iterator[tuple[str, ParameterLoad]]:
    """Yield each load of an integer argument, with the argument's place, such as `3` or `0+8`.

    Where one place is loaded in several sizes, only loads of the first size are yielded.
    """
    sizes: dict[str, int] = {}
    for load in entry.parameter_loads:
        part = f"{load.index}+{load.offset}" if load.offset else str(load.index)
        if (
            load.kind != "f"
            and load.size in _LARGEST
            and sizes.setdefault(part, load.size) == load.size
        ):
            yield part, load


def _foldable(entry: Function, launch: LaunchFacts) -> Iterator[tuple[str, int]]:
    """Yield the name and value of each argument or launch dimension that could become a constant.

    These are the integers that the kernel reads and that are the same in most of its launches.
    """
    arguments = {}
    for part, load in _integer_loads(entry):
        value = launch.integer(load.index, load.offset, load.size)
        if value is not None and abs(value) < _LARGEST[load.size]:
            arguments[part] = value
    yield from islice(arguments.items(), _MOST_ARGUMENTS)
    for part in sorted(set(_SHAPE_REGISTER.findall(entry.code))):
        if shape := launch.block if part.startswith("ntid") else launch.grid:
            yield part, shape["xyz".index(part[-1])]
