"""An audit that lacks its advisories, or has nothing to check, is never an all-clear."""

import shutil
import subprocess
import zipapp
import zipfile
from pathlib import Path

import pytest

from catalog import CatalogWarning
from catalog.client.advisories import bundled_data, newest_knowledge
from catalog.client.cache import Cache
from catalog.client.resolution import resolve
from tests.support import NEXT_TAG, ROOT, TAG, cli, cli_json, make_release, script
from tests.support.advisories import ADVISORY
from tests.support.builds import write
from tests.support.servers import Reply

FAULT = ADVISORY.partition("architectures")[0]


@pytest.fixture
def clean(assembled):
    """The arguments of a strict audit that passes with the bundle's advisories."""
    cubin = assembled("13.3", "sm_80")
    ignored = [f"--ignore={each['id']}" for each in cli_json("audit", cubin)["findings"]]
    return ["audit", cubin, "--strict", *ignored]


def refuse_all(server):
    server.fail("", lambda _: Reply(403))


def test_a_catalog_folder_that_is_gone_is_a_gap(clean, monkeypatch):
    cli(*clean)
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", "gone")
    (gap,) = cli_json(*clean, status=1)["gaps"]
    assert "no catalog folder" in gap["reason"]
    assert "Things not checked: 1" in " ".join(cli(*clean[:2]).stdout.split())
    monkeypatch.setenv("CIQ_SITE_ONLY", "1")
    refused = cli(*clean[:2], status=1)
    assert "CIQ_SITE_ONLY" in refused.stderr and not refused.stdout


@pytest.mark.parametrize("offline", ["0", "1"])
def test_a_server_that_was_never_read_is_a_gap(clean, server, monkeypatch, offline):
    refuse_all(server)
    monkeypatch.setenv("CIQ_OFFLINE", offline)
    (gap,) = cli_json(*clean, status=1)["gaps"]
    assert "are left out" in gap["reason"]
    monkeypatch.setenv("CIQ_SITE_ONLY", "1")
    assert "CIQ_SITE_ONLY" in cli(*clean[:2], status=1).stderr


def test_the_server_is_asked_each_time_unless_offline(clean, server, monkeypatch):
    monkeypatch.setenv("CIQ_SITE_ONLY", "1")
    closed = make_release("theirs")
    cli("build", write("empty.toml", ""), "--from", closed, "--tag", TAG, "-o", "served")
    cli(*clean)
    cli("build", write("new.toml", FAULT), "--from", TAG, "--tag", NEXT_TAG, "-o", "served")
    assert "Advisory levels" in cli(*clean, status=1).stdout

    refuse_all(server)
    report = cli_json(*clean, "--ignore=levels", status=1)
    assert "levels" in [each["id"] for each in report["findings"]]
    assert "Newer advisories may be missing" in report["gaps"][0]["reason"]
    monkeypatch.setenv("CIQ_OFFLINE", "1")
    server.requests.clear()
    cli(*clean, "--ignore=levels")
    assert not server.requests


def test_a_second_gpu_is_never_dropped_in_silence():
    gpus = ["--arch=sm_90", "--arch=sm_80"]
    assert "takes one GPU" in cli("audit", ".", *gpus, status=2).stderr
    assert "takes one GPU" in cli("diff", "ptxas:12.8", "ptxas:13.3", *gpus, status=2).stderr
    assert "only for sm_80" in cli("show", "ptxas", "13.3", *gpus).stderr


def test_a_named_path_in_which_nothing_was_checked_is_a_gap(assembled, audited):
    Path("empty/inner").mkdir(parents=True)
    write("texts/notes.txt", "text")
    ampere = assembled("13.3", "sm_80")
    hopper = assembled("13.3", "sm_90")
    with zipfile.ZipFile("ampere.whl", "w") as wheel:
        wheel.write(ampere, "lib/k.cubin")
    for alone in ("empty", "texts", ampere):
        assert audited(alone, gpu="sm_90", strict=True).failed
        assert not audited(alone, gpu="sm_90").failed
    report = cli_json("audit", hopper, "empty", "texts", ampere, "ampere.whl", "--arch=H100")
    assert [gap["path"] for gap in report["gaps"]] == ["empty", str(ampere), "ampere.whl"]
    Path("k.ptx").unlink()
    assert not audited(".", gpu="sm_90").gaps


