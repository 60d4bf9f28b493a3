"""What a run folder holds: the lines of its journal, and its result."""

from typing import Annotated, Literal

import msgspec

from catalog.schema.recipe import Recipe, Scalar

JOURNAL = "journal.jsonl"
RESULT = "result.json"
RECIPE = "recipe.json"
FRONT = "front"  # the folder of the Pareto front's recipes
JOURNAL_FORMAT = 1
RESULT_FORMAT = 1
IDENTITY_FORMAT = 2

Status = Literal["ok", "compile-error", "unlaunchable", "wrong-output", "crash", "timeout", "error"]
# What is to blame for a failure. "machine" is a full disk or a killed compiler. "upgrade" means
# that a later version of this package writes other code for the candidate.
Cause = Literal["candidate", "machine", "upgrade"]


class Header(msgspec.Struct, frozen=True, kw_only=True, tag="header"):
    """A journal's first line. A run is resumed only while its identity is unchanged."""

    journal_format: int = JOURNAL_FORMAT
    objectives: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    maximize: bool = False
    identity: dict[str, str] = {}
    environment: dict[str, str] = {}
    # How identities and fingerprints are spelled: 1 is as Python prints them, and 2 is as JSON.
    identity_format: int = 1


class Trial(msgspec.Struct, frozen=True, kw_only=True, tag="trial"):
    """One candidate, and what became of it."""

    # Controls by name, `parameter:NAME`, `ptxas` (a build) and `acf` (a hash). {} is the baseline.
    candidate: dict[str, Scalar]
    status: Status
    values: dict[str, float] = {}
    fingerprint: str | None = None
    duplicate: bool = False  # its code had been measured already
    detail: str = ""
    seconds: float = 0.0  # since the search began
    searched: bool = True  # False if built only to see whether the winner needs all its settings
    cause: Cause | msgspec.UnsetType = msgspec.UNSET  # of a failure


class Comparison(msgspec.Struct, frozen=True, kw_only=True, tag="comparison"):
    """Interleaved samples of several candidates, a row for each."""

    # The step of the search that asked for it, such as "selection". A resumed search reuses the
    # samples only for the same step and fingerprints.
    purpose: str
    fingerprints: tuple[str, ...]
    samples: list[list[float]]


class Point(msgspec.Struct, frozen=True):
    """A candidate that no other beats on every objective."""

    values: dict[str, float]
    recipe: Recipe


class NvccCall(msgspec.Struct, frozen=True):
    """A command of the user's own build, and the folder in which it ran."""

    folder: str
    words: tuple[str, ...]


class Invocation(msgspec.Struct, frozen=True, kw_only=True):
    """Where and how a search was run. Reports print commands from it, and never run them."""

    folder: str  # the working directory, as an absolute path
    arguments: tuple[str, ...] = ()  # of the command `tune`. A search from Python has none
    source: str | None = None  # an absolute path
    compiler: str | None = None  # the one that the user named
    nvcc: tuple[str, ...] = ()  # nvcc and its options for the source, without input or output
    build: NvccCall | None = None  # how the user's own build compiles the source


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of a search. Without a gain, the recipe is the baseline and `speedup` is 1."""

    result_format: int = RESULT_FORMAT
    improved: bool
    speedup: float
    interval: tuple[float, float]
    objectives: tuple[str, ...]
    baseline: dict[str, float]
    best: dict[str, float]
    # For each of the winner's settings, how many times worse the winner gets if that is left out.
    contributions: dict[str, float]
    check: str
    measured: bool  # False: the first objective is a static figure, and nothing was sampled
    recipe: Recipe
    front: list[Point] = []
    costs: dict[str, tuple[float, float]] = {}  # static figures of the baseline and the winner
    notes: list[str] = []  # what was left out, and what else the recipe does
    # A line for the source that gives the same code as the recipe, with where to put it.
    source_line: str | None = None
    # For a kernel specialised to some arguments, the speed-up of a launch with other ones.
    general_path: float | None = None
    seconds: float
    invocation: Invocation | None = None
    trials: list[Trial] = []  # kept in the journal, not in result.json

    def __post_init__(self) -> None:
        measured = [self.baseline, self.best, *(point.values for point in self.front)]
        if not self.objectives or any(set(values) != set(self.objectives) for values in measured):
            raise ValueError("its values are not those of its objectives")


def front_recipe_name(index: int) -> str:
    # In a folder of their own, so that `exec RUN_DIR` finds the winner alone.
    return f"{FRONT}/recipe-{index + 1}.json"
