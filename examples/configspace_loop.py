"""A random search through ConfigSpace. Needs nvcc and the `configspace` extra, and no GPU."""

from pathlib import Path

from catalog import Candidate, PtxasSearchSpace

SOURCE = Path(__file__).parent / "spilling/ridge.cu"
space = PtxasSearchSpace(version="auto").load()


def size(candidate: Candidate) -> int:
    return len(candidate.compile(SOURCE, arch="sm_90", block=256))


configurations = space.to_configspace()
configurations.seed(0)
best = min(map(space.candidate, configurations.sample_configuration(16)), key=size)
print(f"{size(space.candidate({}))} bytes -> {size(best)} bytes with {best.controls}")
