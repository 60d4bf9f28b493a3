"""Writes and verifies release folders and catalog folders.

A release appears all at once, and its tag is never given to other contents. A release's "table of
contents" is its manifest, or the checksums if it is a foreign release that has no manifest.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from catalog.base import files, folders, limits
from catalog.base.errors import (
    CatalogError,
    InputError,
    MissingFileError,
    StorageError,
    VerificationError,
)
from catalog.release import checksums, withdrawals
from catalog.schema import documents, tags
from catalog.schema.advisories import AdvisoryData
from catalog.schema.manifest import (
    CHECKSUMS,
    INDEX,
    MANIFEST,
    OPEN_FORMAT,
    Entry,
    Index,
    Manifest,
    manifest_problems,
    parse_manifest,
    signature_of,
)
from catalog.schema.space import StoredSpace, decode_space
from catalog.schema.versions import natural_key
from catalog.schema.withdrawal import Withdrawal

_RESTORE = "Build it again, or restore it with `ciq-catalog mirror`."


@dataclass(frozen=True)
class Release:
    """A release folder that has passed verification."""

    folder: Path
    manifest: Manifest
    digests: dict[str, str]  # of every file, with the table of contents last
    contents_name: str = MANIFEST  # the table of contents, which a pin or a signature covers

    @property
    def manifest_sha256(self) -> str:
        return self.digests[self.contents_name]

    @property
    def pin(self) -> str:
        return f"{self.manifest.tag}@sha256:{self.manifest_sha256}"

    def load(self, entry: Entry) -> StoredSpace:
        return read_space(self.folder / entry.filename)


def read_space(path: Path) -> StoredSpace:
    return decode_space(files.read_bytes(path, limits.SEARCH_SPACE_BYTES), path)


def contents_name(folder: Path) -> str | None:
    """The name of a release folder's table of contents. Any other folder has none."""
    if (folder / MANIFEST).exists():
        return MANIFEST
    is_foreign = tags.may_be_foreign(folder.absolute().name) and (folder / CHECKSUMS).exists()
    return CHECKSUMS if is_foreign else None


def open_release(folder: Path) -> Release:
    """Verify a release folder, and report every problem at once."""
    name = contents_name(folder)
    if name is None:
        inside = [str(folder / tag) for tag in tags_in(folder)]
        advice = f"Give one release, such as {inside[-1]}." if inside else "Check the path."
        raise MissingFileError(f"{folder} is not a release folder: it has no {MANIFEST}. {advice}")
    data = files.read_bytes(folder / name)
    if name == MANIFEST:
        manifest = parse_manifest(data, folder / MANIFEST)
        manifest_sha256 = files.sha256(data)
    else:
        manifest = Manifest.of_foreign_release(folder.absolute().name)
        manifest_sha256 = None
    problems = []
    for entry in manifest.entries:
        if problem := _asset_problem(folder, entry):
            problems.append(problem)
    digests = {entry.filename: entry.sha256 for entry in manifest.entries}
    if (folder / CHECKSUMS).exists():
        listing = files.read_bytes(folder / CHECKSUMS)
        others, listing_problems = checksums.review(listing, manifest, manifest_sha256)
        problems += listing_problems
        for other, digest in others.items():
            if not files.has_content(folder / other, digest):
                problems.append(f"{other} is missing, or does not have the hash in {CHECKSUMS}")
        digests |= {**others, CHECKSUMS: files.sha256(listing)}
    if problems:
        raise VerificationError.listing(folder, problems, _RESTORE)
    signature = folder / signature_of(name)
    if signature.exists():
        digests[signature.name] = files.sha256_file(signature)
    digests.pop(name, None)  # so that it comes last
    return Release(folder, manifest, {**digests, name: files.sha256(data)}, name)


