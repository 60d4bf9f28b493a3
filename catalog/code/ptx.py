"""Read as much of a PTX module as editing and launching its kernels needs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from catalog.base.errors import InputError, NotFoundError
from catalog.code import names

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.S)
_FUNCTION = re.compile(
    rf"\.(?P<kind>entry|func)\b\s*(?:\.attribute\s*\([^{{;]*?\)\s*\)\s*)?(?:\([^()]*\)\s*)?"
    rf"(?P<name>{_NAME})\s*(?:\((?P<parameters>[^()]*)\))?(?P<header>(?:\.pragma[^;]*;|[^{{;])*+)\{{"
)
_INTEGER = r"(?:0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]+)U?"
_DIRECTIVE = re.compile(
    rf"\.(maxnreg|maxntid|reqntid|minnctapersm)\s+({_INTEGER}(?:\s*,\s*{_INTEGER})*)"
)
_PARAMETER = re.compile(rf"\.([bsuf])(\d+)\b.*?({_NAME})\s*(?:\[\s*(\d\w*)\s*\])?\s*$", re.S)
_ACCESS = re.compile(rf"(?<![\w$.%])(ld|st)((?:\s*\.[\w:]+)++)[^;\[]*\[\s*({_NAME})?")
_FLOW = re.compile(r"(?<![\w$.%])(ld\.param|mov|cvta|add|sub|mad|selp|and|or)[\w.:]*64\s([^;]*);")
_WIDE_FLOW = re.compile(r"(?<![\w$.%])(mad)\.wide\.[su]32\s([^;]*);")
_VARIABLE = re.compile(
    rf"(?<![\w.])\.(?:const|global)\s+(?:\.attribute\s*\([^)]*\)\s*)?(?:\.align\s+\w+\s+)?"
    rf"(?:\.v(?P<vector>\d)\s+)?\.[bsuf](?P<bits>\d+)\s+(?P<name>{_NAME})\s*"
    rf"(?:\[\s*(?P<count>\d\w*)\s*\]\s*)?(?P<end>[=;])"
)
_PARAMETER_LOAD = re.compile(
    r"(?<![\w$.%])ld\.param(?:::entry)?(?:\.v\d)?\.(?P<kind>[bsuf])(?P<bits>\d+)\s+"
    rf"(?P<targets>[^;\[]*),\s*\[\s*(?P<base>{_NAME})\s*(?:\+\s*(?P<offset>\d\w*)\s*)?\]\s*;"
)
_INSTRUCTION = re.compile(r"(?<![\w$.%:@!])([a-z][\w.:]*(?:\s+\.[\w.:]+)*)([^;]*);")
_NOT_AN_INSTRUCTION = re.compile(
    rf"(?m)^\s*\.loc\b.*|(?<![\w$.%:]){_NAME}\s*:(?!:)|@!?\s*{_NAME}|(?<![^\s;{{}}])"
    r"\.(?:reg|local|shared|param|pragma|callprototype|branchtargets|calltargets)\b[^;]*;(?<=;)"
)
_DRIVER_FUNCTIONS = {"vprintf", "__assertfail", "malloc", "free"}  # they fit any register budget
_ORDERED = {"volatile", "relaxed", "acquire", "release", "mmio", "async", "bulk"}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel."""

    name: str
    kind: str  # b: untyped bits, s: signed, u: unsigned, f: floating point
    size: int
    is_aggregate: bool


@dataclass(frozen=True)
class Variable:
    """A `__constant__` or `__device__` variable."""

    name: str
    size: int
    has_initialiser: bool


@dataclass(frozen=True)
class ParameterLoad:
    """The loading of a parameter, or of one member of it, into a register."""

    index: int
    offset: int
    kind: str
    size: int
    register: str
    end: int  # of the instruction


@dataclass(frozen=True)
class Access:
    """A plain load or store of global memory."""

    operation: str
    qualifiers: tuple[str, ...]
    span: tuple[int, int]  # of the qualifiers
    pointers: frozenset[int]  # the parameters from which its address derives
    address: str | None = None  # the register or variable


