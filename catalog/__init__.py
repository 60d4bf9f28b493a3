"""An open catalog of NVIDIA compiler search spaces, and a small tuner that uses them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from catalog.base.errors import CatalogError, CatalogWarning

if TYPE_CHECKING:
    from catalog.api import tune, tune_kernel
    from catalog.client.providers import (
        LocalSearchSpaceBin,
        NvccSearchSpace,
        NvrtcSearchSpace,
        PtxasSearchSpace,
        TileirasSearchSpace,
    )
    from catalog.publisher.publishing import publish

__all__ = [
    "CatalogError",
    "CatalogWarning",
    "LocalSearchSpaceBin",
    "NvccSearchSpace",
    "NvrtcSearchSpace",
    "PtxasSearchSpace",
    "TileirasSearchSpace",
    "publish",
    "tune",
    "tune_kernel",
]

_HOMES = {"tune": "api", "tune_kernel": "api", "publish": "publisher.publishing"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a cache hit pays for neither the tuner nor the publisher.
    if name not in __all__:
        raise AttributeError(f"module 'catalog' has no attribute {name!r}")
    return getattr(import_module(f"catalog.{_HOMES.get(name, 'client.providers')}"), name)
