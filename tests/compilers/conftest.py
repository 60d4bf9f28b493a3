import json
import shutil

import pytest

from tests.support import RIDGE, cli

NEIGHBOUR = """
__global__ void neighbour(float* x, int n) { for (int i = 0; i < n; ++i) x[i] += x[i * n] / 3; }
int main() {}
"""


@pytest.fixture(scope="session")
def tuned_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    shutil.copy(RIDGE, folder / "ridge.h")
    (folder / "k.cu").write_text('#include "ridge.h"\n' + NEIGHBOUR)
    common = ["k.cu", "--kernel", "ridge", "--arch", "sm_90", "--block", 256, "--budget", 24]
    cli("tune", *common, "-o", "run", cwd=folder)
    cli("tune", *common, "--flags-only", "-o", "flags", cwd=folder)
    return folder


@pytest.fixture
def recipe(tuned_once, tmp_path):
    """A tuned project in the current folder. Calling this edits run/recipe.json, and returns it."""
    shutil.copytree(tuned_once, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "run/recipe.json"

    def edit(**changes):
        path.write_text(json.dumps(edited := json.loads(path.read_text()) | changes))
        return edited

    return edit
