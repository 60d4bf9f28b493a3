"""The commands `mirror`, `verify`, `sign` and `cache`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from catalog.base import files, progress, settings
from catalog.base.errors import InputError
from catalog.cli import common
from catalog.client.cache import Cache, Usage
from catalog.client.dropped_advisories import warning_of_dropped_advisories
from catalog.client.locate import configured_source, named_source
from catalog.client.mirror import Mirror, Mirrored
from catalog.client.verification import check_folder, check_source
from catalog.release import folder, signing, withdrawals
from catalog.release.archive import require_replaceable, write_archive
from catalog.schema.tags import is_pack, parse_request


class _Target(click.Path):
    """A path to write to. An address is refused, since it would become a folder called `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        is_for_scp = re.match(r"[\w.@-]{2,}:/", str(value)) and not Path(value).exists()
        if is_for_scp or common.is_address(value):
            self.fail(
                "mirror writes to this machine, not to an address. Mirror into a folder, and then "
                "upload its releases first and its index.json last; docs/mirrors.md shows how."
            )
        return files.expand_user(value)


@click.command("mirror")
@click.argument("root", type=_Target(), required=False)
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
@click.option("--all", "everything", is_flag=True, help="Copy every release, packs included.")
@click.option("--sign", "key", type=common.PATH, help="Sign each with this key before it shows.")
@click.option(
    "--require-signature",
    is_flag=True,
    help="With --sign: the source must be signed by a key in CIQ_TRUSTED_KEYS too.",
)
@click.option(
    "--keep",
    type=click.IntRange(1),
    help="Then keep only this many catalog releases, and of each pack.",
)
@click.option("--archive", type=_Target(), help="Also pack those releases into this zip file.")
@common.json_option
def mirror_command(
    root: Path | None,
    origin: str | None,
    requests: tuple[str, ...],
    everything: bool,
    key: Path | None,
    require_signature: bool,
    keep: int | None,
    archive: Path | None,
    as_json: bool,
) -> None:
    """Copy releases into a catalog folder, or into one file.

    \b
    Examples:
      ciq-catalog mirror /srv/catalog --from owner/name --all
      ciq-catalog mirror --archive catalog.zip
      ciq-catalog mirror /srv/catalog --from catalog.zip --sign site-key --keep 3
    """
    if root is None and archive is None:
        raise click.UsageError("Give ROOT, or --archive FILE.")
    if requests and everything:
        raise click.UsageError("Give --tag or --all, not both.")
    if require_signature and settings.trusted_keys() is None:
        raise InputError(
            "--require-signature needs CIQ_TRUSTED_KEYS, to know whose counts. Set it."
        )
    if archive:
        require_replaceable(archive)
    copies = []
    locations = []
    source = named_source(origin) if origin else configured_source()
    with (
        files.scratch_folder() as scratch,
        warning_of_dropped_advisories(root or scratch),
        Mirror((root or scratch).absolute(), key, require_signature).updating() as mirror,
    ):
        for request in requests or mirror.chosen_tags(source, everything, keep):
            if requests and not origin:  # with nothing configured, it depends on the tag
                source = configured_source(parse_request(request)[0])
            progress.say(f"Mirroring {request} from {source.location} ({source.kind})")
            if source.location not in locations:
                locations.append(source.location)
            copies.append(mirror.copy(source, request))
        if archive:
            paths = dict.fromkeys(copy.path for copy in copies)
            releases = [folder.open_release(path) for path in paths]
            write_archive(archive, releases, withdrawals.of_catalog(mirror.root))
        pruned = mirror.prune(keep, spared={copy.tag for copy in copies}) if keep else []
        if everything:
            mirror.warn_of_orphans(source)
    if as_json:
        places = {"source": ", ".join(locations), "root": root, "archive": archive}
        common.print_json({**places, "releases": copies, "pruned": pruned})
        return
    for copy in copies:
        _print_copy(copy, key)
    for tag in pruned:
        click.echo(f"Removed {tag}")
    if archive:
        click.echo(
            f"Wrote {archive}. Take it in with: "
            f"ciq-catalog mirror ROOT --from {shlex.quote(archive.name)}"
        )
    if root:
        _print_exports(root.absolute(), copies)


@click.command("verify")
@click.argument("place", metavar="PATH_OR_URL")
@common.json_option
def verify_command(place: str, as_json: bool) -> None:
    """Check a release, a catalog folder, an archive, or the catalog at a URL.

    Reports every problem at once. With CIQ_TRUSTED_KEYS set, signatures are checked too.

    \b
    Examples:
      ciq-catalog verify releases
      ciq-catalog verify https://intranet.example/catalog
    """
    path = files.expand_user(place)
    is_remote = re.match(r"(?i)https?://", place.strip())
    if is_remote or path.is_file():
        releases = check_source(named_source(place))
    else:
        releases = check_folder(path)
    if as_json:
        common.print_json({"releases": releases})
        return
    for release in releases:
        signer = f", by {release.signer}" if release.signer else ""
        withdrawn = f" withdrawn: {release.withdrawn}" if release.withdrawn else ""
        facts = f"{release.entries} entries; signature: {release.signature}{signer}"
        common.print_text(f"ok {release.pin} ({facts}){withdrawn}")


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
    """Verify a release, or each of a catalog folder, and sign it with OpenSSH.

    \b
    Example:
      ciq-catalog sign /srv/catalog/search-spaces-2026.12.25-open --key ~/.ssh/id_ed25519
    """
    releases = folder.open_catalog(release_dir, check_index=False)
    paths = [signing.sign(release.folder / release.contents_name, key) for release in releases]
    if as_json:
        common.print_json({"signature": paths[-1], "signatures": paths})
    else:
        click.echo("\n".join(map(str, paths)))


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


def _print_copy(copy: Mirrored, key: Path | None) -> None:
    counts = f"{copy.files} files, {copy.downloaded} copied"
    common.print_text(f"{copy.tag}@sha256:{copy.manifest_sha256}: {counts}")
    signed = f" Signed with {key}." if key else ""
    common.print_text(f"  Trusted {copy.trusted}.{signed}")
    if copy.withdrawn:
        common.print_text(f"  Withdrawn: {copy.withdrawn}")


def _print_exports(root: Path, copies: list[Mirrored]) -> None:
    """Print the shell command that points clients at the mirror."""

    def line(path: Path) -> str:
        if os.name == "nt":
            escaped = str(path).replace("'", "''")  # as PowerShell does
            return f"$env:CIQ_SEARCH_SPACES_DIR = '{escaped}'"
        return f"export CIQ_SEARCH_SPACES_DIR={shlex.quote(str(path))}"

    click.echo(f"\nTo use this mirror:\n  {line(root)}")
    spaces = [copy.path for copy in copies if not is_pack(copy.tag) and not copy.withdrawn]
    if spaces:
        click.echo(
            f"For CompileIQ, which reads one release folder (so do we):\n  {line(spaces[-1])}"
        )
