"""Let the program choose each kernel's cache hints, and which kernels run their blocks backwards.

Each build tries one variant of every kernel at once, so the number of builds does not grow with the
number of kernels. Each build is run once. Only one that then leads, and the one that it must beat,
are run again. So is the baseline, if the leader seems to lack launches.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from catalog.base import progress
from catalog.programs.bench import ROUNDS_FOR_A_MEDIAN, Bench, Build, Kernels, is_sure
from catalog.programs.changes import flags_of
from catalog.programs.variants import TunedKernel
from catalog.schema.recipe import Recipe
from catalog.tuner.failures import CandidateError
from catalog.tuner.search.confirmation import LEAST_GAIN

_Swaps = Mapping[TunedKernel, Recipe]  # what some kernels get in place of their chosen recipes


class _Variant(NamedTuple):
    """The build that has some swaps."""

    swaps: _Swaps
    build: Build


def choose_hints(bench: Bench, kernels: Sequence[TunedKernel]) -> None:
    """Give each kernel the fastest of its recipes: its search's winner, or one of its `rivals`.

    If one of the builds that were tried beats this mixture in total GPU time, every kernel gets
    its recipe from that build.
    """
    search_winners = {kernel: kernel.chosen for kernel in kernels}
    # One build has every kernel's first rival, the next its second, and so on.
    swaps_by_position: defaultdict[int, dict[TunedKernel, Recipe]] = defaultdict(dict)
    for kernel in kernels:
        for position, rival in enumerate(kernel.rivals):
            if rival:
                swaps_by_position[position][kernel] = rival
    variants = _build_variants(bench, kernels, list(swaps_by_position.values()))
    fastest_by_kernel = {kernel: _fastest_for(bench, variants, kernel) for kernel in kernels}
    for kernel, fastest in fastest_by_kernel.items():
        if fastest and not fastest.build.failure:  # it may have failed while a later kernel chose
            kernel.chosen = fastest.swaps.get(kernel, kernel.chosen)

    # A hint may help its own kernel and cost the next one more, or pay only beside the next one's
    # hint. So the mixture just chosen must hold its own against the builds that it was mixed from.
    # These swaps turn it into each of those, which the bench need not build again.
    swaps_to_each_build = []
    for variant in variants:
        recipes = {**search_winners, **variant.swaps}
        swaps_to_each_build.append(
            {kernel: recipe for kernel, recipe in recipes.items() if recipe != kernel.chosen}
        )
    adopt(_fastest_swaps(bench, kernels, swaps_to_each_build))


def choose_directions(bench: Bench, kernels: Sequence[TunedKernel]) -> None:
    """Reverse the blocks of some kernels, if that surely lowers the program's whole GPU time."""
    by_time = sorted(kernels, key=lambda kernel: -bench.survey.milliseconds([kernel.signature]))
    backwards = []
    for kernel in by_time:
        if kernel.backwards_maker and (recipe := kernel.backwards_maker.backwards(kernel.chosen)):
            backwards.append((kernel, recipe))
    if any(kernel.ran_backwards for kernel in kernels):
        swaps: _Swaps = dict(backwards)  # `--from` has said which to reverse, so only confirm that
    else:
        # A reversed kernel starts on the data that the one before it left in the cache. Reversing
        # all would undo that, so two halves are tried. The order of launches is not known, so the
        # kernels are dealt out by their time.
        halves = [dict(backwards[::2]), dict(backwards[1::2])]
        swaps = _fastest_swaps(bench, kernels, halves)
    variants = _build_variants(bench, kernels, [swaps])
    if len(variants) < 2:  # nothing was reversed, or one of the two builds failed
        return
    forwards, reversed_variant = variants
    with suppress(CandidateError):
        runs = bench.settle(forwards.build, reversed_variant.build, judged=[None])
        if is_sure(runs.gpu_gain()):
            adopt(swaps)


