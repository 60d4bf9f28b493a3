"""Real launches. A parameter makes a candidate misbehave, since no control does on demand."""

import numpy as np
import pytest

from catalog import CatalogError, tune_kernel
from tests.support import EXAMPLES, RIDGE, cli, cli_json

pytestmark = pytest.mark.gpu

N = 1 << 20
SAXPY = """
__global__ void saxpy(float* y, float* x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) { BODY }
}
"""
MISBEHAVING = """
    if (MODE == 1) y[i + (1ll << 40)] = 1;
    if (MODE == 2) while (*(volatile float*)x != 42.0f) {}
    if (MODE == 3 && i == n - 1) return;
    y[i] += a * x[i];
    if (MODE == 4 && i == 7) x[i] = 0;
    if (MODE == 5 && i < 0) y[0] = 5;
"""


def tune(body, arguments=None, **options):
    x, y = np.random.default_rng(0).random((2, N), np.float32)
    options = {"budget": 4, "frontend": "nvrtc", **options}
    source = SAXPY.replace("BODY", body)
    return tune_kernel(
        source, "saxpy", N // 256, 256, arguments or [y.copy(), x.copy(), 2.0, N], **options
    )


def test_faults_hangs_and_wrong_results_are_recorded_and_the_search_goes_on():
    result = tune(MISBEHAVING, parameters={"MODE": range(6)}, budget=12, timeout=2)
    by_mode = {t.candidate.get("parameter:MODE"): t for t in result.trials if len(t.candidate) == 1}
    statuses = [by_mode[mode].status for mode in range(1, 6)]
    assert statuses == ["crash", "timeout", "wrong-output", "wrong-output", "ok"]
    assert "ILLEGAL_ADDRESS" in by_mode[1].detail
    assert "argument 1" in by_mode[4].detail
    assert [trial.status for trial in result.trials[6:]] == ["ok"] * 6


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (a < 0) y[i] = 1;", "writes nothing"),
        ('y[i] = nanf("");', "only NaN"),
        ("y[i] = clock();", "differs from itself"),
        ("y[i + (1ll << 40)] = 1;", "baseline failed"),
    ],
)
def test_an_unusable_baseline_is_reported_before_any_search(body, message):
    with pytest.raises(CatalogError, match=message):
        tune(body)


def test_a_reference_judges_the_baseline():
    def reference(y, x, a, n):
        return {0: y + a * x}

    assert "reference" in tune("y[i] += a * x[i];", reference=reference, variant="fastmath").check
    with pytest.raises(CatalogError, match="baseline is wrong"):
        tune("y[i] -= a * x[i];", reference=reference)


def test_a_tolerance_admits_atomics_in_any_order():
    result = tune("atomicAdd(y + i % 8, a * x[i]);", rtol=1e-2, l2="cold")
    assert {trial.status for trial in result.trials} == {"ok"}


def test_block_sizes_are_searched_with_the_controls():
    x = np.ones(N, np.float32)
    result = tune_kernel(
        SAXPY.replace("BODY", "y[i] = a * x[i];"),
        "saxpy",
        lambda chosen: N // chosen["BLOCK"],
        lambda chosen: chosen["BLOCK"],
        [2 * x, x, 2.0, N],  # the output already holds the result
        parameters={"BLOCK": [32, 256]},
        budget=8,
    )
    assert result.improved
    assert (result.recipe.parameters, result.recipe.block) == ({"BLOCK": 256}, 256)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_arrays_of_other_libraries_are_copied_and_left_alone(library):
    module = pytest.importorskip(library)
    both = module.ones(
        2 * N, dtype=module.float32, **({"device": "cuda"} if library == "torch" else {})
    )
    result = tune(
        "y[i] += a * x[i];",
        [both[N:], both[:N], 2.0, N],
        reference=lambda y, x, a, n: {0: y + a * x},
    )
    assert result.baseline["time"] > 0
    assert float(both.sum()) == 2 * N


def test_the_example_gets_faster_and_its_recipe_passes_the_check():
    launch = EXAMPLES / "spilling/launch.toml"
    assert cli_json("tune", RIDGE, "--launch", launch, "--budget", 30, "-o", "run")["improved"]
    assert "still pays" in cli("check", "run/recipe.json", RIDGE, "--launch", launch).stdout


def test_energy_gives_a_plausible_power():
    arguments = ["--launch", EXAMPLES / "spilling/launch.toml", "--objective", "time,energy"]
    result = cli_json("tune", RIDGE, *arguments, "--budget", 4, "-o", "run")
    watts = result["baseline"]["energy"] / result["baseline"]["time"]
    assert 10 < watts < 1500
    assert result["front"]
