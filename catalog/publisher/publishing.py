"""Publish a release folder. Run again after any failure, it finishes the job."""

import itertools
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from catalog.base import files, limits, settings
from catalog.base.errors import CatalogError, MissingFileError, PublishError
from catalog.client import resolution, retries, trust
from catalog.client.cache import Cache
from catalog.client.remote_sources import GitHubSource
from catalog.publisher.drafts import Drafts
from catalog.publisher.github import ConflictError, RemoteRelease, Repository
from catalog.release.folder import Release, newest_in, open_release
from catalog.release.notes import release_notes
from catalog.schema import tags


class Publication(msgspec.Struct, frozen=True):
    """What `publish` did. A dry run is `planned`, and lists what it would upload."""

    state: Literal["published", "unchanged", "draft", "planned"]
    tag: str
    url: str | None
    uploads: tuple[str, ...] = ()
    notes: str = ""


def publish(
    folder: str | os.PathLike[str],
    repo: str,
    *,
    dry_run: bool = False,
    draft: bool = False,
    prerelease: bool = False,
    target: str | None = None,
    allow_removals: bool = False,
) -> Publication:
    """Publish a release folder, or a catalog folder's latest, to `owner/name` on GitHub."""
    release = open_release(newest_in(files.expand_user(folder)))
    if problems := tags.portability_problems(release.digests):
        raise PublishError(
            f"Cannot publish {folder}: {'; '.join(problems)}. Build it with other names."
        )
    if len(release.digests) > limits.RELEASE_FILES:
        raise PublishError(
            f"GitHub takes {limits.RELEASE_FILES:,} files in a release. Split this one."
        )
    with files.scratch_folder() as scratch:
        options = _Options(dry_run, draft, prerelease, target, allow_removals)
        return _Run(release, Repository(repo), options, scratch).finish()


@dataclass(frozen=True)
class _Options:
    dry_run: bool
    draft: bool
    prerelease: bool
    target: str | None
    allow_removals: bool


class _Run:
    def __init__(
        self, release: Release, repository: Repository, options: _Options, scratch: Path
    ) -> None:
        self.release, self.repository, self.options = release, repository, options
        self.tag, self.scratch = release.manifest.tag, scratch
        self.drafts = Drafts(repository, release)
        self.uploads: list[str] = []
        self.sent_publication = False

    def finish(self) -> Publication:
        """After a failed write, start again from what GitHub then holds."""
        for attempt in itertools.count():
            try:
                return self._advance()
            except ConflictError as error:
                if attempt + 1 >= limits.PUBLISHER_TRIES:
                    raise PublishError(
                        f"{error} Check for another publisher, then run this again."
                    ) from None
            except retries.TransientError as error:
                retries.pause(error, attempt, limits.PUBLISHER_TRIES, limits.PUBLISHER_WAIT_SECONDS)
        raise AssertionError

    def _advance(self) -> Publication:
        if holder := self.repository.published(self.tag):
            return self._conclude(holder)
        notes, options = self._notes(), self.options
        draft = self.drafts.resumable()
        if options.dry_run:
            names = self.drafts.missing(draft) if draft else self.release.digests
            return Publication(
                "planned", self.tag, draft.html_url if draft else None, tuple(names), notes
            )
        draft = draft or self.drafts.create(notes, options.prerelease, options.target)
        self.uploads += self.drafts.fill(draft)
        if options.draft:
            return Publication("draft", self.tag, draft.html_url, tuple(self.uploads), notes)
        if (current := self.repository.reread(draft)).draft:
            self.sent_publication = True
            current = self.repository.publish(
                draft, options.prerelease or current.prerelease, options.target
            )
        return self._conclude(current)

    def _conclude(self, holder: RemoteRelease) -> Publication:
        if not self.options.dry_run:
            self.drafts.remove_abandoned(holder)
        if different := self.drafts.missing(holder):
            taken = [release.tag_name for release in self.repository.releases()]
            raise PublishError(
                f"{self.repository.name} already has a different release under {self.tag} (it "
                f"differs in {', '.join(different[-3:])}), and a published release is never "
                f"altered. Build this one as {tags.next_tag(self.tag, taken)}."
            )
        self._fetch_everything(holder)
        state: Literal["published", "unchanged"] = (
            "published" if self.sent_publication else "unchanged"
        )
        return Publication(state, self.tag, holder.html_url, tuple(self.uploads), holder.body or "")

    def _notes(self) -> str:
        previous = self._previous()
        ours = {entry.key for entry in self.release.manifest.entries}
        dropped = (
            [e.label for e in previous.manifest.entries if e.key not in ours] if previous else []
        )
        if previous and dropped and not self.options.allow_removals:
            raise PublishError(
                f"{previous.manifest.tag} has entries that this release lacks, which would break "
                f"users of `latest`: {', '.join(dropped)}. Add them, or give --allow-removals."
            )
        return release_notes(self.release, previous)

    def _previous(self) -> resolution.Resolved | None:
        published = [
            r.tag_name for r in self.repository.releases() if not r.draft and not r.prerelease
        ]
        family = tags.in_order([*published, self.tag], settings.tag_prefix())
        for tag in reversed(family[: family.index(self.tag)] if self.tag in family else []):
            with suppress(MissingFileError):  # a release without a manifest is none of ours
                return self._resolve(tag, None)
        return None

    def _fetch_everything(self, holder: RemoteRelease) -> None:
        """As a user would, with an empty cache."""
        try:
            fetched = self._resolve(self.tag, self.release.manifest_sha256)
            for entry in fetched.manifest.entries:
                fetched.fetch(entry, files.sha256_chunks)
        except CatalogError as error:
            message = (
                f"{holder.html_url} is published, but fetching it failed. "
                f"Run this again to check. {error}"
            )
            # Downloads can lag a moment behind the API.
            kind = retries.TransientError if isinstance(error, MissingFileError) else PublishError
            raise kind(message) from None

    def _resolve(self, tag: str, pin: str | None) -> resolution.Resolved:
        """Without this user's trusted keys, which say nothing about what is published."""
        source = GitHubSource(self.repository.name)
        data = resolution.read_manifest(source, tag)
        manifest = trust.accept_manifest(
            data, None, tag=tag, pin=pin, keys=None, origin=source.location
        )
        return resolution.Resolved(source, manifest, data, Cache(self.scratch))
