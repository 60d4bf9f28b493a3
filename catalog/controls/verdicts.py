"""What one search space says of an option: whether it is accepted, what it did, and its conflicts.

"Refused" is said only of what was given to the compiler. All else is "not tried".
"""

import re
from typing import Literal, NamedTuple

from catalog.controls.options import KnownOption
from catalog.schema.documents import spell
from catalog.schema.space import Control, Excluded, Finding, StoredSpace, TriedOption
from catalog.schema.versions import ARCHITECTURE, FRONTENDS, capability, family, natural_key

Status = Literal[
    "accepted", "unlisted", "warned", "refused", "not-tried", "gpu-not-probed", "no-such-gpu"
]
# From best to worst.
STATUS_TEXTS: dict[Status, str] = {
    "accepted": "accepted",
    "unlisted": "accepted but not listed",
    "warned": "taken with a warning",
    "refused": "refused",
    "not-tried": "not tried",
    "gpu-not-probed": "not probed for this GPU",
    "no-such-gpu": "this compiler does not support this GPU",
}
# For the suffixes of sm_90a and sm_100f: the first capability, and the first CUDA, to have each.
_FIRST_WITH_SUFFIX = {"a": (90, "12.0"), "f": (100, "12.9")}


class Verdict(NamedTuple):
    """The answer for one value, or for an option as a whole."""

    status: Status
    note: str = ""  # a phrase that narrows or explains it

    @property
    def is_accepted(self) -> bool:
        return self.status in ("accepted", "unlisted")

    @property
    def text(self) -> str:
        """The status and its note, as people read them."""
        return "; ".join(filter(None, [STATUS_TEXTS[self.status], self.note]))


def verdict(
    space: StoredSpace,
    option: KnownOption,
    value: str | None = None,
    architecture: str | None = None,
    via_ptxas: bool | None = None,
) -> Verdict:
    """Whether a compiler accepts a value. For the value None, the best answer over all values.

    `via_ptxas` says whether a front end gets the option with -Xptxas. None means the usual way.
    """
    gpu_problem = gpu_verdict(space, architecture) if architecture else None
    if gpu_problem:
        return gpu_problem
    if via_ptxas is None:
        via_ptxas = option.goes_via_ptxas(space.compiler)
    tried = tried_option(space, option.name, via_ptxas)
    if tried and option.is_the_target and not via_ptxas:
        return target_verdict(space, value)
    if tried and (tried.open_ended or not option.values):
        return _open_ended_verdict(tried, option, value)
    if value is None:
        statuses = [
            verdict(space, option, known_value, architecture, via_ptxas).status
            for known_value in option.values
        ]
        best_first = list(STATUS_TEXTS)
        return Verdict(min(statuses, key=best_first.index, default="not-tried"))
    if value and option.is_switch and not option.edits_ptx:
        # If this compiler refuses the switch itself, that matters more than the stray value.
        if tried and all(trial.outcome == "refused" for trial in tried.trials):
            return _open_ended_verdict(tried, option, value)
        return Verdict("not-tried", "it is a switch, and is written without a value")
    if option.control and architecture:
        oldest = option.control.oldest_target(value)
        if capability(architecture) < oldest:
            return Verdict("refused", f"PTX has it from sm_{oldest} on")
    if tried:
        return _trial_verdict(tried, value, architecture)
    if via_ptxas != option.goes_via_ptxas(space.compiler):  # probing gives it the usual way only
        return Verdict("not-tried")
    return _probing_verdict(space, option.name, value, architecture)


def gpu_verdict(space: StoredSpace, architecture: str) -> Verdict | None:
    """Why a space has no answers for a GPU, or None if it has."""
    if space.architectures and not _has_target(space, architecture):
        return Verdict("no-such-gpu")
    return None if _probed_in_family(space, architecture) else Verdict("gpu-not-probed")


def target_verdict(space: StoredSpace, architecture: str | None) -> Verdict:
    """The answer for the option that chooses the GPU, which every trial has used."""
    if architecture is None or architecture in space.probed_architectures:
        return Verdict("accepted")
    if not re.fullmatch(ARCHITECTURE, architecture) or not space.architectures:
        return Verdict("not-tried")
    if not _has_target(space, architecture):
        return Verdict("no-such-gpu")
    if relative := _probed_in_family(space, architecture):
        return Verdict("accepted", f"it lists this GPU, and was tried with {relative}")
    return Verdict("not-tried", "it lists this GPU")


def tried_option(space: StoredSpace, name: str, via_ptxas: bool) -> TriedOption | None:
    """The stored trials of an option, given directly or through -Xptxas."""
    for tried in space.acceptance or ():
        if tried.name == name and tried.via_ptxas == via_ptxas:
            return tried
    return None


def effect(space: StoredSpace, name: str, value: str, architecture: str | None = None) -> str:
    """What a value did to the code of our test kernels, as a phrase. Empty if nothing is known."""
    finding = _finding(space, name, value, architecture)
    if finding is None or not finding.accepted:
        return ""
    if finding.outcome == "same":
        return f"gave the same code as {spell(finding.same_as)}"
    return "changed the code" if finding.outcome == "changed" else "gave the default code"


