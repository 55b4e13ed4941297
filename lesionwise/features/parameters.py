"""Extraction settings: a preset, or the user's PyRadiomics parameter file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lesionwise.errors import InputError, cause
from lesionwise.study import PRESETS, read_yaml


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


def load_parameters(name: str) -> Parameters:
    from lesionwise.features.reference import validated

    location = str(Path(__file__).parent / "presets" / f"{name}.yaml") if name in PRESETS else name
    return validated(read_yaml(location, "parameter file", "safe"), name)


def feature_names(parameters: Parameters, origin: str) -> list[str]:
    """Found by extracting a made-up lesion, which also shows that the settings can work at all."""
    from lesionwise.features.reference import extract

    # Neither changes a name, and either could refuse the made-up lesion.
    trial = replace(parameters, setting=parameters.setting | {"resegmentRange": None, "minimumROISize": None})
    voxels, mask = np.random.default_rng(0).uniform(2, 3, (24, 24, 24)), np.zeros((24, 24, 24), bool)
    mask[10:13, 10:14, 10:15] = True
    try:
        return list(extract(voxels, mask, np.ones(3), trial))
    except Exception as error:  # whatever a filter raises for settings that the schema lets through
        raise InputError(f"PyRadiomics cannot extract with {origin}: {cause(error)}") from error
