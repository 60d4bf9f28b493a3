import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from catalog import PtxasSearchSpace
from catalog.release.folder import update_index
from tests.support import COMMAND, TAG, cli, cli_json, contents, make_release, wait_until
from tests.support.servers import Reply

DATA = bytes(range(256)) * 4096


@pytest.fixture(autouse=True)
def folder(server):
    release = make_release(server.root, assets={"13.3": DATA})
    update_index(server.root)
    return release


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_a_hit_writes_nothing_and_opens_no_socket(server, tmp_path):
    first = PtxasSearchSpace().retrieve()
    before, requests = stamps(tmp_path / "cache"), len(server.requests)
    provider = PtxasSearchSpace()
    assert provider.retrieve() == first
    assert provider.resolution_metadata.source == "cache"
    assert (stamps(tmp_path / "cache"), len(server.requests)) == (before, requests)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"3", b"4"), None],
)
def test_damage_to_any_file_heals(tmp_path, damage):
    PtxasSearchSpace().retrieve()
    for name, data in contents(tmp_path / "cache").items():
        path = tmp_path / "cache" / name
        if damage:
            path.write_bytes(damage(data))
        else:
            path.unlink()
            path.mkdir()
        assert PtxasSearchSpace().retrieve().read_bytes() == DATA


def test_a_release_that_was_replaced_at_its_source_heals(server, folder):
    PtxasSearchSpace().retrieve().unlink()
    shutil.rmtree(folder)
    make_release(server.root, assets={"13.3": b"replaced"})
    assert PtxasSearchSpace().retrieve().read_bytes() == b"replaced"


def test_32_processes_share_one_cold_cache(tmp_path):
    code = "import catalog; print(catalog.PtxasSearchSpace().retrieve())"
    running = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
        for _ in range(32)
    ]
    (path,) = {process.communicate()[0].strip() for process in running}
    assert {process.returncode for process in running} == {0}
    assert (tmp_path / path).read_bytes() == DATA
    assert not list((tmp_path / "cache").rglob(".partial*"))


@pytest.mark.parametrize("name", ["index.json", "manifest.json", ".bin"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_kill_at_any_moment_of_a_download_does_no_harm(server, name, share):
    stalled, release = threading.Event(), threading.Event()

    def stall(data):
        yield data[: int(len(data) * share)]
        stalled.set()
        release.wait(60)

    server.fail(name, lambda data: Reply(200, stall(data), {"Content-Length": len(data)}), times=1)
    with subprocess.Popen([*COMMAND, "fetch", "ptxas", "13.3"]) as process:
        wait_until(stalled.is_set)
        process.kill()
    release.set()
    assert PtxasSearchSpace().retrieve().read_bytes() == DATA


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_colleagues_can_read_a_shared_cache(tmp_path):
    cli("fetch", "ptxas", "13.3", umask=0o002)
    assert {path.stat().st_mode & 0o664 for path in (tmp_path / "cache").rglob("*")} == {0o664}


def test_prune_and_clear_touch_only_our_own_files(tmp_path):
    asset = PtxasSearchSpace(tag=TAG).retrieve()
    theirs = {"notes.txt": b"a", "v1/blobs/mine.bin": b"b", f"{TAG}/manifest.json": b"c"}
    for name, data in theirs.items():
        (tmp_path / "cache" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "cache" / name).write_bytes(data)
    for name in ("0" * 16, "1" * 16):
        (asset.parent / f".partial-{name}").touch()
    os.utime(asset.parent / f".partial-{'0' * 16}", (0, 0))
    asset.write_bytes(b"damaged")
    assert cli_json("cache", "info")["files"] == 5
    assert cli_json("cache", "prune")["files"] == 2
    assert cli_json("cache", "clear")["files"] == 3
    assert contents(tmp_path / "cache") == theirs


@pytest.mark.parametrize("tag", ["latest", TAG])
def test_a_plain_hit_imports_little_and_says_what_the_whole_client_does(server, tag):
    PtxasSearchSpace().retrieve()
    whole = PtxasSearchSpace(tag=tag, source=server.url)
    whole.retrieve()
    code = (
        f"import catalog, json, sys; p = catalog.PtxasSearchSpace(tag={tag!r}); p.retrieve(); "
        "print(json.dumps([p.resolution_metadata.as_dict(), 'msgspec' in sys.modules]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code])
    assert json.loads(printed) == [whole.resolution_metadata.as_dict(), False]
