"""publish."""

from pathlib import Path
from typing import Any

import click

from catalog.base import progress
from catalog.cli import common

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
@common.json_option
def publish_command(release_dir: Path, repo: str, as_json: bool, **options: Any) -> None:
    """Publish a release folder on GitHub, whole or not at all.

    Given a catalog folder, it publishes the latest release there.
    The token comes from GH_TOKEN or GITHUB_TOKEN. After any failure, run it again.

    \b
    Example:
      ciq-catalog publish releases/search-spaces-2026.12.25-open --repo owner/name
    """
    from catalog.publisher.publishing import publish

    result = publish(release_dir, repo, **options)
    if as_json:
        common.print_json(result)
    elif result.state == "planned":
        start = (
            f"Would resume the draft {result.url}"
            if result.url
            else f"Would create a draft of {result.tag}"
        )
        end = "stop for review" if options["draft"] else "publish it"
        uploads = "".join(f"  {name}\n" for name in result.uploads)
        common.print_text(
            f"{start}, upload {len(result.uploads)} files, and {end}.\n{uploads}\n{result.notes}"
        )
    else:
        progress.say(_OUTCOMES[result.state])
        common.print_text(result.url)
