"""The occupancy table, against what the newest toolkit says."""

import subprocess

import pytest

from catalog import CatalogWarning
from catalog.client.local_sources import bundle
from catalog.client.resolution import resolve
from catalog.code import occupancy
from catalog.controls import rendering
from catalog.schema.manifest import OPEN_FORMAT
from catalog.schema.versions import capability
from tests.support import open_unit
from tests.support.builds import write

PROGRAM = """#include <cuda/devices>
#include <cstdio>
int main() {
    for (int capability : {%s}) {
        auto sm = cuda::arch_traits_for(cuda::compute_capability(capability));
        std::printf("%%d %%d %%d %%zu\\n", capability, sm.max_threads_per_multiprocessor,
            sm.max_blocks_per_multiprocessor, sm.max_shared_memory_per_multiprocessor / 1024);
    }
}
"""


def test_the_table_agrees_with_the_toolkits_headers_on_all_that_it_targets(compiler):
    nvcc = compiler("nvcc", "13.5").path
    targets = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    write("traits.cu", PROGRAM % ", ".join(str(capability(each)) for each in targets))
    subprocess.run([nvcc, "traits.cu", "-o", "traits", f"-L{nvcc.parents[1]}/lib"], check=True)
    lines = subprocess.check_output(["./traits"], text=True).splitlines()
    stated = {row[0]: row[1:] for row in (tuple(map(int, line.split())) for line in lines)}
    assert 107 in stated
    assert {key: occupancy.MULTIPROCESSORS.get(key) for key in stated} == stated


def test_the_table_has_every_architecture_of_the_bundle():
    release = resolve("latest", bundle())
    ours = [e for e in release.manifest.entries if e.search_space_format == OPEN_FORMAT]
    spaces = list(map(release.load, ours))
    named = {capability(each) for space in spaces for each in space.architectures}
    assert named <= set(occupancy.MULTIPROCESSORS)


def test_an_unknown_architecture_is_never_guessed_in_silence():
    with pytest.warns(CatalogWarning, match="sm_990"):
        assert occupancy.resident_blocks("sm_990", 256) == 4


@pytest.mark.parametrize(("architecture", "blocks"), [("sm_80", 3), ("sm_90", 5)])
def test_the_drivers_shared_memory_is_counted_once(architecture, blocks):
    source = """__global__ void k(int* p) {
        __shared__ char tile[45056];
        tile[threadIdx.x] = p[0];
        __syncthreads();
        p[1] = tile[p[2]];
    }"""
    write("k.cu", source)
    unit = open_unit("k.cu", architecture)
    code = rendering.build(unit.ptxas, unit.lower(), {})
    assert code.resident_blocks(code.entry, 128) == blocks
