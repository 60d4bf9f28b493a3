"""The search space for the compiler that is being tuned: fetched, or else probed on the spot."""

from contextlib import suppress

from catalog.base import files
from catalog.base.errors import ClosedFormatError, InputError, NoEntryError, warn
from catalog.client.local_sources import bundle
from catalog.client.providers import PROVIDERS, CatalogSearchSpace, Provider
from catalog.compilers.compiler import Compiler
from catalog.schema.descriptions import trusted
from catalog.schema.recipe import Origin
from catalog.schema.space import SearchSpace, encode_space, payload

Found = tuple[SearchSpace, Origin]


def load(provider: Provider | SearchSpace) -> Found:
    if isinstance(provider, SearchSpace):
        return trusted(provider), Origin(None, files.sha256(payload(encode_space(provider))))
    if not isinstance(provider, Provider):
        raise InputError(f"{provider!r} is not a search space. Give one like PtxasSearchSpace().")
    try:
        space = provider.load()
    except ClosedFormatError:
        # A site may point the variables at NVIDIA's catalog, for another tuner's sake.
        if not isinstance(provider, CatalogSearchSpace) or provider.tag != "latest":
            raise
        warn("The configured catalog holds closed-format assets. Using the bundled catalog.")
        provider = provider.in_source(bundle())
        space = provider.load()
    found = provider.resolution_metadata
    assert found is not None
    return space, Origin(found.resolved_tag, found.sha256)


def for_compiler(compiler: Compiler, variant: str = "default", tag: str = "latest") -> Found:
    provider = PROVIDERS[compiler.name](compiler.version, variant, tag)
    if provider.tag != "latest":
        return load(provider)
    with suppress(NoEntryError):
        return load(provider)
    with suppress(NoEntryError):
        found = load(provider.in_source(bundle()))
        warn(
            f"The configured catalog lacks {compiler.name} {compiler.version}. "
            "Using the bundled one."
        )
        return found
    from catalog.builders.probing import probe
    from catalog.builders.variants import check_variant, variant_of

    check_variant(provider.variant)
    warn(
        f"The catalog has no {compiler.name} {compiler.version} {provider.variant}. "
        "Probing it, once."
    )
    return load(variant_of(probe(compiler), provider.variant))
