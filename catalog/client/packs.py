"""`pack:NAME`: fetch and verify a pack's files, as any release's."""

import re
from pathlib import Path
from typing import NamedTuple

from catalog.base.errors import NotFoundError
from catalog.client.latest import Family
from catalog.client.resolution import Resolved, resolve, retrieve_entries
from catalog.schema import tags
from catalog.schema.manifest import PACKED_ACF, PACKED_RECIPE


class Pack(NamedTuple):
    """The verified files of a pack, which all lie in one folder."""

    pin: str
    recipes: list[Path]
    acfs: list[Path]


def retrieve_pack(text: str, refresh: bool = False) -> Pack:
    """The pack that `pack:NAME`, `pack:NAME@TAG` or `pack:NAME@TAG@sha256:HEX` means."""
    name, *chosen = re.split("[@:]", text.removeprefix(tags.PACK_SCHEME), maxsplit=1)
    name = tags.parse_pack_name(name)
    request = re.sub("^sha256:", "latest@sha256:", chosen[0]) if chosen else "latest"

    def resolving(refresh: bool) -> Resolved:
        release = resolve(request, refresh=refresh, family=Family(name))
        if release.manifest.pack_name != name:
            held = release.manifest.pack_name or "no recipes"
            raise NotFoundError(f"{release.manifest.tag} holds {held}, not {name}. Check the tag.")
        return release

    release, found = retrieve_entries(resolving, lambda manifest: manifest.entries, refresh)
    return Pack(
        release.pin,
        recipes=[path for entry, (path, _) in found.items() if entry.compiler == PACKED_RECIPE],
        acfs=[path for entry, (path, _) in found.items() if entry.compiler == PACKED_ACF],
    )
