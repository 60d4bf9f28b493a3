"""Scripted builders and meters: they stand in for a GPU, whose noise cannot be had on demand."""

import math
import random

from catalog.controls.candidate import Axis
from catalog.jobs.job import Job
from catalog.schema.recipe import Recipe
from catalog.tuner.domain import Dimension, Domain
from catalog.tuner.meters.meter import Meter
from catalog.tuner.tunables.tunable import Prepared, Tunable


class Switches(Tunable):
    """Every candidate is distinct code, and a meter is given its record."""

    def __init__(self, dimensions=10, values=3):
        self.dimensions = [
            Dimension(Axis("control", f"parameter{n}"), tuple(range(1, values + 1)))
            for n in range(dimensions)
        ]

    def prepare(self, candidate):
        record = candidate.record
        return Prepared(candidate.label, {"registers": 32 + sum(record.values())}, record)

    def domain(self):
        return Domain(self.dimensions)

    def recipe(self, candidate):
        return Recipe(parameters=candidate.record)


class Noisy(Meter):
    objectives = ("time",)

    def __init__(self, truth, noise=0.0, drift=0.0, seed=0):
        self.truth, self.noise, self.drift = truth, noise, drift
        self.chance, self.level, self.calls = random.Random(seed), 0.0, 0

    def measure(self, built):
        self.calls += 1
        self.level += self.chance.gauss(-self.drift / 4, self.drift)  # wanders, and warms up
        return {
            "time": self.truth(built.runnable)
            * math.exp(self.level + self.chance.gauss(0, self.noise))
        }


def job(meter, builder=None, objectives=("time",)):
    return Job(builder or Switches(), meter, objectives, jobs=1)