def open_catalog(root: Path, check_index: bool = True) -> list[Release]:
    """Verify one release folder, or all of a catalog folder."""
    names = tags_in(root)
    if contents_name(root) or not names:
        return [open_release(root)]
    releases = []
    problems = []
    for tag in names:
        try:
            release = open_release(root / tag)
            releases.append(release)
            if release.manifest.tag != tag:
                problems.append(f"the folder {tag} holds the release {release.manifest.tag}")
        except CatalogError as error:
            problems.append(str(error).removesuffix(f"\n{_RESTORE}").replace("\n", "\n  "))
    if check_index and (root / INDEX).exists():
        problems += _index_problems(root, names)
    if problems:
        raise VerificationError.listing(root, problems, _RESTORE)
    return releases


def tags_in(root: Path) -> list[str]:
    """List the tags of the releases in a catalog folder, without verifying them."""
    names = {manifest.parent.name for manifest in root.glob(f"*/{MANIFEST}")}
    for listing in root.glob(f"*/{CHECKSUMS}"):
        if tags.may_be_foreign(listing.parent.name):
            names.add(listing.parent.name)
    return sorted(filter(tags.is_safe_name, names), key=natural_key)


def valid_manifest(release_folder: Path) -> Manifest | None:
    """Read a folder's manifest without verifying its files. None if it is missing or damaged."""
    with suppress(CatalogError):
        return parse_manifest(files.read_bytes(release_folder / MANIFEST))
    return None


def tags_without_contents(root: Path) -> list[str]:
    """List the tags in the index whose folders are there, but have lost their manifest."""
    present = [tag for tag in indexed_tags(root) if (root / tag).is_dir()]
    return [tag for tag in present if contents_name(root / tag) is None]


def indexed_tags(root: Path) -> list[str]:
    """List the tags in a catalog folder's index, or none if that cannot be read."""
    with suppress(CatalogError):
        listed = parse_index(files.read_bytes(root / INDEX), INDEX).tags
        return list(filter(tags.is_safe_name, listed))
    return []


def parse_index(data: bytes, name: object) -> Index:
    index = documents.convert(documents.parse_json(data, name), Index, name)
    documents.check_format(index.index_format, 1, name)
    return index


def render_index(listed: Iterable[str], withdrawn: dict[str, Withdrawal]) -> bytes:
    return documents.to_json(Index(tags=tuple(listed), withdrawals=withdrawn or msgspec.UNSET))


def require_catalog_folder(root: Path, new_tag: str | None = None) -> None:
    """Refuse a folder in which the index, or a new release, would replace a file of the user's."""
    folders.require_ours(root, [root / INDEX], _is_index)
    if new_tag and not contents_name(root / new_tag):
        folders.require_ours(root, [root / new_tag], Path.is_dir)
        folders.require_ours(root, sorted((root / new_tag).glob("*")))


def _is_index(path: Path) -> bool:
    """Whether a file is a catalog's index. One that is cut short or written by hand counts."""
    if folders.head(path) == b"" or folders.has_mark(path, b'"index_format"'):
        return True
    with suppress(CatalogError):
        content = documents.parse_json(files.read_bytes(path), path)
        return isinstance(content, dict) and set(content) - {"withdrawals"} == {"tags"}
    return False


def update_index(root: Path, leaving: Collection[str] = ()) -> None:
    """Write index.json. `leaving` are the tags to omit, since they are about to be removed."""
    # Checked again after writing, since another process may add a release meanwhile.
    while True:
        present_tags = [tag for tag in tags_in(root) if tag not in leaving]
        data = render_index(present_tags, withdrawals.of_catalog(root))
        if files.has_content(root / INDEX, files.sha256(data)):
            return
        files.write_bytes(root / INDEX, data)


def add_to_index(root: Path, tag: str) -> None:
    """List a new release at once, without looking at all the others as `update_index` does."""
    try:
        listed = parse_index(files.read_bytes(root / INDEX), INDEX).tags
    except CatalogError:
        update_index(root)
    else:
        present_tags = dict.fromkeys([*listed, tag])
        files.write_bytes(root / INDEX, render_index(present_tags, withdrawals.of_catalog(root)))


