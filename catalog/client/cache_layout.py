"""Where the cache keeps what. docs/formats.md lists the same."""

from pathlib import Path

from catalog.base import files, settings


class CacheLayout:
    """`source` is always the location of a source, which holds no secret."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or settings.cache_folder()
        self._own = self.root / "v1"

    def blob_path(self, sha256: str) -> Path:
        return self._own / "blobs" / f"{sha256}.bin"

    def pack_path(self, manifest_sha256: str, name: str) -> Path:
        return self._own / "packs" / manifest_sha256 / name

    def tag_path(self, source: str, tag: str) -> Path:
        return self._own / "sources" / _key(source) / f"{tag}.json"

    def withdrawal_path(self, source: str, tag: str) -> Path:
        return self._own / "withdrawals" / _key(source) / f"{tag}.json"

    def latest_path(self, source: str, family: str) -> Path:
        return self._own / "latest" / f"{_key(f'{source} {family}')}.json"


def _key(text: str) -> str:
    return files.sha256(text.encode())[:32]
