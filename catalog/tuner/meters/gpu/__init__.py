"""Time one kernel on a GPU, and check what it writes."""

from importlib.util import find_spec

from catalog.base.errors import missing_extra

if find_spec("numpy") is None:
    raise missing_extra("gpu", "Timing a kernel")
