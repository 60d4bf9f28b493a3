import shutil
import subprocess

import pytest

from catalog import CatalogError, PtxasSearchSpace
from tests.support import NEXT_TAG, TAG, cli, cli_json, edit_manifest, make_release, sha256


@pytest.fixture
def keys(tmp_path):
    for name in ("site key", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    line = f"site@example.org {(tmp_path / 'site key.pub').read_text().strip()}\r\n"
    (tmp_path / "signers").write_bytes(line.encode("utf-8-sig"))  # as Notepad saves it
    return str(tmp_path / "signers")


@pytest.fixture(params=["folder", "http", "github"])
def fetch(request, tmp_path, monkeypatch):
    """Fetch from the folder `served`, as it then is, through each kind of source."""
    if request.param == "folder":
        monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(tmp_path / "served"))
    remote = (
        None
        if request.param == "folder"
        else request.getfixturevalue({"http": "server"}.get(request.param, "github"))
    )

    def fetch(tag=TAG):
        if request.param == "github":
            remote.releases.clear()
            for folder in (tmp_path / "served").iterdir():
                remote.add(folder)
        return PtxasSearchSpace(tag=tag).retrieve()

    return fetch


def test_with_keys_only_a_rightly_signed_release_passes_the_cache_included(
    fetch, keys, tmp_path, monkeypatch
):
    folder = make_release(tmp_path / "served")
    cached = fetch()
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    with pytest.raises(ValueError, match="not signed"):
        fetch()
    cli("sign", folder, "--key", "stranger")
    with pytest.raises(ValueError, match="not by a key"):
        fetch()
    cli("sign", folder, "--key", "site key")
    assert fetch() == cached
    shutil.copytree(folder, folder.with_name(NEXT_TAG))
    with pytest.raises(ValueError, match="re-tagged"):
        fetch(NEXT_TAG)
    edit_manifest(folder.with_name(NEXT_TAG), lambda manifest: manifest.update(tag=NEXT_TAG))
    with pytest.raises(ValueError, match="does not match"):
        fetch(NEXT_TAG)


def test_a_pin_needs_no_keys(fetch, tmp_path):
    digest = sha256((make_release(tmp_path / "served") / "manifest.json").read_bytes())
    assert fetch(f"{TAG}@sha256:{digest.upper()}").is_file()
    with pytest.raises(ValueError, match="not the pinned"):
        fetch(f"{TAG}@sha256:{digest[::-1]}")


def test_a_key_that_is_withdrawn_stops_counting_in_the_cache(server, keys, tmp_path, monkeypatch):
    cli("sign", make_release(server.root), "--key", "site key")
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    path = PtxasSearchSpace(tag=TAG).retrieve()
    monkeypatch.setenv("CIQ_OFFLINE", "1")
    assert PtxasSearchSpace(tag=TAG).retrieve() == path
    (tmp_path / "signers").write_text("")
    with pytest.raises(CatalogError, match="not by a key"):
        PtxasSearchSpace(tag=TAG).retrieve()


def test_mirror_and_verify_obey_the_keys_and_keep_the_signature(keys, tmp_path, monkeypatch):
    folder = make_release(tmp_path / "origin")
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    assert "not signed" in cli("mirror", "copy", "--from", "origin", status=1).stderr
    assert "not signed" in cli("verify", "origin", status=1).stderr
    cli("sign", folder, "--key", "site key")
    cli("mirror", "--archive", "a.zip", "--from", "origin")
    assert cli_json("verify", "a.zip")["releases"][0]["signature"] == "trusted"


def test_the_bundle_needs_no_signature(keys, monkeypatch):
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    assert PtxasSearchSpace().load().compiler == "ptxas"


@pytest.mark.parametrize(
    ("option", "message"),
    [('namespaces="git"', "only for other namespaces"), ('valid-before="20200101"', "has expired")],
)
def test_a_restricted_signer_is_not_called_tampering(tmp_path, keys, monkeypatch, option, message):
    cli("sign", make_release(tmp_path / "origin"), "--key", "site key")
    (tmp_path / "signers").write_text(f"site {option} {(tmp_path / 'site key.pub').read_text()}")
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    assert message in cli("verify", "origin", status=1).stderr


def test_signing_again_warns_of_a_changed_release_and_of_an_untrusted_key(keys, monkeypatch):
    folder = make_release("served")
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    assert not cli("sign", folder, "--key", "site key").stderr
    assert "clients will refuse" in cli("sign", folder, "--key", "stranger").stderr
    assert not cli("sign", folder, "--key", "site key").stderr
    edit_manifest(folder, lambda manifest: manifest.update(generated_at="2025-05-01T00:00:00Z"))
    assert "changed after signing" in cli("sign", folder, "--key", "site key").stderr


def test_verify_names_every_release_that_is_not_trusted(keys, monkeypatch):
    for tag in (TAG, NEXT_TAG):
        make_release("site", tag)
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", keys)
    complaint = cli("verify", "site", status=1).stderr
    assert TAG in complaint and NEXT_TAG in complaint
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", "absent-keys")
    assert cli("verify", "site", status=1).stderr.count("absent-keys") == 1