def test_this_packages_own_samples_are_passed_over_unless_named_or_changed(audited):
    shutil.copytree(ROOT / "catalog", "env/catalog", ignore=shutil.ignore_patterns("*.py*"))
    assert [gap.path for gap in audited("env").gaps] == ["env"]
    sample = Path("env/catalog/builders/corpus/kernels.ptx")
    assert audited(sample).binaries
    sample.write_text(sample.read_text() + "\n")
    assert audited("env").binaries


def test_a_wrapper_and_a_thin_archive_each_get_their_next_step(audited):
    assert "audit the program that it runs" in audited(script("nvcc", "exit 1")).gaps[0].reason
    subprocess.run(["ar", "qT", "thin.a", "nvcc"], check=True)
    assert "`ar t` lists them" in audited("thin.a").gaps[0].reason


@pytest.fixture
def site(clean):
    """A catalog folder in which only the newest release has an advisory for the clean cubin."""
    closed = make_release("theirs")
    cli("build", write("empty.toml", ""), "--from", closed, "--tag", TAG, "-o", "served")
    first = Path("served", TAG)
    cli("build", write("new.toml", FAULT), "--from", first, "--tag", NEXT_TAG, "-o", "served")
    return Path("served")


def test_a_servers_advisories_count_with_an_unwritable_cache(clean, site, server, monkeypatch):
    monkeypatch.setenv("CIQ_CACHE_DIR", f"{write('file', '')}/cache")
    assert "Advisory levels" in cli(*clean, status=1).stdout


def test_a_read_only_caches_release_does_not_hide_the_servers_latest(site, server, monkeypatch):
    def has_fault():
        knowledge, _ = newest_knowledge()
        return "levels" in [each.id for each in knowledge.advisories]

    resolve(TAG)
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "_store_if_writable", lambda *_: None)  # root ignores permissions
        assert has_fault()
    resolve(NEXT_TAG)
    cli("withdraw", site, NEXT_TAG, "--reason", "A false report.")
    monkeypatch.setattr(Cache, "_store_if_writable", lambda *_: None)
    with pytest.warns(CatalogWarning, match="read-only"):
        assert not has_fault()


def test_a_folder_whose_newest_release_is_lost_is_a_gap(clean, site, monkeypatch):
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(site))
    older = site / TAG / "manifest.json"
    older.rename("kept")
    cli(*clean, "--ignore=levels")
    Path("kept").rename(older)

    (site / NEXT_TAG / "manifest.json").unlink()
    (gap,) = cli_json(*clean, status=1)["gaps"]
    assert NEXT_TAG in gap["reason"]
    (site / "index.json").rename("kept")
    assert cli_json(*clean, status=1)["gaps"] == [gap]
    Path("kept").rename(site / "index.json")
    shutil.rmtree(site / NEXT_TAG)
    assert cli_json(*clean, status=1)["gaps"] == [gap]


def test_a_lost_release_stops_a_gate_and_an_audit_of_the_site_alone(clean, site, monkeypatch):
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(site))
    shutil.rmtree(site / NEXT_TAG)
    cubin = clean[1]
    assert NEXT_TAG in cli("diff", cubin, cubin, "--fail-on", "advisories", status=1).stderr
    monkeypatch.setenv("CIQ_SITE_ONLY", "1")
    assert NEXT_TAG in cli("audit", cubin, status=1).stderr


def test_a_gate_on_advisories_asks_the_server_each_time(site, server, assembled, monkeypatch):
    builds = [assembled(version, "sm_80") for version in ("12.9", "13.3")]
    ignored = [f"--ignore={each.id}" for each in bundled_data().advisories]
    gate = ["diff", *builds, "--fail-on", "advisories", *ignored]
    cli("withdraw", site, NEXT_TAG, "--reason", "Not yet.")
    cli(*gate)
    cli("withdraw", site, NEXT_TAG, "--undo")
    assert "gains levels" in cli(*gate, status=1).stdout

    refuse_all(server)
    assert "cannot be checked" in cli(*gate, "--ignore=levels", status=1).stderr
    monkeypatch.setenv("CIQ_OFFLINE", "1")
    cli(*gate, "--ignore=levels")


def test_a_read_only_caches_unsigned_release_does_not_hide_a_signed_one(site, server, monkeypatch):
    resolve(TAG)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    cli("sign", site, "--key", "key")
    monkeypatch.setenv("CIQ_TRUSTED_KEYS", str(write("keys", f"a {Path('key.pub').read_text()}")))
    monkeypatch.setattr(Cache, "_store_if_writable", lambda *_: None)
    knowledge, unread = newest_knowledge()
    assert "levels" in [each.id for each in knowledge.advisories] and not unread


