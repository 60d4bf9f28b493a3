"""Settings in files, logins, and what a site's mirror refuses."""

import json
import os
import subprocess
import sys
import zipfile
from base64 import b64encode
from pathlib import Path

import pytest

from catalog import CatalogError, CatalogWarning, PtxasSearchSpace, list_tags
from catalog.base import files
from catalog.base.errors import StorageError
from catalog.client import resolution
from catalog.client.cache import Cache
from catalog.publisher.withdrawing import withdraw
from catalog.release import withdrawals
from catalog.release.folder import update_index
from catalog.schema.withdrawal import HIGHEST_REVISION, Withdrawal
from tests.support import NEXT_TAG, TAG, cli, cli_json, make_release
from tests.support.github import TOKEN
from tests.support.servers import Reply, Server


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_installations_file_counts_until_a_variable_names_a_catalog(
    monkeypatch, tmp_path, server, encoding
):
    make_release("prefix/site")
    update_index(make_release(server.root, NEXT_TAG).parent)
    Path("prefix/ciq-catalog.toml").write_text("CIQ_SEARCH_SPACES_DIR = 'site'\r\n", encoding)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "prefix"))
    monkeypatch.delenv("CIQ_SETTINGS_FILE")
    assert list_tags() == [NEXT_TAG]
    monkeypatch.delenv("CIQ_SEARCH_SPACES_URL")
    assert list_tags() == [TAG]


def test_doctor_says_where_each_setting_is_from(monkeypatch, shared_cache):
    Path("site.toml").write_text("CIQ_OFFLINE = true")
    monkeypatch.setenv("CIQ_SETTINGS_FILE", "site.toml")
    detail = cli_json("doctor")["settings"]["detail"]
    assert f"CIQ_OFFLINE=True, from {Path('site.toml').absolute()}" in detail
    assert "cache, from the environment" in detail


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CIQ_TRUSTED_KEY = 'x'", "Did you mean 'CIQ_TRUSTED_KEYS'"),
        ("CIQ_SEARCH_SPACES_DIR=/srv/catalog", "is not TOML"),
        ("CIQ_SITE_ONLY = [1]", "is not a text"),
        ("CIQ_TRUSTED_KEYS = false", "must be a text"),
        ("CIQ_CACHE_DIR = '$HOME/cache'", "not expanded"),
        ("CIQ_SITE_ONLY = 'ture'", "CIQ_SITE_ONLY in .*site.toml is 'ture'"),
        (None, "cannot be read"),
    ],
)
def test_a_file_that_cannot_be_used_never_leads_to_the_bundle(monkeypatch, text, message):
    if text:
        Path("site.toml").write_text(text)
    monkeypatch.setenv("CIQ_SETTINGS_FILE", "site.toml")
    with pytest.raises(CatalogError, match=message):
        PtxasSearchSpace().retrieve()


def test_a_login_in_the_address_comes_first_and_another_host_gets_its_own(server, monkeypatch):
    make_release(server.root)
    store = server.url.replace("127.0.0.1", "localhost")
    Path("netrc").write_text(
        "machine localhost login store password s\nmachine 127.0.0.1 login stale password s\n"
    )
    monkeypatch.setenv("NETRC", "netrc")
    with Server(lambda asked: Reply(302, b"", {"Location": store + asked.path})) as front:
        PtxasSearchSpace(tag=TAG, source=front.url.replace("//", "//front:f@")).retrieve()
    for host, login in ((front, b"front:f"), (server, b"store:s")):
        sent = {each.headers["Authorization"] for each in host.requests}
        assert sent == {f"Basic {b64encode(login).decode()}"}


def test_a_stale_login_for_the_host_behind_a_redirect_is_dropped(server, monkeypatch):
    make_release(server.root)
    Path("netrc").write_text("machine localhost login stale password s")
    monkeypatch.setenv("NETRC", "netrc")

    def redirecting(to):
        def answer(asked):
            is_refused = "Authorization" in asked.headers
            return Reply(401) if is_refused else Reply(302, b"", {"Location": to + asked.path})

        return Server(answer)

    with (
        redirecting(server.url) as store,
        redirecting(store.url.replace("127.0.0.1", "localhost")) as front,
        pytest.warns(CatalogWarning, match="refused the login"),
    ):
        assert PtxasSearchSpace(tag=TAG, source=front.url).retrieve().exists()