@contextmanager
def adding_release(root: Path, tag: str, contents_sha256: str) -> Iterator[Path]:
    """Yield a private folder to fill. Readers see it under its tag all at once, or never."""
    try:
        with files.replacing(root / tag) as staging:
            staging.mkdir()
            yield staging
    except StorageError:
        if not holds(root, tag, contents_sha256):  # else another process did the same work first
            raise


def holds(root: Path, tag: str, contents_sha256: str) -> bool:
    """Whether the catalog has this very release. Other bytes under its tag are an error."""
    name = contents_name(root / tag)
    if name is None:
        return False
    if files.has_content(root / tag / name, contents_sha256):
        return True
    raise VerificationError(
        f"{root / tag} already holds a different release, and a tag is never replaced. Use "
        f"another tag, such as {tags.next_tag(tag, tags_in(root))}, or another folder; if this "
        "copy is damaged, move it away first."
    )


def write_release(
    root: Path,
    tag: str,
    date: str,
    assets: Sequence[tuple[Entry, bytes | Path]],
    advisories: AdvisoryData | None = None,
) -> Release:
    """Write a new release into a catalog folder. Writing the same one again changes nothing."""
    require_catalog_folder(root, tag)
    entries = [entry for entry, _ in assets]
    entries.sort(key=lambda entry: natural_key(entry.label))
    # Other programs that read manifests know only ptxas and nvcc, and refuse any other compiler.
    # A manifest that names one says so with a later format.
    suits_other_clients = all(entry.compiler in ("ptxas", "nvcc") for entry in entries)
    manifest = Manifest(
        manifest_format="1.0.0" if suits_other_clients else "1.1.0",
        tag=tag,
        generated_at=f"{date}T00:00:00Z",
        entries=tuple(entries),
        advisories=msgspec.to_builtins(advisories) if advisories else msgspec.UNSET,
    )
    problems = manifest_problems(manifest) + tags.portability_problems(
        entry.filename for entry in entries
    )
    if problems:
        raise InputError(
            f"Cannot build {tag}: {'; '.join(problems)}. Correct the list of compilers and files."
        )
    data = documents.to_json(manifest)
    digests = {MANIFEST: files.sha256(data)} | {entry.filename: entry.sha256 for entry in entries}
    with files.as_open_as(root):
        if not holds(root, tag, digests[MANIFEST]):
            with adding_release(root, tag, digests[MANIFEST]) as staging:
                for entry, content in assets:
                    chunks = files.read_chunks(content) if isinstance(content, Path) else [content]
                    files.write_chunks(staging / entry.filename, chunks)
                files.write_bytes(staging / CHECKSUMS, checksums.render(digests))
                files.write_bytes(staging / MANIFEST, data)
                open_release(staging)  # verifies it before any reader can see it
        update_index(root)
    return open_release(root / tag)


def _asset_problem(folder: Path, entry: Entry) -> str | None:
    path = folder / entry.filename
    if not path.is_file():
        return f"{entry.filename} is missing"
    if (size := path.stat().st_size) != entry.size_bytes:
        return f"{entry.filename} has a size of {size:,} bytes, not {entry.size_bytes:,}"
    if not files.has_content(path, entry.sha256):
        return f"{entry.filename} does not have the SHA-256 in the manifest"
    if entry.search_space_format != OPEN_FORMAT:
        return None
    try:
        space = read_space(path)
    except CatalogError as error:
        return str(error)
    key = (space.compiler, space.compiler_version, space.variant.lower())
    if key != entry.key:
        return f"{entry.filename} holds {' '.join(key)}, not {entry.label}"
    return None


def _index_problems(root: Path, present: list[str]) -> list[str]:
    try:
        index = parse_index(files.read_bytes(root / INDEX), root / INDEX)
    except CatalogError as error:
        return [str(error)]
    listed = set(index.tags)
    present_tags = set(present)
    problems = [f"{INDEX} lists {tag!r}, which is missing" for tag in sorted(listed - present_tags)]
    problems += [f"{INDEX} does not list {tag}" for tag in sorted(present_tags - listed)]
    if (index.withdrawals or {}) != withdrawals.of_catalog(root):
        problems.append(f"{INDEX} does not give the withdrawals as they are")
    return problems
