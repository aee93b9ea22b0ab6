"""Draws a roofline with matplotlib, which is imported only here and only when needed."""

from __future__ import annotations

import importlib.util
import io
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import exc
from ..._base import files
from ..._base.text import with_unit

if TYPE_CHECKING:
    from .ceilings import Ceilings
    from .report import Point, Roofline

_INK, _FAINT = "#24292f", "#8c959f"
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195"]
_LABEL = {"textcoords": "offset points", "color": _INK, "fontsize": 9}
_MARKERS = "osD^v"
_LEAST_INTENSITY, _MOST_INTENSITY = 1 / 64, 1e5  # A copy is drawn as if it did this much.


def check_picture(path: str | os.PathLike[str]) -> None:
    """Raises what `draw` would, before anything is measured."""
    file = Path(path)
    if file.suffix.lower() not in (".png", ".svg"):
        raise exc.InvalidAPIUsage(f"A roofline is drawn as .png or .svg, but the file is {file}.")
    if not file.parent.is_dir():
        raise exc.InvalidAPIUsage(f"There is no folder {file.parent} for the roofline.")
    if importlib.util.find_spec("matplotlib") is None:
        raise ModuleNotFoundError(
            "Drawing a roofline needs matplotlib: pip install 'torch-tile[plot]'", name="matplotlib"
        )


def draw(report: Roofline, path: str | os.PathLike[str]) -> None:
    check_picture(path)
    from matplotlib.figure import Figure  # Unlike pyplot, it needs no display and keeps no state.

    height = max(5.6, 0.8 + 0.42 * len(report.points))  # The legend must fit.
    figure = Figure(figsize=(11, height), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log")
    _frame(axes, report)
    _roofs(axes, report.ceilings)
    for index, point in enumerate(report.points):
        _mark(axes, point, index)
    axes.legend(
        loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, labelspacing=0.9, fontsize=9
    )
    _label_slope(axes, report.ceilings)
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:], dpi=150)
    files.save(path, picture.getvalue())


def _place(point: Point) -> tuple[float, float]:
    intensity = min(max(point.cost.intensity, _LEAST_INTENSITY), _MOST_INTENSITY)
    return intensity, max(point.cost.flops, intensity * point.cost.bytes, 1) / point.seconds


def _frame(axes: Any, report: Roofline) -> None:
    ceilings = report.ceilings
    ridges = [(rate / ceilings.bandwidth, rate) for rate in ceilings.flops.values()]
    xs, ys = zip(*ridges, *map(_place, report.points), strict=True)
    left = min(min(xs) / 2.5, min(x for x, _ in ridges) / 30)
    right = max(max(xs) * 4, max(x for x, _ in ridges) * 15)
    axes.set_xlim(left, right)
    axes.set_ylim(min(min(ys) / 2, left * ceilings.bandwidth), max(ys) * 2.5)
    axes.set_title(f"Roofline of {_plain(ceilings.name)}", loc="left", fontweight="bold")
    axes.set_xlabel("Arithmetic intensity (FLOP / byte)")
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
    axes.yaxis.set_major_formatter(lambda value, _: with_unit(value, "FLOP/s"))
    axes.tick_params(which="minor", labelleft=False, labelbottom=False, color=_FAINT)
    axes.grid(color="#e6e9ec", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _roofs(axes: Any, ceilings: Ceilings) -> None:
    (left, right), bandwidth = axes.get_xlim(), ceilings.bandwidth
    top = max(ceilings.flops.values())
    outline = [left, top / bandwidth, right], [left * bandwidth, top, top]
    axes.fill_between(*outline, axes.get_ylim()[0], color="#0072b2", alpha=0.05, linewidth=0)
    axes.plot(*outline, color=_INK, linewidth=2)
    above = 2 * top
    for rate in sorted(set(ceilings.flops.values()), reverse=True):
        kinds = ", ".join(kind for kind, each in ceilings.flops.items() if each == rate)
        if rate < top:
            axes.plot([rate / bandwidth, right], [rate, rate], color=_FAINT, linewidth=1.3)
        shift = 4 if above > 1.35 * rate else -11  # Below its line, if the next one is near.
        text = f"{kinds}  {with_unit(rate, 'FLOP/s')}"
        axes.annotate(text, (right, rate), (-4, shift), ha="right", **_LABEL)
        above = rate


def _label_slope(axes: Any, ceilings: Ceilings) -> None:
    """Comes last, since the angle of the slope follows from the finished layout."""
    axes.figure.draw_without_rendering()
    bandwidth = ceilings.bandwidth
    left, ridge = axes.get_xlim()[0], max(ceilings.flops.values()) / bandwidth
    start, end = axes.transData.transform([(x, x * bandwidth) for x in (left, ridge)])
    middle = math.sqrt(left * ridge)
    axes.annotate(
        f"memory  {with_unit(bandwidth, 'B/s')}",
        (middle, middle * bandwidth),
        (-5, 6),
        ha="center",
        rotation=math.degrees(math.atan2(end[1] - start[1], end[0] - start[0])),
        rotation_mode="anchor",
        **_LABEL,
    )


def _mark(axes: Any, point: Point, index: int) -> None:
    colour = _COLOURS[index % len(_COLOURS)]
    x, y = _place(point)
    axes.plot([x, x], [y, y / point.efficiency], color=colour, linewidth=1.2, linestyle=":")
    axes.plot(x, y / point.efficiency, color=colour, marker="_", markersize=7)
    verdict = f"{point.efficiency:.0%} of the {point.limit} roof, {with_unit(point.seconds, 's')}"
    axes.plot(
        x,
        y,
        label=f"{_plain(point.name)}\n{verdict}",
        color=colour,
        linestyle="",
        marker=_MARKERS[index % len(_MARKERS)],
        markersize=8.5,
        markeredgecolor="white",
        zorder=3,
    )


def _plain(text: str) -> str:
    """matplotlib reads text between dollars as TeX, and hides a label that starts with _."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")
