"""Fit the catalog's search spaces to one kernel: ask each control whether, and how, it suits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from catalog.controls.candidate import Axis, Candidate, Setting, settings_of
from catalog.controls.conflicts import Conflicts
from catalog.controls.context import SearchContext
from catalog.controls.definition import Controls, Definition, Withheld
from catalog.controls.registry import definitions, split_key
from catalog.controls.space import SearchSpace
from catalog.schema.documents import spell
from catalog.schema.space import Control
from catalog.tuner.domain import Dimension, Domain
from catalog.tuner.tunables.advice import Advice
from catalog.tuner.tunables.harm import OTHER_KERNELS

_CHANGES_OTHERS = Withheld(f"it changes the code of other kernels: give --allow {OTHER_KERNELS}")


def fitted_domain(
    spaces: Sequence[SearchSpace],
    context: SearchContext,
    *,
    parameters: list[Dimension],
    assemblers: list[Dimension],
    advice: Advice,
    can_work: Callable[[Candidate], bool],
    harmless: Callable[[Sequence[Setting]], list[Setting]],
) -> Domain:
    """The domain of one search: the user's parameters, the controls, then other assemblers.

    `assemblers` are the dimensions for other ptxas builds and for controls files. `harmless` is
    given the flags that reach a whole file, and returns those that may be searched.
    """
    domain = Domain([], Conflicts(*spaces), can_work)
    openings = []
    for control in _offered(spaces, context.baseline.input.architecture):
        definition = definitions()[control.name]
        if reason := definition.reason_to_skip(context):
            domain.leave_out(control.name, reason)
            continue
        choices = definition.choices(control, context)
        if not any(choices.values()):
            domain.leave_out(control.name, "none of its values suits this kernel")
        for key, values in choices.items():
            dimension = Dimension(Axis("control", key), values, definition.latent)
            _add_dimension(domain, dimension, definition, context)
        openings.append(definition.openings(choices))
    domain.openings = _combinations(openings)

    flags = []
    for dimension in domain.dimensions:
        if dimension.axis in domain.reach_other_kernels:
            flags += dimension.settings
    _prune(domain, set(flags) - set(harmless(flags)), _CHANGES_OTHERS)

    domain.dimensions = [*parameters, *domain.dimensions, *assemblers]
    _prune_by_advisories(domain, advice)
    domain.dimensions = [dimension for dimension in domain.dimensions if dimension.values]
    domain.reach_other_kernels |= {dimension.axis for dimension in assemblers}
    if not context.has_other_kernels:  # so a flag needs no larger gain than an edit to be kept
        domain.reach_other_kernels = set()
    return domain


def _combinations(openings: Sequence[Sequence[Controls]]) -> list[Candidate]:
    """Every way to take at most one opening from each control.

    Those with most settings come first, since the largest gains need several of them together.
    """
    combined: list[Controls] = [{}]
    for of_one_control in openings:
        extended: list[Controls] = []
        for so_far in combined:
            extended.append(so_far)
            extended += [{**so_far, **opening} for opening in of_one_control]
        combined = extended
    candidates = [Candidate(settings_of(controls, {})) for controls in combined if controls]
    return sorted(dict.fromkeys(candidates), key=lambda candidate: -len(candidate.settings))


def _offered(spaces: Sequence[SearchSpace], architecture: str) -> list[Control]:
    """The controls of ptxas and then of the front end, with the evidence for this architecture."""
    controls = {}
    for index, space in enumerate(spaces):
        if architecture in space.architectures:
            space = space.for_architecture(architecture)
        for control in space.controls:
            # A front end's space repeats the controls of ptxas, which the first space has given.
            if index == 0 or control.stage == "frontend":
                controls[control.name] = control
    return list(controls.values())


def _add_dimension(
    domain: Domain, dimension: Dimension, definition: Definition, context: SearchContext
) -> None:
    """Add a control's dimension to the domain, with what its definition says about it."""
    axis = dimension.axis
    # Register budgets pay most often, so they get two values in each round. A choice for one
    # pointer or argument, as in NAME@PART, pays least often, so it starts late.
    values_per_round = 2 if definition.caps_registers else 1
    _, part = split_key(axis.name)
    domain.dimensions.append(
        replace(dimension, values_per_round=values_per_round, starts_late=bool(part))
    )
    if not definition.edits_ptx:
        domain.reach_other_kernels.add(axis)
    if definition.declares_block or definition.assumes:
        domain.restricting.add(axis)
    if definition.depends_on_caches:
        domain.fragile.add(axis)
    for setting in dimension.settings:
        for other in settings_of(definition.gentler(setting.value, context), {}):
            domain.gentler[setting] = other


def _prune_by_advisories(domain: Domain, advice: Advice) -> None:
    advised = defaultdict(set)
    for setting in domain.settings():
        if advisory := advice.against(Candidate([setting])):
            advised[advisory.id].add(setting)
    for name, settings in advised.items():
        _prune(domain, settings, Withheld(f"the catalog has the advisory {name} on it"))


def _prune(domain: Domain, unwanted: set[Setting], reason: str) -> None:
    """Take some settings out of the domain's dimensions, and record the reason."""
    for index, dimension in enumerate(domain.dimensions):
        kept = tuple(setting.value for setting in dimension.settings if setting not in unwanted)
        dropped = [spell(value) for value in dimension.values if value not in kept]
        if not dropped:
            continue
        name = dimension.axis.name
        if kept or dimension.axis.kind != "control":
            name += f"={','.join(dropped)}"
        domain.leave_out(name, reason)
        domain.dimensions[index] = replace(dimension, values=kept)
