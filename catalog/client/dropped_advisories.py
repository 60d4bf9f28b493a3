"""Warn when a change to a catalog folder makes some of its advisories stop counting.

Clients read only the latest release. So importing a newer one, or withdrawing it, can take away the
advisories that a site has added.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from catalog.base import settings
from catalog.base.errors import CatalogError, warn
from catalog.client.advisories import bundled_data
from catalog.release import folder, withdrawals
from catalog.schema import tags
from catalog.schema.advisories import Advisory, AdvisoryData, data_in
from catalog.schema.manifest import Manifest


@contextmanager
def warning_of_dropped_advisories(root: Path) -> Iterator[None]:
    """Enclose a change to the catalog folder at `root`."""
    before = _latest_manifest(root)
    try:
        yield
    finally:  # a mirror that fails may have imported a release first
        after = _latest_manifest(root)
        if before and after and before.tag != after.tag:
            with suppress(CatalogError):  # `verify` and every audit report unreadable advisories
                _warn_of_dropped(before, after)


def _warn_of_dropped(before: Manifest, after: Manifest) -> None:
    kept = {advisory.id for advisory in _listed(data_in(after)) + _listed(bundled_data())}
    counted = {advisory.id for advisory in _listed(data_in(before)) if not advisory.withdrawn}
    if dropped := sorted(counted - kept):
        warn(
            f"These advisories of {before.tag} no longer count, since the latest release is now "
            f"{after.tag}: {', '.join(dropped)}. To keep them, build their catalog.toml again "
            "with `--from latest`, under a later tag."
        )


def _latest_manifest(root: Path) -> Manifest | None:
    with suppress(CatalogError):  # `mirror` and `withdraw` report a damaged withdrawal
        for tag in reversed(tags.in_order(folder.tags_in(root), settings.tag_prefix())):
            if withdrawals.of_release(root, tag).reason is None:
                return folder.valid_manifest(root / tag)
    return None


def _listed(data: AdvisoryData | None) -> list[Advisory]:
    return list(data.advisories) if data else []
