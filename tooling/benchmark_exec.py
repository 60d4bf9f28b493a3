"""What `exec` adds to one compile when its folder holds 100 recipes. Needs nvcc, and no GPU."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from catalog.compilers import discovery

ROUNDS = 15
RIDGE = Path(__file__).parent.parent / "examples/spilling/ridge.cu"
COMMAND = [sys.executable, "-m", "catalog"]


def seconds(command, folder):
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def write_recipes(folder):
    """One real recipe for k.cu, and 99 like it for kernels of other files."""
    search = ["tune", "k.cu", "--arch=sm_90", "--block=256", "--budget=4", "-o", "run"]
    seconds([*COMMAND, *search], folder)
    recipe = json.loads((folder / "run/recipe.json").read_text())
    (folder / "recipes").mkdir()
    shutil.copy(folder / "run/recipe.json", folder / "recipes")
    for number in range(99):
        source = {"name": f"file{number}.cu", "sha256": f"{number:064x}"}
        other = recipe | {"kernel": f"kernel{number}(float*)", "source": source}
        (folder / f"recipes/{number}.json").write_text(json.dumps(other))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copy(RIDGE, folder / "k.cu")
        (folder / "other.cu").write_text("__global__ void other(int* x) { x[0] = 1; }")
        write_recipes(folder)
        for label, source in (("a recipe applies", "k.cu"), ("none concerns it", "other.cu")):
            plain = [discovery.find("nvcc").path, "-arch=sm_90", "-cubin", source]
            ours = [*COMMAND, "exec", "--strict", "recipes", "--", *plain]
            pairs = [(seconds(plain, folder), seconds(ours, folder)) for _ in range(ROUNDS)]
            alone = statistics.median(first for first, _ in pairs)
            added = statistics.median(second - first for first, second in pairs)
            print(f"{label}: nvcc takes {alone:.2f} s, and exec adds {added:.2f} s")


if __name__ == "__main__":
    main()
