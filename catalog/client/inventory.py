"""Finds out which files a release at a source consists of, and why it is trusted."""

from contextlib import suppress
from typing import NamedTuple

from catalog.base import files, processes
from catalog.base.errors import AccessError, MissingFileError, UntrustedError, VerificationError
from catalog.client import resolution, trust
from catalog.client.source import Source
from catalog.release import checksums
from catalog.schema import tags
from catalog.schema.manifest import CHECKSUMS, MANIFEST, Manifest, signature_of


class ListedFile(NamedTuple):
    """A file that a manifest or the checksums list. Only a manifest states a size."""

    name: str
    sha256: str
    size: int | None


class Inventory(NamedTuple):
    """A release's small files, already read and accepted, and a list of its other files."""

    contents_name: str  # the table of contents: the manifest, or the checksums of a foreign release
    documents: dict[str, bytes]  # the checksums and the manifest, with the table of contents last
    signature: bytes | None
    assets: list[ListedFile]  # all the other files, which are still to be downloaded
    signer: str | None
    grounds_for_trust: str


def take_inventory(source: Source, tag: str, pin: str | None, will_sign: bool) -> Inventory:
    """Read and accept a release's small files. One that we will sign needs no trusted signature."""
    name, data = table_of_contents(source, tag)
    with processes.thread_pool(2) as pool:
        signature, listing = pool.map(
            lambda filename: _read_optional(source, tag, filename), (signature_of(name), CHECKSUMS)
        )
    origin = f"{tag} from {source.location}"
    signer = None
    try:
        signer = trust.check_pin_and_signature(
            data, signature, pin, resolution.trusted_keys_for(source), origin
        )
    except UntrustedError:
        if not will_sign:
            raise
    if name == MANIFEST:
        manifest = trust.manifest_of_tag(data, tag, source.location)
    else:
        manifest = Manifest.of_foreign_release(tag)
        listing = data
    assets = {
        entry.filename: ListedFile(entry.filename, entry.sha256, entry.size_bytes)
        for entry in manifest.entries
    }
    documents = {}
    if listing is not None:
        manifest_sha256 = files.sha256(data) if name == MANIFEST else None
        unlisted_in_manifest, problems = checksums.review(listing, manifest, manifest_sha256)
        if problems:
            raise VerificationError.listing(origin, problems, "Tell its publisher.")
        for filename, digest in unlisted_in_manifest.items():
            assets[filename] = ListedFile(filename, digest, None)
        documents[CHECKSUMS] = listing
    documents[name] = data
    grounds = _grounds_for_trust(source, pin, signer, signature)
    return Inventory(name, documents, signature, list(assets.values()), signer, grounds)


def table_of_contents(source: Source, tag: str) -> tuple[str, bytes]:
    """Return the name and the bytes of the manifest, or of a foreign release's checksums."""
    try:
        return MANIFEST, resolution.read_manifest(source, tag)
    except (MissingFileError, AccessError):
        listing = _read_optional(source, tag, CHECKSUMS) if tags.may_be_foreign(tag) else None
        if listing is None:
            raise
        return CHECKSUMS, listing


def _read_optional(source: Source, tag: str, name: str) -> bytes | None:
    # Object stores answer 403 for a missing file, and some sites their front page.
    with suppress(AccessError):
        return source.read(tag, name)
    return None


def _grounds_for_trust(
    source: Source, pin: str | None, signer: str | None, signature: bytes | None
) -> str:
    grounds = []
    if source.kind == "bundle":
        grounds.append("this package, which bundles it")
    if pin:
        grounds.append("your pin")
    if signer:
        grounds.append(f"the signature of {signer}")
    lack = "its signature is by no trusted key" if signature else "it is not signed"
    return " and ".join(grounds) or f"the source's own hashes alone: {lack}"
