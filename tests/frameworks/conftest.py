import importlib
import subprocess
import sys

import pytest

from tests.support import EXAMPLES


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run_example():
    return lambda name: subprocess.check_output(
        [sys.executable, EXAMPLES / f"{name}.py"], text=True
    )
