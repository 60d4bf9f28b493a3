"""Release folders and catalog folders: write them whole, and check them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from catalog.base import files, limits, settings
from catalog.base.errors import (
    CatalogError,
    InputError,
    MissingFileError,
    StorageError,
    VerificationError,
)
from catalog.release import checksums
from catalog.schema import documents, tags
from catalog.schema.manifest import (
    CHECKSUMS,
    INDEX,
    MANIFEST,
    OPEN_FORMAT,
    SIGNATURE,
    Entry,
    Index,
    Manifest,
    manifest_problems,
    parse_manifest,
)
from catalog.schema.space import StoredSpace, decode_space
from catalog.schema.versions import natural_key

_RESTORE = "Build it again, or restore it with `ciq-catalog mirror`."


@dataclass(frozen=True)
class Release:
    """A release folder that has passed verification."""

    folder: Path
    manifest: Manifest
    digests: dict[str, str]  # of every file, with the manifest last

    @property
    def manifest_sha256(self) -> str:
        return self.digests[MANIFEST]

    def load(self, entry: Entry) -> StoredSpace:
        return read_space(self.folder / entry.filename)


def read_space(path: Path) -> StoredSpace:
    return decode_space(files.read_bytes(path, limits.SEARCH_SPACE_BYTES), path)


def open_release(folder: Path) -> Release:
    """Verify a release folder, and report every problem at once."""
    if not (folder / MANIFEST).is_file():
        inside = [str(folder / tag) for tag in tags_in(folder)]
        advice = f"Give one release, such as {inside[-1]}." if inside else "Check the path."
        raise MissingFileError(f"{folder} is not a release folder: it has no {MANIFEST}. {advice}")
    data = files.read_bytes(folder / MANIFEST)
    manifest = parse_manifest(data, folder / MANIFEST)
    problems = [problem for entry in manifest.entries if (problem := _asset_problem(folder, entry))]
    digests = {entry.filename: entry.sha256 for entry in manifest.entries}
    if (folder / CHECKSUMS).exists():
        listing = files.read_bytes(folder / CHECKSUMS)
        others, wrong = checksums.review(listing, manifest, files.sha256(data))
        problems += wrong + [
            f"{name} is missing, or does not have the hash in {CHECKSUMS}"
            for name, digest in others.items()
            if not files.has_content(folder / name, digest)
        ]
        digests |= {**others, CHECKSUMS: files.sha256(listing)}
    if problems:
        raise VerificationError.listing(folder, problems, _RESTORE)
    if (folder / SIGNATURE).exists():
        digests[SIGNATURE] = files.sha256_file(folder / SIGNATURE)
    return Release(folder, manifest, {**digests, MANIFEST: files.sha256(data)})


def open_catalog(root: Path) -> list[Release]:
    """Verify one release folder, or all of a catalog folder."""
    names = tags_in(root)
    if (root / MANIFEST).exists() or not names:
        return [open_release(root)]
    releases, problems = [], []
    for tag in names:
        try:
            releases.append(open_release(root / tag))
            if releases[-1].manifest.tag != tag:
                problems.append(f"the folder {tag} holds the release {releases[-1].manifest.tag}")
        except CatalogError as error:
            problems.append(str(error).removesuffix(f"\n{_RESTORE}").replace("\n", "\n  "))
    if (root / INDEX).exists():
        problems += _index_problems(root, names)
    if problems:
        raise VerificationError.listing(root, problems, _RESTORE)
    return releases


def newest_in(root: Path) -> Path:
    """A catalog folder's latest release. Any other folder stands for itself."""
    family = (
        [] if (root / MANIFEST).exists() else tags.in_order(tags_in(root), settings.tag_prefix())
    )
    return root / family[-1] if family else root


def tags_in(root: Path) -> list[str]:
    names = (manifest.parent.name for manifest in root.glob(f"*/{MANIFEST}"))
    return sorted(filter(tags.is_safe_name, names), key=natural_key)


def parse_index(data: bytes, name: object) -> Index:
    index = documents.convert(documents.parse_json(data, name), Index, name)
    documents.check_format(index.index_format, 1, name)
    return index


def update_index(root: Path) -> None:
    # Checked again after writing, since another process may add a release meanwhile.
    while True:
        data = documents.to_json(Index(tags=tuple(tags_in(root))))
        if files.has_content(root / INDEX, files.sha256(data)):
            return
        files.write_bytes(root / INDEX, data)


@contextmanager
def adding_release(root: Path, tag: str, manifest_sha256: str) -> Iterator[Path]:
    """Yield a private folder to fill. Readers see it under its tag all at once, or never."""
    try:
        with files.replacing(root / tag) as staging:
            staging.mkdir()
            yield staging
    except StorageError:
        if not holds(root, tag, manifest_sha256):  # else another process did the same work first
            raise
    update_index(root)


def holds(root: Path, tag: str, manifest_sha256: str) -> bool:
    """Whether the catalog has this very release. Other bytes under its tag are an error."""
    if not (root / tag / MANIFEST).exists():
        return False
    if files.has_content(root / tag / MANIFEST, manifest_sha256):
        return True
    raise VerificationError(
        f"{root / tag} already holds a different release, and a tag is never replaced. Use "
        f"another tag, such as {tags.next_tag(tag, tags_in(root))}, or another folder; if this "
        "copy is damaged, move it away first."
    )


def write_release(
    root: Path, tag: str, date: str, assets: Sequence[tuple[Entry, bytes | Path]]
) -> Release:
    entries = tuple(sorted((entry for entry, _ in assets), key=lambda e: natural_key(e.label)))
    # Other clients know two compilers, and refuse a manifest that names any other.
    plain = all(entry.compiler in ("ptxas", "nvcc") for entry in entries)
    manifest = Manifest(
        manifest_format="1.0.0" if plain else "1.1.0",
        tag=tag,
        generated_at=f"{date}T00:00:00Z",
        entries=entries,
    )
    problems = manifest_problems(manifest) + tags.portability_problems(e.filename for e in entries)
    if problems:
        raise InputError(
            f"Cannot build {tag}: {'; '.join(problems)}. Correct the list of compilers and files."
        )
    data = documents.to_json(manifest)
    digests: Mapping[str, str] = {
        MANIFEST: files.sha256(data),
        **{e.filename: e.sha256 for e in entries},
    }
    if not holds(root, tag, digests[MANIFEST]):
        with adding_release(root, tag, digests[MANIFEST]) as staging:
            for entry, content in assets:
                chunks = files.read_chunks(content) if isinstance(content, Path) else [content]
                files.write_chunks(staging / entry.filename, chunks)
            files.write_bytes(staging / CHECKSUMS, checksums.render(digests))
            files.write_bytes(staging / MANIFEST, data)
            open_release(staging)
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
    held = (space.compiler, space.compiler_version, space.variant.lower())
    return (
        None if held == entry.key else f"{entry.filename} holds {' '.join(held)}, not {entry.label}"
    )


def _index_problems(root: Path, present: list[str]) -> list[str]:
    try:
        listed = parse_index(files.read_bytes(root / INDEX), root / INDEX).tags
    except CatalogError as error:
        return [str(error)]
    return [f"{INDEX} lists {tag!r}, which is missing" for tag in listed if tag not in present] + [
        f"{INDEX} does not list {tag}" for tag in present if tag not in listed
    ]
