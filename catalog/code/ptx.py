"""Read as much of a PTX module as editing and launching its kernels needs."""

import math
import re
from collections import defaultdict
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
_DIRECTIVE = re.compile(r"\.(maxnreg|maxntid|reqntid|minnctapersm)\s+(\d+(?:\s*,\s*\d+)*)")
_PARAMETER = re.compile(rf"\.([bsuf])(\d+)\b.*?({_NAME})\s*(?:\[\s*(\d+)\s*\])?\s*$", re.S)
_ACCESS = re.compile(rf"(?<![\w$.%])(ld|st)((?:\.[\w:]+)+)\s[^;\[]*\[\s*({_NAME})?")
_FLOW = re.compile(r"(?<![\w$.%])(ld\.param|mov|cvta|add|sub|mad|selp|and|or)[\w.:]*64\s([^;]*);")
_WIDE_FLOW = re.compile(r"(?<![\w$.%])(mad)\.wide\.[su]32\s([^;]*);")
_ORDERED = {"volatile", "relaxed", "acquire", "release", "mmio", "async", "bulk"}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # b: untyped bits, s: signed, u: unsigned, f: floating point
    size: int
    is_aggregate: bool


@dataclass(frozen=True)
class Access:
    """A plain load or store of global memory."""

    operation: str
    qualifiers: tuple[str, ...]
    span: tuple[int, int]  # of the qualifiers
    pointers: frozenset[int]  # the parameters from which its address derives


class Function:
    """A kernel or device function. Positions count from the start of the module."""

    def __init__(self, module: "Module", match: re.Match[str]) -> None:
        self.module = module
        self.name: str = match["name"]
        self.is_entry = match["kind"] == "entry"
        self.header = match.span("header")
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
        found = filter(None, map(_PARAMETER.search, self._parameters.split(",")))
        return [Parameter(m[3], m[1], int(m[2]) // 8 * int(m[4] or 1), bool(m[4])) for m in found]

    @cached_property
    def directives(self) -> list[re.Match[str]]:
        return list(_DIRECTIVE.finditer(self.module.code, *self.header))

    def directive(self, name: str) -> int | None:
        """Its value. For a block shape, that is the number of threads."""
        values = [match[2] for match in self.directives if match[1] == name]
        return math.prod(map(int, values[-1].split(","))) if values else None

    @property
    def block_bound(self) -> int | None:
        return self.directive("reqntid") or self.directive("maxntid")

    @cached_property
    def symbols(self) -> set[str]:
        return set(re.findall(r"(?<![\w$.%])[A-Za-z_$][\w$]*", self.code))

    @cached_property
    def callees(self) -> list["Function"]:
        reached, pending = {self.name: self}, [self]
        while pending:
            for name in (pending.pop().symbols & self.module.functions.keys()) - reached.keys():
                if not (function := self.module.functions[name]).is_entry:
                    reached[name] = function
                    pending.append(function)
        return [reached[name] for name in sorted(reached) if name != self.name]

    @cached_property
    def uses_dynamic_shared_memory(self) -> bool:
        declared = re.findall(rf"\.extern\s+\.shared[^;\[]*?({_NAME})\s*\[", self.module.code)
        return any(not f.symbols.isdisjoint(declared) for f in (self, *self.callees))

    @cached_property
    def accesses(self) -> list[Access]:
        origins, found = self._origins(), []
        for match in _ACCESS.finditer(self.module.code, *self.body):
            qualifiers = tuple(match[2].split(".")[1:])
            if "global" in qualifiers and _ORDERED.isdisjoint(qualifiers):
                found.append(
                    Access(match[1], qualifiers, match.span(2), frozenset(origins[match[3]]))
                )
        return found

    def pointers(self, operation: str) -> list[int]:
        """The parameters through which the kernel loads (`ld`) or stores (`st`)."""
        return sorted({p for a in self.accesses if a.operation == operation for p in a.pointers})

    def _origins(self) -> defaultdict[str, set[int]]:
        """Follow each parameter through address arithmetic, whatever the order of execution."""
        feeds = defaultdict(list)
        for operation, text in _FLOW.findall(self.code) + _WIDE_FLOW.findall(self.code):
            target, *operands = text.split(",")
            operands = {"mad": operands[2:], "sub": operands[:1]}.get(operation, operands)
            for name in re.findall(_NAME, ",".join(operands)):
                feeds[name].append(target.strip())
        origins: defaultdict[str, set[int]] = defaultdict(set)
        for index, parameter in enumerate(self.parameters):
            pending = [parameter.name]
            while pending:
                if index not in origins[name := pending.pop()]:
                    origins[name].add(index)
                    pending += feeds[name]
        return origins


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        # Comments and strings become spaces, so that positions hold in both texts.
        self.code = _COMMENT_OR_STRING.sub(lambda match: " " * len(match[0]), text)
        version = re.search(r"\.version\s+(\d+\.\d+)", self.code)
        target = re.search(r"\.target\s+(sm_\w+)", self.code)
        if not version or not target:
            raise InputError("This is not PTX: it lacks .version or .target. Check the source.")
        self.version, self.target = version, target[1]
        found = (Function(self, match) for match in _FUNCTION.finditer(self.code))
        self.functions = {function.name: function for function in found}
        self.entries = {name: f for name, f in self.functions.items() if f.is_entry}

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


def _closing_brace(code: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise InputError("The PTX ends inside a function. Check that the file is whole.")
