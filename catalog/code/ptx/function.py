"""One kernel or device function. Its body is parsed only when a question needs that."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from catalog.code import names
from catalog.code.ptx import syntax
from catalog.code.ptx.syntax import (
    Declaration,
    Directive,
    Instruction,
    Label,
    Statement,
    Symbol,
    Unreadable,
)

_LAUNCH_DIRECTIVE = re.compile(
    r"\.(maxnreg|maxntid|reqntid|minnctapersm)\s++(\d\w*+(?:\s*+,\s*+\d\w*+)*+)"
)
_PRAGMA = re.compile(r"\.pragma[^;]*")
_NUMBERED_REGISTER = re.compile(r"(.*\D)(\d+)")
_LEADING_ZERO = re.compile(r".*\D0\d+")
_DRIVER_FUNCTIONS = {"vprintf", "__assertfail", "malloc", "free"}  # they fit any register budget
_TEXTURE_OPCODES = {"tex", "tld4", "txq", "suld", "sust", "sured", "suq"}
# The driver passes the memory of cooperative groups' grid barrier in these registers.
_GRID_BARRIER_NAMES = {"%envreg1", "%envreg2", "cudaCGSynchronize", "cudaCGSynchronizeGrid"}


class Surroundings(Protocol):
    """What a function needs to know of the module that it stands in."""

    text: str
    code: str
    target: str

    @property
    def functions(self) -> Mapping[str, "Function"]: ...
    @property
    def external_functions(self) -> Set[str]: ...
    @property
    def symbols(self) -> Mapping[str, Symbol]: ...
    @property
    def variables(self) -> Mapping[str, Symbol]: ...
    @property
    def marks_pointers(self) -> bool: ...


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel."""

    name: str
    kind: str  # b: untyped bits, s: signed, u: unsigned, f: floating point
    size: int
    is_aggregate: bool
    is_marked_as_pointer: bool


class LaunchDirective(NamedTuple):
    """A directive in a kernel's header that limits its registers or its blocks."""

    name: str
    value: int  # for the shape of a block, its number of threads
    start: int
    end: int


