"""Remove a catalog folder's old releases."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from catalog.base import files
from catalog.base.errors import CatalogError
from catalog.release import checksums, folder, withdrawals
from catalog.schema import tags
from catalog.schema.manifest import CHECKSUMS, MANIFEST, Manifest, parse_manifest, signature_of
from catalog.schema.withdrawal import Withdrawal


def surplus(
    present_tags: Iterable[str],
    withdrawn: Mapping[str, Withdrawal],
    keep: int,
    manifest_of: Callable[[str], Manifest],
) -> list[str]:
    """The releases older than the newest `keep` usable ones of their family, or of their pack.

    A withdrawn release does not count, so `latest` always has somewhere to fall back to.
    """
    kept_by_family = Counter[tuple[str | None, str | None]]()
    old = []
    for tag in reversed(tags.spaces_then_packs(present_tags)):
        prefix = tags.prefix_of(tag)
        pack_name = manifest_of(tag).pack_name if prefix == tags.PACK_PREFIX else None
        family = (prefix, pack_name)
        if kept_by_family[family] >= keep:
            old.append(tag)
        elif not withdrawn.get(tag, Withdrawal()).reason:
            kept_by_family[family] += 1
    return old[::-1]


def prune(root: Path, keep: int, spared: Collection[str]) -> list[str]:
    """Remove the surplus, and return its tags. The index never lists a release that is gone."""

    def manifest_of(tag: str) -> Manifest:
        return parse_manifest(files.read_bytes(root / tag / MANIFEST), root / tag / MANIFEST)

    old = surplus(folder.tags_in(root), withdrawals.of_catalog(root), keep, manifest_of)
    leaving = [tag for tag in old if tag not in spared]
    folder.update_index(root, set(leaving))
    for tag in leaving:
        _remove_release(root / tag)
    return leaving


def _remove_release(release: Path) -> None:
    """Remove a release's own files, and its folder unless the user keeps something else there."""
    ours = _release_filenames(release)
    present = {path.name for path in release.glob("*")}
    ours += [name for name in present if name.startswith(files.PARTIAL_PREFIX)]
    if present.issubset(ours):
        hidden = files.partial_beside(release)
        with files.writing(release), suppress(FileNotFoundError):  # another run was quicker
            release.rename(hidden)  # all at once, so that no reader sees half a release
        files.remove(hidden)
        return
    with files.writing(release):
        for name in ours:
            if name in present:
                (release / name).unlink(missing_ok=True)


def _release_filenames(release: Path) -> list[str]:
    """List a release's files, with the checksums and the manifest first.

    Once those two are removed, no reader takes the folder for a release.
    """
    names = [CHECKSUMS, MANIFEST, signature_of(CHECKSUMS), signature_of(MANIFEST)]
    if manifest := folder.valid_manifest(release):
        names += [entry.filename for entry in manifest.entries]
    with suppress(CatalogError):
        listing = files.read_bytes(release / CHECKSUMS)
        listed, _ = checksums.review(listing, Manifest.of_foreign_release(release.name), None)
        names += listed
    return names