def test_a_withdrawn_pin_warns_although_the_api_is_closed(github, monkeypatch):
    github.add(make_release("built"))
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    withdraw("acme/spaces", TAG, "It is broken")
    monkeypatch.delenv("GH_TOKEN")
    monkeypatch.setenv("CIQ_GITHUB_API_URL", f"{github.web.url}/no-api")
    with pytest.warns(CatalogWarning, match="is withdrawn"):
        PtxasSearchSpace(tag=TAG, source="acme/spaces").retrieve()


def test_a_mirror_can_require_a_signature_and_names_what_its_source_has_pruned(monkeypatch):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    Path("signers").write_text(f"admin {Path('key.pub').read_text()}")
    make_release("upstream")
    strictly = ["mirror", "site", "--from", "upstream", "--sign", "key", "--require-signature"]
    assert "CIQ_TRUSTED_KEYS" in cli(*strictly, status=1).stderr
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", "signers")
    assert "is not signed" in cli(*strictly, status=1).stderr
    cli("sign", "upstream", "--key", "key")
    cli(*strictly)

    assert "no longer has" not in cli("mirror", "branch", "--from", "site", "--all").stderr
    make_release("upstream", NEXT_TAG)
    cli("mirror", "site", "--from", "upstream", "--sign", "key", "--keep", 1)
    assert f"no longer has {TAG}" in cli("mirror", "branch", "--from", "site", "--all").stderr


@pytest.mark.parametrize("target", [["s3://bucket/x"], ["--archive", "https://host.example/x.zip"]])
def test_an_address_is_no_target(target):
    assert "not to an address" in cli("mirror", *target, status=2).stderr
    assert not list(Path().glob("*:"))


def test_an_imported_revision_at_the_limit_leaves_the_index_readable():
    root = make_release("site").parent
    make_release(root, NEXT_TAG)
    withdrawals.take_in(root, {NEXT_TAG: Withdrawal(None, HIGHEST_REVISION)})
    withdraw("site", NEXT_TAG, "It is broken")
    index = json.loads(Path("site/index.json").read_text())
    assert index["withdrawals"][NEXT_TAG]["revision"] == HIGHEST_REVISION
    cli("verify", "site")


