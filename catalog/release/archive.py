"""A catalog folder as one zip file, to carry across an air gap."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from catalog.base import files
from catalog.release.folder import Release
from catalog.schema import documents
from catalog.schema.manifest import INDEX, Index


def write_archive(path: Path, releases: Sequence[Release]) -> None:
    """The same releases give the same bytes, and unzipping them gives a catalog folder."""
    with files.output(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for release in releases:
            for name in sorted(release.digests):
                with archive.open(
                    _member(f"{release.manifest.tag}/{name}"), "w", force_zip64=True
                ) as out:
                    out.writelines(files.read_chunks(release.folder / name))
        index = Index(tags=tuple(release.manifest.tag for release in releases))
        archive.writestr(_member(INDEX), documents.to_json(index))


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.external_attr, member.create_system = 0o100644 << 16, 3
    return member
