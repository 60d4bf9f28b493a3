"""Gather the advisories at hand: the bundle's, and the newest of the configured catalog.

Which tag a program pins makes no difference. Advisories lie in a release's manifest, so its hash
and signature cover them, and whatever has fetched or mirrored a manifest has them too.
"""

import os
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from catalog.advisories.copies import from_copies
from catalog.advisories.knowledge import Answer, Knowledge
from catalog.base import settings
from catalog.base.addresses import without_credentials
from catalog.base.errors import (
    CatalogError,
    NetworkError,
    NoEntryError,
    NotFoundError,
    VerificationError,
    warn,
)
from catalog.client import resolution
from catalog.client.cache import Cache
from catalog.client.local_sources import FolderSource, bundle
from catalog.client.locate import configured_source, named_source
from catalog.client.resolution import Resolved
from catalog.client.source import Source
from catalog.schema import tags
from catalog.schema.advisories import Advisory, AdvisoryData, data_in
from catalog.schema.manifest import MANIFEST, OPEN_FORMAT


def advisories_for(compiler: str, version: str | float, arch: str | None = None) -> Answer:
    """The known faults of a compiler, from the newest data at hand. It opens no socket.

    Args:
        compiler: `ptxas`, `nvcc`, `nvrtc` or `tileiras`.
        version: A build (`"12.8.93"`), a release (`"12.8.1"` or `"12.8 Update 1"`), or a minor
            version.
        arch: Such as `"sm_90"`, `"9.0"` or `"H100"`. By default, any GPU.

    Returns:
        A list of matches, each with an `id`, a `kind`, a `certainty` and the whole `advisory`. The
        list itself has a `verdict`, the `date` of the data and a `better_build`. It can be empty
        because the data does not know the version; `is_covered` is then false.

    Example:
        >>> answer = advisories_for("ptxas", "12.8.1", arch="H100")
        >>> answer.verdict, [match.id for match in answer if match.certainty == "affected"]
    """
    return knowledge_at_hand().about(compiler, version, arch)


class UnreadCatalog(NamedTuple):
    """A catalog whose newest advisories may be missing from every answer."""

    location: str
    reason: str
    is_cached: bool = False  # whether a release of it was read from the cache instead


def knowledge_at_hand(
    source: str | os.PathLike[str] | None = None, may_ask: bool = False, refresh: bool = False
) -> Knowledge:
    """The advisories of the bundle, of the configured catalog, and of `source` if there is one.

    A server is asked only with `may_ask`. A catalog that cannot be read draws a warning, since its
    advisories are then missing from every answer.
    """
    reader = _AdvisoryReader(source, may_ask, refresh)
    for catalog in reader.unread:
        warn(catalog.reason)
    return reader.knowledge


def knowledge_for_gate(gate: Collection[str]) -> Knowledge:
    """The advisories for a comparison.

    If `gate` names them, a server is asked anew, and it is an error if the newest release of a
    catalog cannot be read.
    """
    is_gated = "advisories" in gate
    reader = _AdvisoryReader(None, may_ask=True, refresh=is_gated)
    for catalog in reader.unread:
        if is_gated:
            raise NotFoundError(f"`--fail-on advisories` cannot be checked. {catalog.reason}")
        warn(catalog.reason)
    return reader.knowledge


def newest_knowledge() -> tuple[Knowledge, list[UnreadCatalog]]:
    """Fetch the configured catalog's newest advisories, and list the catalogs that were not read.

    Under CIQ_SITE_ONLY, it is an error if not even a cached release of that catalog can be read.
    """
    reader = _AdvisoryReader(None, may_ask=True, refresh=True)
    for catalog in reader.unread:
        if settings.site_only() and not catalog.is_cached:
            raise NotFoundError(
                "Under CIQ_SITE_ONLY, there is no answer without the site's catalog. "
                f"{catalog.reason}"
            )
    return reader.knowledge, reader.unread


@cache
def bundled_data() -> AdvisoryData | None:
    """Return the advisory data that comes with this package."""
    return data_in(resolution.resolve("latest", bundle()).manifest)


