import pytest

from tests.support import make_release
from tests.support.github import TOKEN


@pytest.fixture(autouse=True)
def token(github, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)


@pytest.fixture
def folder(tmp_path):
    return make_release(tmp_path / "built")
