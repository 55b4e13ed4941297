"""The lesion table: a row for each lesion, with how it was measured and who was left out on the way."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from pydantic import TypeAdapter

from lesionwise.cohort.corrections import Correction
from lesionwise.cohort.timeline import Timeline
from lesionwise.errors import Exclusion, InputError
from lesionwise.features.names import VOLUMES, feature_columns, image_of, volume_column
from lesionwise.features.parameters import Parameters
from lesionwise.features.recipe import Recipe, read_recipe
from lesionwise.features.records import Audit, Extraction, OnImage, SharedPart
from lesionwise.imaging.dicom.series import kind_of
from lesionwise.imaging.notes import Note
from lesionwise.imaging.visits.links import Link
from lesionwise.sources.patient import Listing
from lesionwise.study.regions import Regions, prefix_of
from lesionwise.study.sources import VolumeColumn
from lesionwise.study.visits import Visits
from lesionwise.support.arrays import Array, Floats
from lesionwise.support.grouping import group

MASK_VOLUME = "volume_mm3"  # on the image's own grid, and so known even for a lesion that has no features
CENTROID_COLUMNS = ("centroid_x", "centroid_y", "centroid_z")
RECIPE, OVERLAPS, REVIEWED = "extraction", "overlaps", "reviewed"
VISITS, LINKS, DIAMETER = "visits", "links", "axial_diameter_mm"
CHANGE = "change_"  # starts the name of a feature's change by the landmark
# What each lesion then knows of its patient.
AT_LANDMARK = (
    "volume_change",
    "later_volume",
    "diameter_change",
    "new_lesions",
    "response",
    "interval",
    "lesion_change",
)
SHARED_PARTS = TypeAdapter(list[SharedPart])  # what the column OVERLAPS holds, as JSON
# A lesion table's own columns, and the terms that a model adds.
RESERVED = (
    *("cohort", "patient_id", "lesion", "roi", MASK_VOLUME, "notes", "modality", "units", "image_series_uid"),
    *("mask_series_uid", "voxel_count", "total_volume", "lesion_count", "log_total_volume", "log_lesion_count"),
    *(RECIPE, OVERLAPS, REVIEWED, VISITS, LINKS, DIAMETER, "visit", "day"),
)


class LesionKey(NamedTuple):
    """One lesion of a cohort."""

    patient_id: str
    lesion: str
    visit: str = ""


class Place(NamedTuple):
    """Where a feature was measured. A lone scan has no name, nor has the lesion itself."""

    image: str = ""
    region: str = ""


@dataclass(frozen=True)
class ExtractionLog:
    """What it took to make a table from scans."""

    extraction: Extraction
    listing: Listing
    contents: dict[str, str]  # by patient: a digest that changes with their lesions
    computed: int
    cached: int
    computed_by: Counter[str]  # lesions, by the versions that computed their features
    audits: list[Audit]
    failed_controls: int  # that may succeed next time
    link_pictures: dict[LesionKey, str] = field(default_factory=dict)  # of a doubted lesion's place in the other scan


@dataclass(frozen=True)
class FollowUp:
    """What became of a table's lesions. It keeps every patient, whether or not they have an outcome."""

    visits: Visits
    lesions: "LesionTable"  # of every visit
    timelines: dict[str, Timeline]  # by patient


