"""The cache: files named by their content, and small records of what each source called them.

    v1/blobs/SHA256.bin               assets, manifests and signatures
    v1/sources/SOURCE/TAG.json        which manifest and signature a tag had there
    v1/latest/SOURCE.json             the last answer for `latest`
    v1/probes/COMPILER.json           the builders' probe results

Nothing is believed without its hash, so damage of any kind is only a miss.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from catalog.base import files, settings
from catalog.base.errors import CatalogError, StorageError
from catalog.schema.tags import is_safe_name

T = TypeVar("T")

_OUR_FILES = re.compile(
    r"blobs/[0-9a-f]{64}\.bin|(sources/[0-9a-f]{32}/[\w.-]+|latest/[0-9a-f]{32}|probes/[0-9a-f]{64})\.json"
    rf"|(blobs|latest|probes|sources/[0-9a-f]{{32}})/{re.escape(files.PARTIAL_PREFIX)}[0-9a-f]{{16}}"
)


class TagRecord(msgspec.Struct, frozen=True):
    manifest_sha256: str
    signature_sha256: str | None


class LatestRecord(msgspec.Struct, frozen=True):
    tag: str
    asked_at: float


class Usage(msgspec.Struct, frozen=True):
    folder: Path
    files: int
    bytes: int


class Cache:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root or settings.cache_folder()
        self._own = self.root / "v1"

    def blob_path(self, sha256: str) -> Path:
        return self._own / "blobs" / f"{sha256}.bin"

    def store(self, sha256: str, verified_chunks: Iterable[bytes]) -> Path:
        self._write(self.blob_path(sha256), verified_chunks)
        return self.blob_path(sha256)

    def manifest(self, source: str, tag: str) -> tuple[bytes, bytes | None] | None:
        """A manifest and its signature, if they are whole."""
        record = self._read(self._tag_path(source, tag), TagRecord)
        data = record and self._small_blob(record.manifest_sha256)
        if record is None or not data:
            return None
        return data, self._small_blob(record.signature_sha256) if record.signature_sha256 else None

    def store_manifest(self, source: str, tag: str, data: bytes, signature: bytes | None) -> None:
        for content in filter(None, (data, signature)):
            self.store(files.sha256(content), [content])
        record = TagRecord(files.sha256(data), files.sha256(signature) if signature else None)
        self._write(self._tag_path(source, tag), [msgspec.json.encode(record)])

    def latest(self, source: str, prefix: str) -> LatestRecord | None:
        record = self._read(self._latest_path(source, prefix), LatestRecord)
        return record if record and is_safe_name(record.tag) else None

    def store_latest(self, source: str, prefix: str, tag: str) -> None:
        with suppress(StorageError):  # a read-only cache still serves what it has
            record = msgspec.json.encode(LatestRecord(tag, time.time()))
            self._write(self._latest_path(source, prefix), [record])

    def usage(self) -> Usage:
        return self._measure(list(self._files()))

    def clear(self) -> Usage:
        return self._delete(list(self._files()))

    def prune(self, days: float) -> Usage:
        """Remove damaged files, abandoned downloads, and what was stored over `days` ago."""
        return self._delete([path for path in self._files() if _is_stale(path, days * 86_400)])

    def _files(self) -> Iterator[Path]:
        for path in self._own.rglob("*"):
            if _OUR_FILES.fullmatch(path.relative_to(self._own).as_posix()) and path.is_file():
                yield path

    def _measure(self, paths: list[Path]) -> Usage:
        size = 0
        for path in paths:
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return Usage(self.root, len(paths), size)

    def _delete(self, paths: list[Path]) -> Usage:
        usage = self._measure(paths)
        for path in paths:
            with files.writing(path):
                path.unlink(missing_ok=True)
        return usage

    def _tag_path(self, source: str, tag: str) -> Path:
        return self._own / "sources" / _key(source) / f"{tag}.json"

    def _latest_path(self, source: str, prefix: str) -> Path:
        return self._own / "latest" / f"{_key(f'{source} {prefix}')}.json"

    def _small_blob(self, sha256: str) -> bytes | None:
        with suppress(CatalogError, ValueError):
            data = files.read_bytes(self.blob_path(sha256))
            return data if files.sha256(data) == sha256 else None
        return None

    def _read(self, path: Path, kind: type[T]) -> T | None:
        with suppress(CatalogError, msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(files.read_bytes(path), type=kind)
        return None

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        if path.is_dir():
            files.remove(path)
        try:
            files.write_chunks(path, chunks)
        except StorageError as error:
            # Windows cannot replace a file that another process has just stored and is reading.
            if not files.has_content(path, path.stem):
                raise StorageError(f"{error} CIQ_CACHE_DIR moves the cache.") from None


def _key(text: str) -> str:
    return files.sha256(text.encode())[:32]


def _is_stale(path: Path, seconds: float) -> bool:
    if path.name.startswith(files.PARTIAL_PREFIX):
        return files.is_abandoned(path)
    with suppress(FileNotFoundError):
        if time.time() - path.stat().st_mtime > seconds:
            return True
    return path.suffix == ".bin" and not files.has_content(path, path.stem)
