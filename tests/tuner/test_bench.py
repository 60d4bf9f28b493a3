"""The GPU bench's logic, on a stand-in device whose kernels are Python functions."""

import itertools
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from catalog import CatalogError
from catalog.tuner.failures import CandidateError
from catalog.tuner.meters.gpu.arrays import Struct, to_inputs
from catalog.tuner.meters.gpu.bench import Bench
from catalog.tuner.meters.gpu.binding import Binding
from catalog.tuner.meters.gpu.launch import Loadable

X = np.arange(8, dtype=np.float32)


class StandInDevice:
    """Memory in NumPy arrays, and a clock that only kernels and copies move."""

    name, architecture = "Stand-in", "sm_90"

    def __init__(self, kernels):
        self.kernels, self.memory, self.clock, self.log = kernels, [], 0.0, []

    def open(self):
        self.log.clear()

    def allocate(self, size):
        self.memory.append(np.zeros(size, np.uint8))
        return len(self.memory) - 1

    def upload(self, address, data):
        self.memory[address][:] = data

    def download(self, address, size):
        return self.memory[address].copy()

    def copy(self, target, source, size):
        self.memory[target][:] = self.memory[source]
        self.clock += 100  # so that a restore which is timed would show

    def differing(self, pairs):
        return [
            not np.array_equal(self.memory[left], self.memory[right]) for left, right, _ in pairs
        ]

    def flush_l2(self):
        self.log.append("flush")
        self.clock += 100

    @contextmanager
    def loaded(self, loadable, arguments):
        milliseconds, body = self.kernels[loadable.symbol]
        variables = {storage: self.allocate(4) for _, storage in loadable.binding.variables}
        addresses = [*np.frombuffer(b"".join(arguments), np.uint64), *variables.values()]
        arrays = [self.memory[address].view(np.float32) for address in addresses]

        def launch():
            self.log.append(loadable.symbol)
            self.clock += milliseconds
            body(*arrays)

        launch.variables = variables
        yield launch

    def gated(self):
        return nullcontext()

    def event(self):
        return self.clock

    def milliseconds(self, start, end):
        return end - start


def double(y, x):
    y[:] = 2 * x


def accumulate(y, x):
    y += x


def loadable(symbol, variables=()):
    binding = Binding(((0, 0), (1, 0)), variables, frozenset({1}), frozenset({0}))
    return Loadable(b"", symbol, (1, 1, 1), (1, 1, 1), 0, binding)


def loaded_bench(inputs, cold=False, **kernels):
    device = StandInDevice(kernels)
    paths = [Path(f"{index}.npy") for index in range(len(inputs.storages))]
    for path, storage in zip(paths, inputs.storages, strict=True):
        np.save(path, storage)
    bench = Bench(device)
    bench.load(inputs, paths, cold, energy=False)
    return bench, device


def started(baseline, y=None, cold=False, reference=None, rtol=None, captured=None, **candidates):
    inputs = to_inputs([np.zeros_like(X) if y is None else y, X.copy()])
    inputs.rtol, inputs.captured = rtol, captured
    if reference is not None:
        inputs.expect(0, reference)
    bench, device = loaded_bench(inputs, cold, baseline=(1.0, baseline), **candidates)
    assert bench.start(loadable("baseline")) == {"time": 1.0}
    device.log.clear()
    return bench, device


def test_a_hopeless_candidate_gets_one_launch_and_a_contender_most():
    bench, device = started(double, slow=(3.0, double), middling=(1.5, double), fast=(0.5, double))
    times = [bench.measure(loadable(name))["time"] for name in ("slow", "middling", "fast")]
    assert times == [3.0, 1.5, 0.5]
    assert 1 == device.log.count("slow") < device.log.count("middling") < device.log.count("fast")


def test_contenders_take_turns_and_each_sample_follows_a_launch_of_its_own():
    bench, device = started(double, fast=(0.5, double))
    assert bench.compare([loadable("baseline"), loadable("fast")], "time", 2) == [
        [1, 1],
        [0.5, 0.5],
    ]
    assert "".join(name[0] for name in device.log) == "bf" + "bbffffbb"


def test_a_kernel_that_works_in_place_always_starts_from_its_inputs_and_no_restore_is_timed():
    seen = []
    bench, _ = started(
        accumulate, watching=(0.5, lambda y, x: (seen.append(y.sum()), accumulate(y, x)))
    )
    assert bench.measure(loadable("watching")) == {"time": 0.5}
    assert len(seen) > 3 and set(seen) == {0}


