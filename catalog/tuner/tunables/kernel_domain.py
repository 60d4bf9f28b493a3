"""Fit the catalog's search spaces to one kernel: ask each control whether, and how, it suits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from catalog.controls.candidate import Axis, Candidate, Setting, settings_of
from catalog.controls.conflicts import Conflicts
from catalog.controls.context import SearchContext
from catalog.controls.definition import Definition
from catalog.controls.registry import definitions, split_key
from catalog.controls.space import SearchSpace
from catalog.schema.documents import spell
from catalog.schema.space import Control
from catalog.tuner.domain import Dimension, Domain
from catalog.tuner.tunables.advice import Advice
from catalog.tuner.tunables.harm import OTHER_KERNELS

_CHANGES_OTHERS = f"it changes the code of other kernels: give --allow {OTHER_KERNELS}"


def fitted_domain(
    spaces: Sequence[SearchSpace],
    context: SearchContext,
    around: tuple[list[Dimension], list[Dimension]],
    advice: Advice,
    can_work: Callable[[Candidate], bool],
    harmless: Callable[[Sequence[Setting]], list[Setting]],
) -> Domain:
    """The domain of one search.

    `around` is the dimensions that go before and after the controls: the user's parameters, and
    other compilers. `harmless` returns those of some flags that may be searched.
    """
    domain = Domain([], Conflicts(*spaces), can_work)
    groups = []
    for control in _offered(spaces, context.baseline.input.architecture):
        definition = definitions()[control.name]
        if reason := definition.reason_to_skip(context):
            domain.pruned[control.name] = reason
            continue
        choices = definition.choices(control, context)
        for key, values in choices.items():
            _add(
                domain,
                Dimension(Axis("control", key), values, definition.latent),
                definition,
                context,
            )
        if openings := definition.openings(choices):
            groups.append([[], *(settings_of(each, {}) for each in openings)])
    combined = (
        Candidate(each for group in choice for each in group) for choice in product(*groups)
    )
    # The boldest first: the largest gains need several of these together.
    domain.openings = sorted(dict.fromkeys(combined), key=lambda each: -len(each.settings))[:-1]

    file_wide = domain.reach_other_kernels
    flags = [each for dim in domain.dimensions if dim.axis in file_wide for each in dim.settings]
    _prune(domain, set(flags) - set(harmless(flags)), _CHANGES_OTHERS)
    before, after = around
    domain.dimensions = [*before, *domain.dimensions, *after]
    advised = {each: advice.against(Candidate([each])) for each in domain.settings()}
    for advisory in dict.fromkeys(filter(None, advised.values())):
        settings = {setting for setting, found in advised.items() if found == advisory}
        _prune(domain, settings, f"the catalog has the advisory {advisory.id} on it")
    domain.dimensions = [each for each in domain.dimensions if each.values]
    domain.reach_other_kernels |= {each.axis for each in after}
    if not context.has_other_kernels:
        domain.reach_other_kernels = set()
    return domain


def _offered(spaces: Sequence[SearchSpace], architecture: str) -> list[Control]:
    """The controls of ptxas and then of the front end, with the evidence for this architecture."""
    first, *others = (
        space.for_architecture(architecture) if architecture in space.architectures else space
        for space in spaces
    )
    own = [control for space in others for control in space.controls if control.stage == "frontend"]
    return list({control.name: control for control in (*first.controls, *own)}.values())


def _add(
    domain: Domain, dimension: Dimension, definition: Definition, context: SearchContext
) -> None:
    axis = dimension.axis
    # Register budgets pay most often, and a choice for one pointer or argument least.
    pace = 2 if definition.caps_registers else 1
    domain.dimensions.append(replace(dimension, pace=pace, is_late=bool(split_key(axis.name)[1])))
    if not definition.edits_ptx:
        domain.reach_other_kernels.add(axis)
    if definition.declares_block or definition.assumes:
        domain.restricting.add(axis)
    if definition.depends_on_caches:
        domain.fragile.add(axis)
    for setting in dimension.settings:
        assert not isinstance(setting.value, float)
        for other in settings_of(definition.gentler(setting.value, context), {}):
            domain.gentler[setting] = other


def _prune(domain: Domain, harmful: set[Setting], reason: str) -> None:
    for index, flag in enumerate(domain.dimensions):
        kept = tuple(each.value for each in flag.settings if each not in harmful)
        if dropped := [spell(value) for value in flag.values if value not in kept]:
            is_whole = not kept and flag.axis.kind == "control"
            domain.pruned[flag.axis.name + ("" if is_whole else f"={','.join(dropped)}")] = reason
            domain.dimensions[index] = replace(flag, values=kept)
