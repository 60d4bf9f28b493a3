"""From what the compiler made of the probe kernels to what the catalog says about each value.

That two values gave the same code is a claim about other people's kernels too. It is never made for
a control whose effect depends on the kernel, as a register budget's does.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from catalog.builders.observations import Observation
from catalog.controls.definition import Definition
from catalog.schema.space import Effect, Finding, Value

ByArchitecture = Mapping[str, Observation]


def findings(
    option: Definition, baseline: ByArchitecture, seen: Mapping[Value, ByArchitecture]
) -> tuple[Finding, ...]:
    """A finding for each value that was tried."""
    effects = {
        architecture: _effects(option, before, {v: row[architecture] for v, row in seen.items()})
        for architecture, before in baseline.items()
    }
    found, first_with_code = [], dict[str, Value]()
    for value, row in seen.items():
        own = {architecture: each[value] for architecture, each in effects.items()}
        refused_on = tuple(
            a for a, effect in own.items() if effect.outcome in ("warned", "refused")
        )
        kernels = tuple(sorted({kernel for effect in own.values() for kernel in effect.kernels}))
        code = repr([(a, each.code) for a, each in row.items() if a not in refused_on])
        first = value if option.depends_on_kernel else first_with_code.setdefault(code, value)
        finding = Finding(
            value=value, outcome="default", refused_on=refused_on, by_architecture=own
        )
        if len(refused_on) == len(own):
            warned = any(effect.outcome == "warned" for effect in own.values())
            finding = Finding(value=value, outcome="warned" if warned else "refused")
        elif kernels:
            finding = replace(
                finding,
                outcome="changed" if first == value else "same",
                same_as=None if first == value else first,
                kernels=kernels,
                architectures=tuple(a for a, effect in own.items() if effect.kernels),
            )
        found.append(finding)
    return tuple(found)


def claims(option: Definition, evidence: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """The findings to publish for a control. No finding at all is no claim."""
    if option.depends_on_kernel:
        return tuple(each for each in evidence if each.outcome != "default")
    return evidence


def _effects(
    option: Definition, baseline: Observation, seen: Mapping[Value, Observation]
) -> dict[Value, Effect]:
    """The effect of each value on one architecture."""
    effects, first_with_code = {}, dict[str, Value]()
    for value, observation in seen.items():
        code = observation.code
        kernels = tuple(sorted(name for name in code if code[name] != baseline.code.get(name)))
        # A compiler often exits 0 and only warns that it ignored something.
        if not code or not observation.warnings <= baseline.warnings:
            effect = Effect(outcome="warned" if observation.outcome == "accepted" else "refused")
        elif not kernels:
            effect = Effect(outcome="accepted" if option.depends_on_kernel else "default")
        elif option.depends_on_kernel or first_with_code.setdefault(repr(code), value) == value:
            effect = Effect(outcome="changed", kernels=kernels)
        else:
            effect = Effect(outcome="same", same_as=first_with_code[repr(code)], kernels=kernels)
        effects[value] = effect
    return effects
