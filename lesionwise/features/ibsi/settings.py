"""Which of PyRadiomics' settings can give IBSI's values."""

from collections.abc import Iterator
from typing import Any

from lesionwise.errors import InputError

STANDARD = "standard"  # a parameter file's top-level key. `setting` keeps it, unless it is the default
IBSI, PYRADIOMICS = "ibsi", "pyradiomics"
# By SimpleITK's name, and by its number.
SPLINE_ORDERS = {"sitkNearestNeighbor": 0, "sitkLinear": 1, "sitkBSpline": 3, 1: 0, 2: 1, 3: 3}

# The values that each setting may have, and why no other will do.
_ALLOWED: dict[str, tuple[list[Any], str]] = {
    "interpolator": ([*SPLINE_ORDERS], "use sitkLinear, sitkBSpline or sitkNearestNeighbor"),
    "resegmentMode": (["absolute", "sigma"], "IBSI resegments by an absolute range, or by sigma"),
    "resegmentShape": ([False], "IBSI measures shape on the whole outline"),
    "voxelArrayShift": ([0], "IBSI's Energy and RootMeanSquared have no shift"),
    "distances": ([[1]], "at any other distance, PyRadiomics' neighbours are not IBSI's"),
    "symmetricalGLCM": ([True], "IBSI's matrix is symmetrical"),
    "weightingNorm": ([], "directions are averaged, with no weights"),
}


def is_ibsi(settings: dict[str, Any]) -> bool:
    return settings.get(STANDARD) == IBSI


def range_bottom(settings: dict[str, Any]) -> float | None:
    """The lowest value that resegmenting keeps, if that is the same for every lesion."""
    is_absolute = settings.get("resegmentMode", "absolute") == "absolute"
    return float(min(settings["resegmentRange"])) if settings.get("resegmentRange") and is_absolute else None


def refuse_departures(content: dict[str, Any], origin: str) -> None:
    """Raises InputError that names each part of a valid parameter file that would not give IBSI's values."""
    if departures := list(dict.fromkeys(_departures(content))):
        raise InputError(f"{origin}: `standard: ibsi` cannot be used with {'; '.join(departures)}")


def _departures(content: dict[str, Any]) -> Iterator[str]:
    image_types = content.get("imageType") or {}
    if filters := [name for name in image_types if name != "Original"]:
        yield f"{', '.join(filters)} (PyRadiomics' filters do not follow IBSI's standard for filters)"
    if "shape2D" in (content.get("featureClass") or {}):
        yield "shape2D (IBSI measures shape in three dimensions)"
    of_original = image_types.get("Original") or {}
    for key in ("resegmentRange", "resegmentMode"):
        if key in of_original:
            yield f"{key} under imageType (it belongs under `setting`)"
    for key, value in [*(content.get("setting") or {}).items(), *of_original.items()]:
        if key in _ALLOWED and value is not None and value not in _ALLOWED[key][0]:
            yield f"{key}: {value} ({_ALLOWED[key][1]})"