class Function:
    """A kernel or device function. Positions count from the start of the module."""

    def __init__(self, module: "Module", match: re.Match[str]) -> None:
        self.module = module
        self.name: str = match["name"]
        self.is_entry = match["kind"] == "entry"
        before = module.code[max(0, match.start() - 200) : match.start()]
        self.is_private = not before.rstrip().endswith((".visible", ".weak"))  # as `static` is
        self.start, self.header = match.start(), match.span("header")
        self.body = (match.end(), _closing_brace(module.code, match.end()))
        self._parameters = match["parameters"] or ""

    @cached_property
    def code(self) -> str:
        return self.module.code[slice(*self.body)]

    @cached_property
    def signature(self) -> str:
        return names.signature(self.name)

    @cached_property
    def parameters(self) -> list[Parameter]:
        parameters = []
        for declaration in self._parameters.split(","):
            if match := _PARAMETER.search(declaration):
                kind, bits, name, count = match.groups()
                size = int(bits) // 8 * _integer(count or "1")
                parameters.append(Parameter(name, kind, size, is_aggregate=bool(count)))
        return parameters

    @cached_property
    def directives(self) -> list[re.Match[str]]:
        return list(_DIRECTIVE.finditer(self.module.code, *self.header))

    def directive(self, name: str) -> int | None:
        """The value of a directive. For a block shape, that is the number of threads."""
        values = [match[2] for match in self.directives if match[1] == name]
        return math.prod(map(_integer, values[-1].split(","))) if values else None

    @property
    def block_bound(self) -> int | None:
        """The most threads in a block that the kernel's own launch bounds allow."""
        return self.directive("reqntid") or self.directive("maxntid")

    @cached_property
    def symbols(self) -> set[str]:
        return set(re.findall(r"(?<![\w$.%])[A-Za-z_$][\w$]*", self.code))

    @cached_property
    def callees(self) -> list["Function"]:
        """Every function of this module that it can reach."""
        reached, pending = {self.name: self}, [self]
        while pending:
            for name in (pending.pop().symbols & self.module.functions.keys()) - reached.keys():
                if not (function := self.module.functions[name]).is_entry:
                    reached[name] = function
                    pending.append(function)
        return [reached[name] for name in sorted(reached) if name != self.name]

    @cached_property
    def variables(self) -> list[Variable]:
        """The variables that it, or a function that it calls, uses."""
        used = self.symbols.union(*(callee.symbols for callee in self.callees))
        return [variable for name, variable in self.module.variables.items() if name in used]

    @property
    def uses_textures(self) -> bool:
        return self.reaches(r"(?<![\w$.%])(tex|tld4|txq|suld|sust|sured|suq)\.")

    @cached_property
    def uses_dynamic_shared_memory(self) -> bool:
        declared = self.module.dynamic_shared_arrays
        return any(not each.symbols.isdisjoint(declared) for each in (self, *self.callees))

    @property
    def synchronises_its_grid(self) -> bool:
        """Whether it uses cooperative groups' grid barrier, which needs every block resident."""
        # The driver passes the barrier's memory in these two registers.
        return self.reaches(r"%envreg[12]\b|cudaCGSynchronize")

    @property
    def calls_other_files(self) -> bool:
        """Whether it may call a function that only the linker will supply."""
        outside = self.module.external_functions - _DRIVER_FUNCTIONS
        by_name = any(not each.symbols.isdisjoint(outside) for each in (self, *self.callees))
        return by_name or self.reaches(r"\.callprototype")

    def reaches(self, pattern: str) -> bool:
        """Whether its code, or that of a function that it calls, matches a regular expression."""
        return any(re.search(pattern, each.code) for each in (self, *self.callees))

    def has_pragma(self, name: str, span: tuple[int, int]) -> bool:
        pragmas = re.compile(r"\.pragma[^;]*").finditer(self.module.code, *span)
        return any(f'"{name}"' in self.module.text[slice(*each.span())] for each in pragmas)

    @cached_property
    def accesses(self) -> list[Access]:
        origins, found = self._origins(), []
        for match in _ACCESS.finditer(self.module.code, *self.body):
            qualifiers = tuple(re.findall(r"[\w:]+", match[2]))
            if "global" in qualifiers and _ORDERED.isdisjoint(qualifiers):
                pointers = frozenset(origins[match[3]])
                found.append(Access(match[1], qualifiers, match.span(2), pointers, match[3]))
        return found

    @cached_property
    def parameter_loads(self) -> list[ParameterLoad]:
        """Each load of a parameter at a fixed offset."""
        indices = {parameter.name: index for index, parameter in enumerate(self.parameters)}
        # A large struct is read through a register that holds its address, and nothing else.
        for register, name in re.findall(rf"mov\.[bu]64\s+({_NAME}),\s*({_NAME})\s*;", self.code):
            assignment = rf"[\w:]\s+{re.escape(register)}\s*,"
            if name in indices and len(re.findall(assignment, self.code)) == 1:
                indices[register] = indices[name]
        loads = []
        for match in _PARAMETER_LOAD.finditer(self.module.code, *self.body):
            size, offset = int(match["bits"]) // 8, _integer(match["offset"] or "0")
            for number, register in enumerate(re.findall(_NAME, match["targets"])):
                if match["base"] in indices and register != "_":
                    place = indices[match["base"]], offset + number * size
                    loads.append(ParameterLoad(*place, match["kind"], size, register, match.end()))
        return loads

    @cached_property
    def instructions(self) -> list[tuple[str, str]]:
        """Each instruction with its qualifiers, and the text of its operands."""
        found = _INSTRUCTION.findall(_NOT_AN_INSTRUCTION.sub(_blank_unless_qualifier, self.code))
        return [("".join(opcode.split()), operands) for opcode, operands in found]

    @cached_property
    def address_flows(self) -> dict[str, list[str]]:
        """For each name, the registers that address arithmetic carries it into as a base."""
        feeds = defaultdict(list)
        for operation, text in _FLOW.findall(self.code) + _WIDE_FLOW.findall(self.code):
            target, *operands = text.split(",")
            operands = {"mad": operands[2:], "sub": operands[:1]}.get(operation, operands)
            for name in re.findall(_NAME, ",".join(operands)):
                feeds[name].append(target.strip())
        return dict(feeds)

    def pointers(self, operation: str) -> list[int]:
        """The parameters through which the kernel loads (`ld`) or stores (`st`)."""
        found: set[int] = set()
        for access in self.accesses:
            if access.operation == operation:
                found |= access.pointers
        return sorted(found)

    def _origins(self) -> defaultdict[str, set[int]]:
        """Follow each parameter through address arithmetic, whatever the order of execution."""
        origins: defaultdict[str, set[int]] = defaultdict(set)
        for index, parameter in enumerate(self.parameters):
            for name in reached_from([parameter.name], self.address_flows):
                origins[name].add(index)
        return origins


