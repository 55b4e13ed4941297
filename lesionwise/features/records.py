"""What extraction leaves in the cache, and the keys that it is kept under."""

from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Literal

from pydantic import TypeAdapter

from lesionwise.errors import Exclusion
from lesionwise.features.parameters import Parameters
from lesionwise.imaging.notes import Note
from lesionwise.imaging.series import Acquisition
from lesionwise.sources.patient import Patient
from lesionwise.store import EXTRACTOR_VERSION, READER_VERSION
from lesionwise.study import Engine, RoiRules
from lesionwise.support.hashing import digest, seed_from

Variant = Literal["real", "shuffled"] | int  # a number is that perturbation
Work = tuple[int, Variant]  # a lesion, by its place in its patient's record, and which copy of it


@dataclass(frozen=True)
class LesionRecord:
    lesion: str
    roi: str
    image_series_uid: str
    mask_series_uid: str
    voxel_count: int
    volume_mm3: float
    mean_intensity: float
    centroid: tuple[float, ...]
    notes: list[Note]
    acquisition: Acquisition
    picture: str  # a data: URI
    content: str  # the digest of its crop
    failure: str = ""  # why it has no crop, and so no features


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


PATIENT_RECORD = TypeAdapter(PatientRecord)


@dataclass(frozen=True)
class Extraction:
    """Everything that decides a cohort's features."""

    rules: RoiRules
    parameters: Parameters
    engine: Engine = "kernels"
    seed: int = 0
    shuffles: bool = False
    perturbations: int = 0

    def patient_key(self, patient: Patient) -> str:
        return digest(
            READER_VERSION,
            self._settings,
            self.rules.model_dump(exclude={"labels"}),
            patient.patient_id,
            patient.fingerprint,
        )

    def lesion_key(self, lesion: LesionRecord, variant: Variant) -> str:
        return digest(self._settings, lesion.content, "real" if variant == "real" else (variant, self.seed))

    def seed_for(self, lesion: LesionRecord, variant: Variant) -> int:
        return seed_from(lesion.content, variant, self.seed)

    def work(self, record: PatientRecord) -> list[Work]:
        """Each (lesion, variant) to extract. Only the largest lesion is perturbed, as the ICC counts patients."""
        lesions = [index for index, lesion in enumerate(record.lesions) if not lesion.failure]
        wanted: list[Work] = [(index, "real") for index in lesions]
        wanted += [(index, "shuffled") for index in lesions if self.shuffles]
        largest = max(lesions, key=lambda index: record.lesions[index].voxel_count, default=None)
        return wanted + [(largest, number) for number in range(self.perturbations) if largest is not None]

    @cached_property
    def _settings(self) -> str:
        return digest(EXTRACTOR_VERSION, version("pyradiomics-bhklab"), self.engine, self.parameters.without_label())
