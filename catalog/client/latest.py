"""Decides which release `latest` means: the newest of its family that is not withdrawn."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from catalog.base import settings
from catalog.base.errors import NetworkError, NoEntryError, NotFoundError, warn
from catalog.client.cache import Cache
from catalog.client.source import Source
from catalog.schema import tags
from catalog.schema.manifest import MANIFEST, parse_manifest
from catalog.schema.withdrawal import Withdrawal


class Family(NamedTuple):
    """The releases among which one is the latest: the search spaces, or those of one pack."""

    pack: str | None = None

    def prefix(self, source: Source) -> str:
        return tags.PACK_PREFIX if self.pack else source.tag_prefix

    def key(self, source: Source) -> str:
        """The name under which the cache records this family's latest tag."""
        return self.prefix(source) + (self.pack or "")

    def includes(self, source: Source, tag: str) -> bool:
        if self.pack is None:
            return not tags.is_pack(tag)
        data = source.read(tag, MANIFEST)
        return data is not None and parse_manifest(data, tag).pack_name == self.pack


SEARCH_SPACES = Family()


def latest_tag(source: Source, family: Family = SEARCH_SPACES, cache: Cache | None = None) -> str:
    """Ask the source for the family's latest tag. The cache learns of any withdrawals."""
    offered = source.tags()
    if source.is_one_release and family.includes(source, offered[0]):
        return offered[0]
    stated = source.withdrawals()
    prefix = family.prefix(source)
    reasons = []
    if cache:
        cache.store_withdrawals(source.location, stated)
    for tag in reversed(tags.in_order(offered, prefix)):
        if family.includes(source, tag):
            reason = current_withdrawal(source, tag, stated, cache).reason
            if reason is None:
                return tag
            reasons.append(f"{tag}: {reason}")
    if reasons:
        raise NotFoundError(
            f"Every release in {source.location} that could be the latest is withdrawn "
            f"({reasons[0]}). Ask its maintainer for another, or pin a tag."
        )
    if family.pack:
        raise NotFoundError(
            f"{source.location} has no pack named {family.pack}. `ciq-catalog list --tags` shows "
            "its releases; set CIQ_SEARCH_SPACES_DIR, _URL or _REPO for another catalog."
        )
    # A catalog may well hold only packs. NoEntryError tells callers that they may look elsewhere
    # for search spaces and advisories. A tag with no date, such as v1.0, is of no catalog release.
    dated = [tag for tag in offered if tags.prefix_of(tag) is not None]
    has_only_packs = bool(dated) and all(map(tags.is_pack, dated))
    error_type = NoEntryError if has_only_packs else NotFoundError
    raise error_type(
        f"{source.location} has no published release tagged {prefix}YYYY.MM.DD. Pin a tag, "
        "or set CIQ_SS_TAG_PREFIX."
    )


def current_withdrawal(
    source: Source, tag: str, stated: Mapping[str, Withdrawal], cache: Cache | None
) -> Withdrawal:
    """Return the later of the withdrawal that the source states now and the cached one."""
    cached = cache.withdrawal(source.location, tag) if cache else Withdrawal()
    return max(stated.get(tag, cached), cached, key=lambda withdrawal: withdrawal.revision)


def cached_latest_tag(
    source: Source,
    family: Family,
    cache: Cache,
    refresh: bool,
    cache_manifest: Callable[[str], object],
) -> str:
    """Return the cached latest tag, or ask the source once that has expired.

    If the source cannot be reached, an expired tag is used with a warning. `cache_manifest` puts a
    tag's manifest in the cache.
    """
    cached = None if refresh else cache.latest(source.location, family.key(source))
    if cached and cache.withdrawal(source.location, cached.tag).reason:
        cached = None
    if cached and 0 <= time.time() - cached.asked_at < settings.latest_ttl_seconds():
        return cached.tag
    try:
        tag = latest_tag(source, family, cache)
    except NetworkError as error:
        if cached is None:
            raise
        warn(f"Using {cached.tag}, the latest tag when last asked. {error}")
        return cached.tag
    # The manifest is stored before the tag, since an expired tag is of no use offline without it.
    cache_manifest(tag)
    cache.store_latest(source.location, family.key(source), tag)
    return tag
