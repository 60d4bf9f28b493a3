"""From a requested tag to a trusted manifest, and from an entry to verified bytes."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from catalog.base import files, limits, settings
from catalog.base.errors import (
    CatalogError,
    MissingFileError,
    NetworkError,
    NotFoundError,
    VerificationError,
    warn,
)
from catalog.client import trust
from catalog.client.cache import Cache
from catalog.client.local_sources import FolderSource
from catalog.client.locate import configured_source
from catalog.client.source import Consumer, Source, T
from catalog.schema import tags
from catalog.schema.manifest import MANIFEST, OPEN_FORMAT, SIGNATURE, Entry, Manifest

if TYPE_CHECKING:
    from catalog.schema.space import StoredSpace

_LONG_DOWNLOAD_BYTES = 8 * limits.MIB


class Resolved:
    """One release of one source, whose manifest has been accepted."""

    def __init__(
        self, source: Source, manifest: Manifest, data: bytes, cache: Cache | None
    ) -> None:
        self.source, self.manifest, self.cache = source, manifest, cache
        self.pin = f"{manifest.tag}@sha256:{files.sha256(data)}"

    def retrieve(self, entry: Entry) -> tuple[Path, str]:
        """The verified asset, and the kind of place that it came from."""
        tag, source = self.manifest.tag, self.source
        if isinstance(source, FolderSource):
            self.fetch(entry, files.sha256_chunks)
            return source.path(tag, entry.filename), source.kind
        cache = self.cache or Cache()
        if files.has_content(cache.blob_path(entry.sha256), entry.sha256, entry.size_bytes):
            return cache.blob_path(entry.sha256), "cache"
        return self.fetch(entry, lambda chunks: cache.store(entry.sha256, chunks)), source.kind

    def fetch(self, entry: Entry, consume: Consumer[T]) -> T:
        return fetch_verified(
            self.source, self.manifest.tag, entry.filename, entry.sha256, entry.size_bytes, consume
        )

    def load(self, entry: Entry) -> "StoredSpace":
        return load_asset(self.retrieve(entry)[0], entry)


def resolve(
    request: str, source: Source | None = None, *, refresh: bool = False, cache: Cache | None = None
) -> Resolved:
    tag, pin = tags.parse_request(request)
    source = source or configured_source(tag)
    if source.kind in ("http", "github"):
        cache = cache or Cache()
    if tag == "latest":
        tag = _remembered_latest(source, cache, refresh) if cache else latest_tag(source)
    if cache and not refresh and (stored := cache.manifest(source.location, tag)):
        try:
            return Resolved(source, accept(source, tag, pin, *stored), stored[0], cache)
        except VerificationError:
            if settings.offline():  # else the source may have a signature that the cache lacks
                raise
    data = read_manifest(source, tag)
    signature = source.read(tag, SIGNATURE) if settings.trusted_keys() else None
    manifest = accept(source, tag, pin, data, signature)
    if cache:
        cache.store_manifest(source.location, tag, data, signature)
    return Resolved(source, manifest, data, cache)


def accept(
    source: Source, tag: str, pin: str | None, data: bytes, signature: bytes | None
) -> Manifest:
    # The bundle is as trustworthy as the code that would check it.
    keys = None if source.kind == "bundle" else settings.trusted_keys()
    return trust.accept_manifest(
        data, signature, tag=tag, pin=pin, keys=keys, origin=source.location
    )


def read_manifest(source: Source, tag: str) -> bytes:
    data = source.read(tag, MANIFEST)
    if data is not None:
        return data
    advice = "Check the tag"
    if source.kind == "github":
        advice += "; for a private repository, set GH_TOKEN"
    else:
        with suppress(CatalogError):
            advice = f"It has {', '.join(sorted(source.tags())[-10:])}"
    raise MissingFileError(f"There is no such tag as {tag} in {source.location}. {advice}.")


def latest_tag(source: Source) -> str:
    offered, prefix = source.tags(), settings.tag_prefix()
    if isinstance(source, FolderSource) and source.is_one_release:
        return offered[0]
    if family := tags.in_order(offered, prefix):
        return family[-1]
    raise NotFoundError(
        f"{source.location} has no published release tagged {prefix}YYYY.MM.DD. Pin a tag, or set "
        "CIQ_SS_TAG_PREFIX."
    )


def fetch_verified(
    source: Source, tag: str, name: str, sha256: str, size: int | None, consume: Consumer[T]
) -> T:
    def check(chunks: Iterable[bytes]) -> T:
        if size and size > _LONG_DOWNLOAD_BYTES:
            chunks = _with_progress(chunks, name, size)
        return consume(trust.verified(chunks, f"{name} from {source.location}", sha256, size))

    return source.fetch(tag, name, size or limits.ASSET_BYTES, check)


def load_asset(path: Path, entry: Entry) -> "StoredSpace":
    from catalog.schema.space import closed_format, decode_space

    if not entry.search_space_format.startswith(OPEN_FORMAT.rstrip("1")):
        raise closed_format(f"{entry.filename} (format {entry.search_space_format})")
    # Hashed again as it is read: the file may have changed since it was retrieved.
    chunks = files.capped(files.read_chunks(path), limits.SEARCH_SPACE_BYTES, entry.filename)
    data = b"".join(trust.verified(chunks, entry.filename, entry.sha256, entry.size_bytes))
    return decode_space(data, entry.filename)


def _remembered_latest(source: Source, cache: Cache, refresh: bool) -> str:
    prefix = settings.tag_prefix()
    known = cache.latest(source.location, prefix)
    if known and not refresh and 0 <= time.time() - known.asked_at < settings.latest_ttl_seconds():
        return known.tag
    try:
        tag = latest_tag(source)
    except NetworkError as error:
        if known is None or refresh:
            raise
        warn(f"Using {known.tag}, the latest tag when last asked. {error}")
        return known.tag
    # Remembered only once its manifest is here, so that the fallback above can work.
    resolve(tag, source, cache=cache)
    cache.store_latest(source.location, prefix, tag)
    return tag


def _with_progress(chunks: Iterable[bytes], name: str, size: int) -> Iterator[bytes]:
    from catalog.base import progress

    with progress.bar(f"Fetching {name}", size) as advance:
        for chunk in chunks:
            advance(len(chunk))
            yield chunk
