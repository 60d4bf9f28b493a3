"""Scatter plots as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

Dot = tuple[float, float]

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 520, 280, 62, 42, 14


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        low, high = min(values), max(values)
        padding = (high - low) * 0.05 or abs(high) * 0.05 or 1
        return cls(low - padding, high + padding, start, end)

    def place(self, value: float) -> int:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start))

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 6
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        return [
            n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]


def scatter(
    dots: Sequence[Dot],
    x_label: str,
    y_label: str,
    *,
    line: Sequence[Dot] = (),
    marks: Sequence[tuple[str, Dot]] = (),
) -> str:
    """Draw a scatter chart. Outliers sit on its edge, so that they do not squeeze the rest."""
    featured = [*line, *(dot for _, dot in marks)]
    xs, ys = zip(*dots, *featured, strict=True)
    usual = sorted(ys)[len(ys) // 12 : len(ys) - len(ys) // 12]
    x = _Axis.over(xs, _LEFT, _WIDTH - _MARGIN)
    y = _Axis.over([*usual, *(dot[1] for dot in featured)], _HEIGHT - _BOTTOM, _MARGIN)
    parts = [f'<path class="grid" d="M{x.start} {y.place(t)}H{x.end}"/>' for t in y.ticks()]
    parts += [_text(_LEFT - 6, y.place(t) + 4, f"{t:.5g}", "end") for t in y.ticks()]
    parts += [_text(x.place(t), y.start + 16, f"{t:.5g}") for t in x.ticks()]
    parts.append(_text((x.start + x.end) / 2, _HEIGHT - 6, x_label))
    parts.append(f'<g transform="rotate(-90)">{_text(-(y.start + y.end) / 2, 12, y_label)}</g>')
    pixels = sorted({(x.place(a), y.place(b)) for a, b in dots})
    parts.append(f'<path class="dots" d="{"".join(f"M{a} {b}h0" for a, b in pixels)}"/>')
    parts.append(f'<polyline points="{" ".join(f"{x.place(a)},{y.place(b)}" for a, b in line)}"/>')
    for name, (a, b) in marks:
        on_right = x.place(a) > _WIDTH * 0.8
        parts.append(f'<circle cx="{x.place(a)}" cy="{y.place(b)}" r="4.5"/>')
        where = x.place(a) + (-8 if on_right else 8), y.place(b) - 7
        parts.append(f'<g class="mark">{_text(*where, name, "end" if on_right else "start")}</g>')
    title = escape(f"{y_label} against {x_label}")
    attributes = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}"'
    return f"<svg {attributes}>{''.join(parts)}</svg>"


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
