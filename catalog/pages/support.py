"""Whether a compiler version has a control: the cells of the first page's tables."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from catalog.schema.documents import spell
from catalog.schema.space import Control, Excluded, StoredSpace
from catalog.schema.versions import family, natural_key

ANY_GPU = "any"
GPU_NAMES = {
    "sm_30": "Kepler",
    "sm_50": "Maxwell",
    "sm_60": "Pascal",
    "sm_70": "Volta",
    "sm_75": "Turing",
    "sm_80": "Ampere",
    "sm_89": "Ada",
    "sm_90": "Hopper",
    "sm_100": "Blackwell, data centre",
    "sm_110": "Thor",
    "sm_120": "Blackwell, RTX",
}
MEANINGS = {
    "yes": "changes the code",
    "idle": "accepted, but changed no probe kernel",
    "no": "not accepted",
    "unknown": "this GPU was not probed",
}


class Support(NamedTuple):
    status: Literal["yes", "idle", "no", "unknown"]
    values: str = ""


def families(spaces: Iterable[StoredSpace]) -> list[str]:
    found = {family(each) for space in spaces for each in space.probed_architectures}
    return sorted(found, key=natural_key)


def control_names(spaces: Sequence[StoredSpace]) -> list[str]:
    """The options that some version accepts, with those that have an effect first."""
    effective = {control.name for space in spaces for control in space.controls}
    accepted = {
        option.name
        for space in spaces
        for option in space.excluded
        if any(finding.accepted for finding in option.evidence)
    }
    return sorted(effective | accepted, key=lambda name: (name not in effective, name.lower()))


def support(space: StoredSpace, name: str, gpu: str = ANY_GPU) -> Support:
    """What probing showed of an option in one version, for a family of GPUs or for any."""
    probed = [each for each in space.probed_architectures if family(each) == gpu]
    if gpu != ANY_GPU and not probed:
        return Support("unknown")
    option = option_in(space, name)
    if option is None:
        return Support("no")
    findings = {each.value: each.on(probed[0]) if probed else each for each in option.evidence}
    # A control's value may have no finding, where nothing is claimed about it.
    offered = dict.fromkeys([*(option.values if isinstance(option, Control) else ()), *findings])
    values = [
        value for value in offered if (found := findings.get(value)) is None or found.accepted
    ]
    has_effect = not findings or any(
        each and each.outcome == "changed" for each in findings.values()
    )
    if not values:
        return Support("no")
    return Support("yes" if has_effect else "idle", " ".join(map(spell, values)))


def option_in(space: StoredSpace, name: str) -> Control | Excluded | None:
    options: list[Control | Excluded] = [*space.controls, *space.excluded]
    return next((each for each in options if each.name == name), None)
