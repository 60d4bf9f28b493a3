"""Time one kernel on a GPU, and check what it writes."""

from importlib.util import find_spec

from catalog.base.errors import missing_extra

if not (find_spec("numpy") and find_spec("ml_dtypes")):
    raise missing_extra("gpu", "Timing a kernel")
