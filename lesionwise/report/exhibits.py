"""The report's tables and figures, numbered as the page meets them, with the files that they link to."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote


@dataclass(frozen=True)
class Exhibit:
    label: str  # such as "Figure 3"
    links: dict[str, str]  # by the text to show
    picture: str = ""  # a data: URI


@dataclass
class Exhibits:
    figures: Mapping[str, Callable[[], Any]]  # by path under figures/, without the suffix
    files: dict[str, bytes] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def table(self, *names: str) -> Exhibit:
        return Exhibit(self._next("Table"), {f"{name}.csv": quote(f"{name}.csv") for name in names if name})

    def pictures(self) -> Exhibit:
        """For pictures of lesions, which only the page has."""
        return Exhibit(self._next("Figure"), {})

    def figure(self, name: str, title: str, about: str) -> Exhibit:
        from lesionwise.report.drawing import render  # slow to import, and a run may have no figure

        label = self._next("Figure")
        drawing, path = render(self.figures[name], f"{label}. {title}", about), f"figures/{name}"
        self.files |= {f"{path}.svg": drawing.svg, f"{path}.png": drawing.png}
        links = {form.upper(): quote(f"{path}.{form}") for form in ("svg", "png")}
        return Exhibit(label, links, data_uri(drawing.untitled, "image/svg+xml"))

    def _next(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind} {self._counts[kind]}"


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
