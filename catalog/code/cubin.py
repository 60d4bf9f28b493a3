"""Hash a kernel's machine code, through the standard ELF tables alone.

The tables are read with `struct`: pyelftools is over ten times slower, and would hold the GIL
for each candidate of a search. The tests check this reader against pyelftools.
"""

import re
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from catalog.base import files
from catalog.base.errors import CompilerError

_NO_BITS, _FUNCTION = 8, 2
_DATA_SECTIONS = (".nv.global.init", ".nv.constant3")
_SOURCE_PATH = re.compile(rb"[^\n%]*\.(cu|cuh|h|hpp|hh|inl|c|cc|cpp)\0|/[^\n%]*\0")


class Section(NamedTuple):
    name: str
    data: bytes
    size: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    kind: int
    section: str
    offset: int
    size: int


class Cubin:
    def __init__(self, image: bytes) -> None:
        try:
            self._ordered = _sections(image)
        except (struct.error, IndexError, ValueError):
            raise CompilerError("The compiler's output is no cubin. Check its arguments.") from None
        self.sections = {section.name: section for section in self._ordered}

    @property
    def kernels(self) -> list[str]:
        # Only a kernel has a bank for its parameters.
        return sorted(re.findall(r"(?m)^\.nv\.constant0\.(.+)$", "\n".join(self.sections)))

    def code_hash(self, kernel: str) -> str:
        """Covers the kernel's and its callees' code, constants and memory sizes, and the data."""
        parts = [self._function_hash(name) for name in self._reached(kernel)]
        return files.sha256(" ".join([parts[0], *sorted(parts[1:]), *self._data_hashes]).encode())

    def code_size(self, kernel: str) -> int:
        return sum(self.sections[f".text.{name}"].size for name in self._reached(kernel))

    def shared_bytes(self, kernel: str) -> int:
        section = self.sections.get(f".nv.shared.{kernel}")
        return section.size if section else 0

    def _function_hash(self, name: str) -> str:
        kinds = [".text", *(f".nv.constant{bank}" for bank in range(1, 18))]
        owned = filter(None, (self.sections.get(f"{kind}.{name}") for kind in kinds))
        outside = [symbol.name for symbol in self._targets(f".text.{name}") if not symbol.section]
        sizes = f"{self.shared_bytes(name)} {sorted(outside)}".encode()
        return files.sha256_chunks([*(section.data for section in owned), sizes])

    def _reached(self, kernel: str) -> list[str]:
        """The kernel, then each function with a section of its own that it can call."""
        if f".text.{kernel}" not in self.sections:
            raise CompilerError(
                f"The cubin has no code for {kernel}. Check the compiler arguments."
            )
        reached, kernels = [kernel], set(self.kernels)
        for name in reached:
            for symbol in self._targets(f".text.{name}", ".nv.global.init", ".nv.constant4"):
                callee = symbol.section.removeprefix(".text.")
                if symbol.kind == _FUNCTION and callee and callee not in {*reached, *kernels}:
                    reached.append(callee)
        return reached

    def _targets(self, *sections: str) -> Iterator[Symbol]:
        for name in (prefix + section for section in sections for prefix in (".rel", ".rela")):
            if table := self.sections.get(name):
                for offset in range(0, table.size, table.entry_size):
                    yield self._symbols[struct.unpack_from("<I", table.data, offset + 12)[0]]

    @cached_property
    def _data_hashes(self) -> list[str]:
        hashes = []
        for symbol in self._symbols:
            if symbol.size and symbol.section in _DATA_SECTIONS:
                data = self.sections[symbol.section].data[symbol.offset :][: symbol.size]
                # `assert` stores the path of its source, which differs between checkouts.
                if not (symbol.name.startswith("$str") and _SOURCE_PATH.fullmatch(data)):
                    hashes.append(files.sha256(data))
        return sorted(hashes)

    @cached_property
    def _symbols(self) -> list[Symbol]:
        strings, names = self.sections[".strtab"].data, [s.name for s in self._ordered]
        return [
            Symbol(
                _string(strings, name), info & 0xF, names[home] if home < len(names) else "", *place
            )
            for name, info, _, home, *place in struct.iter_unpack(
                "<IBBHQQ", self.sections[".symtab"].data
            )
        ]


def _sections(image: bytes) -> list[Section]:
    if not image.startswith(b"\x7fELF\x02"):
        raise ValueError
    table, stride, count, names_index = struct.unpack_from("<Q10xHHH", image, 0x28)
    rows = [struct.unpack_from("<II16xQQ16xQ", image, table + i * stride) for i in range(count)]
    names = image[rows[names_index][2] :][: rows[names_index][3]]
    return [
        Section(
            _string(names, name), b"" if kind == _NO_BITS else image[at : at + size], size, unit
        )
        for name, kind, at, size, unit in rows
    ]


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode(errors="replace")
