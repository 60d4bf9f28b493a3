"""Hold the catalog's equivalences against the benchmark's kernels, which probing never sees.

An equivalence says that a value gives the code of another value, or of the default.
"""

import argparse
import re
import sys
from pathlib import Path

from catalog import PtxasSearchSpace
from catalog.base import processes
from catalog.compilers import discovery, nvrtc, ptxas
from catalog.compilers.program import Lowered
from catalog.compilers.ptxas import PtxasInput
from catalog.controls import rendering
from catalog.controls.registry import definitions
from catalog.schema.space import decode_space
from catalog.schema.versions import capability

KERNELS = Path(__file__).with_name("kernels")
BLOCK = 128


def portable_ptx(source):
    """PTX for sm_75 and later, from the oldest front end that can compile the kernel."""
    library = discovery.find("nvrtc", "13.3" if source.stem.startswith("cub_") else "11.8").path
    lowered = nvrtc.lower(library, source, source.read_bytes(), "sm_75", [], None, KERNELS)
    return lowered.ptx


def equivalences(space):
    """Each pair of choices that the space says are the same code."""
    for option in (*space.controls, *space.excluded):
        for finding in option.evidence if option.name in definitions() else ():
            needs = definitions()[option.name].needs
            if finding.outcome == "same":
                yield needs | {option.name: finding.value}, needs | {option.name: finding.same_as}
            elif finding.outcome == "default" and option in space.controls:
                yield needs | {option.name: finding.value}, needs


def contradictions(assembler, space, architecture, texts):
    """The equivalences that some kernel contradicts on an architecture, and how many there are."""
    claims = list(equivalences(space.for_architecture(architecture)))

    def check(name):
        head = f".version {ptxas.ptx_version(assembler)}\n.target {architecture}"
        text = re.sub(r"\.version .*\n\.target .*", head, texts[name])
        lowered = Lowered(PtxasInput(text, architecture), None)
        hashes = {}

        def code(controls):
            if str(controls) not in hashes:
                built = rendering.build(assembler, lowered, controls, BLOCK)
                hashes[str(controls)] = list(map(built.elf.code_hash, built.elf.kernels))
            return hashes[str(controls)]

        return [
            (name, architecture, *claim) for claim in claims if code(claim[0]) != code(claim[1])
        ]

    with processes.thread_pool(processes.cores()) as pool:
        return [each for found in pool.map(check, texts) for each in found], len(claims)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="+", help="of ptxas")
    parser.add_argument("--arch", nargs="*", help="by default, each one probed from sm_75 on")
    parser.add_argument("--space", type=Path, help="a .bin file, in place of the catalog's")
    parser.add_argument("--without", nargs="*", default=[], help="kernels to leave out")
    given = parser.parse_args()
    sources = [each for each in sorted(KERNELS.glob("*.cu")) if each.stem not in given.without]
    texts, failed = {each.stem: portable_ptx(each) for each in sources}, False
    for version in given.versions:
        assembler = discovery.find("ptxas", version)
        space = (
            decode_space(given.space.read_bytes())
            if given.space
            else PtxasSearchSpace(version).load()
        )
        for architecture in given.arch or space.probed_architectures:
            if capability(architecture) >= 75:
                found, count = contradictions(assembler, space, architecture, texts)
                print(f"{assembler}, {architecture}: {count} claims, {len(found)} contradictions")
                print(*found, sep="\n", end="\n" * bool(found), flush=True)
                failed |= bool(found)
    sys.exit(failed)


if __name__ == "__main__":
    main()
