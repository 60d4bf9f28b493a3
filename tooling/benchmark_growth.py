"""Whether time follows the job: each command at one size, and at ten times that size."""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

from tooling.benchmark_client import COMMAND, release, run

KERNEL = """__global__ void k{number}(float* x, int n) {{
    for (int i = 0; i < n; ++i) x[i] += x[i * n] / {number}.5f;
}}
"""
SEARCH = [*COMMAND, "tune", "k.cu", "--kernel=k0", "--arch=sm_90", "--block=256", "-orun"]


def write_kernels(count):
    Path("k.cu").write_text("".join(KERNEL.format(number=number) for number in range(count)))


def parameters(count):
    write_kernels(1)
    options = [f"--parameter=P{number}=1,2,3,4,5,6,7,8" for number in range(count)]
    return run(*SEARCH, "--budget=8", *options)


def kernels(count):
    write_kernels(count)
    return run(*SEARCH, "--budget=16")


def mirror(count):
    for number in range(count):
        release(f"rev{number}", ([os.urandom(1000)] for _ in range(5)))
    return run(*COMMAND, "mirror", "copy", "--from=served", "--all")


def mirror_again(count):
    mirror(count)
    return run(*COMMAND, "mirror", "copy", "--from=served", "--all")


def main():
    cases = {
        "parameters of 8 values": (parameters, 8),
        "kernels in a file": (kernels, 40),
        "releases in mirror --all": (mirror, 40),
        "the same, with nothing to do": (mirror_again, 40),
    }
    for name, (case, size) in cases.items():
        measured = []
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                measured.append(case(count))
        (small, small_memory), (large, large_memory) = measured
        print(
            f"{name}: {size} take {small:.1f} s and {small_memory:.0f} MB, "
            f"{10 * size} take {large:.1f} s and {large_memory:.0f} MB: {large / small:.1f}x"
        )


if __name__ == "__main__":
    main()
