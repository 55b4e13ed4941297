"""How lesions were measured. A lesion table has this in a column, so that no filter, merge or save loses it."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from lesionwise.features.parameters import Parameters, every_feature
from lesionwise.study import RoiRules
from lesionwise.study.regions import Regions

# The settings that move a value, with PyRadiomics' defaults.
_DEFAULTS: dict[str, Any] = {
    "binWidth": 25,
    "binCount": None,
    "voxelArrayShift": 0,
    "resegmentRange": None,
    "resegmentMode": "absolute",
    "resampledPixelSpacing": None,
    "interpolator": "sitkBSpline",
    "padDistance": 5,
    "preCrop": False,
    "normalize": False,
    "normalizeScale": 1,
    "removeOutliers": None,
    "force2D": False,
    "force2Ddimension": 0,
    "distances": [1],
    "weightingNorm": None,
    "symmetricalGLCM": True,
    "gldm_a": 0,
    "resegmentShape": False,
    "wavelet": "coif1",
    "level": 1,
    "start_level": 0,
    "gradientUseSpacing": True,
}
# Each of these settings does nothing unless the other is on.
_DEPENDS_ON = {
    "interpolator": "resampledPixelSpacing",
    "normalizeScale": "normalize",
    "removeOutliers": "normalize",
    "force2Ddimension": "force2D",
    "resegmentMode": "resegmentRange",
    "resegmentShape": "resegmentRange",
}


@dataclass(frozen=True)
class Recipe:
    settings: dict[str, Parameters]  # by the image's name, which is "" for a lone scan
    rules: RoiRules | None = None  # None where PyRadiomics kept the record, which is too little to extract by

    @property
    def regions(self) -> Regions:
        return self.rules.regions if self.rules else {}

    def as_text(self) -> str:
        """JSON, in which a class that has all its features does not list them."""
        settings = {
            image: {
                "setting": parameters.setting,
                "image_types": parameters.image_types,
                "features": {
                    kind: None if names == every_feature(kind) else names for kind, names in parameters.features.items()
                },
            }
            for image, parameters in self.settings.items()
        }
        rules = self.rules and self.rules.model_dump(exclude_defaults=True, exclude={"labels"})
        return json.dumps({"rules": rules, "settings": settings})

    def unlike(self, other: "Recipe") -> list[str]:
        """Each setting that makes a feature of these lesions measure something else than the other's."""
        standards = product(self.settings.values(), other.settings.values())  # shape has one name on every image
        differences = [f"standard is {a.standard}, not {b.standard}" for a, b in standards if a.standard != b.standard]
        differences += [
            f"the region {name} is {self.regions[name]}, not {region}"
            for name, region in other.regions.items()
            if self.regions.get(name, region) != region
        ]
        for image, mine in self.settings.items():
            theirs = other.settings.get(image, mine)
            for image_type in [name for name in mine.image_types if name in theirs.image_types]:
                here, there = _in_effect(mine, image_type), _in_effect(theirs, image_type)
                differences += [
                    f"{key} is {here[key]}, not {there[key]}" + (f", on {image}" if image else "")
                    for key in here
                    if key in there and here[key] != there[key]
                ]
        return list(dict.fromkeys(differences))


@cache
def read_recipe(text: str) -> Recipe | None:
    """From `Recipe.as_text`. None if the cell holds something else."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        content, settings = json.loads(text), {}
        for image, stored in content["settings"].items():
            features = {kind: names or every_feature(kind) for kind, names in stored["features"].items()}
            image_types = {name: dict(custom) for name, custom in stored["image_types"].items()}
            settings[image] = Parameters(dict(stored["setting"]), image_types, features)
        return Recipe(settings, None if content["rules"] is None else RoiRules.model_validate(content["rules"]))
    return None


def from_diagnostics(settings: str, image_types: str) -> str:
    """A recipe's text from two cells of PyRadiomics' own output. Empty if they hold something else."""
    with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
        setting, types = dict(ast.literal_eval(settings)), dict(ast.literal_eval(image_types or "{'Original': {}}"))
        moving = {key: value for key, value in setting.items() if key in _DEFAULTS}
        return Recipe({"": Parameters(moving, {name: custom or {} for name, custom in types.items()}, {})}).as_text()
    return ""


def _in_effect(parameters: Parameters, image_type: str) -> dict[str, Any]:
    given = _DEFAULTS | parameters.settings_for(image_type)
    idle = {key for key, switch in _DEPENDS_ON.items() if not given[switch]}
    if given["binCount"]:
        idle.add("binWidth")
    if image_type != "Wavelet":
        idle |= {"wavelet", "level", "start_level"}
    if image_type == "Original":  # only a filter feels the voxels round the lesion
        idle |= {"padDistance", "preCrop"}
    return {
        key: list(given[key]) if isinstance(given[key], tuple) else given[key] for key in _DEFAULTS if key not in idle
    }
