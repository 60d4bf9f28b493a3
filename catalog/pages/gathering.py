"""Read from a catalog folder all that its pages show."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from catalog.base import settings
from catalog.recipes.reading import read_unchecked_recipes
from catalog.release import packs, withdrawals
from catalog.release.folder import Release, open_catalog
from catalog.schema import tags
from catalog.schema.manifest import OPEN_FORMAT, PACKED_RECIPE
from catalog.schema.site import CatalogData, ListedRecipe, ListedRelease
from catalog.schema.space import StoredSpace
from catalog.schema.versions import COMPILERS, natural_key


def gather(root: Path) -> CatalogData:
    """Verify a catalog folder, or one release folder, and read it."""
    releases = {release.manifest.tag: release for release in open_catalog(root)}
    reasons = {
        tag: withdrawals.of_release(each.folder.parent, tag).reason
        for tag, each in releases.items()
    }
    standing = [tag for tag in tags.in_order(releases, settings.tag_prefix()) if not reasons[tag]]
    latest = standing[-1] if standing else None
    by_version, variants = defaultdict(list), {}
    for entry in releases[latest].manifest.entries if latest else ():
        if entry.search_space_format == OPEN_FORMAT:
            space = releases[str(latest)].load(entry)
            by_version[space.compiler, space.compiler_version].append(space)
            variants[entry.label] = [control.name for control in space.controls]
    spaces = sorted(map(_merged, by_version.values()), key=_place)
    advisories = {each.id: each for space in spaces for each in space.advisories or ()}
    newest_first = sorted(releases, key=natural_key, reverse=True)
    return CatalogData(
        latest=latest,
        spaces=spaces,
        variants=variants,
        advisories=list(advisories.values()),
        releases=[_listed(releases[tag], reasons[tag]) for tag in newest_first],
    )


def _merged(variants: Sequence[StoredSpace]) -> StoredSpace:
    """One compiler version, with every control that any of its variants has."""
    fullest = max(variants, key=lambda space: len(space.controls))
    controls = {each.name: each for space in (fullest, *variants) for each in space.controls}
    return msgspec.structs.replace(
        fullest,
        variant="all",
        controls=tuple(controls.values()),
        excluded=tuple(each for each in fullest.excluded if each.name not in controls),
    )


def _place(space: StoredSpace) -> tuple[object, ...]:
    rank = COMPILERS.index(space.compiler) if space.compiler in COMPILERS else len(COMPILERS)
    return rank, space.compiler, natural_key(space.compiler_build)


def _listed(release: Release, reason: str | None) -> ListedRelease:
    manifest, recipes = release.manifest, []
    paths = [release.folder / e.filename for e in manifest.entries if e.compiler == PACKED_RECIPE]
    for path in paths:
        for recipe in read_unchecked_recipes(path, strict=False).values():
            measured = recipe.measurements
            recipes.append(
                ListedRecipe(
                    file=path.name,
                    **packs.facts(recipe),
                    speedup=measured.speedup if measured else None,
                    interval=measured.interval if measured else None,
                )
            )
    return ListedRelease(
        tag=manifest.tag,
        pin=release.pin,
        withdrawn=reason,
        entries=manifest.entries,
        pack=manifest.pack_name,
        recipes=recipes,
    )
