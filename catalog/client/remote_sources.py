"""Releases on a server: a catalog folder over HTTP, or a repository on GitHub."""

import re
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from catalog.base import files, limits, settings
from catalog.base.addresses import without_credentials, without_secrets
from catalog.base.errors import (
    AccessError,
    CatalogError,
    InputError,
    MissingFileError,
    NotFoundError,
    TooDeepError,
    warn,
)
from catalog.client.source import Consumer, Source, T
from catalog.client.urls import folder_url, parse_repository, repository_url
from catalog.schema import documents
from catalog.schema.manifest import INDEX, Index
from catalog.schema.withdrawal import TITLE_MARK, Withdrawal, read_from_notes

if TYPE_CHECKING:
    from catalog.client.http import Http

API_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# A `/`, `?` or `#` between an address's `//` and an `@`, where a parser would end the host. It may
# come before the first `@`, as in https://me:a/b@host, or after, as in https://me:a@b/c@host.
_RESERVED_CHARACTER_IN_PASSWORD = r"[^/]*//[^/?#]*[/?#].*@"


class _ListedRelease(msgspec.Struct):
    """The fields that we read of a release in GitHub's list of releases."""

    tag_name: str
    draft: bool = False
    prerelease: bool = False
    body: str | None = None


class _Asset(msgspec.Struct):
    """The fields that we read of a release's asset on GitHub."""

    name: str
    url: str


class _Release(msgspec.Struct):
    """The fields that we read of a single release on GitHub."""

    assets_url: str
    body: str | None = None


class _RemoteSource(Source):
    """A source on a server. It sets up HTTP only when it first makes a request."""

    is_remote = True

    @cached_property
    def _http(self) -> "Http":
        # Imported late: it takes longer than all of a cache hit.
        from catalog.client.http import Http

        return Http()


class HttpSource(_RemoteSource):
    """A catalog folder behind any web server."""

    kind = "http"

    def __init__(self, url: str) -> None:
        self._base = folder_url(url)
        self.location = without_secrets(self._base)
        has_credentials = without_credentials(url) != url
        if has_credentials and re.match(_RESERVED_CHARACTER_IN_PASSWORD, url):
            raise InputError(
                f"The password for {self.location} holds a character that addresses reserve. Write "
                "/ as %2F, ? as %3F, # as %23 and @ as %40, or keep the password in .netrc."
            )
        if not re.match(r"(?i)https?://[^/]", url) or re.search(r"[?#]", url):
            raise InputError(
                f"{self.location} is not the URL of a catalog folder. Give an http:// or https:// "
                "one without a query; for a folder on this machine, set CIQ_SEARCH_SPACES_DIR."
            )

    def tags(self) -> list[str]:
        return list(self._index.tags)

    def withdrawals(self) -> dict[str, Withdrawal]:
        return self._index.withdrawals or {}

    def withdrawals_for_tag(self, tag: str, may_spend_quota: bool) -> dict[str, Withdrawal]:
        with suppress(MissingFileError, AccessError):  # a server of pinned tags needs no index
            return self.withdrawals()
        return {}

    @cached_property
    def _index(self) -> Index:
        from catalog.release.folder import parse_index

        def read(chunks: Any) -> bytes:
            return b"".join(files.capped(chunks, limits.DOCUMENT_BYTES, INDEX))

        try:
            data = self._http.download(f"{self._base}/{INDEX}", read)
        except MissingFileError:
            raise MissingFileError(
                f"{self.location} has no {INDEX}. Give the URL of the folder that `ciq-catalog "
                "mirror` made, or pin a tag."
            ) from None
        return parse_index(data, f"{self.location}/{INDEX}")

    def _deliver(self, tag: str, name: str, consume: Consumer[T]) -> T:
        return self._http.download(f"{self._base}/{tag}/{name}", consume)


