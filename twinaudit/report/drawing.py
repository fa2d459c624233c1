"""Inline SVG: a canvas and its axes. Colours and type come from the page's style sheet, by class."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup

from twinaudit.report.wording import clipped, number, printable

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels, with round ticks."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float, margin: float = 0.06) -> "Axis":
        low, *_, high = sorted(2 * list(values) or [0.0, 1.0])
        if high - low <= 1e-9 * max(abs(low), abs(high), 1e-3):
            reach = abs(low) / 10 if abs(low) > 1e-9 else 0.1
            return cls(low - reach, high + reach, start, end)
        room = (high - low) * margin
        return cls(low - room * (low != 0), high + room * (high != 0), start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self, about: int = 4, scale: float = 1, unit: str = "") -> list[tuple[float, str]]:
        rough = (self.high - self.low) / about
        power = 10.0 ** math.floor(math.log10(rough))
        step = power * next(size for size in (1, 2, 5, 10) if size * power >= 0.75 * rough)
        decimals = max(-math.floor(math.log10(step * scale) + 1e-9), 0)
        places = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self(k * step), number(k * step * scale, decimals) + unit) for k in places]


class Canvas:
    def __init__(self, width: float, height: float, description: str) -> None:
        self.width, self.height = width, height
        named = {"role": "img", "aria-label": printable(description)}
        self._root = Element("svg", named, viewBox=f"0 0 {width:g} {height:g}")

    def add(self, tag: str, style: str, **geometry: float | str) -> Element:
        written = {name: part if isinstance(part, str) else f"{part:.1f}" for name, part in geometry.items()}
        return SubElement(self._root, tag, {"class": style, **written})

    def line(self, points: Sequence[Point], style: str) -> None:
        self.add("polyline", style, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points))

    def dot(self, x: float, y: float, style: str, radius: float = 2.5) -> None:
        self.add("circle", style, cx=x, cy=y, r=radius)

    def bar(self, one_end: float, other_end: float, middle: float, style: str, height: float = 11) -> None:
        width = max(abs(other_end - one_end), 0.8)
        self.add("rect", style, x=min(one_end, other_end), y=middle - height / 2, width=width, height=height)

    def text(self, x: float, middle: float, content: str, style: str = "", length: int = 60) -> None:
        """A text too long for its place is cut, and shows whole under the pointer."""
        element = self.add("text", style, x=x, y=middle + 3.5)
        element.text = clipped(content, length)
        if len(content) > length:
            SubElement(element, "title").text = clipped(content, 300)

    def x_axis(self, axis: Axis, y: float, ticks: Iterable[tuple[float, str]], name: str = "") -> None:
        self.line([(axis.start, y), (axis.end, y)], "axis")
        for x, label in ticks:
            self.line([(x, y), (x, y + 3)], "axis")
            self.text(x, y + 11, label, "middle faint")
        if name:
            self.text((axis.start + axis.end) / 2, y + 25, name, "middle faint")

    def y_grid(self, across: Axis, ticks: Iterable[tuple[float, str]]) -> None:
        for y, label in ticks:
            self.line([(across.start, y), (across.end, y)], "grid")
            self.text(across.start - 5, y, label, "end faint")

    def svg(self) -> Markup:
        return Markup(tostring(self._root, encoding="unicode"))  # the serialiser escapes every text


def traced(x: Callable[[float], float], y: Callable[[float], float], points: Iterable[Point]) -> list[Point]:
    return [(x(across), y(up)) for across, up in points]
