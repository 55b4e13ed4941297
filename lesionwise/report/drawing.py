"""What all figures share: a style, colours that colour-blind readers can tell apart, and file forms."""

import io
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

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
_LETTERS_AN_INCH = 14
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
    untitled: bytes  # SVG, for a page that gives the title itself


def styled(draw: Callable[[], Figure]) -> Figure:
    with matplotlib.rc_context(_STYLE):
        return draw()


def as_svg(figure: Figure, **options: Any) -> bytes:
    return _saved(figure, format="svg", dpi=150, metadata={"Date": None}, **options)


def _saved(figure: Figure, **options: Any) -> bytes:
    with matplotlib.rc_context(_STYLE):
        figure.savefig(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def render(draw: Callable[[], Figure], title: str, about: str) -> Drawing:
    untitled = as_svg(figure := styled(draw))
    figure.set_layout_engine("none")  # laid out once is enough
    width, height = figure.get_size_inches()
    lines = [line for text in (title, about) for line in textwrap.wrap(text, int(_LETTERS_AN_INCH * width))]
    figure.text(0.1 / width, 1 + 0.05 / height, "\n".join(lines), va="bottom", size=9, parse_math=False)
    box = Bbox([[0, 0], [width, height + 0.15 + 0.155 * len(lines)]])
    png = _saved(figure, format="png", dpi=300, bbox_inches=box, pil_kwargs={"compress_level": 3})
    return Drawing(as_svg(figure, bbox_inches=box), png, untitled)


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