def is_faster(bench: Bench, recipes: Mapping[str, Recipe], than: Mapping[str, Recipe]) -> bool:
    """Whether some recipes work, and either clearly beat others in GPU time or those fail."""
    builds = []
    for each in (than, recipes):
        with suppress(CandidateError):
            builds.append(bench.build(each))
    fastest = _fastest_build(bench, builds, signatures=None)
    return fastest is not None and fastest.recipes != than


def adopt(swaps: _Swaps) -> None:
    """Make some recipes their kernels' chosen ones."""
    for kernel, recipe in swaps.items():
        kernel.chosen = recipe


def _build_variants(
    bench: Bench, kernels: Sequence[TunedKernel], tried: Sequence[_Swaps]
) -> list[_Variant]:
    """The build of the chosen recipes and one for each set of swaps, less those that fail.

    With no swaps there is nothing to compare, so nothing is built.
    """
    if not any(tried):
        return []
    variants = []
    for swaps in [{}, *filter(None, tried)]:
        recipes = {kernel.name: swaps.get(kernel, kernel.chosen) for kernel in kernels}
        with_controls = {name: recipe for name, recipe in recipes.items() if recipe.controls}
        with suppress(CandidateError):
            variants.append(_Variant(swaps, bench.build(with_controls)))
    return variants


def _fastest_swaps(bench: Bench, kernels: Sequence[TunedKernel], tried: Sequence[_Swaps]) -> _Swaps:
    """The swaps that give least GPU time. Empty if the chosen recipes do, or all builds fail."""
    fastest = _fastest_variant(bench, _build_variants(bench, kernels, tried), signatures=None)
    return fastest.swaps if fastest else {}


def _fastest_for(
    bench: Bench, variants: Sequence[_Variant], kernel: TunedKernel
) -> _Variant | None:
    """The variant that is best for one kernel, among those that swap its recipe or swap nothing."""
    # A kernel that is its file's only hot one has searched the flags too, so its rival without
    # hints may have other flags. Those reach the whole file.
    rivals = filter(None, kernel.rivals)
    flags_differ = any(flags_of(rival) != flags_of(kernel.chosen) for rival in rivals)
    affected = kernel.kernels_of_file if flags_differ else [kernel.signature]
    relevant = [variant for variant in variants if not variant.swaps or kernel in variant.swaps]
    return _fastest_variant(bench, relevant, affected)


def _fastest_variant(
    bench: Bench, variants: Sequence[_Variant], signatures: Kernels
) -> _Variant | None:
    fastest = _fastest_build(bench, [variant.build for variant in variants], signatures)
    return next((variant for variant in variants if variant.build is fastest), None)


def _fastest_build(bench: Bench, builds: Sequence[Build], signatures: Kernels) -> Build | None:
    """The winner of a `_race` among the builds that have not failed, if there are any."""
    while working := [build for build in builds if not build.failure]:
        with suppress(CandidateError):  # that build keeps its failure, so the next pass omits it
            leader = _race(bench, working, signatures)
            bench.require_all_launches(leader)  # skipping some is the easiest way to lead
            return leader
    return None


def _race(bench: Bench, builds: Sequence[Build], signatures: Kernels) -> Build:
    """The first build, unless another's median over several runs beats it by `LEAST_GAIN`."""

    def milliseconds(build: Build) -> float:
        return median(run.milliseconds(signatures) for run in build.runs)

    for build in builds:
        if not build.runs:  # it has no recipes, so it was not run for a check
            bench.run_again(build)
    first = builds[0]
    while True:
        leader = min(builds, key=milliseconds)
        if milliseconds(first) <= milliseconds(leader) * LEAST_GAIN:
            return first
        unsure = [build for build in (first, leader) if len(build.runs) < ROUNDS_FOR_A_MEDIAN]
        if not unsure:
            return leader
        with progress.bar("Timing the build that leads", None):
            for build in unsure:
                bench.run_again(build)
