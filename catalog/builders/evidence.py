"""From what the compiler made of the probe kernels to what the catalog says about each value.

That two values gave the same code is a claim about other people's kernels too. It is made only if
it held on every architecture, and never for a control whose effect depends on the kernel, as a
register budget's does.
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
    found, first_with_code = [], dict[str, Value]()
    for value, row in seen.items():
        effects = {name: _effect(baseline[name], each) for name, each in row.items()}
        refused_on = tuple(
            a for a, each in effects.items() if each.outcome in ("warned", "refused")
        )
        if len(refused_on) == len(effects):
            warned = any(each.outcome == "warned" for each in effects.values())
            found.append(Finding(value=value, outcome="warned" if warned else "refused"))
            continue
        finding = Finding(
            value=value,
            outcome="changed",
            kernels=tuple(sorted({kernel for each in effects.values() for kernel in each.kernels})),
            architectures=tuple(name for name, each in effects.items() if each.kernels),
            refused_on=refused_on,
        )
        code = repr([(name, each.code) for name, each in row.items() if name not in refused_on])
        if not finding.kernels:
            finding = replace(finding, outcome="default")
        elif not option.depends_on_kernel and first_with_code.setdefault(code, value) != value:
            finding = replace(finding, outcome="same", same_as=first_with_code[code])
        if finding.outcome != "changed" and not option.depends_on_kernel:
            for name in effects.keys() - set(refused_on):
                effects[name] = replace(
                    effects[name], outcome=finding.outcome, same_as=finding.same_as
                )
        found.append(replace(finding, by_architecture=effects))
    return tuple(found)


def claims(option: Definition, evidence: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """The findings to publish for a control. No finding at all is no claim."""
    if option.depends_on_kernel:
        return tuple(each for each in evidence if each.outcome != "default")
    return evidence


def _effect(baseline: Observation, seen: Observation) -> Effect:
    """What one value did on one architecture."""
    # A compiler often exits 0 and only warns that it ignored something.
    if not seen.code or not seen.warnings <= baseline.warnings:
        return Effect(outcome="warned" if seen.outcome == "accepted" else "refused")
    kernels = tuple(
        sorted(name for name in seen.code if seen.code[name] != baseline.code.get(name))
    )
    return Effect(outcome="changed" if kernels else "accepted", kernels=kernels)
