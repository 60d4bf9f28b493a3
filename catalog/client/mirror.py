"""Copy releases into a catalog folder, byte for byte."""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from catalog.base import files, limits, processes, progress, settings
from catalog.base.errors import AccessError, CatalogError, MissingFileError, VerificationError
from catalog.client import resolution
from catalog.client.source import Source
from catalog.release import checksums, folder
from catalog.schema import tags
from catalog.schema.manifest import CHECKSUMS, MANIFEST, SIGNATURE, parse_manifest

_TRIES = 10  # each try that fails means that another mirror has finished a release


class Mirrored(msgspec.Struct, frozen=True):
    tag: str
    path: Path
    manifest_sha256: str
    downloaded: int  # files; the others were there already
    files: int


class _Wanted(msgspec.Struct, frozen=True):
    name: str
    sha256: str
    size: int | None


def chosen_tags(source: Source, everything: bool) -> list[str]:
    if source.kind == "archive" and (carried := source.tags()):
        return sorted(carried)
    family = tags.in_order(source.tags(), settings.tag_prefix()) if everything else []
    return family or ["latest"]


def check_archive(archive: Source) -> list[folder.Release]:
    """Take every release in, as a mirror would, and report all that goes wrong."""
    releases, problems = [], [] if archive.tags() else ["it holds no release"]
    for tag in sorted(archive.tags()):
        with files.scratch_folder() as scratch:
            try:
                releases.append(folder.open_release(mirror_release(archive, tag, scratch).path))
            except CatalogError as error:
                problems.append(str(error).replace("\n", "\n  "))
    if problems:
        raise VerificationError.listing(
            archive.location, problems, "Make or copy the archive again."
        )
    return releases


def mirror_release(source: Source, request: str, root: Path) -> Mirrored:
    tag, pin = tags.parse_request(request)
    tag = resolution.latest_tag(source) if tag == "latest" else tag
    documents, wanted = _inventory(source, tag, pin)
    digest, target = files.sha256(documents[MANIFEST]), root / tag
    downloaded = 0
    for tries_left in reversed(range(_TRIES)):
        is_repair = target.exists()
        if _intact(target / MANIFEST):
            folder.holds(root, tag, digest)  # refuses other bytes
        missing = [
            w for w in wanted if not (is_repair and files.has_content(target / w.name, w.sha256))
        ]
        downloaded += _gather(source, tag, root, missing)
        try:
            if is_repair:
                _fill(target, root, missing, documents)
                folder.update_index(root)
            else:
                with folder.adding_release(root, tag, digest) as staging:
                    _fill(staging, root, missing, documents)
            break
        except MissingFileError:  # another mirror wanted the same file, and has tidied it away
            if not tries_left:
                raise
    _tidy(root, wanted)
    return Mirrored(tag, target, digest, downloaded, len(wanted) + len(documents))


def _incoming(root: Path, file: _Wanted) -> Path:
    """Where a verified file waits, so that a run that was cut off is not lost."""
    return root / f".incoming-{file.sha256}"


def _inventory(source: Source, tag: str, pin: str | None) -> tuple[dict[str, bytes], list[_Wanted]]:
    """The release's small files, with the manifest last, and a list of its other files."""
    data = resolution.read_manifest(source, tag)
    with processes.thread_pool(2) as pool:
        signature, listing = pool.map(
            lambda name: _optional(source, tag, name), (SIGNATURE, CHECKSUMS)
        )
    manifest = resolution.accept(source, tag, pin, data, signature)
    wanted = {e.filename: _Wanted(e.filename, e.sha256, e.size_bytes) for e in manifest.entries}
    if listing is not None:
        others, problems = checksums.review(listing, manifest, files.sha256(data))
        if problems:
            raise VerificationError.listing(
                f"{tag} from {source.location}", problems, "Tell its publisher."
            )
        wanted |= {name: _Wanted(name, digest, None) for name, digest in others.items()}
    small = {SIGNATURE: signature, CHECKSUMS: listing, MANIFEST: data}
    return {name: content for name, content in small.items() if content is not None}, list(
        wanted.values()
    )


def _optional(source: Source, tag: str, name: str) -> bytes | None:
    # Object stores answer 403 for a missing file, and some sites their front page.
    with suppress(AccessError):
        return source.read(tag, name)
    return None


def _gather(source: Source, tag: str, root: Path, wanted: list[_Wanted]) -> int:
    """Bring each file in, and count those that had to be downloaded."""
    problems: list[str] = []
    elsewhere = _assets_by_hash(root) if wanted else {}

    def gather(file: _Wanted) -> bool:
        path, twin = _incoming(root, file), elsewhere.get(file.sha256)
        if files.has_content(path, file.sha256, file.size):
            return False
        if twin and files.has_content(twin, file.sha256, file.size):
            files.write_chunks(path, files.read_chunks(twin))
            return False
        try:
            store = partial(files.write_chunks, path)
            resolution.fetch_verified(source, tag, file.name, file.sha256, file.size, store)
        except (VerificationError, MissingFileError) as error:
            problems.append(str(error))  # the other files are still worth having
        return True

    distinct, downloaded = {file.sha256: file for file in wanted}.values(), 0
    with (
        progress.bar(f"Copying {tag}", len(distinct)) as advance,
        processes.thread_pool(limits.PARALLEL_DOWNLOADS) as pool,
    ):
        for fetched in pool.map(gather, distinct):
            downloaded += fetched
            advance(1)
    if problems:
        raise VerificationError.listing(tag, sorted(problems), "It was not mirrored.")
    return downloaded


def _fill(target: Path, root: Path, wanted: list[_Wanted], documents: dict[str, bytes]) -> None:
    for file in wanted:
        with files.replacing(target / file.name) as staged:
            _link_or_copy(_incoming(root, file), staged)
    for name, content in documents.items():
        # A signature that is here already may be the site's own.
        keep = name == SIGNATURE and (target / name).exists()
        if not keep and not files.has_content(target / name, files.sha256(content)):
            files.write_bytes(target / name, content)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise MissingFileError(f"Another process removed {source}. Run this again.") from None
    except OSError:
        shutil.copyfile(source, target)


def _intact(manifest: Path) -> bool:
    with suppress(CatalogError):
        return bool(parse_manifest(files.read_bytes(manifest)))
    return False


def _assets_by_hash(root: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for tag in folder.tags_in(root):
        with suppress(CatalogError):
            manifest = parse_manifest(files.read_bytes(root / tag / MANIFEST))
            found |= {entry.sha256: root / tag / entry.filename for entry in manifest.entries}
    return found


def _tidy(root: Path, done: list[_Wanted]) -> None:
    for file in done:
        files.remove(_incoming(root, file))
    pattern = f"{files.PARTIAL_PREFIX}*"
    # Only in releases: another mirror's staging folder may be gone before it is listed.
    for place in (root, *(root / tag for tag in folder.tags_in(root))):
        for path in filter(files.is_abandoned, place.glob(pattern)):
            files.remove(path)
