"""`verify`: check every release of a folder, an archive, a server or a repository."""

from pathlib import Path

import msgspec

from catalog.base import files, settings
from catalog.base.errors import CatalogError, VerificationError
from catalog.client import trust
from catalog.client.local_sources import ArchiveSource
from catalog.client.mirror import mirror_release
from catalog.client.source import Source
from catalog.release import folder, withdrawals
from catalog.schema.advisories import check_data_in
from catalog.schema.manifest import INDEX, signature_of
from catalog.schema.tags import spaces_then_packs
from catalog.schema.versions import natural_key


class Verified(msgspec.Struct, frozen=True):
    """A release that passed verification, as `verify --json` prints it."""

    tag: str
    pin: str
    entries: int
    signature: str
    signer: str | None
    withdrawn: str | None


def check_folder(path: Path) -> list[Verified]:
    """Verify a release folder, or every release of a catalog folder, where it lies."""
    verified = []
    errors: dict[str, CatalogError] = {}  # by text, since a wrong setting fails each release alike
    for release in folder.open_catalog(path):
        try:
            verified.append(_describe(release, _signer(release)))
        except CatalogError as error:
            errors[str(error)] = error
    if len(errors) > 1:
        raise VerificationError.listing(path, list(errors), "Mend each of them.")
    if errors:
        raise next(iter(errors.values()))
    return verified


def check_source(source: Source) -> list[Verified]:
    """Mirror each release into a scratch folder and verify it. All problems are raised at once."""
    offered = spaces_then_packs(source.tags()) if source.kind == "github" else source.tags()
    verified = []
    problems = [] if offered else ["it holds no release at its top level"]
    if isinstance(source, ArchiveSource):
        problems += [f"{INDEX} lists {tag}, which is missing" for tag in source.absent_tags()]
    for tag in sorted(offered, key=natural_key):
        with files.scratch_folder() as scratch:
            try:
                copy = mirror_release(source, tag, scratch)
                verified.append(_describe(folder.open_release(copy.path), copy.signer))
            except CatalogError as error:
                problems.append(str(error).replace("\n", "\n  "))
    if problems:
        advice = (
            "Make or copy the archive again." if source.kind == "archive" else "Tell its owner."
        )
        raise VerificationError.listing(source.location, problems, advice)
    return verified


def _signer(release: folder.Release) -> str | None:
    signature = release.folder / signature_of(release.contents_name)
    return trust.check_pin_and_signature(
        files.read_bytes(release.folder / release.contents_name),
        files.read_bytes(signature) if signature.exists() else None,
        pin=None,
        keys=settings.trusted_keys(),
        name=f"{release.manifest.tag} from {release.folder}",
    )


def _describe(release: folder.Release, signer: str | None) -> Verified:
    """What `verify` prints of a release, once its advisories have proved readable too."""
    check_data_in(release.manifest)
    tag = release.manifest.tag
    signature = "trusted"
    if signer is None:
        is_signed = signature_of(release.contents_name) in release.digests
        signature = "not checked: CIQ_TRUSTED_KEYS is not set" if is_signed else "none"
    reason = withdrawals.of_release(release.folder.absolute().parent, tag).reason
    return Verified(tag, release.pin, len(release.manifest.entries), signature, signer, reason)