def test_a_site_is_told_when_its_advisory_stops_counting(site):
    dropped = f"These advisories of {NEXT_TAG} no longer count"
    assert dropped in cli("withdraw", site, NEXT_TAG, "--reason", "Slow.").stderr
    assert not cli("withdraw", site, NEXT_TAG, "--undo").stderr

    keeping, lacking = "search-spaces-2099.01.01", "search-spaces-2099.02.01"
    cli("build", "empty.toml", "--from", site / NEXT_TAG, "--tag", keeping, "-o", "upstream")
    assert "no longer count" not in cli("mirror", site, "--from", "upstream").stderr
    cli("build", "empty.toml", "--from", site / TAG, "--tag", lacking, "-o", "upstream")
    tags = ["--tag", lacking, "--tag", "absent"]
    assert ": levels. To keep" in cli("mirror", site, "--from", "upstream", *tags, status=1).stderr


def test_a_retracted_advisory_may_go_in_silence(site):
    retracted = write("retracted.toml", f"{FAULT}revision = 2\nwithdrawn = 'No fault.'")
    cli(
        "build",
        retracted,
        "--from",
        site / NEXT_TAG,
        "--tag",
        "search-spaces-2099.01.01",
        "-o",
        site,
    )
    cli(
        "build", "empty.toml", "--from", site / TAG, "--tag", "search-spaces-2099.02.01", "-o", "up"
    )
    assert "no longer count" not in cli("mirror", site, "--from", "up").stderr


def test_a_pack_does_not_excuse_the_loss_of_every_release(clean, site, monkeypatch):
    make_release(site, "recipe-packs-2027.01.15")
    for tag in (TAG, NEXT_TAG):
        (site / tag / "manifest.json").unlink()
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(site))
    assert "Restore it" in cli_json(*clean, status=1)["gaps"][0]["reason"]


def test_a_pack_does_not_excuse_a_prefix_that_matches_no_tag(clean, site, monkeypatch):
    make_release(site, "recipe-packs-2027.01.15")
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(site))
    monkeypatch.setenv("CIQ_SS_TAG_PREFIX", "misspelt-")
    assert "CIQ_SS_TAG_PREFIX" in cli_json(*clean, status=1)["gaps"][0]["reason"]

    make_release("packs", "recipe-packs-2027.01.15")
    make_release("packs", "v1.0")
    Path("packs/backup-2027.02.01").mkdir()
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", "packs")
    cli(*clean)


def test_a_blank_library_is_a_gap_but_a_builds_placeholders_are_not(assembled, audited):
    write("build/script.so", "INPUT(libk.so.1)")
    write("build/empty.a", "")
    write("build/empty.o", "")
    write("build/empty.exe", "")
    assembled("13.3", "sm_80").rename("build/k.cubin")
    assert not audited("build").gaps
    blank = {"empty.so": b"", "zeros.o": bytes(9000), "zeros.so.1.2": bytes(9000)}
    for name, content in blank.items():
        Path("build", name).write_bytes(content)
    assert [Path(gap.path).name for gap in audited("build").gaps] == list(blank)


def test_a_package_a_pointer_and_a_half_copied_object_are_gaps(built, audited):
    whole = built("13.3", "-c", "-arch=sm_90").read_bytes()
    write("debian-binary", "2.0")
    write("build/libk.so", "version https://git-lfs.github.com/spec/v1")
    write("build/k.cu.obj", "version https://git-lfs.github.com/spec/v1")
    write("build/teapot.obj", "version https://git-lfs.github.com/spec/v1")
    subprocess.run(["ar", "qc", "build/k.deb", "debian-binary"], check=True)
    Path("build/half.o").write_bytes(whole[:1000].ljust(len(whole), b"\0"))
    Path("build/whole.o").write_bytes(whole)
    unread = [Path(gap.path).name for gap in audited("build").gaps]
    assert unread == ["half.o", "k.cu.obj", "k.deb", "libk.so"]


def test_a_zip_behind_a_shebang_is_opened(assembled, audited):
    write("app/__main__.py", "")
    assembled("13.3", "sm_80").rename("app/k.cubin")
    Path("dist").mkdir()
    zipapp.create_archive("app", "dist/app.pyz", "/usr/bin/env python3", compressed=True)
    (finding,) = audited("dist").findings
    assert finding.places[0].path == "dist/app.pyz!k.cubin"
