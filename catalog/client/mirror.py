"""Copy releases into a catalog folder, byte for byte.

Readers may use the folder meanwhile. A release appears whole, signed, and with its withdrawal
already known, and the index lists only releases that are there.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import msgspec

from catalog.base import files, folders, limits, processes, progress
from catalog.base.errors import MissingFileError, VerificationError, warn
from catalog.client import resolution
from catalog.client.inventory import Inventory, ListedFile, take_inventory
from catalog.client.latest import latest_tag
from catalog.client.local_sources import ArchiveSource
from catalog.client.source import Source
from catalog.release import folder, pruning, signing, withdrawals
from catalog.schema import tags
from catalog.schema.manifest import CHECKSUMS, MANIFEST, Manifest, parse_manifest, signature_of
from catalog.schema.withdrawal import Withdrawal

_INSTALL_TRIES = 10  # each try that fails means that another mirror has finished a release
# This folder lists the hashes of signatures copied from a source, to tell them from the site's own.
_IMPORTED_SIGNATURES = ".imported-signatures"


class Mirrored(msgspec.Struct, frozen=True):
    """The outcome of copying one release, as `mirror --json` prints it."""

    tag: str
    path: Path
    manifest_sha256: str
    downloaded: int  # how many of the files; the others were there already
    files: int
    trusted: str  # the grounds for trusting it, in words
    signer: str | None
    withdrawn: str | None  # the reason


class Mirror:
    """A catalog folder that is being updated. With a key, it signs each release that it copies."""

    def __init__(
        self, root: Path, key: Path | None = None, require_signature: bool = False
    ) -> None:
        self.root = root
        self._key = key
        self._accepts_unsigned = key is not None and not require_signature
        # What the source stated last. It often states the same for each release that is copied.
        self._imported_withdrawals: dict[str, Withdrawal] = {}

    @contextmanager
    def updating(self) -> Iterator["Mirror"]:
        """Enclose an update: new files get the folder's permissions, and the index is rewritten."""
        folder.require_catalog_folder(self.root)
        if self._key:
            signing.require_key(self._key)
        with files.as_open_as(self.root):
            if folder.tags_in(self.root):
                folder.update_index(self.root)  # an earlier run may have been killed
            try:
                yield self
            finally:
                if present_tags := folder.tags_in(self.root):
                    folder.update_index(self.root)
                    self._remove_abandoned(present_tags)

    def chosen_tags(self, source: Source, everything: bool, keep: int | None = None) -> list[str]:
        """List the tags to copy when none is named, without those that `keep` would prune."""
        # An archive or one release's folder is a choice that someone has made already. So all of it
        # is copied, packs included, where `latest` would leave some or all of it behind.
        implies_all = source.kind == "archive" or source.is_one_release
        if not implies_all and not everything:
            return ["latest"]
        if isinstance(source, ArchiveSource) and (absent := source.absent_tags()):
            warn(
                f"{source.location} lacks {', '.join(absent)}, which its index lists. Unless that "
                "is meant, make or copy the archive again."
            )
        offered = sorted(source.tags())
        if not implies_all:
            offered = tags.spaces_then_packs(offered, source.tag_prefix)
        if not offered:
            return ["latest"]  # looking for it raises the error that says why there is none
        if keep is None:
            return offered

        def manifest_of(tag: str) -> Manifest:
            return parse_manifest(resolution.read_manifest(source, tag), tag)

        withdrawals.take_in(self.root, source.withdrawals())
        old = set(pruning.surplus(offered, withdrawals.of_catalog(self.root), keep, manifest_of))
        return [tag for tag in offered if tag not in old]

    def copy(self, source: Source, request: str) -> Mirrored:
        """Copy the release that a tag, a pin or `latest` means, or repair an earlier copy of it."""
        tag, pin = tags.parse_request(request)
        if tag == "latest":
            # This comes first, since `latest_tag` raises if every release is withdrawn.
            withdrawals.take_in(self.root, source.withdrawals())
            tag = latest_tag(source)
        inventory = take_inventory(source, tag, pin, will_sign=self._accepts_unsigned)
        digest = files.sha256(inventory.documents[inventory.contents_name])
        self._refuse_unrelated_folder(tag, inventory)
        self._import_withdrawals(source, tag)
        downloaded = 0
        for tries_left in reversed(range(_INSTALL_TRIES)):
            missing = self._missing(tag, inventory, digest)
            downloaded += self._stage(source, tag, missing)
            try:
                self._install(tag, inventory, digest, missing)
                break
            except MissingFileError:  # another mirror wanted the same file, and has tidied it away
                if not tries_left:
                    raise
        for file in inventory.assets:
            files.remove(self._incoming(file))
        file_count = len(inventory.assets) + len(inventory.documents)
        if inventory.signature:
            file_count += 1
        return Mirrored(
            tag,
            self.root / tag,
            digest,
            downloaded,
            files=file_count,
            trusted=inventory.grounds_for_trust,
            signer=inventory.signer,
            withdrawn=withdrawals.of_release(self.root, tag).reason,
        )

    def prune(self, keep: int, spared: Collection[str]) -> list[str]:
        """Remove all but the newest `keep` releases and those `spared`, and return their tags."""
        removed = pruning.prune(self.root, keep, spared)
        for tag in removed:
            files.remove(self.root / _IMPORTED_SIGNATURES / tag)
        return removed

    def warn_of_orphans(self, source: Source) -> None:
        """Name the releases with an imported signature that the source no longer offers."""
        gone = set(folder.tags_in(self.root)) - set(source.tags())
        orphans = sorted(tag for tag in gone if (self.root / _IMPORTED_SIGNATURES / tag).exists())
        if orphans:
            warn(
                f"{source.location} no longer has {', '.join(orphans)}, so no new signature will "
                "come for them. Before their key is retired, `sign` them here or prune with --keep."
            )

    def _refuse_unrelated_folder(self, tag: str, inventory: Inventory) -> None:
        """Refuse to overwrite files in a folder that has the tag's name but is not a release."""
        target = self.root / tag
        folders.require_ours(self.root, [target], Path.is_dir)
        digests = {name: files.sha256(data) for name, data in inventory.documents.items()}
        digests |= {file.name: file.sha256 for file in inventory.assets}
        if folder.contents_name(target) == CHECKSUMS or folder.valid_manifest(target):
            return
        # A folder that has even one of the release's files is a damaged copy, and may be repaired.
        if not any(files.has_content(target / name, digest) for name, digest in digests.items()):
            folders.require_ours(self.root, [target / name for name in digests])

    def _import_withdrawals(self, source: Source, tag: str) -> None:
        # A withdrawal that is known may have been undone since, and on GitHub only the API tells.
        was_withdrawn = withdrawals.of_release(self.root, tag).reason is not None
        stated = source.withdrawals_for_tag(tag, may_spend_quota=was_withdrawn)
        if stated != self._imported_withdrawals:
            withdrawals.take_in(self.root, stated)
            self._imported_withdrawals = stated

    def _missing(self, tag: str, inventory: Inventory, digest: str) -> list[ListedFile]:
        """List the assets that the mirror lacks or has damaged."""
        target = self.root / tag
        # A manifest that cannot be parsed is damage to repair, and no sign of another release.
        if inventory.contents_name != MANIFEST or folder.valid_manifest(target):
            folder.holds(self.root, tag, digest)  # raises if another release has this tag
        return [
            file
            for file in inventory.assets
            if not files.has_content(target / file.name, file.sha256)
        ]

    def _stage(self, source: Source, tag: str, wanted: list[ListedFile]) -> int:
        """Put each file at its `_incoming` path, and count those that had to be downloaded."""
        if not wanted:
            return 0
        problems: list[str] = []
        mirrored_assets = self._assets_by_hash

        def stage_file(file: ListedFile) -> bool:
            path = self._incoming(file)
            same_file = mirrored_assets.get(file.sha256)
            if files.has_content(path, file.sha256, file.size):
                return False
            if same_file and files.has_content(same_file, file.sha256, file.size):
                files.write_chunks(path, files.read_chunks(same_file))
                return False
            try:
                store = partial(files.write_chunks, path)
                resolution.fetch_verified(source, tag, file.name, file.sha256, file.size, store)
            except (VerificationError, MissingFileError) as error:
                problems.append(str(error))  # the other files are still worth having
            return True

        distinct = {file.sha256: file for file in wanted}.values()
        downloaded = 0
        with (
            progress.bar(f"Copying {tag}", len(distinct)) as advance,
            processes.thread_pool(limits.PARALLEL_DOWNLOADS) as pool,
        ):
            for fetched in pool.map(stage_file, distinct):
                if fetched:
                    downloaded += 1
                advance(1)
        if problems:
            raise VerificationError.listing(tag, sorted(problems), "It was not mirrored.")
        mirrored_assets.update({file.sha256: self.root / tag / file.name for file in wanted})
        return downloaded

    def _install(
        self, tag: str, inventory: Inventory, digest: str, missing: list[ListedFile]
    ) -> None:
        """Repair the release's folder in place, or create it all at once."""
        if (self.root / tag).exists():
            self._fill(self.root / tag, tag, inventory, missing)
        else:
            with folder.adding_release(self.root, tag, digest) as staging:
                self._fill(staging, tag, inventory, missing)
            folder.add_to_index(self.root, tag)

    def _fill(
        self, target: Path, tag: str, inventory: Inventory, missing: list[ListedFile]
    ) -> None:
        """Write the missing assets, the documents and the signature into `target`."""
        for file in missing:
            with files.replacing(target / file.name) as staged:
                _link_or_copy(self._incoming(file), staged)
        for name, content in inventory.documents.items():
            if not files.has_content(target / name, files.sha256(content)):
                files.write_bytes(target / name, content)
        if self._key:
            signing.sign(target / inventory.contents_name, self._key)
        elif inventory.signature:
            path = target / signature_of(inventory.contents_name)
            self._import_signature(path, tag, inventory.signature)

    def _import_signature(self, path: Path, tag: str, offered: bytes) -> None:
        """Follow the source to a new signature, unless the one that is here is the site's own."""
        record = self.root / _IMPORTED_SIGNATURES / tag
        digest = files.sha256(offered)
        imported = files.read_bytes(record).decode(errors="replace") if record.exists() else ""
        present = files.sha256_file(path) if path.exists() else None
        if present not in (None, digest, *imported.split()):
            # The signature that is here is none that we recorded. If we recorded any, the site has
            # surely signed since. If not, it may instead be an old one of the source's, so we warn.
            if not imported:
                warn(f"{path} is kept as this site's own. Delete it to take the source's.")
            return
        # The hash is recorded before the file is replaced. If the run is killed in between, neither
        # the old signature nor the new one is then mistaken for the site's own.
        if digest not in imported:
            files.write_bytes(record, f"{imported}{digest}\n".encode())
        if present != digest:
            files.write_bytes(path, offered)

    def _incoming(self, file: ListedFile) -> Path:
        """Return where a verified file waits to be installed. An interrupted run finds it again."""
        return self.root / f".incoming-{file.sha256}"

    @cached_property
    def _assets_by_hash(self) -> dict[str, Path]:
        """The assets that the mirror has already, which can be copied and need no download."""
        assets: dict[str, Path] = {}
        for tag in folder.tags_in(self.root):
            release_folder = self.root / tag
            if manifest := folder.valid_manifest(release_folder):
                assets |= {
                    entry.sha256: release_folder / entry.filename for entry in manifest.entries
                }
        return assets

    def _remove_abandoned(self, present_tags: list[str]) -> None:
        # Other subfolders are not entered: one may be another mirror's staging folder, which can
        # vanish while we list it.
        for place in (self.root, *(self.root / tag for tag in present_tags)):
            files.remove_abandoned(place)


def mirror_release(source: Source, request: str, root: Path) -> Mirrored:
    """Copy one release into the catalog folder at `root`."""
    with Mirror(root).updating() as mirror:
        return mirror.copy(source, request)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise MissingFileError(f"Another process removed {source}. Run this again.") from None
    except OSError:
        shutil.copyfile(source, target)