class _AdvisoryReader:
    """Reads each catalog into `knowledge`, and lists in `unread` those where that failed."""

    def __init__(self, named: str | os.PathLike[str] | None, may_ask: bool, refresh: bool) -> None:
        self.unread: list[UnreadCatalog] = []
        self._may_ask = may_ask
        self._refresh = refresh
        data = [bundled_data()]
        copies: list[Advisory] = []
        for catalog in self._catalogs(named):
            try:
                release = self._newest_release(catalog)
                if release is None:
                    continue
                if published := data_in(release.manifest):
                    data.append(published)
                else:  # an old release has its advisories only inside its search spaces
                    copies += _advisories_in_spaces(release)
            except NoEntryError:
                continue  # this catalog has only recipe packs, which carry no advisories
            except CatalogError as error:
                self._leave_out(catalog.location, error)
        self.knowledge = Knowledge(filter(None, data), copies)

    def _catalogs(self, named: str | os.PathLike[str] | None) -> list[Source]:
        """List the catalogs to read besides the bundle: the named one, and the configured one."""
        catalogs = [] if named is None else [named_source(named)]
        try:
            catalogs.append(configured_source())
        except CatalogError as error:
            self._leave_out("the configured catalog", error)
        return [catalog for catalog in catalogs if catalog.kind != "bundle"]

    def _newest_release(self, catalog: Source) -> Resolved | None:
        """Open a catalog's newest release. For a server, the cache's releases count too."""
        if isinstance(catalog, FolderSource):
            return self._newest_in_folder(catalog)
        if not catalog.is_remote:
            return resolution.resolve("latest", catalog)
        if not self._may_ask:
            return _newest_in_cache(catalog)
        if settings.offline():
            if cached := _newest_in_cache(catalog):
                return cached
            raise NetworkError(
                "CIQ_OFFLINE is set, and the cache has none of its releases. Run this once online."
            )
        try:
            latest = resolution.resolve("latest", catalog, refresh=self._refresh)
        except NoEntryError:
            raise
        except CatalogError as error:
            cached = _newest_in_cache(catalog)
            if cached is None:
                raise
            self._note_outdated(
                catalog, f"{catalog.location} was not reached. {error}", is_cached=True
            )
            return cached
        # A pinned fetch may have cached a later release. A cache that cannot be written may instead
        # lack the latest, or the news of a withdrawal.
        try:
            cached = _newest_in_cache(catalog)
        except VerificationError:  # a cached release that is not trusted today does not count
            return latest
        if cached is None or not _is_later(cached.manifest.tag, latest):
            return latest
        return latest if cached.reason_for_withdrawal(ask_source=True) else cached

    def _newest_in_folder(self, catalog: FolderSource) -> Resolved:
        try:
            release = resolution.resolve("latest", catalog)
        except NoEntryError:  # only packs are left, which is fine unless releases were lost
            for tag in catalog.lost_tags():
                if not tags.is_pack(tag):
                    raise NotFoundError(_lost_manifest(catalog, tag)) from None
            raise
        for tag in catalog.lost_tags():
            if _is_later(tag, release):
                self._note_outdated(catalog, _lost_manifest(catalog, tag))
        return release

    def _note_outdated(self, catalog: Source, cause: str, is_cached: bool = False) -> None:
        reason = without_credentials(f"Newer advisories may be missing: {cause}")
        self.unread.append(UnreadCatalog(catalog.location, reason, is_cached))

    def _leave_out(self, location: str, error: CatalogError) -> None:
        reason = f"The advisories of {location} are left out. {error}"
        self.unread.append(UnreadCatalog(location, without_credentials(reason)))


def _lost_manifest(catalog: FolderSource, tag: str) -> str:
    return f"{catalog.path(tag, MANIFEST)} is missing. Restore it with `ciq-catalog mirror`."


def _is_later(tag: str, release: Resolved) -> bool:
    """Whether a tag is of the same family as a release, and comes after it."""
    own_tag = release.manifest.tag
    return tags.in_order([tag, own_tag], release.source.tag_prefix)[-1] != own_tag


def _newest_in_cache(catalog: Source) -> Resolved | None:
    local_cache = Cache()
    for tag in reversed(tags.in_order(local_cache.tags(catalog.location), catalog.tag_prefix)):
        is_withdrawn = local_cache.withdrawal(catalog.location, tag).reason
        if not is_withdrawn and (release := resolution.open_cached(catalog, local_cache, tag)):
            return release
    return None


def _advisories_in_spaces(release: Resolved) -> list[Advisory]:
    """The advisories inside those of a release's search spaces that are on this machine."""
    versions = {}  # one entry for each, since its variants all have the same advisories
    for entry in release.manifest.entries:
        is_here = not release.source.is_remote or release.has_cached(entry)
        if entry.search_space_format == OPEN_FORMAT and is_here:
            versions[entry.compiler, entry.compiler_version] = entry
    return from_copies(map(release.load, versions.values()))
