"""The client beside pooch, each in new processes, against one server on loopback."""

import os
import statistics
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from catalog.base import files
from catalog.client.local_sources import bundle
from catalog.client.resolution import resolve
from catalog.release.folder import write_release
from catalog.schema.manifest import Entry

ROUND_TRIP_SECONDS = 0.05
ASSET_BYTES = 4096
COMMAND = ["-m", "catalog"]


class Handler(SimpleHTTPRequestHandler):
    """One round trip for a new connection, and one for each request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        time.sleep(self.server.round_trip)
        super().setup()

    def send_head(self):
        time.sleep(self.server.round_trip)
        return super().send_head()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    round_trip = 0.0


def release(suffix, assets):
    entries = []
    for number, asset in enumerate(assets):
        path = Path(f"asset{number}.bin")
        files.write_chunks(path, asset)
        entry = Entry(
            compiler="ptxas",
            compiler_version=f"13.{number}",
            filename=path.name,
            sha256=files.sha256_file(path),
            size_bytes=path.stat().st_size,
        )
        entries.append((entry, path))
    tag = f"search-spaces-2026.01.01-{suffix}"
    return write_release(Path("served"), tag, "2026-01-01", entries).manifest


def small_release(count):
    return release(count, ([os.urandom(ASSET_BYTES)] for _ in range(count)))


def run(*arguments):
    """Seconds and peak megabytes of a new Python process."""
    began, silent = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    command = [sys.executable, *map(str, arguments)]
    child = os.posix_spawn(
        sys.executable, command, os.environ, file_actions=[*silent, (os.POSIX_SPAWN_DUP2, 1, 2)]
    )
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def in_turns(rounds, *commands):
    """The median seconds of each command. The first round fills the caches, and is dropped."""
    rows = []
    for _ in range(rounds + 1):
        files.remove(Path("copy"))
        rows.append([run(*command)[0] for command in commands])
    return [statistics.median(column) for column in zip(*rows[1:], strict=True)]


def retrieval(manifest):
    return (
        "-c",
        f"import catalog; catalog.PtxasSearchSpace('13.0', tag='{manifest.tag}').retrieve()",
    )


def mirroring(manifest):
    return *COMMAND, "mirror", f"copy/{manifest.tag}", "--tag", manifest.tag


def with_pooch(manifest, folder, count):
    base = f"{os.environ['CIQ_SEARCH_SPACES_URL']}/{manifest.tag}/"
    registry = {entry.filename: entry.sha256 for entry in manifest.entries[:count]}
    create = f"pooch.create({folder!r}, {base!r}, registry={registry})"
    return "-c", f"import pooch; p = {create}; list(map(p.fetch, p.registry))"


def benchmark(server):
    size = len(resolve("latest", bundle()).manifest.entries)
    today, tenfold, fifty = map(small_release, (size, 10 * size, 50))

    ours, pooch = in_turns(31, retrieval(today), with_pooch(today, "pooch", 1))
    print(f"cache hit: {ours:.3f} s, pooch {pooch:.3f} s: {ours / pooch:.2f} of its time")

    server.round_trip = ROUND_TRIP_SECONDS
    ours, pooch = in_turns(3, mirroring(fifty), with_pooch(fifty, "copy/pooch", 50))
    print(f"50-asset mirror: {ours:.2f} s, pooch {pooch:.2f} s: {pooch / ours:.1f} times as fast")
    server.round_trip = 0

    for name, command in {
        "cache hit": retrieval,
        "mirror": mirroring,
        "verify": lambda manifest: (*COMMAND, "verify", f"served/{manifest.tag}"),
    }.items():
        small, large = in_turns(5, command(today), command(tenfold))
        print(
            f"{name}: {size} entries {small:.2f} s, {10 * size} {large:.2f} s: {large / small:.1f}x"
        )

    huge = release("huge", [(os.urandom(10**6) for _ in range(1000))])
    for name, command in {"fetch": retrieval, "hit": retrieval, "mirror": mirroring}.items():
        seconds, megabytes = run(*command(huge))
        print(f"1 GB asset, {name}: {seconds:.1f} s, {megabytes:.0f} MB")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        server = Server(("127.0.0.1", 0), partial(Handler, directory="served"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("CIQ_")]:
            del os.environ[name]
        os.environ["CIQ_SEARCH_SPACES_URL"] = f"http://127.0.0.1:{server.server_port}"
        os.environ["CIQ_CACHE_DIR"] = "cache"
        os.environ["no_proxy"] = "127.0.0.1"
        benchmark(server)


if __name__ == "__main__":
    main()
