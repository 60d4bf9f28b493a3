"""Measure with the user's own benchmark command."""

import re
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from catalog.base import processes
from catalog.base.errors import InputError, TuningError
from catalog.tuner.evaluation import Built, CandidateError, Effort, Meter, finite, usual_timeout

METRIC = "metric"
PLACEHOLDER = re.compile(r"""(["']?)\{(exe|cubin)\}\1""")


class CommandMeter(Meter):
    """`stage` puts a candidate where the command finds it, and returns its path if it has one."""

    objectives = (METRIC,)
    needs_quiet = True
    effort = Effort(finalists=4, selection_rounds=5, confirmation_rounds=15)

    def __init__(
        self,
        command: str,
        metric: str,
        compare: str | None,
        timeout: float | None,
        stage: Callable[[Built], Path | None] = lambda built: built.payload,
    ) -> None:
        self._command, self._timeout, self._stage = command, timeout, stage
        self._metric = _pattern(metric, "--metric")
        self._compare = _pattern(compare, "--compare") if compare else None
        self._expected: list[str] | None = None
        self.check = "the command's exit status" + (
            f", and its output matching /{compare}/ against the baseline's" if compare else " alone"
        )

    def start(self, baseline: Built) -> dict[str, float]:
        began = time.monotonic()
        output = self._run(baseline)
        self._timeout = usual_timeout(self._timeout, time.monotonic() - began)
        if self._compare:
            self._expected = self._chosen(output)
            if not self._expected:
                raise TuningError(
                    f"--compare matches nothing in the baseline's output:\n{output[-1000:]}"
                )
            if self._chosen(self._run(baseline)) != self._expected:
                raise TuningError(
                    "The baseline's output differs from itself. "
                    "Choose stable output with --compare."
                )
        return self._read(output)

    def measure(self, built: Built) -> dict[str, float]:
        output = self._run(built)
        if self._compare and (chosen := self._chosen(output)) != self._expected:
            raise CandidateError("wrong-output", f"It printed {chosen[:3]}, unlike the baseline.")
        return self._read(output)

    def _run(self, built: Built) -> str:
        path = shlex.quote(str(self._stage(built)))
        finished = processes.run(
            ["sh", "-c", PLACEHOLDER.sub(lambda _: path, self._command)], timeout=self._timeout
        )
        if finished.status is None:
            raise CandidateError("timeout", f"The command {finished.failure}")
        if not finished.ok:
            # A shell reports its command's signal as 128 and the number.
            crashed = finished.status < 0 or 128 < finished.status < 160
            raise CandidateError(
                "crash" if crashed else "wrong-output", f"The command {finished.failure}"
            )
        return finished.output

    def _chosen(self, output: str) -> list[str]:
        return [match[0] for match in self._compare.finditer(output)] if self._compare else []

    def _read(self, output: str) -> dict[str, float]:
        matches = list(self._metric.finditer(output))
        if not matches:
            raise CandidateError(
                "error", f"--metric matches nothing in the command's output:\n{output[-1000:]}"
            )
        number = matches[-1][1 if self._metric.groups else 0]
        advice = "Put a group around a plain number, as in 'time: ([0-9.]+)'."
        return {METRIC: finite(number, "--metric", advice)}


def _pattern(text: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise InputError(
            f"{option} is not a regular expression ({error}). Try 'time: ([0-9.]+)'."
        ) from None
