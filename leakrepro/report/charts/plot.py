"""One plot of series against steps, as a Vega-Lite definition."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakrepro.analysis.trends.series import Series
from leakrepro.record.samples import Array
from leakrepro.report.charts.export import GREY, RED, Chart
from leakrepro.report.control_characters import one_line

# A longer series is cut into this many cells, and each keeps its lowest and highest sample.
CELLS = 200
_UNITS = {
    "bytes": (("B", 1.0), ("KiB", 2.0**10), ("MiB", 2.0**20), ("GiB", 2.0**30)),
    "seconds": (("ms", 0.001), ("s", 1.0)),
    "count": (("count", 1.0),),
}
_INK = "currentColor"
_HOVER = {"type": "point", "on": "pointerover", "clear": "pointerout", "nearest": True}
# The wheel alone must go on scrolling the page. A pinch on a touchpad comes with ctrlKey set.
_ZOOM = {"type": "interval", "zoom": "wheel![event.ctrlKey || event.metaKey]"}


@dataclass(frozen=True)
class Curve:
    name: str
    series: Series
    # A fit has none: it is dashed, in the colour of the text.
    colour: str = _INK


@dataclass(frozen=True)
class Band:
    name: str
    x: Array
    low: Array
    middle: Array
    high: Array
    colour: str


@dataclass(frozen=True)
class Plot:
    title: str
    subtitle: str
    x_title: str
    curves: list[Curve]
    bands: list[Band] = field(default_factory=list)
    quantity: str = "bytes"
    warm_up: float | None = None
    limit: float | None = None
    # The values that the axis spans. By default, from zero to the highest.
    span: tuple[float, float] | None = None
    height: int = 190

    def chart(self) -> Chart:
        middles = [Curve(b.name, Series(b.x, b.middle), b.colour) for b in self.bands]
        curves = [curve for curve in [*middles, *self.curves] if len(curve.series)]
        low, high = self.span or (0.0, max(self.limit or 0, *(c.series.y.max() for c in curves)))
        units = _UNITS[self.quantity]
        unit, size = next((u for u in reversed(units) if high >= 2 * u[1]), units[0])
        margin = (high - low) / 20 or size
        domain = [(low - margin * bool(self.span)) / size, (high + 2 * margin) / size]
        ends = [min(c.series.start for c in curves), max(c.series.end for c in curves)]
        colours = {curve.name: curve.colour for curve in curves}
        legend = {"symbolType": "stroke", "symbolOpacity": 1, "symbolStrokeWidth": 2.5}
        axes = {
            "x": {**_field("x", self.x_title), "scale": {"domain": ends, "nice": False}},
            "y": {**_field("y", unit), "scale": {"domain": domain}, "axis": {"minExtent": 44}},
            "color": {
                "field": "name",
                "scale": {"domain": list(colours), "range": list(colours.values())},
                "legend": legend if list(colours) != [self.title.lower()] else None,
            },
        }
        layers = [_warm_up(ends[0], self.warm_up)] if (self.warm_up or 0) > ends[0] else []
        layers += [_band(band, size, axes) for band in self.bands]
        if self.limit:
            layers.append(_limit(self.limit / size))
        layers.append(_lines(curves, size, unit, axes))
        return {
            "title": {"text": one_line(self.title), "subtitle": one_line(self.subtitle)},
            "height": self.height,
            "layer": layers,
        }


def thinned(series: Series) -> Series:
    """Few enough points for a page, with every spike still there."""
    if len(series) <= 2 * CELLS:
        return series
    edges = np.linspace(series.start, series.end, CELLS + 1)[1:-1]
    kept = {0, len(series) - 1}
    for cell in np.split(np.arange(len(series)), np.searchsorted(series.x, edges)):
        if len(cell):
            kept |= {cell[series.y[cell].argmin()], cell[series.y[cell].argmax()]}
    order = sorted(kept)
    return Series(series.x[order], series.y[order])


def _field(name: str, title: str) -> dict[str, Any]:
    return {"field": name, "type": "quantitative", "title": title}


def _numbers(values: Array) -> list[float]:
    return [int(value) if value % 1 == 0 else value for value in values.round(4).tolist()]


def _lines(curves: list[Curve], size: float, unit: str, axes: dict[str, Any]) -> Chart:
    rows = []
    for curve in curves:
        series = thinned(curve.series)
        values = {"x": _numbers(series.x), "y": _numbers(series.y / size)}
        rows.append({"name": curve.name, "fit": curve.colour == _INK, **values})
    dashes = {"condition": {"test": "datum.fit", "value": [5, 5]}, "value": [1, 0]}
    width = {"condition": {"test": "datum.fit", "value": 1.1}, "value": 2.2}
    hovered = {"condition": {"param": "hover", "empty": False, "value": 1}, "value": 0}
    tooltip = [
        {"field": "name", "title": "series"},
        {**_field("x", axes["x"]["title"]), "format": ",.2~f"},
        {**_field("y", unit), "format": ",.3~f"},
    ]
    return {
        "data": {"values": rows},
        "transform": [{"flatten": ["x", "y"]}],
        "encoding": axes,
        "layer": [
            {
                "mark": {"type": "line", "clip": True, "strokeJoin": "round"},
                "encoding": {"strokeDash": dashes, "strokeWidth": width},
                "params": [{"name": "zoom", "select": _ZOOM, "bind": "scales"}],
            },
            {
                "mark": {"type": "circle", "clip": True, "size": 50, "aria": False},
                "encoding": {"opacity": hovered, "tooltip": tooltip},
                "params": [{"name": "hover", "select": _HOVER}],
            },
        ],
    }


def _band(band: Band, size: float, axes: dict[str, Any]) -> Chart:
    values = {"y": _numbers(band.low / size), "high": _numbers(band.high / size)}
    return {
        "data": {"values": [{"name": band.name, "x": _numbers(band.x), **values}]},
        "transform": [{"flatten": ["x", "y", "high"]}],
        "mark": {"type": "area", "clip": True, "opacity": 0.25},
        "encoding": {**axes, "y2": {"field": "high"}},
    }


def _warm_up(start: float, end: float | None) -> Chart:
    label = {"type": "text", "text": "warm-up", "align": "left", "baseline": "top", "y": 4, "dx": 4}
    shade = {"type": "rect", "color": GREY, "opacity": 0.15, "clip": True}
    return {
        "data": {"values": [{"x": start, "end": end}]},
        "encoding": {"x": {"field": "x", "type": "quantitative"}},
        "layer": [
            {"mark": shade, "encoding": {"x2": {"field": "end"}}},
            {"mark": {**label, "clip": True}},
        ],
    }


def _limit(level: float) -> Chart:
    label = {"type": "text", "text": "limit", "align": "right", "baseline": "top", "dy": 3}
    return {
        "data": {"values": [{"y": level}]},
        "encoding": {"y": {"field": "y", "type": "quantitative"}},
        "layer": [
            {"mark": {"type": "rule", "color": RED, "strokeDash": [2, 3], "clip": True}},
            {"mark": {**label, "x": "width", "dx": -4, "color": RED, "clip": True}},
        ],
    }
