"""Signatures over a manifest. OpenSSH makes and checks them."""

import re
import shutil
from pathlib import Path

from catalog.base import files, processes
from catalog.base.errors import InputError, MissingFileError, VerificationError
from catalog.release.folder import Release
from catalog.schema.documents import decode_text
from catalog.schema.manifest import MANIFEST, SIGNATURE

NAMESPACE = "ciq-catalog"


def sign(release: Release, key: Path) -> Path:
    if not key.is_file():
        raise MissingFileError(
            f"There is no key at {key}. `ssh-keygen -t ed25519 -f KEY` makes one."
        )
    with files.scratch_folder() as folder:
        shutil.copyfile(release.folder / MANIFEST, folder / MANIFEST)
        # Attached, so that ssh-keygen can ask for a passphrase or a touch.
        command = [_keygen(), "-q", "-Y", "sign", "-f", str(key), "-n", NAMESPACE]
        if not processes.run([*command, folder / MANIFEST], attached=True, timeout=None).ok:
            raise InputError(f"ssh-keygen could not sign with {key}. Give an OpenSSH private key.")
        files.write_bytes(release.folder / SIGNATURE, (folder / SIGNATURE).read_bytes())
    return release.folder / SIGNATURE


def signer(manifest: bytes, signature: bytes | None, allowed_signers: Path, name: object) -> str:
    """Who, among the allowed signers, vouches for these bytes."""
    if not allowed_signers.is_file():
        raise MissingFileError(
            f"CIQ_TRUSTED_KEYS names {allowed_signers}, which does not exist. Correct it."
        )
    if signature is None:
        raise VerificationError(
            f"{name} is not signed, and CIQ_TRUSTED_KEYS requires it. Have it signed with "
            "`ciq-catalog sign`."
        )
    with files.scratch_folder() as folder:
        # No hash covers these two, so we can undo what an editor on Windows did to them.
        for file, data in (("keys", files.read_bytes(allowed_signers)), ("sig", signature)):
            (folder / file).write_bytes(decode_text(data).replace("\r\n", "\n").encode())
        inputs = ["-f", str(folder / "keys"), "-s", str(folder / "sig")]
        found = processes.run([_keygen(), "-Y", "find-principals", *inputs])
        complaints = found.output
        for principal in found.stdout.splitlines() if found.ok else []:
            command = [_keygen(), "-Y", "verify", *inputs, "-I", principal, "-n", NAMESPACE]
            verified = processes.run(command, stdin=manifest)
            if verified.ok:
                return principal
            complaints += verified.output
    raise _refusal(complaints, found.ok, allowed_signers, name)


def _refusal(
    complaints: str, is_listed: bool, allowed_signers: Path, name: object
) -> VerificationError:
    """Why ssh-keygen refused a signature, from what it printed."""
    if "not permitted for use in signature namespace" in complaints:
        return VerificationError(
            f"{name} is signed by a key that {allowed_signers} allows only for other namespaces. "
            f"Add {NAMESPACE} to that line's `namespaces=`."
        )
    if dated := re.search(r"key (has expired|is not yet valid)", complaints):
        return VerificationError(
            f"{name} is signed by a key that {dated[1]}, by its line in {allowed_signers}. Have it "
            "signed with a current key, or change that date."
        )
    if "namespace does not match" in complaints:
        return VerificationError(
            f"The signature of {name} was made for another namespace than {NAMESPACE}. Sign it "
            "with `ciq-catalog sign`."
        )
    if is_listed:
        return VerificationError(
            f"The signature of {name} does not match its manifest, which has changed since, if "
            "only in its line ends or a byte-order mark. Restore the release, or sign it again."
        )
    return VerificationError(
        f"The signature of {name} is not by a key in {allowed_signers}. Each line there is "
        "`NAME KEY-TYPE KEY`; add the signer's key only if you trust it."
    )


def _keygen() -> str:
    path = shutil.which("ssh-keygen")
    if path is None:
        raise MissingFileError("Signatures need ssh-keygen. Install OpenSSH 8.2 or later.")
    return path
