"""What extraction leaves in the cache, and the keys that it is kept under."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.metadata import version
from typing import Any, Literal, NotRequired

import numpy as np
from pydantic import TypeAdapter
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from lesionwise.errors import Exclusion, InputError
from lesionwise.features.names import name_on, names_in
from lesionwise.features.parameters import PRESET_FOR, Parameters, feature_names, preset_for, require_one_standard
from lesionwise.features.recipe import Recipe
from lesionwise.features.uptake import Uptake
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.notes import Note
from lesionwise.imaging.volumes.labelmaps import EVERY_LABEL, LabelChoice
from lesionwise.sources.patient import PatientFiles
from lesionwise.store import EXTRACTOR_VERSION, READER_VERSION
from lesionwise.study import Engine, RoiRules
from lesionwise.support.arrays import Floats
from lesionwise.support.hashing import digest, seed_from

Variant = Literal["real", "shuffled"] | int  # a number is that perturbation
Work = tuple[int, Variant]  # a lesion, by its place in its patient's record, and which copy of it


@dataclass(frozen=True)
class OnImage:
    """A lesion as one of its exam's scans shows it."""

    series_uid: str
    acquisition: Acquisition
    mean_intensity: float
    intensity_sd: float
    outline: str  # the digest of its mask
    picture: str  # a data: URI
    flattened: bool | None = None  # whether binning leaves it one or two grey levels
    picture_mm: float = 0  # its width


@dataclass(frozen=True)
class SharedPart:
    """Voxels of a lesion that lie in these others too, and what they add to its volume and uptake."""

    lesions: list[str]
    amounts: dict[str, float]  # by the lesion table's column


@dataclass(frozen=True)
class LesionRecord:
    lesion: str
    roi: str
    mask_series_uid: str
    voxel_count: int
    volume_mm3: float
    centroid: tuple[float, ...]
    notes: list[Note]
    images: dict[str, OnImage]  # by name, and first the one that was outlined
    content: str  # the digest of its crops
    failure: str = ""  # why it has no crop, and so no features
    uptake: Uptake | None = None
    shared: list[SharedPart] = field(default_factory=list)
    axial_diameter_mm: float | None = None  # with `visits`
    day: float | None = None  # with `select.date`

    @property
    def outlined_on(self) -> str:
        return next(iter(self.images))

    @property
    def outlined(self) -> OnImage:
        return self.images[self.outlined_on]


@dataclass(frozen=True)
class Audit:
    """One lesion's features from the kernels, set against PyRadiomics'."""

    patient_id: str
    lesion: str
    voxels: int
    features: int
    largest_relative_difference: float
    disagreements: list[str]


@dataclass(frozen=True)
class PatientRecord:
    patient_id: str
    lesions: list[LesionRecord] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    audits: list[Audit] = field(default_factory=list)
    is_follow_up: bool = False


PATIENT_RECORD = TypeAdapter(PatientRecord)