def test_a_cold_cache_is_emptied_before_each_timed_launch():
    bench, device = started(double, cold=True)
    assert bench.compare([loadable("baseline")], "time", 2) == [[1, 1]]
    assert device.log[1:] == ["flush", "baseline"] * 4


@pytest.mark.parametrize(
    ("wrong", "argument"),
    [
        (lambda y, x: None, 0),
        (lambda y, x: double(y, x + 1e-3), 0),
        (lambda y, x: (double(y, x), x.fill(0)), 1),
    ],
    ids=["writes nothing", "is a little off", "spoils an input"],
)
def test_a_wrong_candidate_is_caught_and_leaves_no_trace_for_the_next(wrong, argument):
    bench, _ = started(double, wrong=(0.5, wrong), right=(0.5, double))
    with pytest.raises(CandidateError, match=f"argument {argument} differs from the baseline"):
        bench.measure(loadable("wrong"))
    assert bench.measure(loadable("right")) == {"time": 0.5}


def test_a_tolerance_admits_a_candidate_that_is_close():
    bench, _ = started(double, rtol=0.01, close=(0.5, lambda y, x: double(y, x * 1.001)))
    assert bench.measure(loadable("close")) == {"time": 0.5}


def test_an_output_that_already_holds_the_result_is_still_checked():
    bench, _ = started(double, y=2 * X, idle=(0.5, lambda y, x: None))
    with pytest.raises(CandidateError, match="differs"):
        bench.measure(loadable("idle"))


@pytest.mark.parametrize(
    ("baseline", "reference", "message"),
    [
        (lambda y, x: None, None, "writes nothing"),
        (lambda y, x: y.fill(np.nan), None, "only NaN"),
        (lambda y, x, runs=itertools.count(1): y.fill(next(runs)), None, "differs from itself"),  # noqa: B008
        (double, 3 * X, "baseline is wrong"),
    ],
)
def test_a_baseline_that_cannot_be_a_standard_is_refused(baseline, reference, message):
    with pytest.raises(CatalogError, match=message):
        started(baseline, reference=reference)


def test_each_candidate_has_its_variables_set_restored_and_compared():
    seen = []

    def counting(y, x, count):
        seen.append(float(count[0]))
        count += 1

    inputs = to_inputs([np.zeros_like(X), X.copy()])
    inputs.others["variable count"] = inputs.store(np.float32([5]))
    variables = (("count", 2),)
    kernels = {"baseline": counting, "right": counting, "wrong": lambda y, x, count: None}
    bench, _ = loaded_bench(inputs, **{name: (1.0, body) for name, body in kernels.items()})
    bench.start(loadable("baseline", variables))
    seen.clear()
    assert bench.measure(loadable("right", variables)) == {"time": 1.0}
    assert len(seen) > 3 and set(seen) == {5}
    with pytest.raises(CandidateError, match="variable count differs from the baseline"):
        bench.measure(loadable("wrong", variables))


def test_a_captured_launch_must_leave_what_the_programs_own_did():
    started(double, captured={0: (2 * X).view(np.uint8)})
    for left in ({0: (2 * X + 1e-6).view(np.uint8)}, {}):
        with pytest.raises(CatalogError, match="argument 0 differs from what the program's own"):
            started(double, captured=left)
    started(double, captured={0: (2 * X + 1e-6).view(np.uint8) * (X.repeat(4) > 0)}, rtol=1e-3)


def test_a_captured_launch_that_never_repeats_itself_asks_for_a_tolerance():
    runs = itertools.count(1)
    with pytest.raises(CatalogError, match=r"differs from itself.*give a tolerance"):
        started(lambda y, x: y.fill(next(runs)), captured={0: X.view(np.uint8)})


def test_an_output_behind_a_struct_that_already_holds_the_result_is_still_checked():
    inputs = to_inputs([2 * X, X.copy()])
    both = frozenset({0, 1})
    binding = Binding((Struct(tuple(inputs.arguments)),), (), both, both)
    bench, _ = loaded_bench(inputs, baseline=(1.0, double), idle=(1.0, lambda y, x: None))
    bench.start(replace(loadable("baseline"), binding=binding))
    with pytest.raises(CandidateError, match="argument 0 differs"):
        bench.measure(replace(loadable("idle"), binding=binding))
