"""What all figures share: a style, colours that colour-blind readers can tell apart, and file forms."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, VERMILION, SKY, PURPLE, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
    "#767676",
)
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, "#F0E442", "#000000")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a user's name stays a $
    "svg.hashsalt": "lesionwise",
}


@dataclass(frozen=True)
class Drawing:
    svg: bytes
    png: bytes


def render(draw: Callable[[], Figure]) -> Drawing:
    with matplotlib.rc_context(_STYLE):
        figure, svg, png = draw(), io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=300, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # laid out once is enough
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return Drawing(svg.getvalue(), png.getvalue())


def panels(
    count: int, width: float, height: float, *, across: int = 3, margin: float = 0, **options: Any
) -> tuple[Figure, list[Any]]:
    """`count` axes of about this size in inches, in rows. `margin` is room for shared labels."""
    columns, rows = min(count, across), -(-count // across)
    figure = Figure(figsize=(max(margin + columns * width, 6), rows * height))
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def short(name: object, most: int = 48) -> str:
    text = str(name).removeprefix("original_")
    return text if len(text) <= most else f"{text[: most - 1]}…"
