import errno
import gzip
import itertools
import os
import ssl
import time

import pytest
import trustme

from catalog import CatalogError, PtxasSearchSpace
from catalog.base import limits
from tests.support import TAG, contents, edit_manifest, make_release
from tests.support.servers import HANG_UP, FileServer, Reply

DATA = gzip.compress(bytes(range(256)) * 9, mtime=0)  # so that a mislabelled copy can be unpacked
GZIP = {"Content-Encoding": "gzip"}


def trickle(data):
    for byte in itertools.islice(itertools.cycle(data), 200):
        time.sleep(0.02)
        yield bytes([byte])


FAULTS = {
    "cut short": lambda data: Reply(200, [data[:-9]], {"Content-Length": len(data)}),
    "size of": lambda data: Reply(200, [data[:-9]]),
    "SHA-256": lambda data: Reply(200, data[::-1]),
    "larger than its limit": lambda data: Reply(200, itertools.repeat(data)),
    "web page": lambda data: Reply(200, b"\n<!DOCTYPE html><title>Sign in</title>"),
    "timed out": lambda data: Reply(200, trickle(data)),
    "timed out: under": lambda data: Reply(
        None, itertools.chain([b"HTTP/1.1 200 OK\r\nX: "], trickle(b"x"))
    ),
    "503": lambda data: Reply(503),
    "refused access": lambda data: Reply(403),
    "206": lambda data: Reply(206, data[:9]),
    "connection": lambda data: HANG_UP,
    "redirects": lambda data: Reply(302, itertools.repeat(data), {"Location": "x.bin"}),
}


@pytest.fixture
def folder(server):
    return make_release(server.root, assets={"13.3": DATA})


def fetch():
    return PtxasSearchSpace(tag=TAG).retrieve().read_bytes()


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_stores_nothing_and_needs_no_cleaning(
    server, folder, tmp_path, monkeypatch, message
):
    with monkeypatch.context() as patch:
        for name in ("STALL_SECONDS", "CONNECT_SECONDS") if "timed out" in message else ():
            patch.setattr(limits, name, 0.15)
        server.fail(".bin", FAULTS[message])
        with pytest.raises(CatalogError, match=message):
            fetch()
    assert not [
        name for name, data in contents(tmp_path / "cache").items() if not data.startswith(b"{")
    ]
    server.heal()
    assert fetch() == DATA


@pytest.mark.parametrize("fault", ["cut short", "503", "connection"])
def test_a_passing_fault_is_tried_again_a_bounded_number_of_times(server, folder, fault):
    server.fail("manifest.json", FAULTS[fault], times=limits.HTTP_TRIES)
    with pytest.raises(CatalogError):
        fetch()
    assert len(server.requests) == limits.HTTP_TRIES
    server.fail(".bin", FAULTS[fault], times=limits.HTTP_TRIES - 1)
    assert fetch() == DATA


def test_retry_after_is_obeyed(server, folder, waits):
    server.fail(".bin", lambda _: Reply(429, headers={"Retry-After": 7}), times=1)
    assert fetch() == DATA
    assert waits == [7]


@pytest.mark.parametrize(
    "pack", [gzip.compress, bytes], ids=["compressed on the way", "mislabelled"]
)
def test_the_hash_decides_what_a_content_encoding_meant(server, folder, pack):
    server.fail("", lambda data: Reply(200, pack(data), GZIP))
    assert fetch() == DATA


@pytest.mark.parametrize(
    "fault",
    [
        FAULTS["larger than its limit"],
        lambda _: Reply(200, gzip.compress(b" " * (limits.DOCUMENT_BYTES + 1)), GZIP),
    ],
)
def test_an_oversized_manifest_is_refused(server, folder, fault):
    server.fail("manifest.json", fault)
    with pytest.raises(ValueError, match=r"limit|not valid JSON"):
        fetch()


def test_names_and_tags_from_a_server_cannot_leave_their_folder(server, folder):
    edit_manifest(folder, lambda manifest: manifest["entries"][0].update(filename="../../evil"))
    (server.root / "index.json").write_text(
        f'{{"tags": ["{TAG}", "search-spaces-2030.01.01-/../../x"]}}'
    )
    with pytest.raises(ValueError, match="not a usable file name"):
        PtxasSearchSpace().retrieve()
    assert [request.path for request in server.requests] == ["/index.json", f"/{TAG}/manifest.json"]


def test_an_unknown_authority_is_named_and_can_be_trusted(folder, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with FileServer(folder.parent, context) as secure:
        monkeypatch.setenv("CIQ_SEARCH_SPACES_URL", secure.url)
        with pytest.raises(
            CatalogError, match=r"unknown certificate authority.*REQUESTS_CA_BUNDLE"
        ):
            fetch()
        authority.cert_pem.write_to_path("authority.pem")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "authority.pem")
        assert fetch() == DATA


def test_a_failed_proxy_is_named_without_its_password(folder, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://me:hunter2@127.0.0.1:9")
    with pytest.raises(CatalogError, match="proxy failed") as raised:
        fetch()
    assert "hunter2" not in str(raised.value)


def test_a_mirrors_password_is_sent_but_never_shown(server, folder, monkeypatch):
    monkeypatch.setenv("CIQ_SEARCH_SPACES_URL", server.url.replace("://", "://me:hunter2@"))
    with pytest.raises(LookupError, match="no such tag") as raised:
        PtxasSearchSpace(tag="absent").retrieve()
    assert "hunter2" not in str(raised.value)
    assert server.requests[0].headers["Authorization"].startswith("Basic ")


def test_a_full_disk_is_named(folder, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CatalogError, match=r"disk is full.*CIQ_CACHE_DIR"):
        fetch()
    assert contents(tmp_path / "cache") == {}


def test_offline_opens_no_socket(server, folder, monkeypatch):
    monkeypatch.setenv("CIQ_OFFLINE", "true")
    with pytest.raises(CatalogError, match="CIQ_OFFLINE"):
        fetch()
    assert not server.requests
