"""What one version of a compiler does with one option: a cell of the table in index.html."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from catalog.controls import verdicts
from catalog.controls.options import KnownOption
from catalog.controls.verdicts import STATUS_TEXTS
from catalog.pages.choices import ANY_GPU
from catalog.schema.space import Control, Excluded, Finding, StoredSpace, TriedOption
from catalog.schema.versions import family

_Option = TypeVar("_Option", Control, Excluded, TriedOption)

CHANGED = "changed the code"
# The keys are the CSS classes that give a cell its sign and colour.
LEGEND = {
    "changes": "accepted, and changed the code of a test kernel",
    "idle": "accepted, and changed no test kernel",
    "accepted": "accepted, and not tried on the test kernels",
    "unlisted": "accepted but not listed in its help",
    "warned": STATUS_TEXTS["warned"],
    "refused": STATUS_TEXTS["refused"],
    "not-tried": STATUS_TEXTS["not-tried"],
    "gpu-not-probed": "not tried for this GPU",
    "no-such-gpu": STATUS_TEXTS["no-such-gpu"],
}


class ValueSupport(NamedTuple):
    """What one version of a compiler does with one value of an option."""

    value: str
    is_accepted: bool
    status: str
    verdict: str
    effect: str


class Support(NamedTuple):
    """What one version of a compiler does with an option, for one GPU or for any."""

    sign: str  # a key of LEGEND
    is_accepted: bool
    verdict: str
    values: tuple[ValueSupport, ...]

    @property
    def accepted_values(self) -> list[str]:
        return [row.value for row in self.values if row.is_accepted]


def _named(name: str, options: Iterable[_Option]) -> tuple[_Option, ...]:
    return tuple(option for option in options if option.name == name)


class Cell:
    """One option, given to one version directly or through -Xptxas."""

    def __init__(self, space: StoredSpace, option: KnownOption, via_ptxas: bool) -> None:
        self.space = space
        self._option = option
        self._via_ptxas = via_ptxas
        # The space is cut down to this option, so that the thousands of verdicts that the pages
        # need do not each search through all options.
        self._narrowed = msgspec.structs.replace(
            space,
            controls=_named(option.name, space.controls),
            excluded=_named(option.name, space.excluded),
            acceptance=_named(option.name, space.acceptance or ()),
        )
        self.on_any_gpu = self._support(None)

    @property
    def evidence(self) -> Sequence[Finding]:
        """What the test kernels showed, if they were given the option by this cell's route.

        Probing takes only one route: through -Xptxas if `goes_via_ptxas`, and else directly.
        """
        if self._via_ptxas != self._option.goes_via_ptxas(self.space.compiler):
            return ()
        probed = self._narrowed.controls + self._narrowed.excluded
        return probed[0].evidence if probed else ()

    def status(self, value: str | None) -> verdicts.Status:
        """The answer for a value on any GPU, or with None for the option as a whole."""
        return verdicts.verdict(self._narrowed, self._option, value, None, self._via_ptxas).status

    def by_family(self) -> dict[str, Support]:
        """Return the answer for any GPU, and for each family whose answer differs from that."""
        answers = {ANY_GPU: self.on_any_gpu}
        trials = [trial for tried in self._narrowed.acceptance or () for trial in tried.trials]
        if self._option.control or self.evidence or any(trial.only_on for trial in trials):
            for probed in self.space.probed_architectures:
                support = self._support(probed)
                if support != self.on_any_gpu:
                    answers.setdefault(family(probed), support)
        return answers

    def _support(self, architecture: str | None) -> Support:
        space = self._narrowed
        values = []
        for value in self._option.values:
            verdict = verdicts.verdict(space, self._option, value, architecture, self._via_ptxas)
            effect = ""
            if verdict.is_accepted and self.evidence:
                effect = verdicts.effect(space, self._option.name, value, architecture)
            values.append(
                ValueSupport(value, verdict.is_accepted, verdict.status, verdict.text, effect)
            )
        overall = verdicts.verdict(space, self._option, None, architecture, self._via_ptxas)
        sign: str = overall.status
        if overall.status == "accepted" and self.evidence:
            sign = "changes" if any(row.effect == CHANGED for row in values) else "idle"
        return Support(sign, overall.is_accepted, overall.text, tuple(values))
