"""The search loop's own cost for each candidate, and the reports', in a run of 10,000 trials.

Candidates are built and measured by arithmetic, so all the time is the loop's, journal included.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from catalog.controls.candidate import Axis
from catalog.jobs.job import Job
from catalog.schema.recipe import Recipe
from catalog.tuner.domain import Dimension, Domain
from catalog.tuner.meters.meter import Meter
from catalog.tuner.tunables.tunable import Prepared, Tunable

TRIALS = 10_000


class Instant(Tunable):
    def prepare(self, candidate):
        figures = {"registers": 32 + len(candidate.settings), "spills": 0, "code-size": 4096}
        return Prepared(candidate.label, figures, candidate.record)

    def domain(self):
        return Domain(
            [Dimension(Axis("control", f"control{n}"), tuple(range(1, 81))) for n in range(40)]
        )

    def recipe(self, candidate):
        return Recipe(parameters=candidate.record)


class Rugged(Meter):
    objectives = ("time",)

    def measure(self, built):
        gains = (random.Random(repr(move)).gauss(0, 0.01) for move in built.runnable.items())
        return {"time": 1 + sum(gains)}


def main():
    with tempfile.TemporaryDirectory() as folder:
        result = Job(Instant(), Rugged(), ("time",)).run(TRIALS, output=Path(folder))
        count = len(result.trials)
        print(f"{count:,} trials: {1000 * result.seconds / count:.2f} ms for each")
        for kind in ("html", "csv", "json", "xlsx"):
            command = [sys.executable, "-m", "catalog", "report", folder, "--format", kind]
            began = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            print(f"report.{kind}: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