class Module:
    """The text of one PTX file, and the functions in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        # Comments and strings become spaces, so that positions hold in both texts.
        self.code = _COMMENT_OR_STRING.sub(lambda match: " " * len(match[0]), text)
        version = re.search(r"\.version\s+(\d{1,4}\.\d{1,4})", self.code)
        target = re.search(r"\.target\s+(sm_\d{2,3}[af]?)\b", self.code)
        if not version or not target:
            raise InputError("This is not PTX: it lacks .version or .target. Check the source.")
        self.version, self.target = version, target[1]
        found = (Function(self, match) for match in _FUNCTION.finditer(self.code))
        self.functions = {function.name: function for function in found}
        self.entries = {name: f for name, f in self.functions.items() if f.is_entry}

    @cached_property
    def by_signature(self) -> dict[str, Function]:
        return {entry.signature: entry for entry in self.entries.values()}

    @cached_property
    def variables(self) -> dict[str, Variable]:
        found = {}
        for match in _VARIABLE.finditer(self.code):
            elements = int(match["vector"] or 1) * _integer(match["count"] or "1")
            size = int(match["bits"]) // 8 * elements
            found[match["name"]] = Variable(match["name"], size, match["end"] == "=")
        return found

    @cached_property
    def dynamic_shared_arrays(self) -> set[str]:
        return set(re.findall(rf"\.extern\s+\.shared[^;\[]*?({_NAME})\s*\[", self.code))

    @cached_property
    def external_functions(self) -> set[str]:
        return set(re.findall(rf"\.extern\s+\.func\s*(?:\([^()]*\)\s*)?({_NAME})", self.code))

    def entry(self, kernel: str) -> Function:
        """The kernel that a mangled name, a signature or a C++ name means."""
        found = [kernel] if kernel in self.entries else names.matching(kernel, self.entries)
        if len(found) == 1:
            return self.entries[found[0]]
        problem = f"Several kernels match {kernel!r}" if found else f"There is no kernel {kernel!r}"
        offer = "".join(f"\n  {names.signature(name)}" for name in found or self.entries)
        raise NotFoundError(
            f"{problem}. " + (f"Name one of:{offer}" if offer else "There is none.")
        )


@lru_cache(maxsize=32)
def parse(text: str) -> Module:
    return Module(text)


def names_in(text: str) -> list[str]:
    """The registers, variables and labels that a piece of PTX names."""
    return re.findall(rf"(?<![\w$.%]){_NAME}", text)


def reached_from(starts: Iterable[str], flows: Mapping[str, Iterable[str]]) -> set[str]:
    """Some names, and all that their values flow into."""
    reached, pending = set(), list(starts)
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += flows.get(name, ())
    return reached


def _blank_unless_qualifier(match: re.Match[str]) -> str:
    """In `st .local.b32 ...`, what looks like a declaration is the rest of an instruction."""
    before = match.string[max(0, match.start() - 40) : match.start()].rstrip(" \t")
    is_qualifier = match[0].startswith(".") and before[-1:].isalnum()
    return match[0] if is_qualifier else " "


def _integer(literal: str) -> int:
    """The value of a PTX integer, which may be written in any of C's ways."""
    digits = literal.strip().removesuffix("U")
    try:
        return int(digits, 8 if re.fullmatch(r"0[0-9]+", digits) else 0)
    except ValueError:
        raise InputError(f"{literal[:40]!r} is not a PTX integer. Check the source.") from None


def _closing_brace(code: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise InputError("The PTX ends inside a function. Check that the file is whole.")
