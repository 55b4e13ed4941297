"""Extraction settings: a preset, or the user's PyRadiomics parameter file."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lesionwise.errors import InputError, cause
from lesionwise.features.ibsi.settings import IBSI, PYRADIOMICS, STANDARD, is_ibsi, refuse_departures
from lesionwise.imaging.volumes.labelmaps import LabelChoice
from lesionwise.study import PRESETS
from lesionwise.study.sections import read_yaml
from lesionwise.support.arrays import Bools, Floats

# Each lesion reaches PyRadiomics as a binary mask on its image's grid.
_FOR_A_CROP = {"label": 1, "additionalInfo": False, "correctMask": False, "geometryTolerance": None}
_MASK_LABEL = "mask_label"  # where `setting` keeps the file's own `label`, if it has one
_OPTIONAL_FILTERS = {"LBP2D": "scikit-image", "LBP3D": "trimesh and a SciPy older than 1.17"}
PRESET_FOR = {"CT": "geady", "PT": "pet", "MR": "mr"}
_OLD_BSPLINE = 3  # of the numbers that PyRadiomics accepts, the one that SimpleITK has since changed
_MARGIN = 10  # voxels round the made-up lesion
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parameters:
    """A parameter file that PyRadiomics has accepted, with its defaults filled in."""

    setting: dict[str, Any]
    image_types: dict[str, dict[str, Any]]
    features: dict[str, list[str]]

    def settings_for(self, image_type: str) -> dict[str, Any]:
        return self.setting | self.image_types[image_type]

    @property
    def resamples(self) -> bool:
        return self.setting["resampledPixelSpacing"] is not None and self.setting["interpolator"] is not None

    @property
    def follows_ibsi(self) -> bool:
        return is_ibsi(self.setting)

    @property
    def standard(self) -> str:
        return IBSI if self.follows_ibsi else PYRADIOMICS

    @property
    def label_choice(self) -> LabelChoice:
        return LabelChoice(self.setting.get(_MASK_LABEL), self.setting.get("label_channel"))

    def without_label(self) -> "Parameters":
        """All that decides a crop's features. The label only says which voxels are cropped."""
        return replace(self, setting={key: value for key, value in self.setting.items() if key != _MASK_LABEL})

    def without_shape(self) -> "Parameters":
        return replace(self, features={kind: names for kind, names in self.features.items() if "shape" not in kind})


def require_one_standard(by_image: Mapping[str, Parameters]) -> None:
    """Raises InputError if a lesion's images would give features of both standards."""
    if len({parameters.standard for parameters in by_image.values()}) > 1:
        each = ", ".join(f"{image} has {parameters.standard}" for image, parameters in by_image.items())
        raise InputError(
            f"the images' extraction settings must have one `standard`, and {each}; "
            "give each image a parameter file with `standard: ibsi`, or none of them"
        )


@cache
def preset_for(modality: str) -> Parameters:
    return load_parameters(PRESET_FOR[modality])


def load_parameters(name: str) -> Parameters:
    """A preset by name, or a PyRadiomics parameter file. Raises InputError if PyRadiomics refuses it."""
    return parse_parameters(_preset(name) if name in PRESETS else read_yaml(name, "parameter file", "safe"), name)


@cache
def _preset(name: str) -> dict[str, Any]:
    return read_yaml(str(Path(__file__).parent / "presets" / f"{name}.yaml"), "parameter file", "safe")


def parse_parameters(content: dict[str, Any], origin: str) -> Parameters:
    from lesionwise.features import reference  # slow to import, and a model file is read without it

    standard = str(content.get(STANDARD, PYRADIOMICS)).lower()
    if standard not in (PYRADIOMICS, IBSI):
        raise InputError(f"{origin}: `standard` must be {PYRADIOMICS} or {IBSI}, not {content[STANDARD]!r}")
    extractor = reference.validated({key: part for key, part in content.items() if key != STANDARD}, origin)
    if len(extractor.settings["resampledPixelSpacing"] or range(3)) != 3:
        raise InputError(f"{origin}: resampledPixelSpacing needs three numbers; a zero leaves that axis as it is")
    setting = extractor.settings | _FOR_A_CROP
    if setting["interpolator"] == _OLD_BSPLINE:
        setting["interpolator"] = "sitkBSpline"
    if standard == IBSI:
        refuse_departures(content, origin)
        setting[STANDARD] = IBSI
        extractor.enabledFeatures.pop("shape2D", None)  # it is among PyRadiomics' default classes
    if label := content.get("setting", {}).get("label"):
        setting[_MASK_LABEL] = label
    image_types = {kind: dict(custom or {}) for kind, custom in extractor.enabledImagetypes.items()}
    for kind, needs in _OPTIONAL_FILTERS.items():
        if kind in image_types and not any(reference.filtered(kind, *_made_up_lesion(3), setting)):
            _log.warning("%s: image type %s is left out, as PyRadiomics leaves it out without %s", origin, kind, needs)
            del image_types[kind]
    features = {kind: list(chosen or every_feature(kind)) for kind, chosen in extractor.enabledFeatures.items()}
    return Parameters(setting, image_types, features)


def every_feature(feature_class: str) -> list[str]:
    """Those that PyRadiomics computes for a class that is switched on whole."""
    from lesionwise.features import reference

    return [feature for feature, retired in reference.catalogue()[feature_class].items() if not retired]


def feature_names(parameters: Parameters, origin: str) -> list[str]:
    """Found by extracting a made-up lesion, which also shows that the settings can work at all."""
    from lesionwise.features.reference import extract

    # None of these changes a name, and each could refuse the made-up lesion.
    lenient = {"resegmentRange": None, "minimumROISize": None, "minimumROIDimensions": 1, "binCount": 4}
    trial = replace(parameters, setting=parameters.setting | lenient)
    every = [parameters.setting, *parameters.image_types.values()]
    voxels, mask, spacing = _made_up_lesion(
        2 + max(far for setting in every for far in setting.get("distances") or [1])
    )
    if parameters.setting["force2D"] and "shape2D" in parameters.features:
        np.moveaxis(mask, parameters.setting["force2Ddimension"], 0)[_MARGIN + 1 :] = False
    try:
        return list(extract(voxels, mask, spacing, trial))
    except Exception as error:  # whatever a filter raises for settings that the schema lets through
        raise InputError(f"PyRadiomics cannot extract with {origin}: {cause(error)}") from error


def _made_up_lesion(width: int) -> tuple[Floats, Bools, Floats]:
    mask = np.pad(np.ones((width, width + 1, width + 2), bool), _MARGIN)
    return np.random.default_rng(0).uniform(2, 3, mask.shape), mask, np.ones(3)