@dataclass(eq=False, repr=False)
class Function:
    """A kernel or device function. Positions count from the start of the module."""

    module: Surroundings
    name: str
    is_entry: bool
    is_private: bool  # as a `static` function is
    start: int
    parameter_list: str
    header: tuple[int, int]  # between the parameters and the body
    body: tuple[int, int]  # inside its braces

    @cached_property
    def signature(self) -> str:
        return names.signature(self.name)

    @property
    def length(self) -> int:
        """The number of characters in its body."""
        return self.body[1] - self.body[0]

    # The header

    @cached_property
    def parameters(self) -> list[Parameter]:
        parameters = []
        for declaration in self.parameter_list.split(","):
            for symbol in syntax.parse_symbols(declaration):
                parameters.append(
                    Parameter(
                        name=symbol.name,
                        kind=symbol.kind,
                        size=symbol.size,
                        is_aggregate=bool(symbol.dimensions),
                        is_marked_as_pointer="ptr" in symbol.qualifiers,
                    )
                )
        return parameters

    @cached_property
    def directives(self) -> list[LaunchDirective]:
        """The directives in its header that limit its registers or its blocks, in order."""
        directives = []
        for match in _LAUNCH_DIRECTIVE.finditer(self.module.code, *self.header):
            value = math.prod(map(syntax.parse_integer, match[2].split(",")))
            directives.append(LaunchDirective(match[1], value, *match.span()))
        return directives

    def directive(self, name: str) -> int | None:
        """The value of a directive. For a block shape, that is the number of threads."""
        values = [directive.value for directive in self.directives if directive.name == name]
        return values[-1] if values else None

    @property
    def block_bound(self) -> int | None:
        """The most threads in a block that the kernel's own launch bounds allow."""
        return self.directive("reqntid") or self.directive("maxntid")

    def has_pragma(self, name: str, span: tuple[int, int]) -> bool:
        """Whether a pragma stands in a span, which is `header` or `body`."""
        for pragma in _PRAGMA.finditer(self.module.code, *span):
            if f'"{name}"' in self.module.text[pragma.start() : pragma.end()]:
                return True
        return False

    # The body

    @cached_property
    def statements(self) -> list[Statement]:
        return list(syntax.parse_statements(self.module.code, *self.body))

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.statements if isinstance(statement, Instruction)]

    @cached_property
    def unreadable_text(self) -> str | None:
        """The start of the first text in its body that we cannot read, or might misread.

        If there is any, nothing can be concluded about what the function does not do.
        """
        for statement in self.statements:
            if isinstance(statement, Unreadable):
                return self.module.code[statement.start : statement.end].split("\n")[0][:40]
        # ptxas takes %r05 for %r5, and we would take them for two registers.
        for name in sorted(filter(_LEADING_ZERO.fullmatch, self.names)):
            if any(symbol.range_size for symbol in self.declarations_of(name)):
                return name
        return None

    @cached_property
    def labels(self) -> set[str]:
        return {statement.name for statement in self.statements if isinstance(statement, Label)}

    def declarations_of(self, name: str) -> list[Symbol]:
        """The symbols of its body that a name may mean. Each nested scope can declare another."""
        symbols = [symbol for symbol in self._declared.get(name, ()) if symbol.range_size is None]
        if numbered := _NUMBERED_REGISTER.fullmatch(name):  # `%r5` may belong to the range `%r<9>`
            symbols += [
                symbol for symbol in self._declared.get(numbered[1], ()) if symbol.range_size
            ]
        return symbols

    @cached_property
    def _declared(self) -> dict[str, list[Symbol]]:
        """The symbols of its body by name. Of several that are declared alike, one is kept."""
        declared: dict[str, dict[object, Symbol]] = {}
        for statement in self.statements:
            if isinstance(statement, Declaration):
                for symbol in statement.symbols:
                    register_size = symbol.size if symbol.space == "reg" else None
                    is_range = symbol.range_size is not None
                    likeness = (symbol.space, symbol.kind, register_size, is_range)
                    declared.setdefault(symbol.name, {})[likeness] = symbol
        return {name: list(symbols.values()) for name, symbols in declared.items()}

    @cached_property
    def names(self) -> set[str]:
        """Every word in its body that could be a name. This needs no parsing, and so is quick."""
        return {match[0] for match in syntax.find_names(self.module.code, *self.body)}

    # The function together with those that it calls

    @cached_property
    def callees(self) -> list["Function"]:
        """Every function of this module that it can reach by name."""
        reached = {self.name: self}
        pending = [self]
        while pending:
            for name in pending.pop().names:
                function = self.module.functions.get(name)
                if function and not function.is_entry and name not in reached:
                    reached[name] = function
                    pending.append(function)
        return [reached[name] for name in sorted(reached) if name != self.name]

    def reachable_instructions(self) -> Iterator[Instruction]:
        for function in (self, *self.callees):
            yield from function.instructions

    def may_have_instruction(self, spellings: Collection[str]) -> bool:
        """Whether it may run one of some instructions. Code that we cannot read may run any."""
        functions = (self, *self.callees)
        if self.calls_other_files or any(function.unreadable_text for function in functions):
            return True
        return self.has_instruction(spellings)

    def has_instruction(self, spellings: Collection[str]) -> bool:
        """Whether one of some instructions stands in its own code or in that of its callees."""
        for instruction in self.reachable_instructions():
            if any(instruction.is_spelt(spelling) for spelling in spellings):
                return True
        return False

    @cached_property
    def variables(self) -> list[Symbol]:
        """The `__constant__` and `__device__` variables that it uses."""
        used = self._reachable_names()
        return [variable for name, variable in self.module.variables.items() if name in used]

    @cached_property
    def uses_dynamic_shared_memory(self) -> bool:
        for name in self._reachable_names():
            symbol = self.module.symbols.get(name)
            if symbol and symbol.space == "shared" and "extern" in symbol.qualifiers:
                return True
        return False

    @cached_property
    def uses_textures(self) -> bool:
        opcodes = (instruction.opcode for instruction in self.reachable_instructions())
        return not _TEXTURE_OPCODES.isdisjoint(opcodes)

    @cached_property
    def manages_its_registers(self) -> bool:
        """Whether it changes its own register budget as it runs, with `setmaxnreg`."""
        return "setmaxnreg" in self._reachable_names()

    @cached_property
    def synchronises_its_grid(self) -> bool:
        """Whether it uses cooperative groups' grid barrier, which needs every block resident."""
        return not _GRID_BARRIER_NAMES.isdisjoint(self._reachable_names())

    @cached_property
    def calls_other_files(self) -> bool:
        """Whether it may call a function that only the linker will supply.

        Any call through a pointer, which has a `.callprototype`, counts.
        """
        called = self._reachable_names() & self.module.external_functions
        if called - _DRIVER_FUNCTIONS:
            return True
        for function in (self, *self.callees):
            for statement in function.statements:
                if isinstance(statement, Directive) and statement.name == "callprototype":
                    return True
        return False

    def _reachable_names(self) -> set[str]:
        return self.names.union(*(callee.names for callee in self.callees))
