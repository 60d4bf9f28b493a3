import json
import shutil
import warnings
from pathlib import Path

import pytest

from catalog import CatalogError, CatalogWarning, PtxasSearchSpace, list_tags
from catalog.publisher.withdrawing import withdraw
from catalog.release.folder import update_index
from tests.support import NEXT_TAG, TAG, cli, cli_json, contents, make_release, sha256
from tests.support.github import TOKEN

REASON = 'a "bad" <b>probe</b> --> `@everyone` é'


@pytest.fixture(params=["folder", "http", "github"])
def catalog(request, tmp_path, monkeypatch):
    """The configured catalog, with two releases, as `withdraw` is given it."""
    root = tmp_path / "served"
    folders = [
        make_release(root, tag, {"13.3": tag.encode(), "13.0": b"-"}) for tag in (TAG, NEXT_TAG)
    ]
    update_index(root)
    if request.param == "github":
        github = request.getfixturevalue("github")
        github.immutable = True
        for folder in folders:
            github.add(folder)
        monkeypatch.setenv("GH_TOKEN", TOKEN)
        return "acme/spaces"
    if request.param == "http":
        request.getfixturevalue("server")
    else:
        monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(root))
    return str(root)


def latest(refresh=False, **options):
    with warnings.catch_warnings(action="error", category=CatalogWarning):
        return PtxasSearchSpace(**options).retrieve(refresh=refresh).read_text()


def test_it_is_never_the_latest_a_pin_warns_and_undo_puts_it_back(catalog):
    before = contents(Path("served", NEXT_TAG))
    cli("withdraw", catalog, NEXT_TAG, "--reason", REASON)
    pinned = cli("fetch", "ptxas", "13.3", "--tag", NEXT_TAG)
    assert REASON in pinned.stderr and Path(pinned.stdout.strip()).read_text() == NEXT_TAG
    assert latest() == TAG and list_tags() == [TAG]
    assert cli_json("list", "--tags")["releases"] == [
        {"tag": NEXT_TAG, "withdrawn": REASON},
        {"tag": TAG, "withdrawn": None},
    ]
    assert contents(Path("served", NEXT_TAG)) == before
    cli("withdraw", catalog, NEXT_TAG, "--undo")
    assert latest(refresh=True) == latest(tag=NEXT_TAG) == NEXT_TAG


def test_a_warm_cache_learns_of_it_and_does_not_forget(catalog, monkeypatch):
    assert latest() == NEXT_TAG
    withdraw(catalog, NEXT_TAG, REASON)
    other = PtxasSearchSpace("13.0")
    other.retrieve()  # a download asks the source
    assert other.resolution_metadata.resolved_tag == TAG
    assert latest() == TAG
    cli("cache", "prune", "--days", 0)
    with pytest.warns(CatalogWarning, match="is withdrawn"):
        PtxasSearchSpace(tag=NEXT_TAG).retrieve()
    monkeypatch.setenv("CIQ_OFFLINE", "1")
    with pytest.warns(CatalogWarning, match="is withdrawn"):
        PtxasSearchSpace(tag=NEXT_TAG).retrieve()


def test_with_every_release_withdrawn_the_remembered_one_is_not_served(catalog):
    latest()
    for tag in (TAG, NEXT_TAG):
        withdraw(catalog, tag, "bad")
    for refresh in (True, False):
        with pytest.raises(CatalogError, match=r"withdrawn \(.*: bad\)"):
            latest(refresh)


def test_a_server_that_was_restored_does_not_bring_it_back(server):
    for tag in (TAG, NEXT_TAG):
        make_release(server.root, tag, {"13.3": tag.encode()})
    withdraw(str(server.root), NEXT_TAG, "bad")
    assert latest() == TAG
    shutil.rmtree(server.root / "withdrawals")
    update_index(server.root)
    assert latest(refresh=True) == TAG


def test_it_travels_through_archives_and_an_old_one_changes_nothing(catalog):
    def carry(archive):
        cli("mirror", "site", "--from", archive)
        cli("mirror", "branch", "--from", "site", "--all")
        return latest(source="branch")

    cli("mirror", "--archive", "before.zip", "--all")
    withdraw(catalog, NEXT_TAG, "bad")
    cli("mirror", "--archive", "withdrawn.zip")  # it holds only the older release
    withdraw(catalog, NEXT_TAG, None)
    cli("mirror", "--archive", "undone.zip")
    steps = ["before.zip", "withdrawn.zip", "before.zip", "undone.zip", "withdrawn.zip"]
    assert list(map(carry, steps)) == [NEXT_TAG, TAG, TAG, NEXT_TAG, NEXT_TAG]


def test_a_sites_own_decision_outlasts_imports(catalog):
    def update():
        cli("mirror", "site", "--all")
        return latest(source="site")

    update()
    withdraw("site", NEXT_TAG, "ours")
    withdraw(catalog, NEXT_TAG, "theirs")
    withdraw(catalog, NEXT_TAG, None)
    assert update() == TAG
    assert cli_json("verify", "site")["releases"][1]["withdrawn"] == "ours"
    withdraw(catalog, NEXT_TAG, "theirs again")
    update()
    withdraw("site", NEXT_TAG, None)
    assert update() == NEXT_TAG


def test_a_wrong_tag_or_an_empty_reason_is_refused(catalog):
    assert "no " in cli("withdraw", catalog, f"{TAG}-x", "--reason", "bad", status=1).stderr
    assert "Give a reason" in cli("withdraw", catalog, TAG, "--reason", " ", status=1).stderr
    assert list_tags() == [NEXT_TAG, TAG]


def test_a_reason_from_a_server_cannot_steer_the_terminal(server):
    make_release(server.root)
    index = {"tags": [TAG], "withdrawals": {TAG: {"reason": "a\x1b[2Jb", "revision": 1}}}
    (server.root / "index.json").write_text(json.dumps(index))
    assert "withdrawn: a [2Jb" in cli("fetch", "ptxas", "13.3", "--tag", TAG).stderr


def test_a_sites_undo_holds_until_the_source_withdraws_anew(catalog):
    def update():
        copies = cli_json("mirror", "site", "--tag", NEXT_TAG)["releases"]
        return copies[0]["withdrawn"], latest(source="site")

    withdraw(catalog, NEXT_TAG, "one")
    cli("mirror", "site", "--all")
    withdraw("site", NEXT_TAG, None)
    assert update() == (None, NEXT_TAG)
    withdraw(catalog, NEXT_TAG, "two")
    cli("mirror", "site", "--all")
    assert update() == ("two", TAG)


def test_a_pin_must_be_that_of_the_release_that_is_withdrawn(catalog):
    cli("withdraw", catalog, f"{NEXT_TAG}@sha256:{'0' * 64}", "--reason", REASON, status=1)
    assert latest() == NEXT_TAG
    digest = sha256(Path("served", NEXT_TAG, "manifest.json").read_bytes())
    cli("withdraw", catalog, f"{NEXT_TAG}@sha256:{digest}", "--reason", REASON)
    assert latest(refresh=True) == TAG


def test_undo_takes_no_reason():
    make_release("site")
    done = cli("withdraw", "site", TAG, "--undo", "--reason", "X")
    assert "is not kept" in done.stderr and "is no longer withdrawn" in done.stdout
