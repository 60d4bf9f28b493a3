"""A kernel's arrays on the GPU: restored before each check, and compared after it."""

from collections.abc import Iterable

from catalog.base.errors import TuningError
from catalog.tuner.failures import CandidateError
from catalog.tuner.meters.gpu import closeness
from catalog.tuner.meters.gpu.arrays import Bytes, Inputs
from catalog.tuner.meters.gpu.device import Device, Kernel, pointer
from catalog.tuner.meters.gpu.launch import Loadable

_REPEATS = 3  # of the baseline, to see whether it agrees with itself


class Memory:
    """Holds three copies of an array at most: the one in use, the original, and the baseline's."""

    def __init__(self, device: Device, inputs: Inputs) -> None:
        self._device, self._inputs = device, inputs
        self._sizes = [len(storage) for storage in inputs.storages]
        self._working = [device.allocate(size) for size in self._sizes]
        self._pristine = [device.allocate(size) for size in self._sizes]
        self._expected = list(self._pristine)
        for address, storage in zip(self._pristine, inputs.storages, strict=True):
            device.upload(address, storage)
        self._baseline_output: dict[int, Bytes] = {}
        self._dirty: list[int] = list(range(len(self._sizes)))
        self._written: list[int] = []
        self.in_place: list[int] = []  # what must be restored between timed launches too

    def arguments(self, loadable: Loadable) -> list[bytes]:
        return [
            a if isinstance(a, bytes) else pointer(self._working[a[0]] + a[1])
            for a in loadable.arguments
        ]

    def restore(self, storages: Iterable[int]) -> None:
        for storage in storages:
            self._device.copy(self._working[storage], self._pristine[storage], self._sizes[storage])

    def reset(self) -> None:
        self.restore(self._dirty)
        self._dirty = list(range(len(self._sizes)))  # until a check has shown otherwise

    def check(self) -> None:
        """Compare every array, inputs too, with what the baseline left."""
        differing = self._differing()
        self._dirty = sorted({*self._written, *differing, *self._inputs.scratch})
        for storage in differing:
            self._check_on_host(storage)

    def learn(self, baseline: Kernel, loadable: Loadable) -> None:
        """Find what the baseline writes, and refuse one that cannot serve as a standard."""
        self._written = self._changes(baseline)
        if not self._written:
            # The outputs may hold the result of an earlier run.
            for storage in loadable.stores_to - loadable.loads_from:
                self._device.upload(self._pristine[storage], ~self._inputs.storages[storage])
            self._written = self._changes(baseline)
        if not self._written:
            raise TuningError(
                "The baseline writes nothing to its arguments, so nothing can be checked. "
                "Check the launch."
            )
        for storage in self._written:
            self._expected[storage] = self._device.allocate(self._sizes[storage])
            self._device.copy(self._expected[storage], self._working[storage], self._sizes[storage])
        self._check_baseline(baseline)
        baseline()
        changed_again = self._differing()
        self.in_place = sorted(
            {
                *changed_again,
                *self._inputs.scratch,
                *(s for s in self._written if s in loadable.loads_from),
            }
        )

    def _check_baseline(self, baseline: Kernel) -> None:
        if all(map(self._is_all_nan, self._written)):
            raise TuningError(
                "The baseline writes only NaN, so nothing can be checked. Check its arguments."
            )
        try:
            for storage in {
                self._inputs.arguments[index].storage for index in self._inputs.expected
            }:
                self._check_on_host(storage)
        except CandidateError as error:
            raise TuningError(
                f"The baseline is wrong: {error}. Check the reference and the tolerance."
            ) from None
        try:
            for _ in range(_REPEATS):
                self.reset()
                baseline()
                self.check()
        except CandidateError as error:
            if error.status != "wrong-output":
                raise
            raise TuningError(
                f"The baseline differs from itself when run again: {error}. If it adds floats with "
                "atomics, give a tolerance; otherwise look for a race."
            ) from None

    def _changes(self, kernel: Kernel) -> list[int]:
        self.reset()
        kernel()
        return self._differing()

    def _differing(self) -> list[int]:
        differs = self._device.differing(
            list(zip(self._working, self._expected, self._sizes, strict=True))
        )
        return [
            storage
            for storage, does in enumerate(differs)
            if does and storage not in self._inputs.scratch
        ]

    def _check_on_host(self, storage: int) -> None:
        actual = self._device.download(self._working[storage], self._sizes[storage])
        if difference := closeness.difference(
            self._inputs, storage, actual, self._baseline(storage)
        ):
            raise CandidateError("wrong-output", difference)

    def _baseline(self, storage: int) -> Bytes:
        if storage not in self._baseline_output:
            self._baseline_output[storage] = self._device.download(
                self._expected[storage], self._sizes[storage]
            )
        return self._baseline_output[storage]

    def _is_all_nan(self, storage: int) -> bool:
        dtype = next(iter(self._inputs.arrays_in(storage).values())).dtype
        return "float" in dtype and closeness.is_all_nan(
            self._inputs.storages[storage], self._baseline(storage), dtype
        )
