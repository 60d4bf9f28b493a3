import math
import random

import pytest

from catalog import CatalogError
from catalog.schema.recipe import Recipe
from catalog.tuner.failures import CandidateError
from catalog.tuner.search.confirmation import estimate
from catalog.tuner.search.journal import open_journal, read_journal
from tests.support.scripted import Noisy, Switches, job

GAINS = {
    ("parameter1", 2): 0.9,
    ("parameter4", 3): 0.95,
    ("parameter7", 1): 0.98,
    ("parameter2", 1): 1.3,
}


def separable(candidate):
    return math.prod(GAINS.get(move, 1) for move in candidate.items())


def test_at_most_50_of_1000_searches_over_drifting_noise_claim_a_gain():
    meters = (Noisy(lambda _: 1, noise=0.01, drift=0.003, seed=seed) for seed in range(1000))
    assert sum(job(meter).run(budget=40).improved for meter in meters) <= 50


def test_nine_in_ten_searches_find_a_true_gain_of_3_percent_under_1_percent_of_noise():
    def truth(candidate):
        return 1 / 1.03 if candidate.get("parameter6") == 2 else 1

    results = [job(Noisy(truth, noise=0.01, seed=seed)).run(budget=60) for seed in range(200)]
    found = [result for result in results if result.recipe.parameters.get("parameter6") == 2]
    assert len(found) >= 180
    assert sum(result.interval[0] <= 1.03 <= result.interval[1] for result in found) >= 0.9 * len(
        found
    )


@pytest.mark.parametrize("rounds", [6, 15, 61])
def test_the_interval_covers_the_truth_95_times_in_100_even_with_outliers(rounds):
    chance = random.Random(rounds)

    def samples(time):
        return [time * (1 + chance.paretovariate(1) / 100) for _ in range(rounds)]

    intervals = [estimate(samples(1.1), samples(1), False).interval for _ in range(500)]
    assert 465 <= sum(low <= 1.1 <= high for low, high in intervals) < 500


@pytest.mark.parametrize("strategy", ["climb", "optuna"])
def test_gains_are_combined_and_the_winner_is_stripped_and_explained(strategy):
    result = job(Noisy(separable)).run(budget=200, strategy=strategy)
    assert result.recipe.parameters == {"parameter1": 2, "parameter4": 3, "parameter7": 1}
    assert result.speedup == pytest.approx(1 / 0.9 / 0.95 / 0.98)
    assert result.contributions["parameter4=3"] == pytest.approx(1 / 0.95)
    assert len(result.trials) <= 200


def test_a_gain_too_small_to_trust_is_no_gain():
    result = job(Noisy(lambda candidate: 0.996 if candidate else 1)).run(budget=9)
    assert (result.improved, result.speedup, result.recipe.parameters, len(result.trials)) == (
        False,
        1,
        {},
        9,
    )


@pytest.mark.parametrize("strategy", ["climb", "optuna"])
def test_several_objectives_give_the_front_with_a_recipe_for_each_point(tmp_path, strategy):
    result = job(Noisy(separable), objectives=("time", "registers")).run(
        budget=150, strategy=strategy, output=tmp_path
    )
    seen = {(trial.values["time"], trial.values["registers"]) for trial in result.trials}
    unbeaten = {p for p in seen if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in seen)}
    assert {tuple(point.values.values()) for point in result.front} == unbeaten
    assert len(list(tmp_path.glob("front/*.json"))) == len(unbeaten) > 2


@pytest.mark.parametrize("limit", [{"budget": 50}, {"seconds": 0.001}])
def test_a_finished_search_does_not_roll_the_dice_again(tmp_path, limit):
    first = job(Noisy(separable, noise=0.02, seed=1)).run(**limit, output=tmp_path)
    again = job(meter := Noisy(separable, noise=0.02, seed=2)).run(**limit, output=tmp_path)
    assert (again.recipe, again.trials) == (first.recipe, first.trials)
    assert meter.calls == 1  # the baseline is checked on every start


def test_a_journal_cut_anywhere_resumes_and_keeps_what_was_finished(tmp_path):
    whole = job(Noisy(separable)).run(budget=50, output=tmp_path)
    data = (tmp_path / "journal.jsonl").read_bytes()
    for size in range(0, len(data), len(data) // 23):
        (tmp_path / "journal.jsonl").write_bytes(data[:size])
        assert job(Noisy(separable)).run(budget=50, output=tmp_path).recipe == whole.recipe
        assert (
            (tmp_path / "journal.jsonl").read_bytes().startswith(data[:size].rpartition(b"\n")[0])
        )
        assert sum(trial.searched for trial in read_journal(tmp_path).trials) == 50


def test_two_searches_cannot_share_a_folder(tmp_path):
    job(Noisy(separable)).run(budget=2, output=tmp_path)
    with (
        open_journal(tmp_path, read_journal(tmp_path).header),
        pytest.raises(CatalogError, match="Another search"),
    ):
        job(Noisy(separable)).run(budget=2, output=tmp_path)


def test_a_winner_that_fails_when_it_is_run_again_gives_way():
    seen = set()

    def flaky(candidate):
        if candidate.get("parameter1") == 2 and str(candidate) in seen:
            raise CandidateError("wrong-output", "a race")
        seen.add(str(candidate))
        return separable(candidate)

    assert job(Noisy(flaky)).run(budget=31).recipe.parameters == {"parameter4": 3}


def test_a_check_fails_once_a_recipe_stops_paying_or_being_right():
    class Named(Switches):
        def recipe(self, candidate):
            return Recipe(controls=candidate.record)

    def wrong(candidate):
        if candidate:
            raise CandidateError("wrong-output", "argument 0 differs")
        return 1

    recipe = Recipe(controls={"parameter1": 2})
    assert job(Noisy(separable), Named()).check(recipe).speedup == pytest.approx(1 / 0.9)
    for truth, message in ((lambda _: 1, "stopped paying"), (wrong, "stopped being right")):
        with pytest.raises(CatalogError, match=message):
            job(Noisy(truth), Named()).check(recipe)


@pytest.mark.parametrize("least", [0, -5, -500])
def test_the_lowest_value_wins_where_ratios_have_no_meaning(least):
    truth = {None: 100, 1: 1, 2: least, 3: least + 0.5}
    meter = Noisy(lambda candidate: truth[candidate.get("parameter0")])
    assert job(meter, Switches(dimensions=1)).run().best == {"time": least}
