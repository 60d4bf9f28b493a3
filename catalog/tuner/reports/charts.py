"""Lay out a scatter chart in pixels. The template `report_parts.html` draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Dot = tuple[float, float]

_LARGEST_VALUE = 1e300  # an objective may give the largest float, which padding would overflow
_WIDTH = 440
_HEIGHT = 260
_BOTTOM = 42
_MARGIN = 24
_DIGIT_WIDTH = 8  # all of these are in pixels


@dataclass(frozen=True)
class Scale:
    """One axis: a range of values, and the pixels that it is spread over."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "Scale":
        """A scale that holds the values, with a little room at each end."""
        bounded = [min(max(value, -_LARGEST_VALUE), _LARGEST_VALUE) for value in values]
        low = min(bounded)
        high = max(bounded)
        padding = (high - low) * 0.05 or abs(high) * 0.05 or 1  # never 0, even for equal values
        return cls(low - padding, high + padding, start, end)

    def place(self, value: float) -> int:
        """The pixel for a value. One outside the range is put on the edge."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start))

    def ticks(self) -> list[tuple[int, str]]:
        """Round values, each as its place and its label. All labels have the same decimals."""
        rough_step = (self.high - self.low) / 5
        power = 10 ** math.floor(math.log10(rough_step))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough_step)
        decimals = max(-math.floor(math.log10(step)), 0)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        values = [multiple * step for multiple in multiples]
        return [(self.place(value), f"{value:,.{decimals}f}") for value in values]


@dataclass(frozen=True)
class Chart:
    """A chart's content, in pixels."""

    x: Scale
    y: Scale
    x_label: str
    y_label: str
    dots: list[Dot]
    line: list[Dot]
    marks: list[tuple[str, Dot]]
    width: int = _WIDTH
    height: int = _HEIGHT


def scatter(
    dots: Sequence[Dot],
    x_label: str,
    y_label: str,
    *,
    line: Sequence[Dot] = (),
    marks: Sequence[tuple[str, Dot]] = (),
) -> Chart:
    """Lay out a chart. Outliers sit on its edge, so that they do not squeeze the rest."""
    featured = [*line, *(dot for _, dot in marks)]
    xs, ys = zip(*dots, *featured, strict=True)
    outliers_at_each_end = len(ys) // 12
    usual = sorted(ys)[outliers_at_each_end : len(ys) - outliers_at_each_end]
    if usual[0] == usual[-1]:  # then the outliers are all that there is to see
        usual = list(ys)
    y = Scale.over([*usual, *(dot[1] for dot in featured)], _HEIGHT - _BOTTOM, _MARGIN)
    longest_label = max((len(label) for _, label in y.ticks()), default=0)
    left = min(_MARGIN + _DIGIT_WIDTH * longest_label, _WIDTH // 2)
    x = Scale.over(xs, left, _WIDTH - _MARGIN)

    def place(dot: Dot) -> Dot:
        return x.place(dot[0]), y.place(dot[1])

    return Chart(
        x,
        y,
        x_label,
        y_label,
        dots=sorted(set(map(place, dots))),
        line=list(map(place, line)),
        marks=[(name, place(dot)) for name, dot in marks],
    )