@dataclass(frozen=True)
class LesionTable:
    """From scans, a file or a DataFrame. A lesion with no features has NaN for each."""

    rows: pd.DataFrame  # patient_id, lesion, roi and MASK_VOLUME, what else is known, and then the features
    exclusions: list[Exclusion] = field(default_factory=list)
    own_features: tuple[str, ...] = ()  # columns that are features without PyRadiomics' names
    source: str = "the scans"  # for messages
    volume: VolumeColumn | None = None  # if the user named the column that sizes lesions
    has_names: bool = True  # or else no pattern can choose among its lesions
    readings: tuple[str, ...] = ()  # what the user should know of how it was read
    notes: dict[LesionKey, list[Note]] = field(default_factory=dict)
    corrections: dict[str, list[Correction]] = field(default_factory=dict)  # of links, by patient
    readers_links: dict[str, list[Link]] = field(default_factory=dict)  # by patient; `corrections` override them
    follow_up: FollowUp | None = None  # once it is admitted, and `rows` are the baseline's
    landmark: str = ""  # the visit whose changes are among the columns
    # The rest come from scans alone.
    images: dict[LesionKey, dict[str, OnImage]] = field(default_factory=dict)
    shuffled: pd.DataFrame | None = None  # the negative control's features, on the index of `rows`
    perturbed: pd.DataFrame | None = None  # by patient ID, the features of each perturbed copy of their largest lesion
    log: ExtractionLog | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> list[LesionKey]:
        return list(map(LesionKey, self.rows["patient_id"], self.rows["lesion"], self.text("visit")))

    @property
    def patient_ids(self) -> list[str]:
        return sorted(set(self.rows["patient_id"]))

    @property
    def found_ids(self) -> list[str]:
        """Everyone whom the source has, whether or not they were left out."""
        return sorted({*self.patient_ids, *(exclusion.patient_id for exclusion in self.exclusions)} - {""})

    @cached_property
    def features(self) -> list[str]:
        return with_own(self.rows.columns, self.own_features)

    def mostly_missing(self) -> list[str]:
        """The features that most patients have for none of their lesions."""
        known = self.rows[self.features].notna().groupby(self.rows["patient_id"]).any().mean()
        return list(known.index[known < 0.5])

    def text(self, column: str) -> pd.Series:
        """Empty where the table does not say."""
        return self.rows.reindex(columns=[column])[column].astype("str").fillna("")

    @property
    def kinds(self) -> pd.Series:
        """For each lesion, such as `CT`, `PT in BQML` or `ct: CT, pet: PT in GML`. Empty where it is unknown."""
        described = zip(*map(self.text, ("images", "modality", "units")), strict=True)
        return pd.Series([images or kind_of(*scan) for images, *scan in described], self.rows.index, "str")

    @property
    def known_kinds(self) -> list[str]:
        return sorted(set(self.kinds) - {""})

    @property
    def recipe(self) -> Recipe | None:
        """That of most lesions, if the table records any, with the ROIs of every extraction that it came from."""
        recipes = list(filter(None, map(read_recipe, self.text(RECIPE).value_counts().index)))
        if not (recipes and recipes[0].rules):
            return next(iter(recipes), None)
        return replace(recipes[0], rules=recipes[0].rules.widened_by([own.rules for own in recipes if own.rules]))

    @property
    def regions(self) -> Regions:
        return recipe.regions if (recipe := self.recipe) else {}

    @cached_property
    def places(self) -> dict[str, Place]:
        """By feature. A change has its feature's place, while shape and the user's own belong to the lesion."""
        images = recipe.settings if (recipe := self.recipe) else {}
        regional = {prefix_of(*place): Place(*place) for place in product(images, self.regions)}
        prefixes = {name: image_of(name.removeprefix(CHANGE) if self.landmark else name) for name in self.features}
        return {name: regional.get(prefix, Place(prefix)) for name, prefix in prefixes.items()}

    @property
    def settings(self) -> dict[str, Parameters]:
        """Of a table that was extracted here: by the image's name, or for lone scans by modality."""
        if not (self.log and len(self)):
            return {}
        extraction, commonest_first = self.log.extraction, self.rows["modality"].value_counts().index
        return extraction.images or {modality: extraction.settings("", modality)[""] for modality in commonest_first}

    def without(self, exclusions: Iterable[Exclusion]) -> "LesionTable":
        """Less these lesions. An exclusion that names no lesion, or no visit, takes them all."""
        if not (exclusions := list(exclusions)):
            return self
        gone = {(exclusion.patient_id, exclusion.lesion, exclusion.visit) for exclusion in exclusions}
        kept = np.array(
            [gone.isdisjoint(product([key.patient_id], ["", key.lesion], ["", key.visit])) for key in self.keys], bool
        )
        return replace(self, rows=self.rows[kept], exclusions=[*self.exclusions, *exclusions])

    @cached_property
    def rejected(self) -> dict[str, list[tuple[str, str]]]:
        """By patient, the visit and name of each lesion that a review rejected."""
        rejections = group((e for e in self.exclusions if e.stage == "review" and e.lesion), lambda e: e.patient_id)
        return {patient: [(e.visit, e.lesion) for e in own] for patient, own in rejections.items()}

    def repeats(self, patient_ids: Sequence[str] | Array, features: Sequence[str] | Array) -> Floats:
        """Patient x perturbation x feature. NaN for a patient who was not perturbed."""
        assert self.perturbed is not None
        by_copy = self.perturbed.groupby(self.perturbed.groupby(level=0).cumcount().to_numpy())
        return np.stack([copy.reindex(patient_ids, columns=features).to_numpy(float) for _, copy in by_copy], axis=1)

    @cached_property
    def shared_parts(self) -> dict[Hashable, list[SharedPart]]:
        """By row, for the lesions that overlap others."""
        try:
            return {row: SHARED_PARTS.validate_json(text) for row, text in self.text(OVERLAPS).items() if text}
        except ValueError:
            raise InputError(f"{self.source}: the column {OVERLAPS!r} is not as lesionwise wrote it") from None

    def counted_once(self, column: str) -> pd.Series:
        """A volume or total uptake, less what each lesion shares with a larger one of this table."""
        values = self.rows[column].copy()
        if self.shared_parts:
            by_size = self.rows.sort_values([MASK_VOLUME, "lesion"], ascending=[False, True], kind="stable")
            keys = dict(zip(self.rows.index, self.keys, strict=True))
            ranks = {keys[row]: rank for rank, row in enumerate(by_size.index)}
        for row, parts in self.shared_parts.items():
            for part in parts:
                if any(
                    ranks.get(keys[row]._replace(lesion=other), np.inf) < ranks[keys[row]] for other in part.lesions
                ):
                    values[row] -= part.amounts.get(column, 0)
        return values

    def burden(self) -> pd.DataFrame:
        """For each patient, how much disease they have and how far it has spread. One unknown lesion leaves a gap."""
        ids, patients = self.rows["patient_id"], self.rows.groupby("patient_id")
        volumes = self.counted_once(MASK_VOLUME).groupby(ids)
        table = pd.DataFrame({"lesions": volumes.size(), "total_volume_mm3": volumes.sum()})
        if set(CENTROID_COLUMNS) <= set(self.rows):
            centroids = (rows.to_numpy(float) for _, rows in patients[list(CENTROID_COLUMNS)])
            table["dmax_mm"] = [scipy.spatial.distance.pdist(points).max(initial=0) for points in centroids]
        for column in filter(self.rows.__contains__, ("suv_max", "suv_peak")):
            table[column] = patients[column].max(skipna=False)
        for column in filter(self.rows.__contains__, ("mtv_ml", "tlg")):
            table[f"total_{column}"] = self.counted_once(column).groupby(ids).sum(skipna=False)
        return table


def with_own(columns: Iterable[object], own_features: Iterable[str]) -> list[str]:
    """The features among these columns: those with PyRadiomics' names, and then the user's own."""
    return list(dict.fromkeys([*feature_columns(columns), *own_features]))


def volume_among(features: Sequence[str], where: str) -> str:
    """The mask's volume is among the features only where the user has said which column sizes the lesions."""
    return MASK_VOLUME if MASK_VOLUME in features else volume_column(features, where)


def beyond_volume(features: Iterable[str]) -> list[str]:
    return [name for name in features if not name.endswith((*VOLUMES, MASK_VOLUME))]
