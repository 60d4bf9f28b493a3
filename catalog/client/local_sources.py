"""Releases on this machine: a folder, the bundled folder, or an archive."""

from functools import cached_property
from pathlib import Path

from catalog.base import files, limits
from catalog.base.errors import MissingFileError, VerificationError, warn
from catalog.client.source import Consumer, Source, T
from catalog.schema.manifest import CHECKSUMS, INDEX, MANIFEST, Index, parse_manifest
from catalog.schema.tags import in_order, is_safe_name, may_be_foreign
from catalog.schema.withdrawal import Withdrawal


class FolderSource(Source):
    """A catalog folder, or one release folder. Its files are used where they lie."""

    def __init__(self, root: Path, kind: str = "folder") -> None:
        self.root = root
        self.kind = kind
        self.location = str(root)
        if not root.is_dir():
            advice = "`ciq-catalog mirror` makes one, from an archive too"
            raise MissingFileError(
                f"There is no catalog folder at {root}. Check the path; {advice}."
            )
        self._is_foreign = may_be_foreign(root.name) and (root / CHECKSUMS).exists()
        self.is_one_release = (root / MANIFEST).exists() or self._is_foreign

    def tags(self) -> list[str]:
        if self._is_foreign and not (self.root / MANIFEST).exists():
            return [self.root.name]
        if self.is_one_release:
            path = self.root / MANIFEST
            return [parse_manifest(files.read_bytes(path), path).tag]
        from catalog.release.folder import tags_in, tags_without_contents

        for tag in tags_without_contents(self.root):
            warn(
                f"{self.root / tag} has lost its {MANIFEST}, so it is passed over. Restore it with "
                "`ciq-catalog mirror`."
            )
        if tags := tags_in(self.root):
            return tags
        raise MissingFileError(
            f"Neither {self.root} nor a folder in it has a {MANIFEST}. Check the path, or fill it "
            "with `ciq-catalog mirror`."
        )

    def lost_tags(self) -> list[str]:
        """The tags in the index or in folders' names that have no manifest, unless withdrawn."""
        from catalog.release.folder import contents_name, indexed_tags

        if self.is_one_release:
            return []
        folder_names = [folder.name for folder in self.root.glob("*/")]
        expected = sorted({*indexed_tags(self.root), *in_order(folder_names, self.tag_prefix)})
        lost = [tag for tag in expected if contents_name(self.root / tag) is None]
        withdrawals = self.withdrawals() if lost else {}
        return [tag for tag in lost if not withdrawals.get(tag, Withdrawal()).reason]

    def withdrawals(self) -> dict[str, Withdrawal]:
        from catalog.release.withdrawals import of_catalog, of_release

        if not self.is_one_release:
            return of_catalog(self.root)
        (tag,) = self.tags()
        return {tag: of_release(self.root.absolute().parent, tag)}

    def path(self, tag: str, name: str) -> Path:
        return self.root / name if self.is_one_release else self.root / tag / name

    def _deliver(self, tag: str, name: str, consume: Consumer[T]) -> T:
        path = self.path(tag, name)
        is_contents = name in (MANIFEST, CHECKSUMS)
        # A folder of one release has the same paths whatever the tag, so the tag is checked here.
        if not path.is_file() or (is_contents and self.is_one_release and tag not in self.tags()):
            raise MissingFileError(f"{path} is missing. Restore it with `ciq-catalog mirror`.")
        return consume(files.read_chunks(path))


class ArchiveSource(Source):
    """A zip of a catalog folder, as `mirror --archive` writes it."""

    kind = "archive"

    def __init__(self, path: Path) -> None:
        from catalog.base.zips import ZipReader

        self.location = str(path)
        self._archive = ZipReader(path, limits.ARCHIVE_BYTES)
        unsafe = sorted(name for name in self._archive.names if not _is_safe_path(name))
        if unsafe:
            problems = [f"{name!r} is not a plain name inside the archive" for name in unsafe[:20]]
            raise VerificationError.listing(path, problems, "Make it with `mirror --archive`.")

    def tags(self) -> list[str]:
        tags = set()
        for path in self._archive.names:
            tag, _, name = path.partition("/")
            is_contents = name == MANIFEST or (name == CHECKSUMS and may_be_foreign(tag))
            # A listed release that lost its manifest is offered too, so that reading it fails.
            if is_contents or tag in self._index.tags:
                tags.add(tag)
        return sorted(tags)

    def absent_tags(self) -> list[str]:
        """The tags that the index lists, but of which the archive has no file."""
        return sorted(set(self._index.tags) - set(self.tags()))

    def withdrawals(self) -> dict[str, Withdrawal]:
        return self._index.withdrawals or {}

    @cached_property
    def _index(self) -> Index:
        from catalog.release.archive import index_bytes
        from catalog.release.folder import parse_index

        if INDEX not in self._archive.names:
            return Index(tags=())
        return parse_index(index_bytes(self._archive), f"{INDEX} in {self.location}")

    def _deliver(self, tag: str, name: str, consume: Consumer[T]) -> T:
        return consume(self._archive.chunks(f"{tag}/{name}"))


def _is_safe_path(path: str) -> bool:
    return all(is_safe_name(part) for part in path.split("/"))


def bundle() -> FolderSource:
    """Return the catalog that comes with this package."""
    package = Path(__file__).parent.parent
    # A wheel has the releases inside the package, and a checkout beside it.
    inside = package / "releases"
    return FolderSource(inside if inside.is_dir() else package.parent / "releases", "bundle")
