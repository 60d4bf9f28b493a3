"""Energy for each launch, from NVML's counter. It only reads: no setting is ever changed."""

import time
from collections.abc import Callable

from catalog.base.errors import TuningError, missing_extra
from catalog.tuner.meters.gpu.device import Device

WINDOW_SECONDS = 0.5  # the counter moves about ten times a second
_PATIENCE_SECONDS = 5.0


class EnergyCounter:
    def __init__(self, device: Device) -> None:
        try:
            import pynvml
        except ImportError:
            raise missing_extra("gpu", "Measuring energy") from None
        self._device = device
        try:
            pynvml.nvmlInit()
            handle = pynvml.nvmlDeviceGetHandleByPciBusId(device.bus_id)
            self._read: Callable[[], int] = lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(
                handle
            )
            self._read()
        except pynvml.NVMLError as error:
            raise TuningError(
                f"NVML reports no energy for this GPU ({error}). Choose other objectives."
            ) from None

    def millijoules(self, launch: Callable[[], None], batch: int) -> float:
        """The energy of a launch, from keeping the GPU busy between two steps of its counter."""
        ticks: list[tuple[float, int, int]] = []  # the time, the launches so far, the counter
        launches, last, began = 0, self._read(), time.monotonic()
        # The first move still covers time before this kernel began.
        while len(ticks) < 3 or ticks[-1][0] - ticks[1][0] < WINDOW_SECONDS:
            for _ in range(batch):
                launch()
            reading = self._read()
            self._device.wait()
            launches += batch
            if reading != last:
                ticks.append((time.monotonic(), launches, last := reading))
            elif not ticks and time.monotonic() - began > _PATIENCE_SECONDS:
                raise TuningError(
                    "This GPU's energy counter does not move. Choose other objectives."
                )
        return (ticks[-1][2] - ticks[1][2]) / (ticks[-1][1] - ticks[1][1])
