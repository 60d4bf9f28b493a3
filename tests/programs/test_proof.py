"""What the runs of a tuned program must show, when they are noisy."""

import json
from pathlib import Path

import pytest

from catalog.base.processes import Finished
from catalog.code.occupancy import launch_limit
from catalog.programs.bench import PairedRuns, is_sure
from catalog.programs.survey import Survey
from catalog.programs.watcher import WatchedRun

RECORDED = Path(__file__).with_name("recorded") / "survey.json"


def run(tuned=1000, other=100_000, launches=10):
    """A run of two kernels, with their times in nanoseconds and the launches of `other`."""
    figures = json.loads(RECORDED.read_text())
    figures["kernels"] = [
        {"symbol": "tuned", "launches": 1, "nanoseconds": tuned, "max_block": 32},
        {"symbol": "other", "launches": launches, "nanoseconds": other, "max_block": 32},
    ]
    Path("survey-1.json").write_text(json.dumps(figures))
    return Survey(WatchedRun(Finished(0, b"", b""), 1.0, Path()))


def launching(before, after):
    return PairedRuns([run(launches=n) for n in before], [run(launches=n) for n in after])


def test_a_number_of_launches_may_vary_as_much_as_the_baselines_does():
    assert launching([100, 104, 102], [99, 98, 97]).missing_launches() is None


@pytest.mark.parametrize(
    ("before", "after"),
    [([100] * 3, [99] * 3), ([100, 104, 102], [50, 52, 51]), ([1, 9, 5], [0] * 3)],
)
def test_fewer_launches_than_that_are_refused(before, after):
    assert "launched other" in str(launching(before, after).missing_launches())


def test_a_small_gain_is_kept_beside_the_noise_of_another_kernel():
    noise = [-2000, 2000, 0, -1000, 1000, 0]
    baseline = [run() for _ in noise]
    tuned = [run(tuned=800, other=100_000 + each) for each in noise]
    assert PairedRuns(baseline, tuned).gains_in_all(["tuned"])


@pytest.mark.parametrize(("moved", "is_gain"), [(9990, False), (7000, True)])
def test_a_saving_that_mostly_moves_to_another_kernel_must_leave_a_clear_gain(moved, is_gain):
    baseline = [run(tuned=50_000)] * 6
    tuned = [run(tuned=40_000, other=100_000 + moved)] * 6
    assert PairedRuns(baseline, tuned).gains_in_all(["tuned"]) == is_gain


def rounds_until_settled(tuned_times):
    """The runs that are taken of a build whose kernel takes these times, in place of 1000."""
    runs = PairedRuns([], [])
    for nanoseconds in tuned_times:
        runs.reference.append(run())
        runs.tuned.append(run(tuned=nanoseconds))
        if runs.is_settled(["tuned"]):
            break
    return runs


@pytest.mark.parametrize(
    ("tuned_times", "rounds", "is_kept"),
    [
        ([900] * 12, 6, True),
        ([1100] * 12, 3, False),
        ([998] * 12, 6, False),
        ([900, 1500] + [900] * 10, 9, True),
        ([900, 1500] + [900] * 5 + [1500] * 5, 8, False),
        ([998, 1001] + [998] * 10, 6, False),
    ],
)
def test_runs_end_once_they_settle_a_gain_and_one_disturbed_run_does_not_lose_it(
    tuned_times, rounds, is_kept
):
    runs = rounds_until_settled(tuned_times)
    assert len(runs.tuned) == rounds
    assert is_sure(runs.gpu_gain(["tuned"])) == is_kept


@pytest.mark.parametrize(
    ("grid", "block", "words"),
    [((512, 1, 1), (4, 4, 1), "16 threads"), ((8, 5, 1), (256, 1, 1), "fills 40 of the GPU's 132")],
)
def test_a_launch_that_leaves_the_gpu_idle_is_named(grid, block, words):
    assert words in launch_limit(grid, block, 132)
    assert launch_limit((132, 1, 1), (32, 1, 1), 132) is None
