"""What runs in the GPU's own process: check a candidate, then time it beside the baseline."""

import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np

from catalog.tuner.meters.gpu.arrays import Inputs
from catalog.tuner.meters.gpu.device import Device, Kernel
from catalog.tuner.meters.gpu.energy import EnergyCounter
from catalog.tuner.meters.gpu.launch import Loadable
from catalog.tuner.meters.gpu.memory import Memory
from catalog.tuner.meters.meter import alternating_order

_WARM_UP_SECONDS = 0.1
# A short kernel is launched repeatedly, until one sample lasts about this long.
_SCREENING_SAMPLE_MS = 0.1
_COMPARISON_SAMPLE_MS = 0.5
_ENERGY_BATCH_MS = 10.0
_MOST_ENERGY_LAUNCHES = 500  # in a batch. For a tiny kernel, queueing takes longer than running
# The most timed launches to queue while `Device.gated` holds the GPU back. The driver's queue is
# finite, and a full one would block the host before it could let the GPU go.
_MOST_LAUNCHES = 32
# A candidate whose first launch is this much slower than the baseline's gets no second one.
_HOPELESS_RATIO = 2.0
_HOPELESS_MARGIN_MS = 0.05
_CONTENDER_RATIO = 1.015  # a candidate this close to the best so far gets more samples
_LONG_MS = 20  # a launch so long that the cache which it starts in no longer matters
_BASELINE_MAX_AGE_SECONDS = 0.1  # the GPU's clock speed drifts, so older samples are taken again


