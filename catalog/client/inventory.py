"""What one release at a source consists of, and on what grounds it is believed."""

from contextlib import suppress
from typing import NamedTuple

from catalog.base import files, processes
from catalog.base.errors import AccessError, MissingFileError, UntrustedError, VerificationError
from catalog.client import resolution, trust
from catalog.client.source import Source
from catalog.release import checksums
from catalog.schema import tags
from catalog.schema.manifest import CHECKSUMS, MANIFEST, Manifest, signature_of


class Wanted(NamedTuple):
    """A file of a release. Only a manifest states a size."""

    name: str
    sha256: str
    size: int | None


class Inventory(NamedTuple):
    contents_name: str  # the manifest, or the checksums of a foreign release
    documents: dict[str, bytes]  # the small files but the signature, with the contents last
    signature: bytes | None
    others: list[Wanted]
    signer: str | None
    trusted: str  # in words


def take_inventory(source: Source, tag: str, pin: str | None, will_sign: bool) -> Inventory:
    """Read and accept a release's small files. One that we will sign needs no trusted signature."""
    name, data = _table_of_contents(source, tag)
    with processes.thread_pool(2) as pool:
        signature, listing = pool.map(
            lambda each: _optional(source, tag, each), (signature_of(name), CHECKSUMS)
        )
    origin, signer = f"{tag} from {source.location}", None
    try:
        signer = trust.vouch(data, signature, pin, resolution.keys_for(source), origin)
    except UntrustedError:
        if not will_sign:
            raise
    if name == MANIFEST:
        manifest = trust.manifest_of_tag(data, tag, source.location)
    else:
        manifest, listing = Manifest.of_foreign_release(tag), data
    wanted = {e.filename: Wanted(e.filename, e.sha256, e.size_bytes) for e in manifest.entries}
    documents = {}
    if listing is not None:
        manifest_sha256 = files.sha256(data) if name == MANIFEST else None
        others, problems = checksums.review(listing, manifest, manifest_sha256)
        if problems:
            raise VerificationError.listing(origin, problems, "Tell its publisher.")
        wanted |= {other: Wanted(other, digest, None) for other, digest in others.items()}
        documents[CHECKSUMS] = listing
    grounds = _grounds(source, pin, signer, signature)
    return Inventory(
        name, {**documents, name: data}, signature, [*wanted.values()], signer, grounds
    )


def _table_of_contents(source: Source, tag: str) -> tuple[str, bytes]:
    try:
        return MANIFEST, resolution.read_manifest(source, tag)
    except (MissingFileError, AccessError):
        listing = _optional(source, tag, CHECKSUMS) if tags.may_be_foreign(tag) else None
        if listing is None:
            raise
        return CHECKSUMS, listing


def _optional(source: Source, tag: str, name: str) -> bytes | None:
    # Object stores answer 403 for a missing file, and some sites their front page.
    with suppress(AccessError):
        return source.read(tag, name)
    return None


def _grounds(source: Source, pin: str | None, signer: str | None, signature: bytes | None) -> str:
    grounds = []
    if source.kind == "bundle":
        grounds.append("this package, which bundles it")
    if pin:
        grounds.append("your pin")
    if signer:
        grounds.append(f"the signature of {signer}")
    lack = "its signature is by no trusted key" if signature else "it is not signed"
    return " and ".join(grounds) or f"the source's own hashes alone: {lack}"
