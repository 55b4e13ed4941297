"""Extraction settings: a preset, or the user's PyRadiomics parameter file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
