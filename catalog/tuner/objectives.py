"""The names and units of what a search can minimise."""

STATIC_OBJECTIVES = ("spills", "registers", "code-size", "compile-time")
GPU_OBJECTIVES = ("time", "energy")
UNITS = {
    "time": "ms",
    "energy": "mJ",
    "spills": "bytes",
    "code-size": "bytes",
    "compile-time": "s",
    "occupancy": "%",
}


def figure(objective: str, value: float) -> str:
    """A value with its unit, as it is shown to people."""
    number = f"{value:,.0f}" if value % 1 == 0 else f"{value:.4g}"
    return f"{number} {UNITS.get(objective, '')}".strip()
