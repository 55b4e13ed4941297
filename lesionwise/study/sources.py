"""The keys that say where a cohort's lesions come from."""

from typing import Annotated, Any, Literal

from pydantic import (
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_validator,
)

from lesionwise.errors import some
from lesionwise.study.sections import Location, Names, Pattern, Section, TableFormat, locate

MANIFEST_SUFFIXES = (".tcia", ".csv", ".tsv", ".xlsx")


class DicomSource(Section):
    dicom: Location
    patient_ids: Literal["header", "folder"] = "header"


class SamplesheetSource(Section):
    samplesheet: Location


class VolumeColumn(Section):
    column: str
    unit: Literal["mm3", "ml"]

    @property
    def mm3(self) -> int:
        """In one unit."""
        return 1000 if self.unit == "ml" else 1


class DiameterColumn(Section):
    column: str
    unit: Literal["mm", "cm"]

    @property
    def mm(self) -> int:
        """In one unit."""
        return 10 if self.unit == "cm" else 1


class FeatureSource(TableFormat):
    features: Location
    patient: str
    lesion: str | None = None
    own_features: Pattern | None = None
    volume: VolumeColumn | None = None
    diameter: DiameterColumn | None = None
    visit: str | None = None
    day: str | None = None


class JoinedFeatures(TableFormat):
    """A table of the user's own features, for the lesions of another source."""

    table: Location
    patient: str
    lesion: str | None = None
    own_features: Pattern


class TciaSource(Section):
    tcia: str
    via: Literal["auto", "idc", "nbia"] = "auto"
    patients: Names | None = None
    limit: int | None = Field(default=None, ge=1)
    third_party: bool | Names = False
    downloads: int = Field(default=2, ge=1, le=16)
    timeout_seconds: float = Field(default=60, gt=0)
    nbia_url: Location = "https://nbia.cancerimagingarchive.net/nbia-api/services/v4"
    idc_url: Location = "https://s3.amazonaws.com"
    idc_index: Location | None = None

    @field_validator("tcia")
    @classmethod
    def _locate_manifest(cls, name: str, info: ValidationInfo) -> str:
        return locate(name, info) if name.lower().endswith(MANIFEST_SUFFIXES) else name

    @property
    def is_manifest(self) -> bool:
        return self.tcia.lower().endswith(MANIFEST_SUFFIXES)


_SOURCE_KEYS = ("dicom", "samplesheet", "features", "tcia")


def _source_kind(source: Any) -> str | None:
    keys = source if isinstance(source, dict) else getattr(type(source), "model_fields", {})
    return next((f"<{key}>" for key in _SOURCE_KEYS if key in keys), None)


Source = Annotated[
    Annotated[DicomSource, Tag("<dicom>")]
    | Annotated[SamplesheetSource, Tag("<samplesheet>")]
    | Annotated[FeatureSource, Tag("<features>")]
    | Annotated[TciaSource, Tag("<tcia>")],
    Discriminator(
        _source_kind,
        custom_error_type="source",
        custom_error_message=f"needs one of the keys {some(_SOURCE_KEYS)}",
    ),
]
