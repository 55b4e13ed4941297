"""`regions`: tissue round a lesion, or inside its edge, that gives it more features."""

import re
from collections.abc import Collection, Mapping
from itertools import product
from typing import Annotated, Self

from pydantic import Field, model_validator

from lesionwise.study.sections import Section
from lesionwise.support import limits

Width = Annotated[float, Field(gt=0, le=limits.REGION_MM)]


class Region(Section):
    """A rim outside the lesion, or inside its edge."""

    outside_mm: Width | None = None
    inside_mm: Width | None = None

    @model_validator(mode="after")
    def _has_one_width(self) -> Self:
        if (self.outside_mm is None) == (self.inside_mm is None):
            raise ValueError("give one of `outside_mm` and `inside_mm`")
        return self

    @property
    def width_mm(self) -> float:
        return self.outside_mm or self.inside_mm or 0

    def __str__(self) -> str:
        return f"{self.width_mm:g} mm {'outside' if self.outside_mm else 'inside'}"


Regions = Annotated[Mapping[str, Region], Field(max_length=limits.REGIONS)]


def prefix_of(image: str, region: str) -> str:
    """What starts the names of a region's features on one image. Either may have no name."""
    return "_".join(filter(None, (image, region)))


def check_name(key: str, name: str, example: str) -> None:
    """Raises ValueError unless an image or a region can have this name."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z\d]*([_-][A-Za-z\d]+)*", name):
        raise ValueError(f"{key}: {name!r} will start column names, so use letters, digits and _, as in {example}")
    if name.partition("_")[0] in ("image", "mask", "diagnostics", "change"):
        raise ValueError(f"{key}: other columns start with {name.partition('_')[0]!r}; choose another name")


def check_region_names(regions: Collection[str], images: Collection[str]) -> None:
    """Raises ValueError unless each column's name will tell its image and region. Tables ignore case."""
    taken = {image.casefold() for image in images}
    for image, region in product(images or [""], regions):
        check_name("regions", region, "rim_5mm")
        if (prefix := prefix_of(image, region).casefold()) in taken:
            raise ValueError(f"regions: columns that start with {prefix}_ would mean two things; rename {region!r}")
        taken.add(prefix)
