import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from catalog import PtxasSearchSpace
from catalog.client.locate import named_source
from catalog.client.mirror import mirror_release
from catalog.release.folder import open_catalog, open_release, tags_in, update_index
from tests.support import (
    COMMAND,
    NEXT_TAG,
    TAG,
    cli,
    cli_json,
    contents,
    make_release,
    sha256,
    wait_until,
)
from tests.support.servers import Reply

# Dies like a kill, with no cleaning up, at the Nth change that it makes to the disk.
DYING = """
import itertools, os, sys
from catalog.cli import main
count, last = itertools.count(), int(sys.argv.pop(1))
def hook(event, arguments):
    if event in ("os.rename", "os.link", "os.remove", "os.rmdir") and next(count) == last:
        os._exit(9)
import catalog.cli.mirroring
sys.addaudithook(hook)
main()
"""


@pytest.fixture
def origin(server):
    make_release(server.root, TAG, {"13.0": b"shared", "13.3": b"old"})
    folder = make_release(
        server.root, NEXT_TAG, {"13.0": b"shared", "13.3": b"new", "13.4": b"more"}
    )
    (folder / "NOTICE.txt").write_bytes(b"listed, but in no entry")
    with (folder / "SHA256SUMS.txt").open("ab") as listing:
        listing.write(f"{sha256(b'listed, but in no entry')} *NOTICE.txt\n".encode())
    update_index(server.root)
    return server.root


def assets_fetched(server):
    names = sorted(r.path.rpartition("/")[2] for r in server.requests if r.path.endswith(".bin"))
    server.requests.clear()
    return [name[5:9] for name in names]


@pytest.mark.parametrize("kind", ["http", "folder", "github", "github url", "archive"])
def test_every_source_gives_the_same_bytes(origin, server, github, tmp_path, kind):
    for tag in tags_in(origin):
        github.add(origin / tag)
    if kind == "archive":
        cli("mirror", "--archive", "all.zip", "--all")
    source = {
        "http": server.url,
        "folder": origin,
        "github": "acme/spaces",
        "github url": f"{github.web.url}/acme/spaces",
        "archive": "all.zip",
    }
    done = cli("mirror", "my copy", "--from", source[kind], "--all")
    assert contents(tmp_path / "my copy") == contents(origin)
    assert f"({kind.split()[0]})" in done.stderr
    assert f"'{tmp_path / 'my copy' / NEXT_TAG}'" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU sha256sum")
def test_sha256sum_agrees_with_a_mirror_of_the_bundle(tmp_path):
    (release,) = cli_json("mirror", "copy")["releases"]
    done = subprocess.run(
        ["sha256sum", "-c", "--strict", "SHA256SUMS.txt"], cwd=release["path"], capture_output=True
    )
    assert (done.returncode, done.stdout.count(b": OK")) == (0, release["files"] - 1)


def test_only_what_is_missing_or_damaged_is_fetched(origin, server, tmp_path):
    cli("mirror", "copy", "--tag", TAG)
    assert assets_fetched(server) == ["13.0", "13.3"]
    cli("mirror", "copy", "--all")
    assert assets_fetched(server) == ["13.3", "13.4"]
    (tmp_path / "copy" / TAG / "ptxas13.3_search_space.bin").write_bytes(b"rot")
    (tmp_path / "copy" / NEXT_TAG / "manifest.json").write_bytes(b"{ro")
    cli("mirror", "copy", "--all")
    assert assets_fetched(server) == ["13.3"]
    assert contents(tmp_path / "copy") == contents(origin)


def test_a_failed_mirror_shows_nothing_and_resumes(origin, server, tmp_path):
    server.fail("13.4_search_space.bin", lambda data: Reply(200, data.upper()))
    assert "SHA-256" in cli("mirror", "copy", status=1).stderr
    assert tags_in(tmp_path / "copy") == []
    server.heal()
    assets_fetched(server)
    cli("mirror", "copy")
    assert assets_fetched(server) == ["13.4"]


