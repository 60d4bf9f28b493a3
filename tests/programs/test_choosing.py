"""Which recipes a program keeps, where a model stands in for the times that a GPU would give."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from catalog.base.processes import Finished
from catalog.programs.bench import Bench
from catalog.programs.changes import recipes_of
from catalog.programs.proof import prove
from catalog.programs.survey import Survey
from catalog.programs.variants import TunedKernel
from catalog.programs.watcher import WatchedRun
from catalog.schema.recipe import Recipe
from catalog.tuner.meters.command import OutputCheck


class ModelledProgram:
    """A project and its program. `model` gets each tuned kernel's cap of registers.

    It returns each kernel's milliseconds, with 0 for no launch, or None for a wrong output.
    """

    def __init__(self, model):
        self.model = model
        self.caps = {}
        self.runs = []
        self.baseline = self.snapshot()

    def build_with(self, recipes):
        self.caps = {name: recipe.controls["ptx.maxnreg"] for name, recipe in recipes.items()}

    def snapshot(self):
        caps = self.caps
        return SimpleNamespace(put_in_place=lambda: setattr(self, "caps", caps))

    def run(self, task, folder, timeout):
        self.runs.append(self.caps)
        times = self.model(self.caps)
        kernels = [
            {"symbol": name, "launches": int(ms > 0), "nanoseconds": int(ms * 1e6), "max_block": 32}
            for name, ms in (times or {}).items()
        ]
        folder.mkdir(exist_ok=True)
        (folder / "survey-1.json").write_text(json.dumps({"kernels": kernels}))
        return WatchedRun(Finished(0, b"wrong" if times is None else b"right", b""), 1.0, folder)


def kernel(name, winner=64, rivals=()):
    def recipe(cap):
        return cap and Recipe(kernel=name, controls={"ptx.maxnreg": cap})

    return TunedKernel(name, name, Path(name), [name], recipe(winner), list(map(recipe, rivals)))


def kept(program, *kernels):
    survey = Survey(program.run(["survey"], Path("survey"), None))
    check = OutputCheck("right|wrong")
    check.learn("right")
    proof = prove(Bench(program, program, survey, check), kernels)
    return {name: each.controls["ptx.maxnreg"] for name, each in recipes_of(proof.kept).items()}


def test_only_the_rival_that_leads_is_run_again():
    times = {None: 10, 64: 9, 32: 9.5, 40: 8, 48: 9}
    program = ModelledProgram(lambda caps: {"a": times[caps.get("a")]})
    assert kept(program, kernel("a", rivals=[32, 40, 48])) == {"a": 40}
    assert program.runs.count({"a": 32}) == program.runs.count({"a": 48}) == 1


def costs_its_neighbour(caps):
    return {"a": 9 if "a" in caps else 10, "b": 13 if "a" in caps else 10}


def gains_only_through_its_neighbour(caps):
    own_cost = 1.03 if "b" in caps else 1
    return {"a": 10.1 if "a" in caps else 10, "b": own_cost * (9 if "a" in caps else 10)}


def stops_a_cold_kernel(caps):
    return {"a": 40 if caps else 50, "b": 40 if caps else 50, "cold": 0 if caps else 0.5}


def stops_every_kernel(caps):
    return dict.fromkeys("ab", 0 if caps else 10)


@pytest.mark.parametrize(
    "model",
    [
        costs_its_neighbour,
        gains_only_through_its_neighbour,
        stops_a_cold_kernel,
        stops_every_kernel,
    ],
)
def test_a_gain_that_the_whole_program_does_not_have_is_not_kept(model):
    assert kept(ModelledProgram(model), kernel("a"), kernel("b")) == {}


@pytest.mark.parametrize("time_of_b", [0, 12])
def test_a_recipe_that_skips_launches_or_loses_takes_no_other_with_it(time_of_b):
    def model(caps):
        return {"a": 8 if "a" in caps else 10, "b": time_of_b if "b" in caps else 10}

    assert kept(ModelledProgram(model), kernel("a"), kernel("b")) == {"a": 64}


def test_one_wrong_output_while_hints_are_chosen_rules_a_build_out():
    def model(caps):
        if caps == {"a": 64} and program.runs.count(caps) == 2:
            return None
        return {"a": {None: 10, 64: 9, 40: 8.9}[caps.get("a")]}

    program = ModelledProgram(model)
    assert kept(program, kernel("a", rivals=[40])) != {"a": 64}


def test_hints_that_pay_only_together_are_kept_together():
    times = {
        (None, None): {"a": 12, "b": 12},
        (64, 64): {"a": 10, "b": 10},
        (32, 32): {"a": 8, "b": 10},
        (40, 40): {"a": 12, "b": 9},
        (32, 40): {"a": 11, "b": 10},  # each kernel's own fastest, which no trial had combined
    }
    program = ModelledProgram(lambda caps: times[caps.get("a"), caps.get("b")])
    kernels = [kernel(name, rivals=[32, 40]) for name in "ab"]
    assert kept(program, *kernels) == {"a": 32, "b": 32}


def two_kernels(times):
    """A program whose a and b take 12 ms untuned and 10 with 64, unless `times` says otherwise."""

    def model(caps):
        pair = caps.get("a"), caps.get("b")
        usual = [{None: 12, 64: 10}.get(cap, 11) for cap in pair]
        milliseconds = times.get(pair, usual)
        return milliseconds and dict(zip("ab", milliseconds, strict=True))

    return ModelledProgram(model)


@pytest.mark.parametrize(
    ("times", "best"),
    [
        pytest.param(
            {(32, 32): (9, 15), (40, 40): (11, 0), (32, 64): (9, 15), (32, None): (9, 16)},
            64,
            id="a trial skips launches",
        ),
        pytest.param(
            {(32, 32): (12, 6), (64, 32): (10, 12), (None, 32): (12, 12)},
            64,
            id="a hint only helps its neighbour",
        ),
        pytest.param(
            {(32, 32): (8, 10), (40, 40): (12, 9), (32, 40): None}, 32, id="the mixture is wrong"
        ),
        pytest.param(
            {(32, 32): (8, 10), (40, 40): (12, 9), (32, 40): (8, 0)},
            32,
            id="the mixture skips launches",
        ),
        pytest.param({(32, 32): (0, 0.1), (40, 40): (7, 7)}, 40, id="the leader skips launches"),
        pytest.param({(64, 64): None, (40, 40): (7, 7)}, 40, id="the searches' winners are wrong"),
    ],
)
def test_one_bad_build_does_not_cost_the_gain_of_a_good_one(times, best):
    kernels = [kernel(name, rivals=[32, 40]) for name in "ab"]
    assert kept(two_kernels(times), *kernels) == {"a": best, "b": best}


@pytest.mark.parametrize("first_time", [8, 10])
def test_no_recipe_is_taken_from_a_build_that_once_gave_wrong_output(first_time):
    def model(caps):
        if caps == {"a": 32, "b": 32} and program.runs.count(caps) == 2:
            return None
        return {
            "a": {None: 12, 64: 10, 32: first_time}[caps.get("a")],
            "b": {None: 12, 64: 10, 32: 8}[caps.get("b")],
        }

    program = ModelledProgram(model)
    assert kept(program, *[kernel(name, rivals=[32]) for name in "ab"]) == {"a": 64, "b": 64}


def test_kernels_try_one_hint_together_although_their_other_rivals_differ():
    kernels = kernel("a", rivals=[None, 32, 40]), kernel("b", rivals=[90, 32, 40])
    assert kept(two_kernels({(32, 32): (7, 7)}), *kernels) == {"a": 32, "b": 32}


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        pytest.param({(64, 64): None, (None, 64): None}, {"a": 64}, id="one winner is wrong"),
        pytest.param({(64, 64): (10, 0), (None, 64): (12, 0)}, {"a": 64}, id="one skips launches"),
        pytest.param(
            {(64, 64): (12, 8), (None, 64): (12, 12), (32, 32): (12, 6), (None, 32): (12, 9)},
            {"b": 32},
            id="the winners lose more than the hints did",
        ),
    ],
)
def test_the_better_of_the_judged_hints_and_the_judged_winners_is_kept(times, expected):
    assert kept(two_kernels(times), *[kernel(name, rivals=[32]) for name in "ab"]) == expected
