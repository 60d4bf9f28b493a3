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
from catalog.tuner.meters.meter import turns

_WARM_UP_SECONDS = 0.1
_SCREENING_SAMPLE_MS, _COMPARISON_SAMPLE_MS, _ENERGY_BATCH_MS = 0.1, 0.5, 10.0
_MOST_LAUNCHES = 32  # in a sample, and samples behind one gate: the driver's queue is finite
_HOPELESS, _CONTENDER = 2.0, 1.015
_LONG_MS = 20  # a launch so long that the cache which it starts in no longer matters
_BASELINE_SECONDS = 0.1  # clocks drift, so no candidate is compared with an older baseline


class Bench:
    """Call `load`, then `start` with the baseline, and then `measure` and `compare` at will."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._for_life = ExitStack()

    def describe(self) -> tuple[str, str]:
        return self._device.name, self._device.architecture

    def load(self, inputs: Inputs, storages: list[Path], cold: bool, energy: bool) -> None:
        self._device.open()
        self._memory = Memory(
            self._device, replace(inputs, storages=[np.load(p, mmap_mode="r") for p in storages])
        )
        self._flush = self._device.flush_l2 if cold else None
        self._with_energy = energy

    def replay(self, loadable: Loadable) -> None:
        """Raise unless a captured launch writes here what it wrote in its program."""
        with self._loaded(loadable) as kernel:
            self._memory.replay(kernel)

    def start(self, baseline: Loadable) -> dict[str, float]:
        self._baseline = self._for_life.enter_context(self._loaded(baseline))
        self._memory.learn(self._baseline, baseline.binding)
        self._milliseconds = self._checked_launch(self._baseline)
        began = time.monotonic()
        while self._milliseconds < _LONG_MS and time.monotonic() - began < _WARM_UP_SECONDS:
            self._milliseconds = median(self._samples([self._baseline] * 5, _COMPARISON_SAMPLE_MS))
        self._recent: deque[float] = deque(maxlen=5)
        self._recent_at, self._best = -math.inf, 1.0
        return self._values(self._baseline, 1.0)

    def measure(self, loadable: Loadable) -> dict[str, float]:
        """Check a candidate and time it, with more launches the closer it is to winning."""
        with self._loaded(loadable) as kernel:
            first = self._checked_launch(kernel)
            if first > _HOPELESS * self._milliseconds + 0.05 or self._milliseconds > _LONG_MS:
                return self._values(kernel, first / self._milliseconds)
            if time.monotonic() - self._recent_at > _BASELINE_SECONDS:
                self._note_baseline(self._samples([self._baseline] * 3))
            own = self._samples([kernel] * 2)
            ratio = min(own) / median(self._recent)
            if ratio < self._best * _CONTENDER:
                samples = self._samples([kernel] * 3 + [self._baseline] * 3)
                self._note_baseline(samples[3:])
                ratio = median(own + samples[:3]) / median(self._recent)
                self._best = min(self._best, ratio)
            return self._values(kernel, ratio)

    def compare(
        self, loadables: Sequence[Loadable], objective: str, rounds: int
    ) -> list[list[float]]:
        with ExitStack() as stack:
            kernels = [stack.enter_context(self._loaded(loadable)) for loadable in loadables]
            for kernel in kernels:
                self._checked_launch(kernel)
            order = turns(len(kernels), rounds)
            schedule = [kernels[index] for index in order]
            if objective == "energy":
                samples = list(map(self._energy, schedule))
            else:
                samples = self._samples(schedule, _COMPARISON_SAMPLE_MS, always_warm_up=True)
        rows: list[list[float]] = [[] for _ in kernels]
        for index, sample in zip(order, samples, strict=True):
            rows[index].append(sample)
        return rows

    def _loaded(self, loadable: Loadable) -> AbstractContextManager[Kernel]:
        return self._device.loaded(loadable, self._memory.arguments(loadable.binding))

    def _checked_launch(self, kernel: Kernel) -> float:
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
        span: float = _SCREENING_SAMPLE_MS,
        always_warm_up: bool = False,
    ) -> list[float]:
        """Milliseconds for each launch, from enough launches to fill `span`."""
        launches = max(1, min(_MOST_LAUNCHES, round(span / self._milliseconds)))
        size, samples = max(1, _MOST_LAUNCHES // launches), []
        for start in range(0, len(schedule), size):
            spans, previous = [], None
            with self._device.gated():
                for kernel in schedule[start : start + size]:
                    # So that no kernel is timed in the cache that another left.
                    if (always_warm_up or kernel is not previous) and self._milliseconds < _LONG_MS:
                        self._launch(previous := kernel)
                    spans.append(self._timed(kernel, launches))
            samples += [
                sum(self._device.milliseconds(*pair) for pair in pairs) / launches
                for pairs in spans
            ]
        return samples

    def _timed(self, kernel: Kernel, launches: int) -> list[tuple[object, object]]:
        """Queue the launches, with a pair of events around each that times nothing else."""
        apart = bool(self._flush or self._memory.in_place)
        pairs = []
        for _ in range(launches if apart else 1):
            self._prepare(kernel)
            start = self._device.event()
            for _ in range(1 if apart else launches):
                kernel()
            pairs.append((start, self._device.event()))
        return pairs

    def _prepare(self, kernel: Kernel) -> None:
        self._memory.restore(self._memory.in_place, kernel)
        if self._flush:
            self._flush()

    def _launch(self, kernel: Kernel) -> None:
        self._prepare(kernel)
        kernel()

    def _note_baseline(self, samples: list[float]) -> None:
        self._recent.extend(samples)
        self._recent_at = time.monotonic()

    def _values(self, kernel: Kernel, ratio: float) -> dict[str, float]:
        energy = {"energy": self._energy(kernel)} if self._with_energy else {}
        return {"time": ratio * self._milliseconds, **energy}

    def _energy(self, kernel: Kernel) -> float:
        batch = max(1, min(500, round(_ENERGY_BATCH_MS / self._milliseconds)))
        return self._counter.millijoules(lambda: self._launch(kernel), batch)

    @cached_property
    def _counter(self) -> EnergyCounter:
        return EnergyCounter(self._device)
