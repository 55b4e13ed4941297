"""PyRadiomics' feature names, as [image_][region_]filter_class_Feature, and the ways that tables spell them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

from lesionwise.errors import InputError
from lesionwise.study.regions import prefix_of

Group = Literal["intensity", "shape", "texture", "wavelet"]
VOLUMES = ("original_shape_VoxelVolume", "original_shape_MeshVolume")
SIZES = (*VOLUMES, "original_shape_Maximum3DDiameter", "original_shape_Maximum2DDiameterSlice")
# "texture" stands in for the class of a bare name that several classes share, such as Contrast.
_CLASSES = "shape2D|shape|firstorder|glcm|glrlm|glszm|gldm|ngtdm|texture"
_CANONICAL = re.compile(rf"(?!diagnostics_)(?:(?P<image>.+)_)?(?P<filter>[^_]+)_(?P<kind>{_CLASSES})_\w+")
_SPELT = re.compile(
    r"(?:(?P<prefix>.+?)[-._ ]+)??"
    r"(?:(?P<filter>original|wavelet\d*[-._][LH]{1,3}|log[-._]sigma[-._\d]+mm[-._][23]D|square|squareroot"
    r"|logarithm|exponential|gradient|lbp[-._][23]D(?:[-._](?:k|m\d+))?)[-._ ])?"
    rf"(?:(?P<kind>{_CLASSES})[-._ ]|(?(prefix)(?!)))"  # without a class, `dose_Mean` would be a feature
    r"(?:X(?=\d))?(?P<feature>[a-z\d]+)(?P<repeat>[._]\d+)?(?(kind)(?:[-._ ]+(?P<suffix>.+))?)",
    re.IGNORECASE,
)
_IN_WORDS = re.compile(rf"((?:^|[-._ ])(?:{_CLASSES})[-._ ])(.+)", re.IGNORECASE)


def feature_columns(columns: Iterable[object]) -> list[str]:
    return [column for column in columns if isinstance(column, str) and _CANONICAL.fullmatch(column)]


def image_of(name: str) -> str:
    """`pet` for pet_original_firstorder_Mean, or "". It takes in a region's name, which only a table can tell apart."""
    return _part(name, "image")


def name_on(image: str, name: str) -> str:
    """A feature's name once it is joined to other images'. Shape belongs to the lesion, and so to no image."""
    return f"{image}_{name}" if image and not is_shape(name) else name


def names_in(region: str, names: Iterable[str]) -> list[str]:
    """The features that a region gives, from the lesion's own. It has no shape."""
    on_images = ((image_of(name), name) for name in names if not is_shape(name))
    return [name_on(prefix_of(image, region), name.removeprefix(f"{image}_")) for image, name in on_images]


def class_of(name: str) -> str:
    """Such as glcm. Empty for a feature that is not PyRadiomics'."""
    return _part(name, "kind")


def filter_of(name: str) -> str:
    """Such as original, wavelet or log, without its band or width."""
    return _part(name, "filter").partition("-")[0]


def is_shape(name: str) -> bool:
    return _part(name, "kind").startswith("shape")


def group_of(name: str) -> Group:
    """The four groups of Aerts et al. Other filters' features go by their class."""
    if _part(name, "filter").startswith("wavelet"):
        return "wavelet"
    if is_shape(name):
        return "shape"
    return "intensity" if _part(name, "kind") == "firstorder" else "texture"


@cache
def _part(name: str, part: str) -> str:
    match = _CANONICAL.match(name)
    return (match[part] or "") if match else ""


def has_volume(columns: Iterable[object]) -> bool:
    return any(name.endswith(VOLUMES) for name in feature_columns(columns))


def volume_column(columns: Iterable[str], where: str) -> str:
    """VoxelVolume, or else MeshVolume. Of several images', the one with no name or else the first by name."""
    volumes = [name for name in feature_columns(columns) if name.endswith(VOLUMES)]
    if not volumes:
        raise InputError(f"{where} has neither VoxelVolume nor MeshVolume, so lesion size is unknown")
    return min(volumes, key=lambda name: (image_of(name).casefold(), not name.endswith(VOLUMES[0])))


def canonical(spelling: str) -> str | None:
    """A column's standard name, or None if it is not a feature.

    Filter and class are optional, and R's dots are understood. Other text, before or after, names the image.
    """
    match = _SPELT.fullmatch(_IN_WORDS.sub(_as_one_word, spelling.strip()))
    if not match:
        return None
    owners = _owners().get(match["feature"].casefold(), [])
    if match["kind"] and match["kind"].casefold() != "texture":
        owners = [(kind, name) for kind, name in owners if kind.casefold() == match["kind"].casefold()]
    elif len(owners) > 1:
        owners = [owner for owner in owners if owner[0] != "shape2D"]
    if not owners:
        return None
    image = re.sub(r"\W+", "-", "_".join(filter(None, match.group("prefix", "suffix")))).strip("-_")
    filtered = re.sub("[._]", "-", (match["filter"] or "original").lower())
    filtered = re.sub(r"-([lh]{1,3}|[23]d)\b", lambda part: part[0].upper(), filtered)
    kind, name = owners[0] if len(owners) == 1 else ("texture", owners[0][1])
    repeat = (match["repeat"] or "").lstrip("._")
    return "_".join(filter(None, (image, filtered, kind, name, repeat)))


def _as_one_word(match: re.Match[str]) -> str:
    """`mean_absolute_deviation`, as R's janitor writes it, is one feature, and not Mean on some image."""
    word = re.sub("[-._ ]", "", match[2])
    return match[1] + word if word.casefold() in _owners() else match[0]


def canonical_columns(spellings: list[str], where: str) -> dict[int, str]:
    """The standard name of each feature column, by position."""
    named: dict[str, int] = {}
    repeats: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    # A bare "Id" is the inverse difference only in the company of its siblings.
    has_siblings = "idm" in map(str.casefold, spellings)
    for position, spelling in enumerate(spellings):
        name = canonical(spelling) or (spelling if _CANONICAL.fullmatch(spelling) else None)
        if name and (has_siblings or spelling.casefold() != "id"):
            if name in named and "_texture_" not in name:
                raise InputError(f"{where} has two columns for the feature {name}")
            numbered = (f"{name}_{repeat}" if repeat else name for repeat in repeats[name])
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
