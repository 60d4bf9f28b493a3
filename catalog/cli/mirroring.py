"""mirror, verify, sign and cache."""

import os
import shlex
from pathlib import Path

import click

from catalog.base import files, progress, settings
from catalog.cli import common
from catalog.client import resolution
from catalog.client.cache import Cache, Usage
from catalog.client.local_sources import ArchiveSource, FolderSource
from catalog.client.locate import configured_source, named_source
from catalog.client.mirror import Mirrored, check_archive, chosen_tags, mirror_release
from catalog.release import folder, signing
from catalog.release.archive import write_archive
from catalog.schema.manifest import SIGNATURE
from catalog.schema.tags import parse_request


@click.command("mirror")
@click.argument("root", type=common.PATH, required=False)
@click.option(
    "--from",
    "origin",
    metavar="SOURCE",
    help="A repository, URL, folder or archive.  [default: the configured source]",
)
@click.option(
    "--tag",
    "requests",
    multiple=True,
    help="A release to copy; may be repeated.  [default: latest]",
)
@click.option("--all", "everything", is_flag=True, help="Copy every release.")
@click.option("--archive", type=common.PATH, help="Also pack those releases into this zip file.")
@common.json_option
def mirror_command(
    root: Path | None,
    origin: str | None,
    requests: tuple[str, ...],
    everything: bool,
    archive: Path | None,
    as_json: bool,
) -> None:
    """Copy releases into a catalog folder, or into one file.

    \b
    Examples:
      ciq-catalog mirror /srv/catalog --from owner/name --all
      ciq-catalog mirror --archive catalog.zip
    """
    if root is None and archive is None:
        raise click.UsageError("Give ROOT, or --archive FILE.")
    if requests and everything:
        raise click.UsageError("Give --tag or --all, not both.")
    done, locations = [], dict[str, None]()
    with files.scratch_folder() as scratch:
        named = named_source(origin) if origin else None
        for request in requests or chosen_tags(named or configured_source(), everything):
            source = named or configured_source(parse_request(request)[0])
            progress.say(f"Mirroring {request} from {source.location} ({source.kind})")
            locations[source.location] = None
            done.append(mirror_release(source, request, (root or scratch).absolute()))
        if archive:
            write_archive(
                archive, [folder.open_release(path) for path in dict.fromkeys(m.path for m in done)]
            )
    if as_json:
        common.print_json(
            {"source": ", ".join(locations), "root": root, "archive": archive, "releases": done}
        )
        return
    for mirrored in done:
        click.echo(
            f"{mirrored.tag}@sha256:{mirrored.manifest_sha256}: {mirrored.files} files, "
            f"{mirrored.downloaded} copied"
        )
    if archive:
        click.echo(
            f"Wrote {archive}. Take it in with: "
            f"ciq-catalog mirror ROOT --from {shlex.quote(archive.name)}"
        )
    if root:
        _print_exports(root.absolute(), done[-1])


@click.command("verify")
@click.argument("path", type=common.PATH)
@common.json_option
def verify_command(path: Path, as_json: bool) -> None:
    """Check a release, a catalog folder or an archive.

    Reports every problem at once. With CIQ_TRUSTED_KEYS set, signatures are checked too.

    \b
    Example:
      ciq-catalog verify releases
    """
    releases = check_archive(ArchiveSource(path)) if path.is_file() else folder.open_catalog(path)
    rows = []
    for release in releases:
        signed = (
            "none"
            if SIGNATURE not in release.digests
            else "not checked: CIQ_TRUSTED_KEYS is not set"
        )
        if settings.trusted_keys():
            signed = "trusted"
            if path.is_dir():
                resolution.resolve(release.manifest.tag, FolderSource(release.folder))
        pin = f"{release.manifest.tag}@sha256:{release.manifest_sha256}"
        rows.append(
            {
                "tag": release.manifest.tag,
                "pin": pin,
                "entries": len(release.manifest.entries),
                "signature": signed,
            }
        )
    if as_json:
        common.print_json({"releases": rows})
        return
    for row in rows:
        click.echo(f"ok {row['pin']} ({row['entries']} entries; signature: {row['signature']})")


@click.command("sign")
@click.argument("release_dir", type=common.PATH)
@click.option(
    "--key",
    type=common.PATH,
    required=True,
    help="An OpenSSH private key, or the public half of one in an agent.",
)
@common.json_option
def sign_command(release_dir: Path, key: Path, as_json: bool) -> None:
    """Verify a release, and sign its manifest with OpenSSH.

    \b
    Example:
      ciq-catalog sign /srv/catalog/search-spaces-2026.12.25-open --key ~/.ssh/id_ed25519
    """
    path = signing.sign(folder.open_release(release_dir), key)
    if as_json:
        common.print_json({"signature": path})
    else:
        click.echo(path)


@click.group("cache")
def cache_command() -> None:
    """Look after the cache.

    \b
    Example:
      ciq-catalog cache info
    """


@cache_command.command()
@common.json_option
def info(as_json: bool) -> None:
    """Show where the cache is, and its size.

    \b
    Example:
      ciq-catalog cache info --json
    """
    _print_usage("There are", Cache().usage(), as_json)


@cache_command.command()
@click.option(
    "--days",
    type=click.FloatRange(0),
    default=90,
    show_default=True,
    help="Remove what was stored longer ago.",
)
@common.json_option
def prune(days: float, as_json: bool) -> None:
    """Remove old and damaged files, and abandoned downloads.

    \b
    Example:
      ciq-catalog cache prune --days 30
    """
    _print_usage("Removed", Cache().prune(days), as_json)


@cache_command.command()
@common.json_option
def clear(as_json: bool) -> None:
    """Remove every file that we stored, and no other.

    \b
    Example:
      ciq-catalog cache clear
    """
    _print_usage("Removed", Cache().clear(), as_json)


def _print_usage(verb: str, usage: Usage, as_json: bool) -> None:
    if as_json:
        common.print_json(usage)
    else:
        click.echo(f"{verb} {usage.files:,} files of {usage.bytes:,} bytes in {usage.folder}")


def _print_exports(root: Path, last: Mirrored) -> None:
    def line(path: Path) -> str:
        if os.name == "nt":
            return f"$env:CIQ_SEARCH_SPACES_DIR = '{str(path).replace(chr(39), chr(39) * 2)}'"
        return f"export CIQ_SEARCH_SPACES_DIR={shlex.quote(str(path))}"

    click.echo(f"\nTo use this mirror:\n  {line(root)}")
    click.echo(f"For CompileIQ, which reads one release folder (so do we):\n  {line(last.path)}")
