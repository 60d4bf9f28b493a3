"""Searches in which the user's parameters set the size of the block."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from catalog import CatalogError
from catalog.controls.candidate import Candidate, settings_of
from catalog.jobs.kernel import launch_job
from catalog.jobs.options import KernelOptions
from catalog.schema.launch import read_launch
from catalog.tuner.meters.gpu.launch_file import to_launch
from catalog.tuner.search import earlier
from tests.support import RIDGE, open_unit
from tests.support.builds import write

ARGUMENTS = """arguments = [
  { type = "float32", shape = 8 }, { type = "float32", shape = 8 }, { type = "float32", shape = 8 },
  { value = 1.0 }, { value = 0 },
]"""


def job_for(block, **parameters):
    write("k.cu", RIDGE.read_text().replace("__launch_bounds__(256, 4)", ""))
    write("launch.toml", f"grid = 1\nblock = {block}\n{ARGUMENTS}")
    launch = to_launch(read_launch(Path("launch.toml")), Path())
    options = KernelOptions(parameters=parameters)
    return launch_job(open_unit("k.cu", "sm_90"), launch, options, outline_only=True)


def test_only_the_values_that_together_give_too_large_a_block_are_passed_over():
    with job_for('["X", "Y"]', X=[16, 32, 64], Y=[16, 32]) as job:
        can_work = job.tunable.domain().can_work
        assert can_work(Candidate(settings_of({}, {"X": 32, "Y": 32})))
        assert not can_work(Candidate(settings_of({}, {"X": 64, "Y": 32})))


def test_too_large_a_block_for_the_baseline_is_refused():
    with (
        pytest.raises(CatalogError, match="at most 1024 threads, not 2048"),
        job_for('["X", "Y"]', X=[64, 16], Y=[32]) as job,
    ):
        job.tunable.domain()


@pytest.mark.parametrize(
    ("controls", "shape"), [({"ptx.maxnreg": 96}, {"X": 8, "Y": 16}), ({}, {"X": 64, "Y": 16})]
)
def test_an_earlier_winner_is_judged_with_its_own_block(controls, shape):
    winner = Candidate(settings_of(controls, shape))
    tried = []

    def evaluate(candidates):  # in place of a GPU
        tried.extend(candidates)
        return dict.fromkeys(candidates, SimpleNamespace(status="ok"))

    with job_for('["X", "Y"]', X=[16, 8, 64], Y=[32, 16]) as job:
        search = SimpleNamespace(
            domain=job.tunable.domain(), tunable=job.tunable, evaluate=evaluate
        )
        assert earlier._try_winner(search, winner) == []
    assert tried == [winner]
