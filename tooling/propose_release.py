"""The weekly job: if the package index has a new compiler version, build the next release.

With --pull-request it also commits the release on a branch, and opens a pull request whose text is
the release notes. A proposal for the same versions that exists already is left alone.
"""

import argparse
import subprocess
from datetime import date
from pathlib import Path

from catalog.base.settings import DEFAULT_TAG_PREFIX
from catalog.builders import plan as plans
from catalog.builders.building import build_release
from catalog.release import folder
from catalog.release.notes import release_notes
from catalog.schema import tags
from tooling.generate import controls_page

WITH_TOKEN = ["-c", "credential.helper=!gh auth git-credential"]  # the checkout keeps none


def next_open_tag(today, existing):
    tag = f"{DEFAULT_TAG_PREFIX}{today:%Y.%m.%d}-open"
    return tags.next_tag(tag, existing) if tag in existing else tag


def propose(root, new, today):
    """Add the new builds to the plan, build it, and return the tag and its notes."""
    existing = tags.in_order(folder.tags_in(root), DEFAULT_TAG_PREFIX)
    for group, build in new:
        plans.add_build(root / "catalog.toml", group, build)
    release = build_release(
        plans.read_plan(root / "catalog.toml"), next_open_tag(today, existing), root
    )
    previous = folder.open_release(root / existing[-1]) if existing else None
    return release.manifest.tag, release_notes(release, previous)


def branch_for(new):
    return "catalog/" + "_".join(f"{group.name}-{build}" for group, build in new)


def is_proposed(branch):
    return bool(
        subprocess.check_output(["git", *WITH_TOKEN, "ls-remote", "--heads", "origin", branch])
    )


def open_pull_request(branch, tag, notes):
    author = [
        "-c",
        "user.name=github-actions[bot]",
        "-c",
        "user.email=github-actions[bot]@users.noreply.github.com",
    ]
    for command in (
        ["switch", "--quiet", "--create", branch],
        ["add", "releases", "docs"],
        [*author, "commit", "--quiet", "--message", f"Add the release {tag}"],
        [*WITH_TOKEN, "push", "--quiet", "origin", branch],
    ):
        subprocess.run(["git", *command], check=True)
    request = [
        "gh",
        "pr",
        "create",
        "--head",
        branch,
        "--title",
        f"Add the release {tag}",
        "--body-file",
        "-",
    ]
    subprocess.run(request, input=notes.partition("## Entries")[0] or notes, text=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pull-request", action="store_true")
    with_request, root = parser.parse_args().pull_request, Path("releases")
    new = plans.new_builds(plans.read_plan(root / "catalog.toml"))
    if not new or (with_request and is_proposed(branch_for(new))):
        print("There is nothing new to propose.")
        return
    tag, notes = propose(root, new, date.today())
    for name, data in controls_page().items():
        Path(name).write_bytes(data)
    print(notes)
    if with_request:
        open_pull_request(branch_for(new), tag, notes)


if __name__ == "__main__":
    main()
