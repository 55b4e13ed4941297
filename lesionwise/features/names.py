"""PyRadiomics' feature names, as image_class_Feature, and the ways that tables spell them."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Literal

from lesionwise.errors import InputError

Group = Literal["intensity", "shape", "texture", "wavelet"]
VOLUMES = ("original_shape_VoxelVolume", "original_shape_MeshVolume")
# "texture" stands in for the class of a bare name that several classes share, such as Contrast.
_CLASSES = "shape2D|shape|firstorder|glcm|glrlm|glszm|gldm|ngtdm|texture"
_CANONICAL = re.compile(rf"(?!diagnostics_)(?P<image>[^_]+)_(?P<kind>{_CLASSES})_(?P<feature>\w+)")
_SPELT = re.compile(
    r"(?:(?P<image>original|wavelet\d*[-._][LH]{2,3}|log[-._]sigma[-._\d]+mm[-._]3D|square|squareroot"
    r"|logarithm|exponential|gradient|lbp[-._][23]D(?:[-._](?:k|m\d+))?)[_ ])?"
    rf"(?:(?P<kind>{_CLASSES})[_ ])?(?:X(?=\d))?(?P<feature>[a-z\d]+)(?P<repeat>[._]\d+)?",
    re.IGNORECASE,
)


def feature_columns(columns: Iterable[object]) -> list[str]:
    return [column for column in columns if isinstance(column, str) and _CANONICAL.fullmatch(column)]


@cache
def is_shape(name: str) -> bool:
    return "_shape_" in name or "_shape2D_" in name


def group_of(name: str) -> Group:
    """The four groups of Aerts et al. Other filters' features go by their class."""
    if name.startswith("wavelet"):
        return "wavelet"
    return "shape" if is_shape(name) else "intensity" if "_firstorder_" in name else "texture"


def volume_column(columns: Iterable[str], where: str) -> str:
    present = set(columns)
    for name in VOLUMES:
        if name in present:
            return name
    raise InputError(f"{where} has neither VoxelVolume nor MeshVolume, so lesion size is unknown")


def canonical(spelling: str) -> str | None:
    """A column's standard name, or None if it is not a feature. Prefixes are optional; R's dots are understood."""
    found = _SPELT.fullmatch(spelling.strip())
    owners = _owners().get(found["feature"].casefold(), []) if found else []
    if found and found["kind"] and found["kind"].casefold() != "texture":
        owners = [(kind, name) for kind, name in owners if kind.casefold() == found["kind"].casefold()]
    elif len(owners) > 1:
        owners = [owner for owner in owners if owner[0] != "shape2D"]
    if not (found and owners):
        return None
    image = re.sub("[._]", "-", (found["image"] or "original").lower())
    image = re.sub(r"-([lh]{2,3}|[23]d)\b", lambda part: part[0].upper(), image)
    kind, name = owners[0] if len(owners) == 1 else ("texture", owners[0][1])
    return f"{image}_{kind}_{name}{(found['repeat'] or '').replace('.', '_')}"


def canonical_columns(spellings: list[str], where: str) -> dict[int, str]:
    """The standard name of each feature column, by position."""
    named: dict[str, int] = {}
    # A bare "Id" is the inverse difference only in the company of its siblings.
    has_siblings = "idm" in map(str.casefold, spellings)
    for position, spelling in enumerate(spellings):
        if (name := canonical(spelling)) and (has_siblings or spelling.casefold() != "id"):
            if name in named and "_texture_" not in name:
                raise InputError(f"{where} has two columns for the feature {name}")
            numbered = (f"{name}_{repeat}" if repeat else name for repeat in range(len(named) + 1))
            named[next(option for option in numbered if option not in named)] = position
    return {position: name for name, position in named.items()}


@cache
def _owners() -> dict[str, list[tuple[str, str]]]:
    from lesionwise.features.reference import catalogue

    owners: dict[str, list[tuple[str, str]]] = {}
    for kind, names in catalogue().items():
        for name in names:
            owners.setdefault(name.casefold(), []).append((kind, name))
    return owners
