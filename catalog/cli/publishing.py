"""The commands `pack`, `publish`, `withdraw` and `site`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from catalog.base import files, progress
from catalog.base.addresses import without_secrets
from catalog.base.errors import warn
from catalog.cli import common
from catalog.cli.advised import report_advisories, strict_option
from catalog.schema.documents import decode_text

if TYPE_CHECKING:
    from catalog.pages.commands import Address
    from catalog.publisher.publishing import Publication

_OUTCOMES = {
    "published": "Published, and fetched back whole.",
    "unchanged": "Already published with these very bytes.",
    "draft": "The draft is ready for review. Run this again without --draft to publish it.",
}


@click.command("publish")
@click.argument("release_dir", type=common.PATH)
@click.option("--repo", required=True, metavar="OWNER/NAME", help="The repository.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and write nothing.")
@click.option("--draft", is_flag=True, help="Stop at a complete draft; a later run publishes it.")
@click.option("--prerelease", is_flag=True, help="Keep it out of `latest`.")
@click.option("--target", help="The branch or commit to tag.  [default: the default branch]")
@click.option(
    "--allow-removals",
    is_flag=True,
    help="Publish although the previous release has entries that this lacks.",
)
@click.option("--notes", metavar="TEXT", help="Your own notes, to go before the generated ones.")
@click.option("--notes-file", type=common.PATH, help="The same, from a file of Markdown.")
@common.json_option
def publish_command(
    release_dir: Path, repo: str, notes_file: Path | None, as_json: bool, **options: Any
) -> None:
    """Publish a release folder on GitHub, whole or not at all.

    Given a catalog folder, it publishes every release there that is not published yet.
    Given a prerelease's own folder, it promotes that, unless --prerelease is given.
    The token comes from GH_TOKEN or GITHUB_TOKEN. After any failure, run it again.

    \b
    Example:
      ciq-catalog publish releases/search-spaces-2026.12.25-open --repo owner/name
    """
    from catalog.publisher.publishing import publish

    if notes_file and options["notes"]:
        raise click.UsageError("Give --notes or --notes-file, not both.")
    if notes_file:
        options["notes"] = decode_text(files.read_bytes(notes_file))
    result = publish(release_dir, repo, **options)
    if as_json:
        common.print_json(result)
        return
    for publication in (*result.others, result):
        if publication.state == "planned":
            common.print_text(_plan(publication, options["draft"]))
        else:
            progress.say(
                "Promoted from a prerelease."
                if publication.promoted
                else _OUTCOMES[publication.state]
            )
            common.print_text(publication.url)


@click.command("withdraw")
@click.argument("catalog", metavar="ROOT_OR_REPO")
@click.argument("tag")
@click.option("--reason", metavar="TEXT", help="What users of a pin are told.")
@click.option("--undo", is_flag=True, help="Let it be the latest again.")
@common.json_option
def withdraw_command(catalog: str, tag: str, reason: str | None, undo: bool, as_json: bool) -> None:
    """Take a release out of `latest`.

    Its files stay as they are, and a pin still gets them, with a warning.

    \b
    Example:
      ciq-catalog withdraw owner/name search-spaces-2027.01.15 --reason 'a wrong conflict'
    """
    from catalog.publisher.withdrawing import withdraw

    if reason is None and not undo:
        raise click.UsageError("Give --reason TEXT, or --undo.")
    if reason is not None and undo:
        warn("--undo puts the release back, so --reason is not kept.")
        reason = None
    tag = withdraw(catalog, tag, reason)
    if as_json:
        common.print_json({"tag": tag, "withdrawn": reason})
    else:
        click.echo(f"{tag} is {'no longer ' if undo else ''}withdrawn.")


@click.command("pack")
@click.argument("folder", type=common.PATH)
@click.option("--name", required=True, help="The NAME of `pack:NAME`.")
@click.option("--tag", required=True, help="recipe-packs-YYYY.MM.DD[-suffix]")
@common.root_option
@strict_option
@common.json_option
def pack_command(
    folder: Path, name: str, tag: str, root: Path, strict: bool, as_json: bool
) -> None:
    """Make a release from a folder of recipes.

    \b
    Example:
      ciq-catalog pack recipes --name solver --tag recipe-packs-2027.01.15 -o releases
    """
    from catalog.recipes.reading import read_recipes
    from catalog.release.packs import write_pack

    for path, recipe in read_recipes(folder).items():
        report_advisories(path, recipe, strict)
    release = write_pack(folder, name, tag.strip(), root)
    if as_json:
        common.print_json(release.manifest)
    else:
        click.echo(release.folder)


def _plan(planned: "Publication", stops_at_draft: bool) -> str:
    """Describe what a dry run would have done."""
    if planned.promoted:
        return f"Would promote the prerelease {planned.url}."
    start = f"resume the draft {planned.url}" if planned.url else f"create a draft of {planned.tag}"
    end = "stop for review" if stops_at_draft else "publish it"
    uploads = "".join(f"  {name}\n" for name in planned.uploads)
    count = len(planned.uploads)
    return f"Would {start}, upload {count} files, and {end}.\n{uploads}\n{planned.notes}"


@click.command("site")
@click.argument("root", type=common.PATH)
@click.option("--output", "-o", type=common.PATH, required=True, help="The folder for the pages.")
@click.option(
    "--address",
    metavar="FOLDER_URL_OR_REPO",
    help="Where visitors reach this catalog, for the commands that they copy.  [default: ROOT]",
)
@common.json_option
def site_command(root: Path, output: Path, address: str | None, as_json: bool) -> None:
    """Write a catalog folder as static web pages.

    \b
    Example:
      ciq-catalog site releases -o pages --address owner/name
    """
    from catalog.client.advisories import bundled_data
    from catalog.pages.site import write_site

    *others, first_page = write_site(root, output, _address(root, address), bundled_data())
    if as_json:
        common.print_json({"index": first_page, "files": len(others) + 1})
    else:
        click.echo(first_page)


def _address(root: Path, address_text: str | None) -> "Address":
    """Return the setting with which visitors reach the catalog, without any password."""
    from catalog.client.locate import named_source
    from catalog.pages.commands import Address

    if address_text is None:
        return Address("CIQ_SEARCH_SPACES_DIR", str(root.absolute()))
    # An absolute path is not checked, since visitors may see the folder where this machine cannot.
    if address_text.startswith("/"):
        return Address("CIQ_SEARCH_SPACES_DIR", address_text)
    source = named_source(address_text)
    if source.kind == "github":
        return Address("CIQ_SEARCH_SPACES_REPO", without_secrets(address_text))
    if source.kind == "http":
        return Address("CIQ_SEARCH_SPACES_URL", source.location)
    if source.kind == "archive":
        raise click.UsageError("--address takes no archive. Give a folder, a URL or owner/name.")
    return Address("CIQ_SEARCH_SPACES_DIR", source.location)
