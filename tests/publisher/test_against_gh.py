"""GitHub's own client is the independent witness for both the publisher and the simulator."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from catalog import PtxasSearchSpace, publish
from tests.support import TAG, contents
from tests.support.github import TOKEN
from tests.support.servers import Reply, Server

pytestmark = pytest.mark.skipif(
    not shutil.which("gh") or sys.platform != "linux", reason="needs gh on Linux"
)


@pytest.fixture
def proxy(github):
    """Takes the names that gh uses to the simulator's ports, and refuses all others."""
    servers = {"api.github.localhost": github.api, "uploads.github.localhost": github.uploads}

    def forward(request):
        if request.host not in servers:
            return Reply(502)
        with closing(HTTPConnection(*servers[request.host].server_address)) as connection:
            target = f"{request.path}?{urlencode(request.query)}"
            connection.request(request.method, target, request.body, dict(request.headers))
            answer = connection.getresponse()
            return Reply(answer.status, answer.read(), dict(answer.headers))

    with Server(forward) as server:
        yield server


@pytest.fixture
def gh(proxy, tmp_path):
    environment = {
        **os.environ,
        "GH_HOST": "github.localhost",
        "GH_TOKEN": TOKEN,
        "GH_REPO": "acme/spaces",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "GH_TELEMETRY": "false",
        "GH_PROMPT_DISABLED": "1",
        "GH_CONFIG_DIR": str(tmp_path / "gh"),
        "HTTP_PROXY": proxy.url,
        "HTTPS_PROXY": proxy.url,
    }
    return lambda *words: subprocess.run(
        ["gh", "release", *words], env=environment, check=True, timeout=60
    )


def test_gh_downloads_what_we_published(gh, folder, tmp_path):
    publish(folder, "acme/spaces")
    gh("download", TAG, "--dir", "out")
    assert contents(tmp_path / "out") == contents(folder)


def test_we_read_what_gh_published(gh, github, folder):
    github.drops_tags = False
    gh("create", TAG, *folder.iterdir(), "--notes", "by gh", "--latest=false")
    assert (
        PtxasSearchSpace().retrieve().read_bytes()
        == (folder / "ptxas13.3_search_space.bin").read_bytes()
    )
    assert publish(folder, "acme/spaces").state == "unchanged"
    assert (
        len(
            {
                server.url
                for server in (github.api, github.uploads, github.storage)
                if server.requests
            }
        )
        == 3
    )