def conflicts(space: StoredSpace, name: str) -> list[str]:
    """A sentence for each control that the compiler does not take together with this one."""
    sentences = []
    for conflict in space.conflicts:
        if name not in conflict.controls:
            continue
        sides = []
        for side, control in enumerate(conflict.controls):
            involved = list(dict.fromkeys(pair[side] for pair in conflict.values))
            has_every_value = set(involved) >= set(_searched_values(space, control))
            values = " or ".join(map(spell, involved))
            sides.append(control if has_every_value else f"{control} at {values}")
        sentences.append(f"{sides[0]} conflicts with {sides[1]}.")
    return sentences


def _has_target(space: StoredSpace, architecture: str) -> bool:
    """Whether a compiler takes a target as it is written, with its suffix."""
    if architecture in space.architectures or architecture in space.probed_architectures:
        return True
    number = capability(architecture)
    if number not in map(capability, space.architectures):
        return False
    suffix = architecture[-1]
    if suffix not in _FIRST_WITH_SUFFIX:
        return True
    if space.compiler not in FRONTENDS:  # only a front end takes suffixes that it does not list
        return False
    first_number, first_version = _FIRST_WITH_SUFFIX[suffix]
    is_new_enough = natural_key(space.compiler_version) >= natural_key(first_version)
    return number >= first_number and is_new_enough


def _open_ended_verdict(tried: TriedOption, option: KnownOption, value: str | None) -> Verdict:
    """The answer for an option that takes any text, and was tried with a made-up value at most."""
    if tried.trials and tried.trials[0].outcome == "refused":
        return Verdict("refused")
    if not tried.trials or option.takes_an_opaque_file:
        listing = "it is not listed" if tried.unlisted else "it is listed"
        return Verdict("not-tried", f"{listing}, and needs a value of your own")
    trial = tried.trials[0]
    sample_verdict = _trial_verdict(tried, trial.value, None)
    if value in (None, trial.value):
        return sample_verdict
    return Verdict("not-tried", f"with {trial.value} it is {STATUS_TEXTS[sample_verdict.status]}")


def _trial_verdict(tried: TriedOption, value: str, architecture: str | None) -> Verdict:
    """The answer from the trial of one value, narrowed to an architecture if one is given."""
    trial = next((other for other in tried.trials if other.value == value), None)
    if trial is None:
        accepted = [
            other.value for other in tried.trials if other.value and other.outcome == "accepted"
        ]
        return Verdict("not-tried", f"it accepts {', '.join(accepted)}" if accepted else "")
    # With -Xptxas, `unlisted` is always false, so it does not show that the option is listed.
    is_known_to_be_listed = not trial.unlisted and not tried.via_ptxas
    is_switch = not value
    if trial.outcome == "refused" and is_switch and is_known_to_be_listed:
        return Verdict("refused", "it is listed, so it may need another input or option")
    note = f"only for {', '.join(trial.only_on)}" if trial.only_on else ""
    if architecture and trial.only_on and family(architecture) not in map(family, trial.only_on):
        return Verdict(trial.elsewhere, f"it is {STATUS_TEXTS[trial.outcome]} {note}")
    if trial.outcome != "accepted":
        return Verdict(trial.outcome, note)
    return Verdict("unlisted" if trial.unlisted else "accepted", note)


def _probing_verdict(
    space: StoredSpace, name: str, value: str, architecture: str | None
) -> Verdict:
    """The answer for a PTX edit, or from a space that has no trials."""
    finding = _finding(space, name, value, architecture)
    if finding is not None and finding.outcome == "warned":
        return Verdict("warned")
    if finding is not None and finding.outcome == "refused":
        return Verdict("refused")
    is_searched = any(_is_typed_as(searched, value) for searched in _searched_values(space, name))
    was_probed = is_searched or _finding(space, name, value, None) is not None
    return Verdict("accepted" if was_probed else "not-tried")


def _finding(space: StoredSpace, name: str, value: str, architecture: str | None) -> Finding | None:
    """What probing found for one value: overall, or for the family of an architecture."""
    stored: list[Control | Excluded] = [*space.controls, *space.excluded]
    evidence = next((option.evidence for option in stored if option.name == name), ())
    finding = next((item for item in evidence if _is_typed_as(item.value, value)), None)
    if finding is None or architecture is None:
        return finding
    probed = _probed_in_family(space, architecture)
    if probed is None:
        return None
    return finding.on(probed) if finding.accepted else finding


def _searched_values(space: StoredSpace, name: str) -> tuple[object, ...]:
    return next((control.values for control in space.controls if control.name == name), ())


def _is_typed_as(value: object, text: str) -> bool:
    return spell(value) == text or (value is True and not text)


def _probed_in_family(space: StoredSpace, architecture: str) -> str | None:
    """The first probed architecture that is of the same family as this one."""
    for probed in space.probed_architectures:
        if family(probed) == family(architecture):
            return probed
    return None
