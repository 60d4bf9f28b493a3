"""The whole line, with real commands: probe, build, verify, mirror, fetch, tune, apply."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from catalog.base.gpu import gpu_architecture
from catalog.compilers.discovery import identify

WORK = Path("build/demo")
TAG = "search-spaces-2026.01.01-demo"
KERNEL = "examples/spilling/ridge.cu"


def step(title, *arguments, capture=False):
    words = [str(argument) for argument in arguments]
    print(f"\n# {title}\n$ ciq-catalog {shlex.join(words)}", flush=True)
    done = subprocess.run(
        [sys.executable, "-m", "catalog", *words],
        stdout=subprocess.PIPE if capture else None,
        text=True,
    )
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def main(installed_nvcc=None):
    shutil.rmtree(WORK, ignore_errors=True)
    os.environ["CIQ_CACHE_DIR"] = str(WORK / "cache")
    os.environ.pop("CIQ_TRUSTED_KEYS", None)
    path = installed_nvcc or step(
        "Install NVIDIA's wheels", "toolchain", "install", "nvcc", "13.3", capture=True
    )
    nvcc = Path(os.path.relpath(path.strip()))
    ptxas, began = nvcc.with_name("ptxas"), time.monotonic()

    step("Find which of ptxas's options change the code", "probe", ptxas)
    step(
        "Build a release from that probe",
        "build",
        "--compiler",
        ptxas,
        "--tag",
        TAG,
        "-o",
        WORK / "built",
    )
    step("Verify it", "verify", WORK / "built")
    step("Mirror it, as a closed site would", "mirror", WORK / "mirror", "--from", WORK / "built")
    os.environ["CIQ_SEARCH_SPACES_DIR"] = str(WORK / "mirror")
    print(f"\n$ export CIQ_SEARCH_SPACES_DIR={WORK / 'mirror'}")
    step("Fetch from that mirror", "fetch", "ptxas", identify(ptxas).version)

    if gpu_architecture():
        title, goal = (
            "Make a kernel faster on this GPU",
            ["--launch", "examples/spilling/launch.toml"],
        )
    else:
        title = "There is no GPU here, so rid a kernel of its spills"
        goal = ["--arch", "sm_90", "--block", "256", "--objective", "spills"]
    step(title, "tune", KERNEL, *goal, "--compiler", nvcc, "-o", WORK / "run")
    step("Apply the recipe", "apply", WORK / "run/recipe.json", KERNEL, "-o", WORK / "ridge.cubin")
    step("Write the report", "report", WORK / "run")
    print(f"\nDone in {time.monotonic() - began:.0f} s after the downloads.")


if __name__ == "__main__":
    main(*sys.argv[1:])
