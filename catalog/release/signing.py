"""Signatures over a manifest. OpenSSH makes and checks them."""

import re
import shutil
from pathlib import Path

from catalog.base import files, processes, settings
from catalog.base.errors import (
    CatalogError,
    InputError,
    MissingFileError,
    UntrustedError,
    VerificationError,
    warn,
)
from catalog.schema.documents import decode_text
from catalog.schema.manifest import signature_of

NAMESPACE = "ciq-catalog"


def require_key(key: Path) -> None:
    if not key.is_file():
        raise MissingFileError(
            f"There is no key at {key}. `ssh-keygen -t ed25519 -f KEY` makes one."
        )


def sign(contents: Path, key: Path) -> Path:
    """Sign a release's table of contents, unless this key has already, and return the signature."""
    require_key(key)
    signature = contents.with_name(signature_of(contents.name))
    if _is_signed_by(key, contents, signature):
        return signature
    with files.scratch_folder() as folder:
        shutil.copyfile(contents, folder / contents.name)
        # It gets our terminal, so that it can ask for a passphrase or a touch of a hardware key.
        command = [_keygen(), "-q", "-Y", "sign", "-f", str(key), "-n", NAMESPACE]
        if not processes.run([*command, folder / contents.name], attached=True, timeout=None).ok:
            raise InputError(f"ssh-keygen could not sign with {key}. Give an OpenSSH private key.")
        if signature.exists():
            _warn_of_replacing(contents, old=signature, new=folder / signature.name)
        with files.as_open_as(contents.parent):
            files.write_bytes(signature, (folder / signature.name).read_bytes())
    return signature


def _warn_of_replacing(contents: Path, old: Path, new: Path) -> None:
    """Warn if a new signature hides a change to a release, or takes a trusted one's place."""
    if not _check_with_its_own_key(contents, old).ok:
        warn(
            f"{old} did not match {contents.name}: one of them was changed after signing. It is "
            "signed as it is now. Unless you made that change, restore the release from its source."
        )
    elif _is_trusted(contents, old) and not _is_trusted(contents, new):
        warn(
            f"{old} was by a key in CIQ_TRUSTED_KEYS, and the new signature is not, so clients "
            "will refuse the release. Add the new key there, or sign again with a trusted one."
        )


def _is_trusted(contents: Path, signature: Path) -> bool:
    keys = settings.trusted_keys()
    if keys is None:
        return False
    try:
        signer(files.read_bytes(contents), files.read_bytes(signature), keys, contents)
    except CatalogError:
        return False
    return True


def _check_with_its_own_key(contents: Path, signature: Path) -> processes.Finished:
    """Have ssh-keygen check that a signature is of these contents, whoever made it."""
    command = [_keygen(), "-Y", "check-novalidate", "-n", NAMESPACE, "-s", str(signature)]
    return processes.run(command, stdin=files.read_bytes(contents))


def _is_signed_by(key: Path, contents: Path, signature: Path) -> bool:
    if not signature.exists():
        return False
    fingerprint = re.search(r"SHA256:\S+", processes.run([_keygen(), "-l", "-f", key]).stdout)
    checked = _check_with_its_own_key(contents, signature)
    return checked.ok and fingerprint is not None and fingerprint[0] in checked.output


def signer(manifest: bytes, signature: bytes | None, allowed_signers: Path, name: object) -> str:
    """Return which of the allowed signers signed these bytes, or raise why none did."""
    if not allowed_signers.is_file():
        setting = settings.with_origin("CIQ_TRUSTED_KEYS")
        raise MissingFileError(
            f"{setting} names {allowed_signers}, which does not exist. Correct it."
        )
    if signature is None:
        raise UntrustedError(
            f"{name} is not signed, and CIQ_TRUSTED_KEYS requires it. Sign your own mirror of it "
            "with `ciq-catalog sign`. On GitHub, its publisher must sign it under a new tag."
        )
    with files.scratch_folder() as folder:
        # The keys and the signature are not themselves signed, so the encoding and line ends that
        # an editor on Windows gave them can safely be undone.
        for file, data in (("keys", files.read_bytes(allowed_signers)), ("sig", signature)):
            (folder / file).write_bytes(decode_text(data).replace("\r\n", "\n").encode())
        inputs = ["-f", str(folder / "keys"), "-s", str(folder / "sig")]
        lookup = processes.run([_keygen(), "-Y", "find-principals", *inputs])
        complaints = lookup.output
        principals = lookup.stdout.splitlines() if lookup.ok else []
        for principal in principals:
            command = [_keygen(), "-Y", "verify", *inputs, "-I", principal, "-n", NAMESPACE]
            verified = processes.run(command, stdin=manifest)
            if verified.ok:
                return principal
            complaints += verified.output
    raise _refusal(complaints, lookup.ok, allowed_signers, name)


def _refusal(
    complaints: str, is_listed: bool, allowed_signers: Path, name: object
) -> VerificationError:
    """Why ssh-keygen refused a signature, from what it printed."""
    if "not permitted for use in signature namespace" in complaints:
        return VerificationError(
            f"{name} is signed by a key that {allowed_signers} allows only for other namespaces. "
            f"Add {NAMESPACE} to that line's `namespaces=`."
        )
    if validity := re.search(r"key (has expired|is not yet valid)", complaints):
        return VerificationError(
            f"{name} is signed by a key that {validity[1]}, by its line in {allowed_signers}. "
            "Have it signed with a current key, or change that date."
        )
    if "namespace does not match" in complaints:
        return VerificationError(
            f"The signature of {name} was made for another namespace than {NAMESPACE}. Sign it "
            "with `ciq-catalog sign`."
        )
    if is_listed:
        return VerificationError(
            f"The signature of {name} does not match its manifest, which has changed since, if "
            "only in its line ends or a byte-order mark. Restore the release. Sign it again "
            "only if you made the change."
        )
    return UntrustedError(
        f"The signature of {name} is not by a key in {allowed_signers}. Each line there is "
        "`NAME KEY-TYPE KEY`; add the signer's key only if you trust it."
    )


def _keygen() -> str:
    path = shutil.which("ssh-keygen")
    if path is None:
        raise MissingFileError("Signatures need ssh-keygen. Install OpenSSH 8.2 or later.")
    return path