class Bench:
    """Checks and times kernels on one device.

    Call `load`, then `start` with the baseline, and then `measure` and `compare` at will.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._kept_loaded = ExitStack()

    def describe(self) -> tuple[str, str]:
        """The GPU's name and architecture."""
        return self._device.name, self._device.architecture

    def load(self, inputs: Inputs, storages: list[Path], cold: bool, energy: bool) -> None:
        """Create the context, and upload the arrays from the files in `storages`.

        With `cold`, L2 is emptied before each launch. With `energy`, that is measured too.
        """
        self._device.open()
        contents = [np.load(path, mmap_mode="r") for path in storages]
        self._memory = Memory(self._device, replace(inputs, storages=contents))
        self._flush = self._device.flush_l2 if cold else None
        self._with_energy = energy

    def replay(self, loadable: Loadable) -> None:
        """Raise unless a captured launch writes here what it wrote in its program."""
        with self._loaded(loadable) as kernel:
            self._memory.replay(kernel)

    def start(self, baseline: Loadable) -> dict[str, float]:
        """Learn what the baseline writes, warm the GPU up, and return the baseline's values."""
        self._baseline = self._kept_loaded.enter_context(self._loaded(baseline))
        self._memory.learn(self._baseline, baseline.binding)
        self._baseline_ms = self._checked_launch(self._baseline)
        began = time.monotonic()
        while self._baseline_ms < _LONG_MS and time.monotonic() - began < _WARM_UP_SECONDS:
            self._baseline_ms = median(self._samples([self._baseline] * 5, _COMPARISON_SAMPLE_MS))
        self._recent_baseline: deque[float] = deque(maxlen=5)  # samples, in milliseconds
        self._recent_baseline_at = -math.inf
        self._best_ratio = 1.0
        return self._objective_values(self._baseline, 1.0)

    def measure(self, loadable: Loadable) -> dict[str, float]:
        """Check a candidate and time it, with more launches the closer it is to winning."""
        with self._loaded(loadable) as kernel:
            first_ms = self._checked_launch(kernel)
            is_hopeless = first_ms > _HOPELESS_RATIO * self._baseline_ms + _HOPELESS_MARGIN_MS
            if is_hopeless or self._baseline_ms > _LONG_MS:
                return self._objective_values(kernel, first_ms / self._baseline_ms)
            if time.monotonic() - self._recent_baseline_at > _BASELINE_MAX_AGE_SECONDS:
                self._record_baseline(self._samples([self._baseline] * 3))
            screening = self._samples([kernel] * 2)
            ratio = min(screening) / median(self._recent_baseline)
            if ratio < self._best_ratio * _CONTENDER_RATIO:
                samples = self._samples([kernel] * 3 + [self._baseline] * 3)
                self._record_baseline(samples[3:])
                ratio = median(screening + samples[:3]) / median(self._recent_baseline)
                self._best_ratio = min(self._best_ratio, ratio)
            return self._objective_values(kernel, ratio)

    def compare(
        self, loadables: Sequence[Loadable], objective: str, rounds: int
    ) -> list[list[float]]:
        """Check each kernel, then measure them in turns. Returns a row of samples for each."""
        with ExitStack() as stack:
            kernels = [stack.enter_context(self._loaded(loadable)) for loadable in loadables]
            for kernel in kernels:
                self._checked_launch(kernel)
            order = alternating_order(len(kernels), rounds)
            schedule = [kernels[index] for index in order]
            if objective == "energy":
                samples = list(map(self._energy, schedule))
            else:
                # Otherwise, in the order A B B A, only the second B would get no warm-up launch.
                samples = self._samples(schedule, _COMPARISON_SAMPLE_MS, always_warm_up=True)
        rows: list[list[float]] = [[] for _ in kernels]
        for index, sample in zip(order, samples, strict=True):
            rows[index].append(sample)
        return rows

    def _loaded(self, loadable: Loadable) -> AbstractContextManager[Kernel]:
        return self._device.loaded(loadable, self._memory.arguments(loadable.binding))

    def _checked_launch(self, kernel: Kernel) -> float:
        """Launch a kernel once on fresh inputs, check its output, and return its milliseconds."""
        self._memory.reset(kernel)
        with self._device.gated():
            start = self._device.event()
            kernel()
            end = self._device.event()
        self._memory.check(kernel)
        return self._device.milliseconds(start, end)

    def _samples(
        self,
        schedule: Sequence[Kernel],
        sample_ms: float = _SCREENING_SAMPLE_MS,
        always_warm_up: bool = False,
    ) -> list[float]:
        """Time each kernel of a schedule: its mean milliseconds, over about `sample_ms`."""
        launches = max(1, min(_MOST_LAUNCHES, round(sample_ms / self._baseline_ms)))
        batch_size = max(1, _MOST_LAUNCHES // launches)
        is_short = self._baseline_ms < _LONG_MS
        samples = []
        for first in range(0, len(schedule), batch_size):
            events_by_sample = []
            previous = None
            with self._device.gated():
                for kernel in schedule[first : first + batch_size]:
                    # An untimed launch, so that no kernel is timed in the cache that another left.
                    if is_short and (always_warm_up or kernel is not previous):
                        self._launch(kernel)
                        previous = kernel
                    events_by_sample.append(self._queue_timed(kernel, launches))
            for events in events_by_sample:
                total_ms = sum(self._device.milliseconds(start, end) for start, end in events)
                samples.append(total_ms / launches)
        return samples

    def _queue_timed(self, kernel: Kernel, launches: int) -> list[tuple[object, object]]:
        """Queue launches, and return the pairs of events that enclose them and nothing else."""
        has_work_between_launches = self._flush or self._memory.in_place
        if has_work_between_launches:
            return [self._queue_between_events(kernel, 1) for _ in range(launches)]
        return [self._queue_between_events(kernel, launches)]

    def _queue_between_events(self, kernel: Kernel, launches: int) -> tuple[object, object]:
        self._prepare(kernel)
        start = self._device.event()
        for _ in range(launches):
            kernel()
        return start, self._device.event()

    def _prepare(self, kernel: Kernel) -> None:
        """Restore the arrays that a kernel updates in place, and empty L2 if it is to be cold."""
        self._memory.restore(self._memory.in_place, kernel)
        if self._flush:
            self._flush()

    def _launch(self, kernel: Kernel) -> None:
        self._prepare(kernel)
        kernel()

    def _record_baseline(self, samples: list[float]) -> None:
        self._recent_baseline.extend(samples)
        self._recent_baseline_at = time.monotonic()

    def _objective_values(self, kernel: Kernel, ratio: float) -> dict[str, float]:
        """The values of a kernel whose time is `ratio` times the baseline's."""
        energy = {"energy": self._energy(kernel)} if self._with_energy else {}
        return {"time": ratio * self._baseline_ms, **energy}

    def _energy(self, kernel: Kernel) -> float:
        batch = max(1, min(_MOST_ENERGY_LAUNCHES, round(_ENERGY_BATCH_MS / self._baseline_ms)))
        return self._energy_counter.millijoules(lambda: self._launch(kernel), batch)

    @cached_property
    def _energy_counter(self) -> EnergyCounter:
        return EnergyCounter(self._device)
