"""The variants that are published for a probed compiler."""

import msgspec

from catalog.base.errors import InputError
from catalog.builders.probing import UNREVIEWED
from catalog.controls.registry import definitions
from catalog.schema.space import Control, StoredSpace

VARIANTS = {
    "default": "every exact control that has an effect",
    "att": "the controls that pay on attention and matrix kernels with dynamic shared memory",
    "fastmath": "the default controls, and those that can change rounding",
}


def check_variant(variant: str) -> None:
    if variant not in VARIANTS:
        raise InputError(f"{variant!r} is not a variant. Choose from {', '.join(VARIANTS)}.")


def variant_of(probed: StoredSpace, variant: str) -> StoredSpace:
    check_variant(variant)
    reasons = {c.name: reason for c in probed.controls if (reason := _left_out(c, variant))}
    return msgspec.structs.replace(probed.without(reasons), variant=variant)


def _left_out(control: Control, variant: str) -> str | None:
    if control.safety == "unreviewed":
        return f"{UNREVIEWED} It changes the code."
    if control.safety == "numeric" and variant != "fastmath":
        return "Can change rounding; it is in the fastmath variant."
    if variant == "att" and not definitions()[control.name].att:
        return "Not seen to pay on attention and matrix kernels; it is in the default variant."
    return None