@pytest.mark.parametrize(
    "command", [("site", "site", "-o", "s3://bucket/pages"), ("mirror", "host:/srv/catalog")]
)
def test_an_address_never_becomes_a_folder(command):
    make_release("site")
    assert "address" in cli(*command, status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["site"]


def test_an_archive_replaces_only_an_earlier_archive():
    make_release("site")
    Path("key").write_text("private")
    assert "no archive" in cli("mirror", "--archive", "key", "--from", "site", status=1).stderr
    assert Path("key").read_text() == "private"
    for _ in range(2):
        cli("mirror", "--archive", "site.zip", "--from", "site")


def test_a_release_that_lost_its_manifest_is_not_passed_over_in_silence(server):
    make_release(server.root)
    newest = make_release(server.root, NEXT_TAG)
    update_index(server.root)
    (newest / "manifest.json").unlink()
    with pytest.warns(CatalogWarning, match=f"{NEXT_TAG} has lost its manifest.json"):
        assert TAG in PtxasSearchSpace(source=server.root).retrieve().parts
    with pytest.raises(CatalogError, match=f"lists {NEXT_TAG}, but has no manifest.json"):
        PtxasSearchSpace().retrieve()


@pytest.fixture
def make_cache_read_only(tmp_path, monkeypatch):
    """Stands in for the permissions of a shared cache, which do not stop root."""
    cache = tmp_path / "cache"
    write_chunks, access = files.write_chunks, os.access

    def refusing_write(path, *arguments):
        if path.is_relative_to(cache):
            raise StorageError(f"{path} is read-only.")
        return write_chunks(path, *arguments)

    def refusing_access(path, mode):
        return not Path(path).is_relative_to(cache) and access(path, mode)

    def make_read_only():
        monkeypatch.setattr(files, "write_chunks", refusing_write)
        monkeypatch.setattr(os, "access", refusing_access)
        monkeypatch.setattr(resolution, "_fallback_cache", lambda: Cache(tmp_path / "fallback"))

    return make_read_only


def test_a_read_only_cache_says_that_it_cannot_remember_a_withdrawal(server, make_cache_read_only):
    make_release(server.root)
    update_index(make_release(server.root, NEXT_TAG).parent)
    PtxasSearchSpace().retrieve()
    cli("withdraw", server.root, NEXT_TAG, "--reason", "late")
    make_cache_read_only()
    with pytest.warns(CatalogWarning, match="a later run may still use it"):
        PtxasSearchSpace().retrieve(refresh=True)


def test_what_a_read_only_cache_lacked_is_found_offline(server, make_cache_read_only, monkeypatch):
    make_release(server.root)
    PtxasSearchSpace("13.0", tag=TAG).retrieve()
    make_cache_read_only()
    with pytest.warns(CatalogWarning, match="fallback"):
        fetched = PtxasSearchSpace("13.3", tag=TAG).retrieve()
    monkeypatch.setenv("CIQ_OFFLINE", "1")
    assert PtxasSearchSpace("13.3", tag=TAG).retrieve() == fetched


def test_an_archive_that_lost_a_manifest_is_neither_verified_nor_mirrored():
    make_release("site")
    make_release("site", NEXT_TAG)
    cli("mirror", "--archive", "whole.zip", "--from", "site", "--all")
    with zipfile.ZipFile("whole.zip") as whole, zipfile.ZipFile("lossy.zip", "w") as lossy:
        for name in set(whole.namelist()) - {f"{NEXT_TAG}/manifest.json"}:
            lossy.writestr(name, whole.read(name))
    for command in (["verify"], ["mirror", "copy", "--from"]):
        assert f"lists {NEXT_TAG}, but has no" in cli(*command, "lossy.zip", status=1).stderr


@pytest.mark.parametrize(
    "members",
    [
        {"index.json": '{"tags": ["holiday"]}'},
        {"index.json": "not JSON"},
        {"index.json": '{"index_format": 1, "tags": []}', "notes.txt": "mine"},
    ],
)
def test_a_users_zip_with_an_index_is_not_overwritten(members):
    make_release("site")
    with zipfile.ZipFile("mine.zip", "w") as mine:
        for name, text in members.items():
            mine.writestr(name, text)
    refused = cli("mirror", "--archive", "mine.zip", "--from", "site", status=1)
    assert "no archive" in refused.stderr


def test_an_archive_with_a_withdrawal_is_replaced():
    make_release("site")
    make_release("site", NEXT_TAG)
    cli("withdraw", "site", NEXT_TAG, "--reason", "Wrong.")
    for _ in range(2):
        cli("mirror", "--archive", "site.zip", "--from", "site")


def test_a_zip_of_one_release_with_its_catalogs_index_is_imported():
    make_release("site")
    make_release("site", NEXT_TAG)
    cli("mirror", "--archive", "whole.zip", "--from", "site", "--all")
    with zipfile.ZipFile("whole.zip") as whole, zipfile.ZipFile("one.zip", "w") as one:
        for name in whole.namelist():
            if not name.startswith(f"{TAG}/"):
                one.writestr(name, whole.read(name))
    assert f"lacks {TAG}" in cli("mirror", "copy", "--from", "one.zip").stderr
    assert Path("copy", NEXT_TAG, "manifest.json").exists()
    assert f"{TAG}, which is missing" in cli("verify", "one.zip", status=1).stderr


def test_a_missing_key_stops_a_mirror_before_it_copies():
    done = cli("mirror", "copy", "--from", make_release("site"), "--sign", "absent", status=1)
    assert "There is no key" in done.stderr and not list(Path().glob("copy/*"))