class GitHubSource(_RemoteSource):
    """The releases of a GitHub repository. A pinned tag of a public one costs no API quota."""

    kind = "github"

    def __init__(self, repository: str) -> None:
        self.repository = parse_repository(repository)
        self._web_url = repository_url(repository)
        self._api_url = settings.github_urls().api
        self.location = without_secrets(self._web_url)
        self._public_tags: set[str] = set()
        self._private_assets: dict[str, dict[str, str]] = {}  # API addresses, by tag and file name
        self._token_refused = False
        self._listing: list[_ListedRelease] | None = None
        self._withdrawals: dict[str, Withdrawal] = {}

    def tags(self) -> list[str]:
        return [release.tag_name for release in self._published() if not release.prerelease]

    def withdrawals(self) -> dict[str, Withdrawal]:
        self._published()  # which reads the withdrawals from the releases' notes
        return self._withdrawals

    def withdrawals_for_tag(self, tag: str, may_spend_quota: bool) -> dict[str, Withdrawal]:
        if self._listing is not None:
            return self.withdrawals()
        may_use_api = may_spend_quota or tag in self._private_assets
        if not may_use_api and not self._title_says_withdrawn(tag):
            return {}
        try:
            return {tag: read_from_notes(self._release(tag).body)}
        except CatalogError:
            if may_use_api and not self._title_says_withdrawn(tag):
                raise
            # The API failed, and the title says "withdrawn" with no reason or revision. Revision 1
            # is the lowest, so this cannot replace a withdrawal, or an undoing, that is known.
            return {tag: Withdrawal(f"see {self.location}/releases/tag/{tag}", 1)}

    def _title_says_withdrawn(self, tag: str) -> bool:
        """Look at the release's web page, since a pinned tag must cost no API quota."""
        with suppress(MissingFileError, AccessError):
            page = self._http.start_of_web_page(f"{self._web_url}/releases/tag/{tag}")
            title = re.search(rb"<title>[^<]*", page)
            return title is not None and TITLE_MARK.encode() in title[0]
        return False

    def _published(self) -> list[_ListedRelease]:
        if self._listing is None:
            try:
                listed = self._list(
                    f"{self._api_url}/repos/{self.repository}/releases", _ListedRelease
                )
            except MissingFileError:
                raise NotFoundError(
                    f"GitHub shows no repository {self.repository}. Check the name; for a private "
                    "one, set GH_TOKEN to a token that can read it."
                ) from None
            self._listing = [release for release in listed if not release.draft]
            for release in self._listing:
                withdrawal = read_from_notes(release.body)
                if withdrawal.revision:
                    self._withdrawals[release.tag_name] = withdrawal
        return self._listing

    def download_asset(self, url: str, consume: Consumer[T]) -> T:
        """Download an asset through the API, which also serves private repositories and drafts."""
        headers = {**API_HEADERS, "Accept": "application/octet-stream"}
        return self._http.download(url, consume, headers, self._token_for(url))

    def _deliver(self, tag: str, name: str, consume: Consumer[T]) -> T:
        # The web address costs no API quota, but takes no token.
        if tag not in self._private_assets:
            try:
                result = self._http.download(
                    f"{self._web_url}/releases/download/{tag}/{name}", consume
                )
            except (MissingFileError, AccessError):
                if tag in self._public_tags or not settings.github_token():
                    raise
                self._private_assets[tag] = self._assets(tag)
            else:
                self._public_tags.add(tag)
                return result
        if name not in self._private_assets[tag]:
            raise MissingFileError(f"{tag} of {self.repository} has no {name}. Tell its publisher.")
        return self.download_asset(self._private_assets[tag][name], consume)

    def _assets(self, tag: str) -> dict[str, str]:
        assets = self._list(self._release(tag).assets_url, _Asset)
        return {asset.name: asset.url for asset in assets}

    def _release(self, tag: str) -> _Release:
        url = f"{self._api_url}/repos/{self.repository}/releases/tags/{tag}"
        release, _ = self._get(url, _Release)
        return release

    def _list(self, url: str, kind: type[T]) -> list[T]:
        """Read every page of a list from the API."""
        items: list[T] = []
        page: str | None = f"{url}?per_page=100"
        for _ in range(limits.API_PAGES):
            if page is None:
                return items
            try:
                batch, page = self._get(page, list[kind])  # type: ignore[valid-type]
            except TooDeepError:
                if not items:
                    raise
                warn(
                    f"GitHub lists only the first {len(items):,} of {without_secrets(url)}. "
                    "Pin a tag to get another."
                )
                return items
            items += batch
        raise InputError(f"{without_secrets(url)} has over {limits.API_PAGES} pages. Pin a tag.")

    def _get(self, url: str, kind: type[T]) -> tuple[T, str | None]:
        """Read one answer of the API, and the address of its next page if it has one."""
        token = self._token_for(url)
        try:
            data, next_page = self._http.page(url, API_HEADERS, token)
        except AccessError:
            if token is None:
                raise
            # GitHub refuses a stale token even where it needs none.
            warn("GitHub refused the token in GH_TOKEN or GITHUB_TOKEN. Going on without it.")
            self._token_refused = True
            return self._get(url, kind)
        name = without_secrets(url)
        return documents.convert(documents.parse_json(data, name), kind, name), next_page

    def _token_for(self, url: str) -> str | None:
        """Return the token only for the API's own host, since an answer can name any other."""
        same_origin = url.lower().split("/")[:3] == self._api_url.lower().split("/")[:3]
        return settings.github_token() if same_origin and not self._token_refused else None
