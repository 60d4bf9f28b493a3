"""Where a host file keeps device code, by the standard tables of ELF and `ar`."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from catalog.base import limits
from catalog.base.errors import InputError

_ELF_64 = b"\x7fELF\x02\x01"
_ELF_HEADER_BYTES = 64
# From the header: the offset of the table of sections, its rows, and the row of their names.
_SECTION_TABLE = struct.Struct("<40xQ12xHH")
_SECTION = struct.Struct("<II16xQQI20x")  # its name, type, offset, size and link
_STRING_TABLE = 3  # the type of the section that holds the names
_NO_BITS = 8  # the type of a section with no content, as in a file of debug symbols
_INDEX_IS_ELSEWHERE = 0xFFFF  # ELF's SHN_XINDEX
_ARCHIVE = b"!<arch>\n"
_MEMBER_HEADER_BYTES = 60
_MEMBER_SIZE = slice(48, 58)
_DEVICE_SECTIONS = (b".nv_fatbin\0", b"__nv_relfatbin\0")


class DamagedHostFileError(InputError):
    """A file's tables point past its end, or make no sense."""

    def __init__(self) -> None:
        super().__init__("It is damaged or cut short. Copy it again.")


def device_sections(path: Path) -> list[range] | None:
    """List the ranges of bytes that hold device code, in order.

    It returns None for a format that is neither 64-bit ELF nor an archive of it, such as Windows'.
    """
    with path.open("rb") as stream:
        whole = range(os.fstat(stream.fileno()).st_size)
        is_archive = stream.read(len(_ARCHIVE)) == _ARCHIVE
        parts = _members(stream, whole) if is_archive else [whole]
        objects = [part for part in parts if _starts_as_elf(stream, part)]
        if not objects:
            return None
        sections = [section for part in objects for section in _sections_in(stream, part)]
    return sorted(sections, key=lambda section: section.start)


def _members(stream: BinaryIO, archive: range) -> Iterator[range]:
    position = len(_ARCHIVE)
    while position < archive.stop:
        size = _read(stream, archive, position, _MEMBER_HEADER_BYTES)[_MEMBER_SIZE].strip()
        if not size.isdigit():
            raise DamagedHostFileError
        member = _part_of(archive, position + _MEMBER_HEADER_BYTES, int(size))
        yield member
        position = member.stop + member.stop % 2  # members start at even offsets


def _starts_as_elf(stream: BinaryIO, part: range) -> bool:
    return _read(stream, part, 0, min(len(part), len(_ELF_64))) == _ELF_64


def _sections_in(stream: BinaryIO, elf: range) -> Iterator[range]:
    header = _read(stream, elf, 0, _ELF_HEADER_BYTES)
    table_offset, count, names_index = _SECTION_TABLE.unpack_from(header)
    if not table_offset:
        return
    # Numbers too large for the header are kept in the first row.
    _, _, _, large_count, large_index = _SECTION.unpack(
        _read(stream, elf, table_offset, _SECTION.size)
    )
    count = count or large_count
    if names_index == _INDEX_IS_ELSEWHERE:
        names_index = large_index
    rows = list(_SECTION.iter_unpack(_read(stream, elf, table_offset, count * _SECTION.size)))
    if names_index >= len(rows):
        raise DamagedHostFileError
    _, names_kind, names_offset, names_size, _ = rows[names_index]
    if names_index and names_kind != _STRING_TABLE:  # as after a copy that left its end as zeros
        raise DamagedHostFileError
    names = _read(stream, elf, names_offset, names_size)
    for name_offset, kind, offset, size, _ in rows:
        if size and kind != _NO_BITS and names.startswith(_DEVICE_SECTIONS, name_offset):
            yield _part_of(elf, offset, size)


def _read(stream: BinaryIO, within: range, offset: int, size: int) -> bytes:
    if size > limits.AUDITED_TABLE_BYTES:
        raise DamagedHostFileError
    stream.seek(_part_of(within, offset, size).start)
    return stream.read(size)


def _part_of(whole: range, offset: int, size: int) -> range:
    if offset + size > len(whole):
        raise DamagedHostFileError
    return whole[offset : offset + size]