def test_a_kill_at_any_step_leaves_readers_whole_releases(origin, tmp_path, monkeypatch):
    source, copy = named_source(str(origin)), tmp_path / "copy"
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(copy))
    for step in range(1000):
        shutil.rmtree(copy, ignore_errors=True)
        mirror_release(source, TAG, copy)
        command = [sys.executable, "-c", DYING, str(step), "mirror", copy, "--from", origin]
        status = subprocess.run(command, capture_output=True).returncode
        for tag in {*tags_in(copy), *json.loads((copy / "index.json").read_text())["tags"]}:
            open_release(copy / tag)
        assert PtxasSearchSpace().retrieve().read_bytes() in (b"old", b"new")
        mirror_release(source, "latest", copy)
        assert contents(copy / NEXT_TAG) == contents(origin / NEXT_TAG)
        assert len(open_catalog(copy)) == 2
        if status != 9:
            break
    assert (status, step > 10) == (0, True)


def test_mirrors_that_race_agree(origin, tmp_path):
    running = [
        subprocess.Popen([*COMMAND, "mirror", "copy", "--all"], stdout=subprocess.DEVNULL)
        for _ in range(6)
    ]
    assert [process.wait() for process in running] == [0] * 6
    assert [contents(r.folder) for r in open_catalog(tmp_path / "copy")] == [
        contents(origin / t) for t in (TAG, NEXT_TAG)
    ]


@pytest.mark.parametrize("is_repair", [False, True])
def test_a_file_that_another_mirror_tidies_away_is_fetched_again(
    origin, tmp_path, monkeypatch, is_repair
):
    source, copy, link = named_source(str(origin)), tmp_path / "copy", os.link
    if is_repair:
        mirror_release(source, TAG, copy)
        (copy / TAG / "ptxas13.3_search_space.bin").write_bytes(b"rot")

    def too_late(waiting, target):
        monkeypatch.setattr(os, "link", link)
        waiting.unlink()
        link(waiting, target)

    monkeypatch.setattr(os, "link", too_late)
    mirror_release(source, TAG, copy)
    assert contents(copy / TAG) == contents(origin / TAG)
    assert sorted(path.name for path in copy.iterdir()) == ["index.json", TAG]


def test_a_tag_is_never_replaced_with_other_bytes(origin, tmp_path):
    before = contents(make_release(tmp_path / "copy", TAG))
    assert "never replaced" in cli("mirror", "copy", "--tag", TAG, status=1).stderr
    assert contents(tmp_path / "copy" / TAG) == before


def test_an_archive_is_the_same_each_time_and_verify_finds_its_damage(origin, tmp_path):
    for name in ("a.zip", "b.zip"):
        cli("mirror", "--archive", name, "--all")
    data = (tmp_path / "a.zip").read_bytes()
    assert data == (tmp_path / "b.zip").read_bytes()
    assert [release["tag"] for release in cli_json("verify", "a.zip")["releases"]] == [
        TAG,
        NEXT_TAG,
    ]
    for damaged in (data.replace(b"more", b"less"), data[: len(data) // 2]):
        (tmp_path / "b.zip").write_bytes(damaged)
        assert "not a whole zip" in cli("verify", "b.zip", status=1).stderr


@pytest.mark.parametrize("name", ["../evil", f"{TAG}/../../evil", "/evil", "C:/evil"])
def test_an_archive_cannot_write_outside_the_destination(origin, tmp_path, name):
    cli("mirror", "--archive", "a.zip")
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr(name, b"x")
    assert "not a plain name" in cli("mirror", "deep/copy", "--from", "a.zip", status=1).stderr
    assert not (tmp_path / "deep").exists()


def test_a_kill_during_a_download_leaves_the_index_true(origin, server):
    stalled, release = threading.Event(), threading.Event()

    def stall(_):
        stalled.set()
        release.wait(60)
        return Reply(404)

    server.fail("13.4_search_space.bin", stall)
    with subprocess.Popen([*COMMAND, "mirror", "copy", "--all"]) as process:
        wait_until(stalled.is_set)
        process.kill()
    release.set()
    assert json.loads(Path("copy/index.json").read_text())["tags"] == [TAG]
    cli("verify", "copy")
