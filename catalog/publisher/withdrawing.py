"""Take a release out of `latest`, or put it back. None of its files changes."""

from pathlib import Path

from catalog.base import files, limits
from catalog.base.errors import InputError, NotFoundError
from catalog.client import trust
from catalog.client.dropped_advisories import warning_of_dropped_advisories
from catalog.client.inventory import table_of_contents
from catalog.client.local_sources import FolderSource
from catalog.client.locate import named_source
from catalog.client.remote_sources import GitHubSource
from catalog.release import folder, withdrawals
from catalog.release.notes import with_withdrawal
from catalog.schema.tags import parse_request
from catalog.schema.withdrawal import TITLE_MARK, read_from_notes


def withdraw(catalog: str, request: str, reason: str | None) -> str:
    """Withdraw a release of a folder or a repository, or with no reason undo that.

    Returns its tag. After any failure, it can simply be run again.
    """
    tag, pin = parse_request(request)
    if reason is not None:
        reason = files.storable(" ".join(reason.split()))
        if not 0 < len(reason) <= limits.REASON_CHARACTERS:
            raise InputError(f"Give a reason of 1 to {limits.REASON_CHARACTERS:,} characters.")
    source = named_source(catalog)
    if pin:
        _, contents = table_of_contents(source, tag)
        # No signature is asked for, since a bad one may be the very reason to withdraw.
        trust.check_pin_and_signature(
            contents, signature=None, pin=pin, keys=None, name=f"{tag} in {source.location}"
        )
    if isinstance(source, GitHubSource):
        withdraw_on_github(source.repository, tag, reason)
    elif isinstance(source, FolderSource) and not source.is_one_release:
        _withdraw_in_folder(source.root, tag, reason)
    else:
        raise InputError(
            f"{source.location} is no catalog that can be changed from here. Give the folder that "
            "holds the releases, or a repository."
        )
    return tag


def _withdraw_in_folder(root: Path, tag: str, reason: str | None) -> None:
    present_tags = folder.tags_in(root)
    if tag not in present_tags and not withdrawals.of_release(root, tag).revision:
        raise NotFoundError(f"{root} has no release {tag}. It has {', '.join(present_tags[-10:])}.")
    with files.as_open_as(root), warning_of_dropped_advisories(root):
        folder.require_catalog_folder(root)
        withdrawals.decide(root, tag, reason)
        folder.update_index(root)


def withdraw_on_github(name: str, tag: str, reason: str | None) -> None:
    """Withdraw a release, or undo that, by editing only its title and its notes.

    GitHub allows those edits even for an immutable release.
    """
    from catalog.publisher.github import Repository, until_settled

    repository = Repository(name)

    def edit() -> None:
        release = repository.published(tag)
        if release is None:
            raise NotFoundError(f"{name} has no published release {tag}. Check the tag.")
        before = read_from_notes(release.body)
        after = before.changed_to(reason)
        title = (release.name or tag).replace(TITLE_MARK, "") + (TITLE_MARK if reason else "")
        if after != before or (reason and title != release.name):
            repository.edit(release, name=title, body=with_withdrawal(release.body, after))

    until_settled(edit)