@dataclass(frozen=True)
class Extraction:
    """Everything that decides a cohort's features."""

    rules: RoiRules
    parameters: Parameters | None  # for a lone scan; None takes the preset for its modality
    engine: Engine = "kernels"
    seed: int = 0
    shuffles: bool = False
    perturbations: int = 0
    images: dict[str, Parameters] = field(default_factory=dict)  # for each of `rules.images`
    for_ct: bool = False  # whether `parameters` are those of a model that was trained on CT

    @classmethod
    def of(cls, rules: RoiRules, given: Parameters | None, by_image: Mapping[str, Parameters]) -> "Extraction":
        """An image's own settings come first, then those `given` for all, and then the preset for its modality."""
        if rules.pet_values == "stored" and not given:
            pets = {name for name, image in rules.images.items() if image.modality == "PT"}
            if not rules.images or pets - by_image.keys():
                raise InputError(
                    "`pet_values: stored` needs `extraction` (in `extract`, `params`), since the default for PET "
                    "is made for SUV"
                )
        images = {name: by_image.get(name) or given or preset_for(rule.modality) for name, rule in rules.images.items()}
        require_one_standard(images)
        return cls(rules, None if images else given, images=images)

    @property
    def needs_modality(self) -> bool:
        return not self.images and (self.for_ct or not self.parameters)

    @property
    def label_choice(self) -> LabelChoice:
        first = self.images[self.rules.outlined_images[0]] if self.images else self.parameters
        return first.label_choice if first else EVERY_LABEL

    def settings(self, outlined_on: str, modality: str) -> dict[str, Parameters]:
        """For each of an exam's scans, given the name and modality of the outlined one. It alone gives shape."""
        if not self.images:
            return {"": self.parameters or preset_for(modality if modality in PRESET_FOR else "CT")}
        others = {name: parameters.without_shape() for name, parameters in self.images.items() if name != outlined_on}
        return {outlined_on: self.images[outlined_on]} | others

    def recipe(self, modality: str) -> Recipe:
        return Recipe(self.images or self.settings("", modality), self.rules)

    def feature_names(self, modality: str, origin: str) -> list[str]:
        """Raises InputError for settings that cannot work. `modality` matters only where it chooses the preset."""
        settings = self.settings(next(iter(self.rules.outlined_images), ""), modality)
        own = [
            name_on(image, name)
            for image, parameters in settings.items()
            if parameters.features or not image
            for name in feature_names(parameters, f"the settings for the image {image}" if image else origin)
        ]
        return self.with_regions(own)

    def with_regions(self, own: Sequence[str]) -> list[str]:
        """The names of a lesion's own features, and then those of each region's."""
        return [*own, *(name for region in self.rules.regions for name in names_in(region, own))]

    def patient_key(self, patient: PatientFiles) -> str:
        return digest(self._every_setting, self.files_key(patient), *self.rules.regions.items())

    def files_key(self, patient: PatientFiles) -> str:
        """All that decides which voxels the lesions have."""
        rules = self.rules.model_dump(exclude={"labels", "visits", "match", "regions"})
        is_visit = bool(patient.when.visit), patient.when.is_follow_up
        return digest(READER_VERSION, rules, patient.patient_id, is_visit, patient.fingerprint)

    def lesion_key(self, lesion: LesionRecord, variant: Variant) -> str:
        settings = self.settings(lesion.outlined_on, lesion.outlined.acquisition.modality)
        copy = "real" if variant == "real" else (variant, self.seed)
        return digest(self._digest(settings.values()), lesion.content, copy)

    def seed_for(self, lesion: LesionRecord, variant: Variant) -> int:
        return seed_from(lesion.content, variant, self.seed)

    def work(self, record: PatientRecord) -> list[Work]:
        """Each (lesion, variant) to extract. Only the largest lesion is perturbed, as the ICC counts patients."""
        lesions = [index for index, lesion in enumerate(record.lesions) if not lesion.failure]
        wanted: list[Work] = [(index, "real") for index in lesions]
        wanted += [(index, "shuffled") for index in lesions if self.shuffles]
        largest = max(lesions, key=lambda index: record.lesions[index].voxel_count, default=None)
        return wanted + [
            (largest, number) for number in range(self.perturbations) if largest is not None and not record.is_follow_up
        ]

    def _digest(self, settings: Iterable[Parameters]) -> str:
        return digest(*self._computed_by, *(parameters.without_label() for parameters in settings))

    @cached_property
    def _every_setting(self) -> str:
        if self.images:
            return self._digest(self.images.values())
        return self._digest([self.parameters] if self.parameters else map(preset_for, PRESET_FOR))

    @cached_property
    def _computed_by(self) -> tuple[int, str, Engine]:
        return EXTRACTOR_VERSION, version("pyradiomics-bhklab"), self.engine


class CacheEntry(TypedDict):
    values: dict[str, float]
    failure: str
    computed_by: NotRequired[str]
    notes: NotRequired[list[Note]]


CACHE_ENTRY = TypeAdapter(CacheEntry)


@dataclass(frozen=True)
class Vector:
    """Features in an eighth of the memory that a dictionary takes, since equal names are held once."""

    names: tuple[str, ...] = ()
    values: Floats = field(default_factory=lambda: np.empty(0))
    failure: str = ""  # why there are none
    transient: bool = False
    computed_by: str = ""  # the libraries and their versions
    notes: tuple[Note, ...] = ()  # on each region whose values are NaN

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _shared(self.names))

    def __reduce__(self) -> tuple[Any, ...]:
        """By way of the constructor, so that names from different workers are shared too."""
        return Vector, (self.names, self.values, self.failure, self.transient, self.computed_by, self.notes)

    @classmethod
    def of(
        cls, values: dict[str, float], failure: str = "", computed_by: str = "not recorded", notes: Iterable[Note] = ()
    ) -> "Vector":
        return cls(tuple(values), np.array(list(values.values())), failure, computed_by=computed_by, notes=tuple(notes))

    def cache_entry(self) -> CacheEntry:
        values = dict(zip(self.names, self.values.tolist(), strict=True))
        return {"values": values, "failure": self.failure, "computed_by": self.computed_by, "notes": list(self.notes)}

    def under(self, names: tuple[str, ...]) -> Floats:
        """The values in this order, with NaN for any that it lacks."""
        if names == self.names:
            return self.values
        known = dict(zip(self.names, self.values, strict=True))
        return np.array([known.get(name, np.nan) for name in names])


@lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names
