"""Put together a job that is measured by a Python function."""

import inspect
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial

from catalog.base import files
from catalog.base.errors import InputError
from catalog.client.providers import Provider
from catalog.controls.candidate import Candidate, settings_of
from catalog.controls.space import SearchSpace
from catalog.jobs import spaces
from catalog.jobs.job import Job, requiring_the_baseline
from catalog.jobs.options import SearchOptions
from catalog.tuner.meters.function import OBJECTIVE, FunctionMeter, Objective
from catalog.tuner.parameters import parameter_values
from catalog.tuner.tunables.function import FunctionTunable


@contextmanager
def function_job(
    objective: Objective, space: Provider | SearchSpace, workers: int, options: SearchOptions
) -> Iterator[Job[Candidate]]:
    """The objective is called once here, on the baseline, to learn which controls it can use."""
    if not isinstance(workers, numbers.Integral) or workers < 1:
        raise InputError(f"workers is {workers!r}. Give 1 or more.")
    loaded, origin = spaces.load(space)
    values = parameter_values(Candidate(), options.parameters)
    with closing(FunctionMeter(objective, workers, options.timeout)) as meter:
        with requiring_the_baseline():
            habits = meter.rehearse(
                Candidate(settings_of({}, values), loaded.compiler_of_candidates)
            )
        tunable = FunctionTunable(loaded, origin, options.parameters, habits, options.flags_only)
        identity = identity_of(objective)
        identity["code that the objective compiles"] = " ".join(
            each.code for each in habits.compilations
        )
        yield Job(tunable, meter, (OBJECTIVE,), identity=identity)


def identity_of(objective: Callable[..., float]) -> dict[str, str]:
    """What tells one objective from another, so that a search is not resumed with the wrong one."""
    arguments = _described(objective) if isinstance(objective, partial) else ""
    return {
        "objective": _text_of(objective),
        "objective's arguments": files.sha256(os.fsencode(arguments)),
    }


def _text_of(function: Callable[..., object]) -> str:
    with suppress(OSError, TypeError):
        return files.sha256(inspect.getsource(function).encode())
    return getattr(function, "__qualname__", type(function).__qualname__)


def _described(value: object) -> str:
    """A value in words that are the same in every process, and so hold no address."""
    if isinstance(value, partial):
        return _described([value.func, value.args, value.keywords])
    if isinstance(value, Mapping):
        return _described(sorted(map(_described, value.items())))
    if isinstance(value, set | frozenset):
        return _described(sorted(map(_described, value)))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_described, value))}]"
    if inspect.isroutine(value):
        return _text_of(value)
    if hasattr(value, "tobytes"):
        return files.sha256(value.tobytes())
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
