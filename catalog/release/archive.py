"""A catalog folder as one zip file, to carry across an air gap."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from catalog.base import files, limits
from catalog.base.errors import CatalogError, InputError
from catalog.base.zips import ZipReader
from catalog.release.folder import Release, parse_index, render_index
from catalog.release.withdrawals import imported_name
from catalog.schema import documents
from catalog.schema.manifest import INDEX
from catalog.schema.withdrawal import Withdrawal


def require_replaceable(path: Path) -> None:
    """Refuse to write an archive over a file that is neither empty nor an earlier archive."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(OSError, CatalogError):
        if _holds_only_a_catalog(ZipReader(path, limits.ARCHIVE_BYTES)):
            return
    raise InputError(
        f"{path} exists, and is no archive of a catalog. Give another name, or delete that file."
    )


def index_bytes(archive: ZipReader) -> bytes:
    """Read an archive's index, and refuse one that is too large."""
    return b"".join(files.capped(archive.chunks(INDEX), limits.DOCUMENT_BYTES, INDEX))


def _holds_only_a_catalog(archive: ZipReader) -> bool:
    """Whether a zip has an index as we write it, and nothing that the index does not list."""
    data = index_bytes(archive)
    if b'"index_format"' not in data:
        return False
    index = parse_index(data, INDEX)
    others = archive.names - {INDEX, *map(imported_name, index.withdrawals or {})}
    return all(name.partition("/")[0] in index.tags for name in others)


def write_archive(
    path: Path, releases: Sequence[Release], withdrawals: dict[str, Withdrawal]
) -> None:
    """Write a zip of a catalog folder. The same releases always give the same bytes."""
    with files.output(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for release in releases:
            for name in sorted(release.digests):
                member = _member(f"{release.manifest.tag}/{name}")
                with archive.open(member, "w", force_zip64=True) as out:
                    out.writelines(files.read_chunks(release.folder / name))
        for tag, withdrawal in withdrawals.items():
            archive.writestr(_member(imported_name(tag)), documents.to_json(withdrawal))
        index = render_index((release.manifest.tag for release in releases), withdrawals)
        archive.writestr(_member(INDEX), index)


def _member(name: str) -> zipfile.ZipInfo:
    """Describe a zip member with nothing that depends on the time or the machine."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o100644 << 16  # a regular file that all may read
    member.create_system = 3  # Unix, on whichever system the archive is made
    return member
